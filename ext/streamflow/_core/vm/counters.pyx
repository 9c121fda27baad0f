"""The process-wide registry of counter labels. A shard stores each counter at its label's index."""

COUNTER_LABELS = []

cdef dict COUNTER_INDEXES = {}


cpdef Py_ssize_t register_counter(tuple label) except -1:
    """Returns the index of `label` in `COUNTER_LABELS`, appending the label if it is new."""
    if label not in COUNTER_INDEXES:
        COUNTER_INDEXES[label] = len(COUNTER_LABELS)
        COUNTER_LABELS.append(label)
    return COUNTER_INDEXES[label]
