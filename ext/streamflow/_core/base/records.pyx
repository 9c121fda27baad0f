"""Packed records: the common format of input buffers, the journal, the inbox and a shard's outputs."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, make_span, spans_equal, view_bytes

from streamflow.errors import CorruptLog


cdef const Header* read_record(Span records, Py_ssize_t start) except NULL:
    """Returns the record at byte `start` of the untrusted `records`, after checking its sizes."""
    cdef const Header* record = <const Header*>(records.data + start)
    cdef Py_ssize_t remaining = records.size - start
    if (
        remaining < <Py_ssize_t>sizeof(Header)
        or record.size > remaining
        or record.size
        < sizeof(Header) + record.type_size + record.topic_size + record.key_size + record.headers_size
    ):
        raise CorruptLog(f"the record at byte {start:,} is truncated or malformed: {remaining:,} bytes remain")
    return record


# A packed header is the 32-bit sizes of its name and its value (-1 for null), followed by the name and the value.

cdef int add_header(Buffer out, Span name, Span value) except -1:
    cdef int32_t[2] sizes = [name.size, value.size if value.data else -1]
    out.write(<char*>sizes, 8)
    out.write(name.data, name.size)
    if value.data:
        out.write(value.data, value.size)
    return 0


cdef bint read_next_header(Span* remaining, Span* name, Span* value) noexcept nogil:
    cdef int32_t[2] sizes
    if remaining.size < 8:
        return False
    memcpy(sizes, remaining.data, 8)
    cdef Py_ssize_t size = 8 + <Py_ssize_t>sizes[0] + max(sizes[1], 0)
    if sizes[0] < 0 or size > remaining.size:
        return False
    name[0] = make_span(remaining.data + 8, sizes[0])
    value[0] = make_span(remaining.data + 8 + sizes[0], sizes[1]) if sizes[1] >= 0 else make_span(NULL, 0)
    remaining[0] = make_span(remaining.data + size, remaining.size - size)
    return True


cdef Span find_header(Span headers, Span name) noexcept nogil:
    """Returns the last non-null value of the header `name`, or an empty span."""
    cdef Span header_name, value, last_value = make_empty_span()
    while read_next_header(&headers, &header_name, &value):
        if value.data and spans_equal(header_name, name):
            last_value = value
    return last_value


cdef list decode_header_pairs(Span headers):
    cdef Span name, value
    cdef list pairs = []
    while read_next_header(&headers, &name, &value):
        pairs.append((copy_span(name).decode("utf-8", "replace"), copy_span(value) if value.data else None))
    return pairs


cdef dict decode_header_map(Span headers):
    return {name: (value or b"").decode("utf-8", "replace") for name, value in decode_header_pairs(headers)}


def pack_headers(pairs):
    cdef Buffer out = Buffer.__new__(Buffer)
    cdef bytes name, value
    for text, content in pairs:
        name = text.encode()
        value = content.encode() if isinstance(content, str) else content
        add_header(out, view_bytes(name), make_span(NULL, 0) if value is None else view_bytes(value))
    return out.take_bytes()


@cython.final
cdef class Record:
    """An unpacked record.

    `time`, `offset` and `partition` are meaningful as such only for events. For other kinds, use the properties,
    which raise `ValueError` if the record's kind does not have the field. `records.pxd` documents the layout.
    """

    cdef readonly int kind, flags, depth, partition
    cdef readonly long long time, offset
    cdef readonly str type, topic
    cdef readonly bytes key, value, packed
    cdef readonly list headers

    def __repr__(self):
        return f"Record({Kind(self.kind).name}, {self.type!r}, {self.key!r}, {self.value!r})"

    cdef const Header* get_header(self, str field, tuple kinds) except NULL:
        if self.kind not in kinds:
            expected = " or ".join([Kind(kind).name for kind in kinds])
            raise ValueError(f"{field} requires a record of kind {expected}, not {Kind(self.kind).name}")
        return <const Header*><char*>self.packed

    @property
    def shard_time_ms(self):
        """The shard time at which a journal record was applied."""
        return get_shard_time(<const Header*><char*>self.packed)

    @property
    def flow_id(self):
        return decode_span(get_message_flow(self.get_header("flow_id", (MESSAGE,))))

    @property
    def arguments_digest(self):
        return get_arguments_digest(self.get_header("arguments_digest", (RECORDED,)))

    @property
    def wall_clock_ms(self):
        return get_wall_clock(self.get_header("wall_clock_ms", (CLOCK,)))

    @property
    def timers_until_ms(self):
        return get_timers_until(self.get_header("timers_until_ms", (TICK,)))

    @property
    def retries_until_ms(self):
        return get_retries_until(self.get_header("retries_until_ms", (TICK,)))

    @property
    def fired_count(self):
        return get_fired_count(self.get_header("fired_count", (TICK,)))

    @property
    def skips_missed(self):
        return self.get_header("skips_missed", (TICK,)).flags & SKIP_MISSED != 0

    @property
    def version_digest(self):
        return decode_span(get_version_digest(self.get_header("version_digest", (ACTIVATE,))))

    @property
    def app_identity(self):
        return get_app_identity(self.get_header("app_identity", (ACTIVATE,)))

    @property
    def command(self):
        return decode_span(get_command(self.get_header("command", (COMMAND,))))

    @property
    def run_number(self):
        return get_run_number(self.get_header("run_number", (COMMAND,)))

    @property
    def revision(self):
        return get_revision(self.get_header("revision", (COMMAND,)))

    @property
    def letter_id(self):
        return decode_span(get_letter_id(self.get_header("letter_id", (COMMAND,))))

    @property
    def rejected_at_ms(self):
        return get_rejection_time(self.get_header("rejected_at_ms", (COMMAND,)))

    @property
    def client(self):
        """The id of the client that waits for the reply; empty if there is none."""
        return copy_span(get_client(self.get_header("client", (COMMAND, REPLY, QUERY))))

    @property
    def reason(self):
        return decode_span(get_reason(self.get_header("reason", (REJECTED, DEAD_LETTER))))

    @property
    def message(self):
        return decode_span(get_rejection_message(self.get_header("message", (REJECTED, DEAD_LETTER))))

    @property
    def original(self):
        """The packed record that was rejected."""
        return copy_span(get_value(self.get_header("original", (REJECTED, DEAD_LETTER))))

    @property
    def sender_shard(self):
        return self.get_header("sender_shard", (WATERMARK, WATERMARK_REQUEST)).partition

    @property
    def is_forwarding(self):
        """Whether the sending shard has ever forwarded a record."""
        return self.get_header("is_forwarding", (WATERMARK, WATERMARK_REQUEST)).offset == 1

    @property
    def requested_until_ms(self):
        return self.get_header("requested_until_ms", (WATERMARK_REQUEST,)).time

    @property
    def query_name(self):
        return decode_span(get_type(self.get_header("query_name", (QUERY,))))

    @property
    def rank(self):
        return self.get_header("rank", (FORWARDED,)).offset


cdef str decode_span(Span text):
    return text.data[:text.size].decode("utf-8", "replace")


def unpack_records(bytes data not None, Py_ssize_t max_count=-1):
    """Returns the first `max_count` records of `data`, or all of them if `max_count` is negative."""
    cdef list records = []
    cdef Py_ssize_t start = 0
    cdef const Header* header
    cdef Record record
    while start < len(data) and len(records) != max_count:
        header = read_record(view_bytes(data), start)
        start += header.size
        record = Record.__new__(Record)
        record.kind = header.kind
        record.flags = header.flags
        record.depth = header.depth
        record.time = header.time
        record.partition = header.partition
        record.offset = header.offset
        record.type = decode_span(get_type(header))
        record.topic = decode_span(get_topic(header))
        record.key = None if header.flags & NO_KEY else copy_span(get_key(header))
        record.value = None if header.flags & NO_VALUE else copy_span(get_value(header))
        record.headers = decode_header_pairs(get_headers(header))
        record.packed = copy_span(view_record(header))
        records.append(record)
    return records


def pack_record(
    int kind,
    str type not None="",
    bytes key=b"",
    bytes value=b"",
    headers=(),
    long long time=0,
    str topic not None="",
    int partition=-1,
    long long offset=-1,
    int flags=0,
):
    """Packs a record from raw header fields. Prefer the constructor for the record's kind."""
    cdef Buffer out = Buffer.__new__(Buffer)
    cdef bytes encoded_type = type.encode()[:0xFFFF]
    cdef bytes encoded_topic = topic.encode()[:0xFFFF]
    cdef bytes packed_headers = pack_headers(headers) if headers else b""
    cdef Header* record = add_record(
        out,
        kind,
        view_bytes(encoded_type),
        view_bytes(encoded_topic),
        make_empty_span() if key is None else view_bytes(key),
        view_bytes(packed_headers),
        make_empty_span() if value is None else view_bytes(value),
    )
    record.flags = flags | (NO_KEY if key is None else 0) | (NO_VALUE if value is None else 0)
    record.time = time
    record.partition = partition
    record.offset = offset
    return out.take_bytes()


def pack_event(type, key, value, *, headers=(), time_ms=0, topic="", partition=-1, offset=-1, flags=0):
    return pack_record(EVENT, type, key, value, headers, time_ms, topic, partition, offset, flags)


def pack_message(flow_id, key, payload, *, time_ms):
    """`payload` is a packed `MessagePayload`."""
    return pack_record(MESSAGE, type=flow_id, key=key, value=payload, time=time_ms, topic=flow_id)


def pack_result(result):
    return pack_record(RESULT, value=result)


def pack_tick(*, timers_until_ms, retries_until_ms, fired_count, skips_missed):
    flags = SKIP_MISSED if skips_missed else 0
    return pack_record(TICK, time=timers_until_ms, partition=fired_count, offset=retries_until_ms, flags=flags)


def pack_activation(digest, bundle, *, app_identity):
    return pack_record(ACTIVATE, key=digest.encode(), value=bundle, offset=app_identity)


def pack_run_command(action, run_number, *, client, result):
    """`action` is "cancel", "retry" or "resolve". `result` is the packed activity result for "resolve"."""
    return pack_record(COMMAND, type=action, key=client, value=result, offset=run_number)


def pack_redrive_command(letter_id, record, *, rejected_at_ms, time_ms):
    return pack_record(COMMAND, type="redrive", value=record, time=time_ms, topic=letter_id, offset=rejected_at_ms)


def pack_deploy_command(revision):
    return pack_record(COMMAND, type="deploy", offset=revision)


def pack_rejected(reason, message, record, *, time_ms=0, offset=-1):
    """Packs an input whose only effect is a dead letter for the packed `record`."""
    text = message.encode(errors="replace")
    return pack_record(REJECTED, type=reason, key=text, value=record, time=time_ms, offset=offset)


def pack_dead_letter(reason, message, record, *, time_ms):
    return pack_record(DEAD_LETTER, type=reason, key=message.encode(errors="replace"), value=record, time=time_ms)


def pack_notice(message, *, time_ms=0):
    return pack_record(NOTICE, value=message.encode(), time=time_ms)


def pack_reply(client, payload):
    """`payload` is a packed `ReplyPayload`."""
    return pack_record(REPLY, key=client, value=payload)


def pack_watermark(sender_shard, payload, *, is_forwarding, key=b""):
    return pack_record(WATERMARK, key=key, value=payload, partition=sender_shard, offset=int(is_forwarding))


def pack_watermark_request(sender_shard, until_ms, *, is_forwarding, key=b""):
    return pack_record(WATERMARK_REQUEST, key=key, time=until_ms, partition=sender_shard, offset=int(is_forwarding))


def pack_query(name, client, arguments):
    return pack_record(QUERY, type=name, key=client, value=arguments)


def pack_forwarded_header(topic, partition, rank):
    """Packs the record that precedes forwarded events and identifies their input partition."""
    return pack_record(FORWARDED, topic=topic, partition=partition, offset=rank)


def compute_shard(bytes key not None, int shards, bint crc32=False):
    """Returns the shard that owns the record key `key`."""
    return compute_partition(view_bytes(key), shards, crc32)
