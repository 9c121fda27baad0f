"""The exit tests of the four loop kinds, and the outputs of a loop node."""

from __future__ import annotations

from streamflow.expressions.tree import (
    Comprehension,
    Expr,
    Literal,
    Name,
    make_call,
    make_record,
    substitute_names,
)
from streamflow.languages.graph.expressions import build_raise
from streamflow.languages.graph.loops import LoopBuilder
from streamflow.languages.harness.document import Node
from streamflow.languages.harness.expressions import build_condition
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.references import build_field_lookup, get_loop_variable
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder


def add_exit_test(builder: OperationBuilder, element: Element, loop: LoopBuilder, exit_label: str) -> None:
    """Add the test that precedes each iteration and jumps to `exit_label` when the loop is complete."""
    kind = element["kind"]
    limit = element["maxIterations"]
    if kind in ("forEach", "times"):
        has_more_iterations = (
            loop.has_more_items
            if kind == "forEach"
            else make_call("_<_", loop.index, Literal(element["count"]))
        )
        builder.add(ops.Branch(has_more_iterations, exit_label, when=False))
        return
    index = loop.index if kind == "while" else make_call("_-_", loop.index, Literal(1))
    loop_condition = build_condition(
        substitute_names(element["while"], {get_loop_variable(element["indexVar"]): index})
    )
    with builder.branch_if(make_call("_>_", loop.index, Literal(0)) if kind == "until" else None):
        builder.add(ops.Branch(loop_condition, exit_label, when=kind == "until"))
    with builder.branch_if(make_call("_>=_", loop.index, Literal(limit))):
        builder.add(
            build_raise(
                "HX-4104", f"the loop is not done after the {limit} iterations that maxIterations allows"
            )
        )


def build_loop_outputs(node: Node, body: Node, loop: LoopBuilder) -> Expr:
    """Build the loop node's outputs. A port named like an output of `body` lists that output per iteration."""
    ports: dict[str, Expr] = {
        "results": loop.results.value,
        "iterations": loop.index,
        "failed": loop.failure_count,
    }
    for name in body.outputs:
        ports[name] = Comprehension(
            "map", loop.results.value, ("#each",), build_field_lookup(Name("#each"), name)
        )
    return make_record({name: ports[name] for name in node.outputs if name in ports})
