from streamflow._core.base.records cimport Header


cdef bytes encode_origin(dict origin)
cdef dict decode_origin(const Header* record, str key)
