"""The functions that the record flows call at run time: validation, query planning and index maintenance.

A function decorated with ``define_function`` is called with expressions, and returns the expression of its call.
"""

from __future__ import annotations

from collections.abc import Container
from heapq import merge
from itertools import islice
from typing import Any

from streamflow._core.values.values import Timestamp, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.program.library import indexes, shapes
from streamflow.program.library.amounts import add_amounts, is_number, validate_amount
from streamflow.program.library.builders import (
    define_function,
    make_error,
    validate_identifier,
    validate_name,
)

Models = dict[str, dict[str, Any]]
"""Models by name: ``{fields: Shape, key: the field that identifies a record or None, indexes: [name]}``."""

RECORDS = "record/"
MAX_RESULTS = 1000
MAX_ORDER_TERMS = 4
MAX_INDEXES = 64
"""The maximum number of indexes per model. Each index stores one entry per record."""

INDEX_BUILD_BATCH_SIZE = 1000


def parse_order_terms(order_by: object) -> list[str]:
    """Parse ``order_by``, a list or comma-separated string of ``field``, ``-field`` or ``field desc`` terms."""
    raw_terms = order_by.split(",") if type(order_by) is str else [] if order_by is None else order_by
    if type(raw_terms) is not list or len(raw_terms) > MAX_ORDER_TERMS:
        raise make_error(
            "invalid_query",
            ErrorMessage(
                "order_by must be a list or a string of at most {limit} fields, not {value}",
                limit=MAX_ORDER_TERMS,
                value=describe_value(order_by),
            ),
        )
    terms = []
    for term in raw_terms:
        match term.split() if type(term) is str else None:
            case [name]:
                terms.append(name)
            case [name, direction] if direction.lower() in ("asc", "desc"):
                terms.append(f"-{name}" if direction.lower() == "desc" else name)
            case _:
                message = ErrorMessage(
                    "an order_by term must have the form balance, -balance or balance desc, not {value}",
                    value=describe_value(term),
                )
                raise make_error("invalid_query", message)
    return terms


def is_unique_match(model: dict[str, Any], match: Container[str]) -> bool:
    """Return whether the fields in ``match`` determine the record id, so that the query needs no index."""
    return model["key"] in match or ("id" in match and "id" not in model["fields"])


def format_record(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: stored[name] for name in ("id", "model", "fields", "created_at", "updated_at")}


def _get_model(models: Models, name: object) -> dict[str, Any]:
    if type(name) is not str or name not in models:
        raise make_error("unknown_model", f"the catalog has no model {describe_value(name)}", 404)
    return models[name]


def _make_not_found_error(identifier: str) -> Exception:
    return make_error("record_not_found", f"there is no record {describe_value(identifier)}", 404)


validate_adjustment_amount = define_function("records.amount")(validate_amount)


@define_function("records.identifier")
def validate_record_id(identifier: object) -> str:
    return validate_identifier(identifier, "record", "record_not_found")


@define_function("records.model_of")
def get_model_by_record_id(models: Models, identifier: str) -> dict[str, Any]:
    name = identifier.partition(":")[0]
    if name not in models:
        raise _make_not_found_error(identifier)
    return models[name] | {"name": name}


@define_function("records.creation")
def build_create_request(models: Models, name: str, fields: Any, uuid: str) -> dict[str, Any]:
    model = _get_model(models, name)
    fields = shapes.require_object(fields, f"the fields of a {name}")
    if key := model["key"]:
        value = shapes.validate_field_value(model["fields"][key], fields.get(key), key, f"a {name}")
        uuid = validate_name(value, f'"{key}" of a {name}')
    return {"action": "create", "id": f"{name}:{uuid}", "fields": fields}


@define_function("records.query")
def plan_query(models: Models, name: str, match: Any, order_by: object) -> dict[str, Any]:
    model = _get_model(models, name)
    shape = indexes.BUILT_IN_FIELDS | model["fields"]
    subject = f"a {name}"
    match = {
        field: shapes.coerce_field_value(shapes.get_field(shape, field, subject), value, field, subject)
        for field, value in shapes.require_object(match, "match").items()
    }
    for field, value in match.items():
        if type(value) in (dict, list):
            raise make_error(
                "invalid_query",
                ErrorMessage(
                    '"{field}" in match must be a scalar, not a {value}',
                    field=field,
                    value=describe_value(value),
                ),
            )
    order = parse_order_terms(order_by)
    for term in order:
        shapes.get_field(shape, term.removeprefix("-"), subject)
    if is_unique_match(model, match):
        identifier = f"{name}:{match[model['key']]}" if model["key"] in match else match["id"]
        # Replace an invalid id with the empty name "<model>:", which matches no record.
        is_valid_id = (
            type(identifier) is str and identifier.startswith(f"{name}:") and len(identifier.encode()) <= 512
        )
        return {"id": identifier if is_valid_id else f"{name}:", "model": name, "match": match}
    index = indexes.build_index_name(match, order)
    return {
        "id": None,
        "model": name,
        "match": match,
        "index": index,
        "prefix": indexes.build_entry_prefix(name, index, [match[field] for field in sorted(match)]),
        "unordered": not order,
    }


@define_function("records.bounded")
def apply_limit(query: dict[str, Any], limit: object, required: object, expect_one: object) -> dict[str, Any]:
    if limit is not None and not (is_number(limit) and limit == int(limit) and 1 <= limit <= MAX_RESULTS):
        message = ErrorMessage(
            "limit must be an integer from 1 to {limit:,}, not {value}",
            limit=MAX_RESULTS,
            value=describe_value(limit),
        )
        raise make_error("invalid_query", message)
    if type(required) is not bool or type(expect_one) is not bool:
        raise make_error(
            "invalid_query",
            ErrorMessage(
                "required and expect_one must be booleans, not {required} and {expect_one}",
                required=describe_value(required),
                expect_one=describe_value(expect_one),
            ),
        )
    fetch = 2 if expect_one else MAX_RESULTS + 1 if limit is None else int(limit)
    return query | {"fetch": fetch, "required": required, "expect_one": expect_one}


@define_function("records.for_shards")
def build_shard_query(query: dict[str, Any]) -> dict[str, Any]:
    return {name: query[name] for name in ("model", "index", "prefix", "fetch")}


@define_function("records.counted")
def check_result_count(results: list[str], query: dict[str, Any]) -> list[str]:
    if not results and query["required"]:
        raise make_error(
            "record_not_found",
            ErrorMessage(
                "no {query}: required is true, so the query must match at least 1 record",
                query=_describe_query(query),
            ),
            404,
        )
    if len(results) > 1 and query["expect_one"]:
        raise make_error(
            "record_ambiguous",
            ErrorMessage(
                "more than one {query}: expect_one is true, so the query must match at most 1 record",
                query=_describe_query(query),
            ),
            409,
        )
    if len(results) > MAX_RESULTS:
        raise make_error(
            "too_many_records",
            ErrorMessage(
                'more than {limit:,} records match: set limit in the query of the model "{model}"',
                limit=MAX_RESULTS,
                model=query["model"],
            ),
        )
    return results


def _describe_query(query: dict[str, Any]) -> str:
    terms = " and ".join(f"{name} {describe_value(value)}" for name, value in query["match"].items())
    return f"{query['model']} has {terms}" if terms else f"{query['model']} exists"


@define_function("records.keeping")
def update_model_state(
    model_state: dict[str, Any], required_indexes: list[str], action: str | None
) -> dict[str, Any]:
    """Add missing indexes and count creations. An index maps to its build cursor, or to null once complete."""
    if missing := [index for index in required_indexes if index not in model_state["indexes"]]:
        if len(model_state["indexes"]) + len(missing) > MAX_INDEXES:
            message = ErrorMessage(
                "a model can have at most {limit} indexes, one for each combination of match and order_by "
                "fields: it has {count}, and needs {missing_count} more",
                limit=MAX_INDEXES,
                count=len(model_state["indexes"]),
                missing_count=len(missing),
            )
            raise make_error("too_many_indexes", message)
        model_state = model_state | {
            "indexes": model_state["indexes"]
            | dict.fromkeys(missing, "" if model_state["sequence"] else None)
        }
    return model_state | {"sequence": model_state["sequence"] + 1} if action == "create" else model_state


@define_function("records.written")
def compute_write(
    model: dict[str, Any],
    model_state: dict[str, Any],
    before: dict[str, Any] | None,
    request: dict[str, Any],
    now_ms: int,
) -> dict[str, Any] | None:
    """Return the new record, the index entries to remove and add, and the reply; None if the match is stale."""
    action = request["action"]
    identifier = request["id"]
    subject = f"a {model['name']}"
    now = Timestamp.from_millis(now_ms)
    answer = None
    if action == "create":
        if before is not None:
            raise make_error("record_exists", f"the record {describe_value(identifier)} exists already", 409)
        after = {
            "id": identifier,
            "model": model["name"],
            "fields": shapes.validate_all_fields(model["fields"], request["fields"], subject),
            "created_at": now,
            "updated_at": now,
            "sequence": model_state["sequence"],
        }
    else:
        if action == "update":
            if before is None:
                raise _make_not_found_error(identifier)
            changed = shapes.validate_partial_fields(model["fields"], request["fields"], subject)
        elif before is None or not indexes.matches_record(before, request["match"]):
            return None
        else:
            answer = _adjust_balance(
                shapes.get_field(model["fields"], request["field"], subject), before, request
            )
            changed = shapes.validate_partial_fields(
                model["fields"], {request["field"]: answer["balance"]}, subject
            )
        if (key := model["key"]) in changed and changed[key] != before["fields"].get(key):
            raise make_error(
                "invalid_field",
                ErrorMessage(
                    '"{key}" is the key field of {subject}, and is immutable: cannot change {current} to '
                    "{value}",
                    key=key,
                    subject=subject,
                    current=describe_value(before["fields"].get(key)),
                    value=describe_value(changed[key]),
                ),
            )
        after = before | {"fields": before["fields"] | changed, "updated_at": now}
    old = [indexes.build_entry_name(index, before) for index in model_state["indexes"]] if before else []
    new = [indexes.build_entry_name(index, after) for index in model_state["indexes"]]
    return {
        "record": after,
        "old": [entry for entry in old if entry not in new],
        "new": [entry for entry in new if entry not in old],
        "answer": answer,
    }


def _adjust_balance(field: dict[str, Any], before: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    name = request["field"]
    amount = request["amount"]
    balance = before["fields"].get(name, field.get("default"))
    floor = field.get("min", 0)
    subject = f'"{name}" of {describe_value(before["id"])}'
    if not is_number(balance):
        raise make_error(
            "invalid_field",
            ErrorMessage(
                "the balance {subject} must be a number, not {value}",
                subject=subject,
                value=describe_value(balance),
            ),
        )
    if request["action"] == "restore":
        new_balance = add_amounts(balance, amount)
        if "max" in field and new_balance > field["max"]:
            raise make_error(
                "balance_above_max",
                ErrorMessage(
                    "{subject} would be {balance}, which exceeds its max ({limit})",
                    subject=subject,
                    balance=new_balance,
                    limit=field["max"],
                ),
                409,
            )
    else:
        if amount is None and (amount := add_amounts(balance, -floor)) <= 0:
            raise make_error(
                "insufficient_balance",
                ErrorMessage(
                    "{subject} is {balance}, which is not above its min ({minimum})",
                    subject=subject,
                    balance=balance,
                    minimum=floor,
                ),
                409,
            )
        if (new_balance := add_amounts(balance, -amount)) < floor:
            raise make_error(
                "insufficient_balance",
                ErrorMessage(
                    "{subject} is {balance}, so deducting {amount} would put it below its min ({minimum})",
                    subject=subject,
                    balance=balance,
                    amount=amount,
                    minimum=floor,
                ),
                409,
            )
    return {"record_id": before["id"], "amount": amount, "balance": new_balance}


@define_function("records.adjusted")
def require_adjustment(answer: dict[str, Any] | None, identifier: str) -> dict[str, Any]:
    if answer is None:
        raise make_error(
            "record_not_found", f"there is no record {describe_value(identifier)} that matches", 404
        )
    return answer


@define_function("records.flat")
def flatten_record(stored: dict[str, Any] | None, match: dict[str, Any]) -> dict[str, Any] | None:
    if stored is None or not indexes.matches_record(stored, match):
        return None
    return {**{name: stored[name] for name in indexes.BUILT_IN_FIELDS}, **stored["fields"]}


@define_function("records.of")
def build_record_prefix(model: str) -> str:
    return f"{RECORDS}{model}:"


@define_function("records.cursor_after")
def get_next_cursor(results: list[dict[str, Any]]) -> str | None:
    return results[-1]["part"] if len(results) == INDEX_BUILD_BATCH_SIZE else None


@define_function("records.entries")
def build_entry_names(index: str, results: list[dict[str, Any]]) -> list[str]:
    return [indexes.build_entry_name(index, row["fields"]) for row in results]


@define_function("records.parts")
def get_part_names(results: list[dict[str, Any]]) -> list[str]:
    return [row["part"] for row in results]


@define_function("records.merged")
def merge_shard_results(answers: list[list[str]], limit: int) -> list[str]:
    return [indexes.extract_record_id(entry) for entry in islice(merge(*answers), limit)]
