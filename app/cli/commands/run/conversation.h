/* conversation.h: the messages of a chat on the command line. A turn is a user's message and the reply to it. */
#pragma once

#include "base/json.h"
#include "cli/runtime.h"

typedef struct {
    cli_runtime runtime;          /* Borrowed, as is what the options point to. */
    cria_request_options request; /* For every reply. */
    cria_chat_options chat;
    json_t *system;      /* The system message, or NULL. */
    json_t *messages;    /* The others. */
    json_t *attachments; /* Parts of the next message. */
    uint64_t n_retries;  /* Of the last turn. */
} cli_conversation;

/* Set the first three fields before. `system` may be empty. Deinit after a failure too. */
cria_status cli_conversation_init(cli_conversation *conversation, cria_str system, cria_error *err);
void cli_conversation_deinit(cli_conversation *conversation);

/* These three give NULL when memory runs out, which the functions that take a message report. */
json_t *cli_text_part(cria_str text);
/* A user's message, with the attachments before its text. */
json_t *cli_conversation_compose(const cli_conversation *conversation, cria_str text);
/* The system message, and the others but for the oldest n_skipped turns. */
json_t *cli_conversation_list(const cli_conversation *conversation, size_t n_skipped);

/* Streams the reply, and adds the turn. After a failure the messages are as before. */
cria_status cli_conversation_answer(cli_conversation *conversation, json_t *message, cria_finish *finish,
                                    cria_error *err);
/* The same for a message that it composes. */
cria_status cli_conversation_ask(cli_conversation *conversation, cria_str text, cria_error *err);
/* The same for the last message, whose reply it replaces. A seed that the user fixed counts up with each retry. */
cria_status cli_conversation_answer_again(cli_conversation *conversation, cria_finish *finish, cria_error *err);

size_t cli_conversation_n_turns(const cli_conversation *conversation);
/* In tokens. */
size_t cli_conversation_context(const cli_conversation *conversation);
/* The length of the prompt that the message would take without the oldest n_skipped turns. */
cria_status cli_conversation_measure(const cli_conversation *conversation, size_t n_skipped, json_t *message,
                                     size_t *n_tokens, cria_error *err);
/* Fails if the template, a grammar or the messages would fail any further turn. */
cria_status cli_conversation_check(const cli_conversation *conversation, cria_error *err);
void cli_conversation_drop_oldest(cli_conversation *conversation, size_t n_turns);
