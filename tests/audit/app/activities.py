"""Activities of the audit sample app. Each call is appended to the file that AUDIT_CALLS names."""

import os
import random

from streamflow import ActivityError, activity


def record_call(name, body):
    if path := os.environ.get("AUDIT_CALLS"):
        with open(path, "a") as calls:
            calls.write(f"{name} {body['n']}\n")


@activity
def hold(body, ctx):
    record_call("hold", body)
    if body["n"] % 5 == 0 and ctx.attempt == 1:
        raise ActivityError("busy", status=503)
    return body


@activity
def release(body):
    record_call("release", body)
    if os.environ.get("AUDIT_STUCK"):
        raise ActivityError("locked", retryable=False)
    return body


@activity(idempotent=False)
def charge(body):
    record_call("charge", body)
    if os.environ.get("AUDIT_CRASH"):
        os._exit(9)
    if body["n"] % 7 == 0:
        raise ActivityError("declined", status=402)
    return body


@activity(pure=True)
def draw(body):
    record_call("draw", body)
    return {"price": random.randrange(1 << 40)}
