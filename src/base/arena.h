/* arena.h: many allocations that are released together. A zeroed arena is empty. One thread at a time. */
#pragma once

#include "base/status.h"

typedef struct {
    struct cria_arena_block *block;
    size_t size_bytes; /* Handed out so far, for callers that enforce a limit. */
} cria_arena;

void cria_arena_deinit(cria_arena *arena);

/* Each returns NULL when memory runs out. Memory is zeroed and aligned for any scalar; text ends in NUL. */
void *cria_arena_alloc(cria_arena *arena, size_t count, size_t size);
void *cria_arena_copy(cria_arena *arena, const void *source, size_t count, size_t size);
char *cria_arena_strdup(cria_arena *arena, cria_str text);
char *cria_arena_printf(cria_arena *arena, const char *format, ...) CRIA_PRINTF(2);
