"""An operator-precedence parser from CEL text to the expression tree. Every node has a source span."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar

from streamflow._core.values.values import UInt, describe_number
from streamflow.error_messages import ErrorMessage
from streamflow.expressions import tree
from streamflow.expressions.errors import ExprError
from streamflow.expressions.library import FUNCTIONS
from streamflow.expressions.library.conversions import TYPES
from streamflow.expressions.tokens import Token, tokenize
from streamflow.expressions.tree import Expr, Span

MAX_LENGTH = 100_000
MAX_NESTING = 100
"""Bounds the tree depth, because passes over the tree recurse with several Python frames per level."""

NAMESPACES = frozenset({"base64", "lists", "math", "optional", "strings"})
_KEYWORDS = frozenset(
    {"as", "break", "const", "continue", "else", "for", "function", "if", "import"}
    | {"let", "loop", "namespace", "package", "return", "var", "void", "while"}
)
RESERVED = _KEYWORDS | {"true", "false", "null", "in"} | TYPES.keys()
"""Identifiers that cannot be used as variable names."""

# Maps each macro and argument count to the number of leading arguments that declare variables.
MACROS = {
    "all": {2: 1, 3: 2},
    "exists": {2: 1, 3: 2},
    "exists_one": {2: 1, 3: 2},
    "existsOne": {2: 1, 3: 2},
    "map": {2: 1, 3: 1},
    "filter": {2: 1},
    "sortBy": {2: 1},
    "optMap": {2: 1},
    "optFlatMap": {2: 1},
    "transformList": {3: 2, 4: 2},
    "transformMap": {3: 2, 4: 2},
    "transformMapEntry": {3: 2, 4: 2},
}
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(("||", "&&", "== != < <= > >= in", "+ -", "* / %"))
    for operator in operators.split()
}
_WORD_HINTS = {"and": "write &&", "or": "write ||", "not": "write !", "is": "write =="}

_Item = TypeVar("_Item")


def parse(text: str, aliases: Mapping[str, str] = MappingProxyType({})) -> Expr:
    """Parse ``text``, or raise ``ExprError``. ``aliases`` maps words to tokens, as in ``{"AND": "&&"}``."""
    if len(text) > MAX_LENGTH:
        raise ExprError(
            ErrorMessage(
                "the expression is longer than {limit:,} characters: it has {length:,}",
                limit=MAX_LENGTH,
                length=len(text),
            ),
            (0, len(text)),
            "LIMIT",
        )
    parser = _Parser(text, list(tokenize(text, aliases)))
    expr = parser.parse_expression()
    if parser.next.kind != "end":
        raise parser.make_syntax_error("an operator or the end")
    return _resolve_types(expr) if parser.has_type_name else expr


def _resolve_types(expr: Expr) -> Expr:
    def resolve_type_name(node: Expr, bound: frozenset[str]) -> Expr | None:
        path = tree.get_dotted_path(node)
        if path and path[0] not in bound and ".".join(path) in TYPES:
            return tree.Literal(TYPES[".".join(path)], span=node.span)
        return None

    return tree.rewrite_tree(expr, resolve_type_name)


def _make_depth_error(span: Span | None) -> ExprError:
    return ExprError(f"the expression is nested more than {MAX_NESTING} levels deep", span, "LIMIT")


class _Parser:
    def __init__(self, text: str, tokens: list[Token]) -> None:
        self.text = text
        self.remaining_tokens = tokens[::-1]
        self.next = self.last = self.remaining_tokens.pop()
        self.nesting = 0
        # Subtree heights by node id. Each entry references its node, so that the id is not reused.
        self.heights: dict[int, tuple[int, Expr]] = {}
        self.has_type_name = False

    def consume_token(self) -> Token:
        self.last = self.next
        if self.remaining_tokens:
            self.next = self.remaining_tokens.pop()
        return self.last

    def accept_token(self, kind: str) -> bool:
        return self.next.kind == kind and bool(self.consume_token())

    def expect_token(self, kind: str) -> None:
        if not self.accept_token(kind):
            raise self.make_syntax_error(f'"{kind}"')

    def make_syntax_error(self, expected: str) -> ExprError:
        token = self.next
        if token.kind == "end":
            if token is self.last:
                return ExprError("the expression is empty", (0, len(self.text)))
            return ExprError(f"expected {expected}, but the expression ends", self.last.span)
        token_text = self.text[token.start : token.end]
        hint = _WORD_HINTS.get(token_text.lower())
        if self.last.value == "not" and self.last.kind == "name":
            hint = _WORD_HINTS["not"]
        excerpt = token_text if len(token_text) <= 30 else f"{token_text[:30]}..."
        excerpt = excerpt if excerpt[0] in "\"'" else f'"{excerpt}"'
        return ExprError(f"expected {expected}, found {excerpt}", token.span, hint=hint)

    def get_span_from(self, start: int) -> Span:
        return start, self.last.end

    def record_height(self, node: Expr, *children: Expr) -> Expr:
        height = 1 + max((self.heights.get(id(child), (0,))[0] for child in children), default=0)
        if height > MAX_NESTING:
            raise _make_depth_error(node.span)
        self.heights[id(node)] = height, node
        return node

    def build_call(self, function: str, start: int, *args: Expr, method: bool = False) -> Expr:
        return self.record_height(tree.Call(function, args, method, span=self.get_span_from(start)), *args)

    def parse_expression(self) -> Expr:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise _make_depth_error(self.next.span)
        start = self.next.start
        expr = self.parse_binary()
        if self.accept_token("?"):
            then = self.parse_binary()
            self.expect_token(":")
            expr = self.build_call("_?_:_", start, expr, then, self.parse_expression())
        self.nesting -= 1
        return expr

    def parse_binary(self) -> Expr:
        """Parse binary operators iteratively, with a stack of the operators that await a right operand."""
        operator_stack: list[tuple[str, int, list[Expr]]] = []
        while True:
            start = self.next.start
            expr = self.parse_unary()
            operator = self.next.kind
            level = _PRECEDENCE.get(operator, -1)
            is_chainable = operator in ("&&", "||")
            while operator_stack and _PRECEDENCE[operator_stack[-1][0]] >= level + is_chainable:
                pending, start, operands = operator_stack.pop()
                expr = self.combine_operands(pending, start, [*operands, expr])
            if level < 0:
                return expr
            if is_chainable and operator_stack and operator_stack[-1][0] == operator:
                operator_stack[-1][2].append(expr)
            else:
                operator_stack.append((operator, start, [expr]))
            self.consume_token()

    def combine_operands(self, operator: str, start: int, operands: list[Expr]) -> Expr:
        """Build the call of ``operator``. A ``&&`` or ``||`` chain becomes a balanced tree, to limit depth."""
        function = "@in" if operator == "in" else f"_{operator}_"
        while len(operands) > 2:
            pairs = zip(operands[::2], operands[1::2], strict=False)
            unpaired = operands[len(operands) // 2 * 2 :]
            operands = [
                self.record_height(tree.Call(function, pair, span=_merge_spans(*pair)), *pair)
                for pair in pairs
            ] + unpaired
        return self.build_call(function, start, *operands)

    def parse_unary(self) -> Expr:
        prefixes = []
        while self.next.kind in ("!", "-"):
            prefixes.append(self.consume_token())
        start = self.next.start
        if prefixes and prefixes[-1].kind == "-" and self.next.kind == "int":
            start = prefixes.pop().start
            expr = self.build_integer(-self.consume_token().value, start)
        else:
            expr = self.parse_primary()
        while self.next.kind in (".", "["):
            expr = (
                self.parse_member(expr, start)
                if self.consume_token().kind == "."
                else self.parse_index(expr, start)
            )
        for prefix in reversed(prefixes):
            expr = self.build_call(f"{prefix.kind}_", prefix.start, expr)
        return expr

    def build_integer(self, value: int, start: int) -> Expr:
        unsigned = self.last.kind == "uint"
        if not (0 <= value < 1 << 64 if unsigned else -1 << 63 <= value < 1 << 63):
            raise ExprError(
                ErrorMessage("this integer does not fit in 64 bits: {value}", value=describe_number(value)),
                self.get_span_from(start),
            )
        return tree.Literal(UInt(value) if unsigned else value, span=self.get_span_from(start))

    def parse_primary(self) -> Expr:
        kind = self.next.kind
        start = self.next.start
        if kind in ("int", "uint"):
            return self.build_integer(self.consume_token().value, start)
        if kind == "literal":
            return tree.Literal(self.consume_token().value, span=self.get_span_from(start))
        if self.accept_token("("):
            expr = self.parse_expression()
            self.expect_token(")")
            return expr
        if self.accept_token("["):
            items, optional = self.parse_sequence("]", self.parse_expression)
            return self.record_height(tree.ListOf(items, optional, span=self.get_span_from(start)), *items)
        if self.accept_token("{"):
            entries, optional = self.parse_sequence("}", self.parse_map_entry)
            parts = (part for entry in entries for part in entry)
            return self.record_height(tree.MapOf(entries, optional, span=self.get_span_from(start)), *parts)
        self.accept_token(".")
        if not self.accept_token("name"):
            raise self.make_syntax_error("a value")
        name = self.last.value
        if name in _KEYWORDS:
            raise ExprError(f'"{name}" is a reserved word', self.last.span)
        if self.accept_token("("):
            args = self.parse_arguments()
            return self.build_has(args, start) if name == "has" else self.build_call(name, start, *args)
        self.has_type_name |= name in TYPES or name == "google"
        return tree.Name(name, span=self.get_span_from(start))

    def parse_map_entry(self) -> tuple[Expr, Expr]:
        key = self.parse_expression()
        self.expect_token(":")
        return key, self.parse_expression()

    def parse_sequence(
        self, closing_token: str, parse_item: Callable[[], _Item]
    ) -> tuple[tuple[_Item, ...], frozenset[int]]:
        """Parse items up to ``closing_token``. Return them and the indexes of those prefixed with ``?``."""
        items: list[_Item] = []
        optional = set()
        while not self.accept_token(closing_token):
            if closing_token != ")" and self.accept_token("?"):
                optional.add(len(items))
            items.append(parse_item())
            if not self.accept_token(",") and self.next.kind != closing_token:
                raise self.make_syntax_error(f'"," or "{closing_token}"')
        return tuple(items), frozenset(optional)

    def parse_arguments(self) -> tuple[Expr, ...]:
        return self.parse_sequence(")", self.parse_expression)[0]

    def parse_index(self, operand: Expr, start: int) -> Expr:
        function = "_[?_]" if self.accept_token("?") else "_[_]"
        key = self.parse_expression()
        self.expect_token("]")
        return self.build_call(function, start, operand, key)

    def parse_member(self, operand: Expr, start: int) -> Expr:
        optional = self.accept_token("?")
        if self.next.kind not in ("name", "quoted"):
            raise self.make_syntax_error("a field name")
        name = self.consume_token().value
        if optional or self.last.kind == "quoted" or not self.accept_token("("):
            return self.record_height(
                tree.Select(operand, name, optional, span=self.get_span_from(start)), operand
            )
        args = self.parse_arguments()
        if name in MACROS:
            return self.build_macro(name, operand, args, start)
        prefix = operand.name if isinstance(operand, tree.Name) else None
        if (prefix, name) == ("cel", "bind"):
            return self.build_bind(args, start)
        # A variable may have the name of a namespace: `lists.size()` is the size of the variable `lists`.
        if prefix in NAMESPACES and (f"{prefix}.{name}" in FUNCTIONS or name not in FUNCTIONS):
            return self.build_call(f"{prefix}.{name}", start, *args)
        return self.build_call(name, start, operand, *args, method=True)

    def build_has(self, args: tuple[Expr, ...], start: int) -> Expr:
        match args:
            case [tree.Select(operand=operand, name=name)]:
                return self.record_height(tree.Has(operand, name, span=self.get_span_from(start)), operand)
        hint = 'for a computed key write "key" in map'
        raise ExprError("has takes one field, as in has(order.coupon)", self.get_span_from(start), hint=hint)

    def build_bind(self, args: tuple[Expr, ...], start: int) -> Expr:
        match args:
            case [tree.Name(name=name), value, body]:
                return self.record_height(
                    tree.Let(name, value, body, deferred=True, span=self.get_span_from(start)), value, body
                )
        raise ExprError("cel.bind takes a name, its value and an expression", self.get_span_from(start))

    def build_macro(self, name: str, source: Expr, args: tuple[Expr, ...], start: int) -> Expr:
        count = MACROS[name].get(len(args))
        if count is None:
            example = "x" if 2 in MACROS[name] else "k, v"
            raise ExprError(f"write {name} as in items.{name}({example}, ...)", self.get_span_from(start))
        variables: list[str] = []
        for arg in args[:count]:
            if not isinstance(arg, tree.Name) or arg.name in variables:
                raise ExprError(f"{name} needs a new variable's name here", arg.span)
            variables.append(arg.name)
        where = args[count] if len(args) - count == 2 else None
        loop = tree.Comprehension(
            name, source, tuple(variables), args[-1], where, span=self.get_span_from(start)
        )
        return self.record_height(loop, source, *args)


def _merge_spans(first: Expr, last: Expr) -> Span | None:
    return first.span and last.span and (first.span[0], last.span[1])
