"""The keys and enumerated values that each section of a package accepts.

The readers validate against these tables, and the editor schemas are built from them. Every section also accepts
``description`` and keys that begin with ``_``.
"""

from __future__ import annotations

# package.yaml
PACKAGE = (
    *("name", "version", "author", "platform_version", "keywords", "license", "repository"),
    *("flows", "connect"),
)
CHILD_FLOW = ("id", "flow", "mode")
CONNECTION_ENDPOINTS = ("from", "to")
CONNECTION = (*CONNECTION_ENDPOINTS, "adapter")
FLOW_MODES = ("static", "template", "singleton")

# schema.yaml
SCHEMA = (
    *("name", "mode", "entity", "instance", "instance_variables", "auto_emit_on_create", "pins"),
    *("initial_state", "states", "terminal_states", "stages", "loops", "required_agents", "tool_surface"),
)
AUTO_EMIT = ("event",)
STAGE = ("initial", "terminal", "timers", "gate")
STAGE_TIMER = ("id", "after", "emit", "advances_to")
LOOP = ("revision_field", "max_attempts", "escape")
LOOP_ESCAPE = ("advances_to", "emit")
PINS = ("inputs", "outputs")
INPUTS = ("events", "reads")
OUTPUTS = ("events", "writes")
INPUT_PIN = ("name", "event", "source", "resolution", "carries")
OUTPUT_PIN = ("name", "event", "sink", "key", "carries")
CARRIED_FIELD = ("from", "type", "optional", "convert")
RESOLUTION = ("mode", "aggregation", "window", "dedup_by", "singleton", "replies_to", "correlation_key")
PIN_SOURCES = ("external", "harness")
RESOLUTION_MODES = ("create", "select", "select-or-create", "fan-in", "reply")

# types.yaml, events.yaml and entities.yaml
TYPES = ("types", "enums", "scalars")
ENUM = ("values", "default")
INLINE_ENUM = ("enum", "default")
FIELD = (
    *("type", "pattern", "length", "range", "initial"),
    *("immutable", "indexed", "materialize_from", "project"),
)
BOUNDS = ("min", "max")
EVENT_OPTIONS = ("required", "swarm")
EVENT_METADATA = ("source", "producer", "consumer", "status", "note")

# nodes.yaml: nodes and timers
NODE = (
    *("id", "execution_type", "event_handlers", "subscribes_to", "produces", "timers", "permissions"),
    *("state_schema", "state_table", "gate_state"),
)
TIMER = ("id", "event", "delay", "start_on", "cancel_on", "recurring", "owner")
EXECUTION_TYPES = ("system_node",)

# nodes.yaml: effects
ACTION_ARGUMENTS = ("template", "instance_id_from", "config_from", "evidence_target")
ACTION = ("id", *ACTION_ARGUMENTS, "mailbox", "artifact_repo")
ACTION_NAMES = ("create_flow_instance", "record_evidence")
OUTCOME = ("advances_to", "data_accumulation", "emit")
EFFECTS = (*OUTCOME, "sets_gate", "fan_out", "compute", "action", "activity", *ACTION_ARGUMENTS)
EMIT = ("event", "fields", "from", "target", "broadcast")
EMIT_TARGET = ("flow", "instance_id", "match", "allow_fanout")
EMIT_TARGET_NAMES = ("sender",)
EMIT_SOURCES = ("payload", "entity")
FAN_OUT = ("items_from", "as", "identity", "max_items", "emit", "target")
SETS_GATE = ("name",)
DATA_ACCUMULATION = ("writes", "source_event")
WRITE = ("source_field", "target_field", "target_path", "value", "expression")
CONTAINER_WRITE = ("op", "target", "target_field", "key", "index", "value", "expression")
COMPUTE = ("operation", "keys", "params", "tiers", "store_as")
AGGREGATION_KEYS = ("dimension_key", "score_keys", "numeric_keys")
TIER = ("dimensions", "weight")

# nodes.yaml: handlers
ACQUISITIONS = ("create_entity", "select_entity", "select_or_create_entity")
HANDLER = (
    *EFFECTS,
    *ACQUISITIONS,
    *("query", "clear_gates", "guard", "join", "accumulate", "filter", "group_by", "reduce", "count"),
    *("on_complete", "rules", "on_success", "clear", "loop", "from", "dedup_by"),
)
SELECTOR = ("by",)
GUARD_CHECK = ("id", "check")
GUARD = (*GUARD_CHECK, "checks", "on_fail")
ON_FAIL = ("escalate",)
ON_FAIL_ACTIONS = ("reject", "discard", "kill")
ON_SUCCESS = ("emit",)
CLEAR = ("targets",)
LOOP_OPERATIONS = ("start", "admit", "repeat", "close")
LOOP_STEP = ("from", *LOOP_OPERATIONS)
COMPLETION = (
    "expected_from",
    "completion",
    "threshold",
    "timeout",
    "timeout_ms",
    "on_complete",
    "on_timeout",
)
"""An ``accumulate`` step that has any of these keys waits for completion."""
ACCUMULATE = ("into", "from", "window", "dedup_by", *COMPLETION)
JOIN = ("id", "stage", "members", "window", "output", "complete_when", "remaining", "on_complete", "timeout")
JOIN_KEY = ("from", "by")
JOIN_TIMEOUT = ("after", *OUTCOME)

# nodes.yaml: list steps
QUERY = ("entities", "source", "filter", "group_by", "count", "select", "store_as")
FILTER = ("items_from", "source", "store_as", "condition", "predicate")
GROUP_BY = ("items_from", "source", "store_as", "key")
COUNT = ("items_from", "source", "store_as", "condition")
REDUCE = ("items_from", "source", *COMPUTE)

# nodes.yaml: rules
RULE_CONDITIONS = ("condition", "when", "case", "range")
UNSUPPORTED_RULE_TYPES = ("validate", "compute_module")
RULE = ("id", *RULE_CONDITIONS, "else", "default", *UNSUPPORTED_RULE_TYPES, *EFFECTS)
CASE = ("selector", "selectors", "equals")
RANGE = ("value", "gt", "gte", "lt", "lte", "monotonicity")
LOOKUP_RULE = ("id", "lookup")
LOOKUP = ("on", "entries", "into", "default")
LOOKUP_ENTRY = ("key", "value")

UNSUPPORTED = ("activity", "gate", "mailbox", "artifact_repo", *UNSUPPORTED_RULE_TYPES)
"""Keys that the readers recognize only to report a specific error. The editor schemas omit them."""
