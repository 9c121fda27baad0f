"""Lowers the steps that operate on records, balances and vouchers."""

from __future__ import annotations

from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import Map, strip_locations
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Lookup, MapOf, Name, make_select
from streamflow.findings import Location, suggest_name
from streamflow.languages.process.step import Step, StepConfigError
from streamflow.program import ops
from streamflow.program.library import indexes, records
from streamflow.program.library.amounts import validate_amount
from streamflow.program.library.builders import NULL, is_null

_FOUND = Name("#found")


def lower_create_record(step: Step) -> list[ops.Op]:
    model = _get_model_key(step)
    _check_keys(step, model, "fields")
    body, identifier = records.build_create_ops(
        step.scope.catalog.models, model, step.get_value("fields", {})
    )
    return [*body, *step.store_result(identifier)]


def lower_update_record(step: Step) -> list[ops.Op]:
    _check_keys(step, _get_model_key(step) if "model_key" in step else _infer_model_key(step), "fields")
    return records.build_update_ops(
        step.get_identifier("record_id", "record_var", "record_id"), step.require_value("fields")
    )


def lower_find_record(step: Step) -> list[ops.Op]:
    query = _build_query(step, _get_model_key(step), step.get_value("match", {}))
    limit = step.get_value("limit", None if "result_ids_var" in step else 1)
    body, record_ids = records.build_find_ops(
        query, limit, step.get_value("required", False), step.get_value("expect_one", False)
    )
    body += [
        ops.Assign(_FOUND.name, Lookup(record_ids, (Literal(0),), NULL)),
        *step.store_result(record_ids, "result_ids_var"),
    ]
    body += step.store_result(_FOUND)
    if "result_fields_var" in step:
        read_ops, fields = records.build_read_ops(_FOUND)
        not_found_label = step.create_label()
        body += [
            *step.store_result(NULL, "result_fields_var"),
            ops.Branch(is_null(_FOUND), not_found_label),
            *read_ops,
        ]
        body += [*step.store_result(fields, "result_fields_var"), ops.Label(not_found_label)]
    return body


def lower_record_balance(step: Step) -> list[ops.Op]:
    if step.select_field("match", "record_id", "record_var") == "match":
        model = _get_model_key(step)
        query = _build_query(step, model, step.get_value("match"))
    else:
        model = _get_model_key(step) if "model_key" in step else _infer_model_key(step)
        query = records.build_id_query(step.get_identifier("record_id", "record_var", "record_id"))
    return _build_balance_adjustment(step, model, query, step.require_number("amount", validate_amount))


def lower_redeem_voucher(step: Step) -> list[ops.Op]:
    model = _get_model_key(step, "voucher")
    amount = step.require_number("amount", validate_amount) if "amount" in step else None
    return _build_balance_adjustment(step, model, _build_voucher_query(step, model), amount)


def lower_restore_voucher(step: Step) -> list[ops.Op]:
    """Lower ``restore_voucher``. An omitted code or amount defaults to the result of ``redeem_voucher``."""
    model = _get_model_key(step, "voucher")
    redeemed = make_select("variables", step.get_static_name("voucher_var", "voucher"))
    has_selector = "code" in step or "match" in step
    query = (
        _build_voucher_query(step, model)
        if has_selector
        else records.build_id_query(make_select(redeemed, "record_id"))
    )
    amount = (
        step.require_number("amount", validate_amount)
        if "amount" in step
        else make_select(redeemed, "amount")
    )
    return _build_balance_adjustment(step, model, query, amount)


def _build_voucher_query(step: Step, model: Expr) -> Expr:
    if step.select_field("code", "match") == "match":
        return _build_query(step, model, step.get_value("match"))
    field = step.get_static_name("code_field", "code")
    _check_field(step, model, "code_field", field, step.fields.get_location("code_field"))
    return _build_query(step, model, MapOf(((Literal(field), step.get_value("code")),)))


def _build_balance_adjustment(step: Step, model: Expr, query: Expr, amount: Expr | None) -> list[ops.Op]:
    field = step.get_value("balance_field", "balance")
    if isinstance(field, Literal):
        _check_balance(step, model, field.value)
    body, result = records.build_adjust_ops(
        query, field, amount, consume=not step.node.type.startswith("restore")
    )
    return [*body, *step.store_result(result)]


def _check_balance(step: Step, model: Expr, field: Any) -> None:
    """Check that ``model`` declares the balance ``field``. For a templated ``model``, any model may."""
    declared = _get_declared_model(step, model)
    location = step.fields.get_location("balance_field")
    field_names = {
        name
        for candidate in ([declared] if declared else step.scope.catalog.models.values())
        for name in candidate["fields"]
    }
    if isinstance(model, Literal) and declared:
        message = f'the model {model.value} has no field "{field}"'
    else:
        message = f'no model has a field "{field}"'
    if field_names and not (isinstance(field, str) and field in field_names):
        default = None if "balance_field" in step else "name the balance with balance_field"
        hint = "; ".join(filter(None, (default, suggest_name(field, field_names))))
        step.report_unknown_reference(
            "binding.unknown_field", "balance_field", location, message, hint or None
        )


def _get_model_key(step: Step, default: str | None = None) -> Expr:
    key = step.get_value("model_key", default) if default else step.require_value("model_key")
    if isinstance(key, Literal):
        step.require_catalog_key("model_key", key.value, step.scope.catalog.models, "model")
    return key


def _infer_model_key(step: Step) -> Expr:
    """Return the model key that all steps writing ``record_var`` share, or null if there is no single one."""
    name = None if "record_id" in step else step.get_static_name("record_var", "record_id")
    models = {str(node.fields.get("model_key")) for node in step.scope.nodes if node.result_variable == name}
    return Literal(models.pop()) if name and len(models) == 1 else NULL


def _get_declared_model(step: Step, model: Expr) -> dict[str, Any] | None:
    return step.scope.catalog.models.get(model.value) if isinstance(model, Literal) else None


def _build_query(step: Step, model: Expr, match: Expr) -> Expr:
    """Build a record query. If its keys are constants, declare its index on the model."""
    order_by = step.get_value("order_by")
    order = (
        step.run_validator("order_by", records.parse_order_terms, order_by.value)
        if isinstance(order_by, Literal)
        else None
    )
    for term in order or ():
        _check_field(step, model, "order_by", term.removeprefix("-"), step.fields.get_location("order_by"))
    _check_keys(step, model, "match")
    declared = _get_declared_model(step, model)
    matched = _get_constant_keys(match)
    if (
        declared
        and order is not None
        and matched is not None
        and not records.is_unique_match(declared, matched)
    ):
        declared["indexes"] = sorted({*declared["indexes"], indexes.build_index_name(matched, order)})
    return records.build_query(step.scope.catalog.models, model, match, order_by)


def _get_constant_keys(match: Expr) -> list[str] | None:
    if isinstance(match, Literal):
        return list(match.value) if isinstance(match.value, dict) else None
    if not isinstance(match, MapOf) or match.optional:
        return None
    keys = [str(key.value) for key, _ in match.entries if isinstance(key, Literal)]
    return keys if len(keys) == len(match.entries) else None


def _check_keys(step: Step, model: Expr, name: str) -> None:
    field_values = step.fields.get(name)
    if isinstance(field_values, Map):
        for field in field_values:
            if "{{" not in field:
                _check_field(step, model, name, field, field_values.get_key_location(field))
    elif field_values is not None and isinstance(step.get_value(name), Literal):
        raise StepConfigError(
            step.fields.get_location(name),
            ErrorMessage(
                "the field {field} must be an object, not {value}",
                field=step.node.source_names[name],
                value=describe_value(strip_locations(field_values)),
            ),
        )


def _check_field(step: Step, model: Expr, name: str, field: Any, location: Location) -> None:
    if (declared := _get_declared_model(step, model)) and isinstance(model, Literal):
        field_names = [
            *declared["fields"],
            *(indexes.BUILT_IN_FIELDS if name in ("match", "order_by") else ()),
        ]
        if field not in field_names:
            message = f'the model {model.value} has no field "{field}"'
            step.report_unknown_reference(
                "binding.unknown_field", name, location, message, suggest_name(field, field_names)
            )
