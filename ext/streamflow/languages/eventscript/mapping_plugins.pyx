# cython: wraparound=False
"""Logic, text and validation plugins of Event Script, and the helper functions of mapping rules.

A plugin returns ABSENT for null, because a mapping rule treats a null result as a missing source.
"""

from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Frame, make_native_function, consume_fuel
from streamflow.languages.eventscript.mapping_values cimport (
    format_display_text,
    format_text,
    is_same_value,
    parse_boolean,
    parse_long,
)
from streamflow._core.values.values cimport ABSENT, EvalError, TypeValue, get_type_name

from streamflow.activities.secrets import join_text


# Field indexes within a parsed validation rule.
cdef enum:
    FIELD, KIND, REQUIRED, EVALUATE, LOW, LOW_TEXT, HIGH, HIGH_TEXT

cdef dict KINDS = {
    "String": str, "Integer": int, "Long": int, "Float": float, "Double": float,
    "Boolean": bool, "Map": dict, "List": list,
}
cdef dict JAVA_NAMES = {
    str: "String", int: "Integer", float: "Double", bool: "Boolean", dict: "HashMap", list: "ArrayList",
}


cdef inline bint is_null_or_absent(object value) noexcept:
    return value is None or value is ABSENT


cdef inline object convert_null_to_absent(object value):
    return ABSENT if value is None else value


cdef object evaluate_and(Frame frame, object left, object right):
    return parse_boolean(frame, left) and parse_boolean(frame, right)


cdef object evaluate_or(Frame frame, object left, object right):
    return parse_boolean(frame, left) or parse_boolean(frame, right)


cdef object evaluate_not(Frame frame, object value):
    return not parse_boolean(frame, value)


cdef object is_equal(Frame frame, object left, object right):
    return is_same_value(frame, left, right)


cdef object is_not_equal(Frame frame, object left, object right):
    return not is_same_value(frame, left, right)


cdef object evaluate_ternary(Frame frame, object condition, object if_true, object if_false):
    return convert_null_to_absent(if_true if parse_boolean(frame, condition) else if_false)


cdef object is_null(Frame frame, object value):
    return is_null_or_absent(value)


cdef object is_not_null(Frame frame, object value):
    return not is_null_or_absent(value)


cdef object omit_null(Frame frame, object value):
    return convert_null_to_absent(value)


cdef object apply_default(Frame frame, object value, object default):
    return convert_null_to_absent(default if is_null_or_absent(value) else value)


cdef object concat_secrets(Frame frame, tuple parts):
    joined = join_text([part if type(part) is TypeValue else format_text(frame, part) for part in parts])
    consume_fuel(frame, len(str(joined)) // BYTES_PER_FUEL)
    return joined


cdef object concat_two(Frame frame, object left, object right):
    if type(left) is TypeValue or type(right) is TypeValue:
        return concat_secrets(frame, (left, right))
    cdef str first = format_text(frame, left)
    cdef str second = format_text(frame, right)
    consume_fuel(frame, (len(first) + len(second)) // BYTES_PER_FUEL)
    return first + second


cdef object concat_three(Frame frame, object left, object middle, object right):
    if type(left) is TypeValue or type(middle) is TypeValue or type(right) is TypeValue:
        return concat_secrets(frame, (left, middle, right))
    cdef str first = format_text(frame, left)
    cdef str second = format_text(frame, middle)
    cdef str third = format_text(frame, right)
    consume_fuel(frame, (len(first) + len(second) + len(third)) // BYTES_PER_FUEL)
    return f"{first}{second}{third}"


cdef object get_substring_from(Frame frame, object value, object start):
    return get_substring(frame, value, start, -1)


cdef object get_substring(Frame frame, object value, object first, object last):
    cdef str text = format_text(frame, value)
    cdef long long start = parse_long(first)
    cdef long long end = parse_long(last)
    if start > len(text) or end > len(text) or 0 <= end < start:
        raise EvalError(f"Substring indexes are out of bounds: [{start}, {end}]")
    consume_fuel(frame, len(text) // BYTES_PER_FUEL)
    if start >= 0 and end >= 0:
        return text[start:end]
    return text[start:] if 0 <= start < len(text) else text


cdef str format_lowercase(Frame frame, object value):
    cdef str text = format_display_text(frame, value)
    consume_fuel(frame, len(text) // BYTES_PER_FUEL)
    return text.lower()


cdef object starts_with(Frame frame, object value, object part):
    return format_lowercase(frame, value).startswith(format_lowercase(frame, part))


cdef object ends_with(Frame frame, object value, object part):
    return format_lowercase(frame, value).endswith(format_lowercase(frame, part))


cdef object includes_item(Frame frame, object value, object part):
    if type(value) is not list:
        return format_lowercase(frame, part) in format_lowercase(frame, value)
    consume_fuel(frame, len(<list>value))
    for item in <list>value:
        if is_same_value(frame, item, part):
            return True
    return False


cdef str find_validation_error(Frame frame, object value, list rule):
    if is_null_or_absent(value):
        return f"{rule[FIELD]} is required." if rule[REQUIRED] else None
    if type(value) is not KINDS[rule[KIND]]:
        return f"Expect {rule[FIELD]} as {rule[KIND]}, Actual: {JAVA_NAMES.get(type(value), get_type_name(value))}"
    if rule[LOW] is not None and value < rule[LOW]:
        return f"{rule[FIELD]} ({format_display_text(frame, value)}) < {rule[LOW_TEXT]}"
    if rule[HIGH] is not None and value > rule[HIGH]:
        return f"{rule[FIELD]} ({format_display_text(frame, value)}) > {rule[HIGH_TEXT]}"
    return None


cdef object validate_field(Frame frame, object value, object rule):
    cdef str message = find_validation_error(frame, value, <list?>rule)
    if (<list>rule)[EVALUATE]:
        return message is None
    if message is not None:
        raise EvalError(message)
    return convert_null_to_absent(value)


cdef object format_placeholder(Frame frame, object value):
    """Return the text that replaces a `{model.x}` placeholder whose value is `value`."""
    if type(value) is str or type(value) is TypeValue:
        return value
    return format_display_text(frame, value) if type(value) is int or type(value) is float else "null"


cdef object get_decision_branch(Frame frame, object value):
    """Return the 1-based index of the branch that the decision `value` selects, or 0 if it is null."""
    if type(value) is bool:
        return 1 if value is True else 2
    return 0 if is_null_or_absent(value) else max(1, parse_long(value))


cdef object is_map(Frame frame, object value):
    return type(value) is dict


cdef object is_list(Frame frame, object value):
    return type(value) is list


cdef object omit_empty(Frame frame, object value):
    return value if value else ABSENT


cdef object format_header_value(Frame frame, object value):
    if type(value) is str or type(value) is TypeValue:
        return value
    return ABSENT if is_null_or_absent(value) else format_display_text(frame, value)


cdef object build_headers(Frame frame, object added):
    return merge_headers(frame, {}, added)


cdef object merge_headers(Frame frame, object headers, object added):
    if type(added) is not dict:
        return headers
    cdef dict merged = (<dict?>headers).copy()
    consume_fuel(frame, len(merged) + len(<dict>added))
    for name, value in (<dict>added).items():
        if value is not None:
            merged[format_display_text(frame, name)] = format_header_value(frame, value)
    return merged


cdef object update_output_headers(Frame frame, object value, object previous):
    """Return the new `output.header`: `value` if it is a map or null, else `previous`."""
    return value if is_null_or_absent(value) or type(value) is dict else previous


cdef object update_output_status(Frame frame, object value, object previous):
    """Return the new `output.status`: `value` if it is an HTTP status, ABSENT if null, else `previous`."""
    if is_null_or_absent(value):
        return ABSENT
    cdef long long status = parse_long(value)
    return status if 100 <= status <= 599 else previous


NATIVES = {
    "and": make_native_function(NULL, evaluate_and, NULL),
    "or": make_native_function(NULL, evaluate_or, NULL),
    "not": make_native_function(evaluate_not, NULL, NULL),
    "eq": make_native_function(NULL, is_equal, NULL),
    "ne": make_native_function(NULL, is_not_equal, NULL),
    "ternary": make_native_function(NULL, NULL, evaluate_ternary),
    "isNull": make_native_function(is_null, NULL, NULL),
    "notNull": make_native_function(is_not_null, NULL, NULL),
    "defaultValue": make_native_function(omit_null, apply_default, NULL),
    "concat": make_native_function(NULL, concat_two, concat_three),
    "substring": make_native_function(NULL, get_substring_from, get_substring),
    "startsWith": make_native_function(NULL, starts_with, NULL),
    "endsWith": make_native_function(NULL, ends_with, NULL),
    "includes": make_native_function(NULL, includes_item, NULL),
    "validate": make_native_function(NULL, validate_field, NULL),
    "paste": make_native_function(format_placeholder, NULL, NULL),
    "choice": make_native_function(get_decision_branch, NULL, NULL),
    "is_map": make_native_function(is_map, NULL, NULL),
    "is_list": make_native_function(is_list, NULL, NULL),
    "unless_empty": make_native_function(omit_empty, NULL, NULL),
    "header_text": make_native_function(format_header_value, NULL, NULL),
    "headers": make_native_function(build_headers, merge_headers, NULL),
    "next_headers": make_native_function(NULL, update_output_headers, NULL),
    "next_status": make_native_function(NULL, update_output_status, NULL),
}
