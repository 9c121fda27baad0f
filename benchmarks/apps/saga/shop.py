"""The activity implementations that every system shares. Each undo appends a line to the effects file."""

import os
from functools import cache
from typing import Any

EFFECTS_FILE = "BENCHMARK_EFFECTS"
Json = dict[str, Any]


class NoCarrierError(Exception):
    status = 409


@cache
def _open_effects_file() -> int:
    return os.open(os.environ.get(EFFECTS_FILE, os.devnull), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def reserve_stock(body: Json) -> Json:
    return {"id": f"R{body['order']}/{body['sku']}"}


def charge_payment(body: Json) -> Json:
    return {"id": f"P{body['order']}/{body['amount']}"}


def ship_order(body: Json) -> Json:
    if body["country"] == "AQ":
        raise NoCarrierError("no carrier serves AQ")
    return {"tracking": f"{body['country']}/{body['reservation']}"}


def record_undo(verb: str, body: Json) -> Json:
    os.write(_open_effects_file(), f"{verb} {body['id']}\n".encode())
    return {}
