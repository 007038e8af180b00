/* conversation.h: the messages of a chat on the command line. A turn is a user's message and the reply to it. */
#pragma once

#include "base/json.h"
#include "cli/flags/model_flags.h"

typedef struct {
    cli_runtime runtime;          /* Borrowed, as is what the options point to. */
    cria_request_options request; /* For every reply. */
    cria_chat_options chat;
    json_t *system;   /* The system message, or NULL. */
    json_t *messages; /* The others. */
} cli_conversation;

/* Set the first three fields before. `system` may be empty. Deinit after a failure too. */
cria_status cli_conversation_init(cli_conversation *conversation, cria_str system, cria_error *err);
void cli_conversation_deinit(cli_conversation *conversation);

/* Streams the reply to `text`, and adds the turn. After a failure the messages are as before. */
cria_status cli_conversation_ask(cli_conversation *conversation, cria_str text, cria_finish *finish, cria_error *err);

size_t cli_conversation_n_turns(const cli_conversation *conversation);
/* The length of the prompt that asking `text` would take without the oldest n_skipped turns. */
cria_status cli_conversation_measure(const cli_conversation *conversation, size_t n_skipped, cria_str text,
                                     size_t *n_tokens, cria_error *err);
void cli_conversation_drop_oldest(cli_conversation *conversation, size_t n_turns);

/* Holds a chat on the terminal until the user ends it. */
cria_status cli_interact(cli_conversation *conversation, cria_error *err);
