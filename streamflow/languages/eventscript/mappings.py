"""Compiles a task's mapping rules to operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from streamflow._core.values.values import ABSENT, EvalError, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.compiler import evaluate
from streamflow.expressions.tree import (
    Call,
    Expr,
    ListOf,
    Literal,
    Lookup,
    MapOf,
    Name,
    find_free_names,
    make_call,
    make_record,
)
from streamflow.languages.eventscript import drafts, files, overrides, queries, rules
from streamflow.languages.eventscript.builders import (
    MISSING,
    build_call,
    build_concat,
    build_equals,
    build_lookup,
    register_function,
)
from streamflow.languages.eventscript.drafts import Draft, Value, to_expression
from streamflow.languages.eventscript.mapping_values import parse_long
from streamflow.languages.eventscript.plugins import PLUGINS
from streamflow.languages.eventscript.variables import MODEL, PARENT, Variables
from streamflow.program import ops
from streamflow.program.ops import Assign, Branch, Label, Op

ERROR = "error"
INDEX = "index"
BODY = "body"
BODY_OVERRIDE = "whole body"
HEADERS = "headers"
DECISION = "decision"

_NEVER_ABSENT = frozenset(f"eventscript.{name}" for name, form in PLUGINS.items() if not form.nullable)


@register_function("index")
def _validate_index(value: object, max_index: int, target: str) -> int:
    index = parse_long(value)
    if index < 0:
        raise EvalError(
            ErrorMessage("Cannot set RHS to negative index {index} - {target}", index=index, target=target)
        )
    if index > max_index:
        raise EvalError(
            ErrorMessage(
                "Cannot set RHS to index {index} that exceeds max.model.array.size ({max_index}) - {target}",
                index=index,
                max_index=max_index,
                target=target,
            )
        )
    return index


@register_function("model_key")
def _validate_model_key(key: object, target: str) -> object:
    if key in rules.RESERVED or key in rules.SHARED:
        raise EvalError(f"Cannot set RHS to the reserved state-machine key 'model.{key}' - {target}")
    return key


@register_function("key")
def _validate_text_key(text: object) -> str:
    if not isinstance(text, str):
        raise EvalError(
            ErrorMessage("a key or a file name must be a string, not {value}", value=describe_value(text))
        )
    return text


class Mapper:
    """Compiles the rules of one task, appending operations to ``ops``.

    ``buffers`` contains the compile-time values that the rules have written so far: the function's body and
    headers, its reply, and the task's output.
    """

    def __init__(
        self, variables: Variables, step: str, *, is_handler: bool, fork_sources: Sequence[rules.Path]
    ) -> None:
        self.variables = variables
        self.environment = variables.environment
        self.ops: list[Op] = []
        self.buffers: dict[str, Value] = {BODY: Draft(exists=True), HEADERS: Draft(exists=True)}
        self.messages: list[Expr] = []
        """The messages for the external state machine that have not been sent yet."""
        self._step = step
        self._is_handler = is_handler
        self._fork_sources = fork_sources
        """The source lists of the dynamic forks that run this task."""
        self._side: rules.Side = "input"
        self._temporary_count = 0
        self.present_variables = {"$input", "$now"}
        """The variables that are guaranteed to be present after the last operation in ``ops``."""

    # Values

    def allocate_temporary(self) -> str:
        self._temporary_count += 1
        return self.variables.declare_local(f"t{self._temporary_count}")

    def build_clear_locals_ops(self) -> list[Op]:
        """Build operations that clear the strand's local variables, so that spawned strands copy none."""
        return [Assign(name, MISSING) for name in sorted(self.variables.locals)]

    def create_label(self) -> str:
        return f"{self._step} #{len(self.ops)}"

    def is_present(self, expr: Expr) -> bool:
        if isinstance(expr, Name):
            return expr.name in self.present_variables
        if isinstance(expr, Call) and expr.function == "eventscript.defaultValue":
            return len(expr.args) == 2 and self._is_not_null(expr.args[1])
        return isinstance(expr, Literal | MapOf | ListOf) or (
            isinstance(expr, Call) and expr.function in _NEVER_ABSENT
        )

    def _is_not_null(self, expr: Expr) -> bool:
        return expr.value is not None if isinstance(expr, Literal) else isinstance(expr, MapOf)

    def store_temporary(self, expr: Expr) -> Name:
        name = self.allocate_temporary()
        self.emit_assign(Assign(name, expr))
        return Name(name)

    def make_deferrable(self, value: Value) -> Value:
        """Return ``value`` if its evaluation can be deferred. Otherwise store it in a temporary variable."""
        return (
            value if isinstance(value, Draft) or drafts.is_deferrable(value) else self.store_temporary(value)
        )

    def emit_assign(self, assign: Assign) -> None:
        self._evaluate_deferred_reads(lambda name: name == assign.variable)
        self.ops.append(assign)
        if assign.path:
            return
        if self.is_present(assign.value):
            self.present_variables.add(assign.variable)
        else:
            self.present_variables.discard(assign.variable)

    def _evaluate_deferred_reads(self, is_changing: Callable[[str], bool]) -> None:
        """Evaluate the deferred expressions that read a variable for which ``is_changing`` is true."""

        def evaluate_leaf(leaf: Expr) -> Expr:
            if not any(is_changing(name.name) for name in find_free_names(leaf)):
                return leaf
            name = self.allocate_temporary()
            self.ops.append(Assign(name, leaf))
            if self.is_present(leaf):
                self.present_variables.add(name)
            return Name(name)

        self.buffers = {
            name: drafts.map_leaves(buffer, evaluate_leaf) for name, buffer in self.buffers.items()
        }
        self.messages[:] = [evaluate_leaf(message) for message in self.messages]

    def emit_blocking_op(self, op: Op, *, unless: Expr | None = None) -> None:
        """Emit ``op``, which may suspend the strand and so let other strands change the model.

        ``op`` is skipped at run time if ``unless`` is true.
        """
        self._evaluate_deferred_reads(lambda name: name.startswith(MODEL) or name == PARENT)
        self.present_variables = {name for name in self.present_variables if not name.startswith(MODEL)}
        skip = self.create_label()
        self.ops += [op] if unless is None else [Branch(unless, skip), op, Label(skip)]

    def get_buffer(self, name: str) -> Expr:
        return to_expression(self.buffers.get(name, MISSING))

    def take_arguments(self) -> tuple[Value, Value]:
        """Remove the function's body and headers from ``buffers``, and return them."""
        body = self.buffers.pop(BODY)
        body_override = self.buffers.pop(BODY_OVERRIDE, None)
        if body_override is not None:
            body = self.make_deferrable(
                build_call("defaultValue", to_expression(body_override), to_expression(body))
            )
        return body, self.buffers.pop(HEADERS)

    def set_reply(self, result: Value, headers: Value, status: Expr) -> None:
        self._side = "output"
        self.buffers.update(result=result, header=headers, status=status)

    # Sources

    def compile_source(self, source: rules.Source) -> Value:
        match source:
            case rules.Path():
                return self.read_path(source)
            case rules.Constant("text", text):
                return self._compile_text(text)
            case rules.Constant(kind, text):
                return _fold_constants(build_call(kind, self._compile_text(text)))
            case rules.MapLiteral(entries):
                return self._compile_map_literal(entries)
            case rules.Property():
                return self._compile_property(source)
            case rules.File():
                return self._compile_file_read(source)
            case rules.Query():
                return self._compile_query(source)
        return self._compile_plugin(source)

    def _compile_text(self, text: rules.Text) -> Expr:
        parts: list[Expr] = [
            build_call("paste", to_expression(self.read_path(part)))
            if isinstance(part, rules.Path)
            else Literal(part.value if isinstance(part, rules.StaticValue) else part)
            for part in text.parts
        ]
        compiled = build_concat(parts or [Literal("")])
        return build_call("text", compiled) if len(parts) == 1 and isinstance(compiled, Call) else compiled

    def _compile_key(self, text: rules.Text) -> Expr:
        return build_call("key", self._compile_text(text)) if text.literal is None else Literal(text.literal)

    def _compile_map_literal(self, entries: Sequence[tuple[rules.Text, rules.Text]]) -> Value:
        if any(key.literal is None for key, _ in entries):
            return MapOf(tuple((self._compile_key(key), self._compile_text(value)) for key, value in entries))
        return Draft(
            {str(key.literal): self.make_deferrable(self._compile_text(value)) for key, value in entries},
            exists=True,
        )

    def _compile_segments(self, segments: Sequence[rules.Segment]) -> list[Expr]:
        return [
            self._compile_key(segment)
            if isinstance(segment, rules.Text)
            else build_call("long", self._compile_text(segment.text))
            if isinstance(segment, rules.Index)
            else Literal(-1 if segment is None else segment)
            for segment in segments
        ]

    def read_path(self, path: rules.Path) -> Value:
        start, rest = self._resolve_path_root(path.segments)
        return drafts.read_path(start, self._compile_segments(rest))

    def _resolve_path_root(self, segments: Sequence[rules.Segment]) -> tuple[Value, Sequence[rules.Segment]]:
        """Return the value that the leading ``segments`` denote, and the remaining segments."""
        variables = self.variables
        for fork_source in self._fork_sources:
            size = len(fork_source.segments)
            if tuple(segments[: size + 1]) == (*fork_source.segments, "ITEM"):
                item = Lookup(to_expression(self.read_path(fork_source)), (Name(INDEX),))
                return item, segments[size + 1 :]
            if tuple(segments) == (*fork_source.segments, "INDEX"):
                return Name(INDEX), ()
        match segments:
            case []:
                roots = (ERROR,) if self._side == "input" else ("result", "header", "status", "output")
                return make_record(
                    {n: to_expression(self._resolve_path_root([n])[0]) for n in ("input", MODEL, *roots)}
                ), ()
            case ["input", "body", *rest]:
                return Name("$input"), rest
            case ["input", "ttl", *rest]:
                return variables.get_reserved_value("ttl"), rest
            case ["input", "header", str(name)] if not variables.endpoints:
                return build_call("header_text", build_lookup("$event", "headers", name)), ()
            case ["input", str(), *_]:
                return variables.require_variable("request"), segments[1:]
            case ["input", *rest]:
                return build_call(
                    "dataset",
                    variables.require_variable("request"),
                    Name("$input"),
                    variables.get_reserved_value("ttl"),
                ), rest
            case ["model", "parent" | "root", *rest]:
                return Name(PARENT), rest
            case ["model", str(key), *rest] if key in rules.RESERVED:
                return variables.get_reserved_value(key), rest
            case ["model", str(key), *rest] if not variables.has_dynamic_keys:
                return Name(f"{MODEL}.{key}"), rest
            case ["model", *rest]:
                return Name(MODEL), rest
            case ["error", *rest] if self._is_handler and self._side == "input":
                return Name(ERROR), rest
            case ["output", *rest] if self._side == "output":
                names = [name for name in self.buffers if name.startswith("output.")]
                output_draft = Draft({name.removeprefix("output."): self.buffers[name] for name in names})
                return self.store_temporary(
                    to_expression(drafts.read_path(output_draft, self._compile_segments(rest)))
                ), ()
            case ["result" | "header" | "status" | "decision" as root, *rest] if self._side == "output":
                return self.buffers.get(str(root), MISSING), rest
        return MISSING, ()

    def _compile_plugin(self, plugin: rules.Plugin) -> Expr:
        args = [to_expression(self.compile_source(arg)) for arg in plugin.args]
        compiled = PLUGINS[plugin.name].build_expression(plugin.name, args, self.environment.get_zone_name)
        if plugin.name != "setConfig" or len(args) != 2:
            return compiled
        valid = self.store_temporary(compiled)
        self.emit_blocking_op(
            overrides.build_set_op(self.environment, args[0], build_call("text", args[1])),
            unless=build_call("not", valid),
        )
        return valid

    def _call_pure_activity(self, activity: str, request: Expr) -> Expr:
        """Emit a call of the pure built-in ``activity``, and return an expression for its result."""
        into = self.allocate_temporary()
        self.ops.append(ops.Call(activity, request, into))
        return build_call("defaultValue", Name(into))

    def _compile_property(self, source: rules.Property) -> Expr:
        environment = self.environment
        key = self._compile_key(source.key)
        if source.loaded:
            value = _to_literal(source.loaded.value)
        else:
            value = self._call_pure_activity(
                environment.require_activity(overrides.READ_PROPERTY, overrides.create_property_reader), key
            )
        settable = environment.settable_properties
        if not (settable and (not source.loaded or None in settable or source.key.literal in settable)):
            return value
        into = self.allocate_temporary()
        self.emit_blocking_op(overrides.build_get_op(environment, key, into))
        return build_call("defaultValue", Name(into), value)

    def _compile_file_read(self, file: rules.File) -> Expr:
        environment = self.environment
        if file.in_app and file.path.literal:
            return _to_literal(
                files.read_constant_resource(environment.sources, file.path.literal, file.mode)
            )
        request = {"path": self._compile_key(file.path), "mode": Literal(file.mode)}
        if not file.in_app:
            return self._call_pure_activity(
                environment.require_activity(files.READ_FILE, files.create_file_reader), make_record(request)
            )
        request["written"] = Literal(file.path.parts[0])
        return self._call_pure_activity(
            environment.require_activity(files.READ_RESOURCE, files.create_resource_reader),
            make_record(request),
        )

    def _compile_query(self, query: rules.Query) -> Expr:
        plan = queries.plan_query(query)
        start = to_expression(self.read_path(plan.start))
        if not plan.fragments:
            return build_call("defaultValue", start)
        parameters = [
            build_call("paste", to_expression(self.read_path(parameter))) for parameter in plan.parameters
        ]
        return build_call("query", start, Literal(plan.fragments), *parameters)

    # Targets

    def apply_rules(self, task_rules: Sequence[rules.Rule]) -> None:
        last = max((index for index, rule in enumerate(task_rules) if _is_body_write(rule)), default=0)
        for index, rule in enumerate(task_rules):
            self._apply_rule(rule, last=index >= last)

    def _apply_rule(self, rule: rules.Rule, *, last: bool) -> None:
        """Compile ``rule``. ``last`` is true if no later rule writes to the function's body."""
        value = self.compile_source(rule.source)
        target = rule.target
        constant = isinstance(rule.source, rules.Constant | rules.MapLiteral | rules.Property | rules.File)
        if isinstance(target, rules.External):
            message = {"key": self._compile_key(target.key), "data": to_expression(value)}
            self.messages.append(self.store_temporary(make_record(message)))
        elif isinstance(target, rules.File):
            self._write_file(target, to_expression(value))
        elif target.segments[0] == MODEL:
            skip_absent = constant and self._side == "output"
            self.write_model(target, to_expression(value), rule.target_text, skip_absent=skip_absent)
        elif self._side == "output":
            self._write_output(rule, target, value, skip_absent=constant)
        elif target.segments == ("*",):
            self._replace_body(self.make_deferrable(value), constant=constant, last=last)
        else:
            self._write_argument(rule, target, value, constant=constant)

    def _compile_target_segments(
        self, segments: Sequence[rules.Segment], target_text: str
    ) -> list[Expr | None]:
        max_index = Literal(self.environment.max_index)
        return [
            None
            if segment is None
            else build_call("index", self._compile_text(segment.text), max_index, Literal(target_text))
            if isinstance(segment, rules.Index)
            else self._compile_segments([segment])[0]
            for segment in segments
        ]

    def write_model(
        self, path: rules.Path, value: Expr, target_text: str, *, skip_absent: bool = False
    ) -> None:
        key = path.segments[1]
        first, *steps = self._compile_target_segments(path.segments[1:], target_text)
        if key in rules.SHARED:
            variable = PARENT
        elif not self.variables.has_dynamic_keys:
            variable = f"{MODEL}.{key}"
        else:
            checked = (
                build_call("model_key", first, Literal(target_text)) if isinstance(first, Call) else first
            )
            variable = MODEL
            steps = [checked, *steps]
        self.emit_assign(Assign(variable, value, tuple(steps), "skip" if skip_absent else "delete"))

    def _write_buffer(self, name: str, steps: list[Expr | None], value: Value, *, skip_absent: bool) -> None:
        """Write ``value`` at ``steps`` in buffer ``name``. With ``skip_absent``, absent is not written."""
        value = self.make_deferrable(value)
        buffer = self.buffers.get(name, Draft())
        if not steps:
            if skip_absent and not isinstance(value, Draft) and not self.is_present(value):
                value = self.store_temporary(make_call("@or_else", value, to_expression(buffer)))
            self.buffers[name] = value
        elif draft := drafts.write_path(buffer, steps, value, self.is_present):
            self.buffers[name] = draft
        else:
            variable = self.variables.declare_local(name)
            if buffer != Name(variable):
                self.ops.append(Assign(variable, to_expression(buffer)))
            self.ops.append(
                Assign(variable, to_expression(value), tuple(steps), "skip" if skip_absent else "delete")
            )
            self.buffers[name] = Name(variable)

    def _write_argument(self, rule: rules.Rule, path: rules.Path, value: Value, *, constant: bool) -> None:
        match path.segments:
            case ["header"] if not constant:
                self.buffers[HEADERS] = self.store_temporary(
                    build_call("headers", self.get_buffer(HEADERS), to_expression(value))
                )
            case ["header", name]:
                self._write_buffer(
                    HEADERS,
                    [*self._compile_segments([name])],
                    _build_header_text(to_expression(value)),
                    skip_absent=True,
                )
            case segments:
                self._write_buffer(
                    BODY,
                    self._compile_target_segments(segments, rule.target_text),
                    value,
                    skip_absent=not constant,
                )

    def _replace_body(self, value: Value, *, constant: bool, last: bool) -> None:
        """Compile the target ``*``.

        A non-constant map replaces the body, and later rules add to it. Any other ``value`` becomes the body
        and overrides later rules.
        """
        compiled = to_expression(value)
        body_override = self.get_buffer(BODY_OVERRIDE)
        if constant:
            self.buffers[BODY_OVERRIDE] = value
        elif isinstance(value, Draft) and value.exists:
            self.buffers[BODY] = value
            self.buffers.pop(BODY_OVERRIDE, None)
        elif last and body_override == MISSING:
            self.buffers[BODY] = build_call("defaultValue", compiled, self.get_buffer(BODY))
        else:
            is_map = build_call("is_map", compiled)
            self.buffers[BODY_OVERRIDE] = self.store_temporary(
                make_call("_?_:_", is_map, MISSING, build_call("defaultValue", compiled, body_override))
            )
            self.buffers[BODY] = self.store_temporary(
                make_call("_?_:_", is_map, compiled, self.get_buffer(BODY))
            )

    def _write_output(self, rule: rules.Rule, path: rules.Path, value: Value, *, skip_absent: bool) -> None:
        name = ".".join(map(str, path.segments[:2]))
        rest = path.segments[2:]
        if not rest and name == "output.status":
            value = _fold_constants(build_call("next_status", to_expression(value), self.get_buffer(name)))
        elif not rest and name == "output.header" and not isinstance(value, Draft):
            value = _fold_constants(build_call("next_headers", value, self.get_buffer(name)))
        self._write_buffer(
            name, self._compile_target_segments(rest, rule.target_text), value, skip_absent=skip_absent
        )

    def _write_file(self, file: rules.File, value: Expr) -> None:
        request = {
            "path": self._compile_key(file.path),
            "mode": Literal(file.mode),
            "content": build_call("file_content", value),
        }
        writer = self.environment.require_activity(files.WRITE_FILE, files.create_file_writer)
        self.emit_blocking_op(
            ops.Call(writer, make_record(request), idempotent=file.mode != "append", late="ignore")
        )

    def build_true_test(self, path: rules.Path) -> Expr:
        return build_equals(to_expression(self.read_path(path)), True)


def _is_body_write(rule: rules.Rule) -> bool:
    if not isinstance(rule.target, rules.Path) or rule.target.segments[0] == MODEL:
        return False
    return rule.target.segments[0] != "header" or not isinstance(rule.source, rules.Path)


def _to_literal(value: object) -> Expr:
    return MISSING if value is None else Literal(value)


def _build_header_text(value: Expr) -> Expr:
    return _fold_constants(build_call("header_text", value))


def _fold_constants(expr: Call) -> Expr:
    """Evaluate ``expr`` at compile time if all its arguments are constants."""
    if not all(isinstance(arg, Literal) or arg == MISSING for arg in expr.args):
        return expr
    value = evaluate(expr)
    return MISSING if value is ABSENT else Literal(value)
