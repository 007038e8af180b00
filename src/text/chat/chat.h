/* chat.h: what a cria_chat holds, and the steps that make it. Nothing in it changes afterwards. */
#pragma once

#include "base/array.h"
#include "text/chat/images.h"
#include "text/chat/pattern.h"
#include "text/chat/templates.h"

/* Where the prompt leaves the model. */
typedef enum {
    CRIA_BEFORE_REASONING, /* It may reason, or go straight to its answer. */
    CRIA_IN_REASONING,
    CRIA_BEFORE_CONTENT,
    CRIA_IN_CONTENT,
} cria_turn_stage;

struct cria_chat {
    const cria_chat_format *format;
    cria_tools tools;
    cria_chat_images images;
    cria_rendering prompt;
    cria_token_array tokens;
    cria_turn_stage stage;
    cria_str opening; /* The end of the prompt, from a tag with which it opens reasoning for a new turn. */

    /* The template's syntaxes, with control tokens marked. Patterns that do not apply are NULL. */
    cria_arena arena;
    cria_reasoning_syntax reasoning;
    cria_content_syntax content;
    cria_call_syntax calls;

    cria_tool_choice tool_choice; /* NONE if there are no tools. */
    bool inlines_reasoning;
    uint32_t reasoning_budget;
    cria_token_array reasoning_open, reasoning_close;
    cria_grammar *grammar; /* NULL if the output is free. */
};

/* cria_chat_create, given a model and its parts. `options` may be NULL or of an older size. */
cria_status cria_chat_build(const cria_model *model, const cria_chat_templates *templates, cria_vocabulary *vocabulary,
                            const cria_chat_options *options, cria_chat **out, cria_error *err);

/* Sets `prompt`, `stage` and `opening`, given `format`, `tools` and empty `images`. */
cria_status cria_chat_write_prompt(cria_chat *chat, const cria_chat_options *options, cria_error *err);
/* Sets `grammar`, given all the rest. */
cria_status cria_chat_constrain(cria_chat *chat, cria_vocabulary *vocabulary, const cria_chat_options *options,
                                cria_error *err);
/* The rule for one tool's arguments. */
cria_status cria_chat_arguments_rule(cria_rules *rules, const cria_argument_syntax *syntax, const cria_tool *tool,
                                     cria_rule *out, cria_error *err);
