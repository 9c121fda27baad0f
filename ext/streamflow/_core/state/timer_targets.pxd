# A timer's target says what happens when the timer fires. It is persisted as an array whose first item is its kind.
# The constructors return tuples, and a target that was decoded from a row is a list.

# These values are persisted and must not change.
cdef enum:
    ENTITY_TIMER = 0
    STRAND_TIMER = 1
    DEADLINE_TIMER = 2
    CALL_TIMER = 3


cdef inline tuple make_entity_target(bytes row_key, str name, str event, str flow_id, long long period_ms):
    # `period_ms` is 0 for a timer that fires once.
    return (ENTITY_TIMER, row_key, name, event, flow_id, period_ms)


cdef inline tuple make_strand_target(long long run_number, long long strand_number):
    return (STRAND_TIMER, run_number, strand_number)


cdef inline tuple make_deadline_target(long long run_number):
    return (DEADLINE_TIMER, run_number)


cdef inline tuple make_call_target(long long request_id):
    return (CALL_TIMER, request_id)


cdef inline int get_target_kind(object target) except -1:
    return target[0]


cdef inline long long get_target_run(object target) except -1:
    # For STRAND_TIMER and DEADLINE_TIMER.
    return target[1]


cdef inline long long get_target_strand(object target) except -1:
    # For STRAND_TIMER.
    return target[2]


cdef inline long long get_target_request(object target) except -1:
    # For CALL_TIMER.
    return target[1]
