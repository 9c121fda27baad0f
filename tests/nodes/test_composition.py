"""Event routing between the flows of a package: pins, templates, targets and replies."""

import pytest

LIVE = "initial_state: idle\nstates: [idle, done]\nterminal_states: [done]\n"
WORKER = {
    "worker__entities": "w: {id: text, team: {type: text, initial: ''}}",
    "worker__nodes": """
        w:
          timers: [{id: t, event: lapsed, delay: 1h, start_on: "state:idle"}]
          event_handlers:
            lapsed: {advances_to: done}
            work: {emit: {event: worked, fields: {id: entity.id}}}
    """,
}


def get_types_and_data(events):
    return [(event.type, event.data) for event in events]


def test_static_children_communicate_only_through_connect_and_inherit_policy(start_driver):
    driver = start_driver(
        package="""
        flows: [{id: cart, flow: cart, mode: static}, {id: billing, flow: billing, mode: static}]
        connect:
          - {from: .go, to: cart.fill}
          - {from: cart.checked_out, to: billing.pay}
          - {from: billing.charged, to: .paid}
        """,
        policy="{fee: 1, tax: 10}",
        schema=LIVE + "pins: {inputs: {events: [paid]}, outputs: {events: [go]}}",
        nodes="""
        n:
          event_handlers:
            begin: {emit: {event: go, fields: {n: payload.n}}}
            paid: {advances_to: done}
            checked_out: {emit: leaked}
        """,
        cart__schema="pins: {inputs: {events: [fill]}, outputs: {events: [checked_out]}}",
        cart__nodes="""
        c:
          event_handlers:
            fill: {emit: {event: filled, fields: {n: payload.n + policy.fee}}}
            filled: {emit: {event: checked_out, fields: {n: payload.n}}}
        """,
        billing__policy="fee: 100",
        billing__entities="bill: {total: integer}",
        billing__schema="pins: {inputs: {events: [{name: pay, event: due}]}, outputs: {events: [charged]}}",
        billing__nodes="""
        b:
          event_handlers:
            due:
              data_accumulation:
                writes: [{target_field: total, expression: payload.n + policy.fee + policy.tax}]
              emit: charged
        """,
    )
    events = driver.send("begin", "k", {"n": 1000})
    assert [event.type for event in events] == ["go", "cart/filled", "cart/checked_out", "billing/charged"]
    state = driver.state("k")
    assert (state["state"], state["parts"]["billing"]["fields"]) == ("done", {"total": 1111})


@pytest.mark.parametrize("name", ["inner/deep/ping", "ping"])
def test_nested_flow_receives_external_events_and_fires_timers(start_driver, name):
    driver = start_driver(
        package="flows: [{id: inner}]",
        inner__schema="name: inner",
        inner__package="flows: [{id: deep}]",
        inner__deep__schema="pins: {inputs: {events: [{name: ping, source: external}]}}",
        inner__deep__nodes="""
        d:
          timers:
            - {id: a, event: echo, delay: 1m, start_on: "event:ping"}
            - {id: b, event: echo, delay: 2m, start_on: boot}
          event_handlers: {ping: {}, echo: {emit: heard}}
        """,
    )
    driver.send(name, "k", {})
    expected = [(key, f"inner/deep/{event}") for key in ("k", "$app") for event in ("echo", "heard")]
    assert [(event.key, event.type) for event in driver.advance("1h")] == expected


@pytest.mark.parametrize(
    ("mode", "ids", "expected_reasons"),
    [
        ("create", ["a", "b"], ["platform.conflicting_duplicate"]),
        ("select-or-create", ["a", "a", "b"], []),
        ("select", [], ["platform.target_unreachable"] * 3),
    ],
)
def test_a_pin_resolves_an_instance(start_driver, mode, ids, expected_reasons):
    pin = f"{{name: work, resolution: {{mode: {mode}}}, carries: {{id: {{from: payload.who}}}}}}"
    driver = start_driver(
        package="{flows: [{id: worker, mode: template}], connect: [{from: .job, to: worker.work}]}",
        schema="pins: {outputs: {events: [job]}}",
        nodes="n: {event_handlers: {go: {emit: {event: job, fields: {who: payload.who}}}}}",
        worker__schema=f"{LIVE}instance: id\npins: {{inputs: {{events: [{pin}]}}}}",
        **WORKER,
    )
    for who in "aab":
        driver.send("go", "k", {"who": who})
    assert [event.data["id"] for event in driver.events if event.type == "worker/worked"] == ids
    assert [letter.reason for letter in driver.dead_letters] == expected_reasons
    driver.advance("1h")
    states = {part: entry["state"] for part, entry in driver.state("k")["parts"].items()}
    assert states == {f"worker/{entry}": "done" for entry in ids}


def test_pin_generates_the_instance_id(start_driver):
    pin = "{name: work, source: external, resolution: {mode: create}, carries: {id: {from: generated.uuid}}}"
    driver = start_driver(
        package="flows: [{id: worker, mode: template}]",
        worker__schema=f"{LIVE}instance: id\npins: {{inputs: {{events: [{pin}]}}}}",
        **WORKER,
    )
    ids = [driver.send("worker/work", "k", {})[0].data["id"] for _ in range(2)]
    driver.restart()
    assert (
        sorted(driver.state("k")["parts"]) == sorted(f"worker/{entry}" for entry in set(ids))
        and ids[0] != ids[1]
    )


@pytest.fixture
def team_driver(start_driver):
    driver = start_driver(
        package="flows: [{id: worker, mode: template}]",
        nodes="""
        n:
          permissions: [create_flow_instance]
          event_handlers:
            hire:
              action: create_flow_instance
              template: worker
              instance_id_from: payload.id
              config_from: {team: payload.team}
            one: {emit: {event: work, target: {instance_id: payload.id}}}
            only: {emit: {event: work, target: {flow: worker, match: {team: payload.team}}}}
            some: {emit: {event: work, target: {match: {team: payload.team}, allow_fanout: true}}}
            all: {emit: {event: work, broadcast: true}}
            census:
              query: {entities: worker, filter: entity.current_state == 'idle', group_by: team}
              emit: {event: teams, fields: {by: computed.query}}
        """,
        worker__schema=LIVE + "instance: id\npins: {inputs: {events: [work]}}",
        worker__entities=WORKER["worker__entities"],
        worker__nodes="""
        w:
          event_handlers:
            work:
              guard: {check: query_entities(team == entity.team).count >= 1}
              emit: {event: worked, fields: {id: entity.id, peers: query_entities(team == entity.team).count}}
        """,
    )
    for key, name, colour in (
        ("k", "a", "red"),
        ("k", "b/1", "red"),
        ("k", "c", "blue"),
        ("far", "d", "red"),
    ):
        driver.send("hire", key, {"id": name, "team": colour})
    return driver


@pytest.mark.parametrize(
    ("event", "data", "reached"),
    [
        ("one", {"id": "b/1"}, {"b/1": 2}),
        ("only", {"team": "blue"}, {"c": 1}),
        ("only", {"team": "red"}, {}),
        ("some", {"team": "red"}, {"a": 2, "b/1": 2}),
        ("all", {}, {"a": 2, "b/1": 2, "c": 1}),
    ],
)
def test_emit_target_selects_matching_instances(team_driver, event, data, reached):
    assert {
        entry.data["id"]: entry.data["peers"] for entry in team_driver.send(event, "k", data)[1:]
    } == reached
    assert len(team_driver.dead_letters) == (not reached)


def test_query_returns_only_instances_of_the_key(team_driver):
    assert get_types_and_data(team_driver.send("census", "k", {})) == [
        ("teams", {"by": {"red": 2, "blue": 1}})
    ]


@pytest.mark.parametrize("correlation", ["", ", correlation_key: ticket"])
def test_reply_is_routed_to_the_requesting_instance(start_driver, correlation):
    driver = start_driver(
        package="""
        flows: [{id: asker, mode: template}, {id: desk}]
        connect: [{from: asker.ask, to: desk.ask}, {from: desk.answer, to: asker.answer}]
        """,
        asker__entities="a: {id: text}",
        asker__schema=f"""
        instance: id
        pins:
          inputs:
            events:
              - {{name: begin, source: external}}
              - {{name: answer, resolution: {{mode: reply, replies_to: ask{correlation}}}}}
          outputs: {{events: [ask]}}
        """,
        asker__nodes="""
        a:
          event_handlers:
            begin: {emit: {event: ask, fields: {ticket: payload.ticket}}}
            answer: {emit: {event: got, fields: {id: entity.id, answer: payload}}}
        """,
        desk__schema="pins: {inputs: {events: [ask]}, outputs: {events: [answer]}}",
        desk__nodes="""
        d:
          event_handlers:
            ask: {emit: {event: think, fields: {ticket: payload.ticket}}}
            think: {emit: {event: answer, fields: {ticket: payload.ticket, heard: payload}}}
        """,
    )
    for name, ticket in (("a", 1), ("b", 2)):
        last = driver.send("asker/begin", "k", {"id": name, "ticket": ticket})[-1]
        assert last.data == {"id": name, "answer": {"ticket": ticket, "heard": {"ticket": ticket}}}
    assert (sorted(driver.state("k")["parts"]), driver.dead_letters) == (["asker/a", "asker/b"], [])


def test_a_fan_in_stream_takes_its_window_and_identity_from_the_pin(start_driver):
    driver = start_driver(
        package="{flows: [{id: sum, mode: singleton}], connect: [{from: .report, to: sum.report}]}",
        schema="pins: {outputs: {events: [report]}}",
        nodes="""
        n:
          event_handlers:
            go: {emit: {event: report, fields: {id: payload.id, q: payload.q, value: 5}}}
        """,
        sum__schema="""
        pins:
          inputs:
            events:
              - name: report
                resolution: {mode: fan-in, aggregation: stream, window: payload.q, dedup_by: payload.id}
        """,
        sum__nodes="""
        s:
          event_handlers:
            report:
              accumulate: {into: reports, from: payload}
              compute: {operation: sum}
              emit: {event: total, fields: {n: computed.compute}}
        """,
    )
    for name, quarter in (("a", 1), ("a", 1), ("b", 1), ("a", 2)):
        driver.send("go", "k", {"id": name, "q": quarter})
    assert [event.data["n"] for event in driver.events if event.type == "sum/total"] == [5, 10, 5]


def test_external_event_without_instance_id_requires_exactly_one_instance(start_driver):
    driver = start_driver(
        package="flows: [{id: worker, mode: template}]",
        nodes="""
        n:
          event_handlers:
            hire: {action: create_flow_instance, template: worker, instance_id_from: payload.id}
        """,
        worker__schema=LIVE + "instance: id\npins: {inputs: {events: [{name: work, source: external}]}}",
        worker__events="work:",
        **WORKER,
    )
    driver.send("work", "k", {})
    driver.send("hire", "k", {"id": "a"})
    assert get_types_and_data(driver.send("work", "k", {})) == [("worker/worked", {"id": "a"})]
    driver.send("hire", "k", {"id": "b"})
    driver.send("work", "k", {})
    reasons = [letter.reason for letter in driver.dead_letters]
    assert reasons == ["platform.target_unreachable", "platform.target_ambiguous"]


def test_singleton_is_initialized_from_the_first_selector_values(start_driver):
    driver = start_driver(
        package="flows: [{id: desk, mode: singleton}]",
        desk__entities="d: {ref: text}",
        desk__schema="pins: {inputs: {events: [{name: ring, source: external}]}}",
        desk__nodes="d: {event_handlers: {ring: {select_entity: {by: {ref: payload.ref}}, emit: rang}}}",
    )
    assert [len(driver.send("ring", "k", {"ref": ref})) for ref in "aab"] == [1, 1, 0]
    assert [letter.reason for letter in driver.dead_letters] == ["platform.target_unreachable"]
