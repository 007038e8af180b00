/* format.h: one chat template, with what trial renderings show it can do. */
#pragma once

#include "base/arena.h"
#include "text/chat/syntax.h"
#include "text/template/template.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    const cria_tokenizer *tokenizer;
    cria_str source;         /* Borrowed. */
    cria_template *template; /* NULL if it does not compile, */
    cria_error problem;      /* and why. */
    cria_arena arena;        /* Owns the syntaxes. */
    cria_content_syntax content;
    const cria_reasoning_syntax *reasoning; /* NULL if it has none. */
    const cria_call_syntax *calls;          /* NULL if it has none that cria can follow. */
    bool needs_tool_list;                   /* It fails unless `tools` is a list, so it gets an empty one for none. */
    bool needs_parts;                       /* It reads only content that is a list of parts. */
    bool shows_first_system;                /* It writes out a system message that comes first, */
    bool shows_later_system;                /* and one that does not. */
} cria_chat_format;

/* Fails only when memory runs out. Deinit releases everything, also after a failure. */
cria_status cria_chat_format_init(cria_chat_format *format, cria_str source, const cria_tokenizer *tokenizer,
                                  cria_error *err);
void cria_chat_format_deinit(cria_chat_format *format);

/* Renders with the variables that `transformers` passes. `given` must hold "messages" and "add_generation_prompt".
 * It may hold the others, and gains none. */
cria_status cria_chat_format_render(const cria_chat_format *format, json_t *given, cria_rendering *out,
                                    cria_error *err);
