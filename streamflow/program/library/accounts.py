"""Accounts with limits, and reservations against them.

A reservation is stored under the key of its account, and its id starts with the account name. The reservation
is deleted when it is committed or released.
"""

from __future__ import annotations

from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Lookup, Name, make_call, make_record, make_select
from streamflow.program import ops
from streamflow.program.library.amounts import Amount, add_amounts, validate_amount
from streamflow.program.library.builders import (
    EXISTS,
    FIELDS,
    INPUT,
    KEY,
    NULL,
    RUN,
    Host,
    OpsWithResult,
    define_function,
    generate_id,
    is_null,
    make_error,
    prepend_prefix,
    select_input,
    validate_identifier,
    validate_name,
)
from streamflow.program.model import EntityKind, Flow, Program

ACCOUNTS = "account/"
RESERVATIONS = "reservation/"
RELEASED = "reservation.released"

_ACCOUNT = "#account"
_RESERVATION = "#reservation"
_RESERVE = "#accounts.reserve"
_SETTLE = "#accounts.settle"
_RELEASE_ON_UNDO = "#accounts.give_back"
_REQUEST = Name("#request")
_ANSWER = Name("#answer")
_RETURNED = Name("#returned")


def build_reserve_ops(account: Expr, amount: Expr, unit: Expr, limit: Expr, done_label: str) -> OpsWithResult:
    """Return the operations and an expression for the reservation id. ``done_label`` must be an unused label."""
    identifier = make_select(_REQUEST, "reservation_id")
    operations = [
        ops.Assign(_REQUEST.name, _build_request(account, amount, unit, limit, generate_id(), KEY, RUN)),
        # Push the undo first, so that a run cancelled while it awaits the reply also releases the reservation.
        ops.PushUndo(_RELEASE_ON_UNDO, identifier),
        ops.Ask(_RESERVE, _REQUEST, _get_owner_key(identifier), _ANSWER.name),
        ops.Branch(is_null(_ANSWER), done_label),
        ops.Raise(_ANSWER),
        ops.Label(done_label),
    ]
    return OpsWithResult(operations, identifier)


def build_commit_ops(reservation: Expr, amount: Expr | None, *, close: bool) -> list[ops.Op]:
    """Commit ``amount``, or the full held amount if it is None. With ``close``, release the remainder."""
    settled = _build_settle_ops(
        reservation, NULL if amount is None else _validate_amount(amount), close=close
    )
    if close and amount is not None:
        has_released = make_call("_>_", make_select(_ANSWER, "released"), Literal(0))
        settled.append(ops.Assign(_RETURNED.name, has_released, (make_select(_ANSWER, "reservation_id"),)))
    return settled


def build_release_ops(reservation: Expr, done_label: str) -> list[ops.Op]:
    """Release the held amount. The step is skipped if this run's commit already released the remainder."""
    checked = _validate_reservation_id(reservation)
    return [
        ops.Branch(Lookup(_RETURNED, (checked,), Literal(False)), done_label),
        *_build_settle_ops(reservation, Literal(0), close=True),
        ops.Label(done_label),
        ops.Assign(_RETURNED.name, make_call("@absent"), (checked,)),
    ]


def _build_settle_ops(reservation: Expr, amount: Expr, *, close: bool, required: bool = True) -> list[ops.Op]:
    request = {
        "reservation_id": _validate_reservation_id(reservation),
        "amount": amount,
        "close": Literal(close),
        "required": Literal(required),
    }
    return [ops.Ask(_SETTLE, make_record(request), _get_owner_key(reservation), _ANSWER.name)]


def build_program() -> Program:
    reservation = prepend_prefix(RESERVATIONS, select_input("reservation_id"))
    moved = Name("moved")
    reserve_ops = [
        ops.Use(_ACCOUNT, prepend_prefix(ACCOUNTS, select_input("account")), shard_wide=True),
        ops.Branch(EXISTS, "open"),
        ops.Assign("$fields", _create_account(INPUT)),
        ops.Label("open"),
        # The error is returned instead of raised, so that a new account is created even if the request fails.
        ops.Assign("refusal", _check_reservation(FIELDS, INPUT)),
        ops.Branch(is_null(Name("refusal")), "hold"),
        ops.End(Name("refusal")),
        ops.Label("hold"),
        ops.Assign("$fields", _update_totals(FIELDS, select_input("amount"), Literal(0), Literal(0))),
        ops.Use(_RESERVATION, reservation, shard_wide=True),
        ops.Assign(
            "$fields",
            make_record(
                {name: select_input(name) for name in ("reservation_id", "account", "key", "run")}
                | {"held": select_input("amount"), "committed": Literal(0)}
            ),
        ),
    ]
    amounts = (Literal(0), make_select(moved, "committed"), make_select(moved, "released"))
    settle_ops = [
        ops.Use(_RESERVATION, reservation, create=False, shard_wide=True),
        ops.Branch(EXISTS, "found"),
        ops.End(_handle_missing_reservation(INPUT)),
        ops.Label("found"),
        ops.Assign(moved.name, _compute_settlement(FIELDS, INPUT)),
        ops.Branch(select_input("close"), "close"),
        ops.Assign("$fields", _update_totals(FIELDS, *amounts)),
        ops.Jump("account"),
        ops.Label("close"),
        ops.Drop(),
        ops.Label("account"),
        ops.Use(_ACCOUNT, prepend_prefix(ACCOUNTS, make_select(moved, "account")), shard_wide=True),
        ops.Assign("$fields", _update_totals(FIELDS, *amounts)),
        ops.End(moved),
    ]
    notice = make_record(
        {name: make_select(_ANSWER, name) for name in ("reservation_id", "account")}
        | {"amount": make_select(_ANSWER, "released"), "run": RUN}
    )
    undo_ops = [
        ops.Step("release"),
        *_build_settle_ops(INPUT, Literal(0), close=True, required=False),
        ops.Branch(is_null(_ANSWER), "done"),
        ops.Emit(RELEASED, notice),
        ops.Label("done"),
    ]
    return Program(
        flows=[
            Flow(_RESERVE, reserve_ops, atomic=True),
            Flow(_SETTLE, settle_ops, atomic=True),
            Flow(_RELEASE_ON_UNDO, undo_ops, announces=False),
        ],
        entities={_ACCOUNT: EntityKind(), _RESERVATION: EntityKind()},
    )


def add_available_amount(account: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of ``account`` with the computed ``available`` amount, for listings."""
    return account | {"available": _compute_available(account)}


def _compute_available(account: dict[str, Any]) -> Amount | None:
    limit = account["limit"]
    return None if limit is None else add_amounts(add_amounts(limit, -account["held"]), -account["committed"])


_validate_amount = define_function("accounts.amount")(validate_amount)


@define_function("accounts.reservation")
def _validate_reservation_id(identifier: object) -> str:
    return validate_identifier(identifier, "reservation", "reservation_not_found")


@define_function("accounts.owner")
def _get_owner_key(identifier: object) -> str:
    return (
        "account:"
        + validate_identifier(identifier, "reservation", "reservation_not_found").rpartition(":")[0]
    )


@define_function("accounts.request")
def _build_request(
    account: object, amount: object, unit: object, limit: object, uuid: str, key: str, run: str
) -> dict[str, Any]:
    name = validate_name(account, "the account")
    if (amount := validate_amount(amount)) == 0:
        raise make_error(
            "invalid_amount",
            ErrorMessage("the amount to reserve must be above 0, not {amount}", amount=amount),
        )
    return {
        "reservation_id": f"{name}:{uuid}",
        "account": name,
        "amount": amount,
        "unit": None if unit is None else validate_name(unit, "the unit"),
        "limit": None if limit is None else validate_amount(limit, "the limit"),
        "key": key,
        "run": run,
    }


@define_function("accounts.opened")
def _create_account(request: dict[str, Any]) -> dict[str, Any]:
    return {name: request[name] for name in ("account", "unit", "limit")} | {"held": 0, "committed": 0}


@define_function("accounts.objection", host=True)
def _check_reservation(host: Host, account: dict[str, Any], request: dict[str, Any]) -> dict[str, Any] | None:
    name = account["account"]
    if request["unit"] != account["unit"] and None not in (request["unit"], account["unit"]):
        message: str = ErrorMessage(
            'the account "{name}" has the unit {expected}, but the request has {actual}',
            name=name,
            expected=account["unit"],
            actual=request["unit"],
        )
        return {"code": "unit_mismatch", "message": host.render_message(message), "status": 409}
    available = _compute_available(account)
    if available is not None and request["amount"] > available:
        message = f'the account "{name}" has {available} available, less than {request["amount"]}'
        return {"code": "insufficient_funds", "message": message, "status": 409}
    return None


@define_function("accounts.moved")
def _update_totals(
    totals: dict[str, Any], reserved: Amount, committed: Amount, released: Amount
) -> dict[str, Any]:
    if reserved:
        return totals | {"held": add_amounts(totals["held"], reserved)}
    held = add_amounts(totals["held"], -add_amounts(committed, released))
    return totals | {"held": held, "committed": add_amounts(totals["committed"], committed)}


@define_function("accounts.settlement")
def _compute_settlement(reservation: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    held = reservation["held"]
    amount = held if request["amount"] is None else request["amount"]
    if amount > held:
        raise make_error(
            "exceeds_hold",
            ErrorMessage("the amount {amount} exceeds the reserved amount, {held}", held=held, amount=amount),
            409,
        )
    return {
        "reservation_id": reservation["reservation_id"],
        "account": reservation["account"],
        "committed": amount,
        "released": add_amounts(held, -amount) if request["close"] else 0,
    }


@define_function("accounts.missing")
def _handle_missing_reservation(request: dict[str, Any]) -> None:
    if request["required"]:
        message = f"there is no open reservation {describe_value(request['reservation_id'])}"
        raise make_error("reservation_not_found", message, 404)
