"""Compiles the tasks of a flow to a single list of operations.

Each task is compiled once. A pipeline or fork that runs a task stores a call-site id in the strand variable
``then``, which overrides the task's execution type. A failure clears ``then``, so a retried task continues
according to its own execution type.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from streamflow.expressions.tree import Expr, Literal, Lookup, Name, make_call, make_record
from streamflow.languages.eventscript import external_state, failures, invocation, queries, rules
from streamflow.languages.eventscript.builders import (
    MISSING,
    NULL,
    build_call,
    build_concat,
    build_equals,
    build_lookup,
)
from streamflow.languages.eventscript.drafts import to_expression
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import RETRY, FlowFile, Task
from streamflow.languages.eventscript.inputs import EndpointSettings
from streamflow.languages.eventscript.loops import ForLoop
from streamflow.languages.eventscript.mappings import DECISION, ERROR, INDEX, Mapper
from streamflow.languages.eventscript.variables import MODEL, SHARED, Variables
from streamflow.program.model import Flow
from streamflow.program.ops import (
    Assign,
    Branch,
    Cancel,
    End,
    Exit,
    Join,
    Jump,
    Label,
    Op,
    Raise,
    Respond,
    Sleep,
    Spawn,
    Step,
)

# Labels of the shared exit paths.
ABORT = "abort"
FAIL = "fail"
IDLE = "idle"
FINISH = "finish"
LEAVE = "leave"
# Generated variable names. They are persisted in run state, so the strings must not change.
THEN = "then"
FORK = "fork"
FAILURE = "failure"
RESPONSE = "answer"
ENDED = "ended"
FORKS = "forks"
FAILED_FORKS = "broken forks"

_ONE = Literal(1)


class _CallSite(NamedTuple):
    """A position at which the pipeline or fork ``caller`` runs a task."""

    id: int
    """The value of the variable ``then`` while the task runs from this position."""
    caller: Task
    step_index: int


def compile_flow(flow: FlowFile, environment: Environment, endpoints: dict[str, EndpointSettings]) -> Flow:
    return _FlowCompiler(flow, environment, endpoints).build_flow()


def _has_dynamic_model_keys(flow: FlowFile) -> bool:
    parts = tuple((*task.all_rules, task.delay, task.source, task.loop) for task in flow.tasks.values())
    for node in rules.iter_nodes(parts):
        path = queries.plan_query(node).start if isinstance(node, rules.Query) else node
        if isinstance(path, rules.Path):
            match path.segments:
                case [] | ["model"] | ["model", rules.Text() | rules.Index() | int() | None, *_]:
                    return True
    return False


def _get_successors(task: Task) -> list[str | None]:
    options = [name for index in range(len(task.next)) for name in task.get_alternatives(index)]
    return [*options, *task.pipeline, task.join, task.exception]


class _FlowCompiler:
    def __init__(
        self, flow: FlowFile, environment: Environment, endpoints: dict[str, EndpointSettings]
    ) -> None:
        self.flow = flow
        self.environment = environment
        self.variables = Variables(
            environment, flow.id, flow.ttl_ms, endpoints, _has_dynamic_model_keys(flow)
        )
        tasks = flow.tasks.values()
        kinds = {task.execution for task in tasks}
        self.is_concurrent = bool(kinds & {"parallel", "fork"})
        self.waits_for_sub_flows = "parallel" in kinds and any(task.sub_flow for task in tasks)
        """Whether an end task waits for the sub-flows of other parallel branches to finish."""
        self.responds_early = self.waits_for_sub_flows or "response" in kinds
        self.tasks_by_handler: dict[str, list[Task]] = defaultdict(list)
        self.call_sites: dict[str, list[_CallSite]] = defaultdict(list)
        """The pipelines and forks that run each task, by task name."""
        self.call_site_ids: dict[tuple[str, int], int] = {}
        for task in tasks:
            if handler := flow.get_handler_name(task):
                self.tasks_by_handler[handler].append(task)
            for index, name in enumerate(task.next if task.execution == "fork" else task.pipeline):
                call_site = _CallSite(len(self.call_site_ids) + 1, task, index)
                self.call_site_ids[task.name, index] = call_site.id
                self.call_sites[name].append(call_site)
        self.missing_tasks: dict[str, None] = {}
        self.predecessor_counts = Counter(
            [flow.first_task, flow.exception, *(name for task in tasks for name in _get_successors(task))]
        )
        self.present_model_keys: dict[str, set[str]] = {}
        """The model keys that a task's predecessor always sets. Used for tasks with a single predecessor."""

    def build_flow(self) -> Flow:
        first = self._get_entry_label(self.flow.first_task)
        ordered = sorted(self.flow.tasks.values(), key=lambda task: task.name != self.flow.first_task)
        body = [op for task in ordered for op in self._compile_task(task)]
        start: list[Op] = [Spawn(first), Join(), Jump(IDLE)] if self.is_concurrent else [Jump(first)]
        exit_ops = self._build_exit_ops()
        ops = [*self.variables.build_prologue(), *start, *exit_ops, *body]
        return Flow(
            self.flow.id,
            [
                op
                for op, next_op in zip(ops, [*ops[1:], None], strict=True)
                if not _is_redundant_jump(op, next_op)
            ],
            self.flow.fields.get_location("flow.id"),
            locals=frozenset(self.variables.locals | {THEN, FORK, INDEX, ERROR, FAILURE}),
            shared=SHARED,
            deadline_ms=self.variables.deadline,
        )

    def _get_entry_label(self, name: str) -> str:
        if name not in self.flow.tasks:
            self.missing_tasks[name] = None
        return f"task {name}"

    def _build_exit_ops(self) -> list[Op]:
        ops: list[Op] = []
        for name in self.missing_tasks:
            ops += [
                Label(self._get_entry_label(name)),
                *_build_abort_ops(failures.build_error(500, f"Service {name} not defined", name)),
            ]
        no_response_error = failures.build_error(
            408, "No task is left to run, and none has responded", self.flow.first_task
        )
        failure = Name(FAILURE)
        status = build_lookup(RESPONSE, "status")
        body = build_lookup(RESPONSE, "body", default=NULL)
        return [
            *ops,
            *(Label(LEAVE), Exit()),
            *(
                Label(IDLE),
                Branch(build_call("notNull", Name(RESPONSE)), FINISH),
                *_build_abort_ops(no_response_error),
            ),
            *(Label(ABORT), Assign(FAILURE, Name("$error")), Label(FAIL)),
            Respond(
                build_call("refusal", failure),
                build_lookup(failure, "status"),
                self._build_response_headers(MISSING),
            ),
            Raise(build_call("aborted", failure)),
            *(Label(FINISH), Branch(build_call("lt", status, Literal(400)), "succeed")),
            Raise(build_call("failed_reply", status, body, build_lookup(RESPONSE, "step"))),
            *(Label("succeed"), End(body)),
        ]

    def _build_response_headers(self, mapped: Expr) -> Expr | None:
        headers = None if mapped == MISSING else build_call("headers", mapped)
        if any("response" in endpoint for endpoint in self.variables.endpoints.values()):
            return build_call("response_headers", headers or MISSING, self.variables.endpoint)
        return headers

    def _build_ended_check(self) -> list[Op]:
        return [Branch(build_equals(Name(ENDED), True), LEAVE)] if self.waits_for_sub_flows else []

    def _create_mapper(self, task: Task, label_suffix: str = "") -> Mapper:
        fork_sources = [
            caller.source for _, caller, _ in self.call_sites[task.name] if caller.source and caller.join
        ]
        return Mapper(
            self.variables,
            task.name + label_suffix,
            is_handler=task.name in self.tasks_by_handler,
            fork_sources=fork_sources,
        )

    def _compile_task(self, task: Task) -> list[Op]:
        mapper = self._create_mapper(task)
        failed = f"failure of {task.name}"
        retried_by_handler = self.flow.get_handler_name(task) and invocation.can_fail(
            task.route, self.environment
        )
        if self.predecessor_counts[task.name] == 1 and not (self.is_concurrent or retried_by_handler):
            mapper.present_variables |= self.present_model_keys.get(task.name, set())
        ops = mapper.ops
        ops += [Label(self._get_entry_label(task.name)), Step(task.name, ABORT), *self._build_ended_check()]
        mapper.apply_rules([rule for rule, _ in task.rules["input"]])
        if task.delay or not invocation.is_inline(task.route, self.environment):
            external_state.flush_messages(mapper, self.flow)
        self._compile_delay(mapper, task)
        if task.sub_flow and task.sub_flow not in self.environment.callable_flows:
            return [
                *ops,
                *_build_abort_ops(failures.build_error(500, f"{task.route} not defined", task.name)),
            ]
        invocation.compile_invocation(mapper, task, failed, ABORT)
        ops += self._build_ended_check()
        mapper.apply_rules([rule for rule, _ in task.rules["output"]])
        external_state.flush_messages(mapper, self.flow)
        retried: Expr = MISSING
        if task.name in self.tasks_by_handler:
            retried = mapper.store_temporary(build_lookup(ERROR, "task"))
            mapper.emit_assign(Assign(ERROR, MISSING))
        if task.execution in ("sequential", "decision", "response"):
            keys = {name for name in mapper.present_variables if name.startswith(MODEL)}
            self.present_model_keys |= {name: keys for name in task.next}
        self._compile_return(mapper, task)
        self._compile_execution(mapper, task, retried)
        if invocation.can_fail(task.route, self.environment):
            ops += [Label(failed), *self._build_ended_check(), *self._build_failure_ops(task)]
        return ops

    def _compile_delay(self, mapper: Mapper, task: Task) -> None:
        if isinstance(task.delay, int):
            mapper.emit_blocking_op(Sleep(make_call("_+_", Name("$now"), Literal(task.delay))))
        elif task.delay:
            # A delay that is unset, not positive, or at least the flow's ttl is skipped.
            delay = mapper.store_temporary(build_call("long", to_expression(mapper.read_path(task.delay))))
            usable = build_call(
                "and",
                build_call("gt", delay, Literal(0)),
                build_call("lt", delay, self.variables.get_reserved_value("ttl")),
            )
            mapper.emit_blocking_op(
                Sleep(make_call("_+_", Name("$now"), delay)), unless=build_call("not", usable)
            )
        if task.delay:
            mapper.ops += self._build_ended_check()

    def _build_failure_ops(self, task: Task) -> list[Op]:
        if not (handler := self.flow.get_handler_name(task)):
            return [Jump(ABORT)]
        ops: list[Op] = [Assign(ERROR, build_call("caught", Name("$error"), Literal(task.name)))]
        if any(site.caller.join for site in self.call_sites[task.name]):
            no_fork_label = f"{task.name} is in no fork"
            ops += [
                Branch(build_call("isNull", Name(FORK)), no_fork_label),
                Assign(FAILED_FORKS, Literal(True), (Name(FORK),)),
            ]
            ops += [Assign(FORK, MISSING), Label(no_fork_label)]
        if self.call_sites[task.name]:
            ops.append(Assign(THEN, MISSING))
        return [*ops, Jump(self._get_entry_label(handler))]

    def _compile_return(self, mapper: Mapper, task: Task) -> None:
        """Emit the branches that return from ``task`` to the pipeline or fork that ran it."""
        for call_site_id, caller, index in self.call_sites[task.name]:
            called = build_equals(Name(THEN), call_site_id)
            if caller.join:
                mapper.ops.append(
                    Branch(build_call("and", called, build_call("not", _build_fork_failed_test())), LEAVE)
                )
            else:
                mapper.ops.append(Branch(called, f"{caller.name} after step {index}"))
        if any(site.caller.join for site in self.call_sites[task.name]):
            mapper.ops += [Assign(THEN, MISSING), Assign(FORK, MISSING)]

    def _compile_execution(self, mapper: Mapper, task: Task, retried: Expr) -> None:
        ops = mapper.ops
        match task.execution:
            case "sequential":
                ops.append(Jump(self._get_entry_label(task.next[0])))
            case "response":
                ops += [*self._build_response_ops(mapper, task), Jump(self._get_entry_label(task.next[0]))]
            case "end":
                ops += self._build_end_ops(mapper, task)
            case "sink":
                ops.append(Exit() if self.is_concurrent else Jump(IDLE))
            case "decision":
                self._compile_decision(mapper, task, retried)
            case "parallel":
                # Spawn inline tasks last, so that activities are called before an inline task ends the flow.
                branches = sorted(task.next, key=self._is_inline_task)
                ops += [
                    *mapper.build_clear_locals_ops(),
                    *(Spawn(self._get_entry_label(name)) for name in branches),
                    Exit(),
                ]
            case "fork":
                self._compile_fork(mapper, task)
            case "pipeline":
                ops += self._build_pipeline_ops(task)

    def _is_inline_task(self, name: str) -> bool:
        return name in self.flow.tasks and invocation.is_inline(self.flow.tasks[name].route, self.environment)

    def _build_response_ops(self, mapper: Mapper, task: Task) -> list[Op]:
        status = build_call("defaultValue", mapper.get_buffer("output.status"), Literal(200))
        response = make_record(
            {"body": mapper.get_buffer("output.body"), "status": status, "step": Literal(task.name)}
        )
        responded_label = f"{task.name} has answered"
        headers = self._build_response_headers(mapper.get_buffer("output.header"))
        return [
            Branch(build_call("notNull", Name(RESPONSE)), responded_label),
            Assign(RESPONSE, response),
            Respond(build_lookup(RESPONSE, "body", default=NULL), build_lookup(RESPONSE, "status"), headers),
            Label(responded_label),
        ]

    def _build_end_ops(self, mapper: Mapper, task: Task) -> list[Op]:
        status = mapper.get_buffer("output.status")
        body = mapper.get_buffer("output.body")
        if self.waits_for_sub_flows:
            others = frozenset(
                other_task.name for other_task in self.flow.tasks.values() if not other_task.sub_flow
            )
            return [
                *self._build_response_ops(mapper, task),
                Assign(ENDED, Literal(True)),
                Cancel(others),
                Exit(),
            ]
        if self.responds_early or not (
            status == MISSING or (isinstance(status, Literal) and status.value < 400)
        ):
            return [*self._build_response_ops(mapper, task), Jump(FINISH)]
        result = body if mapper.is_present(body) else NULL if body == MISSING else Lookup(body, (), NULL)
        headers = self._build_response_headers(mapper.get_buffer("output.header"))
        if status == MISSING and not headers:
            return [End(result)]
        return [Respond(result, None if status == MISSING else status, headers), End(result)]

    def _compile_decision(self, mapper: Mapper, task: Task, retried: Expr) -> None:
        decision = to_expression(mapper.make_deferrable(mapper.get_buffer(DECISION)))
        chosen = mapper.store_temporary(build_call("choice", decision))
        first, *fallback = task.get_alternatives(0)
        retry = f"{task.name} retries"
        for index in range(len(task.next)):
            target = (
                retry
                if not index and first == RETRY
                else self._get_entry_label(task.get_alternatives(index)[0])
            )
            mapper.ops.append(Branch(make_call("_==_", chosen, Literal(index + 1)), target))
        message = build_concat(
            [Literal(f"Task {task.name} returned invalid decision ("), decision, Literal(")")]
        )
        mapper.ops += _build_abort_ops(failures.build_error(500, message, task.name))
        if first == RETRY:
            mapper.ops.append(Label(retry))
            for failing in self.tasks_by_handler.get(task.name, ()):
                mapper.ops.append(
                    Branch(build_equals(retried, failing.name), self._get_entry_label(failing.name))
                )
            no_previous_task_error = failures.build_error(
                500, f"Task {task.name} does not have a previous task [{RETRY}]", task.name
            )
            mapper.ops += (
                [Jump(self._get_entry_label(fallback[0]))]
                if fallback
                else _build_abort_ops(no_previous_task_error)
            )

    def _build_call_site_assign(self, caller: Task, index: int) -> Op:
        return Assign(THEN, Literal(self.call_site_ids[caller.name, index]))

    def _compile_fork(self, mapper: Mapper, task: Task) -> None:
        ops = mapper.ops
        ops += mapper.build_clear_locals_ops()
        number = build_call("add", build_call("defaultValue", Name(FORKS), Literal(0)), _ONE)
        ops += [Assign(FORKS, number), Assign(FORK, build_call("text", Name(FORKS)))]
        if task.source:
            items = to_expression(mapper.read_path(task.source))
            loop_label = f"{task.name} forks"
            is_list_label = f"{task.name} has a list"
            source_text = task.fields.get_text("source")
            not_list_error = failures.build_error(
                400, f"Flow {self.flow.id} {task.name} - {source_text} is not a list", task.name
            )
            ops += [
                Branch(build_call("is_list", items), is_list_label),
                *_build_abort_ops(not_list_error),
                Label(is_list_label),
                self._build_call_site_assign(task, 0),
            ]
            ops += [Assign(INDEX, Literal(0)), Label(loop_label), Spawn(self._get_entry_label(task.next[0]))]
            ops.append(Assign(INDEX, build_call("add", Name(INDEX), _ONE)))
            ops += [
                Branch(build_call("lt", Name(INDEX), build_call("length", items)), loop_label),
                Assign(INDEX, MISSING),
            ]
        else:
            for index, name in enumerate(task.next):
                ops += [self._build_call_site_assign(task, index), Spawn(self._get_entry_label(name))]
        ops += [
            Assign(THEN, MISSING),
            Join(),
            Branch(_build_fork_failed_test(), LEAVE),
            Assign(FORK, MISSING),
        ]
        ops.append(Jump(self._get_entry_label(str(task.join))))

    def _build_pipeline_ops(self, task: Task) -> list[Op]:
        # The pipeline's steps can change the model, so the loop needs a mapper with no present variables.
        mapper = self._create_mapper(task, " loop")
        loop = task.loop
        ops = mapper.ops
        test, advance, done = (f"{task.name} {suffix}" for suffix in ("tests", "advances", "is done"))
        if loop.for_loop and loop.for_loop.start:
            mapper.write_model(
                loop.for_loop.start.variable, Literal(loop.for_loop.start.value), "the loop's variable"
            )
        ops.append(Label(test))
        if loop.for_loop:
            ops.append(Branch(_build_loop_condition(mapper, loop.for_loop), done, when=False))
        elif loop.while_flag:
            ops.append(Branch(mapper.build_true_test(loop.while_flag), done, when=False))
        for index, name in enumerate(task.pipeline):
            ops += [self._build_call_site_assign(task, index), Jump(self._get_entry_label(name))]
            ops += [Label(f"{task.name} after step {index}"), Assign(THEN, MISSING)]
            if index < max(1, len(task.pipeline) - 1):
                for number, (flag, action) in enumerate(loop.conditions):
                    target = done if action == "break" else f"{task.name} continues {number}"
                    ops.append(Branch(mapper.build_true_test(flag), target))
        for number, (flag, action) in enumerate(loop.conditions):
            if action == "continue":
                ops += [Jump(advance), Label(f"{task.name} continues {number}")]
                mapper.write_model(flag, Literal(False), "the loop's condition")
        ops.append(Label(advance))
        if loop.for_loop:
            counter = build_call("long", to_expression(mapper.read_path(loop.for_loop.counter)))
            mapper.write_model(
                loop.for_loop.counter, build_call("add", counter, Literal(loop.for_loop.step)), "the counter"
            )
        if loop.for_loop or loop.while_flag:
            ops.append(Jump(test))
        return [*ops, Label(done), Jump(self._get_entry_label(task.next[0]))]


def _build_loop_condition(mapper: Mapper, for_loop: ForLoop) -> Expr:
    left, right = (
        Literal(term) if isinstance(term, int) else build_call("long", to_expression(mapper.read_path(term)))
        for term in (for_loop.left, for_loop.right)
    )
    return make_call(f"_{for_loop.comparison}_", left, right)


def _build_fork_failed_test() -> Expr:
    """Build the condition that a branch of the strand's current fork has failed."""
    return Lookup(Name(FAILED_FORKS), (Name(FORK),), Literal(False))


def _build_abort_ops(error: Expr) -> list[Op]:
    """Build the operations that abort the flow with ``error``, bypassing its exception handlers."""
    return [Assign(FAILURE, error), Jump(FAIL)]


def _is_redundant_jump(op: Op, next_op: Op | None) -> bool:
    return isinstance(op, Jump) and next_op == Label(op.target)
