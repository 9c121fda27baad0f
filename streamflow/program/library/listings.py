"""Describes the library's entities for the CLI commands and HTTP routes that list them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name
from streamflow.program.library import accounts, alerts, devices, records


@dataclass(frozen=True, slots=True)
class Listing:
    """A collection of shard-wide entities whose part names consist of ``prefix`` and a name."""

    noun: str
    prefix: str
    format_fields: Callable[[dict[str, Any]], dict[str, Any]] = dict


LISTINGS = {
    "accounts": Listing("account", accounts.ACCOUNTS, accounts.add_available_amount),
    "reservations": Listing("open reservation", accounts.RESERVATIONS),
    "alerts": Listing("alert", alerts.ALERTS),
    "devices": Listing("device", devices.DEVICES),
}


def build_record_listing(model: str, config_json: bytes) -> Listing:
    """Return the listing of the records of ``model``, which the catalog in ``config_json`` must declare."""
    catalog = msgspec.json.decode(config_json).get("catalog") or {}
    if model not in (models := catalog.get("models") or ()):
        raise StreamflowError(
            "; ".join(filter(None, (f'the catalog has no model "{model}"', suggest_name(model, models))))
        )
    return Listing(model, f"{records.RECORDS}{model}:", records.format_record)
