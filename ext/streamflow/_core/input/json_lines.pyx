"""Conversion between JSON Lines events and packed records, and the input loop of a file run."""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memchr

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.records cimport (
    EVENT,
    REJECTED,
    Header,
    add_header,
    add_record,
    get_key,
    get_record,
    get_type,
    get_value,
    read_record,
)
from streamflow._core.base.spans cimport Span, make_empty_span, make_span, view_bytes
from streamflow._core.input.event_time cimport TimeExtractor, TimeField
from streamflow._core.input.timestamps cimport MAX_PLAUSIBLE_MS, MIN_PLAUSIBLE_MS, parse_timestamp
from streamflow._core.shard.shard cimport Shard
from streamflow._core.state.timers cimport MAX_TIMESTAMP
from streamflow._core.values.json_writer cimport write_text
from streamflow._core.values.values cimport get_utf8

from typing import Annotated

import msgspec

from streamflow.durations import format_time

UNTIMED = -MAX_TIMESTAMP

cdef object PlainLine = msgspec.defstruct(
    "PlainLine",
    [
        ("type", str),
        ("key", str | int),
        ("data", msgspec.Raw),
        ("time", str | Annotated[int, msgspec.Meta(ge=MIN_PLAUSIBLE_MS, le=MAX_PLAUSIBLE_MS)] | None, None),
        ("id", Annotated[str, msgspec.Meta(min_length=1)] | None, None),
    ],
    forbid_unknown_fields=True,
    gc=False,
)
cdef object decode_line = msgspec.json.Decoder(PlainLine).decode


cpdef object decode_simple_line(bytes line):
    """Decodes a line on the fast path. Raises `ValueError` or `MsgspecError` if the line needs the fallback parser."""
    cdef Py_buffer data
    decoded = decode_line(line)
    PyObject_GetBuffer(decoded.data, &data, PyBUF_SIMPLE)
    cdef bint is_ambiguous = may_have_duplicate_fields(view_bytes(line), make_span(<char*>data.buf, data.len))
    PyBuffer_Release(&data)
    if is_ambiguous:
        raise ValueError
    return decoded


cdef bint may_have_duplicate_fields(Span line, Span data) noexcept:
    """Returns whether the valid JSON `line` may contain a field twice. Its substring `data` is not examined."""
    cdef const char* cursor = line.data
    cdef const char* text = cursor
    cdef unsigned int seen = 0, bit
    while cursor < line.data + line.size:
        if cursor == data.data:
            cursor += data.size
            continue
        if cursor[0] == c'"':
            text = cursor + 1
            cursor = <const char*>memchr(text, c'"', line.data + line.size - text)
            if cursor[-1] == c"\\":
                return True
        elif cursor[0] == c":":
            bit = 1u << (text[1] & 31)  # The second letter identifies each field name.
            if seen & bit or text[0] == c"\\" or text[1] == c"\\":
                return True
            seen |= bit
        cursor += 1
    return False


cdef class LineReader:
    """Packs JSON lines into records. Lines outside the fast path go to `fallback(line, line_number)`."""

    cdef object fallback
    cdef Buffer headers
    cdef TimeExtractor time_extractor
    cdef public long long line_count

    def __init__(self, fallback, TimeExtractor time_extractor=None):
        self.fallback = fallback
        self.headers = Buffer()
        self.time_extractor = time_extractor or TimeExtractor({})

    def pack_lines(self, bytes lines not None):
        """Packs complete `lines`. A record's offset is its line number, and its time is `UNTIMED` if it has none."""
        cdef Buffer out = Buffer.__new__(Buffer)
        cdef const char* start = lines
        cdef const char* end = start + len(lines)
        cdef const char* stop
        cdef Py_ssize_t record_start
        out.reserve(len(lines))
        while start < end:
            stop = <const char*>memchr(start, c"\n", end - start)
            stop = end if stop == NULL else stop
            line = start[:stop - start]
            start = stop + 1
            self.line_count += 1
            record_start = out.size
            try:
                self.pack_simple_line(decode_simple_line(line), out)
            except (ValueError, msgspec.MsgspecError, RecursionError):
                packed = self.fallback(line, self.line_count)
                out.write(<bytes>packed, len(packed))
            if self.time_extractor.has_fields and out.size > record_start:
                self.assign_time(out, record_start)
        return out.take_bytes()

    cdef int pack_simple_line(self, object line, Buffer out) except -1:
        cdef Span type, key, id, headers = make_empty_span()
        cdef Py_buffer data
        name = line.type
        entity = str(line.key)
        timestamp = line.time
        event_id = line.id
        cdef long long time = -MAX_TIMESTAMP
        if timestamp is not None:
            time = parse_timestamp(<str>timestamp) if isinstance(timestamp, str) else <long long>timestamp
        type.data = get_utf8(<str>name, &type.size)
        key.data = get_utf8(<str>entity, &key.size)
        if type.size > 1000:
            raise ValueError
        if event_id is not None:
            self.headers.size = 0
            id.data = get_utf8(<str>event_id, &id.size)
            add_header(self.headers, make_span(b"id", 2), id)
            headers = make_span(self.headers.data, self.headers.size)
        PyObject_GetBuffer(line.data, &data, PyBUF_SIMPLE)
        cdef Header* record = add_record(
            out, EVENT, type, make_empty_span(), key, headers, make_span(<char*>data.buf, data.len)
        )
        PyBuffer_Release(&data)
        record.time = time
        record.offset = self.line_count
        return 0

    cdef int assign_time(self, Buffer out, Py_ssize_t start) except -1:
        """Takes the time of the last record of `out`, at byte `start`, from its time field if it has one."""
        cdef TimeField field = self.time_extractor.find_field(get_record(out, start))
        cdef bytes rejection = None if field is None else field.assign_time(get_record(out, start))
        if rejection is not None:
            out.size = start
            out.write(rejection, len(rejection))
            get_record(out, start).time = -MAX_TIMESTAMP
        return 0


def apply_lines(Shard shard not None, bytes records not None, Py_ssize_t start, Py_ssize_t max_requests):
    """Applies `records` from byte `start` in virtual time. Returns the offset of the first unapplied record.

    The loop stops when the batch is full or pending activity requests must complete first. Untimed lines occur at
    one instant, so up to `max_requests` of their requests may be in flight together if their keys differ.
    """
    cdef Header* record
    cdef Header* original
    cdef set active_keys = None
    cdef Py_ssize_t prefetched_end = 0
    while start < len(records) and not shard.is_batch_full():
        if start >= prefetched_end:
            prefetched_end = shard.prefetch_entities(view_bytes(records), start)
        record = <Header*>(PyBytes_AS_STRING(records) + start)
        if shard.context.batch.requests:
            if record.time > shard.context.now or len(shard.context.batch.requests) >= max_requests:
                break
            active_keys = (
                {request.key.encode() for request in shard.context.batch.requests}
                if active_keys is None
                else active_keys
            )
            key = get_key(record).data[:record.key_size]
            if key in active_keys:
                break
            active_keys.add(key)
        if record.time > shard.context.now:
            if shard.fire_due_timers(record.time - 1, limit=1, skip_missed=False, retries=False):
                continue
        if record.time == -MAX_TIMESTAMP:
            record.time = shard.context.now  # Mutating `records` is safe: `LineReader` created it for this call.
            if record.kind == REJECTED:  # A redrive applies the original record, which therefore needs a time too.
                original = <Header*>get_value(record).data
                if original.time == -MAX_TIMESTAMP:
                    original.time = record.time
        shard.apply_record(record, record.time)
        start += record.size
    return start


def get_line_position(bytes records not None, Py_ssize_t start):
    """Returns the line number and timestamp of the record at byte `start`."""
    cdef const Header* record = read_record(view_bytes(records), start)
    return record.offset, record.time


def format_lines(bytes records not None):
    """Returns one JSON line for each EVENT record in `records`."""
    cdef Buffer out = Buffer.__new__(Buffer)
    cdef const Header* record
    cdef Py_ssize_t start = 0
    cdef long long minute = MAX_TIMESTAMP
    cdef int minute_offset_ms
    cdef bytes minute_text = None
    cdef char* text
    out.reserve(len(records) + len(records) // 4)
    while start < len(records):
        record = read_record(view_bytes(records), start)
        start += record.size
        if record.kind != EVENT:
            continue
        out.write(b'{"type":', 8)
        write_text(get_type(record).data, record.type_size, out)
        out.write(b',"key":', 7)
        write_text(get_key(record).data, record.key_size, out)
        out.write(b',"data":', 8)
        out.write(get_value(record).data, get_value(record).size)
        if record.time // 60_000 != minute:
            minute = record.time // 60_000
            minute_text = f',"time":"{format_time(minute * 60_000)[:17]}'.encode()
        out.write(minute_text, len(minute_text))
        minute_offset_ms = record.time - minute * 60_000
        text = out.reserve(6)
        text[0] = c"0" + minute_offset_ms // 10_000
        text[1] = c"0" + minute_offset_ms // 1000 % 10
        text[2] = c"."
        text[3] = c"0" + minute_offset_ms // 100 % 10
        text[4] = c"0" + minute_offset_ms // 10 % 10
        text[5] = c"0" + minute_offset_ms % 10
        out.size += 6 if minute_offset_ms % 1000 else 2
        out.write(b'Z"}\n', 4)
    return out.take_bytes()
