/* OpenAI's chat completions. */
#include "server/dialects/handlers.h"
#include "server/generate.h"
#include "server/reports.h"
#include "server/request_fields.h"

static const char CHUNK[] = "chat.completion.chunk";

static json_t *call_json(const reply_part *call) {
    return OBJECT(PAIR("id", call->id.text), PAIR("type", "function"),
                  PAIR("function", OBJECT(PAIR("name", call->name), PAIR("arguments", call->text))));
}

static json_t *calls_json(const choice_state *c) {
    json_t *calls = json_array();
    for (size_t i = 0; i < c->parts.len; i++)
        if (c->parts.data[i].kind == CRIA_DELTA_TOOL_CALL) add_item(&calls, call_json(&c->parts.data[i]));
    return calls;
}

static json_t *message_json(const choice_state *c) {
    const cria_message *message = cria_reply_message(c->reply);
    return OBJECT(PAIR("role", "assistant"), PAIR("content", message->content),
                  PAIR_IF(message->reasoning.len, "reasoning_content", message->reasoning),
                  PAIR_IF(c->n_calls, "tool_calls", calls_json(c)));
}

static json_t *logprobs_json(const generation *g, const choice_state *c) {
    return g->options.logprobs ? OBJECT(PAIR("content", json_incref(c->scores))) : json_null();
}

static cria_status send_whole(generation *g) {
    json_t *choices = json_array();
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++)
        add_item(&choices, OBJECT(PAIR("index", c->index), PAIR("message", message_json(c)),
                                  PAIR("logprobs", logprobs_json(g, c)), PAIR("finish_reason", finish_reason(c))));
    return send_json(g->x, openai_summary(g, "chat.completion", choices));
}

/* ---- Streams ---- */

static json_t *chunk_json(const generation *g, const choice_state *c, json_t *delta, json_t *logprobs,
                          const char *reason) {
    json_t *choice = OBJECT(PAIR("index", c->index), PAIR("delta", delta), PAIR("logprobs", logprobs),
                            PAIR("finish_reason", reason));
    return openai_envelope(g, CHUNK, array_of(choice));
}

static json_t *delta_chunk_json(const generation *g, const choice_state *c, json_t *delta) {
    return chunk_json(g, c, delta, json_null(), NULL);
}

static void send_beginning(generation *g) {
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++)
        send_data(g->x, delta_chunk_json(g, c, OBJECT(PAIR("role", "assistant"), PAIR("content", ""))));
}

static void send_progress(generation *g, const choice_state *first, cria_request_stats stats) {
    send_data(g->x, with_progress(delta_chunk_json(g, first, json_object()), g, stats));
}

static json_t *delta_json(const choice_state *c, const cria_delta *delta) {
    if (delta->kind == CRIA_DELTA_CONTENT) return OBJECT(PAIR("content", delta->text));
    if (delta->kind == CRIA_DELTA_REASONING) return OBJECT(PAIR("reasoning_content", delta->text));
    json_t *call = delta->kind == CRIA_DELTA_TOOL_CALL
                       ? call_json(&c->parts.data[c->parts.len - 1])
                       : OBJECT(PAIR("function", OBJECT(PAIR("arguments", delta->text))));
    call = EXTENDED(call, PAIR("index", delta->call));
    return OBJECT(PAIR("tool_calls", array_of(call)));
}

/* A token that yields no delta, such as half a character, has its score sent with the next that does. */
static json_t *unsent_logprobs_json(const generation *g, const choice_state *c) {
    return json_array_size(c->scores) ? logprobs_json(g, c) : json_null();
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, CRIA_UNUSED bool begins_part) {
    json_t *chunk = chunk_json(g, c, delta_json(c, delta), unsent_logprobs_json(g, c), NULL);
    send_data(g->x, EXTENDED(chunk, PAIR_IF(g->wants_timings, "timings", timings_json(c))));
}

static void send_event(generation *g, choice_state *c, const cria_event *event) {
    if (event->kind != CRIA_EVENT_FINISH) return;
    json_t *chunk = chunk_json(g, c, json_object(), unsent_logprobs_json(g, c), finish_reason(c));
    send_data(g->x, EXTENDED(chunk, PAIR("timings", timings_json(c))));
}

static void send_end(generation *g) {
    end_openai_stream(g, CHUNK);
}

static const dialect CHAT = {
    .whole = send_whole,
    .begin = send_beginning,
    .progress = send_progress,
    .delta = send_delta,
    .event = send_event,
    .end = send_end,
    .id_prefix = "chatcmpl-",
    .scores_deltas = true,
};

cria_status handle_chat(exchange *x) {
    return run_chat(x, &CHAT);
}

cria_status handle_chat_count(exchange *x) {
    cria_chat *chat = NULL;
    if (read_chat(x, &chat) == CRIA_OK)
        send_json(x, OBJECT(PAIR("object", "response.input_tokens"), PAIR("input_tokens", cria_chat_tokens(chat).len)));
    cria_chat_destroy(chat);
    return x->error.status;
}

cria_status handle_apply_template(exchange *x) {
    cria_chat *chat = NULL;
    cria_buffer prompt = {0};
    if (read_chat(x, &chat) == CRIA_OK) {
        write_marked_prompt(chat, &prompt);
        send_json(x, OBJECT(PAIR("prompt", prompt)));
    }
    cria_buffer_deinit(&prompt);
    cria_chat_destroy(chat);
    return x->error.status;
}
