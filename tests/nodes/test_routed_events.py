"""An event keeps its id, time, headers and trace context when it is routed to another key or to an instance."""

import pytest

from streamflow import App
from tests.nodes.cluster import START_MS, Cluster

REPORT = (
    "{event: seen, fields: {id: event.id, at: event.emitted_at, headers: event.headers, source: event.source, "
    "depth: event.chain_depth, type: event.type, share: 10 / entity.divisor}}"
)
NODES = f"""
    n:
      event_handlers:
        place: {{data_accumulation: {{writes: [ref, divisor]}}}}
        select: {{select_entity: {{by: {{ref: payload.ref}}}}, emit: {REPORT}}}
        create: {{select_or_create_entity: {{by: {{ref: payload.ref}}}}, emit: {REPORT}}}
        plain: {{emit: {REPORT}}}
"""
ENTITIES = "e: {ref: text, divisor: {type: integer, initial: 1}}"


def make_headers(number):
    return {"source": f"shop-{number}", "traceparent": f"00-{number:032x}-{number:016x}-01"}


def send_numbered_event(cluster, event_type, key, data, number):
    metadata = {"id": f"e-{number}", "time_ms": START_MS - 1000 * number, "headers": make_headers(number)}
    cluster.send_event(event_type, key, data, **metadata)


def assert_metadata_is_kept(cluster, event_types):
    """Checks the reports of the events 1, 2, ..., whose types are `event_types`."""
    reports = {
        event.data["id"]: (event.data, record.headers)
        for event, record in zip(cluster.events, cluster.published_records, strict=True)
    }
    assert len(cluster.events) == len(event_types)
    for number, event_type in enumerate(event_types, 1):
        data, output_headers = reports[f"e-{number}"]
        assert data == {
            "id": f"e-{number}",
            "at": f"2025-12-31T23:59:{60 - number}Z",
            "headers": make_headers(number) | {"id": f"e-{number}"},
            "source": f"shop-{number}",
            "depth": 0,
            "type": event_type,
            "share": 10,
        }
        assert output_headers == [("traceparent", make_headers(number)["traceparent"].encode())]


@pytest.mark.parametrize("kafka", [None, "unused:9092"])
@pytest.mark.parametrize("shards", [1, 4])
def test_routed_event_keeps_its_metadata(write_package, shards, kafka):
    cluster = Cluster(
        App.load(write_package(nodes=NODES, entities=ENTITIES), kafka=kafka).version, [2] * shards
    )
    cluster.send_event("place", "taken", {"ref": "A"})
    cluster.settle_messages()
    events = [
        ("select", "other", "A"),
        ("create", "other", "A"),
        ("create", "free", "B"),
        ("create", "taken", "taken"),
        ("create", "C", "C"),
        ("plain", "C", "C"),
    ]
    for number, (event_type, key, ref) in enumerate(events, 1):
        send_numbered_event(cluster, event_type, key, {"ref": ref}, number)
    cluster.settle_messages()
    assert_metadata_is_kept(cluster, [event_type for event_type, _, _ in events])


def test_redriven_event_keeps_its_metadata_and_its_id_stays_recorded(write_package):
    cluster = Cluster(App.load(write_package(nodes=NODES, entities=ENTITIES)).version, [2] * 4)
    cluster.send_event("place", "k", {"ref": "A", "divisor": 0})
    send_numbered_event(cluster, "create", "k", {"ref": "A"}, 1)
    cluster.settle_messages()
    (letter,) = cluster.dead_letters
    assert (letter.type, letter.key, letter.value) == ("create", b"k", b'{"ref":"A"}')
    cluster.send_event("place", "k", {"ref": "A", "divisor": 1})
    cluster.redrive_dead_letter(letter)
    send_numbered_event(cluster, "create", "k", {"ref": "A"}, 1)
    cluster.settle_messages()
    assert_metadata_is_kept(cluster, ["create"])


def test_producer_cannot_set_the_origin_header(write_package):
    driver = App.load(write_package(nodes=NODES, entities=ENTITIES)).driver(shards=2)
    for event_type in ("create", "plain"):
        (event,) = driver.send(event_type, "k", {"ref": "A"}, headers={"streamflow-origin": "not json"})
        assert event.data["at"] == event.time


def test_external_event_keeps_its_metadata_in_a_template_instance(write_package):
    directory = write_package(
        package="flows: [{id: worker, mode: template}]",
        worker__schema="{instance: ref, pins: {inputs: {events: [{name: work, source: external}]}}}",
        worker__entities=ENTITIES,
        worker__nodes=f"w: {{event_handlers: {{work: {{emit: {REPORT}}}}}}}",
    )
    cluster = Cluster(App.load(directory).version)
    send_numbered_event(cluster, "worker/work", "k", {"ref": "A"}, 1)
    assert_metadata_is_kept(cluster, ["worker/work"])


@pytest.mark.parametrize("kafka", [None, "unused:9092"])
def test_events_are_routed_between_shards_of_different_formats(write_package, kafka):
    cluster = Cluster(
        App.load(write_package(nodes=NODES, entities=ENTITIES), kafka=kafka).version, [1, 2, 1, 2]
    )
    for number in range(30):
        cluster.send_event("place", f"k{number}", {"ref": f"r{number}"})
    cluster.settle_messages()
    for number in range(30):
        for event_type in ("select", "create"):
            send_numbered_event(
                cluster, event_type, f"{event_type}-{number}", {"ref": f"r{number}"}, number + 1
            )
    cluster.settle_messages()
    assert sorted(event.key for event in cluster.events) == sorted([f"k{number}" for number in range(30)] * 2)
    assert cluster.dead_letters == []
