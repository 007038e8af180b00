/* pointer.h: what a schema's "$ref" points at. */
#pragma once

#include "base/json.h"

enum { CRIA_POINTER_MAX_NAME_BYTES = 4096 };

/* Optional: told each name on the way, without its escapes. */
typedef struct {
    void (*visit)(void *user, cria_str name);
    void *user;
} cria_pointer_trail;

/* NULL unless `reference` is a JSON Pointer in a URI, such as "#/$defs/a", to something in the document.
 * It allocates nothing. */
json_t *cria_pointer_follow(cria_str reference, json_t *document, cria_pointer_trail trail);
