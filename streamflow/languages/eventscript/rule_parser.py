"""Parses the text of mapping rules and paths into the syntax tree of ``rules``."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from streamflow.findings import suggest_name
from streamflow.languages.eventscript.plugins import PLUGINS
from streamflow.languages.eventscript.properties import (
    find_marked_names,
    format_secret_error,
    replace_markers,
)
from streamflow.languages.eventscript.rules import (
    NULL_PATH,
    RESERVED,
    Constant,
    External,
    File,
    Index,
    MapLiteral,
    Path,
    Plugin,
    Property,
    Query,
    Rule,
    RuleError,
    Segment,
    Side,
    Source,
    StaticValue,
    Target,
    Text,
)

MAX_SEGMENTS = 64
"""The maximum segment count of a path. The engine rejects values that are nested much deeper."""

_MODEL_PATH = r"model\.[^{}\[\]\s]+(?:\[[^{}\[\]]*\][^{}\[\]\s]*)*"
_INTERPOLATION = re.compile(
    rf"\{{\s*({_MODEL_PATH})(?<!\.)\s*\}}|(?<=\[)\s*(model\.[^{{}}\[\]\s]+)(?<!\.)\s*(?=\])"
)
_SEGMENT = re.compile(r"\.((?:\{[^{}]*\}|[^.\[\]])+)|\[((?:\{[^{}]*\}|[^\[\]])*)\]")
_CALL = re.compile(r"(f:)?\s*(\w+)\s*\((.*)\)", re.S)
_CONSTANTS = ("text", "int", "long", "float", "double", "boolean")
_SIMPLE_SUFFIXES = (*_CONSTANTS, "binary", "uuid", "length", "b64")
_ROOTS = {"input": ("input", "model", "error"), "output": ("input", "model", "result", "header")}
_BARE_ROOTS = {"input": ("input",), "output": ("input", "result", "header", "status", "datatype")}


def parse_text(text: str) -> Text:
    parts: list[str | Path | StaticValue] = []
    for index, fragment in enumerate(_INTERPOLATION.split(text)):
        if fragment and index % 3:
            parts.append(parse_path(fragment))
        elif fragment:
            parts.append(
                StaticValue(replace_markers(fragment), tuple(find_marked_names(fragment)))
                if find_marked_names(fragment)
                else fragment
            )
    return Text(tuple(parts))


def _parse_public_text(text: str) -> Text:
    if find_marked_names(text):
        raise RuleError(format_secret_error(text))
    return parse_text(text)


def parse_path(text: str) -> Path:
    segments: list[Segment] = []
    dotted = f".{text}"
    position = 0
    while position < len(dotted.rstrip(".")) or not segments:
        match = _SEGMENT.match(dotted, position)
        if not match:
            raise RuleError(f'"{text}" is not a path', "write it as in order.lines[2].sku")
        if len(segments) == MAX_SEGMENTS:
            raise RuleError(f'the path "{text}" has more than {MAX_SEGMENTS} segments')
        if match[1] is not None:
            key = _parse_public_text(match[1])
            segments.append(key if key.literal is None else key.literal)
        else:
            segments.append(_parse_index(match[2].strip(), text))
        position = match.end()
    return Path(tuple(segments))


def _parse_index(text: str, path: str) -> Segment:
    if not text:
        return None
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    index = Text((parse_path(text),)) if text.startswith("model.") else _parse_public_text(text)
    if index.literal is not None:
        raise RuleError(f'[{text}] in "{path}" is not an index', "write a number or a model variable")
    return Index(index)


def split_arguments(text: str) -> list[str]:
    arguments = []
    depth = 0
    start = 0
    for position, char in enumerate(text):
        depth += (char == "(") - (char == ")")
        if char == "," and not depth:
            arguments.append(text[start:position].strip())
            start = position + 1
    return [*arguments, text[start:].strip()] if text[start:].strip() else arguments


@dataclass(frozen=True, slots=True)
class Parser:
    """Parses the rules of one side of a task. Raises ``RuleError`` for an invalid rule."""

    side: Side
    is_decision: bool
    max_index: int
    load_property: Callable[[str], StaticValue]
    report_warning: Callable[[str, str | None], None]

    def parse_line(self, line: str) -> list[Rule]:
        """Parse ``line`` into one rule, or into two rules if it has the form ``a -> model.b -> c``."""
        line = line.strip()
        split = line.rsplit("->", 1) if line.startswith("text(") else line.split("->")
        parts = [part.strip() for part in split]
        if len(parts) not in (2, 3) or not all(parts):
            expected = "'source -> target' or 'source -> model.variable -> target'"
            raise RuleError(f"a rule must be {expected}, not '{line}'")
        if len(parts) == 3 and not parts[1].startswith(("model.", "!model.")):
            raise RuleError(f'the middle of a three-part rule must be a model variable, not "{parts[1]}"')
        rules = [self._parse_rule(parts[0], parts[1])]
        if len(parts) == 3:
            rules.append(self._parse_rule(parts[1].lstrip("!").partition(":")[0], parts[2]))
        if any(part.endswith(".") for part in parts) or parts[-1].endswith(":"):
            raise RuleError(f'a path in "{line}" ends in "." or ":"', "complete the path", fails_flow=True)
        return rules

    def _parse_rule(self, left: str, right: str) -> Rule:
        if left == right:
            raise RuleError(f'the source and the target are both "{left}"')
        source = self._parse_source(left)
        right, suffix = _split_suffix(right)
        if suffix:
            source = self._apply_suffix(source, suffix)
        return Rule(source, self._parse_target(right), right)

    def _parse_source(self, text: str, *, argument: bool = False) -> Source:
        if text.startswith("$"):
            return Query(_parse_public_text(text))
        call = _CALL.fullmatch(text)
        if call and call[1] and argument:
            message = f"{text} evaluates to null, because plugin calls cannot be nested"
            self.report_warning(message, "map it to a model variable first")
            return NULL_PATH
        if call and call[1]:
            return self._build_plugin(
                call[2], [self._parse_argument(item) for item in split_arguments(call[3])]
            )
        if call and call[2] in _CONSTANTS:
            return Constant(
                call[2], parse_text(call[3]) if call[2] == "text" else _parse_public_text(call[3].strip())
            )
        if call and call[2] == "map":
            return self._parse_map(call[3].strip())
        if call and call[2] in ("file", "classpath"):
            return _parse_file(call[3], in_app=call[2] == "classpath")
        text, suffix = _split_suffix(text)
        lower = self.side == "input" and not argument and text.startswith("input.header.")
        path = _parse_header_path(text.lower() if lower else text)
        root = path.segments[0]
        is_bare_root = len(path.segments) == 1
        if root not in (_BARE_ROOTS if is_bare_root else _ROOTS)[self.side]:
            if not argument:
                known = [f"{name}.*" for name in _ROOTS[self.side]] + list(_BARE_ROOTS[self.side])
                hint = f"use a constant such as text(...), a plugin, a JSONPath, or {', '.join(known)}"
                raise RuleError(f'"{text}" cannot be the source of an {self.side} rule', hint)
            if root not in ("model", "output", "decision", "error"):
                message = f'the argument "{text}" is not a known path, and evaluates to null'
                self.report_warning(message, f"for a constant write text({text})")
        if not argument:
            _reject_entire_model(path)
        return self._apply_suffix(path, suffix) if suffix else path

    def _parse_argument(self, text: str) -> Source:
        return self._parse_source(text, argument=True) if text else NULL_PATH

    def _build_plugin(self, name: str, args: list[Source]) -> Plugin:
        if name not in PLUGINS:
            raise RuleError(f'unknown plugin "{name}"', suggest_name(name, PLUGINS))
        if arity_error := PLUGINS[name].get_arity_error(name, len(args)):
            self.report_warning(arity_error, None)
        return Plugin(name, tuple(args))

    def _parse_map(self, text: str) -> Source:
        if "=" not in text and "," not in text:
            if not text:
                raise RuleError("map() is empty", "write map(a=1, b=2), or map(a.property)")
            key = _parse_public_text(text)
            return Property(key, None if key.literal is None else self.load_property(key.literal))
        pairs = [item.partition("=") for item in text.split(",") if item]
        keys = [key.strip() for key, _, _ in pairs]
        if not all(keys) or len(set(keys)) < len(keys):
            raise RuleError(f"the keys of map({text}) must be non-empty and unique")
        return MapLiteral(
            tuple((_parse_public_text(key.strip()), parse_text(value.strip())) for key, _, value in pairs)
        )

    def _apply_suffix(self, source: Source, suffix: str) -> Source:
        """Wrap ``source`` in the plugin call that is equivalent to the deprecated ``:suffix``."""
        call = _CALL.fullmatch(suffix)
        name, inner = (call[2], call[3].strip()) if call else (None, "")
        if suffix == "!":
            return Plugin("not", (source,))
        if suffix in _SIMPLE_SUFFIXES:
            plugin = Plugin(suffix, (source,))
        elif name == "substring":
            bounds = [
                item if item.startswith("model.") else f"int({item})" for item in split_arguments(inner)
            ]
            plugin = self._build_plugin(name, [source, *map(self._parse_argument, bounds)])
        elif name in ("and", "or", "concat"):
            plugin = self._build_plugin(name, [source, *map(self._parse_argument, split_arguments(inner))])
        elif name == "boolean":
            plugin = _build_boolean_match(source, inner)
        else:
            message = f'the suffix ":{suffix}" is not a type conversion, and is ignored'
            self.report_warning(message, suggest_name(suffix, _SIMPLE_SUFFIXES))
            return source
        self.report_warning(f'the suffix ":{suffix}" is deprecated', f"write f:{plugin.name}(...)")
        return plugin

    def _parse_target(self, text: str) -> Target:
        if text.startswith("ext:"):
            return External(_parse_public_text(text[4:].strip()))
        call = _CALL.fullmatch(text)
        if call and not call[1] and call[2] == "file" and self.side == "output":
            return _parse_file(call[3], in_app=False)
        if text.startswith(("f:", "file(")):
            raise RuleError(f'"{text}" cannot be the target of an {self.side} rule')
        path = _parse_header_path(text)
        root = path.segments[0]
        rest = path.segments[1:]
        _reject_entire_model(path)
        if root == "model" and rest[0] in RESERVED:
            raise RuleError(f"model.{rest[0]} is a reserved state-machine key", "choose another name")
        for segment in rest:
            if isinstance(segment, int) and not 0 <= segment <= self.max_index:
                raise RuleError(
                    f'the index {segment} in "{text}" must be from 0 to max.model.array.size ({self.max_index})'
                )
        if self.side == "input":
            if root == "input":
                self.report_warning(
                    f"\"{text}\" is a field of the function's body, not the flow's input", None
                )
        elif text == "decision" and not self.is_decision:
            raise RuleError('only a task with "execution: decision" can map to "decision"')
        elif (
            text != "decision"
            and root != "model"
            and not (root == "output" and rest and type(rest[0]) is str)
        ):
            hint = "use output.body, output.header, output.status, model.*, decision, file(...) or ext:"
            raise RuleError(f'"{text}" cannot be the target of an output rule', hint)
        return path


def _split_suffix(text: str) -> tuple[str, str]:
    if text.startswith("!model."):
        return text[1:].partition(":")[0].strip(), "!"
    if not text.startswith("model."):
        return text, ""
    path, _, suffix = text.partition(":")
    return path.strip(), suffix.strip()


def _parse_header_path(text: str) -> Path:
    """Parse the path ``text``, treating a header name as a single key even if it contains dots."""
    for prefix in ("header.", "input.header.", "output.header."):
        if text.startswith(prefix) and text != prefix:
            name = _parse_public_text(text.removeprefix(prefix))
            return Path((*prefix.split(".")[:-1], name if name.literal is None else name.literal))
    return parse_path(text)


def _reject_entire_model(path: Path) -> None:
    root, *rest = path.segments
    if root == "model" and (
        not rest or not isinstance(rest[0], str | Text) or rest in (["parent"], ["root"])
    ):
        model_path = ".".join(["model", *(item for item in rest[:1] if isinstance(item, str))])
        raise RuleError(f"a rule cannot use all of {model_path}", f"name a key, as in {model_path}.order")


def _parse_file(text: str, *, in_app: bool) -> File:
    mode, colon, path = text.strip().partition(":")
    if not colon or mode not in ("text", "json", "binary", "append"):
        mode = "binary"
        path = text
    return File(in_app, mode, _parse_public_text("/" + path.strip().lstrip("/")))


def _build_boolean_match(source: Source, text: str) -> Plugin:
    token, equals, flag = (part.strip() for part in text.partition("="))
    positive = not equals or flag.lower() == "true"
    if token == "null":
        return Plugin("isNull" if positive else "notNull", (source,))
    if isinstance(source, Path) and source.segments[0] == "model":
        source = Plugin("text", (source,))
    return Plugin("eq" if positive else "ne", (source, Constant("text", _parse_public_text(token))))
