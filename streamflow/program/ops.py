"""The operations of a flow.

A *run* executes a flow on one key. It has one or more *strands*, each a position in a list of operations.
Strands run in the order in which they became ready and switch only when one blocks, so there are no races.

Variables need no declaration; an unset one holds ``ABSENT``. They belong to one activation of a flow and are
shared by its strands, unless the flow lists them as ``locals`` or ``shared``. Values are immutable: writing
within one variable never changes the value of another. The engine provides these variables:

``$input``    the event's data, or the caller's input
``$key``      the run's key
``$event``    ``{id, type, time, headers, topic, partition, offset}`` of the triggering event, with ``time`` in
              milliseconds; in a sub-flow ``headers`` are the caller's
``$depth``    0 for an external event or a timer, plus one for each emit or send in the causal chain
``$now``      the shard's time in milliseconds
``$run``      the run's id
``$error``    in a handler, ``{code, message, step, status, class, retryable, data}``; local to the strand
``$part``, ``$exists``, ``$state``, ``$fields``, ``$gates``
              in an atomic flow, the current entity: its part name, whether it was stored before, and
              its contents, the last three writable

An expression that fails raises an error with status 400 and the code ``EXPRESSION``, unless its ``EvalError``
carries others. An unhandled error fails the activation: its strands are cancelled, its undos run,
newest first, and the error goes to the caller. Exceeding a limit fails the whole run, bypassing handlers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from streamflow.activity_protocol import Retry
from streamflow.expressions.tree import Expr


@dataclass(frozen=True, slots=True)
class Op:
    pass


# Structure


@dataclass(frozen=True, slots=True)
class Label(Op):
    name: str


@dataclass(frozen=True, slots=True)
class Step(Op):
    """Begins the source step ``name``, which extends to the next ``Step`` in the list.

    Errors within the step jump to ``on_error``. The step is counted and appears in history. A stored run identifies
    its resume point by the step and the number of preceding blocking operations in that step, so that a newer
    compiler can resume the run.
    """

    name: str
    on_error: str | None = None


@dataclass(frozen=True, slots=True)
class Catch(Op):
    """Changes the handler for the operations that follow in this step."""

    on_error: str | None


@dataclass(frozen=True, slots=True)
class Jump(Op):
    target: str


@dataclass(frozen=True, slots=True)
class Branch(Op):
    """Jumps to ``target`` if ``condition``, which must be a boolean, equals ``when``."""

    condition: Expr
    target: str
    when: bool = True


@dataclass(frozen=True, slots=True)
class Raise(Op):
    """Raises a map shaped like ``$error``. Omitted keys get defaults; ``step`` defaults to the current step."""

    error: Expr


@dataclass(frozen=True, slots=True)
class End(Op):
    """Ends the activation and cancels its other strands. The end of the list is an implicit ``End(null)``."""

    result: Expr | None = None


# Data


@dataclass(frozen=True, slots=True)
class Assign(Op):
    """Writes ``variable``, or the element at ``path`` within it.

    A string in ``path`` is a map key, an integer is a list index, and ``None`` appends. Missing containers, and
    values of the wrong type along the path, are replaced by new containers. Lists are padded with nulls, up to
    ``limits.list_padding``.

    An ``ABSENT`` value deletes the key (a list item becomes null), or has no effect with ``absent="skip"``.
    """

    variable: str
    value: Expr
    path: tuple[Expr | None, ...] = ()
    absent: Literal["delete", "skip"] = "delete"


@dataclass(frozen=True, slots=True)
class Emit(Op):
    """Publishes an event on the run's key, or on ``key``, and afterwards delivers it to the app's own flows.

    With ``deliver=False`` it is only published.
    """

    type: str | Expr
    data: Expr
    key: Expr | None = None
    deliver: bool = True


@dataclass(frozen=True, slots=True)
class Publish(Op):
    """Writes one record to a topic in the shard's transaction.

    Bytes and strings are written unchanged, and other values as JSON.
    """

    topic: Expr
    value: Expr
    key: Expr | None = None
    headers: Expr | None = None
    partition: Expr | None = None


@dataclass(frozen=True, slots=True)
class DeadLetter(Op):
    """Writes an event as a dead letter and continues. Without ``type`` and ``data``, it writes the current input."""

    reason: str
    message: Expr
    type: Expr | None = None
    data: Expr | None = None
    headers: Expr | None = None
    """If set, the event is a raw record with these headers, and ``data`` is bytes or null."""


@dataclass(frozen=True, slots=True)
class Note(Op):
    """Adds ``{kind, data}`` to history. ``data`` is evaluated only while tracing, and must not call host functions."""

    kind: str
    data: Expr


# Entities, in atomic flows only


@dataclass(frozen=True, slots=True)
class Use(Op):
    """Selects the entity ``part`` of the run's key. Changes to the previous entity remain in the transaction.

    A new entity has the initial contents of ``kind``. It is stored if the flow succeeds, unless it is unchanged and
    ``create`` is false. With ``shard_wide``, the entity belongs to the shard instead of the key.
    """

    kind: str
    part: Expr
    create: bool = True
    shard_wide: bool = False


@dataclass(frozen=True, slots=True)
class Drop(Op):
    """Deletes the current entity and its timers."""


@dataclass(frozen=True, slots=True)
class MarkProvisional(Op):
    """Makes the current entity provisional, if this flow creates it and does not modify it.

    A provisional entity appears in listings and gauges, but ``$exists`` is false for it and ``Scan`` omits it. It is
    deleted ``retention.entities`` after its creation, unless a flow first modifies it, or selects it with ``create``
    and without this operation.
    """


@dataclass(frozen=True, slots=True)
class ListFormerStates(Op):
    """Lists the names that ``state`` had before the ``renamed_states`` of the shard's versions, newest first."""

    state: str
    into: str


@dataclass(frozen=True, slots=True)
class Scan(Op):
    """Lists ``{part, state, fields}`` for the entities whose part name starts with ``prefix``, in UTF-8 order.

    The scan starts after the part ``after``, unless that is null, and consumes fuel for each entity returned. The
    scan does not see the changes of the current transaction.
    """

    prefix: Expr
    into: str
    limit: Expr
    after: Expr | None = None
    reverse: bool = False
    shard_wide: bool = False


@dataclass(frozen=True, slots=True)
class StartTimer(Op):
    """Starts or restarts a timer of the current entity. A terminal state cancels all of an entity's timers.

    When the timer fires, ``event`` is published with the data ``{}``. Then ``flow`` runs on the entity; without a
    ``flow``, the event is delivered like any other. A timer that has a ``TimerDefinition`` follows later versions.
    """

    name: str
    delay_ms: Expr
    event: str | None = None
    flow: str | None = None
    recurring: bool = False
    keeps_earlier: bool = False
    """The operation has no effect if the stored entity has this timer, with a due time that is not later."""


@dataclass(frozen=True, slots=True)
class CancelTimer(Op):
    name: str


@dataclass(frozen=True, slots=True)
class Rollback(Op):
    """Discards the atomic flow's changes, events and messages, and continues with its initial entity.

    That entity is then stored only if the flow modifies it again.
    """


@dataclass(frozen=True, slots=True)
class Outcome(Op):
    """Sets the input's outcome, for counters and history. The default outcome is ``success``."""

    name: str


# Other keys


@dataclass(frozen=True, slots=True)
class Send(Op):
    """Runs ``flow`` on ``key`` (default: this one) after this flow's turn, once, without waiting or publishing.

    An atomic flow starts on the entity ``part``, if given. ``$event.type`` is ``type``. A failure there is a
    dead letter.

    A message that passes an event on has that event's ``origin``: a map from the host's ``get_origin``, to which
    the sender may add fields. The receiver then has the event's id, time, headers, depth and trace context, and
    ``get_origin`` returns the same map there. A null or absent ``origin`` is ignored.
    """

    flow: str
    input: Expr
    key: Expr | None = None
    part: Expr | None = None
    type: Expr | None = None
    origin: Expr | None = None


@dataclass(frozen=True, slots=True)
class Ask(Op):
    """Runs the atomic ``flow`` on ``key``, once, and waits for its result; its error is raised here.

    Without a key it runs on every shard, and the result is the list of their results, in shard order.
    Messages from one shard to another arrive in the order they were sent.
    """

    flow: str
    input: Expr
    key: Expr | None
    into: str | None = None
    part: Expr | None = None


# Strands, calls and waits, never in atomic flows


@dataclass(frozen=True, slots=True)
class Spawn(Op):
    """Starts a child strand at ``target``, with a copy of the current strand's locals. The parent continues first."""

    target: str


@dataclass(frozen=True, slots=True)
class Join(Op):
    """Waits until at most ``at_most`` children are alive. A child lives until its own children have exited."""

    at_most: int = 0


@dataclass(frozen=True, slots=True)
class Exit(Op):
    """Ends this strand. When it is the last one, the activation ends with null."""


@dataclass(frozen=True, slots=True)
class Cancel(Op):
    """Terminates the other strands of this activation that are within ``steps``, or all of them.

    A strand that is about to jump forward counts as within its target's step. A strand that is blocked in a
    ``Join`` is not terminated. The undos of a cancelled sub-flow are transferred to this activation.
    """

    steps: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class Call(Op):
    """Calls an activity and waits for its result. Settings that are ``None`` come from the activity's descriptor.

    ``into`` receives the returned value and ``reply`` receives ``{status, headers, attempt}``. A failure is raised
    once the attempts of ``retry`` are exhausted; a timeout has code ``408`` and class ``timeout``. ``context`` is a
    map that becomes ``ctx.config``, ``ctx.resources`` and so on. A ``detached`` call does not wait, and its failure
    becomes a dead letter. A success that arrives when no strand is waiting also becomes a dead letter, unless
    ``late="ignore"``.
    """

    activity: str
    input: Expr
    into: str | None = None
    reply: str | None = None
    headers: Expr | None = None
    context: Expr | None = None
    retry: Retry | None = None
    timeout_ms: int | None = None
    heartbeat_ms: int | None = None
    idempotent: bool | None = None
    detached: bool = False
    late: Literal["flag", "ignore"] = "flag"


@dataclass(frozen=True, slots=True)
class CallFlow(Op):
    """Runs a flow of any language as part of this run, and waits for its ``Respond`` or its ``End``.

    ``into`` and ``reply`` are as for ``Call``. When the sub-flow succeeds, its undos are transferred to the caller.
    The sub-flow's deadline does not apply; after ``timeout_ms`` it fails with code ``408``. An unknown ``flow`` is
    an error with status 500.
    """

    flow: str
    input: Expr
    into: str | None = None
    reply: str | None = None
    headers: Expr | None = None
    timeout_ms: Expr | None = None


@dataclass(frozen=True, slots=True)
class Respond(Op):
    """Responds to the calling flow or HTTP client, and continues independently. Later responses are ignored.

    In a calling flow, a ``status`` of 400 or more is raised as an error of class ``reply``, with ``body`` as its
    ``data``. If a sub-flow outlives a root that has no deadline, the sub-flow's deadline starts when the root ends.
    """

    body: Expr
    status: Expr | None = None
    headers: Expr | None = None


@dataclass(frozen=True, slots=True)
class Sleep(Op):
    """Waits until ``until_ms``, a time such as ``$now + 500``. A past time does not wait.

    With ``wall_clock``, ``until_ms`` is a wall-clock time, and the wait ends regardless of the shard's watermarks.
    """

    until_ms: Expr
    wall_clock: bool = False


@dataclass(frozen=True, slots=True)
class Wait(Op):
    """Waits for one of ``events`` on the run's key or, without ``events``, until ``condition`` is true.

    ``into`` receives the event's data and ``type_into`` its type. With ``events``, ``condition`` can read both
    variables and selects the event. Buffered events are offered first, in arrival order. After ``timeout_ms`` (null
    for no timeout) the strand jumps to ``on_timeout``. ``label`` describes the wait to operators. With
    ``needs_attention``, the run is listed as needing attention, with ``label`` as the reason and with ``detail``.
    """

    events: tuple[str, ...] = ()
    condition: Expr | None = None
    into: str | None = None
    type_into: str | None = None
    timeout_ms: Expr | None = None
    on_timeout: str | None = None
    label: str | None = None
    detail: Expr | None = None
    needs_attention: bool = False


@dataclass(frozen=True, slots=True)
class PushUndo(Op):
    """Registers ``flow`` to run with ``input`` if this activation fails, times out or is cancelled.

    If an undo fails, the remaining undos still run, and the run is retained as needing attention.
    """

    flow: str
    input: Expr
