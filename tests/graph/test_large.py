"""Checks that 500-step graphs lower to a linear number of operations, and compensate after a restart."""

import json

import pytest

from streamflow.activity_protocol import ActivityFailure
from tests.graph.helpers import PENDING, FlowTester

SIZE = 500
SHAPES = {
    "chain": lambda number: range(number)[-1:],
    "fan": lambda number: [],
    "ladder": lambda number: range(number)[-3:-1],
    "comb": lambda number: range(0, number, 2)[-1:],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_large_graph_has_linear_size_and_compensates_after_restart(tmp_path, shape):
    steps = {
        f"s{number}": {
            "activity": "do",
            "undo": "undo",
            "input": number,
            "after": [f"s{predecessor}" for predecessor in SHAPES[shape](number)],
        }
        for number in range(SIZE)
    }
    responses = {"do": lambda number: PENDING if number == SIZE - 1 else number, "undo": {}}
    tester = FlowTester(tmp_path, {"a.wiring.json": json.dumps({"hook": "flow", "steps": steps})}, responses)
    assert sum(len(flow.ops) for flow in tester.app.version.program.flows) < 20 * SIZE
    tester.start_run()
    tester.driver.restart(checkpoint=True)
    assert tester.complete_request(0, ActivityFailure("no"))[0] == "failed"
    done = [body for name, body in tester.calls if name == "do" and body != SIZE - 1]
    assert [body for name, body in tester.calls if name == "undo"] == done[::-1]
    assert len(done) == SIZE - 1
