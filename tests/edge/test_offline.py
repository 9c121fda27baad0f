import pytest

from streamflow.log.embedded import REPORTED_COMMIT_KEY, EmbeddedLog
from streamflow.program.edge_events import REPORTS_EVENT_TYPE
from tests.process.support import load_app, make_sequence

PING = {"placement": "edge", "target_binding_alias": "north", "nodes": make_sequence()}


@pytest.mark.parametrize(("reported", "is_retained"), [(0, True), (10**6, False)])
def test_retention_preserves_unreported_outputs(tmp_path, reported, is_retained):
    app = load_app(tmp_path, {"ping": PING}, edge="north", retention={"journal": "1ms"})
    with EmbeddedLog(app.settings, app.version) as log:
        log.set_metadata({REPORTED_COMMIT_KEY: reported})
    for key in "abc":
        app.send("ping", key, {})
        app.worker().run(until_idle=True)
    assert ("a" in [event.key for event in app.tail() if event.type == REPORTS_EVENT_TYPE]) == is_retained
