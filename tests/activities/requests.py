from itertools import count

from streamflow._core.values.values import pack_value
from streamflow.activities.declaration import build_declarations
from streamflow.activities.registry import ActivityRegistry
from streamflow.activity_protocol import ActivityRequest

_ids = count(1)


def build_registry(*functions, max_result_bytes=1 << 20):
    registry = ActivityRegistry(max_result_bytes)
    for function in functions:
        for declaration in build_declarations(function):
            registry.add_activity(declaration)
    return registry


def make_request(name, body=None, **options):
    return ActivityRequest(
        next(_ids), name, pack_value(body), "k1", "0-1", "step", 2, "idem", True, **options
    )
