/* templates.h: a model's chat templates, compiled once, with what trial renderings show about them.
 * Ownership: they borrow the tokenizer. Threads: they never change, so any number may share them. */
#pragma once

#include "text/chat/format.h"

typedef struct cria_chat_templates cria_chat_templates;

/* `replacement`, if not empty, is used in place of the metadata's templates. Fails only when memory runs out: a
 * template that is missing or broken is reported when a chat needs it. */
cria_status cria_chat_templates_create(const cria_metadata *metadata, const cria_tokenizer *tokenizer,
                                       cria_str replacement, cria_chat_templates **out, cria_error *err);
void cria_chat_templates_destroy(cria_chat_templates *templates);

const cria_chat_template_info *cria_chat_templates_describe(const cria_chat_templates *templates);
/* The template for a chat with or without tools. CRIA_ERR_UNSUPPORTED if it is missing or broken. */
cria_status cria_chat_templates_choose(const cria_chat_templates *templates, bool has_tools,
                                       const cria_chat_format **out, cria_error *err);
