#include "fuzz/fuzz.h"

#include "load/loaded.h"
#include "text/grammar/matcher.h"
#include "text/grammar/trie.h"

cria_model *fuzz_fixed_model(const char *path, bool vocab_only) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = vocab_only;
    options.n_threads = 1;
    cria_model *model;
    cria_error err;
    if (cria_model_load(path, &options, &model, &err) != CRIA_OK) fuzz_fail("%s", err.message);
    return model;
}

/* ---- Grammars ---- */

enum { MAX_FOLLOWED = 300 };

/* The first from `wish` on that is allowed and does not end generation, or CRIA_NO_TOKEN. */
static cria_token first_allowed(const cria_model *model, const uint64_t *mask, cria_token wish) {
    for (size_t i = 0; i < model->info.n_vocab; i++) {
        cria_token token = (wish + i) % model->info.n_vocab;
        if ((!mask || cria_mask_allows(mask, token)) && !cria_tokenizer_ends_generation(model->tokenizer, token))
            return token;
    }
    return CRIA_NO_TOKEN;
}

/* Takes the wish or another token, as the mask has it, and requires the matcher to agree. False if there is none. */
static bool take_token(const cria_model *model, cria_matcher *matcher, cria_token wish, cria_token_array *out) {
    cria_error err = {0};
    const uint64_t *mask;
    if (!fuzz_succeeded(cria_matcher_mask(matcher, &mask, &err), &err)) return false;
    cria_token token = first_allowed(model, mask, wish);
    if (token == CRIA_NO_TOKEN) return false;
    if (mask && !cria_mask_allows(mask, wish)) REQUIRE(cria_matcher_accept(matcher, wish, NULL) != CRIA_OK);
    cria_status status = cria_matcher_accept(matcher, token, &err);
    if (status == CRIA_OK && token % 4 == 0) {
        cria_matcher_rollback(matcher, 1);
        status = cria_matcher_accept(matcher, token, &err);
    }
    REQUIRE(!mask || status != CRIA_ERR_INVALID);
    return fuzz_succeeded(status, &err) && cria_array_push(out, token);
}

bool fuzz_follow_grammar(const cria_model *model, const cria_grammar *grammar, cria_str wish, cria_token_array *out) {
    cria_token_span tokens;
    if (cria_tokenize(model, wish, CRIA_PARSE_SPECIAL, &tokens, NULL) != CRIA_OK) return false;
    cria_matcher *matcher;
    REQUIRE(cria_matcher_create(grammar, &matcher, NULL) == CRIA_OK);
    for (size_t i = 0; i < cria_min(tokens.len, MAX_FOLLOWED); i++)
        if (!take_token(model, matcher, tokens.data[i], out)) break;
    bool may_end = cria_matcher_accept(matcher, cria_token_special(model, CRIA_SPECIAL_EOS), NULL) == CRIA_OK;
    cria_matcher_destroy(matcher);
    cria_free(tokens.data);
    return may_end;
}

/* ---- Tokenizers ---- */

/* Releases the tokens. */
static void decode(const cria_model *model, cria_token_array tokens) {
    for (size_t i = 0; i < tokens.len; i++) REQUIRE(tokens.data[i] < model->info.n_vocab);
    cria_str text;
    REQUIRE(cria_detokenize(model, (cria_token_span){tokens.data, tokens.len}, &text, NULL) == CRIA_OK);
    REQUIRE(fuzz_is_utf8(text));
    cria_free(text.data);
    cria_free(tokens.data);
}

static void encode(const cria_model *model, cria_encode_input input) {
    cria_error err = {0};
    cria_token_array tokens = {0};
    fuzz_succeeded(cria_tokenizer_encode(model->tokenizer, input, &tokens, &err), &err);
    decode(model, tokens);
}

static void encode_pair(const cria_model *model, cria_str text) {
    cria_error err = {0};
    cria_token_array tokens = {0};
    uint32_t second_segment;
    cria_str first = {text.data, text.len / 2}, second = cria_str_slice(text, first.len, text.len);
    if (fuzz_succeeded(cria_tokenizer_encode_pair(model->tokenizer, first, second, &tokens, &second_segment, &err),
                       &err))
        REQUIRE(second_segment <= tokens.len || second_segment == CRIA_UNLIMITED);
    decode(model, tokens);
}

static void format_chat(const cria_model *model) {
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = cria_str_of("[{\"role\": \"user\", \"content\": \"the <s> é\"}]");
    cria_error err = {0};
    cria_chat *chat;
    fuzz_succeeded(cria_chat_create(model, &options, &chat, &err), &err);
    cria_chat_destroy(chat);
}

static void constrain(const cria_model *model) {
    cria_error err = {0};
    cria_grammar *grammar;
    if (!fuzz_succeeded(cria_grammar_from_gbnf(model, cria_str_of("root ::= [^a]+"), &grammar, &err), &err)) return;
    cria_token_array tokens = {0};
    fuzz_follow_grammar(model, grammar, cria_str_of("hé"), &tokens);
    decode(model, tokens);
    cria_grammar_destroy(grammar);
}

void fuzz_use_tokenizer(const cria_model *model, cria_str text) {
    uint8_t *is_quoted = cria_malloc(text.len, 1);
    REQUIRE(is_quoted);
    for (size_t i = 0; i < text.len; i++) is_quoted[i] = i / 7 % 2;
    encode(model, (cria_encode_input){.text = text});
    encode(model, (cria_encode_input){.text = text, .flags = CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL});
    encode(model, (cria_encode_input){.text = text, .flags = CRIA_PARSE_SPECIAL, .is_quoted = is_quoted});
    cria_free(is_quoted);
    encode_pair(model, text);
    format_chat(model);
    constrain(model);

    cria_token_array all = {0};
    for (cria_token token = 0; token < cria_min(model->info.n_vocab, 300); token++)
        REQUIRE(cria_array_push(&all, token));
    decode(model, all);
}

/* ---- Models ---- */

/* `image` is optional, and is then all of the prompt. */
static void run_request(const cria_model *model, cria_engine *engine, cria_image *image) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){(cria_token[]){model->info.n_vocab - 1, 0}, 2};
    options.embed = !model->info.generates || model->info.pooling != CRIA_POOLING_NONE;
    options.pooling = model->info.pooling;
    options.max_tokens = options.embed ? 0 : 3;
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    options.sampling = &sampling;

    cria_error err = {0};
    cria_token_span spelled = {0};
    if (image) {
        fuzz_succeeded(cria_tokenize(model, cria_image_describe(image)->text, CRIA_PARSE_SPECIAL, &spelled, &err),
                       &err);
        options.prompt = spelled;
        options.images = (cria_image_span){&image, 1};
    }
    cria_request *request;
    bool is_running = fuzz_succeeded(cria_request_submit(engine, &options, &request, &err), &err);
    cria_free(spelled.data);
    if (!is_running) return;
    const cria_event *event;
    cria_status status;
    while ((status = cria_request_poll(request, -1, &event, &err)) == CRIA_OK) REQUIRE(fuzz_is_utf8(event->text));
    if (status != CRIA_DONE) fuzz_succeeded(status, &err);
    cria_request_destroy(request);
}

static void run(const cria_model *model, const char *spec_type, const char *draft_path, cria_image *image) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = 64;
    options.n_ubatch = 8;
    options.n_sequences = options.n_threads = options.n_checkpoints = 1;
    options.n_draft_min = options.n_draft_max = 1;
    options.spec_type = spec_type;
    options.draft_path = draft_path;
    cria_error err = {0};
    cria_engine *engine;
    if (fuzz_succeeded(cria_engine_create(model, &options, &engine, &err), &err)) run_request(model, engine, image);
    cria_engine_destroy(engine);
}

static void run_drafter(const char *path, bool is_for_gemma) {
    static cria_model *targets[2];
    if (!targets[is_for_gemma]) targets[is_for_gemma] = fuzz_fixed_model(is_for_gemma ? "gemma" : "llama", false);
    run(targets[is_for_gemma], NULL, path, NULL);
}

void fuzz_use_adapter(const char *path, cria_str letters) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.adapters = (cria_adapter_span){(cria_adapter[]){{path, 1}, {path, 0.5F}}, 2};
    options.n_threads = 1;
    const char *base = fuzz_has(letters, 'e') ? "experts" : fuzz_has(letters, 'f') ? "llama.gguf" : "llama";
    cria_error err = {0};
    cria_model *model;
    if (fuzz_succeeded(cria_model_load(base, &options, &model, &err), &err)) run(model, "none", NULL, NULL);
    cria_model_destroy(model);
}

void fuzz_use_model(const char *path, cria_str letters) {
    if (fuzz_has(letters, 'l') || fuzz_has(letters, 'g')) {
        run_drafter(path, fuzz_has(letters, 'g'));
        return;
    }
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.quant = fuzz_has(letters, 'q') ? "Q4_K_M" : NULL;
    options.n_threads = 1;
    cria_error err = {0};
    cria_model *model;
    if (!fuzz_succeeded(cria_model_load(path, &options, &model, &err), &err)) return;
    encode(model, (cria_encode_input){.text = cria_str_of("the é"), .flags = CRIA_ADD_SPECIAL});
    run(model, fuzz_has(letters, 'm') ? "draft-mtp" : "none", NULL, NULL);
    cria_model_destroy(model);
}

/* ---- Towers ---- */

enum { MAX_ENCODED_PATCHES = 256 }; /* A sound tower may be large, and would count as too slow. */

static void show(const cria_model *model, const char *picture) {
    cria_buffer file = {0};
    REQUIRE(cria_file_read(picture, SIZE_MAX, &file, NULL) == CRIA_OK);
    cria_error err = {0};
    cria_image *image;
    if (fuzz_succeeded(cria_image_create(model, cria_buffer_view(&file), &image, &err), &err)) {
        const cria_tower_settings *settings = &model->vision->tower.settings;
        size_t n_patches = (size_t)cria_image_describe(image)->n_tokens * settings->cell_len * settings->cell_len;
        if (cria_max(n_patches, cria_most_patches(settings)) <= MAX_ENCODED_PATCHES) run(model, "none", NULL, image);
    }
    cria_image_destroy(image);
    cria_buffer_deinit(&file);
}

void fuzz_use_tower(const char *path, const char *projector_path, cria_str letters) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.projector_path = projector_path;
    options.quant = fuzz_has(letters, 'q') ? "Q8_0" : NULL;
    options.image_max_tokens = fuzz_has(letters, 'b') ? 4 : 0;
    options.n_threads = 1;
    cria_error err = {0};
    cria_model *model;
    if (fuzz_succeeded(cria_model_load(path, &options, &model, &err), &err))
        show(model, fuzz_has(letters, 't') ? "thin.png" : "plain.png");
    cria_model_destroy(model);
}
