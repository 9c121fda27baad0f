"""Helpers that write process apps from Python values and extract the outcomes of their runs."""

import json
from pathlib import Path

import yaml

from streamflow import ActivityError, App, activity, verify

CHARGING = Path(__file__).parents[2] / "flows" / "charging"
CATALOG = {
    "models": {
        "card": {
            "fields": {
                "owner": {"type": "string", "required": True},
                "status": {"type": "string", "values": ["active", "blocked"], "default": "active"},
                "balance": {"type": "number", "default": 0, "max": 1000},
                "expires": "timestamp",
                "extra": "any",
            }
        },
        "voucher": {"key": "code", "fields": {"code": "string", "balance": "number"}},
    },
    "commands": {
        "open": {"input": {"force": "boolean"}},
        "local": {"activity": "device"},
    },
    "operations": {"restart": {"activity": "service", "input": {"how": "string"}}},
    "integrations": {"crm": {"activity": "service"}},
    "edges": ["north", "south"],
}


@activity("service")
def service(body, ctx):
    mode = body.get("how")
    if mode == "break":
        raise ActivityError(f"simulated service outage: how is {mode!r}", status=503)
    if mode == "hang":
        raise ActivityError(f"simulated timeout: how is {mode!r}", status=408)
    if mode == "refuse":
        ctx.reply(status=422)
    return {"echo": body}


@activity("device")
def device(command):
    if command["input"].get("jam"):
        raise ActivityError(f"simulated device failure: input.jam is {command['input']['jam']!r}")
    return command["input"].get("answer", {"position": "open"})


def write_app(directory, processes, catalog=CATALOG, **settings):
    """Write an app to `directory`. `processes` maps each key to a list of nodes or a complete document."""
    directory.mkdir(exist_ok=True)
    (directory / "streamflow.yaml").write_text(json.dumps({"name": "app", "catalog": catalog} | settings))
    (directory / "activities.py").write_text("from tests.process.support import device, service\n")
    for key, process in processes.items():
        document = {"key": key} | (process if isinstance(process, dict) else {"nodes": process})
        (directory / f"{key}.process.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return directory


def load_app(directory, processes, catalog=CATALOG, **settings):
    return App.load(write_app(directory, processes, catalog), **settings)


def verify_process(directory, process, catalog=CATALOG):
    return verify(write_app(directory, {"p": process}, catalog))


def make_sequence(*nodes):
    """Number `nodes` and append `complete`. Side-effect steps get an `on_failure` that fails the run."""
    numbered_nodes = [{"id": f"n{number}"} | node for number, node in enumerate(nodes)]
    effects = [
        node for node in numbered_nodes if node["type"] in _SIDE_EFFECT_TYPES and "on_failure" not in node
    ]
    for node in effects:
        node["on_failure"] = "failed"
    failed = {"id": "failed", "type": "fail", "code": "{{ error.code }}", "reason": "{{ error.message }}"}
    return [*numbered_nodes, {"id": "done", "type": "complete"}, *([failed] if effects else [])]


_SIDE_EFFECT_TYPES = ("reserve", "write_setting", "invoke_command", "invoke_integration")


def get_outcome(events, process):
    """Return the variables or the error code of the first run that ends in `events`, or None."""
    for event in events:
        if event.type == f"{process}.completed":
            return event.data
        if event.type == f"{process}.failed":
            return event.data["code"]
    return None


def run_process(driver, process, key="k", **data):
    return get_outcome(driver.send(process, key, data), process)


def filter_events(driver, event_type):
    return [event for event in driver.events if event.type == event_type]
