/* OpenAI's chat completions. */
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

static const char CHUNK[] = "chat.completion.chunk";

static json_t *call_json(const reply_part *call) {
    return json_pack("{s:s, s:s, s:{s:o, s:o}}", "id", call->id.text, "type", "function", "function", "name",
                     text_json(cria_buffer_view(&call->name)), "arguments", text_json(cria_buffer_view(&call->text)));
}

static json_t *message_json(const choice_state *c) {
    const cria_message *whole = cria_reply_message(c->reply);
    json_t *message = json_pack("{s:s, s:o}", "role", "assistant", "content", text_json(whole->content)),
           *calls = json_array();
    if (whole->reasoning.len) json_object_set_new(message, "reasoning_content", text_json(whole->reasoning));
    for (size_t i = 0; i < c->parts.len; i++)
        if (c->parts.data[i].kind == CRIA_DELTA_TOOL_CALL) json_array_append_new(calls, call_json(&c->parts.data[i]));
    if (c->n_calls) json_object_set(message, "tool_calls", calls);
    json_decref(calls);
    return message;
}

static json_t *whole(const generation *g) {
    json_t *choices = json_array();
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++)
        json_array_append_new(choices, json_pack("{s:i, s:o, s:o?, s:s}", "index", c->index, "message", message_json(c),
                                                 "logprobs",
                                                 g->options.logprobs ? json_pack("{s:O}", "content", c->scores) : NULL,
                                                 "finish_reason", finish_reason(c)));
    json_t *reply = openai_envelope(g, "chat.completion", choices);
    json_object_update_new(reply, json_pack("{s:o, s:o}", "usage", usage_json(g), "timings", timings_json(g->choices)));
    return reply;
}

/* ---- Streams ---- */

static json_t *chunk_json(const generation *g, const choice_state *c, json_t *delta, json_t *logprobs,
                          const char *reason) {
    json_t *chunk = openai_envelope(g, CHUNK,
                                    json_pack("[{s:i, s:o, s:o?, s:s?}]", "index", c->index, "delta", delta, "logprobs",
                                              logprobs, "finish_reason", reason));
    if (g->wants_timings || reason) json_object_set_new(chunk, "timings", timings_json(c));
    return chunk;
}

static void begin(generation *g) {
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++)
        send_data(g->x, chunk_json(g, c, json_pack("{s:s, s:s}", "role", "assistant", "content", ""), NULL, NULL));
}

static void progress(generation *g, const choice_state *first) {
    if (!g->wants_progress) return;
    json_t *chunk = chunk_json(g, first, json_object(), NULL, NULL);
    json_object_set_new(chunk, "prompt_progress", progress_json(first));
    send_data(g->x, chunk);
}

static json_t *delta_json(const choice_state *c, const cria_delta *delta) {
    if (delta->kind == CRIA_DELTA_CONTENT) return json_pack("{s:o}", "content", text_json(delta->text));
    if (delta->kind == CRIA_DELTA_REASONING) return json_pack("{s:o}", "reasoning_content", text_json(delta->text));
    json_t *call = delta->kind == CRIA_DELTA_TOOL_CALL
                       ? call_json(&c->parts.data[c->parts.len - 1])
                       : json_pack("{s:{s:o}}", "function", "arguments", text_json(delta->text));
    json_object_set_new(call, "index", json_integer(delta->call));
    return json_pack("{s:[o]}", "tool_calls", call);
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, CLI_UNUSED bool begins_part) {
    send_data(g->x, chunk_json(g, c, delta_json(c, delta), NULL, NULL));
}

/* A token may yield no delta or several, so its score has a chunk of its own. */
static void send_event(generation *g, choice_state *c, const cria_event *event) {
    if (event->kind == CRIA_EVENT_FINISH)
        send_data(g->x, chunk_json(g, c, json_object(), NULL, finish_reason(c)));
    else if (g->options.logprobs)
        send_data(g->x,
                  chunk_json(g, c, json_object(), json_pack("{s:o}", "content", latest_score_json(c, event)), NULL));
}

static void end(generation *g) {
    end_openai_stream(g, CHUNK);
}

static const dialect CHAT = {whole, begin, progress, send_delta, send_event, end, .id_prefix = "chatcmpl-"};

cria_status handle_chat(exchange *x) {
    generation *g = generation_create(x, &CHAT);
    return g ? run_chat(g) : x->error.status;
}

cria_status handle_apply_template(exchange *x) {
    cria_chat *chat = NULL;
    if (read_chat(x, &chat) == CRIA_OK) send_json(x, json_pack("{s:o}", "prompt", text_json(cria_chat_text(chat))));
    cria_chat_destroy(chat);
    return x->error.status;
}
