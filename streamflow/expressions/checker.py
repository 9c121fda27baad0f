"""The static type checker: infers the type of an expression, reports its errors and estimates its cost.

An invalid subexpression has type ``dyn``, so that one defect does not cause cascading errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamflow._core.values.values import EvalError, LimitError
from streamflow.error_messages import get_message
from streamflow.expressions import tree, types
from streamflow.expressions.cel import MACROS, NAMESPACES
from streamflow.expressions.compiler import compute_iteration_cost, evaluate
from streamflow.expressions.errors import ExprError
from streamflow.expressions.library import FUNCTIONS
from streamflow.expressions.library.operators import LENIENT_OPERATORS
from streamflow.expressions.library.strings import compile_pattern
from streamflow.expressions.library.times import TIMESTAMP_ACCESSORS, find_zone
from streamflow.expressions.overloads import can_be_equal, resolve_result_type
from streamflow.expressions.signatures import KINDS
from streamflow.expressions.tree import Expr
from streamflow.expressions.types import BOOL, DOUBLE, DYN, INT, STRING, Type
from streamflow.findings import suggest_name

ASSUMED_SIZE = 50
"""The element count that the cost estimate assumes for a list or map whose schema has no size bound."""

_Scope = Mapping[str, Type]

_STRICT = {twin: name for name, twin in LENIENT_OPERATORS.items()}
_LINEAR_COST_FUNCTIONS = frozenset(
    {"_+_", "_==_", "_!=_", "@in", "distinct", "flatten", "join", "reverse", "slice", "sort"}
)
_CONSTANT_ARGUMENT_VALIDATORS: dict[str, Callable[[str], object]] = {
    "matches": compile_pattern,
    **dict.fromkeys(TIMESTAMP_ACCESSORS, find_zone),
}
_FOREIGN_FUNCTION_NAMES = {
    "len": "size",
    "length": "size",
    "str": "string",
    "float": "double",
    "lower": "lowerAscii",
    "toLowerCase": "lowerAscii",
    "upper": "upperAscii",
    "toUpperCase": "upperAscii",
    "max": "math.greatest",
    "min": "math.least",
    "any": "exists",
}


@dataclass(frozen=True, slots=True)
class CheckResult:
    type: Type
    errors: list[ExprError]
    """The type errors, sorted by source position."""
    cost: int


def check_expression(expr: Expr, variables: _Scope, expected: Type | None = None) -> CheckResult:
    checker = _Checker()
    inferred = checker.infer_type(expr, variables)
    if expected == BOOL:
        checker.require_bool(expr, inferred)
    elif expected is not None:
        for mismatch in types.find_mismatches(inferred, expected):
            field_prefix = (
                f"{'.'.join(mismatch.path)}: " if mismatch.path and mismatch.code == "TYPE_MISMATCH" else ""
            )
            checker.report_error(expr, mismatch.code, field_prefix + mismatch.message)
    return CheckResult(inferred, sorted(checker.errors, key=lambda error: error.span or (0, 0)), checker.cost)


def estimate_cost(expr: Expr, variables: _Scope | None = None) -> int:
    """Return the fuel that ``expr`` consumes if no loop exits early, excluding the cost of string lengths."""
    return check_expression(expr, variables or {}).cost


def infer_value_type(value: Any) -> Type:
    """Return the static type of the constant ``value``."""
    if type(value) is list:
        return types.make_list_type(types.join_types(map(infer_value_type, value)), len(value))
    if type(value) is dict and all(type(key) is str for key in value):
        return types.make_object_type({key: infer_value_type(item) for key, item in value.items()}, value)
    if type(value) is dict:
        return types.make_map_type(DYN, types.join_types(map(infer_value_type, value.values())), len(value))
    kind = KINDS.get(type(value), "dyn")
    return types.make_optional_type(infer_value_type(value.value)) if kind == "optional" else Type(kind)


def _estimate_size(container: Type) -> int:
    size = types.convert_to_map_type(container).max_size
    return ASSUMED_SIZE if size is None else size


def _get_constant_string(expr: Expr) -> str | None:
    return expr.value if isinstance(expr, tree.Literal) and type(expr.value) is str else None


def _suggest_function(name: str) -> str | None:
    known = [
        candidate
        for candidate in (*FUNCTIONS, *MACROS, "has")
        if candidate.isidentifier() or candidate.partition(".")[0] in NAMESPACES
    ]
    qualified = [candidate for candidate in known if candidate.endswith(f".{name}")]
    return suggest_name(_FOREIGN_FUNCTION_NAMES.get(name) or next(iter(qualified), name), known)


class _Checker:
    def __init__(self) -> None:
        self.errors: list[ExprError] = []
        self.cost = 1
        self.iteration_count = 1  # The maximum number of evaluations of the current subexpression.

    def report_error(self, expr: Expr, code: str, message: str, hint: str | None = None) -> Type:
        self.errors.append(ExprError(message, expr.span, code, hint))
        return DYN

    def report_mismatch(self, expr: Expr, message: str, *involved: Type) -> Type:
        optional = any(involved_type.kind == "optional" for involved_type in involved)
        hint = "get an optional's value with .orValue(default)" if optional else None
        return self.report_error(expr, "TYPE_MISMATCH", message, hint)

    def require_bool(self, expr: Expr, inferred: Type) -> None:
        if inferred.kind not in ("bool", "dyn"):
            self.report_mismatch(expr, f"expected bool, got {inferred}", inferred)

    def unwrap_optional(self, expr: Expr, inferred: Type) -> Type:
        """Return the element type of ``inferred``, and report an error if it is not an optional."""
        if inferred.kind == "optional":
            return inferred.params[0]
        return DYN if inferred == DYN else self.report_mismatch(expr, f"expected an optional, got {inferred}")

    def infer_type(self, expr: Expr, scope: _Scope) -> Type:
        match expr:
            case tree.Literal():
                return infer_value_type(expr.value)
            case tree.Name(name=name):
                if name in scope:
                    return scope[name]
                return self.report_error(
                    expr, "UNKNOWN_NAME", f'unknown name "{name}"', suggest_name(name, scope)
                )
            case tree.Select():
                source = self.infer_type(expr.operand, scope)
                return self.infer_field(expr, expr.operand, source, expr.name, expr.optional)
            case tree.Has():
                self.infer_field(
                    expr, expr.operand, self.infer_type(expr.operand, scope), expr.name, optional=True
                )
                return BOOL
            case tree.Call():
                return self.infer_call(expr, scope)
            case tree.ListOf():
                items = self.infer_elements(expr.items, expr.optional, scope)
                return types.make_list_type(types.join_types(items), len(items))
            case tree.MapOf():
                return self.infer_map(expr, scope)
            case tree.Let():
                return self.infer_type(expr.body, {**scope, expr.name: self.infer_type(expr.value, scope)})
            case tree.Comprehension():
                return self.infer_comprehension(expr, scope)
        for child, _ in tree.get_children(expr):
            self.infer_type(child, scope)
        return DYN

    def infer_field(self, expr: Expr, operand: Expr, source: Type, name: str, optional: bool) -> Type:
        if source.kind == "optional":
            source = source.params[0]
            optional = True
        owner = ".".join(tree.get_dotted_path(operand) or ())
        if optional and source.literal and name not in source.fields:
            inferred = DYN
        elif source.kind == "object":
            inferred = source.get_field_type(name) or self.report_error(
                expr,
                "UNKNOWN_FIELD",
                f'{owner or "this value"} has no field "{name}"',
                suggest_name(name, source.fields),
            )
        elif source.kind == "map" and can_be_equal(source.params[0], STRING):
            inferred = source.params[1]
        elif source == DYN:
            inferred = DYN
        else:
            hint = "write .size()" if name in ("size", "length", "count") else None
            subject = f"{owner} is {source}, which" if owner else str(source)
            inferred = self.report_error(expr, "TYPE_MISMATCH", f'{subject} has no field "{name}"', hint)
        return types.make_optional_type(inferred) if optional else inferred

    def infer_elements(self, items: Sequence[Expr], optional: frozenset[int], scope: _Scope) -> list[Type]:
        self.cost += self.iteration_count * len(items)
        item_types = [self.infer_type(item, scope) for item in items]
        return [
            self.unwrap_optional(items[index], item_type) if index in optional else item_type
            for index, item_type in enumerate(item_types)
        ]

    def infer_map(self, expr: tree.MapOf, scope: _Scope) -> Type:
        values = self.infer_elements([value for _, value in expr.entries], expr.optional, scope)
        keys = []
        fields = {}
        required = []
        for index, (key, _) in enumerate(expr.entries):
            keys.append(self.infer_type(key, scope))
            if keys[-1].kind not in ("string", "int", "uint", "number", "bool", "dyn"):
                self.report_mismatch(
                    key, f"a map key must be a string, int or bool, not {keys[-1]}", keys[-1]
                )
            if (name := _get_constant_string(key)) is not None:
                if name in fields:
                    self.report_error(key, "BAD_CONSTANT", f'the map key "{name}" is repeated')
                fields[name] = values[index]
                required += [] if index in expr.optional else [name]
        if len(fields) == len(keys):
            return replace(types.make_object_type(fields, required), literal=True)
        return types.make_map_type(types.join_types(keys), types.join_types(values), len(keys))

    def infer_call(self, expr: tree.Call, scope: _Scope) -> Type:
        errors_before = len(self.errors)
        args = [self.infer_type(arg, scope) for arg in expr.args]
        function = FUNCTIONS.get(expr.function)
        if function is None:
            hint = _suggest_function(expr.function)
            return self.report_error(expr, "UNKNOWN_FUNCTION", f'unknown function "{expr.function}"', hint)
        if arity_error := function.check_argument_count(len(args)):
            return self.report_mismatch(expr, arity_error)
        name = _STRICT.get(expr.function, expr.function)
        if name in _LINEAR_COST_FUNCTIONS:
            self.cost += self.iteration_count * sum(_estimate_size(arg) for arg in args if arg.kind == "list")
        result = self.infer_special_call(name, expr, args) or self.infer_overloaded_call(name, expr, args)
        if len(self.errors) == errors_before and function.pure and not name.startswith("@"):
            self.check_constants(expr)
        return self.apply_size_bound(name, expr, args, result)

    def infer_special_call(self, name: str, expr: tree.Call, args: list[Type]) -> Type | None:
        """Infer the type of a call whose typing rule no signature can express. Return None for other calls."""
        match name, args:
            case "_&&_" | "_||_" | "!_", _:
                for arg, inferred in zip(expr.args, args, strict=True):
                    self.require_bool(arg, inferred)
                return BOOL
            case "_?_:_", [condition, *branches]:
                self.require_bool(expr.args[0], condition)
                return types.join_types(branches)
            case "_==_" | "_!=_", [left, right] if not can_be_equal(left, right):
                self.report_mismatch(expr, f"{left} is never equal to {right}", left, right)
                return BOOL
            case "@in", [item, source] if source.kind in ("list", "map", "object"):
                if not can_be_equal(item, types.convert_to_map_type(source).params[0]):
                    self.report_mismatch(expr, f"{item} is never in {source}", item)
                return BOOL
            case "_[_]" | "_[?_]", [source, key]:
                return self.infer_index(expr, source, key)
            case "@widen", [value]:
                return DOUBLE if value.kind in types.NUMERIC else value
        return None

    def infer_index(self, expr: tree.Call, source: Type, key: Type) -> Type:
        optional = expr.function == "_[?_]" or source.kind == "optional"
        source = source.params[0] if source.kind == "optional" else source
        if source.kind == "object" and (name := _get_constant_string(expr.args[1])) is not None:
            return self.infer_field(expr, expr.args[0], source, name, optional)
        source = types.convert_to_map_type(source)
        if source.kind not in ("list", "map"):
            inferred = DYN if source == DYN else self.report_mismatch(expr, f"cannot index {source}")
        elif can_be_equal(key, INT if source.kind == "list" else source.params[0]):
            inferred = source.params[-1]
        else:
            inferred = self.report_mismatch(expr.args[1], f"cannot index {source} with {key}", key)
        return types.make_optional_type(inferred) if optional else inferred

    def infer_overloaded_call(self, name: str, expr: tree.Call, args: list[Type]) -> Type:
        function = FUNCTIONS[expr.function]
        result = (
            resolve_result_type(function.get_overloads(len(args)), args) if function.signature_texts else DYN
        )
        if result is not None:
            return result
        if name == "@in" or name.endswith("_"):
            message = f"cannot apply {name.strip('_@')} to {' and '.join(map(str, args))}"
            if {arg.kind for arg in args} <= types.NUMERIC and len(set(args)) > 1:
                return self.report_error(expr, "TYPE_MISMATCH", message, "convert one with double() or int()")
            if name == "_+_" and STRING in args and all(arg.kind != "optional" for arg in args):
                return self.report_error(expr, "TYPE_MISMATCH", message, "convert the other with string()")
            return self.report_mismatch(expr, message, *args)
        usage = " or ".join(map(str, function.signatures))
        return self.report_mismatch(
            expr, f"{name} does not take ({', '.join(map(str, args))}); it takes {usage}", *args
        )

    def check_constants(self, expr: tree.Call) -> None:
        try:
            if all(isinstance(arg, tree.Literal) for arg in expr.args):
                evaluate(expr)
            elif (
                expr.function in _CONSTANT_ARGUMENT_VALIDATORS
                and (text := _get_constant_string(expr.args[-1])) is not None
            ):
                _CONSTANT_ARGUMENT_VALIDATORS[expr.function](text)
        except LimitError:
            pass  # The cost estimate reports an expression that exceeds the limit.
        except (EvalError, ValueError) as error:
            self.report_error(expr, "BAD_CONSTANT", get_message(error))

    def apply_size_bound(self, name: str, expr: tree.Call, args: list[Type], result: Type) -> Type:
        """Return ``result`` with ``max_size`` set, if the arguments determine it."""
        sizes = [arg.max_size for arg in args if arg.max_size is not None]
        match name, expr.args:
            case "lists.range", [tree.Literal(value=int(size))] if size >= 0:
                self.cost += self.iteration_count * size
                return replace(result, max_size=size)
            case "_+_" | "distinct" | "reverse" | "sort", _ if result.kind == "list" and len(sizes) == len(
                args
            ):
                return replace(result, max_size=sum(sizes))
        return result

    def infer_comprehension(self, expr: tree.Comprehension, scope: _Scope) -> Type:
        source = types.convert_to_map_type(self.infer_type(expr.source, scope))
        if expr.macro in ("optMap", "optFlatMap"):
            body = self.infer_type(
                expr.body, {**scope, expr.variables[0]: self.unwrap_optional(expr.source, source)}
            )
            return types.make_optional_type(
                body if expr.macro == "optMap" else self.unwrap_optional(expr.body, body)
            )
        key = DYN
        value = DYN
        if source.kind in ("list", "map"):
            key, value = (INT, *source.params)[-2:]
        elif source != DYN:
            self.report_mismatch(expr.source, f"{expr.macro} needs a list or a map, not {source}", source)
        element = value if source.kind == "list" else key
        bound = (element,) if len(expr.variables) == 1 else (key, value)
        inner = {**scope, **dict(zip(expr.variables, bound, strict=True))}

        outer_iteration_count = self.iteration_count
        self.iteration_count *= _estimate_size(source)
        self.cost += self.iteration_count * compute_iteration_cost(expr)
        if expr.where:
            self.require_bool(expr.where, self.infer_type(expr.where, inner))
        body = self.infer_type(expr.body, inner)
        self.iteration_count = outer_iteration_count

        match expr.macro:
            case "map" | "transformList":
                return types.make_list_type(body, source.max_size)
            case "sortBy":
                return types.make_list_type(element, source.max_size)
            case "transformMap":
                return types.make_map_type(key, body, source.max_size)
            case "transformMapEntry":
                if body.kind not in ("map", "object", "dyn"):
                    return self.report_mismatch(expr.body, f"expected a map, got {body}", body)
                return replace(types.convert_to_map_type(body), max_size=None)
        self.require_bool(expr.body, body)
        return types.make_list_type(element, source.max_size) if expr.macro == "filter" else BOOL
