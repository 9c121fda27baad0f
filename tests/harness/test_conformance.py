"""Conformance tests against the public HarnessXML examples, invalid documents and traces."""

import json

import pytest

from streamflow import verify
from streamflow.activity_protocol import ActivityFailure
from streamflow.languages.harness import markup
from tests.graph.helpers import FlowTester

PLACEHOLDERS = {"number": 1, "integer": 1, "boolean": True, "array": [1, 2], "json": {}, "map": {}}


def get_error_codes(path):
    return {finding.code for finding in verify(path) if finding.severity == "error"}


def test_corpus_examples_are_valid(corpora):
    codes_by_file = {
        path.name: get_error_codes(path) for path in (corpora / "harness/examples").glob("*.hxml")
    }
    assert list(codes_by_file.values()) == [set()] * 3, codes_by_file


def test_invalid_document_reports_its_expected_code(corpora):
    paths = sorted((corpora / "harness/invalid").glob("*.hxml"))
    assert len(paths) == 7
    for path in paths:
        assert path.with_suffix(".expected").read_text().strip() in get_error_codes(path), path.name


class ScriptedTester(FlowTester):
    """Runs a scenario of the corpus. A human node receives its scripted decision as soon as it waits."""

    def __init__(self, directory, path, script):
        root = markup.parse_xml(path.name, path.read_bytes(), None)
        self.nodes = {element.raw_attributes["id"]: element for element in root.find_all("nodes", "node")}
        self.script = {
            words[0]: words[1:] for line in script.splitlines() if (words := line.partition("#")[0].split())
        }
        impls = {element.raw_attributes.get("impl", "anthropic") for element in self.nodes.values()}
        super().__init__(
            directory, {path.name: path.read_bytes()}, dict.fromkeys(impls, self._respond_to_request)
        )
        self.start_run(type=root.raw_attributes["id"])
        while not self.outcome:
            for wait in self.driver.state("k")["runs"][0]["waits"]:
                if wait.get("label") == "human":
                    self.driver.send(wait["events"][0], "k", self._build_outputs(wait["step"], 1))
            self.advance_time("1m")

    def _respond_to_request(self, body):
        request = self.requests[-1]
        is_human = self.nodes[request.step].raw_attributes["type"] == "human"
        return {} if is_human else self._build_outputs(request.step, request.attempt)

    def _build_outputs(self, name, attempt):
        verb, *words = self.script.get(f"{name}@{attempt}") or self.script.get(name) or ["ok"]
        if verb == "fail":
            return ActivityFailure(" ".join(words[1:]), error_class=words[0])
        ports = {
            port.raw_attributes["name"]: port.raw_attributes["type"]
            for port in self.nodes[name].find_all("outputs", "output")
        }
        values = {
            port: PLACEHOLDERS.get(kind.partition("<")[0], f"{name}.{port}") for port, kind in ports.items()
        }
        for port, _, text in (word.partition("=") for word in words):
            values[port] = text if ports[port] == "string" else json.loads(text)
        return values

    def get_transitions(self):
        """Return each node's transitions from the history, as (from, to, attempt, error class)."""
        transitions, attempts, failed = {}, {}, set()
        for entry in self.driver.history:
            name, kind = entry.get("step"), entry["kind"]
            if kind == "step":
                assert name not in transitions
                transitions[name] = [("PENDING", "READY", 0, None), ("READY", "RUNNING", 1, None)]
                attempts[name] = 1
            elif kind == "result":
                failure = entry.get("failure")
            elif kind == "retry":
                transitions[name].append(("RUNNING", "RETRYING", attempts[name], failure["class"]))
            elif kind == "call" and entry["attempt"] > 1:
                attempts[name] = entry["attempt"]
                transitions[name] += [
                    ("RETRYING", "READY", attempts[name], None),
                    ("READY", "RUNNING", attempts[name], None),
                ]
            elif kind == "error" and name and name not in failed:
                failed.add(name)
                transitions[name].append(("RUNNING", "FAILED", attempts[name], entry["error"]["class"]))
        for name in transitions.keys() - failed:
            transitions[name].append(("RUNNING", "SUCCEEDED", attempts[name], None))
        for name in transitions.keys() - failed:
            if undone := self.nodes[name].raw_attributes.get("compensates"):
                transitions[undone].append(("SUCCEEDED", "COMPENSATED", 0, None))
        return transitions


@pytest.mark.parametrize("name", ["low-confidence", "classify-retries", "payment-fails"])
def test_traces_match_per_node(corpora, tmp_path, name):
    trace, _, verdict = (corpora / f"harness/traces/{name}.trace.json").read_text().rstrip().rpartition("\n")
    example, _, outcome = verdict.partition(": ")
    path = corpora / "harness/examples" / example.rpartition("/")[2]
    run = ScriptedTester(tmp_path, path, (corpora / f"harness/scenarios/{name}.txt").read_text())

    expected = {}
    for transition in json.loads(trace):
        steps = [(transition["from"], transition["to"], transition["attempt"], transition.get("errorClass"))]
        if (transition["from"], transition["to"]) == ("PENDING", "SUCCEEDED"):
            # Unlike in the reference trace, a compensation passes through the same states as any other node.
            steps = [
                ("PENDING", "READY", 0, None),
                ("READY", "RUNNING", 1, None),
                ("RUNNING", "SUCCEEDED", 1, None),
            ]
        expected.setdefault(transition["node"], []).extend(steps)
    assert run.get_transitions() == expected
    assert run.outcome[0] == ("completed" if outcome == "succeeded" else "failed")


def test_rejected_invoice_is_never_paid(corpora, tmp_path):
    path = corpora / "harness/examples/invoice-approval.hxml"
    run = ScriptedTester(tmp_path, path, "clerk_review ok approved=false")
    assert run.outcome == ("completed", {})
    assert list(run.get_transitions())[-1] == "clerk_review"


@pytest.mark.parametrize(("rate", "last"), [("0", "net.device.push"), ("1", "net.device.restore")])
def test_rollout_follows_the_branch_selected_by_error_rate(corpora, tmp_path, rate, last):
    run = ScriptedTester(
        tmp_path, corpora / "harness/examples/config-rollout.hxml", f"health_check ok errorRate={rate}"
    )
    assert list(run.outcome[1]) == ["record"]
    assert run.called_activities[-4:] == ["net.health.evaluate", last, last, "net.audit.record"]
