"""Tests of the JSON field projection, with msgspec as the reference decoder."""

import json
import random

import msgspec
import pytest

from streamflow._core.values.projection import Projection
from streamflow._core.values.values import EvalError
from streamflow.compiler import field_usage
from streamflow.program.ops import Emit
from tests.engine.programs import make_atomic_flow, make_driver, parse_expr

REQUESTED_FIELDS = {"a": None, "é": None, "inner": {"a": None, "inner": {"b": None}}}
SCALARS = [
    None,
    True,
    False,
    0,
    -7,
    10**17,
    2**63,
    -0.0,
    0.1,
    12.5,
    1e-7,
    1e22,
    "",
    "é😀",
    'a"\\\n',
    "x" * 40,
]


def generate_value(rng, depth=0):
    if depth and rng.random() < 0.4 + depth / 8:
        return rng.choice([*SCALARS, round(rng.uniform(-1e6, 1e6), rng.randrange(12))])
    if depth and rng.random() < 0.3:
        return [generate_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    names = rng.sample(["a", "b", "é", "inner", "ab", ""], rng.randrange(5))
    return {name: generate_value(rng, depth + 1) for name in names}


def project_value(value, requested_fields):
    if requested_fields is None or not isinstance(value, dict):
        return value
    return {
        name: project_value(value[name], inner) for name, inner in requested_fields.items() if name in value
    }


@pytest.mark.parametrize("seed", range(4))
def test_accepted_input_decodes_identically_to_msgspec(seed):
    rng, projection, accepted_count = random.Random(seed), Projection(REQUESTED_FIELDS), 0
    for _ in range(5000):
        text = json.dumps(generate_value(rng), ensure_ascii=rng.random() < 0.3, indent=rng.choice([None, 1]))
        for _ in range(rng.choice([0, 1, 2])):
            index = rng.randrange(len(text) + 1)
            text = (
                text[:index]
                + rng.choice(['"', "", *"\\{}[],:-+.e0u \t\0"])
                + text[index + rng.randrange(2) :]
            )
        try:
            projected = projection.extract_fields(text.encode())
        except (msgspec.DecodeError, EvalError):
            continue
        if projected is not None:
            accepted_count += 1
            # A number in a skipped field may be outside the range of a double.
            lenient = msgspec.json.Decoder(float_hook=float)
            assert repr(projected) == repr(project_value(lenient.decode(text), REQUESTED_FIELDS)), text
    assert accepted_count > 1500


@pytest.mark.parametrize("fields", [1, 3, 20, 63])
def test_reused_map_does_not_leak_fields_between_events(fields):
    rng, names = random.Random(fields), [f"n{number}" for number in range(fields)]
    requested_fields = dict.fromkeys(names[1:]) | {names[0]: {"a": None}}
    projection, retained = Projection(requested_fields), []
    for number in range(500):
        present = rng.sample(names, max(fields - rng.choice([0, 0, 0, 1, fields]), 0))
        data = {name: number for name in present} | rng.choice([{}, {"n0": {}}, {"n0": {"a": number}}])
        text = json.dumps(data).encode()
        if rng.random() < 0.2:
            assert projection.extract_fields(text[:-1]) is None
        elif rng.random() < 0.3:
            retained.append((projection.extract_fields(text), data))
        else:
            assert projection.extract_fields(text) == data
    assert all(projected == data for projected, data in retained)


@pytest.mark.parametrize("fields", [63, 64, 70])
@pytest.mark.parametrize("nested", [False, True])
def test_flow_can_read_more_fields_than_projection_limit(fields, nested):
    rng, names = random.Random(fields), [f"n{number}" for number in range(fields)]
    source = "$input.inner" if nested else "$input"
    entries = ", ".join(f"?'{name}': {source}.?{name}" for name in names)
    driver = make_driver(make_atomic_flow("read", Emit("seen", parse_expr(f"{{{entries}}}"))))
    for number in range(50):
        data = dict.fromkeys(rng.sample(names, fields - rng.choice([0, 0, 1, fields])), number)
        assert driver.send("read", "k", {"inner": data} if nested else data)[0].data == data


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$input.a.b + $input['a'].c + $input.d", {"a": {"b": None, "c": None}, "d": None}),
        ("$input.a.b + size($input.a)", {"a": None}),
        ("$input.a[$input.k].b", {"a": None, "k": None}),
        ("$input.?a.b.orValue($input.items[0].n)", {"a": None, "items": None}),
        ("has($input.a.b)", {"a": {"b": None}}),
        ("$input[other]", None),
        ("other.a", {}),
    ],
)
def test_field_projection_lists_paths_read_by_expression(text, expected):
    assert field_usage.build_field_projection(field_usage.find_input_paths(parse_expr(text))) == expected
