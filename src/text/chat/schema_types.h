/* schema_types.h: what the syntaxes of calls need to know about a tool's schema, without compiling it. */
#pragma once

#include "base/json.h"

/* What a schema stands for once its `$ref`s within `document` are followed. NULL if they lead nowhere. */
json_t *cria_schema_resolve(json_t *schema, json_t *document);

#define CRIA_TYPE_BIT(json_type) (1U << (json_type))

/* The types that an object's member may have, as CRIA_TYPE_BITs. It errs on the side of more. */
unsigned cria_schema_member_types(json_t *schema, json_t *document, cria_str key);

/* The schema of an object's member or, if `key` is NULL, of a list's items. NULL if there is none. Of the branches of
 * an anyOf or oneOf, the first that has one counts. */
json_t *cria_schema_part(json_t *schema, json_t *document, const cria_str *key);

/* The types that a value of the schema may have, as CRIA_TYPE_BITs. It errs on the side of more. Adds the work that
 * it took to *n_steps, unless that is NULL. */
unsigned cria_schema_types(json_t *schema, json_t *document, size_t *n_steps);
