"""Conformance: each corpus package produces the findings, outcomes and state in its expected.yaml."""

import pytest
import yaml

import streamflow

KEY = "run-1"
TIERS = {
    "tier1-primitives": 25,
    "tier3-list-processing": 11,
    "tier4-cross-entity": 3,
    "tier5-flow-lifecycle": 10,
    "tier6-event-loop": 9,
    "tier7-composition": 2,
    "tier8-boot-verification": 22,
    "tier9-composition-patterns": 9,
    "tier10-policy-patterns": 4,
    "tier11-flow-composition": 1,
}
ASSERTED = {
    "handler_outcome",
    "entity_state",
    "entity_fields",
    "gates",
    "emitted_events",
    "causal_events",
    "dead_letter",
    "chain_depth_exceeded",
    "flow_instance_created",
    "flow_entities",
    "entities",
    "runtime_only",
}


@pytest.mark.parametrize(("tier", "count"), TIERS.items())
def test_tier_packages_match_expected_results(corpora, subtests, tier, count):
    packages = sorted(path.parent for path in (corpora / "nodes" / tier).glob("*/expected.yaml"))
    assert len(packages) == count
    for package in packages:
        with subtests.test(package.name):
            case = yaml.safe_load((package / "expected.yaml").read_text())
            check_verdict(package, case.get("conformance", {}))
            if case.get("conformance", {}).get("disposition", "runtime") == "runtime":
                CorpusRun(package, case["trigger"], case.get("expected", {})).check_results()


def test_every_package_is_in_a_tier(corpora):
    assert len(list((corpora / "nodes").glob("*/*/expected.yaml"))) == sum(TIERS.values()) == 96


def check_verdict(package, conformance):
    findings = [entry for entry in streamflow.verify(package) if entry.severity != "info"]
    verdict = conformance.get("verify", "pass")
    if verdict == "pass":
        assert findings == []
        return
    assert any(entry.severity == "error" for entry in findings) == (verdict == "reject"), findings
    category = conformance["diagnostic"]["category"]
    contains = conformance["diagnostic"]["contains"]
    severity = "error" if verdict == "reject" else "warning"
    matching = [
        entry
        for entry in findings
        if (entry.code == category or category in entry.message) and contains in entry.message
    ]
    assert [entry.severity for entry in matching][:1] == [severity], findings


class CorpusRun:
    def __init__(self, package, trigger, expected):
        self.driver = streamflow.App.load(package).driver()
        self.expected = expected
        self.outcomes = {}
        self.rejected_count = 0
        seeds = {
            "state": trigger.get("entity_state_before"),
            "fields": trigger.get("entity_fields_before") or trigger.get("entity"),
            "gates": trigger.get("gates_before"),
        }
        if any(seeds.values()):
            self.driver.seed(KEY, "root", **{name: value for name, value in seeds.items() if value})
        steps = trigger.get("sequence") or trigger.get("concurrent") or [trigger]
        self.parts = {s["target"]["entity_id"]: s["target"]["flow_instance"] for s in steps if "target" in s}
        for step in steps:
            self.send_step(step)
        if len(self.driver.events) < len(expected.get("emitted_events", [])):
            self.driver.advance("20s")

    def send_step(self, step):
        driver = self.driver
        target = step.get("target")
        if target:
            driver.seed(KEY, f"root/{target['flow_id']}", part=target["flow_instance"])
        letters = len(driver.dead_letters)
        lines = len(driver.history)
        driver.send(step["event"], KEY, step["payload"])
        outcomes = [entry["outcome"] for entry in driver.history[lines:] if entry["kind"] == "outcome"]
        outcome = next((name for name in outcomes if name != "internal"), None)
        self.outcomes[target["entity_id"] if target else KEY] = outcome
        if step.get("error_contains") == "run is not active":
            assert outcome == "terminal_reject"
        elif "error_contains" in step:
            (letter,) = driver.dead_letters[letters:]
            assert step["error_contains"] in letter.message
            self.rejected_count += 1
        if "receipt_failure_class" in step:
            assert [entry.reason for entry in driver.dead_letters[letters:]] == [
                step["receipt_failure_class"]
            ]

    def check_results(self):
        driver = self.driver
        expected = self.expected
        assert expected.keys() <= ASSERTED
        state = driver.state(KEY)
        types = [event.type for event in driver.events]
        self.check_entity(state, expected, KEY)
        for entity_id, expected_value in expected.get("entities", {}).items():
            self.check_entity(state["parts"][self.parts[entity_id]], expected_value, entity_id)
        for flow_id, expected_value in expected.get("flow_entities", {}).items():
            (instance,) = [entry for part, entry in state["parts"].items() if part.startswith(f"{flow_id}/")]
            self.check_entity(instance, expected_value, None)
        if (expected_value := expected.get("emitted_events")) is not None:
            assert [name for name in types if "/" not in name or name in expected_value] == expected_value
        causal = expected.get("causal_events", [])
        assert [name for name in types if name in causal] == causal
        reasons = [letter.reason for letter in driver.dead_letters[self.rejected_count :]]
        assert len(reasons) == expected.get("dead_letter", False)
        assert ("platform.chain_depth_exceeded" in reasons) == expected.get("chain_depth_exceeded", False)
        if created := expected.get("flow_instance_created"):
            instance = state["parts"][f"{created['template']}/{created['instance_id']}"]
            assert instance["fields"].items() >= created.get("config", {}).items()
            assert "auto_emitted" not in created or types.count(created["auto_emitted"]) == 1

    def check_entity(self, entity, expected_value, entity_id):
        if "handler_outcome" in expected_value:
            assert self.outcomes[entity_id] == expected_value["handler_outcome"]
        if "entity_state" in expected_value:
            assert entity["state"] == expected_value["entity_state"]
        for name, value in expected_value.get("entity_fields", {}).items():
            assert (entity["fields"][name], type(entity["fields"][name])) == (value, type(value))
        for name, value in expected_value.get("gates", {}).items():
            assert entity["gates"].get(name, False) is value
