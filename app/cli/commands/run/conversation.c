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
    conversation->attachments = json_array();
    bool has_all = conversation->messages && conversation->attachments && (conversation->system || !system.len);
    return has_all ? CRIA_OK : cria_no_memory(err);
}

void cli_conversation_deinit(cli_conversation *conversation) {
    json_decref(conversation->system);
    json_decref(conversation->messages);
    json_decref(conversation->attachments);
}

/* ---- Messages ---- */

json_t *cli_text_part(cria_str text) {
    return json_pack("{s:s, s:s%}", "type", "text", "text", text.data, text.len);
}

json_t *cli_conversation_compose(const cli_conversation *conversation, cria_str text) {
    if (json_array_size(conversation->attachments) == 0) return message_of("user", text);
    json_t *parts = json_array();
    if (json_array_extend(parts, conversation->attachments) == 0 &&
        json_array_append_new(parts, cli_text_part(text)) == 0)
        return json_pack("{s:s, s:o}", "role", "user", "content", parts);
    json_decref(parts);
    return NULL;
}

json_t *cli_conversation_list(const cli_conversation *conversation, size_t n_skipped) {
    json_t *list = json_array();
    bool failed = conversation->system && json_array_append(list, conversation->system) != 0;
    for (size_t i = 2 * n_skipped; i < json_array_size(conversation->messages); i++)
        failed |= json_array_append(list, json_array_get(conversation->messages, i)) != 0;
    if (failed) json_decref(list);
    return failed ? NULL : list;
}

/* ---- Turns ---- */

static cria_status format_chat(const cli_conversation *conversation, size_t n_skipped, json_t *message, cria_chat **out,
                               cria_error *err) {
    json_t *list = cli_conversation_list(conversation, n_skipped);
    cria_buffer json = {.failed = json_array_append(list, message) != 0};
    cria_json_write(list, JSON_COMPACT, &json);
    json_decref(list);
    cria_chat_options options = conversation->chat;
    options.messages = cria_buffer_view(&json);
    cria_status status =
        json.failed ? cria_no_memory(err) : cria_chat_create(conversation->runtime.model, &options, out, err);
    cria_buffer_deinit(&json);
    return status;
}

static cria_status add_turn(cli_conversation *conversation, json_t *message, const cria_message *reply,
                            cria_error *err) {
    json_t *answer = message_of("assistant", reply->content);
    cria_str reasoning = reply->reasoning;
    bool failed =
        reasoning.len && json_object_set_new(answer, "reasoning_content", json_stringn(reasoning.data, reasoning.len));
    json_t *turn = json_pack("[O, o]", message, answer);
    failed = failed || json_array_extend(conversation->messages, turn) != 0;
    json_decref(turn);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status reply_to(cli_conversation *conversation, json_t *message, cria_finish *finish, cria_error *err) {
    cria_chat *chat;
    CRIA_TRY(format_chat(conversation, 0, message, &chat, err));
    cria_request_options request = conversation->request;
    cria_sampling sampling = *request.sampling;
    if (sampling.seed != CRIA_FRESH_SEED) sampling.seed += conversation->n_retries;
    request.sampling = &sampling;
    cria_chat_fill_request(chat, &request);
    cria_reply *reply = NULL;
    cria_status status = cria_reply_create(chat, &reply, err);
    if (status == CRIA_OK) status = cli_stream(conversation->runtime.engine, &request, reply, finish, err);
    if (status == CRIA_OK) status = add_turn(conversation, message, cria_reply_message(reply), err);
    cria_reply_destroy(reply);
    cria_chat_destroy(chat);
    return status;
}

cria_status cli_conversation_answer(cli_conversation *conversation, json_t *message, cria_finish *finish,
                                    cria_error *err) {
    conversation->n_retries = 0;
    return reply_to(conversation, message, finish, err);
}

cria_status cli_conversation_ask(cli_conversation *conversation, cria_str text, cria_error *err) {
    json_t *message = cli_conversation_compose(conversation, text);
    cria_finish finish;
    cria_status status = cli_conversation_answer(conversation, message, &finish, err);
    json_decref(message);
    return status;
}

cria_status cli_conversation_answer_again(cli_conversation *conversation, cria_finish *finish, cria_error *err) {
    json_t *messages = conversation->messages;
    size_t first = json_array_size(messages) - 2;
    json_t *turn = json_pack("[O, O]", json_array_get(messages, first), json_array_get(messages, first + 1));
    if (!turn) return cria_no_memory(err);
    while (json_array_remove(messages, first) == 0) continue;
    conversation->n_retries++;
    cria_status status = reply_to(conversation, json_array_get(turn, 0), finish, err);
    if (status != CRIA_OK) json_array_extend(messages, turn); /* The array has kept its room. */
    json_decref(turn);
    return status;
}

/* ---- Room ---- */

size_t cli_conversation_context(const cli_conversation *conversation) {
    return cria_engine_describe(conversation->runtime.engine)->n_ctx_per_sequence;
}

size_t cli_conversation_n_turns(const cli_conversation *conversation) {
    return json_array_size(conversation->messages) / 2;
}

cria_status cli_conversation_measure(const cli_conversation *conversation, size_t n_skipped, json_t *message,
                                     size_t *n_tokens, cria_error *err) {
    cria_chat *chat;
    CRIA_TRY(format_chat(conversation, n_skipped, message, &chat, err));
    *n_tokens = cria_chat_tokens(chat).len;
    cria_chat_destroy(chat);
    return CRIA_OK;
}

cria_status cli_conversation_check(const cli_conversation *conversation, cria_error *err) {
    json_t *message = message_of("user", cria_str_of("Hello."));
    size_t n_tokens;
    cria_status status = cli_conversation_measure(conversation, 0, message, &n_tokens, err);
    json_decref(message);
    return status;
}

void cli_conversation_drop_oldest(cli_conversation *conversation, size_t n_turns) {
    for (size_t i = 0; i < 2 * n_turns; i++) json_array_remove(conversation->messages, 0);
}
