/* chat_driver: answers these requests, as support/driver.h describes.
 *
 *   "render": SOURCE, "variables": TEXT, "now": SECONDS     renders a template
 *   "model": PATH, "template": SOURCE, and chat options     makes a chat, and then:
 *       "outputs": [[ids]]      parses each as the model's output, whole and byte by byte, and asks the grammar
 *       "every_cut": true       also in two pieces, cut at each byte in turn
 *       "timed": true           without adding up the deltas, which takes quadratic time here
 *       "walks": N, "seed": N   the same for N outputs drawn under the grammar's masks
 *       "generate": N           runs the model for N tokens at most, and parses its events */
#include "base/utf8.h"
#include "load/loaded.h"
#include "support/driver.h"
#include "support/testing.h"
#include "text/chat/edit.h"
#include "text/grammar/matcher.h"
#include "text/template/template.h"

enum { MAX_WALK_LEN = 600 };

typedef struct {
    const json_t *request;
    json_t *answer;
    cria_model *model;
    cria_chat *chat;
    cria_request_options filled;
    test_random random;
    cria_error *err;
} job;

static json_int_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static json_t *text_json(cria_str text) {
    json_t *string = json_stringn(text.len ? text.data : "", text.len);
    require(string, "a text is not UTF-8");
    return string;
}

static json_t *tokens_json(cria_token_span tokens) {
    json_t *array = json_array();
    for (size_t i = 0; i < tokens.len; i++) json_array_append_new(array, json_integer(tokens.data[i]));
    return array;
}

/* ---- Templates ---- */

static cria_status render(job *j) {
    cria_template *template = NULL;
    cria_rendering out = {0};
    cria_template_input input = {.now = integer_at(j->request, "now")};
    cria_status status = cria_template_create(cria_json_text_at(j->request, "render"), &template, j->err);
    if (status == CRIA_OK)
        status = cria_json_parse(cria_json_text_at(j->request, "variables"), &input.variables, j->err);
    if (status == CRIA_OK) status = cria_template_render(template, input, &out, j->err);
    if (status == CRIA_OK) {
        for (size_t i = 0; i < out.is_quoted.len; i++) out.is_quoted.data[i] += '0';
        json_object_set_new(j->answer, "text", text_json(cria_buffer_view(&out.text)));
        json_object_set_new(j->answer, "quoted", text_json(cria_buffer_view(&out.is_quoted)));
    }
    cria_rendering_deinit(&out);
    json_decref(input.variables);
    cria_template_destroy(template);
    return status;
}

/* ---- Replies ---- */

static json_t *message_json(const cria_message *message) {
    json_t *calls = json_array();
    for (size_t i = 0; i < message->n_calls; i++)
        json_array_append_new(
            calls, json_pack("[oo]", text_json(message->calls[i].name), text_json(message->calls[i].arguments)));
    return json_pack("{so so so}", "reasoning", text_json(message->reasoning), "content", text_json(message->content),
                     "calls", calls);
}

static void extend(json_t *string, cria_str more) {
    size_t len = json_string_length(string);
    char *joined = malloc(len + more.len); /* Not cria's allocator, which a test may be starving. */
    require(joined, "out of memory");
    memcpy(joined, json_string_value(string), len);
    memcpy(joined + len, more.data, more.len);
    json_string_setn_nocheck(string, joined, len + more.len);
    free(joined);
}

/* Adds a delta up as a client does. */
static void add_delta(json_t *sum, cria_delta delta) {
    require(delta.text.len && cria_utf8_valid_len(delta.text) == delta.text.len, "a delta is not whole characters");
    json_t *calls = json_object_get(sum, "calls");
    if (delta.kind == CRIA_DELTA_TOOL_CALL) json_array_append_new(calls, json_pack("[os]", text_json(delta.text), ""));
    if (delta.kind >= CRIA_DELTA_TOOL_CALL)
        require(delta.call + 1 == json_array_size(calls), "a delta has the wrong index");
    if (delta.kind == CRIA_DELTA_ARGUMENTS) extend(json_array_get(json_array_get(calls, delta.call), 1), delta.text);
    if (delta.kind == CRIA_DELTA_REASONING) extend(json_object_get(sum, "reasoning"), delta.text);
    if (delta.kind == CRIA_DELTA_CONTENT) extend(json_object_get(sum, "content"), delta.text);
}

typedef struct {
    cria_token_span tokens;
    cria_str text;
    size_t first_cut, stride; /* The text arrives in pieces, each after the tokens that it holds a part of. */
} delivery;

static cria_status feed(job *j, cria_reply *reply, cria_event event, json_t *sum) {
    cria_delta_span deltas;
    CRIA_TRY(cria_reply_feed(reply, &event, &deltas, j->err));
    for (size_t i = 0; sum && i < deltas.len; i++) add_delta(sum, deltas.data[i]);
    return CRIA_OK;
}

/* `sum` gets the sum of the deltas, and `unfinished` the message before the last event. Either may be NULL. */
static cria_status deliver(job *j, cria_reply *reply, delivery d, json_t *sum, json_t *unfinished) {
    size_t n_tokens = 0, n_token_bytes = 0;
    for (size_t begin = 0, end = d.first_cut; begin < d.text.len; begin = end, end += d.stride) {
        end = cria_min(end, d.text.len);
        for (; n_token_bytes < end; n_token_bytes += cria_token_bytes(j->model, d.tokens.data[n_tokens++]).len)
            CRIA_TRY(feed(j, reply, (cria_event){.kind = CRIA_EVENT_TOKEN, .token = d.tokens.data[n_tokens]}, sum));
        cria_str piece = cria_str_slice(d.text, begin, end);
        CRIA_TRY(feed(j, reply, (cria_event){.kind = CRIA_EVENT_TOKEN, .token = CRIA_NO_TOKEN, .text = piece}, sum));
    }
    if (unfinished) json_object_update_new(unfinished, message_json(cria_reply_message(reply)));
    cria_finish finish = json_object_get(j->request, "cut_short") ? CRIA_FINISH_LENGTH : CRIA_FINISH_END;
    return feed(j, reply, (cria_event){.kind = CRIA_EVENT_FINISH, .finish = finish}, sum);
}

/* Fills `result` if it is empty, and otherwise requires the same message. */
static cria_status parse_once(job *j, delivery d, json_t *result) {
    bool is_first = json_object_size(result) == 0;
    json_t *sum = json_object_get(j->request, "timed") ? NULL : message_json(&(cria_message){0});
    json_t *unfinished = is_first ? json_object() : NULL;
    cria_reply *reply = NULL;
    cria_status status = cria_reply_create(j->chat, &reply, j->err);
    if (status == CRIA_OK) status = deliver(j, reply, d, sum, unfinished);
    if (status == CRIA_OK) {
        json_t *message = message_json(cria_reply_message(reply));
        require(!sum || json_equal(message, sum), "the deltas do not add up to the message");
        if (is_first) json_object_update_new(result, json_pack("{sO sO}", "message", message, "streamed", unfinished));
        require(json_equal(message, json_object_get(result, "message")), "the message depends on the cuts");
        json_decref(message);
    }
    cria_reply_destroy(reply);
    json_decref(unfinished);
    json_decref(sum);
    return status;
}

static cria_status parse_every_way(job *j, cria_token_span tokens, cria_str text, json_t *result) {
    CRIA_TRY(parse_once(j, (delivery){tokens, text, text.len, text.len}, result));
    CRIA_TRY(parse_once(j, (delivery){tokens, text, 1, 1}, result));
    for (size_t cut = 1; cut < text.len && json_object_get(j->request, "every_cut"); cut++)
        CRIA_TRY(parse_once(j, (delivery){tokens, text, cut, text.len}, result));
    return CRIA_OK;
}

/* ---- Grammars ---- */

static bool allows(const uint64_t *mask, cria_token token) {
    return !mask || (mask[token / 64] >> token % 64 & 1);
}

static cria_status judge(job *j, cria_token_span tokens, json_t *result) {
    if (!j->filled.grammar) return CRIA_OK;
    cria_matcher *matcher;
    CRIA_TRY(cria_matcher_create(j->filled.grammar, &matcher, j->err));
    cria_status status = CRIA_OK;
    for (size_t i = 0; i <= tokens.len && status == CRIA_OK; i++)
        status = cria_matcher_accept(
            matcher, i < tokens.len ? tokens.data[i] : cria_token_special(j->model, CRIA_SPECIAL_EOS), j->err);
    cria_matcher_destroy(matcher);
    json_object_set_new(result, "allowed", json_boolean(status == CRIA_OK));
    return status == CRIA_ERR_INVALID ? CRIA_OK : status;
}

static cria_status examine(job *j, cria_token_span tokens) {
    json_t *result = json_object();
    json_array_append_new(json_object_get(j->answer, "results"), result);
    cria_buffer text = {0};
    for (size_t i = 0; i < tokens.len; i++) cria_buffer_append(&text, cria_token_bytes(j->model, tokens.data[i]));
    cria_status status =
        text.failed ? cria_no_memory(j->err) : parse_every_way(j, tokens, cria_buffer_view(&text), result);
    cria_buffer_deinit(&text);
    json_object_set_new(result, "tokens", tokens_json(tokens));
    return status == CRIA_OK ? judge(j, tokens, result) : status;
}

static cria_status examine_given(job *j, const json_t *ids) {
    cria_token *tokens = cria_malloc(json_array_size(ids), sizeof *tokens);
    if (!tokens) return cria_no_memory(j->err);
    for (size_t i = 0; i < json_array_size(ids); i++) tokens[i] = json_integer_value(json_array_get(ids, i));
    cria_status status = examine(j, (cria_token_span){tokens, json_array_size(ids)});
    cria_free(tokens);
    return status;
}

/* Half the draws are among the request's "favoured" tokens, or a walk would seldom leave its first string. */
static cria_token draw(job *j, const uint64_t *mask) {
    const json_t *favoured = json_object_get(j->request, "favoured");
    size_t n_favoured_tries = test_random_below(&j->random, 2) * json_array_size(favoured);
    for (size_t n_tries = 0; n_tries < 100000; n_tries++) {
        cria_token token =
            n_tries < n_favoured_tries
                ? json_integer_value(json_array_get(favoured, test_random_below(&j->random, json_array_size(favoured))))
                : test_random_below(&j->random, cria_tokenizer_n_vocab(j->model->tokenizer));
        if (allows(mask, token)) return token;
    }
    require(false, "a walk came to a dead end");
    return 0;
}

/* Examines the output, if it ends in time. */
static cria_status walk(job *j, cria_matcher *matcher) {
    cria_token tokens[MAX_WALK_LEN];
    for (size_t len = 0; len < MAX_WALK_LEN; len++) {
        const uint64_t *mask;
        CRIA_TRY(cria_matcher_mask(matcher, &mask, j->err));
        tokens[len] = draw(j, mask);
        if (cria_tokenizer_ends_generation(j->model->tokenizer, tokens[len]))
            return examine(j, (cria_token_span){tokens, len});
        CRIA_TRY(cria_matcher_accept(matcher, tokens[len], j->err));
    }
    return CRIA_OK;
}

/* ---- A running model ---- */

static cria_status follow_request(job *j, cria_request *request, cria_reply *reply) {
    const cria_event *event;
    cria_status status;
    while ((status = cria_request_poll(request, -1, &event, j->err)) == CRIA_OK)
        CRIA_TRY(cria_reply_feed(reply, event, NULL, j->err));
    json_object_set_new(j->answer, "message", message_json(cria_reply_message(reply)));
    return status == CRIA_DONE ? CRIA_OK : status;
}

static cria_status generate(job *j) {
    cria_engine_options engine_options;
    cria_engine_options_init(&engine_options, sizeof engine_options);
    engine_options.n_ctx = 512;
    engine_options.n_threads = 1;
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, j->model);
    sampling.temperature = 0;
    cria_str stop = cria_json_text_at(j->request, "stop");
    cria_request_options options = j->filled;
    options.sampling = &sampling;
    options.stop = (cria_str_span){&stop, stop.len > 0};
    options.max_tokens = integer_at(j->request, "generate");

    cria_engine *engine = NULL;
    cria_request *request = NULL;
    cria_reply *reply = NULL;
    cria_status status = cria_engine_create(j->model, &engine_options, &engine, j->err);
    if (status == CRIA_OK) status = cria_request_submit(engine, &options, &request, j->err);
    if (status == CRIA_OK) status = cria_reply_create(j->chat, &reply, j->err);
    if (status == CRIA_OK) status = follow_request(j, request, reply);
    cria_reply_destroy(reply);
    cria_request_destroy(request);
    cria_engine_destroy(engine);
    return status;
}

/* ---- Chats ---- */

static cria_status create_chat(job *j) {
    const json_t *request = j->request, *names = json_object_get(request, "allowed_tools");
    cria_str allowed[8];
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = cria_json_text_at(request, "messages");
    options.ending = integer_at(request, "ending");
    options.template_kwargs = cria_json_text_at(request, "template_kwargs");
    options.tools = cria_json_text_at(request, "tools");
    options.tool_choice = integer_at(request, "tool_choice");
    options.allowed_tools = (cria_str_span){allowed, cria_min(json_array_size(names), CRIA_COUNT(allowed))};
    for (size_t i = 0; i < options.allowed_tools.len; i++) allowed[i] = cria_json_str(json_array_get(names, i));
    if (json_is_false(json_object_get(request, "parallel_tool_calls"))) options.parallel_tool_calls = false;
    options.response_schema = cria_json_text_at(request, "response_schema");
    options.response_gbnf = cria_json_text_at(request, "response_gbnf");
    options.reasoning_format = integer_at(request, "reasoning_format");
    if (json_object_get(request, "reasoning_budget"))
        options.reasoning_budget = integer_at(request, "reasoning_budget");
    return cria_chat_create(j->model, &options, &j->chat, j->err);
}

static cria_status load_model(job *j) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = !json_object_get(j->request, "generate");
    options.chat_template = cria_json_text_at(j->request, "template");
    CRIA_TRY(cria_model_load(cria_json_text_at(j->request, "model").data, &options, &j->model, j->err));
    const cria_chat_template_info *info = cria_model_describe_template(j->model);
    json_object_set_new(j->answer, "info",
                        json_pack("{sb sb sb sb}", "system_role", info->system_role, "tools", info->tools,
                                  "parallel_tool_calls", info->parallel_tool_calls, "reasoning", info->reasoning));
    return CRIA_OK;
}

static cria_status chat(job *j) {
    CRIA_TRY(load_model(j));
    CRIA_TRY(create_chat(j));
    cria_request_options_init(&j->filled, sizeof j->filled, j->model);
    cria_chat_fill_request(j->chat, &j->filled);
    cria_reasoning_budget budget = j->filled.reasoning;
    json_object_update_new(j->answer,
                           json_pack("{so so s[] s{sI so so sb}}", "text", text_json(cria_chat_text(j->chat)), "tokens",
                                     tokens_json(j->filled.prompt), "results", "budget", "max_tokens",
                                     (json_int_t)budget.max_tokens, "start", tokens_json(budget.start), "forced",
                                     tokens_json(budget.forced), "open", budget.open));
    const json_t *outputs = json_object_get(j->request, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++) CRIA_TRY(examine_given(j, json_array_get(outputs, i)));
    for (json_int_t i = 0; i < integer_at(j->request, "walks"); i++) {
        cria_matcher *matcher;
        CRIA_TRY(cria_matcher_create(j->filled.grammar, &matcher, j->err));
        cria_status status = walk(j, matcher);
        cria_matcher_destroy(matcher);
        CRIA_TRY(status);
    }
    return json_object_get(j->request, "generate") ? generate(j) : CRIA_OK;
}

static cria_status handle(const json_t *request, json_t *answer, cria_error *err) {
    job j = {.request = request, .answer = answer, .random = {integer_at(request, "seed")}, .err = err};
    cria_status status = json_object_get(request, "render") ? render(&j) : chat(&j);
    cria_chat_destroy(j.chat);
    cria_model_destroy(j.model);
    return status;
}

int main(void) {
    test_serve(handle);
    return 0;
}
