# The layout of a packed record, with constructors and accessors for each kind. The layout is persisted.
#
# A record is a `Header` followed by its type, topic, key, headers and value. The kinds use the fields as follows.
# Unused fields are empty, or 0 (`time`), or -1 (`offset`, `partition`).
#
#   Kind               type        topic      key        value           time           offset            partition
#   EVENT              event type  topic (1)  key        payload         timestamp      offset            partition
#   MESSAGE            event type  flow id    key        MessagePayload  send time
#   ANSWER                                               AnswerPayload   send time
#   RESULT                                               activity result
#   RECORDED           function                          its result                     arguments digest
#   CLOCK                                                                wall clock
#   TICK                                                                 timers until   retries until     fired count
#   ACTIVATE                                  digest     bundle                         app identity
#   COMMAND (run)      action                 client     activity result                run number
#   COMMAND (redrive)  "redrive"   letter id             packed record   command time   rejection time
#   COMMAND (deploy)   "deploy"                                                         revision
#   REJECTED           reason                 message    packed record   timestamp      input offset
#   NOTICE                                               text            timestamp
#   PUBLISH            topic                  key        payload         timestamp                        partition
#   DEAD_LETTER        reason                 message    packed record   rejection time
#   REPLY                                     client     ReplyPayload
#   WATERMARK                                            watermarks                     is forwarding     sender shard
#   WATERMARK_REQUEST                                                    requested time is forwarding     sender shard
#   QUERY              query name             client     arguments
#   FORWARDED                      topic                                                rank              partition
#
# (1) Empty if the topic has the same name as the event type. `streamflow._core.payloads` defines the payloads.
#
# `Header.stamp` depends on where the record is, not on its kind: see `get_shard_time`, `get_target_shard` and
# `get_merge_time`.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.spans cimport Span, make_empty_span, make_span


# These values are persisted and must not change.
cpdef enum Kind:
    # Inputs, which are journalled
    EVENT = 1
    MESSAGE = 2  # Runs a flow on another key.
    ANSWER = 3  # The result of a MESSAGE that has a return address.
    RESULT = 4  # The result of an activity.
    RECORDED = 5  # The result of a host function that the preceding input called.
    CLOCK = 6  # A reading of the wall clock.
    TICK = 7  # Fires due timers and retries.
    ACTIVATE = 8  # Installs a version.
    COMMAND = 9  # An operator's command.
    REJECTED = 10  # An input that could not be converted to an event.
    NOTICE = 11  # An annotation for readers of the journal; has no effect.
    # Outputs
    PUBLISH = 20
    DEAD_LETTER = 21
    REPLY = 22
    # Control records, which begin an inbox record and are not journalled
    WATERMARK = 30  # How far the sender has read each of its input partitions.
    WATERMARK_REQUEST = 31
    QUERY = 32
    FORWARDED = 33  # The following records were read from another shard's input partition.


cpdef enum Flag:
    NO_KEY = 1
    NO_VALUE = 2
    SELF_EMITTED = 4  # The app emitted the event and also consumes its type.
    SKIP_MISSED = 8  # On a TICK: recurring timers skip the periods that have already elapsed.
    TIME_REPLACED = 128  # The event's time is its arrival time, because its record's timestamp was implausible.


cdef packed struct Header:
    # Little-endian.
    uint32_t size  # Includes the header.
    uint8_t kind
    uint8_t flags
    uint16_t depth  # The length of the chain of emits and sends that caused the record.
    int64_t stamp
    int64_t time
    int64_t offset
    int32_t partition
    uint16_t type_size
    uint16_t topic_size
    uint32_t key_size
    uint32_t headers_size


# Fields of every kind

cdef inline Span get_type(const Header* record) noexcept nogil:
    return make_span(<const char*>(record + 1), record.type_size)


cdef inline Span get_topic(const Header* record) noexcept nogil:
    return make_span(<const char*>(record + 1) + record.type_size, record.topic_size)


cdef inline Span get_key(const Header* record) noexcept nogil:
    return make_span(<const char*>(record + 1) + record.type_size + record.topic_size, record.key_size)


cdef inline Span get_headers(const Header* record) noexcept nogil:
    return make_span(get_key(record).data + record.key_size, record.headers_size)


cdef inline Span get_value(const Header* record) noexcept nogil:
    cdef const char* start = get_headers(record).data + record.headers_size
    return make_span(start, <const char*>record + record.size - start)


cdef inline Span view_record(const Header* record) noexcept nogil:
    return make_span(<const char*>record, record.size)


cdef inline Header* get_record(Buffer buffer, Py_ssize_t start) noexcept:
    return <Header*>(buffer.data + start)


cdef inline Header* add_record(
    Buffer out, int kind, Span type, Span topic, Span key, Span headers, Span value
) except NULL:
    # The result is valid until the next write to `out`. A caller that appends to the value must update `size`.
    cdef Py_ssize_t size = sizeof(Header) + type.size + topic.size + key.size + headers.size + value.size
    cdef Header* record = <Header*>out.reserve(size)
    record[0] = Header(size, kind, 0, 0, 0, 0, -1, -1, type.size, topic.size, key.size, headers.size)
    memcpy(<char*>get_type(record).data, type.data, type.size)
    if topic.size:
        memcpy(<char*>get_topic(record).data, topic.data, topic.size)
    memcpy(<char*>get_key(record).data, key.data, key.size)
    if headers.size:
        memcpy(<char*>get_headers(record).data, headers.data, headers.size)
    if value.size:
        memcpy(<char*>get_value(record).data, value.data, value.size)
    out.size += size
    return record


cdef inline Header* copy_record(Buffer out, const Header* record) except NULL:
    cdef Header* copy = <Header*>out.reserve(record.size)
    memcpy(copy, record, record.size)
    out.size += record.size
    return copy


# Meanings of `Header.stamp`

cdef inline long long get_shard_time(const Header* record) noexcept nogil:
    # In the journal: the shard time at which the record was applied.
    return record.stamp


cdef inline void set_shard_time(Header* record, long long time) noexcept nogil:
    record.stamp = time


cdef inline int get_target_shard(const Header* record) noexcept nogil:
    # In a shard's outputs: the shard to which the record is sent.
    return record.stamp


cdef inline void set_target_shard(Header* record, int shard) noexcept nogil:
    record.stamp = shard


cdef inline long long get_merge_time(const Header* record) noexcept nogil:
    # In a forwarded event: the merge time that the forwarding shard assigned.
    return record.stamp


cdef inline void set_merge_time(Header* record, long long time) noexcept nogil:
    record.stamp = time


# Fields of specific kinds

cdef inline Span get_message_flow(const Header* record) noexcept nogil:
    return get_topic(record)


cdef inline Span get_function_name(const Header* record) noexcept nogil:
    return get_type(record)


cdef inline long long get_arguments_digest(const Header* record) noexcept nogil:
    return record.offset


cdef inline long long get_wall_clock(const Header* record) noexcept nogil:
    return record.time


cdef inline long long get_timers_until(const Header* record) noexcept nogil:
    return record.time


cdef inline long long get_retries_until(const Header* record) noexcept nogil:
    return record.offset


cdef inline int get_fired_count(const Header* record) noexcept nogil:
    return record.partition


cdef inline void set_fired_count(Header* record, int fired_count) noexcept nogil:
    record.partition = fired_count


cdef inline Span get_version_digest(const Header* record) noexcept nogil:
    return get_key(record)


cdef inline long long get_app_identity(const Header* record) noexcept nogil:
    return record.offset


cdef inline Span get_command(const Header* record) noexcept nogil:
    return get_type(record)


cdef inline Span get_client(const Header* record) noexcept nogil:
    return get_key(record)


cdef inline long long get_run_number(const Header* record) noexcept nogil:
    return record.offset


cdef inline long long get_revision(const Header* record) noexcept nogil:
    return record.offset


cdef inline Span get_letter_id(const Header* record) noexcept nogil:
    return get_topic(record)


cdef inline long long get_rejection_time(const Header* record) noexcept nogil:
    return record.offset


cdef inline Span get_reason(const Header* record) noexcept nogil:
    return get_type(record)


cdef inline Span get_rejection_message(const Header* record) noexcept nogil:
    return get_key(record)


# Constructors of the kinds that the engine writes. Events and PUBLISH records use `add_record` directly.

cdef inline Header* add_message(
    Buffer out,
    Span type,
    Span flow_id,
    Span key,
    Span headers,
    Span payload,
    int target_shard,
    long long time,
    int depth,
) except NULL:
    cdef Header* record = add_record(out, MESSAGE, type, flow_id, key, headers, payload)
    set_target_shard(record, target_shard)
    record.time = time
    record.depth = depth
    return record


cdef inline Header* add_answer(Buffer out, Span payload, int target_shard, long long time, int depth) except NULL:
    cdef Span empty = make_empty_span()
    cdef Header* record = add_record(out, ANSWER, empty, empty, empty, empty, payload)
    set_target_shard(record, target_shard)
    record.time = time
    record.depth = depth
    return record


cdef inline Header* add_result(Buffer out, Span result, long long shard_time) except NULL:
    cdef Span empty = make_empty_span()
    cdef Header* record = add_record(out, RESULT, empty, empty, empty, empty, result)
    set_shard_time(record, shard_time)
    return record


cdef inline Header* add_recorded_result(
    Buffer out, Span function_name, long long arguments_digest, Span result
) except NULL:
    cdef Span empty = make_empty_span()
    cdef Header* record = add_record(out, RECORDED, function_name, empty, empty, empty, result)
    record.offset = arguments_digest
    return record


cdef inline Header* add_clock(Buffer out, long long wall_clock, long long shard_time) except NULL:
    cdef Span empty = make_empty_span()
    cdef Header* record = add_record(out, CLOCK, empty, empty, empty, empty, empty)
    set_shard_time(record, shard_time)
    record.time = wall_clock
    return record


cdef inline Header* add_tick(
    Buffer out, long long timers_until, long long retries_until, bint skip_missed, long long shard_time
) except NULL:
    # The caller sets the fired count once the timers have fired.
    cdef Span empty = make_empty_span()
    cdef Header* record = add_record(out, TICK, empty, empty, empty, empty, empty)
    set_shard_time(record, shard_time)
    record.time = timers_until
    record.offset = retries_until
    record.flags = SKIP_MISSED if skip_missed else 0
    return record


cdef inline Header* add_dead_letter_record(
    Buffer out, Span reason, Span message, Span original, long long time
) except NULL:
    cdef Header* record = add_record(out, DEAD_LETTER, reason, make_empty_span(), message, make_empty_span(), original)
    record.time = time
    return record


cdef inline Header* add_reply(Buffer out, Span client, Span payload) except NULL:
    cdef Span empty = make_empty_span()
    return add_record(out, REPLY, empty, empty, client, empty, payload)


cdef const Header* read_record(Span records, Py_ssize_t start) except NULL
cdef int add_header(Buffer out, Span name, Span value) except -1
cdef bint read_next_header(Span* remaining, Span* name, Span* value) noexcept nogil
cdef Span find_header(Span headers, Span name) noexcept nogil
cdef dict decode_header_map(Span headers)
