/* tools.h: the tools of a chat, checked. */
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
