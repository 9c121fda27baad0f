"""Event Script front end: lowers flows of tasks and mapping rules. See docs/eventscript.md."""

from __future__ import annotations

from streamflow.expressions.tree import Literal
from streamflow.findings import Findings, Location
from streamflow.languages.base import CompilationUnit
from streamflow.languages.eventscript import external_state, overrides, plugin_functions, resilience, rules
from streamflow.languages.eventscript.adapters import add_adapter
from streamflow.languages.eventscript.checks import check_flow, check_route
from streamflow.languages.eventscript.diagrams import build_diagram
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import FlowFile
from streamflow.languages.eventscript.kafka import bind_topics, format_not_loaded_message
from streamflow.languages.eventscript.loading import LoadedFlows, load_flows
from streamflow.languages.eventscript.options import read_options
from streamflow.languages.eventscript.properties import FILES, Properties
from streamflow.languages.eventscript.rest import read_routes
from streamflow.languages.eventscript.tasks import compile_flow
from streamflow.program.model import Flow, Program, Trigger, is_generated_name
from streamflow.program.ops import DeadLetter, Respond, Send

# `plugin_functions` and `resilience` are imported because they register expression functions.
__all__ = ["lower", "plugin_functions", "resilience"]


def lower(unit: CompilationUnit, findings: Findings) -> Program:
    """Compile the app's flows, HTTP endpoints and Kafka bindings into a ``Program``."""
    options = read_options(unit.config, findings)
    properties = Properties(unit.sources, options, findings)
    earlier_flow_ids = {
        flow.id for flow in unit.preceding_program.flows if not flow.atomic and not is_generated_name(flow.id)
    }
    environment = Environment(
        unit.sources, options, properties, unit.activities, findings, earlier_flow_ids, unit.format
    )
    loaded = load_flows(environment)
    environment.callable_flows.update(loaded.flows)
    environment.settable_properties = {
        key for flow in loaded.flows.values() for key in _find_set_config_keys(flow)
    }
    routes = read_routes(environment, set(loaded.flows))
    program = routes.program
    for flow in loaded.flows.values():
        check_flow(flow, environment)
        location = flow.fields.get_location("flow.id")
        program.flows.append(compile_flow(flow, environment, routes.endpoints_by_flow[flow.id]))
        program.triggers.append(Trigger(flow.id, flow.id, f"flow {flow.id}", location))
        program.diagrams.append(build_diagram(flow))
        if flow.state_machine:
            program.flows.append(
                external_state.build_delivery_flow(
                    flow, add_adapter(flow.state_machine, "message", location, environment)
                )
            )
    _add_skipped_flow_handlers(loaded, program)
    _add_autostart_flow(environment, program)
    binding_program = bind_topics(environment, loaded.flows, loaded.skipped)
    program.flows += [*binding_program.flows, *environment.helper_flows.values()]
    program.triggers += binding_program.triggers
    program.events |= binding_program.events
    program.activities += environment.builtin_activities.values()
    if environment.settable_properties:
        program.entities[overrides.KIND] = overrides.ENTITY
    return program


def _find_set_config_keys(flow: FlowFile) -> list[str | None]:
    """Return the property key of each ``f:setConfig`` call, or ``None`` for a key computed at run time."""
    plugins = rules.iter_nodes(tuple(task.all_rules for task in flow.tasks.values()))
    keys = [
        node.args[0]
        for node in plugins
        if isinstance(node, rules.Plugin) and node.name == "setConfig" and node.args
    ]
    return [key.text.literal if isinstance(key, rules.Constant) else None for key in keys]


def _add_skipped_flow_handlers(loaded: LoadedFlows, program: Program) -> None:
    """Add a trigger for each flow that failed to load, which dead-letters its events and replies 500."""
    for flow_id, location in loaded.skipped.items():
        error_body = {"type": "error", "status": 500, "message": f"Flow {flow_id} not found"}
        ops = [
            DeadLetter("flow_not_loaded", Literal(format_not_loaded_message(flow_id, loaded.skipped))),
            Respond(Literal(error_body), Literal(500)),
        ]
        program.flows.append(Flow(f"{flow_id}#skipped", ops, location, announces=False))
        program.triggers.append(Trigger(flow_id, f"{flow_id}#skipped", f"flow {flow_id}", location))


def _add_autostart_flow(environment: Environment, program: Program) -> None:
    """Add a boot flow that sends a start message to each route in the property ``modules.autostart``."""
    location = Location(FILES[0])
    routes = [
        route
        for route in environment.properties.get_text_list("modules.autostart")
        if check_route(route, location, environment)
    ]
    if routes:
        send_ops = [
            Send(add_adapter(route, "message", location, environment), Literal({"type": "start"}))
            for route in routes
        ]
        program.flows.append(
            Flow("eventscript#autostart", send_ops, location, announces=False, internal=True)
        )
        program.boot.append("eventscript#autostart")
