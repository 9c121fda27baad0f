# Every CPython interface that the engine uses beyond Cython's own declarations.
#
# Only the dict section depends on a private layout. `cpython_internals.pyx` verifies that layout at import.

from cpython.object cimport PyObject


# Public C API

cdef extern from "Python.h":
    Py_ssize_t get_refcount "Py_REFCNT" (PyObject* value) noexcept

    bint PyUnicode_IS_COMPACT_ASCII(object text)
    void* PyUnicode_DATA(object text)
    object PyUnicode_New(Py_ssize_t size, unsigned int max_character)

    object PyObject_Vectorcall(object function, PyObject** args, size_t count, PyObject* names)
    PyObject** PySequence_Fast_ITEMS(object sequence)

    # These use raw pointers, because resizing a bytes object requires the only reference to it.
    PyObject* allocate_bytes "PyBytes_FromStringAndSize" (const char* data, Py_ssize_t size) except NULL
    int resize_bytes "_PyBytes_Resize" (PyObject** data, Py_ssize_t size) except -1
    char* get_bytes_data "PyBytes_AS_STRING" (PyObject* data) noexcept


cdef extern from *:
    """
    static inline void sf_set_list_item(PyObject* list, Py_ssize_t index, PyObject* value) {
        PyObject* old_value = PyList_GET_ITEM(list, index);
        PyList_SET_ITEM(list, index, Py_NewRef(value));
        Py_DECREF(old_value);
    }

    static inline int sf_as_int64(PyObject* value, long long* out) {
        int overflow;
        *out = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    }
    """
    # Does not check `items` for None or `index` for range.
    void set_list_item "sf_set_list_item" (list items, Py_ssize_t index, object value) noexcept
    # `value` must be an int. Returns False if it does not fit a signed 64-bit integer.
    bint as_int64 "sf_as_int64" (object value, long long* out) noexcept


# Private dict layout
#
# A small dict with string keys is searched linearly for the identity of an interned name, which is faster than a hash
# lookup. Other dicts, names that are not found, and interpreters other than CPython 3.11 to 3.13 use the public API.

cdef extern from *:
    """
    #if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030E0000 && !defined(Py_GIL_DISABLED)
    #define SF_READS_DICT_LAYOUT 1
    #else
    #define SF_READS_DICT_LAYOUT 0
    #endif

    #define SF_DICT_KEYS_UNICODE 1 /* All keys are strings, and the values are stored beside them. */
    #define SF_MAX_SEARCHED_ENTRIES 16

    typedef struct { PyObject *key, *value; } sf_dict_entry; /* PyDictUnicodeEntry */
    typedef struct { /* PyDictKeysObject */
        Py_ssize_t refcount;
        uint8_t log2_size, log2_index_bytes, kind;
        uint32_t version;
        Py_ssize_t usable, entry_count;
        char indices[];
    } sf_dict_keys;

    #define sf_get_dict_keys(map) ((char*)((PyDictObject*)(map))->ma_keys)

    static inline sf_dict_entry* sf_find_dict_entry(PyObject* map, PyObject* name) {
    #if SF_READS_DICT_LAYOUT
        sf_dict_keys* keys = (sf_dict_keys*)sf_get_dict_keys(map);
        if (keys->kind == SF_DICT_KEYS_UNICODE && keys->entry_count <= SF_MAX_SEARCHED_ENTRIES) {
            sf_dict_entry* entry = (sf_dict_entry*)(keys->indices + ((size_t)1 << keys->log2_index_bytes));
            for (sf_dict_entry* end = entry + keys->entry_count; entry < end; entry++)
                if (entry->key == name) return entry;
        }
    #endif
        return NULL;
    }

    static inline PyObject* sf_get_field(PyObject* map, PyObject* name) {
        sf_dict_entry* entry = sf_find_dict_entry(map, name);
        return entry ? entry->value : PyDict_GetItemWithError(map, name);
    }

    static inline int sf_set_field(PyObject* map, PyObject* name, PyObject* value) {
        /* A container must go through PyDict_SetItem, which makes the garbage collector track the dict. */
        sf_dict_entry* entry = PyType_IS_GC(Py_TYPE(value)) ? NULL : sf_find_dict_entry(map, name);
        if (entry == NULL) return PyDict_SetItem(map, name, value);
        Py_SETREF(entry->value, Py_NewRef(value));
        return 0;
    }
    """
    const bint READS_DICT_LAYOUT "SF_READS_DICT_LAYOUT"
    const int MAX_SEARCHED_ENTRIES "SF_MAX_SEARCHED_ENTRIES"

    ctypedef struct DictEntry "sf_dict_entry":
        PyObject* key
        PyObject* value

    # In all of these, `map` must be a dict.
    DictEntry* find_dict_entry "sf_find_dict_entry" (object map, object name) noexcept
    PyObject* get_field "sf_get_field" (object map, object name) except? NULL
    int set_field "sf_set_field" (object map, object name, object value) except -1
    # The address of the dict's hash table, for prefetching only.
    char* get_dict_keys "sf_get_dict_keys" (PyObject* map) noexcept
