"""The format 1 wording of run-time error messages. See ``error_messages``.

Each key is a template in the source code. Its value is the template that release 0.1.0 used, which journals of
format 1 versions need in order to replay. Never change a value.
"""

FORMAT_1_TEMPLATES = {
    # Limits
    "the JSON text exceeds limits.event_bytes ({limit:,})": (
        "the JSON text is larger than the limit of {limit:,} bytes"
    ),
    "the expression exceeds limits.cost ({limit:,})": "the expression passed its cost limit",
    "{name}: the nesting depth of a value exceeds the recursion limit": (
        "{name}: a value is nested too deeply"
    ),
    "the size of {subject} exceeds limits.event_bytes ({limit:,}): the estimate is at least {size:,} bytes": (
        "{subject} must be under {limit:,} bytes"
    ),
    "the number of parallel branches in the run exceeds limits.strands ({limit:,}): it would be {count:,}": (
        "a run may do at most {limit:,} things at once"
    ),
    "the run's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes": (
        "the run is larger than {limit:,} bytes"
    ),
    "the depth of nested sub-flow calls exceeds limits.call_depth ({limit:,}): the call of {flow} has "
    "depth {depth:,}": ("sub-flows are nested more than {limit} deep"),
    "the error's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes": (
        "an error is larger than {limit:,} bytes"
    ),
    "a record for the topic {topic} exceeds limits.event_bytes ({limit:,}): it has {size:,} bytes": (
        "a record for {topic} is larger than {limit:,} bytes"
    ),
    "the result's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes, "
    "including 100 bytes reserved for the reply": ("the result is larger than {limit:,} bytes"),
    "the input of {activity} exceeds limits.run_bytes ({limit:,}): its estimated size is at least "
    "{size:,} bytes": ("the input of {activity} is larger than {limit:,} bytes"),
    "the {scope}'s size would exceed limits.{scope}_bytes ({limit:,}): the estimate is at least {size:,}"
    " bytes": ("the {scope} would be larger than {limit:,} bytes"),
    "index {index} is past the end of its list by more than limits.list_padding ({limit:,})": (
        "index {index} is more than {limit:,} past the end of its list"
    ),
    "the entity name {name} exceeds {max_bytes:,} bytes, 8 times limits.key_bytes ({limit:,})": (
        "the name {name} is longer than {max_bytes:,} bytes"
    ),
    "the entity's size would exceed limits.entity_bytes ({limit:,}): the estimate is at least {size:,} "
    "bytes": ("the entity would be larger than {limit:,} bytes"),
    "{name}: its arguments exceed limits.run_bytes ({limit:,}): their estimated size is at least "
    "{size:,} bytes": ("{name}: its arguments are larger than {limit:,} bytes"),
    "{name}: its result exceeds limits.run_bytes ({limit:,}): its estimated size is at least {size:,} "
    "bytes": ("{name}: its result is larger than {limit:,} bytes"),
    "the flow exceeds limits.cost ({limit:,}) in one turn": "the flow took {limit:,} steps without waiting",
    "the key {key} exceeds limits.key_bytes ({limit:,}): it has {size:,} bytes": (
        "the key {key} is longer than {limit:,} bytes"
    ),
    "the events and messages that one input caused exceed limits.deliveries ({limit:,}): their count is "
    "{count:,}": ("one input caused more than {limit:,} events and messages"),
    "the length of an event chain exceeds limits.chain_depth ({limit:,}): it would be {depth:,}": (
        "a chain of events is more than {limit:,} long"
    ),
    "the cost of one input exceeds {total:,}, 10 times limits.cost ({limit:,})": (
        "one input caused more than {total:,} steps"
    ),
    "the data of {event} exceeds limits.event_bytes ({limit:,})": (
        "the data of {event} is larger than {limit:,} bytes"
    ),
    "the message's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes": (
        "a message is larger than {limit:,} bytes"
    ),
    "the response's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes": (
        "the response is larger than {limit:,} bytes"
    ),
    "the key has {size:,} bytes, which exceeds limits.key_bytes ({limit:,})": (
        "the key is longer than {limit:,} bytes"
    ),
    "the data has {size:,} bytes, which exceeds limits.event_bytes ({limit:,})": (
        "the data is larger than {limit:,} bytes"
    ),
    "the event id has {size:,} bytes, which exceeds limits.key_bytes ({limit:,})": (
        "the id is longer than {limit:,} bytes"
    ),
    "the key has {count:,} open runs, and limits.runs_per_key is {limit:,}": (
        "the key has {count:,} runs already"
    ),
    "no run of this key accepts {event} with this data, or can buffer it within limits.early_events "
    "({max_events:,}) and limits.run_bytes ({max_bytes:,})": (
        "no run on this key waits for {event} with such data, or has room to keep it"
    ),
    # The engine
    "no flow of this app handles the event type {event}": "no flow of this app takes {event}",
    "duplicate event id {event_id}: the key has already processed an event with this id": (
        "an event with this id has been applied"
    ),
    "the journal has no recorded result for this call of {name}": (
        "the journal has no answer for this call of {name}"
    ),
    "status must be an integer, not {value}": "a status must be a whole number, not {value}",
    "timed out waiting for {awaited}": "nothing came in time",
    "partition must be an integer from 0 to 2,147,483,647, not {value}": (
        "a partition must be a whole number, not {value}"
    ),
    "limit must be a non-negative integer, not {value}": "a limit must be a whole number, not {value}",
    "{activity} exceeded its timeout of {timeout_ms} ms": "{activity} gave no answer within {timeout_ms} ms",
    "an entity's fields and gates must be maps, not {fields} and {gates}": (
        "an entity's fields and gates must be maps"
    ),
    "an entity would have more than {limit:,} timers: it has {count:,}, and the flow changes "
    "{change_count:,}": ("an entity would have more than {limit:,} timers"),
    "the headers are larger than {limit:,} bytes: they have {size:,} bytes": (
        "the headers are larger than {limit:,} bytes"
    ),
    "the key is not UTF-8 text: it starts with {prefix!r}": "the key is not UTF-8 text",
    # Expressions
    "a string contains an unpaired surrogate, so it is not valid Unicode: U+{code_point:04X} at index "
    "{index:,}": ("a string holds half of a surrogate pair, which is not text"),
    "a list index must be an integer, not {value}": "a list index must be a whole number, not {value}",
    "the body of {macro} must return an optional, not {actual}": (
        "{macro} must give an optional, not {actual}"
    ),
    "depth must be at least 0, not {depth}": "the depth must not be negative",
    "size must be at least 0, not {size}": "the size must not be negative",
    "each list item must be an optional, not {actual}": "the list holds {actual}, not an optional",
    "each list item must be a string, not {actual}": "the list holds {actual}, not a string",
    "the format string has more specifiers than arguments ({count})": (
        "the text has more clauses than the list has values ({count})"
    ),
    "the shift count must be at least 0, not {count}": "cannot shift by {count}",
    "unsigned integer overflow: {value} is outside the range 0 to 2^64 - 1": "unsigned integer overflow",
    "timestamp is outside the years 1 to 9999: its Unix time in seconds is {seconds}": (
        "timestamp is outside the years 1 to 9999"
    ),
    "duration is longer than 292 years: its length in nanoseconds is {nanos}": (
        "duration is longer than 292 years"
    ),
    "an integer does not fit in 64 bits: {value}": "an integer does not fit in 64 bits",
    "NaN and Infinity cannot be written as JSON: the value is {value}": (
        "NaN and Infinity cannot be written as JSON"
    ),
    "an integer does not fit in 64 bits: cannot compare {left} with {right}": (
        "an integer does not fit in 64 bits"
    ),
    "duration is longer than 292 years: {left} {operator} {right}": "duration is longer than 292 years",
    "division by zero: {left} {operator} {right}": "division by zero",
    "integer overflow: {left} {operator} {right} does not fit in 64 bits": "integer overflow",
    "integer overflow: the result of math.abs, {value}, does not fit in 64 bits": "integer overflow",
    "cannot convert bytes that are not UTF-8 to string: invalid sequence at offset {offset:,}": (
        "cannot convert bytes that are not UTF-8 to string"
    ),
    "the expression is longer than {limit:,} characters: it has {length:,}": (
        "the expression is longer than {limit:,} characters"
    ),
    "this integer does not fit in 64 bits: {value}": "this integer does not fit in 64 bits",
    "this number is too large for a double: {literal} exceeds 1.8e308": (
        "this number is too large for a double"
    ),
    "the string literal contains the unpaired surrogate U+{code_point:04X}": (
        "this string holds half of a surrogate pair"
    ),
    # Records, accounts, alerts and commands
    "{subject} must be a non-empty string, not {value}": (
        "{subject} must be text that is not empty, not {value}"
    ),
    "a string": "text",
    "an integer": "a whole number",
    "is invalid: {cause}": "is wrong: {cause}",
    "the amount {total} is out of range: expected a 64-bit integer, or a fractional amount below "
    "1,000,000,000; use a unit in which amounts are integers": (
        "an amount must be a whole number of 64 bits, or below a billion if it has a fraction; "
        "count in a unit that keeps it whole"
    ),
    'the account "{name}" has the unit {expected}, but the request has {actual}': (
        'the account "{name}" counts {expected}, not {actual}'
    ),
    "the amount {amount} exceeds the reserved amount, {held}": (
        "the reservation holds {held}, less than {amount}"
    ),
    "an alert's message must be a string, not {value}": "an alert's message must be text, not {value}",
    "a command's report must have the string fields invocation_id and state, not {actual}": (
        "a command's report needs invocation_id and state, both text"
    ),
    "{subject} timed out": "{subject} did not finish in time",
    "order_by must be a list or a string of at most {limit} fields, not {value}": (
        "order_by must name up to {limit} fields"
    ),
    "an order_by term must have the form balance, -balance or balance desc, not {value}": (
        "write an order as balance, -balance or balance desc, not {value}"
    ),
    '"{field}" in match must be a scalar, not a {value}': (
        'match compares single values, and "{field}" is a {value}'
    ),
    "limit must be an integer from 1 to {limit:,}, not {value}": (
        "limit must be a whole number from 1 to {limit:,}, not {value}"
    ),
    "required and expect_one must be booleans, not {required} and {expect_one}": (
        "required and expect_one must be true or false"
    ),
    'more than {limit:,} records match: set limit in the query of the model "{model}"': (
        "more than {limit:,} records match; give a limit"
    ),
    "a model can have at most {limit} indexes, one for each combination of match and order_by fields: it"
    " has {count}, and needs {missing_count} more": (
        "a model is searched in at most {limit} ways (sets of matched and ordered fields)"
    ),
    '"{key}" is the key field of {subject}, and is immutable: cannot change {current} to {value}': (
        '"{key}" names {subject}, and cannot change'
    ),
    "the balance {subject} must be a number, not {value}": "{subject} is {value}, not a balance",
    "{subject} would be {balance}, which exceeds its max ({limit})": (
        "{subject} would be {balance}, above {limit}"
    ),
    "{subject} is {balance}, which is not above its min ({minimum})": "{subject} is used up",
    "{subject} is {balance}, so deducting {amount} would put it below its min ({minimum})": (
        "{subject} is {balance}, too little for {amount}"
    ),
    "wait must be true or false, not {value}": "wait must be true or false",
    "event_type must be a name, not {value}: {hint}": "event_type must be a name: {hint}",
    "payload must be an object, not {value}": "payload must be an object",
    "the field {field} must be an object, not {value}": "{field} must be an object",
    "{name} must be a name without a template, not {value}": "{name} must be a name, without a template",
    "a command has at most {limit} different states: the reported state {state} would make {count}": (
        "a command has at most {limit} different states"
    ),
    "the amount to reserve must be above 0, not {amount}": "the amount to reserve must be above 0",
    "{subject} is longer than {limit} bytes: {value} has {size:,} bytes": (
        "{subject} is longer than {limit} bytes: {value}"
    ),
    "no {query}: required is true, so the query must match at least 1 record": "no {query}",
    "more than one {query}: expect_one is true, so the query must match at most 1 record": (
        "more than one {query}"
    ),
    # Processes
    "{first} and {second} are mutually exclusive": "give {first} or {second}, not both",
    "timeout_seconds of an activity must be a constant, not the template {value}": (
        "an activity's timeout takes no template"
    ),
    "the field is a CEL expression: remove the {{{{ and }}}} delimiters": (
        "this is CEL already: write it without {{{{ and }}}}"
    ),
    "unterminated template: {{{{ has no matching }}}}": "this {{{{ has no }}}}",
    "timed out waiting for the event {event}": "{event} did not come in time",
    "timed out waiting for the edge's result": "the edge did not answer in time",
    "no run waits for this report: the run has timed out or ended, or the report is a duplicate": (
        "no run waits for this report: it has timed out, ended or had it before"
    ),
    "the segment's timeout_seconds expired before the edge received it": (
        "the cloud gave up on this work before it reached the edge"
    ),
    # Nodes
    '{join} is not open: the entity has not entered the state "{state}"': (
        '{join} is not armed: the entity has not entered "{state}"'
    ),
    "{join} has closed the window {window}": "{join} has left window {window}",
    "{join} has not opened the window {window}": "{join} is not armed for window {window}",
    '{join} has already received a different output from the member "{member}"': (
        '"{member}" has already given {join} another output'
    ),
    'payload.{field} is the stale revision {revision}: the current revision of the loop "{name}" is '
    "{current}": ('the loop "{name}" has moved on from this revision'),
    'payload.{field} is {revision}, which is not a revision that the loop "{name}" has issued': (
        'the loop "{name}" has no such revision'
    ),
    "the emit target must match exactly one instance of {flow}, but matches 0": (
        "no instance of {flow} matches"
    ),
    "the emit target must match exactly one instance of {flow}, but matches {count}": (
        "several instances of {flow} match"
    ),
    "the index {index} is out of range for {field}, whose size is {size}": "{field} has no item {index}",
    'the immutable field "{name}" cannot change from {current} to {rejected}': (
        '"{name}" is immutable, and has a value already'
    ),
    'the loop "{name}" accepts this event only in the state "{state}", but the state is {actual}': (
        'the loop "{name}" takes this event only in the state "{state}"'
    ),
    'emitting "{event}" would exceed max_chain_depth ({limit})': (
        '"{event}" would pass max_chain_depth, {limit}'
    ),
    "fan_out has {count} items, which exceeds max_items ({limit})": (
        "{count} items are more than max_items, {limit}"
    ),
    "the event's selector matches more than one entity": (
        "several entities have the values that this event selects by"
    ),
    "an id is longer than {limit} characters: {value} has {length:,}": (
        "an id is longer than {limit} characters: {value}"
    ),
    "an id cannot be null or empty: got {value}": "an id cannot be null or empty",
    # HarnessXML
    "the result is outside the range of a double: {value}": "the result is too large for a number",
    "cannot interpolate null into a string: add a default value with ??": (
        "null cannot be put in text: give it a fallback with ??"
    ),
    'the node "{node}" timed out': '"{node}" did not finish in time',
    "Unsupported output type {value}. Supported types are: iso, local, ms": (
        "Supported types are: iso, local, ms"
    ),
    "the date pattern has {length:,} characters; the limit is {limit}": (
        "A date pattern is longer than {limit} characters"
    ),
    "Invalid rule {value}. Syntax: {syntax}": "Invalid rule. Syntax: {syntax}",
    "Invalid validation rule {value}. Syntax: {syntax}": "Invalid validation rule. Syntax: {syntax}",
    "the argument of f:b64 is invalid base64 text: {value}": "invalid base64 text",
    "the argument of f:isEmpty must be a list, a map, a string or bytes, not {value}": (
        "Unsupported input type to check if value is empty"
    ),
    "Input must be a list to get {end} item, not {value}": "Input must be a list to get {end} item",
    "Cannot set RHS to negative index {index} - {target}": "Cannot set RHS to negative index - {target}",
    "Cannot set RHS to index {index} that exceeds max.model.array.size ({max_index}) - {target}": (
        "Cannot set RHS to index {index} that exceeds max {max_index} - {target}"
    ),
    "{query} is not a valid JSONPath: {cause}": "not a valid JSONPath: {cause}",
    "the JSONPath {query} failed: {cause}": "JSONPath: {cause}",
    # Event Script
    "the 'partition' header must be a non-negative integer, not {value}": (
        "the 'partition' header must be a number from 0"
    ),
    "a key or a file name must be a string, not {value}": "a key or a file name must be text, not {value}",
    "the year, day and weekday fields are inconsistent: the day field resolves to {weekday} {date}": (
        "there is no such day"
    ),
    "hour must be from 1 to 12, not {hour}": "hour must be in 1..12",
}
