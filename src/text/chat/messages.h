/* messages.h: a request's messages, checked and put in the form that a template expects. */
#pragma once

#include "text/chat/format.h"

/* Gives an array in which each message has a role and a string for content, no member is null, and calls' arguments
 * are objects. A message whose substance neither cria nor the template would read is refused. The caller releases it
 * with json_decref, also after a failure. */
cria_status cria_messages_read(cria_str text, cria_str template_source, json_t **out, cria_error *err);

/* Rewrites what the template would drop or refuse: tools, calls and results if it has no syntax for them, system
 * messages where it takes none, and ids of the wrong form. `tools` may be NULL. Replaces *messages. */
cria_status cria_messages_adapt(json_t **messages, const json_t *tools, const cria_chat_format *format,
                                cria_error *err);
