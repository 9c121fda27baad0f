"""Declares a flow's timers, so that the pending ones follow later versions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from streamflow.languages.nodes import accumulators, lifecycle, rows
from streamflow.languages.nodes.joins import list_joins
from streamflow.languages.nodes.model import Timer
from streamflow.languages.nodes.scope import Scope
from streamflow.program.model import TimerDefinition


def iter_timer_definitions(scope: Scope) -> Iterator[TimerDefinition]:
    """Yields the node timers, stage timers, join timeouts and accumulator timeouts of ``scope.flow``."""
    flow = scope.flow
    for timer in flow.timers:
        yield _define_timer(scope, timer)
    for join in list_joins(flow):
        name = join.timeout_id
        # An id that equals the stage changes when the stage is renamed, so only the node identifies such a join.
        timer_id = f"{join.handler.node.id.value}#join" if join.is_named_after_stage else name
        yield TimerDefinition(flow.kind, name, flow=name, state=join.stage, id=timer_id)
    timed_handlers = filter(accumulators.has_timeout, flow.handlers)
    for name in dict.fromkeys(accumulators.get_timeout_id(flow, handler) for handler in timed_handlers):
        yield TimerDefinition(flow.kind, name, flow=name, id=name)


def _define_timer(scope: Scope, timer: Timer) -> TimerDefinition:
    start = lifecycle.build_timer_start(scope, timer)
    period_ms = max(timer.delay_ms, 1) if timer.recurring else 0
    definition = TimerDefinition(
        scope.flow.kind, timer.name, start.event, start.flow, period_ms, id=timer.name
    )
    if timer.start_on.value == "boot":
        return replace(definition, entity=rows.ROW_KIND, part=lifecycle.get_boot_part(scope.flow))
    if timer.stage is None:
        return definition
    return replace(
        definition,
        state=timer.start_on.value.removeprefix("state:"),
        id=timer.stage_timer_id,
        traits=(timer.stage.emit.event.value if timer.stage.emit else None, timer.delay_ms),
        next_state=timer.stage.advances_to.value if timer.stage.advances_to else None,
    )
