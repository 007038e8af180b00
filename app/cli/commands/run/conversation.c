#include "cli/commands/run/conversation.h"

#include "cli/commands/run/stream.h"

#include <stdlib.h>

/* NULL when memory runs out. */
static json_t *message_of(const char *role, cria_str content) {
    return json_pack("{s:s, s:s%}", "role", role, "content", content.len ? content.data : "", content.len);
}

cria_status cli_conversation_init(cli_conversation *conversation, cria_str system, cria_error *err) {
    conversation->system = system.len ? message_of("system", system) : NULL;
    conversation->messages = json_array();
    return conversation->messages && (conversation->system || !system.len) ? CRIA_OK : cria_no_memory(err);
}

void cli_conversation_deinit(cli_conversation *conversation) {
    json_decref(conversation->system);
    json_decref(conversation->messages);
}

static cria_buffer list_messages(const cli_conversation *conversation, size_t n_skipped, cria_str text) {
    json_t *list = json_array();
    bool failed = conversation->system && json_array_append(list, conversation->system) != 0;
    for (size_t i = 2 * n_skipped; i < json_array_size(conversation->messages); i++)
        failed |= json_array_append(list, json_array_get(conversation->messages, i)) != 0;
    failed |= json_array_append_new(list, message_of("user", text)) != 0;
    cria_buffer json = {.failed = failed};
    cria_json_write(list, JSON_COMPACT, &json);
    json_decref(list);
    return json;
}

static cria_status format_chat(const cli_conversation *conversation, size_t n_skipped, cria_str text, cria_chat **out,
                               cria_error *err) {
    cria_buffer json = list_messages(conversation, n_skipped, text);
    cria_chat_options options = conversation->chat;
    options.messages = cria_buffer_view(&json);
    cria_status status =
        json.failed ? cria_no_memory(err) : cria_chat_create(conversation->runtime.model, &options, out, err);
    cria_buffer_deinit(&json);
    return status;
}

static cria_status add_turn(cli_conversation *conversation, cria_str text, const cria_message *reply, cria_error *err) {
    json_t *answer = message_of("assistant", reply->content);
    cria_str reasoning = reply->reasoning;
    bool failed =
        reasoning.len && json_object_set_new(answer, "reasoning_content", json_stringn(reasoning.data, reasoning.len));
    json_t *turn = json_pack("[o, o]", message_of("user", text), answer);
    failed = failed || json_array_extend(conversation->messages, turn) != 0;
    json_decref(turn);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

cria_status cli_conversation_ask(cli_conversation *conversation, cria_str text, cria_finish *finish, cria_error *err) {
    cria_chat *chat;
    CRIA_TRY(format_chat(conversation, 0, text, &chat, err));
    cria_request_options request = conversation->request;
    cria_chat_fill_request(chat, &request);
    cria_reply *reply = NULL;
    cria_status status = cria_reply_create(chat, &reply, err);
    if (status == CRIA_OK) status = cli_stream(conversation->runtime.engine, &request, reply, finish, err);
    if (status == CRIA_OK) status = add_turn(conversation, text, cria_reply_message(reply), err);
    cria_reply_destroy(reply);
    cria_chat_destroy(chat);
    return status;
}

size_t cli_conversation_n_turns(const cli_conversation *conversation) {
    return json_array_size(conversation->messages) / 2;
}

cria_status cli_conversation_measure(const cli_conversation *conversation, size_t n_skipped, cria_str text,
                                     size_t *n_tokens, cria_error *err) {
    cria_chat *chat;
    CRIA_TRY(format_chat(conversation, n_skipped, text, &chat, err));
    *n_tokens = cria_chat_tokens(chat).len;
    cria_chat_destroy(chat);
    return CRIA_OK;
}

void cli_conversation_drop_oldest(cli_conversation *conversation, size_t n_turns) {
    for (size_t i = 0; i < 2 * n_turns; i++) json_array_remove(conversation->messages, 0);
}
