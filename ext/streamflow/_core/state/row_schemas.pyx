# cython: wraparound=False
"""Row schemas: the entity kind, state, field names and timer names that many entity rows share.

A shard assigns permanent numbers to frequent schemas and stores them with each checkpoint, so their rows contain only
values. Any other row, such as one whose field names come from input data, embeds its schema description.
"""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject

cimport cython

from streamflow._core.values.values cimport pack_value, unpack_value

from sys import intern

from streamflow.errors import CorruptLog

cdef Py_ssize_t MAX_TOTAL_BYTES = 32 << 10
cdef Py_ssize_t MAX_DESCRIPTION_BYTES = 2 << 10
cdef Py_ssize_t MIN_ROW_COUNT = 8  # A schema is registered once this many rows use it between checkpoints.


cdef inline object intern_name(object name):
    return intern(name) if type(name) is str else name


cdef inline bint has_names(dict map, tuple names) except -1:
    cdef Py_ssize_t position = 0
    cdef PyObject* key
    if (0 if map is None else len(map)) != len(names):
        return False
    for name in names:
        PyDict_Next(map, &position, &key, NULL)
        if <object>key is not name and (type(name) is not str or name != <object>key):
            return False
    return True


@cython.final
cdef class RowSchema:
    def __init__(self, kind, state, fields, timers):
        self.kind = kind
        self.state = state
        self.fields = tuple(fields)
        self.timers = tuple(timers)
        self.empty_fields = dict.fromkeys(fields)


@cython.final
cdef class RowSchemaRegistry:
    def __init__(self, descriptions):
        self.descriptions = []
        self.by_number = []
        self.by_description = {}
        self.candidate_counts = {}
        for description in descriptions:
            self.register_schema(description)

    cdef RowSchema register_schema(self, bytes description):
        kind, state, fields, timers = unpack_value(description)
        fields = [intern_name(name) for name in fields]
        cdef RowSchema schema = RowSchema(intern(kind), intern_name(state), fields, map(intern, timers))
        schema.number = len(self.by_number)
        self.descriptions.append(description)
        self.by_number.append(schema)
        self.by_description[description] = schema
        self.size += len(description)
        return schema

    cdef object encode_reference(self, str kind, object state, dict fields, dict timers):
        """Returns the schema's number, or its packed description if the schema is not registered."""
        cdef RowSchema schema = self.last_used
        if schema is not None and kind == schema.kind and state == schema.state:
            if has_names(fields, schema.fields) and has_names(timers, schema.timers):
                return schema.number
        cdef bytes description = pack_value((kind, state, list(fields), list(timers or ())))
        schema = self.by_description.get(description)
        if schema is None:
            if len(description) > MAX_DESCRIPTION_BYTES or self.size + len(description) > MAX_TOTAL_BYTES:
                return description
            if len(self.candidate_counts) > 1000:
                self.candidate_counts.clear()
            self.candidate_counts[description] = count = self.candidate_counts.get(description, 0) + 1
            if count < MIN_ROW_COUNT:
                return description
            schema = self.register_schema(description)
        self.last_used = schema
        return schema.number

    def finish_checkpoint(self):
        self.candidate_counts.clear()

    cdef RowSchema resolve_reference(self, object stored):
        if type(stored) is bytes:
            return RowSchema(*unpack_value(stored))
        if not 0 <= stored < len(self.by_number):
            raise CorruptLog(
                f"an entity row refers to row schema {stored}, but its shard has only {len(self.by_number)} schemas"
            )
        return <RowSchema>self.by_number[stored]
