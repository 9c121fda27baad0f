"""Fuzz targets for text parsers. Each passes its input to ``report_input``, and raises only if it finds a bug."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from random import Random
from typing import Any

from devkit.fuzz import mutation
from streamflow._core.values.values import ABSENT, Duration, EvalError, Optional, Timestamp, UInt
from streamflow.durations import MAX_DURATION_MS, format_time, parse_duration, parse_time
from streamflow.expressions import cel, checker, types
from streamflow.expressions.compiler import Slots, compile_expr, evaluate
from streamflow.expressions.errors import ExprError
from streamflow.expressions.functions import FUNCTIONS
from streamflow.expressions.tree import Call, Expr, Name
from streamflow.languages.base import LANGUAGES
from streamflow.languages.harness import expressions as harness
from streamflow.languages.process import templates

InputReporter = Callable[[object], None]

CEL = (
    "a.b[0] + size(b) * -2 >= 1.5e3 ? 'x\\n' : r\"y\" + string(b'\\xff')",
    "[1, 2u, a].map(x, x != null, [x, ?b.?c]).exists_one(y, y in {'k': 1, ?2: a[?0]})",
    "has(a.b) && !(a < b) || a.all(k, k.startsWith('é') || k.matches('^a+$')) && b % 3 == 0",
    "timestamp(a) + duration('1h30m') - timestamp('2026-03-01T09:00:00Z').getHours(b)",
    "cel.bind(x, a + a, x + x).substring(1, b).split(',', 2).join('''-''').replace(a, b)",
    "math.greatest(a, b, 0x10) / math.bitShiftLeft(a, b) + int(a) + uint(b) + double(a)",
    "'%s %.2f %x'.format([a, b, 1]) + base64.encode(bytes(a)) + strings.quote(a.`b-c`)",
    "lists.range(a).slice(0, b).flatten().sort().distinct().sortBy(x, -x).reverse().filter(x, x > b)",
    "optional.of(a).optMap(x, x).or(optional.ofNonZeroValue(b)).orValue(type(a) == list)",
)
TEMPLATES = (
    *(f"{{{{ {source} }}}}" for source in CEL),
    "to {{ input.a }} and {{ {'}}': key} }}, {{ variables.b }}.",
)
HARNESS = (
    "${a.b > config.limit or not (b.c ?? 0.8) in [1, 'x\\n', null]} and $${plain}",
    "${len(a.b[0]) + -1 * b.c % 2 / 3 != abs(a.b) && has(b.c)}, ${artifact('a').uri}",
    '${min(a.b, 1) <= max(b.c, 2.5) || matches(a.b, "x*") == contains(a.b, b.c)}',
)
TIMES = (
    *("15m", "1h 30m", "1.5 seconds", "2 days, 3 hours", "P1DT2H30M", "PT0.5S", "250ms", "1w"),
    *(
        "2026-03-01T09:00:00Z",
        "2026-03-01 09:00:00.123456+05:30",
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59Z",
    ),
)
_NON_JSON_VALUES = (
    *(
        ABSENT,
        b"",
        b"\xff\0",
        UInt(0),
        UInt((1 << 64) - 1),
        Optional(),
        Optional(1),
        float("nan"),
        float("-inf"),
    ),
    *(
        Timestamp(0),
        Timestamp(253_402_300_799, 999_999_999),
        Duration(-1),
        Duration((1 << 63) - 1),
        {2: 2, True: 3},
    ),
)


def _generate_any_value(random: Random) -> Any:
    return random.choice(_NON_JSON_VALUES) if random.random() < 0.2 else mutation.generate_value(random)


def _evaluate_with_random_variables(random: Random, expr: Expr, report_input: InputReporter) -> None:
    slots = Slots()
    compile_expr(expr, slots)
    variables = {name: _generate_any_value(random) for name in slots.names if not name.startswith("#")}
    report_input((expr, variables))
    with suppress(EvalError):
        evaluate(expr, variables)


def fuzz_cel(random: Random, report_input: InputReporter) -> None:
    report_input(text := mutation.mutate_text(random, CEL))
    with suppress(ExprError):
        expr = cel.parse(text)
        checker.check_expression(expr, {"a": types.DYN, "b": types.INT})
        _evaluate_with_random_variables(random, expr, report_input)


def fuzz_functions(random: Random, report_input: InputReporter) -> None:
    """Call a random pure function of any language with arguments of random types."""
    for language in LANGUAGES:
        import_module(f"streamflow.languages.{language}")
    name = random.choice(sorted(name for name, function in FUNCTIONS.items() if function.pure))
    # For a function without signatures, the front end guarantees the argument count.
    min_count = 0 if FUNCTIONS[name].signature_texts else 3
    counts = [count for count in range(min_count, 6) if not FUNCTIONS[name].check_argument_count(count)]
    call = Call(name, tuple(map(Name, "abcde"[: random.choice(counts)])))
    report_input(call)
    # A function without signatures may raise AttributeError for unexpected types, but must not crash.
    with suppress(ExprError, *([] if FUNCTIONS[name].signature_texts else [AttributeError])):
        for _ in range(10):
            _evaluate_with_random_variables(random, call, report_input)


def fuzz_process_templates(random: Random, report_input: InputReporter) -> None:
    report_input(text := mutation.mutate_text(random, TEMPLATES))
    for parse in (templates.compile_template, templates.compile_expression):
        with suppress(ExprError):
            compile_expr(parse(text), Slots())


def fuzz_harness_expressions(random: Random, report_input: InputReporter) -> None:
    report_input(text := mutation.mutate_text(random, HARNESS))
    for parse in (harness.parse_template, harness.parse_expression):
        with suppress(ExprError):
            parse(text)


def fuzz_durations(random: Random, report_input: InputReporter) -> None:
    report_input(text := mutation.mutate_text(random, TIMES))
    with suppress(ValueError):
        assert 0 <= parse_duration(text) <= MAX_DURATION_MS
    try:
        time_ms = parse_time(text)
    except ValueError:
        return
    assert parse_time(format_time(time_ms)) == time_ms
