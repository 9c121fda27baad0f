"""Determines an input event's time: from a payload field (`time.fields`), or in place of an implausible timestamp.

The time is written to the record before the record is merged, forwarded and journalled, so a replay needs neither
the settings nor a clock.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

cimport cython

from streamflow._core.base.records cimport (
    EVENT,
    TIME_REPLACED,
    Header,
    find_header,
    get_headers,
    get_type,
    get_value,
    read_record,
)
from streamflow._core.base.spans cimport Span, copy_span, spans_equal, view_bytes
from streamflow._core.input.timestamps cimport MAX_PLAUSIBLE_MS, MIN_PLAUSIBLE_MS, parse_timestamp
from streamflow._core.values.projection cimport Projection
from streamflow._core.values.values cimport EvalError, describe_value

import re

import msgspec

from streamflow._core.base.records import pack_rejected

EXPLICIT_TIME_HEADER = "streamflow-event-time"
"""Holds, in epoch milliseconds, a sender's explicit time that would be implausible as a Kafka timestamp."""

cdef bytes ENCODED_TIME_HEADER = EXPLICIT_TIME_HEADER.encode()
cdef object EXPLICIT_TIME = re.compile(rb"-?[0-9]{1,14}")
cdef long long YEAR_ONE_MS = -62_135_596_800_000
cdef object decode_json = msgspec.json.Decoder().decode


@cython.final
cdef class TimeField:
    """The payload field, at the dotted `path`, that holds the time of each event of `event_type`."""

    def __init__(self, str event_type not None, str path not None):
        self.event_type = event_type.encode()
        self.path = path
        self.names = path.split(".")
        requested_fields = None
        for name in reversed(self.names):
            requested_fields = {name: requested_fields}
        self.projection = Projection(requested_fields)

    cdef bytes assign_time(self, Header* record):
        """Sets `record.time` and returns None, or returns a packed rejection if the field holds no time."""
        cdef Span data = get_value(record)
        try:
            value = self.read_value(data) if data.size else None
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            message = f"the data of {self.event_type.decode()} is not JSON: {error}"
            return reject_record(record, "invalid_json", message)
        try:
            record.time = convert_to_milliseconds(value)
        except ValueError as error:
            message = f'the time field "{self.path}" of {self.event_type.decode()} {error}'
            return reject_record(record, "invalid_time", message)
        return None

    cdef object read_value(self, Span data):
        """Returns the field's value in the JSON `data`, or None if the field is missing."""
        try:
            value = self.projection.read_fields(data)
        except (msgspec.MsgspecError, ValueError, EvalError):
            value = None
        if value is None:
            value = decode_json(copy_span(data))
        for name in self.names:
            value = (<dict>value).get(name) if type(value) is dict else None
        return value


cdef long long convert_to_milliseconds(object value) except? -1:
    """Converts a field's JSON value to a time. The message of the `ValueError` completes a sentence about the field."""
    if value is None:
        raise ValueError("is missing or null")
    number = value
    if type(value) is str:
        if (<str>value).isdecimal():  # The JSON form of a 64-bit integer in Protobuf and some other serializers.
            number = float(value)
        else:
            try:
                return parse_timestamp(<str>value)
            except ValueError:
                pass
    if type(number) is int or type(number) is float:
        if MIN_PLAUSIBLE_MS <= number <= MAX_PLAUSIBLE_MS:
            return int(number)
        expected = "milliseconds since 1970, not seconds or microseconds; write a time before 1974 as RFC 3339 text"
    else:
        expected = "RFC 3339 text, such as 2026-03-01T09:00:00Z, or milliseconds since 1970"
    raise ValueError(f"is {describe_value(value)}: expected {expected}")


cdef bytes reject_record(const Header* record, str reason, str message):
    original = (<const char*>record)[:record.size]
    return pack_rejected(reason, message, original, time_ms=record.time, offset=record.offset)


@cython.final
cdef class TimeExtractor:
    def __init__(self, paths_by_type):
        """`paths_by_type` maps an event type to the dotted path of its time field, as `time.fields` does."""
        self.fields = [TimeField(event_type, path) for event_type, path in paths_by_type.items()]
        self.has_fields = len(self.fields) > 0

    cdef TimeField find_field(self, const Header* record):
        """Returns the time field of `record`, or None. An event that the app emitted keeps its emitter's time."""
        if record.kind == EVENT and record.depth == 0:
            for field in self.fields:
                if spans_equal(view_bytes((<TimeField>field).event_type), get_type(record)):
                    return <TimeField>field
        return None

    def assign_event_time(self, bytes packed not None):
        """Returns the packed event with its field's time, or its rejection. Any other record is returned unchanged."""
        cdef TimeField field = self.find_field(read_record(view_bytes(packed), 0)) if self.has_fields else None
        if field is None:
            return packed
        cdef bytes copy = PyBytes_FromStringAndSize(packed, len(packed))
        return field.assign_time(<Header*>PyBytes_AS_STRING(copy)) or copy


cdef int replace_timestamp(Header* record, long long arrival_ms) except -1:
    """Replaces an implausible `record.time` by the sender's explicit time, if there is one, or else `arrival_ms`."""
    cdef bytes explicit_time = copy_span(find_header(get_headers(record), view_bytes(ENCODED_TIME_HEADER)))
    if explicit_time and EXPLICIT_TIME.fullmatch(explicit_time) and int(explicit_time) >= YEAR_ONE_MS:
        record.time = int(explicit_time)
    else:
        record.time = arrival_ms
        record.flags |= TIME_REPLACED
    return 0
