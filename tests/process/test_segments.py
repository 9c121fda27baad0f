"""Tests of the dispatch protocol between a cloud engine and an edge engine. The tests relay the messages."""

import pytest

from streamflow import App
from streamflow.compiler.version import restore_version
from streamflow.errors import DefinitionError
from tests.process.support import filter_events, get_outcome, load_app, make_sequence, write_app

STEPS = [
    {"id": "began", "type": "emit_event", "event_type": "began", "payload": "{{ input }}"},
    {"id": "wait", "type": "wait_event", "event_type": "stop"},
    {"id": "check", "type": "branch", "condition": "variables.event_payload.ok", "on_false": "stuck"},
    {"id": "done", "type": "complete"},
    {"id": "stuck", "type": "enter_reconciliation", "reason": "look at {{ key }}", "resume_step": "give_up"},
    {"id": "give_up", "type": "fail", "code": "GONE", "reason": "{{ variables.reconciliation.why }}"},
]
SEGMENT = {
    "type": "edge_segment",
    "target_binding_alias": "{{ input.?at.orValue('north') }}",
    "input": {"n": 1},
    "steps": STEPS,
    "timeout_seconds": 60,
}
PROCESSES = {
    "mixed": {
        "placement": "mixed",
        "nodes": make_sequence({"type": "wait", "seconds": "{{ input.delay }}"}, SEGMENT),
    },
    "whole": {"placement": "edge", "target_binding_alias": "north", "resume_step": "done", "nodes": STEPS},
    "began": make_sequence({"type": "open_alert", "alert_key": "busy"}),
}
COMPLETED = {"edge_result": {"event_payload": {"ok": True}}}


class Sites:
    def __init__(self, directory):
        self.cloud = load_app(directory, PROCESSES, kafka="localhost:9").driver(shards=3)
        self.edge = App.load(directory, edge="north").driver()
        self.relayed_counts = {"edge.north.work": 0, "edge.reports": 0}

    def relay_messages(self):
        for _ in range(3):
            for name, source, target in [
                ("edge.north.work", self.cloud, self.edge),
                ("edge.reports", self.edge, self.cloud),
            ]:
                for event in filter_events(source, name)[self.relayed_counts[name] :]:
                    self.relayed_counts[name] += 1
                    target.send(name, event.key, event.data)

    def send_and_relay(self, event_type, **data):
        self.cloud.send(event_type, "k", data)
        self.relay_messages()


@pytest.fixture
def sites(tmp_path):
    return Sites(tmp_path)


def test_the_cloud_waits_for_the_edge_and_publishes_its_events(sites):
    sites.cloud.send("mixed", "k", {"delay": 0})
    assert [event.type for event in sites.cloud.events] == ["edge.north.work"]
    sites.relay_messages()
    sites.send_and_relay("stop", ok=True)
    assert [event.type for event in sites.cloud.events if not event.type.startswith("edge.")] == [
        "began",
        "alert.opened",
        "began.completed",
        "mixed.completed",
    ]
    assert get_outcome(sites.cloud.events, "mixed") == COMPLETED
    assert {event.type for event in sites.edge.events} == {"began", "edge.reports"}
    assert sites.cloud.dead_letters == sites.edge.dead_letters == []
    for driver in (sites.cloud, sites.edge):
        assert (driver.state("k")["runs"], driver.state("k")["parts"]) == ([], {})


def test_edge_event_ends_wait_and_duplicate_result_is_dead_lettered(sites):
    sites.send_and_relay("mixed", delay=0)
    [result] = sites.edge.send("stop", "k", {"ok": True})
    sites.relay_messages()
    sites.cloud.send(result.type, result.key, result.data)
    assert len(filter_events(sites.cloud, "mixed.completed")) == 1
    assert [dead_letter.reason for dead_letter in sites.cloud.dead_letters] == ["late_result"]


def test_buffered_event_is_forwarded_to_edge(sites):
    sites.send_and_relay("mixed", delay=5)
    sites.send_and_relay("stop", ok=True)
    sites.cloud.advance("6s")
    sites.relay_messages()
    assert get_outcome(sites.cloud.events, "mixed") == COMPLETED


def test_one_event_reaches_each_of_two_runs_once(sites):
    sites.send_and_relay("mixed", delay=0)
    sites.send_and_relay("mixed", delay=0)
    sites.send_and_relay("stop", ok=True)
    assert [event.data for event in filter_events(sites.cloud, "mixed.completed")] == [COMPLETED, COMPLETED]


def test_expired_dispatch_does_not_start(sites):
    sites.cloud.send("mixed", "k", {"delay": 0})
    assert get_outcome(sites.cloud.advance("61s"), "mixed") == "timeout"
    sites.edge.advance("61s")
    sites.relay_messages()
    assert sites.edge.events == []
    assert [dead_letter.reason for dead_letter in sites.edge.dead_letters] == ["expired"]


def test_reconciliation_on_the_edge_shows_in_the_cloud_and_stops_its_timeout(sites):
    sites.send_and_relay("mixed", delay=0)
    sites.send_and_relay("stop", ok=False)
    assert sites.cloud.advance("1h") == []
    [run] = sites.cloud.state("k")["runs"]
    assert run["attention"] == [{"reason": "awaiting_reconciliation", "step": "n1", "detail": "look at k"}]
    sites.send_and_relay("mixed.reconcile", run="another", why="not this one")
    sites.send_and_relay("mixed.reconcile", run=run["id"], why="it is gone")
    [failed] = filter_events(sites.cloud, "mixed.failed")
    assert failed.data == {"code": "GONE", "message": "it is gone", "step": "give_up"}


def test_cancel_on_either_site_releases_dispatch(sites):
    sites.send_and_relay("mixed", delay=0)
    sites.edge.repair("cancel", sites.edge.state("k")["runs"][0]["id"])
    sites.relay_messages()
    assert get_outcome(sites.cloud.events, "mixed") == "edge_stopped"
    sites.send_and_relay("mixed", delay=0)
    sites.cloud.repair("cancel", sites.cloud.state("k")["runs"][0]["id"])
    assert sites.cloud.state("k")["parts"] == {}


def test_the_alias_may_come_from_the_input(sites):
    [work] = sites.cloud.send("mixed", "k", {"delay": 0, "at": "south"})
    assert work.type == "edge.south.work"
    assert get_outcome(sites.cloud.send("mixed", "j", {"delay": 0, "at": "west"}), "mixed") == "unknown_edge"


@pytest.mark.parametrize("start", ["cloud", "edge"])
def test_an_edge_process_starts_from_either_side_and_ends_once_in_the_cloud(sites, start):
    getattr(sites, start).send("whole", "k", {})
    sites.relay_messages()
    sites.edge.send("stop", "k", {"ok": True})
    sites.relay_messages()
    assert [event.data for event in filter_events(sites.cloud, "whole.completed")] == [
        COMPLETED["edge_result"]
    ]


def test_edge_graph_runs_in_cloud_engine_without_kafka(tmp_path):
    driver = load_app(tmp_path, PROCESSES).driver(shards=3)
    driver.send("mixed", "k", {"delay": 0})
    driver.send("whole", "k", {})
    driver.restart()
    ended = driver.send("stop", "k", {"ok": True})
    assert {event.type: event.data for event in ended} == {
        "mixed.completed": COMPLETED,
        "whole.completed": COMPLETED["edge_result"],
    }


@pytest.mark.parametrize("settings", [{}, {"kafka": "localhost:9"}, {"edge": "north"}])
def test_a_stored_version_compiles_for_the_same_site(tmp_path, settings):
    version = load_app(tmp_path, PROCESSES, **settings).version
    assert restore_version(version.packed).program.flows == version.program.flows


def test_unreferenced_edge_is_rejected(tmp_path):
    with pytest.raises(DefinitionError, match='no process or segment is bound to the edge "nort"'):
        App.load(write_app(tmp_path, PROCESSES), edge="nort")
