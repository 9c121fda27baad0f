import asyncio
import dataclasses
import datetime
import functools
import random
from decimal import Decimal
from typing import TypedDict

import msgspec
import pytest

from streamflow import ActivityError, Context, Retry, activity
from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import ABSENT, Timestamp, UInt, pack_value, unpack_value
from streamflow.activities import collect_descriptors, is_secret, join_text, make_secret_placeholder
from streamflow.activity_protocol import ActivityFailure
from tests.activities.requests import build_registry, make_request


def call_function(function, body=None, **options):
    return build_registry(activity("a")(function)).call_activity(make_request("a", body, **options))


def get_result_value(function, body=None, **options):
    result = call_function(function, body, **options)
    assert result.failure is None
    return unpack_value(result.value)


class Order(msgspec.Struct):
    """Prose."""

    total: int
    due: datetime.datetime | None = None


@dataclasses.dataclass
class Receipt:
    amount: Decimal
    day: datetime.date


class Line(TypedDict):
    sku: str


def test_descriptor_contains_options_and_schemas():
    @activity("b")
    @activity("a", idempotent=False, retry=3, timeout="1m", heartbeat=datetime.timedelta(seconds=2))
    def list_lines(body: Order) -> list[Line]: ...

    @activity
    def bare(body): ...

    descriptors = collect_descriptors([list_lines, bare])
    a = descriptors["a"]
    assert (a.idempotent, a.retry, a.timeout_ms, a.heartbeat_ms) == (False, Retry(3), 60_000, 2000)
    assert a.input["$defs"]["Order"]["required"] == ["total"]
    assert "Prose" not in str(a.input)
    assert a.output["$defs"]["Line"]["properties"] == {"sku": {"type": "string"}}
    assert (descriptors["b"].idempotent, descriptors["b"].input) == (True, a.input)
    assert (descriptors["bare"].input, descriptors["bare"].output) == (None, None)


def test_all_signature_forms_receive_body_and_context():
    async def echo_async(body, ctx):
        await asyncio.sleep(0)
        return [body, ctx.key]

    def echo_with_context_first(context: Context, body):
        return [body, context.key]

    def echo_with_keyword_context(body, rate=2, *, ctx):
        return [body, ctx.key]

    class Service:
        @activity("a")
        def echo_body(self, body, ctx):
            return [body, ctx.key]

    @functools.wraps(echo_async)
    async def call_wrapped(*arguments):
        return await echo_async(*arguments)

    for function in (
        echo_async,
        echo_with_context_first,
        echo_with_keyword_context,
        call_wrapped,
        lambda body, c: [body, c.key],
    ):
        function.__dict__.pop("__streamflow_activities__", None)
        assert get_result_value(function, 1) == [1, "k1"]
    assert unpack_value(build_registry(Service().echo_body).call_activity(make_request("a", 1)).value) == [
        1,
        "k1",
    ]
    assert get_result_value(lambda: 5) == 5
    assert get_result_value(lambda ctx: ctx.attempt) == 2


def test_context_exposes_request_and_sets_reply_status_and_headers():
    def read_context(body, ctx):
        ctx.reply(201, {"a": "1"})
        ctx.reply(headers={"b": "2"})
        ctx.headers["h"]["n"] += 1
        return [ctx.idempotency_key, ctx.run, ctx.step, ctx.config, ctx.resources, ctx.item]

    headers = {"h": {"n": 1}}
    result = call_function(read_context, headers=headers, context={"config": {"x": 1}, "item": 3})
    assert unpack_value(result.value) == ["idem", "0-1", "step", {"x": 1}, {}, 3]
    assert (result.status, result.headers) == (201, {"a": "1", "b": "2"})
    assert headers == {"h": {"n": 1}}


def test_annotations_convert_input_and_output():
    def create_bill(body: Order) -> Receipt:
        return Receipt(Decimal(body.total) / 4, body.due.date())

    for due in ("1970-01-02T00:00:00Z", Timestamp(86_400)):
        assert get_result_value(create_bill, {"total": UInt(6), "due": due}) == {
            "amount": "1.5",
            "day": "1970-01-02",
        }


def test_unannotated_body_is_json_compatible():
    body = {"a": [ABSENT, UInt(1), Timestamp(0)]}
    assert get_result_value(lambda body: repr(body), body) == "{'a': [None, 1, '1970-01-01T00:00:00Z']}"


def test_invalid_body_fails_without_retry():
    def create_bill(body: Order): ...

    failure = call_function(create_bill, {"total": "4"}).failure
    assert (failure.status, failure.error_class, failure.retryable) == (400, "invalid_input", False)
    assert "$.total" in failure.message


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (ActivityError("no", 402, retryable=False), ActivityFailure("no", 402, retryable=False)),
        (
            ActivityError("no", 429, code=7, data={"a": (1,)}),
            ActivityFailure("no", 429, "7", "rate_limit", data={"a": [1]}),
        ),
        (
            ActivityError("no", error_class="transient", data=object()),
            ActivityFailure("no", error_class="transient"),
        ),
        (ValueError("bad: very\nbad"), ActivityFailure("bad: very\nbad")),
        (KeyError("total"), ActivityFailure("KeyError: 'total'")),
        (TimeoutError(), ActivityFailure("TimeoutError", error_class="timeout")),
        (ConnectionRefusedError("down"), ActivityFailure("down", error_class="unavailable")),
        (SystemExit(1), ActivityFailure("SystemExit: 1")),
        (ValueError("\ud800" + "x" * 10_000), ActivityFailure("?" + "x" * 3999)),
    ],
)
def test_any_exception_becomes_activity_failure(error, failure, caplog):
    caplog.set_level("CRITICAL", "streamflow")  # A lone surrogate cannot be encoded in a test report.

    def raise_error():
        raise error

    assert call_function(raise_error).failure == failure


def _make_cyclic_value():
    loop = []
    loop.append(loop)
    return {"a": loop}


@pytest.mark.parametrize(
    "make", [object, lambda: {"a": 1 << 70}, _make_cyclic_value, lambda: "x" * (2 << 20), lambda: "\ud800"]
)
def test_result_that_cannot_be_stored_fails_the_call(make):
    failure = call_function(lambda: make()).failure
    assert (failure.code, failure.retryable) == ("INVALID_RESULT", False)


def test_traceback_is_logged_once(caplog):
    registry = build_registry(activity("a")(lambda: 1 / 0))
    for _ in range(3):
        registry.call_activity(make_request("a"))
    [record] = caplog.records
    assert "1 / 0" in record.message


def test_missing_activity_fails_with_a_hint():
    failure = build_registry(activity("charge")(lambda: 1)).call_activity(make_request("chrage")).failure
    assert (failure.code, failure.retryable) == ("UNKNOWN_ACTIVITY", False)
    assert 'did you mean "charge"' in failure.message


TOKEN = "s3cr3t-value"


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    return make_secret_placeholder("API_TOKEN")


def test_secrets_are_resolved_in_input_and_redacted_in_result(token):
    seen = []

    def echo_secrets(body: dict[str, str], ctx):
        seen.extend([body["a"], ctx.headers["h"], ctx.config["c"]])
        ctx.reply(headers=ctx.headers)
        return {**body, "bytes": TOKEN.encode(), TOKEN: 1}

    bearer = join_text(["Bearer $", token])
    result = call_function(
        echo_secrets, {"a": bearer}, headers={"h": token}, context={"config": {"c": token}}
    )
    assert seen == [f"Bearer ${TOKEN}", TOKEN, TOKEN]
    assert TOKEN.encode() not in pack_value(result)
    assert unpack_value(result.value)["a"] == bearer


def test_secrets_are_redacted_in_failures_and_logs(token, caplog):
    def raise_os_error(body):
        raise OSError(f"cannot reach https://x/?key={body}")

    def raise_activity_error(body):
        raise ActivityError(body, code=body, data=[body])

    assert call_function(raise_os_error, token).failure.message == "cannot reach https://x/?key=${API_TOKEN}"
    assert TOKEN.encode() not in pack_value(call_function(raise_activity_error, token))
    assert "${API_TOKEN}" in caplog.text
    assert TOKEN not in caplog.text


def test_unset_secret_uses_default_or_fails(monkeypatch):
    monkeypatch.delenv("NOT_SET", raising=False)
    assert get_result_value(lambda body: body, make_secret_placeholder("NOT_SET", "a}$b")) == "a}$b"
    assert (
        call_function(lambda body: body, make_secret_placeholder("NOT_SET")).failure.code == "MISSING_SECRET"
    )


def test_text_cannot_forge_a_placeholder(token):
    rng = random.Random(2)
    fragments = ["$", "{", "}", "${API_TOKEN}", "API_TOKEN", token.name, to_json(token).decode(), ":"]
    for _ in range(300):
        before, after = ("".join(rng.choices(fragments, k=rng.randrange(5))) for _ in range(2))
        assert not is_secret(join_text([before, after]))
        seen = []
        call_function(
            lambda body, seen=seen: seen.append(body),
            [before, join_text([before, make_secret_placeholder("UNSET", "-"), after])],
        )
        assert seen == [[before, f"{before}-{after}"]]
