"""Finds the successor of each timer of a shard's earlier versions in a new version.

The engine applies the result to an entity when it next reads the entity, so an activation reads no entities.
The result determines which timers fire in a replay. Changing these rules therefore requires a new version format.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow.program.model import TimerDefinition, TimerKey
from streamflow.program.version import FIRST_FORMAT, Version

_Successors = dict[TimerKey, TimerDefinition | None]
_StateKey = tuple[str, str | None, str | None]
"""The ``entity``, ``part`` and ``state`` of a ``TimerDefinition``."""


def migrates_timers(version: Version) -> bool:
    """Returns whether pending timers take their definitions from ``version`` once it is activated."""
    return version.bundle.format > FIRST_FORMAT


def map_earlier_timers(version: Version, earlier_programs: Iterable[CompiledProgram]) -> _Successors:
    """Maps each timer that can be pending when ``version`` is activated to its successor, or to ``None``.

    ``earlier_programs`` are the shard's earlier versions, newest first. A timer keeps its name under a version that
    does not migrate timers, so the search continues through those. The newest definition of each name applies.
    """
    successors: _Successors = {}
    renames: list[dict[str, str]] = []
    following = version
    for program in earlier_programs:
        earlier = program.version
        renames.insert(0, following.get_renamed_states(earlier))
        successors = _match_timers(earlier.program.timers, version.program.timers, renames) | successors
        if migrates_timers(earlier):
            break
        following = earlier
    return successors


def _match_timers(
    old_timers: list[TimerDefinition], new_timers: list[TimerDefinition], renames: list[dict[str, str]]
) -> _Successors:
    """Matches the timers of each old state with those of the state that it becomes through ``renames``."""
    new_groups = _group_by_state(new_timers)
    successors: _Successors = {}
    for (entity, part, state), timers in _group_by_state(old_timers).items():
        renamed = [replace(timer, next_state=_rename_state(timer.next_state, renames)) for timer in timers]
        successors |= _match_state_timers(renamed, new_groups[entity, part, _rename_state(state, renames)])
    return successors


def _group_by_state(timers: list[TimerDefinition]) -> defaultdict[_StateKey, list[TimerDefinition]]:
    groups: defaultdict[_StateKey, list[TimerDefinition]] = defaultdict(list)
    for timer in timers:
        groups[timer.entity, timer.part, timer.state].append(timer)
    return groups


def _rename_state(state: str | None, renames: list[dict[str, str]]) -> str | None:
    for renamed_states in renames:
        state = state and renamed_states.get(state, state)
    return state


def _match_state_timers(old_timers: list[TimerDefinition], new_timers: list[TimerDefinition]) -> _Successors:
    """Pairs timers one to one, the most similar first. Equally similar pairs are taken in definition order."""
    pairs = [
        (similarity, old, new)
        for old in old_timers
        for new in new_timers
        if (similarity := _compute_similarity(old, new))
    ]
    successors: _Successors = {old.key: None for old in old_timers}
    matched_names: set[str] = set()
    for _, old, new in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if successors[old.key] is None and new.name not in matched_names:
            successors[old.key] = new
            matched_names.add(new.name)
    if any(_is_timeout(new) and new.name not in matched_names for new in new_timers):
        # The owner of a timeout may have been renamed. Its rows are stored under the old name, so only the old flow
        # can end the wait. A timer without an entry is left unchanged.
        for old in old_timers:
            if _is_timeout(old) and successors[old.key] is None:
                del successors[old.key]
    return successors


def _is_timeout(timer: TimerDefinition) -> bool:
    """Returns whether ``timer`` only runs a flow, so that nothing but its id identifies it."""
    return timer.event is None and not timer.traits


def _compute_similarity(old: TimerDefinition, new: TimerDefinition) -> tuple[int, ...] | None:
    """Returns a sort key that is greater for a better match, or ``None`` if ``new`` cannot succeed ``old``."""
    if old.id is not None and new.id is not None:
        has_same_name = old.name == new.name
        if old.id == new.id or has_same_name:
            return (1, has_same_name)
    # A rename must not drop pending deadlines, so an equal event or an equal trait also identifies a timer.
    if len(old.traits) != len(new.traits):
        return None
    if not old.traits:
        return (0,) if old.event is not None and old.event == new.event else None
    if new.next_state not in (None, old.next_state) and old.traits != new.traits:
        return None  # The pending timer would cause a transition at a time that neither version defines.
    values = list(zip((old.next_state, *old.traits), (new.next_state, *new.traits), strict=True))
    if not any(old_value is not None and old_value == new_value for old_value, new_value in values):
        return None
    matches = [old_value == new_value for old_value, new_value in values]
    return (0, sum(matches), *matches)
