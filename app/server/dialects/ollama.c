/* Ollama's chat, generate and embed. A stream is one JSON object to a line, and a whole reply is its last line with all
 * the text in it. */
#include "server/dialects/ollama.h"

#include "base/system.h"
#include "server/dialects/embeddings.h"
#include "server/dialects/handlers.h"
#include "server/generate.h"
#include "server/infill.h"
#include "server/reports.h"
#include "server/request_fields.h"

#include <time.h>

/* Never 0, since clients divide by it. A short reply may come whole out of the prompt's last step. */
static json_t *nanoseconds_json(double ms) {
    return json_integer((json_int_t)(ms * 1e6) + 1);
}

/* As the client spelled it. */
static json_t *name_json(const exchange *x) {
    if (!x->served) return text_json(cria_json_str(json_object_get(x->in.object, "model")));
    return string_json(*x->model_name ? x->model_name : x->served->name);
}

static json_t *envelope_json(const exchange *x, bool is_done) {
    return OBJECT(PAIR("model", name_json(x)), PAIR("created_at", time_json(time(NULL))),
                  PAIR("done", json_boolean(is_done)));
}

json_t *describe_ollama_error(const exchange *x) {
    return OBJECT(PAIR("error", x->error.message));
}

/* ---- Lines ---- */

typedef struct {
    cria_str content, thinking;
    const reply_part *parts; /* The calls among these are sent. */
    size_t n_parts;
    uint32_t first_call;
} news;

/* The arguments are the model's own text, since parsing and printing them would round their numbers. A call that was
 * cut short is left out, and done_reason says why. */
static bool send_call(exchange *x, const reply_part *call, uint32_t index, bool is_first) {
    json_t *parsed = NULL;
    if (cria_json_parse(cria_buffer_view(&call->text), &parsed, NULL) == CRIA_ERR_NO_MEMORY) x->out.failed = true;
    bool is_whole = json_is_object(parsed);
    json_decref(parsed);
    if (!is_whole) return false;
    send_text(x, is_first ? ",\"tool_calls\":[" : ",");
    send_open_object(x, OBJECT(PAIR("id", call->id.text)));
    send_text(x, ",\"function\":");
    send_open_object(x, OBJECT(PAIR("index", index), PAIR("name", call->name)));
    send_text(x, ",\"arguments\":");
    for (const char *c = call->text.data; *c; c++)
        cria_buffer_append_byte(&x->out, *c == '\n' || *c == '\r' ? ' ' : *c);
    send_text(x, "}}");
    return true;
}

static void send_message(exchange *x, news n) {
    send_text(x, ",\"message\":");
    send_open_object(x, OBJECT(PAIR("role", "assistant"), PAIR("content", n.content),
                               PAIR_IF(n.thinking.len, "thinking", n.thinking)));
    uint32_t n_sent = 0;
    for (size_t i = 0; i < n.n_parts; i++)
        if (n.parts[i].kind == CRIA_DELTA_TOOL_CALL)
            n_sent += send_call(x, &n.parts[i], n.first_call + n_sent, !n_sent);
    send_text(x, n_sent ? "]}" : "}");
}

static bool is_chat_route(const exchange *x) {
    return strcmp(x->path, "/api/chat") == 0;
}

/* Takes the envelope. */
static cria_status send_line(exchange *x, json_t *envelope, news n) {
    if (is_chat_route(x)) {
        send_open_object(x, envelope);
        send_message(x, n);
        return send_text(x, "}\n");
    }
    send_json(x, EXTENDED(envelope, PAIR("response", n.content), PAIR_IF(n.thinking.len, "thinking", n.thinking)));
    return send_text(x, "\n");
}

/* ---- Replies ---- */

static json_t *with_scores(json_t *envelope, const choice_state *c) {
    return EXTENDED(envelope, PAIR_IF(json_array_size(c->scores), "logprobs", json_incref(c->scores)));
}

/* What a client of /api/generate sends back to go on. */
static json_t *context_json(const choice_state *c) {
    json_t *tokens = tokens_json(c->prompt);
    for (size_t i = 0; i < c->tokens.len; i++) add_item(&tokens, json_integer(c->tokens.data[i]));
    return tokens;
}

static json_t *summary_json(const generation *g) {
    const choice_state *c = g->choices;
    cria_request_stats stats = request_stats(c);
    double total_ms = cria_now_ms() - json_real_value(json_object_get(g->notes, "start_ms"));
    return EXTENDED(with_scores(envelope_json(g->x, true), c), PAIR("done_reason", is_cut_short(c) ? "length" : "stop"),
                    PAIR_IF(json_is_true(json_object_get(g->notes, "has_context")), "context", context_json(c)),
                    PAIR("total_duration", nanoseconds_json(total_ms)),
                    PAIR("load_duration", nanoseconds_json(g->x->load_ms)), PAIR("prompt_eval_count", stats.n_prompt),
                    PAIR("prompt_eval_duration", nanoseconds_json(stats.prompt_ms)), PAIR("eval_count", c->tokens.len),
                    PAIR("eval_duration", nanoseconds_json(stats.generation_ms)));
}

static cria_status send_whole(generation *g) {
    const choice_state *c = g->choices;
    if (!c->reply) return send_line(g->x, summary_json(g), (news){.content = cria_buffer_view(&c->text)});
    const cria_message *message = cria_reply_message(c->reply);
    return send_line(g->x, summary_json(g),
                     (news){message->content, message->reasoning, c->parts.data, c->parts.len, 0});
}

/* A call is sent whole, once something follows it. */
static void send_if_call(generation *g, const reply_part *part, uint32_t index) {
    if (part->kind == CRIA_DELTA_TOOL_CALL)
        send_line(g->x, envelope_json(g->x, false), (news){.parts = part, .n_parts = 1, .first_call = index});
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    if (begins_part && c->parts.len > 1)
        send_if_call(g, &c->parts.data[c->parts.len - 2], c->n_calls - 1 - (delta->kind == CRIA_DELTA_TOOL_CALL));
    news n = {0};
    if (delta->kind == CRIA_DELTA_CONTENT) n.content = delta->text;
    if (delta->kind == CRIA_DELTA_REASONING) n.thinking = delta->text;
    if (n.content.len || n.thinking.len || json_array_size(c->scores))
        send_line(g->x, with_scores(envelope_json(g->x, false), c), n);
}

/* A chat's text comes as deltas instead. */
static void send_raw_event(generation *g, choice_state *c, const cria_event *event) {
    if (c->reply || event->text.len == 0) return;
    send_line(g->x, with_scores(envelope_json(g->x, false), c), (news){.content = event->text});
    json_array_clear(c->scores);
}

static void send_end(generation *g) {
    const choice_state *c = g->choices;
    if (c->parts.len) send_if_call(g, &c->parts.data[c->parts.len - 1], c->n_calls - 1);
    send_line(g->x, summary_json(g), (news){0});
}

/* Clients parse every line, so none may be blank. */
static void send_nothing_new(generation *g) {
    send_line(g->x, envelope_json(g->x, false), (news){0});
}

static void send_error(generation *g) {
    send_json(g->x, describe_ollama_error(g->x));
    send_text(g->x, "\n");
}

static const dialect OLLAMA = {
    .whole = send_whole,
    .delta = send_delta,
    .event = send_raw_event,
    .end = send_end,
    .keep_alive = send_nothing_new,
    .error = send_error,
    .id_prefix = "",
    .scores_deltas = true,
};

/* ---- Generating ---- */

static cria_status answer_empty_request(exchange *x) {
    CRIA_TRY(ollama_take_model(x, true));
    return send_line(x, EXTENDED(envelope_json(x, true), PAIR("done_reason", x->served ? "load" : "unload")),
                     (news){0});
}

static generation *create_generation(exchange *x, double start_ms, bool has_context) {
    generation *g = generation_create(x, &OLLAMA);
    if (!g) return NULL;
    if (g->is_stream) x->content_type = "application/x-ndjson";
    g->notes = OBJECT(PAIR("start_ms", start_ms), PAIR("has_context", json_boolean(has_context)));
    if (!g->notes) (void)cria_no_memory(&x->error);
    return g->notes ? g : NULL;
}

cria_status handle_ollama_chat(exchange *x) {
    double start_ms = cria_now_ms();
    if (json_array_size(field_array(x->in, "messages")) == 0) return answer_empty_request(x);
    CRIA_TRY(ollama_take_model(x, false));
    CRIA_TRY(ollama_translate_chat(x));
    generation *g = create_generation(x, start_ms, false);
    return g ? generation_run_chat(g) : x->error.status;
}

/* As in Ollama, the new turn is formatted as if it were the first, and follows the tokens of the earlier ones. */
static cria_status run_after_context(generation *g) {
    exchange *x = g->x;
    CRIA_TRY(read_chat(x, &g->chat));
    cria_chat_fill_request(g->chat, &g->options);
    cria_token_span turn = cria_chat_tokens(g->chat);
    size_t n_skipped = exchange_model_info(x)->adds_bos && turn.len > 0 &&
                       turn.data[0] == cria_token_special(x->served->model, CRIA_SPECIAL_BOS);
    cria_token_array *prompt = prompt_list_add(x, &g->prompts);
    if (prompt && append_prompt(x, "context", field_array(x->in, "context"), 0, prompt) == CRIA_OK)
        append_tokens(x, (cria_token_span){turn.data + n_skipped, turn.len - n_skipped}, prompt);
    return generation_run(g);
}

static cria_status run_raw(generation *g) {
    exchange *x = g->x;
    field_refuse(x->in, "context", "it is for a prompt that the chat template formats");
    field_refuse(x->in, "images", "leave out raw and suffix, so that the chat template places them");
    read_grammar(g);
    CRIA_TRY(read_prompts(x, "prompt", 1, &g->prompts));
    if (field_text(x->in, "suffix").len) CRIA_TRY(add_suffix_to_prompts(g));
    return generation_run(g);
}

static bool formats_text(cria_str go_template) {
    return go_template.len && !cria_str_is(go_template, "{{ .Prompt }}");
}

/* One that has only Ollama's TEMPLATE is a chat model all the same, so its prompts must not go unformatted. */
static bool is_base_model(const served_model *served) {
    return cria_model_describe_template(served->model)->source.len == 0 &&
           !formats_text(cria_json_str(json_object_get(served->settings->modelfile, "template")));
}

static bool read_is_raw(exchange *x) {
    bool is_raw = false;
    field_bool(x->in, "raw", &is_raw);
    cria_str template = field_text(x->in, "template");
    if (formats_text(template))
        field_fail(x->in, "template", "is not supported: cria reads no Go templates; send the whole prompt with raw");
    return is_raw || template.len || field_text(x->in, "suffix").len || is_base_model(x->served);
}

cria_status handle_ollama_generate(exchange *x) {
    double start_ms = cria_now_ms();
    bool has_images = json_array_size(json_object_get(x->in.object, "images")) > 0;
    bool goes_on = json_array_size(json_object_get(x->in.object, "context")) > 0;
    if (!field_text(x->in, "prompt").len && !field_text(x->in, "suffix").len && !has_images)
        return answer_empty_request(x);
    CRIA_TRY(ollama_take_model(x, false));
    bool is_raw = read_is_raw(x);
    if (goes_on && has_images) field_fail(x->in, "context", "cannot be given together with images; use /api/chat");
    CRIA_TRY(ollama_translate_prompt(x, is_raw));
    generation *g = create_generation(x, start_ms, !is_raw && !has_images);
    if (!g) return x->error.status;
    if (is_raw) return run_raw(g);
    return field_array(x->in, "context") && goes_on ? run_after_context(g) : generation_run_chat(g);
}

/* ---- Embedding ---- */

/* The caller releases *vectors, which may be NULL. */
static cria_status embed(exchange *x, bool is_older_route, json_t **vectors, size_t *n_tokens) {
    const json_t *input = json_object_get(x->in.object, is_older_route ? "prompt" : "input");
    bool is_empty = !input || json_is_null(input) || (json_is_string(input) && json_string_length(input) == 0) ||
                    (json_is_array(input) && json_array_size(input) == 0);
    if (is_older_route) field_text(x->in, "prompt");
    CRIA_TRY(ollama_take_model(x, is_empty));
    if (is_empty) {
        *vectors = is_older_route ? array_of(json_array()) : json_array();
        return CRIA_OK;
    }
    const model_settings *settings = x->served->settings;
    if ((settings->has_pooling ? settings->pooling : exchange_model_info(x)->pooling) == CRIA_POOLING_RANK)
        return cria_fail(&x->error, CRIA_ERR_UNSUPPORTED, "this model gives scores and no vectors; use /v1/rerank");
    CRIA_TRY(ollama_translate_embedding(x, is_older_route));
    return embed_inputs(x, vectors, n_tokens);
}

cria_status handle_ollama_embed(exchange *x) {
    double start_ms = cria_now_ms();
    json_t *vectors = NULL;
    size_t n_tokens = 0;
    if (embed(x, false, &vectors, &n_tokens) == CRIA_OK)
        send_json(x, OBJECT(PAIR("model", name_json(x)), PAIR("embeddings", json_incref(vectors)),
                            PAIR("total_duration", nanoseconds_json(cria_now_ms() - start_ms)),
                            PAIR("load_duration", nanoseconds_json(x->load_ms)), PAIR("prompt_eval_count", n_tokens)));
    json_decref(vectors);
    return x->error.status;
}

cria_status handle_ollama_embeddings(exchange *x) {
    json_t *vectors = NULL;
    if (embed(x, true, &vectors, &(size_t){0}) == CRIA_OK)
        send_json(x, OBJECT(PAIR("embedding", json_incref(json_array_get(vectors, 0)))));
    json_decref(vectors);
    return x->error.status;
}
