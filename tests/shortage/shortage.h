/* shortage.h: in a program that links shortage.c, every demand for heap memory, a mapping or a thread is counted and
 * can be refused, whichever library makes it. With SHORTAGE_FILE set, the state below lives in that file, so that
 * another process can steer it: tests/python/support/shortage.py does. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { SHORTAGE_MAX_DEMANDS = 1 << 18 };

typedef struct {
    _Atomic int64_t n_demands;
    _Atomic int64_t first_refused, n_to_refuse; /* In the count of demands. */
    _Atomic int64_t n_refused;
    _Atomic int64_t n_held; /* Heap blocks and mapped pages. */
    /* While this is set, a demand gets a hash of its callers. Refusing one demand per hash makes a quick sweep. */
    _Atomic int64_t notes_callers;
    uint64_t callers[SHORTAGE_MAX_DEMANDS];
} shortage_state;

extern shortage_state *shortage;
