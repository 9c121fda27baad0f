"""Declaration, discovery and execution of activities, the Python functions that flows call."""

from streamflow.activities.context import ActivityError, Context
from streamflow.activities.declaration import activity, collect_descriptors
from streamflow.activities.secrets import is_secret, join_text, make_secret_placeholder

__all__ = [
    "ActivityError",
    "Context",
    "activity",
    "collect_descriptors",
    "is_secret",
    "join_text",
    "make_secret_placeholder",
]
