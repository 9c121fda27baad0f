"""Activities of the chaos app. Each call is appended to the file CHAOS_EFFECTS, which the model checks."""

import itertools
import os
from typing import Any

from streamflow import ActivityError, Context, activity

Body = dict[str, Any]

_draws = itertools.count(os.getpid() << 20)


def record_effect(name: str, ctx: Context) -> None:
    if path := os.environ.get("CHAOS_EFFECTS"):
        with open(path, "a") as effects:
            effects.write(f"{name} {ctx.key} {ctx.idempotency_key}\n")


@activity
def hold(body: Body, ctx: Context) -> Body:
    record_effect("hold", ctx)
    if body["n"] % 5 == 0 and ctx.attempt == 1:
        raise ActivityError("busy", status=503)
    return body


@activity
def release(body: Body, ctx: Context) -> Body:
    record_effect("release", ctx)
    return body


@activity(idempotent=False)
def charge(body: Body, ctx: Context) -> Body:
    record_effect("charge", ctx)
    if body["n"] % 7 == 0:
        raise ActivityError("declined", status=402)
    return body


@activity
def read(body: Body, ctx: Context) -> Body:
    record_effect("read", ctx)
    return body


@activity
async def stamp(body: Body, ctx: Context) -> Body:
    record_effect("stamp", ctx)
    return body


@activity(pure=True)
def draw(body: Body) -> Body:
    return {"n": body["n"], "price": next(_draws)}
