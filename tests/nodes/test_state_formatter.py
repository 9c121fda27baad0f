"""Formatting of auxiliary rows in a key's state, and omission of internal outcomes from the run summary."""

import json

from click.testing import CliRunner

from streamflow.cli import main
from streamflow.languages.nodes.state_formatter import format_state

NODES = """
    n:
      event_handlers:
        ask: {advances_to: open, data_accumulation: {writes: [who]}}
        note: {accumulate: {into: notes, from: payload.text, dedup_by: payload.text}}
        daily: {accumulate: {into: days, from: payload.n, window: payload.day, threshold: 2}}
        vote:
          select_entity: {by: {who: payload.who}}
          join:
            stage: open
            members: {from: entity.who, by: payload.by}
            output: payload.ok
            on_complete: {advances_to: done}
            timeout: {after: 1h, advances_to: killed}
"""


def test_state_command_shows_arrivals_and_summary_omits_internal_outcomes(write_package, tmp_path):
    directory = str(write_package(nodes=NODES, entities="e: {who: [text]}"))
    who = ["a", "b/#"]
    events = [
        ("ask", "k", {"who": who}),
        *(("note", "k", {"text": text}) for text in ("z/1", "a", "z/1")),
        *(("daily", "k", {"day": day, "n": n}) for n, day in enumerate(("1/3", "2/3", "1/3"))),
        ("vote", "other", {"who": who, "by": "b/#", "ok": True}),
    ]
    lines = "".join(
        json.dumps({"type": event_type, "key": key, "data": data}) + "\n" for event_type, key, data in events
    )
    data = ["--data-dir", str(tmp_path / ".data")]

    result = CliRunner().invoke(main, ["run", directory, "--input", "-", *data], input=lines)
    state = json.loads(CliRunner().invoke(main, ["state", directory, "k", *data]).stdout)

    assert "outcomes: success 4, waiting 3, discard 1\n" in result.stderr
    assert state["parts"] == {}
    assert state["arrivals"] == {
        "n.notes": {"open": True, "count": 2, "items": ["z/1", "a"]},
        "n.days/1/3": {"open": False, "count": 2, "items": [0, 2]},
        "n.days/2/3": {"open": True, "count": 1, "items": [1]},
        "n.open": {"open": True, "count": 1, "items": [True], "missing": ["a"]},
    }


def test_child_flow_state_includes_arrivals_and_loops(start_driver):
    driver = start_driver(
        package="flows: [{id: c}]",
        c__schema="""
            initial_state: a
            states: [a, b]
            pins: {inputs: {events: [{name: go, source: external}, {name: note, source: external}]}}
            loops: {tries: {revision_field: revision, max_attempts: 3, escape: {advances_to: a}}}
        """,
        c__nodes="""
            n:
              event_handlers:
                go: {loop: {start: tries, from: a}, advances_to: b}
                again: {loop: {repeat: tries, from: b}, advances_to: b}
                stop: {loop: {close: tries, from: b}, advances_to: a}
                note: {accumulate: {into: notes}}
        """,
    )
    driver.send("go", "k", {})
    driver.send("note", "k", {"n": 1})
    ((part, child),) = format_state(driver.state("k"))["parts"].items()
    assert (part, child["arrivals"]["n.notes"]["items"]) == ("c", [{"n": 1}])
    assert (child["loops"]["tries"]["attempt"], child["loops"]["tries"]["max_attempts"]) == (1, 3)
