/* alloc.h: every heap allocation of the library, so that tests can count them and make them fail.
 * All return NULL when memory runs out or count * size overflows, and never for an empty request.
 * cria_free, in cria.h, releases them all. */
#pragma once

#include "cria.h"

void *cria_malloc(size_t count, size_t size);
void *cria_calloc(size_t count, size_t size);
/* Zeroed and aligned to a cache line. */
void *cria_calloc_aligned(size_t count, size_t size);
/* Leaves `memory` alone on failure. */
void *cria_realloc(void *memory, size_t count, size_t size);
void *cria_memdup(const void *source, size_t count, size_t size);
/* A NUL-terminated copy. */
char *cria_strdup(cria_str text);

/* Counts one allocation. False when a test has asked for it to fail. */
bool cria_alloc_permit(void);
uint64_t cria_alloc_count(void);
/* Makes the allocation after the next `n` fail, once. */
void cria_alloc_fail_after(uint64_t n);
void cria_alloc_stop_failing(void);
