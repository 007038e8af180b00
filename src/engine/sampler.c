#include "engine/sampler.h"

#include "base/elementary.h"
#include "base/span.h"
#include "engine/sampler_history.h"
#include "engine/sampling_settings.h"
#include "load/loaded.h"

#include <float.h>
#include <math.h>

/* The latest tokens, which a sampler looks at, and room for what it makes of them. */
typedef struct {
    size_t max_len;    /* 0 if the sampler is off. */
    size_t max_biases; /* In one row. */
    cria_bias *biases; /* [max_rows, max_biases] */
} lookback;

struct cria_sampler {
    cria_arena arena;
    const cria_tokenizer *tokenizer;
    size_t n_vocab;
    cria_sampling settings;
    uint32_t choice;
    cria_sample_row row; /* What all its rows have in common. */

    lookback penalties, dry;
    uint32_t *by_token, *dry_matches;

    double mu;                        /* Mirostat's greatest surprise, in bits. */
    double probability_sum, n_summed; /* Adaptive-p's decaying average of the drawn tokens' probabilities. */
};

/* ---- Settling a request's settings ---- */

static void ban_all(float *sums, cria_token_span tokens) {
    for (size_t i = 0; i < tokens.len; i++) sums[tokens.data[i]] = -INFINITY;
}

/* Leaves each token's sum in `sums`, which has the vocabulary's size. A ban outweighs any other bias. */
static void sum_biases(const cria_tokenizer *tokenizer, const cria_sampling *settings, float *sums) {
    cria_bias_span biases = settings->logit_bias;
    for (size_t i = 0; i < biases.len; i++) {
        float *sum = &sums[biases.data[i].token], bias = biases.data[i].bias;
        *sum = isinf(*sum) || isinf(bias) ? -INFINITY : fmaxf(fminf(*sum + bias, FLT_MAX), -FLT_MAX);
    }
    ban_all(sums, cria_tokenizer_suppressed(tokenizer));
    if (settings->ignore_eos) ban_all(sums, cria_tokenizer_end_tokens(tokenizer));
}

static cria_status list_biases(cria_f32_span sums, cria_arena *arena, cria_bias_span *out, cria_error *err) {
    size_t len = 0, n_banned = 0;
    for (size_t token = 0; token < sums.len; token++) {
        len += sums.data[token] != 0;
        n_banned += sums.data[token] == -INFINITY;
    }
    if (n_banned == sums.len)
        return cria_fail(err, CRIA_ERR_INVALID, "logit_bias leaves no token to draw; allow at least one");
    cria_bias *biases = cria_arena_alloc(arena, len, sizeof *biases);
    if (!biases) return cria_no_memory(err);
    *out = (cria_bias_span){biases, len};
    for (cria_token token = 0; token < sums.len; token++)
        if (sums.data[token] != 0) *biases++ = (cria_bias){token, sums.data[token]};
    return CRIA_OK;
}

static cria_status merge_biases(const cria_model *model, cria_sampling *settings, cria_arena *arena, cria_error *err) {
    if (!settings->logit_bias.len && !cria_tokenizer_suppressed(model->tokenizer).len && !settings->ignore_eos)
        return CRIA_OK;
    float *sums = cria_calloc(model->info.n_vocab, sizeof *sums);
    if (!sums) return cria_no_memory(err);
    sum_biases(model->tokenizer, settings, sums);
    cria_status status = list_biases((cria_f32_span){sums, model->info.n_vocab}, arena, &settings->logit_bias, err);
    cria_free(sums);
    return status;
}

static bool copy_breakers(cria_str_span *breakers, cria_arena *arena) {
    cria_str *copies = cria_arena_alloc(arena, breakers->len, sizeof *copies);
    if (!copies) return false;
    for (size_t i = 0; i < breakers->len; i++) {
        copies[i] = (cria_str){cria_arena_strdup(arena, breakers->data[i]), breakers->data[i].len};
        if (!copies[i].data) return false;
    }
    breakers->data = copies;
    return true;
}

cria_status cria_sampler_settle(const cria_model *model, cria_sampling *settings, cria_arena *arena, cria_error *err) {
    CRIA_TRY(cria_sampling_check(settings, model->info.n_vocab, err));
    CRIA_TRY(merge_biases(model, settings, arena, err));
    return copy_breakers(&settings->dry_sequence_breakers, arena) ? CRIA_OK : cria_no_memory(err);
}

/* ---- Setting up ---- */

static bool has_stage(const cria_sampler *sampler, cria_sampler_kind kind) {
    return memchr(sampler->row.chain.stages, (int)kind, sampler->row.chain.n_stages) != NULL;
}

static bool init_lookback(cria_sampler *sampler, lookback *back, size_t last_n, cria_sampler_shape shape) {
    back->max_len = cria_min(last_n, shape.max_history);
    back->max_biases = cria_min(back->max_len, sampler->n_vocab);
    back->biases = cria_arena_alloc(&sampler->arena, shape.max_rows * back->max_biases, sizeof(cria_bias));
    if (!sampler->by_token) sampler->by_token = cria_arena_alloc(&sampler->arena, sampler->n_vocab, sizeof(uint32_t));
    return back->biases && sampler->by_token;
}

static bool init_dry(cria_sampler *sampler, cria_sampler_shape shape) {
    if (!init_lookback(sampler, &sampler->dry, sampler->settings.dry_penalty_last_n, shape)) return false;
    sampler->dry_matches = cria_arena_alloc(&sampler->arena, sampler->dry.max_len, sizeof(uint32_t));
    return sampler->dry_matches != NULL;
}

static bool init_infill(cria_sampler *sampler) {
    const cria_tokenizer *tokenizer = sampler->tokenizer;
    uint32_t *offsets = cria_arena_alloc(&sampler->arena, sampler->n_vocab + 1, sizeof *offsets);
    uint8_t *is_end = cria_arena_alloc(&sampler->arena, sampler->n_vocab, sizeof *is_end);
    if (!offsets || !is_end) return false;
    for (cria_token token = 0; token < sampler->n_vocab; token++) {
        offsets[token + 1] = offsets[token] + (uint32_t)cria_tokenizer_bytes(tokenizer, token).len;
        is_end[token] = cria_tokenizer_ends_generation(tokenizer, token);
    }
    char *bytes = cria_arena_alloc(&sampler->arena, offsets[sampler->n_vocab], 1);
    if (!bytes) return false;
    for (cria_token token = 0; token < sampler->n_vocab; token++) {
        cria_str text = cria_tokenizer_bytes(tokenizer, token);
        if (text.len) memcpy(bytes + offsets[token], text.data, text.len);
    }
    cria_token end_of_turn = cria_tokenizer_special(tokenizer, CRIA_SPECIAL_EOT);
    if (end_of_turn == CRIA_NO_TOKEN) end_of_turn = cria_tokenizer_special(tokenizer, CRIA_SPECIAL_EOS);
    sampler->row.vocab = (cria_sample_vocab){bytes, offsets, is_end, end_of_turn};
    return true;
}

static cria_status init_sampler(cria_sampler *sampler, cria_sampler_shape shape, cria_error *err) {
    const cria_sampling *settings = &sampler->settings;
    sampler->row = (cria_sample_row){
        .mode = CRIA_SAMPLE_DRAW, .chain = cria_sampling_chain(settings), .biases = settings->logit_bias};
    sampler->mu = 2.0 * settings->mirostat_tau;
    sampler->n_summed = 1 / (1.0 - settings->adaptive_decay);
    sampler->probability_sum = settings->adaptive_target * sampler->n_summed;

    if (has_stage(sampler, CRIA_SAMPLER_PENALTIES) &&
        !init_lookback(sampler, &sampler->penalties, settings->repeat_last_n, shape))
        return cria_no_memory(err);
    if (has_stage(sampler, CRIA_SAMPLER_DRY) && !init_dry(sampler, shape)) return cria_no_memory(err);
    if (has_stage(sampler, CRIA_SAMPLER_INFILL) && !init_infill(sampler)) return cria_no_memory(err);
    return CRIA_OK;
}

cria_status cria_sampler_create(const cria_model *model, const cria_sampling *settings, cria_sampler_shape shape,
                                cria_sampler **out, cria_error *err) {
    *out = NULL;
    cria_sampler *sampler = cria_calloc(1, sizeof *sampler);
    if (!sampler) return cria_no_memory(err);
    sampler->tokenizer = model->tokenizer;
    sampler->n_vocab = model->info.n_vocab;
    sampler->settings = *settings;
    sampler->choice = shape.choice;
    cria_status status = init_sampler(sampler, shape, err);
    if (status == CRIA_OK)
        *out = sampler;
    else
        cria_sampler_destroy(sampler);
    return status;
}

void cria_sampler_destroy(cria_sampler *sampler) {
    if (!sampler) return;
    cria_arena_deinit(&sampler->arena);
    cria_free(sampler);
}

/* ---- Rows ---- */

static cria_token_span window_of(const lookback *back, cria_token_span history) {
    size_t len = cria_min(back->max_len, history.len);
    return (cria_token_span){history.data + (history.len - len), len};
}

static cria_tally tally_of(const cria_sampler *sampler, const lookback *back, uint32_t index) {
    return (cria_tally){sampler->by_token, back->biases + index * back->max_biases};
}

/* Aims past the target by as much as the average has fallen short of it. */
static double adaptive_aim(const cria_sampler *sampler) {
    double aim = 2.0 * sampler->settings.adaptive_target - sampler->probability_sum / sampler->n_summed;
    return fmax(fmin(aim, 1), 0);
}

cria_sample_row cria_sampler_row(cria_sampler *sampler, cria_token_span history, uint32_t index) {
    const cria_sampling *settings = &sampler->settings;
    const lookback *penalties = &sampler->penalties, *dry = &sampler->dry;
    cria_sample_row row = sampler->row;
    row.key = cria_noise_key(settings->seed, sampler->choice, (uint32_t)history.len);
    row.target = (float)(row.chain.selector == CRIA_SELECT_ADAPTIVE_P ? adaptive_aim(sampler) : sampler->mu);
    if (penalties->max_len)
        row.penalties =
            cria_repeat_penalties(settings, window_of(penalties, history), tally_of(sampler, penalties, index));
    if (dry->max_len)
        row.dry = cria_dry_penalties(settings, sampler->tokenizer, window_of(dry, history), sampler->dry_matches,
                                     tally_of(sampler, dry, index));
    return row;
}

void cria_sampler_accept(cria_sampler *sampler, const cria_sample_result *result) {
    const cria_sampling *settings = &sampler->settings;
    if (!result->has_feedback) return;
    if (sampler->row.chain.selector == CRIA_SELECT_ADAPTIVE_P) {
        sampler->probability_sum = cria_exp(result->feedback) + settings->adaptive_decay * sampler->probability_sum;
        sampler->n_summed = 1 + settings->adaptive_decay * sampler->n_summed;
    } else {
        double surprise = -result->feedback / M_LN2;
        sampler->mu -= settings->mirostat_eta * (surprise - settings->mirostat_tau);
    }
}

bool cria_sampler_is_adaptive(const cria_sampler *sampler) {
    return sampler->row.chain.selector != CRIA_SELECT_PLAIN;
}
