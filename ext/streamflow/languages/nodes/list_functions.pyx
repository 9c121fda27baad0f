# cython: wraparound=False
"""List and aggregation functions of the Nodes language. Each runs in time linear in its arguments."""

from libc.math cimport fabs, floor

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.expressions.evaluator cimport Frame, make_native_function, consume_fuel
from streamflow._core.values.json_writer cimport write_json
from streamflow._core.values.values cimport EvalError, describe_value, get_type_name

from operator import itemgetter

from streamflow.error_messages import ErrorMessage


cdef enum:
    # The length of an id is bounded because the id becomes part of a row key.
    MAX_ID_LENGTH = 1000

cdef object get_first_item = itemgetter(0)


cdef list require_list(Frame frame, object value):
    if type(value) is not list:
        raise EvalError(f"expected a list, got {get_type_name(value)}")
    consume_fuel(frame, len(<list>value))
    return <list>value


cdef dict require_map(Frame frame, object value):
    if type(value) is not dict:
        raise EvalError(f"expected a map, got {get_type_name(value)}")
    consume_fuel(frame, len(<dict>value))
    return <dict>value


cdef object check_list(Frame frame, object value):
    """Return `value` if it is a list. Macros and `size` would also accept a map or string without error."""
    return require_list(frame, value)


cdef inline bint is_number(object value) noexcept:
    return type(value) is int or type(value) is float


cdef object get_count(Frame frame, object value):
    """Return the length of `value` if it is a list, or `value` itself if it is a number."""
    if type(value) is list:
        return len(<list>value)
    if not is_number(value):
        raise EvalError(f"expected a count or a list, got {get_type_name(value)}")
    return value


cdef object narrow_integral_double(double value):
    return <long long>value if fabs(value) < 9e15 and value == floor(value) else <object>value


cpdef str format_text(object value):
    """Return a string unchanged and any other value as JSON. An integral double is written as an integer."""
    if type(value) is str:
        return <str>value
    if type(value) is int:
        return str(value)
    if type(value) is float:
        value = narrow_integral_double(value)
    elif type(value) is list:
        value = [narrow_integral_double(item) if type(item) is float else item for item in <list>value]
    cdef Buffer out = Buffer.__new__(Buffer)
    write_json(value, out, 1 << 20)
    return out.take_bytes().decode()


cdef object convert_to_text(Frame frame, object value):
    return format_text(value)


cpdef str escape_part_name(str text):
    """Percent-encode the part name separators in `text`, so that no id is a prefix of another id's row keys."""
    cdef Py_UCS4 character
    for character in text:
        if character in "%/#":
            return text.replace("%", "%25").replace("/", "%2F").replace("#", "%23")
    return text


cdef object build_part_name(Frame frame, object prefix, object value):
    if value is None or value == "":
        raise EvalError(ErrorMessage("an id cannot be null or empty: got {value}", value=describe_value(value)))
    cdef str text = format_text(value)
    if len(text) > MAX_ID_LENGTH:
        raise EvalError(
            ErrorMessage(
                "an id is longer than {limit} characters: {value} has {length:,}",
                limit=MAX_ID_LENGTH,
                value=describe_value(text),
                length=len(text),
            )
        )
    return prefix + escape_part_name(text)


cdef object extract_number(object item, list keys):
    """Return `item` if it is a number, else the first numeric value among its `keys`, else None."""
    if type(item) is not dict:
        return item if is_number(item) else None
    for key in keys:
        value = (<dict>item).get(key)
        if is_number(value):
            return value
    return None


cdef object fold_aggregate(Frame frame, object state, object source, object specification):
    """Add the items of `source` to the running aggregate `state`, which is initially null."""
    cdef list items = require_list(frame, source)
    cdef str operation = specification["operation"]
    cdef list keys = specification["keys"]
    if operation == "count":
        return (state or 0) + len(items)
    if operation == "weighted_average":
        return fold_weighted(state or [0, 0], items, keys, specification["weight"])
    if operation == "tiers":
        return fold_dimensions(state or {}, items, keys, specification["dimension"], specification["wanted"])
    cdef bint is_sum = operation == "sum"
    cdef bint is_minimum = operation == "min"
    for item in items:
        value = extract_number(item, keys)
        if value is None:
            continue
        if state is None:
            state = value
        elif is_sum:
            state = state + value
        elif value < state if is_minimum else value > state:
            state = value
    return state


cdef list fold_weighted(list state, list items, list keys, str weight_key):
    cdef double total = state[0]
    cdef double weights = state[1]
    for item in items:
        if type(item) is dict:
            value = extract_number(item, keys)
            weight = (<dict>item).get(weight_key)
            if value is not None and is_number(weight):
                total += <double>value * <double>weight
                weights += <double>weight
    return [total, weights]


cdef dict fold_dimensions(dict state, list items, list keys, str dimension_key, dict tier_dimensions):
    """Return `state` updated with the latest score of each dimension in `tier_dimensions`."""
    cdef dict scores = state.copy()
    for item in items:
        if type(item) is dict:
            value = extract_number(item, keys)
            dimension = format_text((<dict>item).get(dimension_key))
            if value is not None and dimension in tier_dimensions:
                scores[dimension] = value
    return scores


cdef object finalize_aggregate(Frame frame, object state, object specification):
    cdef double total = 0
    cdef double weights = 0
    if state is None:
        return 0
    if type(state) is list:
        total, weights = state
    elif type(state) is dict:
        for dimensions, weight in specification["tiers"]:
            scores = [state[dimension] for dimension in dimensions if dimension in state]
            if scores:
                total += sum(scores) / len(scores) * weight
                weights += weight
    else:
        return state
    return narrow_integral_double(total / weights) if weights else 0


cdef list SCORE_KEYS = ["value", "score"]


cdef object count_at_least(Frame frame, object items, object threshold):
    cdef Py_ssize_t count = 0
    if not is_number(threshold):
        raise EvalError(f"count_ge compares with a number, not {get_type_name(threshold)}")
    for item in require_list(frame, items):
        value = extract_number(item, SCORE_KEYS)
        if value is not None and value >= threshold:
            count += 1
    return count


cdef inline str format_group_name(object key):
    return "unknown" if key is None or key == "" else format_text(key)


cdef object group_items(Frame frame, object items, object keys):
    """Group `items` by `keys`, a parallel list of the same length."""
    cdef dict groups = {}
    cdef Py_ssize_t index = 0
    for item in require_list(frame, items):
        key = format_group_name((<list?>keys)[index])
        members = groups.get(key)
        if members is None:
            groups[key] = [item]
        else:
            (<list>members).append(item)
        index += 1
    return groups


cdef object count_keys(Frame frame, object keys):
    cdef dict counts = {}
    for key in require_list(frame, keys):
        key = format_group_name(key)
        counts[key] = counts.get(key, 0) + 1
    return counts


cdef object sort_row_values(Frame frame, object rows, object field):
    """Return the value of `field` in each scanned row, sorted by the row's sequence number `n`."""
    cdef list pairs = [(row["fields"]["n"], row["fields"][field]) for row in require_list(frame, rows)]
    pairs.sort(key=get_first_item)
    return [(<tuple>pair)[1] for pair in pairs]


cdef object index_members(Frame frame, object members):
    cdef dict indexes = {}
    for member in require_list(frame, members):
        member = format_text(member)
        if member in indexes:
            raise EvalError(f"the member {describe_value(member)} is listed twice")
        indexes[member] = len(indexes)
    return indexes


cdef object find_missing_members(Frame frame, object members, object arrived):
    """Return the items of the list or map `members` whose ids are not in `arrived`."""
    cdef set present = {format_text(identifier) for identifier in require_list(frame, arrived)}
    consume_fuel(frame, len(members))
    return [member for member in members if format_text(member) not in present]


cdef object merge_maps(Frame frame, object base, object changes):
    return require_map(frame, base) | require_map(frame, changes)


cdef object remove_key(Frame frame, object source, object key):
    cdef dict remaining = require_map(frame, source).copy()
    remaining.pop(key, None)
    return remaining


cdef object reset_gates(Frame frame, object gates):
    return dict.fromkeys(require_map(frame, gates), False)


FUNCTIONS = {
    "listed": make_native_function(check_list, NULL, NULL),
    "how_many": make_native_function(get_count, NULL, NULL),
    "text": make_native_function(convert_to_text, NULL, NULL),
    "name": make_native_function(NULL, build_part_name, NULL),
    "fold": make_native_function(NULL, NULL, fold_aggregate),
    "result": make_native_function(NULL, finalize_aggregate, NULL),
    "count_ge": make_native_function(NULL, count_at_least, NULL),
    "group": make_native_function(NULL, group_items, NULL),
    "tally": make_native_function(count_keys, NULL, NULL),
    "in_order": make_native_function(NULL, sort_row_values, NULL),
    "positions": make_native_function(index_members, NULL, NULL),
    "missing": make_native_function(NULL, find_missing_members, NULL),
    "merge": make_native_function(NULL, merge_maps, NULL),
    "without": make_native_function(NULL, remove_key, NULL),
    "cleared": make_native_function(reset_gates, NULL, NULL),
}
