"""Runtime behaviour of accumulators, joins and loops."""

import random

import pytest

import streamflow


def get_dead_letter_reasons(driver):
    return [letter.reason.removeprefix("platform.") for letter in driver.dead_letters]


def test_streaming_accumulator_aggregates_by_window_and_drops_duplicates(start_handler):
    driver = start_handler("""
        accumulate: {into: sales, window: payload.day, dedup_by: payload.id}
        compute: {operation: sum, keys: {numeric_keys: [amount]}}
        emit:
          event: out
          fields: {sum: computed.compute, n: accumulated.size(), ids: "accumulated.map(a, a.id)"}
    """)
    rng = random.Random(2)
    seen = {}
    for turn in range(200):
        key = rng.choice("kl")
        day = rng.choice(["a", "a/1", 1])
        sale = rng.choice([*range(12), "1/2", "#"])
        window = seen.setdefault((key, day), {})
        events = driver.send("go", key, {"day": day, "id": sale, "amount": turn})
        if sale in window:
            assert events == []
        else:
            window[sale] = turn
            assert events[0].data == {"sum": sum(window.values()), "n": len(window), "ids": list(window)}
        if turn % 70 == 0:
            driver.restart(checkpoint=bool(turn))
    assert driver.outcomes["discard"] > 0 and driver.dead_letters == []


def test_weighted_average_ignores_empty_tiers(start_handler):
    driver = start_handler(
        """
        accumulate: {into: scores}
        compute:
          operation: weighted_average
          keys: {dimension_key: of, score_keys: [score]}
          tiers: [{dimensions: [a, b], weight: 3}, {dimensions: [c], weight: 1}]
          store_as: entity.score
        """,
        entities="e: {score: numeric}",
    )
    scores = []
    for dimension, score in (("a", 80), ("b", 60), ("other", 1), ("c", 30)):
        driver.send("go", "k", {"of": dimension, "score": score})
        scores.append(driver.state("k")["fields"]["score"])
    assert scores == [80, 70, 70, 60]


def test_materialized_fields_follow_arrivals_and_clears(start_driver):
    driver = start_driver(
        types="types: {Vote: {who: text}, Short: {name: text, unit: text}}",
        policy="unit: votes",
        entities="""
        e:
          votes: {type: [Vote], materialize_from: n.votes}
          short:
            type: list<Short>
            materialize_from: n.votes
            project: {name: source.who, unit: policy.unit}
        """,
        nodes="""
        n:
          state_schema: {fields: {votes: [Vote]}}
          event_handlers:
            vote: {accumulate: {into: votes, dedup_by: payload.who}}
            again: {clear: {targets: [pending_dedup]}}
            reset: {clear: {targets: [accumulator_state]}}
            tally: {compute: {operation: count}, emit: {event: out, fields: {n: computed.compute}}}
            end: {advances_to: done}
        """,
    )

    def send_votes(*events):
        for event in events:
            driver.send("vote" if len(event) == 1 else event, "k", {"who": event, "extra": 1})
        names = "".join(vote["who"] for vote in driver.state("k")["fields"]["votes"])
        return names, driver.send("tally", "k", {})[0].data["n"]

    assert send_votes("a", "b", "a") == ("ab", 2)
    assert send_votes("again", "a", "a") == ("aba", 3)
    assert send_votes("reset", "b") == ("b", 1)
    assert driver.state("k")["fields"]["short"] == [{"name": "b", "unit": "votes"}]
    driver.send("end", "k", {})
    assert (driver.state("k")["parts"], driver.dead_letters) == ({}, [])


def test_a_handler_can_clear_what_it_has_just_recorded(start_handler):
    driver = start_handler("""
        accumulate: {dedup_by: payload.id}
        emit: {event: out, fields: {n: accumulated.received_count}}
        clear: {targets: [accumulator_state]}
    """)
    assert [driver.send("go", "k", {"id": 1})[0].data["n"] for _ in range(2)] == [1, 1]
    assert driver.state("k")["parts"] == {}


@pytest.fixture
def start_accumulator(start_driver):
    def create_driver(options, field_type="integer"):
        nodes = f"""
        n:
          event_handlers:
            ask: {{data_accumulation: {{writes: [expected]}}}}
            score:
              accumulate: {{into: scores, dedup_by: payload.id, {options}}}
              compute: {{operation: max, store_as: entity.best}}
              on_complete:
                - condition: accumulated.size() >= 1
                  advances_to: open
                  emit: {{event: scored, fields: {{best: entity.best, ids: "accumulated.map(a, a.id)"}}}}
        """
        return start_driver(nodes=nodes, entities=f"e: {{expected: {field_type}, best: integer}}")

    return create_driver


def send_scores(driver, ids):
    return [
        e.data
        for arrival_id in ids
        for e in driver.send("score", "k", {"id": arrival_id, "score": ord(arrival_id)})
    ]


@pytest.mark.parametrize(
    ("options", "field_type", "expected", "arrivals"),
    [
        ("expected_from: entity.expected", "integer", 2, "ba"),
        ("expected_from: entity.expected, completion: all", "[text]", ["a", "b"], "bAa"),
        ("completion: threshold, threshold: 2", "integer", 9, "ba"),
    ],
)
def test_waiting_accumulator_completes_once(start_accumulator, options, field_type, expected, arrivals):
    driver = start_accumulator(options, field_type)
    driver.send("ask", "k", {"expected": expected})
    assert send_scores(driver, "b" + arrivals[:-1]) == []
    assert driver.state("k")["state"] == "new" and driver.outcomes["waiting"] == len(arrivals) - 1
    assert send_scores(driver, "aaz") == [{"best": ord("b"), "ids": list(arrivals)}]
    assert (driver.outcomes["discard"], get_dead_letter_reasons(driver)) == (2, ["stale_arrival"])


@pytest.mark.parametrize(("arrivals", "types"), [("a", ["partial"]), ("ab", ["scored"])])
def test_on_timeout_receives_partial_arrivals(start_accumulator, arrivals, types):
    on_timeout = "{emit: {event: partial, fields: {n: size(accumulated), best: entity.best}}}"
    driver = start_accumulator(f"threshold: 2, timeout_ms: 5000, on_timeout: {on_timeout}")
    send_scores(driver, arrivals)
    late = driver.advance("1h")
    assert [event.type for event in driver.events] == types
    assert [event.data for event in late] == [{"n": 1, "best": ord("a")}] * (arrivals == "a")


def test_completion_by_timeout_runs_the_rest_of_the_handler(start_accumulator):
    driver = start_accumulator("completion: timeout, timeout: 1m")
    assert send_scores(driver, "abc") == []
    assert [event.data for event in driver.advance("1m")] == [{"best": ord("c"), "ids": list("abc")}]


@pytest.fixture
def start_join(start_driver):
    def create_driver(options=""):
        nodes = f"""
        n:
          event_handlers:
            ask: {{advances_to: open, data_accumulation: {{writes: [members, round]}}}}
            leave: {{advances_to: new}}
            reply:
              join:
                stage: open
                members: {{from: entity.members, by: payload.who}}
                window: {{from: entity.round, by: payload.round}}
                output: payload.n
                {options}
                on_complete:
                  advances_to: new
                  emit: {{event: all, fields: {{results: join.results, missing: join.missing}}}}
                timeout:
                  after: 5m
                  advances_to: killed
                  emit:
                    event: late
                    fields: {{results: join.results, missing: join.missing, out: join.timed_out}}
        """
        return start_driver(nodes=nodes, entities="e: {members: [text], round: text}")

    return create_driver


def send_ask(driver, members, round="r1"):
    return driver.send("ask", "k", {"members": list(members), "round": round})


def send_reply(driver, who, n=None, round="r1"):
    return driver.send("reply", "k", {"who": who, "n": who.upper() if n is None else n, "round": round})


def test_join_results_are_in_member_order(start_join):
    driver = start_join()
    rng = random.Random(4)
    for turn in range(20):
        members = rng.sample("abcdefgh/#", rng.randrange(1, 10))
        send_ask(driver, members, f"r{turn}")
        *first, last = rng.sample(members, len(members))
        assert [
            event for who in first + first[:2] for event in send_reply(driver, who, round=f"r{turn}")
        ] == []
        driver.restart(checkpoint=turn % 2 == 0)
        (event,) = send_reply(driver, last, round=f"r{turn}")
        assert event.data == {"results": [who.upper() for who in members], "missing": []}
    assert (driver.advance("1h"), driver.dead_letters, len(driver.state("k")["parts"])) == ([], [], 1)


def test_join_rejects_early_stale_unexpected_and_conflicting_arrivals(start_join):
    driver = start_join()
    send_reply(driver, "a")
    send_ask(driver, "ab")
    send_reply(driver, "z")
    send_reply(driver, "a")
    send_reply(driver, "a", n="other")
    send_reply(driver, "b", round="r2")
    assert send_reply(driver, "b")[0].data["results"] == ["A", "B"]
    send_reply(driver, "b")
    send_ask(driver, "ab", "r2")
    send_reply(driver, "a")
    expected = (
        "early_arrival unexpected_arrival conflicting_duplicate early_arrival stale_arrival stale_arrival"
    )
    assert get_dead_letter_reasons(driver) == expected.split()


def test_join_timeout_reports_partial_results_and_deletes_rows(start_join):
    driver = start_join()
    send_ask(driver, "abc")
    send_reply(driver, "b")
    assert [event.data for event in driver.advance("5m")] == [
        {"results": ["B"], "missing": ["a", "c"], "out": True}
    ]
    assert (driver.state("k")["state"], driver.state("k")["parts"]) == ("killed", {})


def test_reentering_the_stage_resets_the_join(start_join):
    driver = start_join()
    send_ask(driver, "ab")
    send_reply(driver, "a", n="old")
    driver.send("leave", "k", {})
    assert driver.advance("1h") == []
    send_ask(driver, "ab", "r2")
    send_reply(driver, "b", round="r2")
    assert send_reply(driver, "a", round="r2")[0].data["results"] == ["A", "B"]


def test_join_without_members_completes_immediately(start_join):
    assert [event.data for event in send_ask(start_join(), "")] == [{"results": [], "missing": []}]


def test_complete_when_completes_join_at_quorum(start_join):
    driver = start_join("complete_when: join.completed * 2 > join.expected")
    send_ask(driver, "abc")
    assert send_reply(driver, "c") == []
    assert send_reply(driver, "a")[0].data == {"results": ["A", "C"], "missing": ["b"]}


def test_arrival_cost_is_independent_of_arrival_count(write_package):
    directory = write_package(
        nodes="""
        n:
          event_handlers:
            go:
              accumulate: {dedup_by: payload.id}
              compute: {operation: sum}
              emit: {event: out, fields: {sum: computed.compute, n: accumulated.size()}}
        """
    )
    driver = streamflow.App.load(directory, limits={"cost": 200, "entity_bytes": 500}).driver()
    for n in range(1000):
        driver.send("go", "k", {"id": n, "value": 2})
    assert driver.events[-1].data == {"sum": 2000, "n": 1000}


def test_loop_counts_attempts_and_rejects_stale_revisions(start_driver):
    driver = start_driver(
        schema="""
        stages:
          {queued: {initial: true}, draft: , review: , approved: {terminal: true}, stuck: {terminal: true}}
        loops:
          edit: {revision_field: rev, max_attempts: "{{tries}}", escape: {advances_to: stuck, emit: gave_up}}
        """,
        policy="tries: 2",
        nodes="""
        n:
          event_handlers:
            begin:
              loop: {start: edit, from: queued}
              advances_to: draft
              emit: &write {event: write, fields: {rev: loop.revision_id, attempt: loop.attempt}}
            written: {loop: {admit: edit, from: draft}, advances_to: review}
            redo: {loop: {repeat: edit, from: review}, advances_to: draft, emit: *write}
            approve: {loop: {close: edit, from: review}, advances_to: approved}
        """,
    )
    first = driver.send("begin", "k", {})[0].data
    driver.send("approve", "k", first)
    driver.send("written", "k", first)
    second = driver.send("redo", "k", first)[0].data
    driver.send("written", "k", first)
    driver.send("written", "k", {"rev": "made up"})
    driver.send("written", "k", second)
    assert [event.type for event in driver.send("redo", "k", second)] == ["gave_up"]
    assert (first["attempt"], second["attempt"], driver.state("k")["state"]) == (1, 2, "stuck")
    assert [letter.message for letter in driver.dead_letters] == [
        'the loop "edit" accepts this event only in the state "review", but the state is "draft" (in n#approve)',
        f'payload.rev is the stale revision "{first["rev"]}": '
        f'the current revision of the loop "edit" is "{second["rev"]}" (in n#written)',
        'payload.rev is "made up", which is not a revision that the loop "edit" has issued (in n#written)',
    ]
    assert get_dead_letter_reasons(driver) == ["early_arrival", "stale_arrival", "unexpected_arrival"]
