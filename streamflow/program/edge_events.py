"""The event types that carry work from the cloud to an edge, and reports from the edge to the cloud."""

REPORTS_EVENT_TYPE = "edge.reports"
"""The event type of all messages from the edges to the cloud."""


def get_work_event_type(alias: str) -> str:
    """Returns the event type of all messages from the cloud to the edge ``alias``."""
    return f"edge.{alias}.work"
