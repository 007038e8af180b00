#include "base/alloc.h"

#include "base/account.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

static _Atomic uint64_t n_allocations;
static _Atomic uint64_t doomed_allocation = UINT64_MAX;

bool cria_alloc_permit(void) {
    return atomic_fetch_add_explicit(&n_allocations, 1, memory_order_relaxed) != doomed_allocation;
}

uint64_t cria_alloc_count(void) {
    return n_allocations;
}

void cria_alloc_fail_after(uint64_t n) {
    doomed_allocation = n_allocations + n;
}

void cria_alloc_stop_failing(void) {
    doomed_allocation = UINT64_MAX;
}

/* The bytes to ask the system for, or 0 to refuse. */
static size_t permitted_bytes(size_t count, size_t size, void *replaced) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX || !cria_alloc_permit()) return 0;
    if (!cria_account_permits(bytes, replaced)) return 0;
    return bytes ? bytes : 1;
}

void *cria_malloc(size_t count, size_t size) {
    return cria_realloc(NULL, count, size);
}

void *cria_calloc(size_t count, size_t size) {
    size_t bytes = permitted_bytes(count, size, NULL);
    return bytes ? cria_account_charge(calloc(1, bytes)) : NULL;
}

void *cria_calloc_aligned(size_t count, size_t size) {
    size_t bytes = permitted_bytes(count, size, NULL);
    void *memory = NULL;
    if (!bytes || posix_memalign(&memory, CACHE_LINE, bytes) != 0) return NULL;
    return memset(cria_account_charge(memory), 0, bytes);
}

void *cria_realloc(void *memory, size_t count, size_t size) {
    size_t bytes = permitted_bytes(count, size, memory);
    if (!bytes) return NULL;
    cria_account_credit(memory);
    void *moved = realloc(memory, bytes);
    cria_account_charge(moved ? moved : memory);
    return moved;
}

void *cria_memdup(const void *source, size_t count, size_t size) {
    void *copy = cria_malloc(count, size);
    if (copy && count) memcpy(copy, source, count * size);
    return copy;
}

char *cria_strdup(cria_str text) {
    char *copy = cria_calloc(text.len + 1, 1);
    if (copy && text.len) memcpy(copy, text.data, text.len);
    return copy;
}

void cria_free(const void *memory) {
    cria_account_credit((void *)memory);
    free((void *)memory);
}
