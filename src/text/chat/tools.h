/* tools.h: the tools of a chat, checked, and what the syntaxes need to know about their schemas. */
#pragma once

#include "base/json.h"

enum { CRIA_MAX_TOOLS = 1024, CRIA_MAX_TOOL_NAME_BYTES = 256 };

typedef struct {
    cria_str name;
    json_t *parameters; /* A schema. */
    bool is_strict;
    bool takes_nothing; /* It was declared without parameters. */
    size_t index;       /* In the request, for messages. */
} cria_tool;

typedef struct {
    const cria_tool *data;
    size_t len;
} cria_tool_span;

/* Zeroed means that there are none. */
typedef struct {
    json_t *declared;        /* All of them, for the prompt: each has a description and parameters. NULL if none. */
    cria_tool_span callable; /* Those that `allowed_tools` names. They borrow from `declared`. */
} cria_tools;

/* Deinit releases everything, also after a failure. */
cria_status cria_tools_init(cria_tools *tools, const cria_chat_options *options, cria_error *err);
void cria_tools_deinit(cria_tools *tools);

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
