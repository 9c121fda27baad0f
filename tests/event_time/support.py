"""An app that reports the time of each input event, and has a deadline of one hour."""

from streamflow import App
from streamflow.durations import parse_time
from tests.operations.support import write_app

TICKETS = {
    "schema.yaml": """
        name: tickets
        initial_state: new
        states: [new, solved]
        pins: {inputs: {events: [raised, solved, noted]}}
        """,
    "nodes.yaml": """
        desk:
          timers:
            - {id: response, event: expired, delay: 1h, start_on: "event:raised", cancel_on: "state:solved"}
          event_handlers:
            raised: {emit: {event: seen, fields: {time: event.emitted_at}}}
            noted: {emit: {event: seen, fields: {time: event.emitted_at}}}
            solved: {advances_to: solved}
            expired: {emit: {event: escalated, fields: {time: event.emitted_at}}}
        """,
}
TIME_FIELDS = {"raised": "at", "solved": "audit.at"}
START = "2025-06-02T08:00:00Z"
START_MS = parse_time(START)
MINUTE_MS = 60_000


def load_tickets(directory, time_fields=TIME_FIELDS, files=(), **settings):
    write_app(directory / "app", TICKETS | dict(files), time={"fields": time_fields}, **settings)
    return App.load(directory / "app")


def get_seen_times(events):
    """Return the time that the flow saw for each key, in epoch milliseconds."""
    return {event.key: parse_time(event.data["time"]) for event in events if event.type == "seen"}


def get_escalations(events):
    return {event.key: parse_time(event.data["time"]) for event in events if event.type == "escalated"}
