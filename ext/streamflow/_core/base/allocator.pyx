"""Process-wide allocator tuning for a cache of many small rows. Has an effect only on Linux with glibc."""


cdef extern from *:
    """
    #if defined(__linux__) && defined(__GLIBC__)
    #include <malloc.h>
    #include <sys/mman.h>

    #define SF_HUGE ((size_t)2 << 20)
    static char *sf_spare, *sf_spare_end;

    static void* sf_allocate_arena(void* context, size_t size) {
        if (size < SF_HUGE / 2) {  /* A frame stack chunk, not an object arena. */
            void* area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            return area == MAP_FAILED ? NULL : area;
        }
        if (size > (size_t)(sf_spare_end - sf_spare)) {
            size_t aligned_size = (size + SF_HUGE - 1) & -SF_HUGE;
            char* area = mmap(NULL, aligned_size + SF_HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (area == MAP_FAILED) return NULL;
            size_t padding = -(size_t)area & (SF_HUGE - 1);
            munmap(area, padding);
            munmap(area + padding + aligned_size, SF_HUGE - padding);
            munmap(sf_spare, sf_spare_end - sf_spare);
            sf_spare = area + padding;
            sf_spare_end = sf_spare + aligned_size;
            madvise(sf_spare, aligned_size, MADV_HUGEPAGE);
        }
        sf_spare += size;
        return sf_spare - size;
    }

    static void sf_tune_allocator(void) {
        PyObjectArenaAllocator arenas;
        PyObject_GetArenaAllocator(&arenas);  /* The default free function calls munmap, which is also correct here. */
        arenas.alloc = sf_allocate_arena;
        PyObject_SetArenaAllocator(&arenas);
        mallopt(M_MMAP_THRESHOLD, 16 << 20);
        mallopt(M_TRIM_THRESHOLD, 64 << 20);
        mallopt(M_ARENA_MAX, 3);  /* Each malloc arena retains its peak size. */
    }
    #else
    static void sf_tune_allocator(void) {}
    #endif
    """
    void sf_tune_allocator()


def tune_allocator():
    """Permanently places Python's object arenas in huge pages, and makes glibc retain freed buffers for reuse."""
    sf_tune_allocator()
