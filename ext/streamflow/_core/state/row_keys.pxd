# The keys of a shard's rows. The first byte selects the row type. These formats are persisted.
#
#   c <request id>                     pending activity call
#   d <key> 0xFF <event id>            event id, for deduplication
#   d 0xFF "deploys"                   deployment history
#   d 0xFF "redriven " <letter id>     redriven dead letter
#   e <key> 0xFF <part>                entity
#   k <key>                            the numbers of the key's open runs
#   m                                  shard metadata
#   r <run number>                     run
#   s, t, w <due time> <number>        expiry group, timer, retry timer (see `TimerWheel.build_row_key`)
#   v <digest>                         version bundle
#
# Numbers are 64-bit big-endian. UTF-8 never contains 0xFF, so the separator is unambiguous, and the entities of one
# key are adjacent. An event's key is never empty, so the `d 0xFF` rows cannot collide with an event id.

from libc.string cimport memcpy

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.spans cimport Span, copy_span, make_span


cdef inline Span write_entity_key(Buffer scratch, Span key, Span part) except *:
    # The result points into `scratch`, and is valid until its next use.
    cdef char* row_key = scratch.reserve(key.size + part.size + 2)
    row_key[0] = c"e"
    memcpy(row_key + 1, key.data, key.size)
    row_key[key.size + 1] = <char>0xFF
    if part.size:
        memcpy(row_key + key.size + 2, part.data, part.size)
    return make_span(row_key, key.size + part.size + 2)


cdef inline bint is_part_key(bytes row_key) noexcept:
    # True for an entity with a non-empty part name. The key of a primary entity ends with the separator.
    return (<char*>row_key)[0] == c"e" and (<unsigned char*>row_key)[len(row_key) - 1] != 0xFF


cdef inline bytes make_numbered_key(char prefix, long long number):
    cdef char[9] row_key
    cdef int i
    row_key[0] = prefix
    for i in range(8):
        row_key[8 - i] = number >> 8 * i & 0xFF
    return row_key[:9]


cdef inline bytes make_call_key(long long request_id):
    return make_numbered_key(c"c", request_id)


cdef inline bytes make_run_key(long long run_number):
    return make_numbered_key(c"r", run_number)


cdef inline bytes make_run_index_key(bytes key):
    return b"k" + key


cdef inline bytes make_event_id_key(Span key, Span event_id):
    return b"d" + copy_span(key) + b"\xff" + copy_span(event_id)


cdef inline bytes make_deployments_key():
    return b"d\xffdeploys"


cdef inline bytes make_redrive_key(bytes letter_id):
    return b"d\xffredriven " + letter_id


cdef inline bytes make_version_key(bytes digest):
    return b"v" + digest
