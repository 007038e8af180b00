/* A model's output, with its reasoning and tool calls. The parts are the settings, the output, the tools and,
 * optionally, the messages. The settings are a digit each for the vocabulary and the template, and then letters. */
#include "fuzz/fuzz.h"

#include "load/loaded.h"

static size_t digit(cria_str settings, size_t index, size_t bound) {
    return index < settings.len ? (uint8_t)(settings.data[index] - '0') % bound : 0;
}

/* There is a folder for each pair of digits. */
static cria_model *choose_model(cria_str settings) {
    enum { N_VOCABULARIES = 3, N_TEMPLATES = 11 };
    static cria_model *models[N_VOCABULARIES][N_TEMPLATES];
    size_t vocabulary = digit(settings, 0, N_VOCABULARIES), template = digit(settings, 1, N_TEMPLATES);
    const char path[] = {(char)('0' + vocabulary), (char)('0' + template), '\0'};
    if (!models[vocabulary][template]) models[vocabulary][template] = fuzz_fixed_model(path, true);
    return models[vocabulary][template];
}

static cria_chat *create_chat(const cria_model *model, const cria_str parts[FUZZ_MAX_PARTS]) {
    cria_str letters = parts[0];
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.tools = parts[2];
    options.messages = parts[3].len ? parts[3] : cria_str_of("[{\"role\": \"user\", \"content\": \"\"}]");
    if (fuzz_has(letters, 'o')) options.template_kwargs = cria_str_of("{\"opening\": \"<think>\\n\"}");
    if (fuzz_has(letters, 'c')) options.ending = CRIA_CHAT_CONTINUE;
    if (fuzz_has(letters, 'r')) options.tool_choice = CRIA_TOOL_CHOICE_REQUIRED;
    if (fuzz_has(letters, 'n')) options.tool_choice = CRIA_TOOL_CHOICE_NONE;
    if (fuzz_has(letters, 'i')) options.reasoning_format = CRIA_REASONING_INLINE;
    if (fuzz_has(letters, 'j')) options.response_schema = cria_str_of("{\"type\": \"object\"}");
    options.parallel_tool_calls = !fuzz_has(letters, 's');
    cria_error err = {0};
    cria_chat *chat;
    fuzz_succeeded(cria_chat_create(model, &options, &chat, &err), &err);
    return chat;
}

static void feed(cria_reply *reply, cria_event event) {
    cria_delta_span deltas;
    REQUIRE(cria_reply_feed(reply, &event, &deltas, NULL) == CRIA_OK);
    for (size_t i = 0; i < deltas.len; i++) REQUIRE(deltas.data[i].text.len && fuzz_is_utf8(deltas.data[i].text));
}

/* The text comes with each token, or all at the end, as when it is held back for a stop string. */
static cria_reply *parse(const cria_model *model, const cria_chat *chat, cria_token_array tokens, bool holds_back,
                         cria_finish finish) {
    cria_reply *reply;
    REQUIRE(cria_reply_create(chat, &reply, NULL) == CRIA_OK);
    cria_buffer held = {0};
    for (size_t i = 0; i < tokens.len; i++) {
        cria_str text = cria_token_bytes(model, tokens.data[i]);
        if (holds_back) cria_buffer_append(&held, text), text.len = 0;
        feed(reply, (cria_event){.kind = CRIA_EVENT_TOKEN, .token = tokens.data[i], .text = text});
    }
    feed(reply, (cria_event){.kind = CRIA_EVENT_FINISH, .text = cria_buffer_view(&held), .finish = finish});
    cria_buffer_deinit(&held);
    return reply;
}

static void require_same(const cria_message *a, const cria_message *b) {
    REQUIRE(cria_str_equal(a->reasoning, b->reasoning) && cria_str_equal(a->content, b->content));
    REQUIRE(a->n_calls == b->n_calls);
    for (size_t i = 0; i < a->n_calls; i++)
        REQUIRE(cria_str_equal(a->calls[i].name, b->calls[i].name) &&
                cria_str_equal(a->calls[i].arguments, b->calls[i].arguments));
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    const cria_model *model = choose_model(parts[0]);
    cria_chat *chat = create_chat(model, parts);
    if (!chat) return;
    cria_request_options request;
    cria_chat_fill_request(chat, &request);
    cria_token_array tokens = {0};
    cria_encode_input output = {.text = parts[1], .flags = CRIA_PARSE_SPECIAL};
    bool is_allowed = false;
    if (request.grammar && fuzz_has(parts[0], 'g'))
        is_allowed = fuzz_follow_grammar(model, request.grammar, parts[1], &tokens);
    else
        REQUIRE(cria_tokenizer_encode(model->tokenizer, output, &tokens, NULL) == CRIA_OK);

    cria_finish finish = fuzz_has(parts[0], 'l') ? CRIA_FINISH_LENGTH : CRIA_FINISH_END;
    cria_reply *streamed = parse(model, chat, tokens, false, finish), *whole = parse(model, chat, tokens, true, finish);
    const cria_message *message = cria_reply_message(whole);
    require_same(message, cria_reply_message(streamed));
    for (size_t i = 0; is_allowed && finish == CRIA_FINISH_END && i < message->n_calls; i++)
        REQUIRE(fuzz_is_json(message->calls[i].arguments));
    cria_reply_destroy(whole);
    cria_reply_destroy(streamed);
    cria_free(tokens.data);
    cria_chat_destroy(chat);
}
