"""Verifies the private dict layout that `cpython_internals.pxd` assumes. `streamflow._core` calls it at import."""

import sys


cdef bint matches_dict_layout(int entry_count) except -1:
    names = [sys.intern(f"field_{index}") for index in range(entry_count)]
    cdef dict probe = {name: object() for name in names}
    cdef DictEntry* entry
    deleted_name = names.pop(0)
    del probe[deleted_name]
    if find_dict_entry(probe, deleted_name) != NULL:
        return False
    for name in names:
        entry = find_dict_entry(probe, name)
        if entry == NULL or entry.value != <PyObject*>probe[name]:
            return False
    return True


def verify_dict_layout():
    """Raises `ImportError` if the engine reads dict entries directly and this interpreter stores them differently."""
    if not READS_DICT_LAYOUT:
        return
    for entry_count in range(2, MAX_SEARCHED_ENTRIES + 1):
        if not matches_dict_layout(entry_count):
            raise ImportError(
                f"Python {sys.version} does not have the dict layout that streamflow was compiled for "
                f"(checked with {entry_count} entries): use a standard build of CPython, and reinstall streamflow"
            )
