/* walk.h: what lies under a folder. A link is listed as a file, and never entered.
 * Ownership: a zeroed walk is empty, and deinit releases one, also after a failure. */
#pragma once

#include "base/arena.h"
#include "base/array.h"

#include <sys/stat.h>

typedef struct {
    const char *path;
    const char *name; /* The end of the path, from below the folder. */
    bool is_folder, is_link;
    struct stat content; /* Of what a link leads to, and zeroed if that is nothing. */
} cria_walked;

typedef struct {
    CRIA_ARRAY(cria_walked) entries; /* By name, so a folder comes before what it holds. */
    cria_arena arena;
} cria_walk;

/* A folder's own entries are at depth 1. One that does not exist is empty. */
cria_status cria_walk_init(cria_walk *walk, const char *folder, int max_depth, cria_error *err);
void cria_walk_deinit(cria_walk *walk);
