#include "engine/sampling_settings.h"

#include "base/log.h"
#include "base/options.h"
#include "load/loaded.h"

#include <inttypes.h>
#include <math.h>

/* ---- Names ---- */

static const struct {
    char letter;
    const char *names[3]; /* The first is the one that is shown. */
} SAMPLERS[] = {
    [CRIA_SAMPLER_PENALTIES] = {'e', {"penalties"}},
    [CRIA_SAMPLER_DRY] = {'d', {"dry"}},
    [CRIA_SAMPLER_TOP_N_SIGMA] = {'s', {"top_n_sigma"}},
    [CRIA_SAMPLER_TOP_K] = {'k', {"top_k"}},
    [CRIA_SAMPLER_TYPICAL] = {'y', {"typ_p", "typ", "typical_p"}},
    [CRIA_SAMPLER_TOP_P] = {'p', {"top_p", "nucleus"}},
    [CRIA_SAMPLER_MIN_P] = {'m', {"min_p"}},
    [CRIA_SAMPLER_XTC] = {'x', {"xtc"}},
    [CRIA_SAMPLER_TEMPERATURE] = {'t', {"temperature", "temp"}},
    [CRIA_SAMPLER_INFILL] = {'i', {"infill"}},
    [CRIA_SAMPLER_ADAPTIVE_P] = {'a', {"adaptive_p"}},
};

const char *cria_sampler_name(cria_sampler_kind kind) {
    return SAMPLERS[kind].names[0];
}

/* Case, hyphens, underscores and spaces do not count. */
static bool spells(cria_str text, const char *name) {
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        if (c == '_' || c == '-' || c == ' ') continue;
        name += *name == '_';
        if (*name == '\0' || (c != *name && c != *name - 'a' + 'A')) return false;
        name++;
    }
    return *name == '\0';
}

static bool is_named(size_t kind, cria_str text) {
    for (size_t i = 0; i < CRIA_COUNT(SAMPLERS[kind].names) && SAMPLERS[kind].names[i]; i++)
        if (spells(text, SAMPLERS[kind].names[i])) return true;
    return false;
}

static cria_status append_sampler(cria_sampling *sampling, size_t kind, cria_error *err) {
    if (sampling->n_samplers == CRIA_MAX_SAMPLERS)
        return cria_fail(err, CRIA_ERR_INVALID, "samplers: at most %d can be listed", CRIA_MAX_SAMPLERS);
    sampling->samplers[sampling->n_samplers++] = (cria_sampler_kind)kind;
    return CRIA_OK;
}

cria_status cria_sampling_order_by_names(cria_sampling *sampling, cria_str names, cria_error *err) {
    cria_sampling changed = *sampling;
    changed.n_samplers = 0;
    for (size_t begin = 0, end = 0; begin < names.len; begin = ++end) {
        while (end < names.len && names.data[end] != ';' && names.data[end] != ',') end++;
        cria_str name = cria_str_slice(names, begin, end);
        if (name.len == 0) continue;
        size_t kind = 0;
        while (kind < CRIA_COUNT(SAMPLERS) && !is_named(kind, name)) kind++;
        if (kind == CRIA_COUNT(SAMPLERS))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "samplers: there is no \"%.*s\"; use penalties, dry, top_n_sigma, top_k, typ_p, top_p, "
                             "min_p, xtc, temperature, infill or adaptive_p",
                             CRIA_STR_ARG(name));
        CRIA_TRY(append_sampler(&changed, kind, err));
    }
    *sampling = changed;
    return CRIA_OK;
}

cria_status cria_sampling_order_by_letters(cria_sampling *sampling, cria_str letters, cria_error *err) {
    cria_sampling changed = *sampling;
    changed.n_samplers = 0;
    for (size_t i = 0; i < letters.len; i++) {
        size_t kind = 0;
        while (kind < CRIA_COUNT(SAMPLERS) && SAMPLERS[kind].letter != letters.data[i]) kind++;
        if (kind == CRIA_COUNT(SAMPLERS))
            return cria_fail(err, CRIA_ERR_INVALID, "samplers: \"%.*s\" has a letter that is not among edskypmxtia",
                             CRIA_STR_ARG(letters));
        CRIA_TRY(append_sampler(&changed, kind, err));
    }
    *sampling = changed;
    return CRIA_OK;
}

/* ---- Checks ---- */

static cria_status check_number(const char *field, float value, float low, float high, cria_error *err) {
    if (!isfinite(value))
        return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be a finite number", field, value);
    if (value < low) return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be at least %g", field, value, low);
    if (value > high) return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be at most %g", field, value, high);
    return CRIA_OK;
}

static cria_status check_numbers(const cria_sampling *s, cria_error *err) {
    const struct {
        const char *field;
        float value, low, high;
    } numbers[] = {
        {"temperature", s->temperature, -INFINITY, INFINITY},
        {"dynatemp_range", s->dynatemp_range, -INFINITY, INFINITY},
        {"dynatemp_exponent", s->dynatemp_exponent, 0, INFINITY},
        {"top_p", s->top_p, 0, INFINITY},
        {"min_p", s->min_p, -INFINITY, 1},
        {"typical_p", s->typical_p, 0, INFINITY},
        {"top_n_sigma", s->top_n_sigma, -INFINITY, INFINITY},
        {"xtc_probability", s->xtc_probability, -INFINITY, 1},
        {"xtc_threshold", s->xtc_threshold, 0, INFINITY},
        {"repeat_penalty", s->repeat_penalty, -INFINITY, INFINITY},
        {"frequency_penalty", s->frequency_penalty, -INFINITY, INFINITY},
        {"presence_penalty", s->presence_penalty, -INFINITY, INFINITY},
        {"dry_multiplier", s->dry_multiplier, -INFINITY, INFINITY},
        {"dry_base", s->dry_base, -INFINITY, INFINITY},
        {"mirostat", (float)s->mirostat, 0, 2},
        {"mirostat_tau", s->mirostat_tau, 0, INFINITY},
        {"mirostat_eta", s->mirostat_eta, 0, INFINITY},
        {"adaptive_target", s->adaptive_target, -INFINITY, 1},
        {"adaptive_decay", s->adaptive_decay, 0, 0.99F},
    };
    for (size_t i = 0; i < CRIA_COUNT(numbers); i++)
        CRIA_TRY(check_number(numbers[i].field, numbers[i].value, numbers[i].low, numbers[i].high, err));
    if (s->repeat_penalty <= 0)
        return cria_fail(err, CRIA_ERR_INVALID, "repeat_penalty is %g, but must be above 0; 1 turns it off",
                         s->repeat_penalty);
    return CRIA_OK;
}

static cria_status check_biases(cria_bias_span biases, size_t n_vocab, cria_error *err) {
    for (size_t i = 0; i < biases.len; i++) {
        cria_bias entry = biases.data[i];
        if (entry.token >= n_vocab)
            return cria_fail(err, CRIA_ERR_INVALID, "logit_bias names token %" PRIu32 ", but the last id is %zu",
                             entry.token, n_vocab - 1);
        if (!(entry.bias < INFINITY))
            return cria_fail(err, CRIA_ERR_INVALID, "logit_bias of token %" PRIu32 " is %g, but must be finite or -inf",
                             entry.token, entry.bias);
    }
    return CRIA_OK;
}

static cria_status check_breakers(cria_str_span breakers, cria_error *err) {
    if (breakers.len > CRIA_MAX_DRY_BREAKERS)
        return cria_fail(err, CRIA_ERR_LIMIT, "dry_sequence_breakers has %zu entries, but the limit is %d",
                         breakers.len, CRIA_MAX_DRY_BREAKERS);
    for (size_t i = 0; i < breakers.len; i++)
        if (breakers.data[i].len == 0 || breakers.data[i].len > CRIA_MAX_DRY_BREAKER_BYTES)
            return cria_fail(err, CRIA_ERR_INVALID, "dry_sequence_breakers[%zu] has %zu bytes, but must have 1 to %d",
                             i, breakers.data[i].len, CRIA_MAX_DRY_BREAKER_BYTES);
    return CRIA_OK;
}

cria_status cria_sampling_check(const cria_sampling *sampling, size_t n_vocab, cria_error *err) {
    if (sampling->n_samplers > CRIA_MAX_SAMPLERS)
        return cria_fail(err, CRIA_ERR_INVALID, "n_samplers is %" PRIu32 ", but must be at most %d",
                         sampling->n_samplers, CRIA_MAX_SAMPLERS);
    for (size_t i = 0; i < sampling->n_samplers; i++)
        if ((size_t)sampling->samplers[i] >= CRIA_COUNT(SAMPLERS))
            return cria_fail(err, CRIA_ERR_INVALID, "samplers[%zu] is %d, which is no sampler", i,
                             (int)sampling->samplers[i]);
    CRIA_TRY(check_numbers(sampling, err));
    CRIA_TRY(check_biases(sampling->logit_bias, n_vocab, err));
    return check_breakers(sampling->dry_sequence_breakers, err);
}

/* ---- Defaults ---- */

static const cria_str DEFAULT_BREAKERS[] = {CRIA_STR("\n"), CRIA_STR(":"), CRIA_STR("\""), CRIA_STR("*")};

static const cria_sampling DEFAULTS = {
    .size = sizeof(cria_sampling),
    .seed = CRIA_FRESH_SEED,
    .samplers = {CRIA_SAMPLER_PENALTIES, CRIA_SAMPLER_DRY, CRIA_SAMPLER_TOP_N_SIGMA, CRIA_SAMPLER_TOP_K,
                 CRIA_SAMPLER_TYPICAL, CRIA_SAMPLER_TOP_P, CRIA_SAMPLER_MIN_P, CRIA_SAMPLER_XTC,
                 CRIA_SAMPLER_TEMPERATURE},
    .n_samplers = 9,
    .temperature = 0.8F,
    .dynatemp_exponent = 1,
    .top_k = 40,
    .top_p = 0.95F,
    .min_p = 0.05F,
    .typical_p = 1,
    .top_n_sigma = -1,
    .xtc_threshold = 0.1F,
    .repeat_last_n = 64,
    .repeat_penalty = 1,
    .dry_base = 1.75F,
    .dry_allowed_length = 2,
    .dry_penalty_last_n = 64,
    .dry_sequence_breakers = {DEFAULT_BREAKERS, CRIA_COUNT(DEFAULT_BREAKERS)},
    .mirostat_tau = 5,
    .mirostat_eta = 0.1F,
    .adaptive_target = -1,
    .adaptive_decay = 0.9F,
};

/* Files say -1 for "no limit". */
static cria_status read_count(const cria_metadata *metadata, const char *key, uint32_t if_negative, uint32_t *out,
                              cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    int64_t value;
    if (!entry || entry->is_array || !cria_meta_entry_integer(entry, 0, &value) || value >= 0)
        return cria_metadata_u32(metadata, key, out, err);
    *out = if_negative;
    return CRIA_OK;
}

static cria_status read_recommended(const cria_metadata *metadata, cria_sampling *s, cria_error *err) {
    cria_str order = {0};
    CRIA_TRY(cria_metadata_string(metadata, "general.sampling.sequence", &order, err));
    if (order.len) CRIA_TRY(cria_sampling_order_by_names(s, order, err));
    CRIA_TRY(read_count(metadata, "general.sampling.top_k", 0, &s->top_k, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.top_p", &s->top_p, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.min_p", &s->min_p, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.xtc_probability", &s->xtc_probability, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.xtc_threshold", &s->xtc_threshold, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.temp", &s->temperature, err));
    CRIA_TRY(read_count(metadata, "general.sampling.penalty_last_n", CRIA_UNLIMITED, &s->repeat_last_n, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.penalty_repeat", &s->repeat_penalty, err));
    CRIA_TRY(read_count(metadata, "general.sampling.mirostat", 0, &s->mirostat, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.mirostat_tau", &s->mirostat_tau, err));
    CRIA_TRY(cria_metadata_f32(metadata, "general.sampling.mirostat_eta", &s->mirostat_eta, err));
    return check_numbers(s, err);
}

void cria_sampling_init(cria_sampling *sampling, size_t size, const cria_model *model) {
    cria_sampling settings = DEFAULTS;
    cria_error err;
    if (model && read_recommended(&model->source.checkpoint->metadata, &settings, &err) != CRIA_OK) {
        cria_log(CRIA_LOG_WARNING, "the model's sampling settings are not used: %s", err.message);
        settings = DEFAULTS;
    }
    cria_options_export(sampling, size, &settings, sizeof settings);
}
