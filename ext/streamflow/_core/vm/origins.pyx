"""The origin of an event: the metadata that it keeps while messages pass it from key to key.

An origin is a map with the event's `key`, `time`, `depth` and `headers`, and any fields that a flow has added. A
MESSAGE record stores `headers` and `depth` as its own, and the other fields as JSON in the header `ORIGIN_HEADER`.
The record's `time` remains the send time, because it advances the receiver's clock. This layout is persisted.
"""

from streamflow._core.base.records cimport MESSAGE, Header, decode_header_map, get_headers

from msgspec.json import decode as decode_json, encode as encode_json

from streamflow._core.base.records import pack_headers

cdef str ORIGIN_HEADER = "streamflow-origin"


cdef bytes encode_origin(dict origin):
    """Returns the packed headers of a message that has `origin`."""
    cdef dict fields = origin.copy()
    cdef dict headers = fields.pop("headers")
    del fields["depth"]
    return pack_headers([*headers.items(), (ORIGIN_HEADER, encode_json(fields))])


cdef dict decode_origin(const Header* record, str key):
    """Returns the origin that `record` carries. Any other record, which has the key `key`, is its own origin."""
    cdef dict headers = decode_header_map(get_headers(record))
    cdef dict origin = {"key": key, "time": record.time, "depth": record.depth, "headers": headers}
    headers.pop("streamflow-reply", None)
    if record.kind == MESSAGE and ORIGIN_HEADER in headers:
        origin.update(decode_json(headers.pop(ORIGIN_HEADER)))
    return origin
