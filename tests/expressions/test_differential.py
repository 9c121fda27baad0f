"""Compares the results of seeded random expressions with those of Google's C++ implementation of CEL."""

import os
import random
import re

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_encoders, ext_math, ext_optional, ext_strings

from streamflow._core.values.values import EvalError, UInt
from streamflow.expressions.cel import parse
from streamflow.expressions.checker import check_expression, infer_value_type
from streamflow.expressions.compiler import evaluate
from streamflow.expressions.types import is_assignable

COUNT = int(os.environ.get("STREAMFLOW_DIFFERENTIAL_COUNT", "1500"))

VALUES = {
    "I": [0, 1, -1, 2, 3, 7, -40, 1 << 31, (1 << 63) - 1, -(1 << 63)],
    "D": [0.0, 1.0, -2.5, 0.1, 3.0, 1e300, 9.3e18],
    "S": ["", "a", "ab", "a,b", "Banana", " é😀 ", "12"],
    "B": [True, False],
    "L": [[], [1], [3, 1, 2], [0, 0, 7]],
    "M": [{}, {"a": 1}, {"a": 0, "b": 5, "ab": -1}],
}

# The productions of each type. <T> is a subexpression of type T, and <X> is one of any type.
# Each variable is named after its type, in lower case, and macro variables shadow it.
GRAMMAR = {
    "I": """i; 0; 1; 2; -3; 9223372036854775807 | <I> + <I>; <I> - <I>; <I> * <I>; <I> / <I>; <I> % <I>; -<I>;
        size(<S>); size(<L>); <M>.size(); size(<Y>); <L>[<I>]; <M>.a; <M>[<S>]; int(<D>); int(<U>); int(<S>);
        int(<T>); <O>.orValue(<I>); <O>.value(); math.abs(<I>); math.sign(<I>);
        math.greatest(dyn(<I>), 1, dyn(<I>));
        math.least(dyn(<L>)); math.bitAnd(<I>, <I>); math.bitXor(<I>, <I>); math.bitNot(<I>);
        math.bitShiftLeft(<I>, <I>); math.bitShiftRight(<I>, <I>); <T>.getDayOfYear(); <T>.getDayOfWeek();
        <T>.getHours('-03:30'); <T>.getMonth(); <P>.getMinutes(); cel.bind(i, <I>, <I>); <S>.indexOf('a')""",
    "U": """0u; 1u; 5u; 18446744073709551615u | <U> + <U>; <U> - <U>; <U> * <U>; <U> / <U>; <U> % <U>;
        uint(<I>); math.bitOr(<U>, <U>)""",
    "D": """d; 0.5; 2.0; 1e3 | <D> + <D>; <D> - <D>; <D> * <D>; <D> / <D>; -<D>; double(<I>); double(<U>);
        math.ceil(<D>); math.floor(<D>); math.round(<D>); math.trunc(<D>); math.abs(<D>)""",
    "S": r"""s; 'a'; ''; "b,"; '\u00e9' | <S> + <S>; <S> + '-' + <S>; string(<I>); string(<U>); string(<B>);
        <S>.lowerAscii(); <S>.upperAscii(); <S>.trim(); <S>.replace('a', <S>); <S>.split(',').join(<S>);
        base64.encode(<Y>); strings.quote(<S>); '%s:%d'.format([<S>, <I>]); <S>.reverse()""",
    "Y": r"b'a'; b'\xff'; b'' | bytes(<S>); <Y> + <Y>",
    "B": """b; true; false | <B> && <B>; <B> || <B>; <B> && <B> || <B>; !<B>; <X> == <X>; <X> != <X>;
        <I> == <D>; <I> < <I>; <I> >= 2; <D> <= <D>; <D> > 1; <I> < 2.5; <U> > <I>; <S> < <S>; <S> == 'a';
        <Y> >= <Y>; <B> < <B>; <T> < <T>; <P> <= <P>; <L> == <L>; <M> == <M>; <O> == <O>; <I> in <L>;
        <D> in <L>; <S> in <M>; <S> in ['a', 'ab']; has(<M>.b); <O>.hasValue(); <S>.contains(<S>);
        <S>.startsWith(<S>); <S>.endsWith(<S>); <S>.matches('^a.?$'); <L>.all(i, <B>); <L>.exists(i, <B>);
        <L>.exists_one(i, <B>); <M>.exists(s, <B>); math.isNaN(<D>); math.isFinite(<D>); <X> == null""",
    "L": """l; []; [1, 2] | [<I>, <I>]; <L> + <L>; <L> + [<I>]; [?<O>, <I>]; <L>.map(i, <I>);
        <L>.map(i, <B>, <I>); <L>.filter(i, <B>)""",
    "M": "m; {}; {'b': 2} | {'a': <I>, 'b': <I>}; {<S>: <I>}; {?'a': <O>}",
    "O": """optional.none(); optional.of(1) | <M>.?a; <M>[?<S>]; <L>[?<I>]; optional.of(<I>); <O>.or(<O>);
        optional.ofNonZeroValue(<I>); <O>.optMap(i, <I>); <O>.optFlatMap(i, <O>)""",
    "T": """timestamp('2024-02-29T23:59:59.5+01:00'); timestamp('1999-12-31T00:00:00Z') | <T> + <P>;
        <T> - <P>; <P> + <T>""",
    "P": "duration('1h30m'); duration('-0.25s'); duration('9000h') | <P> + <P>; <P> - <P>; <T> - <T>",
}
RULES = {
    kind: [[form.strip() for form in part.split(";")] for part in text.split(" | ")]
    for kind, text in GRAMMAR.items()
}


def generate_expression(rng, kind, depth):
    if kind == "X":
        kind = rng.choice(list(RULES))
    leaves, forms = RULES[kind]
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves)
    form = f"<B> ? <{kind}> : <{kind}>" if rng.random() < 0.05 else rng.choice(forms)

    def expand_placeholder(placeholder):
        # Use a wrong type 1% of the time, but never an optional: the oracle crashes when it returns one.
        inner = rng.choice("IUDSB") if rng.random() < 0.01 else placeholder[1]
        return f"({generate_expression(rng, inner, depth - 1)})"

    return re.sub("<([A-Z])>", expand_placeholder, form)


def normalize_value(value):
    if isinstance(value, list):
        return [normalize_value(item) for item in value]
    if isinstance(value, dict):
        return {key: normalize_value(item) for key, item in value.items()}
    return repr(bytes(value) if isinstance(value, bytearray) else +value if type(value) is UInt else value)


@pytest.fixture(scope="module")
def oracle():
    environment = cel.NewEnv(
        variables={kind.lower(): cel.Type.DYN for kind in VALUES},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_encoders.ExtEncoders(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )

    def evaluate_reference(text, variables):
        result = environment.compile(text, disable_check=True).eval(data=variables)
        return "error" if result.type() == cel.Type.ERROR else normalize_value(result.plain_value())

    return evaluate_reference


@pytest.mark.parametrize("seed", [1, 2])
def test_random_expressions_agree_with_cel_cpp(oracle, seed):
    rng = random.Random(seed)
    disagreements, errors = [], 0
    for _ in range(COUNT):
        text = generate_expression(rng, rng.choice("IIUDSBBBLMY"), rng.randint(1, 4))
        variables = {kind.lower(): rng.choice(values) for kind, values in VALUES.items()}
        expr = parse(text)
        try:
            value = evaluate(expr, variables)
        except EvalError:
            actual, errors = "error", errors + 1
        else:
            actual = normalize_value(value)
            checked = check_expression(
                expr, {name: infer_value_type(variable_value) for name, variable_value in variables.items()}
            )
            assert checked.errors or is_assignable(infer_value_type(value), checked.type), text
        if actual != (expected := oracle(text, variables)):
            disagreements.append((len(text), text, variables, actual, expected))
    assert sorted(disagreements, key=lambda disagreement: disagreement[0])[:12] == []
    assert 0.05 < errors / COUNT < 0.5
