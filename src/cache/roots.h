/* roots.h: numbers for the roots of the prefix tree. Sequences share work only under one root, so a root's name holds
 * whatever must keep them apart. Names are compared whole, and a number is never given out twice, and 0 never.
 * Threads: one at a time. A zeroed table is empty. */
#pragma once

#include "cria.h"

enum { CRIA_MAX_ROOT_NAMES = 1024 };

typedef struct {
    struct cria_root_name *latest; /* The others follow, by their last use. */
    uint64_t n_given;
} cria_roots;

void cria_roots_deinit(cria_roots *roots);

/* A root that no name leads to. */
uint64_t cria_roots_make_private(cria_roots *roots);
bool cria_root_is_private(uint64_t root);
/* Each root has a twin for the texts that LongRoPE turns by its other factors. */
uint64_t cria_root_of_long_texts(uint64_t root);
bool cria_root_is_long(uint64_t root);
/* False when memory runs out. Past the limit the name unused longest is forgotten, and with it what it had cached. */
bool cria_roots_find(cria_roots *roots, cria_str name, uint64_t *root);
