/* Checking a request and giving it its memory, on the caller's thread. */
#include "engine/engine.h"

#include "base/options.h"
#include "base/system.h"
#include "text/grammar/grammar.h"

#include <inttypes.h>

void cria_request_options_init(cria_request_options *options, size_t size, const cria_model *model) {
    cria_request_options defaults = {
        .max_tokens = !model || model->info.generates ? CRIA_UNLIMITED : 0,
        .n_choices = 1,
        .reasoning.max_tokens = CRIA_UNLIMITED,
        .reuse_prefix = true,
        .logits_from = CRIA_UNLIMITED,
        .pooling = model ? model->info.pooling : CRIA_POOLING_NONE,
        .second_segment = CRIA_UNLIMITED,
    };
    cria_options_export(options, size, &defaults, sizeof defaults);
}

/* ---- Checks ---- */

static cria_status check_tokens(const cria_engine *engine, cria_token_span tokens, const char *field, cria_error *err) {
    uint32_t n_vocab = engine->model->info.n_vocab;
    for (size_t i = 0; i < tokens.len; i++)
        if (tokens.data[i] >= n_vocab)
            return cria_fail(err, CRIA_ERR_INVALID,
                             "%s has the token %" PRIu32 " at position %zu, but the vocabulary's ids end at %" PRIu32,
                             field, tokens.data[i], i, n_vocab - 1);
    return CRIA_OK;
}

static cria_status check_prompt(const cria_engine *engine, const cria_request_options *options, cria_error *err) {
    size_t len = options->prompt.len;
    uint32_t n_ctx = engine->info.n_ctx_per_sequence;
    if (len == 0) return cria_fail(err, CRIA_ERR_INVALID, "the prompt is empty; it needs at least one token");
    if (len + (options->max_tokens > 0) > n_ctx)
        return cria_fail(err, CRIA_ERR_CONTEXT_FULL,
                         "the prompt has %zu tokens%s the context holds %" PRIu32 "; shorten it%s", len,
                         len == n_ctx ? ", which leaves no room for a reply, as" : ", but", n_ctx,
                         n_ctx < engine->model->info.n_ctx_train ? ", or ask for a larger context (-c)" : "");
    return check_tokens(engine, options->prompt, "the prompt", err);
}

static cria_status check_outputs(const cria_engine *engine, const cria_request_options *options, cria_error *err) {
    const cria_value *outputs = engine->graph->outputs;
    bool needs_logits = options->max_tokens > 0 || options->prompt_logprobs || options->logits_from != CRIA_UNLIMITED;
    if (needs_logits && !outputs[CRIA_OUTPUT_LOGITS].id)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "this model is an encoder: it embeds or ranks text, and cannot generate any");
    if (options->n_top_logprobs > CRIA_MAX_TOP_LOGPROBS)
        return cria_fail(err, CRIA_ERR_LIMIT, "top_logprobs is %" PRIu32 "; the limit is %d", options->n_top_logprobs,
                         CRIA_MAX_TOP_LOGPROBS);
    if (options->n_choices == 0 || options->n_choices > CRIA_MAX_CHOICES)
        return cria_fail(err, options->n_choices ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
                         "n (the number of choices) is %" PRIu32 "; it must be from 1 to %d", options->n_choices,
                         CRIA_MAX_CHOICES);
    if (!options->embed) return CRIA_OK;
    if (options->max_tokens > 0) return cria_fail(err, CRIA_ERR_INVALID, "max_tokens must be 0 for an embedding");
    if ((unsigned)options->pooling > CRIA_POOLING_RANK)
        return cria_fail(err, CRIA_ERR_INVALID, "pooling is %d, which names no kind of pooling", (int)options->pooling);
    if (!outputs[cria_pooled_output(options->pooling)].id)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "this model has no head for ranking; load a reranker");
    return CRIA_OK;
}

static cria_status check_reasoning(const cria_engine *engine, const cria_reasoning_budget *budget, cria_error *err) {
    if (budget->max_tokens != CRIA_UNLIMITED && (budget->end.len == 0 || budget->forced.len == 0))
        return cria_fail(err, CRIA_ERR_INVALID,
                         "a reasoning budget needs the tokens that end reasoning, in `end` and `forced`");
    return check_tokens(engine, budget->forced, "the reasoning budget's message", err);
}

/* Its masks have the length and the meaning of its own model's vocabulary. */
static cria_status check_grammar(const cria_engine *engine, const cria_grammar *grammar, cria_error *err) {
    if (!grammar || cria_grammar_vocabulary(grammar) == engine->model->vocabulary) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "the grammar or the chat was made for another cria_model than the engine's");
}

/* ---- Memory ---- */

static bool copy_tokens(cria_arena *arena, cria_token_span *tokens) {
    tokens->data = cria_arena_copy(arena, tokens->data, tokens->len, sizeof *tokens->data);
    return tokens->data;
}

static bool allocate_scores(cria_request *request, cria_score_table *table, size_t n_tokens) {
    table->scores = cria_arena_alloc(&request->arena, n_tokens, sizeof *table->scores);
    table->tops = cria_arena_alloc(&request->arena, n_tokens * request->options.n_top_logprobs, sizeof *table->tops);
    return table->scores && table->tops;
}

static cria_status allocate_results(cria_request *request, cria_error *err) {
    const cria_request_options *options = &request->options;
    size_t n_prompt = options->prompt.len, n_evaluated = cria_max(n_prompt, request->max_len - 1);
    if (options->prompt_logprobs && !allocate_scores(request, &request->prompt_scores, n_prompt))
        return cria_no_memory(err);
    if (options->logits_from < n_evaluated) {
        size_t n_rows = n_evaluated - options->logits_from,
               row_bytes = request->engine->model->info.n_vocab * sizeof(float);
        request->logits = cria_arena_alloc(&request->arena, n_rows, row_bytes);
        if (!request->logits)
            return cria_fail(err, CRIA_ERR_NO_MEMORY,
                             "no memory for the logits of %zu positions (%zu MiB); ask for fewer", n_rows,
                             n_rows * row_bytes >> 20);
    }
    if (options->embed) {
        const cria_graph *graph = request->engine->graph;
        request->d_embedding = cria_width(graph, graph->outputs[cria_pooled_output(options->pooling)]);
        size_t n_rows = options->pooling == CRIA_POOLING_NONE ? n_prompt : 1;
        request->embedding = cria_arena_alloc(&request->arena, n_rows, request->d_embedding * sizeof(float));
        if (!request->embedding) return cria_no_memory(err);
    }
    return CRIA_OK;
}

/* The first position whose results the first choice needs. */
static uint32_t first_output(const cria_request *request) {
    const cria_request_options *options = &request->options;
    bool needs_last = cria_request_generates(request) || options->embed;
    if (options->prompt_logprobs || (options->embed && options->pooling != CRIA_POOLING_LAST)) return 0;
    return cria_min(options->prompt.len - needs_last, options->logits_from);
}

static cria_status init_choice(cria_request *request, uint32_t choice, const cria_sampling *sampling,
                               const cria_grammar *grammar, cria_error *err) {
    const cria_engine *engine = request->engine;
    cria_token_span prompt = request->options.prompt;
    size_t max_generated = request->max_len - prompt.len;
    cria_sequence *sequence = &request->choices[choice];
    *sequence = (cria_sequence){
        .request = request,
        /* One more, for a drafter that reads the token after the last. */
        .tokens = cria_arena_alloc(&request->arena, request->max_len + 1, sizeof *sequence->tokens),
        .len = prompt.len,
        .next_output = choice == 0 ? first_output(request) : prompt.len - cria_request_generates(request),
        .reasoning.is_open = request->options.reasoning.open,
        .n_safe_bytes = cria_arena_alloc(&request->arena, max_generated, sizeof *sequence->n_safe_bytes),
    };
    if (!sequence->tokens || !sequence->n_safe_bytes ||
        !cria_stop_search_init(&sequence->stop, request->stops, &request->arena) ||
        (request->options.logprobs && !allocate_scores(request, &sequence->scores, max_generated)))
        return cria_no_memory(err);
    memcpy(sequence->tokens, prompt.data, prompt.len * sizeof *prompt.data);
    if (!cria_request_generates(request)) return CRIA_OK;

    cria_sampler_shape shape = {choice, request->max_len, .max_rows = 1 + engine->speculation.max_len};
    CRIA_TRY(cria_sampler_create(engine->model, sampling, shape, &sequence->sampler, err));
    return grammar ? cria_matcher_create(grammar, &sequence->matcher, err) : CRIA_OK;
}

static cria_status init_request(cria_request *request, const cria_request_options *given, cria_error *err) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, request->engine->model);
    CRIA_TRY(cria_options_import(&sampling, sizeof sampling, given->sampling, "cria_sampling", err));
    /* 31 bits, so that any client can send it back as it came. */
    if (sampling.seed == CRIA_FRESH_SEED) sampling.seed = cria_random_seed() & INT32_MAX;

    cria_request_options *options = &request->options;
    *options = *given;
    options->sampling = NULL;
    options->grammar = NULL;
    options->stop = (cria_str_span){0};
    request->max_len = cria_min(given->prompt.len + given->max_tokens, request->engine->info.n_ctx_per_sequence);
    request->stats = request->published.stats =
        (cria_request_stats){.seed = sampling.seed, .n_prompt = given->prompt.len};

    cria_arena *arena = &request->arena;
    request->choices = cria_arena_alloc(arena, given->n_choices, sizeof *request->choices);
    if (!request->choices || !copy_tokens(arena, &options->prompt) || !copy_tokens(arena, &options->reasoning.start) ||
        !copy_tokens(arena, &options->reasoning.end) || !copy_tokens(arena, &options->reasoning.forced))
        return cria_no_memory(err);
    CRIA_TRY(cria_stops_init(&request->stops, given->stop, arena, err));
    CRIA_TRY(allocate_results(request, err));
    for (uint32_t choice = 0; choice < given->n_choices; choice++)
        CRIA_TRY(init_choice(request, choice, &sampling, given->grammar, err));
    return CRIA_OK;
}

cria_status cria_request_create(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                cria_error *err) {
    *out = NULL;
    cria_request_options given;
    cria_request_options_init(&given, sizeof given, engine->model);
    CRIA_TRY(cria_options_import(&given, sizeof given, options, "cria_request_options", err));
    CRIA_TRY(check_outputs(engine, &given, err));
    CRIA_TRY(check_prompt(engine, &given, err));
    CRIA_TRY(check_reasoning(engine, &given.reasoning, err));
    CRIA_TRY(cria_matcher_check_count(given.grammar, given.n_choices, err));
    CRIA_TRY(check_grammar(engine, given.grammar, err));

    cria_request *request = cria_calloc(1, sizeof *request);
    if (!request) return cria_no_memory(err);
    request->engine = engine;
    request->has_news = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    cria_status status = init_request(request, &given, err);
    if (status == CRIA_OK)
        *out = request;
    else
        cria_request_free(request);
    return status;
}

void cria_request_free(cria_request *request) {
    if (!request) return;
    for (uint32_t choice = 0; request->choices && choice < request->options.n_choices; choice++) {
        cria_sequence *sequence = &request->choices[choice];
        cria_sampler_destroy(sequence->sampler);
        cria_matcher_destroy(sequence->matcher);
        cria_buffer_deinit(&sequence->reader.held);
    }
    pthread_cond_destroy(&request->has_news);
    cria_buffer_deinit(&request->reader.text);
    cria_arena_deinit(&request->arena);
    cria_free(request);
}

cria_str cria_request_token_text(const cria_request *request, cria_token token) {
    const cria_tokenizer *tokenizer = request->engine->model->tokenizer;
    bool is_hidden = cria_tokenizer_ends_generation(tokenizer, token) ||
                     (cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL && !request->options.show_control);
    return is_hidden ? cria_str_of("") : cria_tokenizer_bytes(tokenizer, token);
}
