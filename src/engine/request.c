/* Checking a request, and giving it and its sequences their memory. */
#include "engine/engine.h"

#include "base/options.h"
#include "base/system.h"
#include "engine/adapters.h"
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
                         n_ctx < engine->model->info.n_ctx_train ? ", or ask for a larger context (`n_ctx`)" : "");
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
                         "a reasoning budget needs the tokens that end reasoning, in its fields end and forced");
    return check_tokens(engine, budget->forced, "the reasoning budget's message", err);
}

/* Its masks have the length and the meaning of its own model's vocabulary. */
static cria_status check_grammar(const cria_engine *engine, const cria_grammar *grammar, cria_error *err) {
    if (!grammar || cria_grammar_vocabulary(grammar) == engine->model->vocabulary) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "the grammar or the chat was made for another cria_model than the engine's");
}

static cria_status check_salt(cria_str salt, cria_error *err) {
    if (salt.len <= CRIA_MAX_SALT_BYTES) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_LIMIT, "cache_salt has %zu bytes; the limit is %d", salt.len, CRIA_MAX_SALT_BYTES);
}

/* A span must fit into a step beside the other sequences' replies, or it could wait for ever. */
static cria_status check_spans(const cria_engine *engine, cria_position_spans spans, size_t n_prompt, cria_error *err) {
    uint32_t max_len = cria_min(engine->info.n_ubatch, engine->max_outputs);
    if (engine->model->info.generates) max_len -= cria_min(engine->blueprint.cache.n_sequences - 1, max_len / 2);
    for (size_t i = 0; i < spans.len; i++) {
        cria_range span = spans.data[i];
        if (span.begin < (i ? spans.data[i - 1].end : 0) || span.end <= span.begin || span.end > n_prompt)
            return cria_fail(err, CRIA_ERR_INVALID, "span %zu is empty, out of order, or past the prompt's end", i);
        if (span.end - span.begin > max_len)
            return cria_fail(err, CRIA_ERR_LIMIT, "a span has %" PRIu32 " tokens, but a step has room for %" PRIu32,
                             span.end - span.begin, max_len);
    }
    return CRIA_OK;
}

/* ---- Memory ---- */

enum { TOPS_AT_A_TIME = 256 };

static bool copy_tokens(cria_arena *arena, cria_token_span *tokens) {
    tokens->data = cria_arena_copy(arena, tokens->data, tokens->len, sizeof *tokens->data);
    return tokens->data;
}

static bool allocate_tops(cria_request *request, cria_score_table *table, size_t n_tokens) {
    table->tops = cria_arena_alloc(&request->arena, n_tokens * request->options.n_top_logprobs, sizeof *table->tops);
    table->n_spare = n_tokens;
    return table->tops;
}

static bool allocate_scores(cria_request *request, cria_score_table *table, size_t n_tokens, size_t n_tops) {
    table->scores = cria_arena_alloc(&request->arena, n_tokens, sizeof *table->scores);
    return table->scores && allocate_tops(request, table, cria_min(n_tokens, n_tops));
}

cria_status cria_request_keep_score(cria_request *request, cria_score_table *table, size_t index,
                                    const cria_sample_result *result, cria_error *err) {
    if (!table->scores) return CRIA_OK;
    if (table->n_spare == 0 && !allocate_tops(request, table, TOPS_AT_A_TIME)) return cria_no_memory(err);
    memcpy(table->tops, result->top, result->n_top * sizeof *table->tops);
    table->scores[index] = (cria_token_score){result->logprob, {table->tops, result->n_top}};
    table->tops += result->n_top;
    table->n_spare--;
    return CRIA_OK;
}

static cria_status allocate_results(cria_request *request, cria_error *err) {
    const cria_request_options *options = &request->options;
    size_t n_prompt = options->prompt.len, n_evaluated = cria_max(n_prompt, request->max_len - 1);
    if (options->prompt_logprobs && !allocate_scores(request, &request->prompt_scores, n_prompt, n_prompt))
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
    if (options->embed && !cria_pooling_allocate(request)) return cria_no_memory(err);
    if (request->engine->d_kept_features) {
        size_t row_bytes = request->engine->d_kept_features * sizeof(float);
        request->features = cria_arena_alloc(&request->arena, request->max_len - n_prompt, row_bytes);
        if (!request->features) return cria_no_memory(err);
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

cria_status cria_sequence_begin(cria_sequence *sequence, cria_error *err) {
    cria_request *request = sequence->request;
    const cria_request_options *options = &request->options;
    size_t max_generated = request->max_len - options->prompt.len;
    /* One more, for a drafter that reads the token after the last. */
    sequence->tokens = cria_arena_alloc(&request->arena, request->max_len + 1, sizeof *sequence->tokens);
    sequence->n_safe_bytes = cria_arena_alloc(&request->arena, max_generated, sizeof *sequence->n_safe_bytes);
    if (!sequence->tokens || !sequence->n_safe_bytes ||
        !cria_stop_search_init(&sequence->stop, request->stops, &request->arena) ||
        (options->logprobs && !allocate_scores(request, &sequence->scores, max_generated, TOPS_AT_A_TIME)))
        return cria_no_memory(err);
    memcpy(sequence->tokens, options->prompt.data, options->prompt.len * sizeof *sequence->tokens);
    if (!cria_request_generates(request)) return CRIA_OK;

    cria_sampler_shape shape = {sequence - request->choices, request->max_len,
                                .max_rows = 1 + request->engine->speculation.max_len};
    CRIA_TRY(cria_sampler_create(request->engine->model, options->sampling, shape, &sequence->sampler, err));
    return request->grammar ? cria_matcher_create(request->grammar, &sequence->matcher, err) : CRIA_OK;
}

void cria_sequence_end(cria_sequence *sequence) {
    cria_sampler_destroy(sequence->sampler);
    cria_matcher_destroy(sequence->matcher);
    cria_seen_tile_clear(&sequence->tile, NULL);
    sequence->sampler = NULL;
    sequence->matcher = NULL;
}

/* ---- A request as a whole ---- */

static cria_status copy_sampling(cria_request *request, cria_error *err) {
    const cria_model *model = request->engine->model;
    cria_sampling *sampling = cria_arena_alloc(&request->arena, 1, sizeof *sampling);
    if (!sampling) return cria_no_memory(err);
    cria_sampling_init(sampling, sizeof *sampling, model);
    CRIA_TRY(cria_options_import(sampling, sizeof *sampling, request->options.sampling, "cria_sampling", err));
    /* 31 bits, so that any client can send it back as it came. */
    if (sampling->seed == CRIA_FRESH_SEED) sampling->seed = cria_random_seed() & INT32_MAX;
    request->stats.seed = sampling->seed;
    request->options.sampling = cria_request_generates(request) ? sampling : NULL;
    return request->options.sampling ? cria_sampler_settle(model, sampling, &request->arena, err) : CRIA_OK;
}

static bool copy_views(cria_request *request, cria_position_spans spans) {
    cria_arena *arena = &request->arena;
    cria_request_options *options = &request->options;
    options->cache_salt.data = cria_arena_strdup(arena, options->cache_salt);
    request->spans =
        (cria_position_spans){cria_arena_copy(arena, spans.data, spans.len, sizeof *spans.data), spans.len};
    return options->cache_salt.data && request->spans.data && copy_tokens(arena, &options->prompt) &&
           copy_tokens(arena, &options->reasoning.start) && copy_tokens(arena, &options->reasoning.end) &&
           copy_tokens(arena, &options->reasoning.forced);
}

static bool init_choices(cria_request *request) {
    const cria_request_options *options = &request->options;
    request->choices = cria_arena_alloc(&request->arena, options->n_choices, sizeof *request->choices);
    for (uint32_t choice = 0; request->choices && choice < options->n_choices; choice++)
        request->choices[choice] = (cria_sequence){
            .request = request,
            .len = options->prompt.len,
            .next_output = choice == 0 ? first_output(request) : options->prompt.len - cria_request_generates(request),
            .reasoning.is_open = options->reasoning.open,
        };
    return request->choices;
}

/* The rows of a span share a step, and so do the results that are wanted of them. */
static cria_status make_images_spans(cria_request *request, cria_error *err) {
    const cria_engine *engine = request->engine;
    cria_image_runs runs = request->images.runs;
    cria_range *spans = cria_arena_alloc(&request->arena, runs.len, sizeof *spans);
    if (!spans) return cria_no_memory(err);
    uint32_t max_outputs = engine->max_outputs - cria_min(engine->blueprint.cache.n_sequences, engine->max_outputs) + 1;
    for (size_t i = 0; i < runs.len; i++) {
        spans[i] = runs.data[i].positions;
        if (spans[i].end > cria_max(spans[i].begin, first_output(request)) + max_outputs)
            return cria_fail(err, CRIA_ERR_LIMIT,
                             "this model can give results for at most %" PRIu32
                             " of an image's tokens; ask only for those after it",
                             max_outputs);
    }
    request->spans = (cria_position_spans){spans, runs.len};
    return CRIA_OK;
}

static cria_status take_images(cria_request *request, cria_error *err) {
    const cria_engine *engine = request->engine;
    cria_request_options *options = &request->options;
    CRIA_TRY(cria_prompt_images_init(&request->images, engine->model->vision, options->images, options->prompt,
                                     &request->arena, err));
    options->images = (cria_image_span){0};
    return request->images.runs.len && engine->graph->images_are_spans ? make_images_spans(request, err) : CRIA_OK;
}

static cria_status init_request(cria_request *request, const cria_request_options *given, cria_position_spans spans,
                                cria_error *err) {
    request->options = *given;
    request->options.grammar = NULL;
    request->options.stop = (cria_str_span){0};
    request->grammar = given->grammar ? cria_grammar_share(given->grammar) : NULL;
    request->max_len = cria_min(given->prompt.len + given->max_tokens, request->engine->info.n_ctx_per_sequence);
    request->stats.n_prompt = given->prompt.len;
    /* The tree knows only keys, and these would give the same keys other values. */
    bool has_segments = given->second_segment < request->max_len && request->engine->graph->n_segments != SIZE_MAX;
    request->is_shared = given->reuse_prefix && spans.len == 0 && !has_segments;

    if (!copy_views(request, spans) || !init_choices(request)) return cria_no_memory(err);
    CRIA_TRY(take_images(request, err));
    CRIA_TRY(cria_request_choose_adapters(request, err));
    CRIA_TRY(copy_sampling(request, err));
    CRIA_TRY(cria_stops_init(&request->stops, given->stop, &request->arena, err));
    CRIA_TRY(allocate_results(request, err));
    request->published.stats = request->stats;
    return CRIA_OK;
}

cria_status cria_request_create(cria_engine *engine, const cria_request_options *options, cria_position_spans spans,
                                cria_request **out, cria_error *err) {
    *out = NULL;
    cria_request_options given;
    cria_request_options_init(&given, sizeof given, engine->model);
    CRIA_TRY(cria_options_import(&given, sizeof given, options, "cria_request_options", err));
    CRIA_TRY(check_outputs(engine, &given, err));
    CRIA_TRY(check_prompt(engine, &given, err));
    CRIA_TRY(check_reasoning(engine, &given.reasoning, err));
    CRIA_TRY(check_salt(given.cache_salt, err));
    cria_range whole = {0, given.prompt.len};
    if (engine->graph->is_encoder) spans = (cria_position_spans){&whole, 1};
    CRIA_TRY(check_spans(engine, spans, given.prompt.len, err));
    CRIA_TRY(check_grammar(engine, given.grammar, err));

    cria_request *request = cria_calloc(1, sizeof *request);
    if (!request) return cria_no_memory(err);
    request->engine = engine;
    request->has_news = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    cria_status status = init_request(request, &given, spans, err);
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
        cria_sequence_end(sequence);
        cria_buffer_deinit(&sequence->reader.held);
    }
    cria_prompt_images_deinit(&request->images);
    cria_grammar_destroy(request->grammar);
    pthread_cond_destroy(&request->has_news);
    cria_buffer_deinit(&request->reader.text);
    cria_arena_deinit(&request->arena);
    cria_free(request);
}

cria_range cria_request_span_at(const cria_request *request, uint32_t position) {
    const cria_range *spans = request->spans.data;
    for (size_t i = 0; i < request->spans.len && spans[i].begin <= position; i++)
        if (position < spans[i].end) return spans[i];
    return (cria_range){position, position + 1};
}

cria_str cria_request_token_text(const cria_request *request, cria_token token) {
    const cria_tokenizer *tokenizer = request->engine->model->tokenizer;
    bool is_hidden = cria_tokenizer_ends_generation(tokenizer, token) ||
                     (cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL && !request->options.show_control);
    return is_hidden ? cria_str_of("") : cria_tokenizer_bytes(tokenizer, token);
}
