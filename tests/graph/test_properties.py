"""Property tests with random graphs, failures, response orders and restart points."""

import json
import random

import pytest

from streamflow._core.values.values import unpack_value
from streamflow.activity_protocol import ActivityFailure
from tests.graph.helpers import PENDING, FlowTester
from tests.harness.xml_builders import build_document, build_edge, build_node


def run_with_random_faults(tester, rng, failure_rate, on_start):
    """Complete requests in random order, with restarts. Return each effect's success, and the undone effects."""
    keys = {}
    ended = {}
    undone = []
    seen = 0
    tester.start_run({"items": [0, 1, 2]})
    while tester.driver.pending:
        for request in tester.requests[seen:]:
            effect = (request.activity, unpack_value(request.body)["name"])
            if effect not in keys and request.activity == "do":
                assert not undone
                on_start(effect[1], ended)
            # After a restart, a request is repeated with the same key. A new key would mean a second start.
            assert keys.setdefault(effect, request.idempotency_key) == request.idempotency_key
        seen = len(tester.requests)
        if rng.random() < 0.2:
            tester.driver.restart(checkpoint=rng.random() < 0.5)
            continue
        index = rng.randrange(len(tester.driver.pending))
        request = tester.driver.pending[index]
        name = unpack_value(request.body)["name"]
        if request.activity == "undo":
            assert [pending_request.activity for pending_request in tester.driver.pending].count("undo") == 1
            undone.append(name)
            tester.complete_request(index, {})
        else:
            ended[name] = rng.random() >= failure_rate
            tester.complete_request(index, {"name": name} if ended[name] else ActivityFailure("refused"))
    assert tester.outcome and tester.driver.state("k")["runs"] == [] and tester.driver.dead_letters == []
    return ended, undone


def generate_scope(rng, prefix, suffixes, label, outer_prerequisites, prerequisites):
    """Return shuffled steps and their effects, and add each effect's predecessors to `prerequisites`."""
    steps, effects = {}, {}
    for number in range(rng.randint(1, 3 if prefix else 9)):
        name = f"{prefix}s{number}"
        dependencies = [other for other in steps if rng.random() < 0.35]
        reads = [other for other in dependencies if rng.random() < 0.5]
        step = steps[name] = {"after": [other for other in dependencies if other not in reads]}
        kind = rng.choice(["plain"] * 5 + ["skipped", "loop"] + ["nested"] * (not prefix))
        step_suffixes, step_label = suffixes, label
        if kind in ("loop", "nested"):
            step |= {"forEach": "req.items", "as": f"i{name}", "concurrency": rng.randint(1, 3)}
            step_suffixes = [f"{suffix}/{item}" for suffix in suffixes for item in range(3)]
            step_label = f"{label} + '/' + string(i{name})"
        before = {
            suffix: outer_prerequisites[outer]
            + [effect for other in dependencies for effect in effects[other][outer]]
            for outer in suffixes
            for suffix in step_suffixes
            if suffix.startswith(outer)
        }
        if kind == "nested":
            step["steps"], step_effects = generate_scope(
                rng, name, step_suffixes, step_label, before, prerequisites
            )
            step["result"] = reads
        else:
            step |= {
                "activity": "do",
                "input": {"name": f"'{name}'{step_label}", "reads": reads},
                "undo": "undo",
            }
            step["when"] = kind != "skipped"
            step_effects = {suffix: [name + suffix] * step["when"] for suffix in step_suffixes}
            prerequisites.update({name + suffix: before[suffix] for suffix in step_suffixes if step["when"]})
        effects[name] = {
            outer: [
                effect
                for suffix in step_suffixes
                if suffix.startswith(outer)
                for effect in step_effects[suffix] + before[suffix]
            ]
            for outer in suffixes
        }
    all_effects = {
        suffix: [effect for step_effects in effects.values() for effect in step_effects[suffix]]
        for suffix in suffixes
    }
    return dict(rng.sample(list(steps.items()), len(steps))), all_effects


@pytest.mark.parametrize("seed", range(150))
def test_random_wiring_respects_dependencies_and_undo_order(tmp_path, seed):
    rng, prerequisites = random.Random(seed), {}
    steps, _ = generate_scope(rng, "", [""], "", {"": []}, prerequisites)
    tester = FlowTester(
        tmp_path,
        {"a.wiring.json": json.dumps({"hook": "flow", "steps": steps})},
        {"do": PENDING, "undo": PENDING},
    )

    def on_start(name, ended):
        assert all(ended.get(other) for other in prerequisites[name])

    ended, undone = run_with_random_faults(tester, rng, rng.choice([0, 0.15]), on_start)
    completed = [name for name, succeeded in ended.items() if succeeded]
    if all(ended.values()):
        assert (tester.outcome[0], sorted(completed), undone) == ("completed", sorted(prerequisites), [])
    else:
        assert tester.outcome[0] == "failed"
        assert undone == completed[::-1]


class RandomHarness:
    """A random HarnessXML graph, with a reference implementation of the join rules."""

    def __init__(self, rng):
        self.names = [f"n{number}" for number in range(rng.randint(2, 10))]
        self.edges, self.quorums, self.policies = {name: [] for name in self.names}, {}, {}
        for index, name in enumerate(self.names):
            for source in rng.sample(self.names[:index], min(index, rng.choice([0, 1, 1, 2, 2, 3]))):
                kind = rng.choice(["control"] * 5 + ["dependency", "error"])
                self.edges[name].append((source, kind, rng.random() > 0.15))
            forward = sum(kind != "error" for _, kind, _ in self.edges[name])
            self.policies[name] = rng.choice(["all", "all", "any", "quorum"]) if forward else "all"
            self.quorums[name] = rng.randint(1, forward) if self.policies[name] == "quorum" else 1
        self.undoable = {name for name in self.names if rng.random() < 0.7}

    def to_xml(self):
        parts = []
        for name in self.names:
            input_ports = f'<inputs><input name="name" value="{name}"/></inputs>'
            parts.append(
                build_node(
                    name, input_ports, impl="do", joinPolicy=self.policies[name], quorum=self.quorums[name]
                )
            )
            if name in self.undoable:
                parts.append(build_node(f"undo_{name}", input_ports, impl="undo", compensates=name))
            for source, kind, condition_value in self.edges[name]:
                parts.append(
                    build_edge(source, name, kind, **({} if condition_value else {"condition": "${false}"}))
                )
        return build_document(*parts)

    def count_satisfied_edges(self, name, ended, *kinds):
        expected_outcomes = {"control": [True], "error": [False], "dependency": [True, False]}
        return sum(
            condition_value and ended.get(source) in expected_outcomes[kind]
            for source, kind, condition_value in self.edges[name]
            if kind in kinds
        )

    def can_start(self, name, ended, started):
        kinds = {kind for _, kind, _ in self.edges[name]}
        if not kinds or self.count_satisfied_edges(name, ended, "error"):
            return True
        if "error" in kinds and "control" not in kinds:
            return False
        if "control" in kinds and not self.count_satisfied_edges(name, ended, "control"):
            return False
        forward = [source for source, kind, _ in self.edges[name] if kind != "error"]
        unfinished = [
            predecessor
            for predecessor in forward
            if predecessor in started
            and predecessor not in ended
            and not self.has_lost_race(predecessor, started)
        ]
        if self.policies[name] == "all" and unfinished:
            return False
        return self.count_satisfied_edges(name, ended, "control", "dependency") >= self.quorums[name]

    def is_waiting_for(self, name, source):
        kinds = {predecessor: kind for predecessor, kind, _ in self.edges[name]}
        return source in kinds and self.policies[name] == "all" and "error" not in kinds.values()

    def has_lost_race(self, name, started):
        """Return whether every path from `name` ends at a `joinPolicy="any"` node that has started."""
        return any(
            self.policies[race] == "any" and race != name and self.is_only_input_of(name, race)
            for race in started
        )

    def is_only_input_of(self, name, race):
        out = [
            (target, kind)
            for target in self.names
            for source, kind, _ in self.edges[target]
            if source == name
        ]
        targets = [target for target, kind in out if kind != "error"] or [target for target, _ in out]
        return name == race or (
            bool(targets) and all(self.is_only_input_of(target, race) for target in targets)
        )


@pytest.mark.parametrize("seed", [*range(300), 719, 843, 980, 1102])
def test_random_harness_respects_join_policies_and_undo_order(tmp_path, seed):
    rng = random.Random(seed)
    graph, started, discarded = RandomHarness(rng), [], set()
    tester = FlowTester(tmp_path, {"a.hxml": graph.to_xml()}, {"do": PENDING, "undo": PENDING})

    def on_start(name, ended):
        assert graph.can_start(name, ended, started)
        assert not any(graph.is_waiting_for(earlier, name) for earlier in started)
        started.append(name)
        discarded.update(
            candidate
            for candidate in graph.names
            if candidate not in ended and graph.has_lost_race(candidate, started)
        )

    ended, undone = run_with_random_faults(tester, rng, rng.choice([0, 0.2]), on_start)
    counted = {name: succeeded for name, succeeded in ended.items() if name not in discarded}
    handled = {
        source
        for edges in graph.edges.values()
        for source, kind, condition_value in edges
        if kind == "error" and condition_value
    }
    if any(not succeeded and name not in handled for name, succeeded in counted.items()):
        assert tester.outcome[0] == "failed"
        assert undone == [name for name in reversed(ended) if ended[name] and name in graph.undoable]
    else:
        assert (tester.outcome[0], undone) == ("completed", [])
        due = [
            name for name in graph.names if name not in discarded and graph.can_start(name, counted, started)
        ]
        assert set(due) <= set(started)
