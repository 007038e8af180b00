/* messages.h: a request's messages, checked and put in the form that a template expects. */
#pragma once

#include "text/chat/images.h"

/* Gives an array in which each message has a role and a string for content, no member is null, and calls' arguments
 * are objects. Images become marks. A message whose substance neither cria nor the template would read is refused. The
 * caller releases it with json_decref, also after a failure. */
cria_status cria_messages_read(cria_str text, cria_str template_source, cria_chat_images *images, json_t **out,
                               cria_error *err);

/* Under each of the names that templates read. Takes the reference. */
void cria_message_set_reasoning(json_t *message, json_t *reasoning, bool *failed);

/* Rewrites what the template would drop or refuse: tools, calls and results if it has no syntax for them, results
 * without a call, system messages where it takes none, and ids of the wrong form. `tools` may be NULL. With
 * `calls_as_text`, earlier calls and results become text under any template. Replaces *messages. */
cria_status cria_messages_adapt(json_t **messages, const json_t *tools, const cria_chat_format *format,
                                bool calls_as_text, cria_error *err);

/* Gives adapted messages the order that the strictest templates demand: after the system's, a user's message, then
 * any calls, each with its result, then one answer, and so on. None is empty. Replaces *messages. */
cria_status cria_messages_alternate(json_t **messages, cria_error *err);
