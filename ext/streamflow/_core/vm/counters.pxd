cpdef Py_ssize_t register_counter(tuple label) except -1
