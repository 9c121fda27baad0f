"""Checks at run time that a node's outputs have the types that its ports declare."""

from __future__ import annotations

from streamflow._core.values.values import EvalError, get_type_name
from streamflow._core.vm.compiled_program import coerce_integral_float
from streamflow.activities.secrets import is_secret
from streamflow.expressions.functions import register_function
from streamflow.languages.harness.document import Node, matches_port_type


def get_checked_output_types(node: Node) -> dict[str, str]:
    """Return the types of the outputs that come from outside the document, which `verify` cannot check."""
    wait = node.element.find_child("wait")
    if not (node.calls_activity or node.type == "source" or (wait and wait["event"])):
        return {}
    return {name: port["type"] for name, port in node.outputs.items() if port["type"] and not port["value"]}


def _check_output_types(outputs: object, types: dict[str, str], node: str) -> object:
    """Return `outputs`, with integral doubles converted for integer ports. Raise HX-4106 on a type mismatch."""
    if not isinstance(outputs, dict):
        return outputs
    for name, port_type in types.items():
        if port_type == "integer" and type(outputs.get(name)) is float:
            outputs = outputs | {name: coerce_integral_float(outputs[name])}
        if (value := outputs.get(name)) is not None and not (
            matches_port_type(value, port_type) or is_secret(value)
        ):
            message = f'the output "{name}" of "{node}" must be of the type {port_type}'
            raise EvalError(f"{message}, not {get_type_name(value)}", code="HX-4106")
    return outputs


register_function("harness.checked", _check_output_types)
