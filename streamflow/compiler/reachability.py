"""Reachability analysis: the event types that a run can still wait for after each operation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from streamflow.program import ops
from streamflow.program.model import Flow

_OpPosition = tuple[str, int]


def iterate_step_handlers(operations: Sequence[ops.Op]) -> Iterator[tuple[str | None, str | None]]:
    """Yields the enclosing step's name and the error handler's label for each operation."""
    step = handler = None
    for op in operations:
        if isinstance(op, ops.Step):
            step = op.name
        if isinstance(op, ops.Step | ops.Catch):
            handler = op.on_error
        yield step, handler


def compute_awaitable_events(
    flows: Sequence[Flow], get_await_bit: Callable[[str], int]
) -> dict[str, list[int]]:
    """Returns, by flow id, the bit set of event types awaitable after each operation and after the implicit end."""
    awaited_bits = {
        (flow.id, index): sum({get_await_bit(event) for event in op.events})
        for flow in flows
        for index, op in enumerate(flow.ops)
        if isinstance(op, ops.Wait) and op.events
    }
    if not awaited_bits:
        return {}
    predecessors: dict[_OpPosition, list[_OpPosition]] = defaultdict(list)
    for flow in flows:
        for index, target in _iterate_edges(flow):
            predecessors[target].append((flow.id, index))
    awaitable = {flow.id: [0] * (len(flow.ops) + 1) for flow in flows}
    worklist = list(awaited_bits)
    while worklist:
        flow_id, index = position = worklist.pop()
        bits = awaited_bits.get(position, 0) | awaitable[flow_id][index]
        for predecessor_id, predecessor_index in predecessors[position]:
            if bits & ~awaitable[predecessor_id][predecessor_index]:
                awaitable[predecessor_id][predecessor_index] |= bits
                worklist.append((predecessor_id, predecessor_index))
    return awaitable


def _iterate_edges(flow: Flow) -> Iterator[tuple[int, _OpPosition]]:
    labels = {op.name: index for index, op in enumerate(flow.ops) if isinstance(op, ops.Label)}
    for index, (op, (_, handler)) in enumerate(zip(flow.ops, iterate_step_handlers(flow.ops), strict=True)):
        if not isinstance(op, ops.Jump | ops.Raise | ops.End | ops.Exit):
            yield index, (flow.id, index + 1)
        if isinstance(op, ops.CallFlow | ops.PushUndo):
            yield index, (op.flow, 0)
        cannot_fail = isinstance(op, ops.Label | ops.Jump | ops.Catch | ops.Step)
        for label in (
            getattr(op, "target", None),
            getattr(op, "on_timeout", None),
            None if cannot_fail else handler,
        ):
            if label is not None:
                yield index, (flow.id, labels[label])
