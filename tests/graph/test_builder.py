"""Tests the operation builder and the retry loop that the front ends share."""

import pytest

from streamflow.expressions.tree import Literal, Name, make_call
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder
from streamflow.program.library.builders import get_wall_ms
from streamflow.program.retries import build_retry

CONDITION = Name("condition")
FIRST = ops.Assign("first", Literal(1))
SECOND = ops.Assign("second", Literal(2))


def test_labels_and_variables_share_one_counter():
    builder = OperationBuilder()
    assert builder.create_label("top") == "top~1"
    assert builder.create_variable("index") == Name("index~2")


def test_branch_if_omits_the_branch_for_a_constant_or_missing_condition():
    builder = OperationBuilder()
    with builder.branch_if(None), builder.branch_if(Literal(False), expected=False):
        builder.add(FIRST)
    assert builder.build_optimized() == (FIRST, ops.End())


def test_store_once_reuses_only_values_stored_on_every_path():
    builder = OperationBuilder()

    def store_now():
        return builder.store_once("now", lambda: Name("$now"))

    with builder.branch_if_else(CONDITION) as begin_else:
        in_true_branch = store_now()
        begin_else()
        in_false_branch = store_now()
    after_branches = store_now()
    with builder.branch_if(CONDITION):
        assert store_now() == after_branches
    assert len({in_true_branch.name, in_false_branch.name, after_branches.name}) == 3


def test_exit_block_is_placed_after_the_end_of_the_flow():
    builder = OperationBuilder()
    with builder.exit_if(CONDITION):
        builder.add(FIRST)
    builder.add(SECOND)
    main_sequence = [ops.Branch(CONDITION, "exit~1"), SECOND, ops.End()]
    assert builder.build() == [*main_sequence, ops.Label("exit~1"), FIRST, ops.End()]


def test_build_optimized_removes_an_unused_handler_but_keeps_its_catch():
    builder = OperationBuilder()
    builder.add(FIRST)
    with builder.add_handler(builder.create_label()):
        builder.add(SECOND, ops.Catch(None))
    operations = builder.build_optimized(CONDITION)
    assert SECOND not in operations
    assert ops.Catch(None) in operations
    assert operations[-1] == ops.End(CONDITION)


def test_shielded_strand_starts_before_the_first_step():
    builder = OperationBuilder()
    builder.add(ops.Step("step"))
    builder.spawn_strand("target", shield_from_cancel=True)
    operations = builder.build()
    assert operations.index(ops.Label(operations[-1].target)) < operations.index(ops.Step("step"))


@pytest.mark.parametrize(
    ("version_format", "clock", "wall_clock"), [(1, Name("$now"), False), (2, get_wall_ms(), True)]
)
def test_retry_sleeps_on_its_formats_clock_between_the_callers_operations(version_format, clock, wall_clock):
    operations = build_retry(
        condition=CONDITION,
        version_format=version_format,
        delay_ms=Literal(500),
        attempt_label="attempt",
        exhausted_label="exhausted",
        before_delay=[FIRST],
        after_delay=[SECOND],
    )
    assert operations == [
        ops.Branch(CONDITION, "exhausted", when=False),
        FIRST,
        ops.Sleep(make_call("_+_", clock, Literal(500)), wall_clock=wall_clock),
        SECOND,
        ops.Jump("attempt"),
        ops.Label("exhausted"),
    ]
