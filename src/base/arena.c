#include "base/arena.h"

#include "base/alloc.h"
#include "base/span.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

/* Under AddressSanitizer a gap follows each allocation, so that running into the next one is noticed. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = alignof(max_align_t) };
#else
#define ASAN_POISON_MEMORY_REGION(memory, size_bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum { FIRST_BLOCK_BYTES = 4096, LARGEST_BLOCK_BYTES = 1 << 20 };

typedef struct cria_arena_block {
    struct cria_arena_block *previous;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
} block;

void cria_arena_deinit(cria_arena *arena) {
    for (block *next = arena->block, *previous; next; next = previous) {
        previous = next->previous;
        cria_free(next);
    }
    *arena = (cria_arena){0};
}

void *cria_arena_alloc(cria_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) return NULL;
    bytes = cria_round_up(bytes, alignof(max_align_t));
    block *last = arena->block;
    if (!last || last->capacity - last->used < bytes + GAP_BYTES) {
        size_t usual = cria_min(FIRST_BLOCK_BYTES + arena->size_bytes, LARGEST_BLOCK_BYTES);
        size_t capacity = cria_max(bytes + GAP_BYTES, usual);
        last = cria_calloc(1, sizeof *last + capacity);
        if (!last) return NULL;
        last->previous = arena->block;
        last->capacity = capacity;
        arena->block = last;
    }
    char *memory = last->bytes + last->used;
    ASAN_POISON_MEMORY_REGION(memory + count * size, bytes + GAP_BYTES - count * size);
    last->used += bytes + GAP_BYTES;
    arena->size_bytes += bytes;
    return memory;
}

void *cria_arena_copy(cria_arena *arena, const void *source, size_t count, size_t size) {
    void *copy = cria_arena_alloc(arena, count, size);
    if (copy && count) memcpy(copy, source, count * size);
    return copy;
}

char *cria_arena_strdup(cria_arena *arena, cria_str text) {
    char *copy = cria_arena_alloc(arena, text.len + 1, 1);
    if (copy && text.len) memcpy(copy, text.data, text.len);
    return copy;
}

char *cria_arena_printf(cria_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t len = (unsigned)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = cria_arena_alloc(arena, len + 1, 1);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, len + 1, format, args);
    va_end(args);
    return text;
}
