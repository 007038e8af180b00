#include "engine/sampling_settings.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/options.h"
#include "load/loaded.h"

#include <inttypes.h>
#include <math.h>

/* ---- What a sampler is to the host. See docs/contributing/adding-a-sampler.md. ---- */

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

/* A field of cria_sampling that is one number. */
typedef struct {
    const char *name;
    size_t offset;
    /* A float; or a uint32_t, for which a negative number in a file means 0, or else CRIA_UNLIMITED. */
    enum { CRIA_REAL, CRIA_COUNT_OR_OFF, CRIA_COUNT_OR_ALL } kind;
    float usual, low, high; /* The default, and the range outside which it is refused. */
    const char *key;        /* Optional: where a GGUF file recommends a value. */
} sampling_number;

#define NAMED(field) #field, offsetof(cria_sampling, field)
#define ANY -INFINITY, INFINITY

static const sampling_number NUMBERS[] = {
    {NAMED(temperature), CRIA_REAL, 0.8F, ANY, "general.sampling.temp"},
    {NAMED(dynatemp_range), CRIA_REAL, 0, ANY, NULL},
    {NAMED(dynatemp_exponent), CRIA_REAL, 1, 0, INFINITY, NULL},
    {NAMED(top_k), CRIA_COUNT_OR_OFF, 40, ANY, "general.sampling.top_k"},
    {NAMED(top_p), CRIA_REAL, 0.95F, 0, INFINITY, "general.sampling.top_p"},
    {NAMED(min_p), CRIA_REAL, 0.05F, -INFINITY, 1, "general.sampling.min_p"},
    {NAMED(typical_p), CRIA_REAL, 1, 0, INFINITY, NULL},
    {NAMED(top_n_sigma), CRIA_REAL, -1, ANY, NULL},
    {NAMED(min_keep), CRIA_COUNT_OR_OFF, 0, ANY, NULL},
    {NAMED(xtc_probability), CRIA_REAL, 0, -INFINITY, 1, "general.sampling.xtc_probability"},
    {NAMED(xtc_threshold), CRIA_REAL, 0.1F, 0, INFINITY, "general.sampling.xtc_threshold"},
    {NAMED(repeat_last_n), CRIA_COUNT_OR_ALL, 64, ANY, "general.sampling.penalty_last_n"},
    {NAMED(repeat_penalty), CRIA_REAL, 1, ANY, "general.sampling.penalty_repeat"},
    {NAMED(frequency_penalty), CRIA_REAL, 0, ANY, NULL},
    {NAMED(presence_penalty), CRIA_REAL, 0, ANY, NULL},
    {NAMED(dry_multiplier), CRIA_REAL, 0, ANY, NULL},
    {NAMED(dry_base), CRIA_REAL, 1.75F, ANY, NULL},
    {NAMED(dry_allowed_length), CRIA_COUNT_OR_OFF, 2, ANY, NULL},
    {NAMED(dry_penalty_last_n), CRIA_COUNT_OR_ALL, 64, ANY, NULL},
    {NAMED(mirostat), CRIA_COUNT_OR_OFF, 0, 0, 2, "general.sampling.mirostat"},
    {NAMED(mirostat_tau), CRIA_REAL, 5, 0, INFINITY, "general.sampling.mirostat_tau"},
    {NAMED(mirostat_eta), CRIA_REAL, 0.1F, 0, INFINITY, "general.sampling.mirostat_eta"},
    {NAMED(adaptive_target), CRIA_REAL, -1, -INFINITY, 1, NULL},
    {NAMED(adaptive_decay), CRIA_REAL, 0.9F, 0, 0.99F, NULL},
    {0},
};

static bool is_on(const cria_sampling *s, cria_sampler_kind kind) {
    switch (kind) {
    case CRIA_SAMPLER_PENALTIES:
        return s->repeat_last_n > 0 &&
               (s->repeat_penalty != 1 || s->frequency_penalty != 0 || s->presence_penalty != 0);
    case CRIA_SAMPLER_DRY: return s->dry_multiplier != 0 && s->dry_base >= 1 && s->dry_penalty_last_n > 0;
    case CRIA_SAMPLER_TOP_N_SIGMA: return s->top_n_sigma > 0;
    case CRIA_SAMPLER_TOP_K: return s->top_k > 0;
    case CRIA_SAMPLER_TYPICAL: return s->typical_p < 1;
    case CRIA_SAMPLER_TOP_P: return s->top_p < 1;
    case CRIA_SAMPLER_MIN_P: return s->min_p > 0;
    case CRIA_SAMPLER_XTC: return s->xtc_probability > 0 && s->xtc_threshold <= 0.5F;
    case CRIA_SAMPLER_TEMPERATURE: return s->temperature != 1 || s->dynatemp_range > 0;
    case CRIA_SAMPLER_INFILL: return true;
    case CRIA_SAMPLER_ADAPTIVE_P: return s->adaptive_target >= 0;
    }
    return false;
}

cria_sample_chain cria_sampling_chain(const cria_sampling *s) {
    if (s->mirostat)
        return (cria_sample_chain){.stages = {CRIA_SAMPLER_TEMPERATURE},
                                   .n_stages = 1,
                                   .selector = s->mirostat == 1 ? CRIA_SELECT_MIROSTAT_1 : CRIA_SELECT_MIROSTAT_2,
                                   .temperature = s->temperature};
    cria_sample_chain chain = {
        .top_k = s->top_k,
        .min_keep = s->min_keep,
        .top_p = s->top_p,
        .min_p = s->min_p,
        .typical_p = s->typical_p,
        .top_n_sigma = s->top_n_sigma,
        .temperature = s->temperature,
        .dynatemp_range = s->dynatemp_range,
        .dynatemp_exponent = s->dynatemp_exponent,
        .xtc_probability = s->xtc_probability,
        .xtc_threshold = s->xtc_threshold,
        .repeat_penalty = s->repeat_penalty,
    };
    for (size_t i = 0; i < s->n_samplers; i++) {
        if (!is_on(s, s->samplers[i])) continue;
        if (s->samplers[i] == CRIA_SAMPLER_ADAPTIVE_P)
            chain.selector = CRIA_SELECT_ADAPTIVE_P;
        else
            chain.stages[chain.n_stages++] = (uint8_t)s->samplers[i];
    }
    return chain;
}

/* ---- Names ---- */

const char *cria_sampler_name(cria_sampler_kind kind) {
    return (size_t)kind < CRIA_COUNT(SAMPLERS) ? SAMPLERS[kind].names[0] : NULL;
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

bool cria_sampler_find(cria_str name, cria_sampler_kind *out) {
    for (size_t kind = 0; kind < CRIA_COUNT(SAMPLERS); kind++) {
        if (name.len == 1 ? name.data[0] != SAMPLERS[kind].letter : !is_named(kind, name)) continue;
        *out = (cria_sampler_kind)kind;
        return true;
    }
    return false;
}

static cria_status no_such_sampler(cria_str name, cria_error *err) {
    cria_buffer known = {0};
    for (size_t kind = 0; kind < CRIA_COUNT(SAMPLERS); kind++)
        cria_buffer_printf(&known, "%s%s (%c)", kind ? ", " : "", SAMPLERS[kind].names[0], SAMPLERS[kind].letter);
    cria_error_set(err, CRIA_ERR_INVALID, "samplers: there is no \"%.*s\"; use %s", CRIA_STR_ARG(name),
                   cria_buffer_view(&known).data);
    cria_buffer_deinit(&known);
    return CRIA_ERR_INVALID;
}

static cria_status append_sampler(cria_sampling *sampling, cria_sampler_kind kind, cria_error *err) {
    if (sampling->n_samplers == CRIA_MAX_SAMPLERS)
        return cria_fail(err, CRIA_ERR_LIMIT, "samplers: at most %d can be listed", CRIA_MAX_SAMPLERS);
    sampling->samplers[sampling->n_samplers++] = kind;
    return CRIA_OK;
}

cria_status cria_sampling_order_by_names(cria_sampling *sampling, cria_str names, cria_error *err) {
    cria_sampling changed = *sampling;
    changed.n_samplers = 0;
    for (size_t begin = 0, end = 0; begin < names.len; begin = ++end) {
        while (end < names.len && names.data[end] != ';' && names.data[end] != ',') end++;
        cria_str name = cria_str_slice(names, begin, end);
        if (name.len == 0) continue;
        cria_sampler_kind kind;
        if (name.len == 1 || !cria_sampler_find(name, &kind)) return no_such_sampler(name, err);
        CRIA_TRY(append_sampler(&changed, kind, err));
    }
    *sampling = changed;
    return CRIA_OK;
}

cria_status cria_sampling_order_by_letters(cria_sampling *sampling, cria_str letters, cria_error *err) {
    cria_sampling changed = *sampling;
    changed.n_samplers = 0;
    for (size_t i = 0; i < letters.len; i++) {
        cria_str letter = cria_str_slice(letters, i, i + 1);
        cria_sampler_kind kind;
        if (!cria_sampler_find(letter, &kind)) return no_such_sampler(letter, err);
        CRIA_TRY(append_sampler(&changed, kind, err));
    }
    *sampling = changed;
    return CRIA_OK;
}

/* ---- Checks ---- */

static cria_status check_number(const cria_sampling *s, const sampling_number *number, cria_error *err) {
    const char *name = number->name;
    const void *field = (const char *)s + number->offset;
    double value = number->kind == CRIA_REAL ? (double)*(const float *)field : *(const uint32_t *)field;
    if (!isfinite(value)) return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be a finite number", name, value);
    if (value < number->low)
        return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be at least %g", name, value, number->low);
    if (value > number->high)
        return cria_fail(err, CRIA_ERR_INVALID, "%s is %g, but must be at most %g", name, value, number->high);
    return CRIA_OK;
}

static cria_status check_numbers(const cria_sampling *s, cria_error *err) {
    for (const sampling_number *number = NUMBERS; number->name; number++) CRIA_TRY(check_number(s, number, err));
    if (s->repeat_penalty <= 0)
        return cria_fail(err, CRIA_ERR_INVALID, "repeat_penalty is %g, but must be above 0; 1 turns it off",
                         s->repeat_penalty);
    return CRIA_OK;
}

static cria_status check_biases(cria_bias_span biases, size_t n_vocab, cria_error *err) {
    if (biases.len > CRIA_MAX_BIASES)
        return cria_fail(err, CRIA_ERR_LIMIT, "logit_bias names more than the limit of %d tokens", CRIA_MAX_BIASES);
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
            return cria_fail(err, breakers.data[i].len ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
                             "dry_sequence_breakers[%zu] has %zu bytes, but must have 1 to %d", i, breakers.data[i].len,
                             CRIA_MAX_DRY_BREAKER_BYTES);
    return CRIA_OK;
}

cria_status cria_sampling_check(const cria_sampling *sampling, size_t n_vocab, cria_error *err) {
    if (sampling->n_samplers > CRIA_MAX_SAMPLERS)
        return cria_fail(err, CRIA_ERR_LIMIT, "n_samplers is %" PRIu32 ", but must be at most %d", sampling->n_samplers,
                         CRIA_MAX_SAMPLERS);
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

static cria_sampling defaults(void) {
    cria_sampling s = {
        .seed = CRIA_FRESH_SEED,
        .samplers = {CRIA_SAMPLER_PENALTIES, CRIA_SAMPLER_DRY, CRIA_SAMPLER_TOP_N_SIGMA, CRIA_SAMPLER_TOP_K,
                     CRIA_SAMPLER_TYPICAL, CRIA_SAMPLER_TOP_P, CRIA_SAMPLER_MIN_P, CRIA_SAMPLER_XTC,
                     CRIA_SAMPLER_TEMPERATURE},
        .n_samplers = 9,
        .dry_sequence_breakers = {DEFAULT_BREAKERS, CRIA_COUNT(DEFAULT_BREAKERS)},
    };
    for (const sampling_number *number = NUMBERS; number->name; number++) {
        void *field = (char *)&s + number->offset;
        if (number->kind == CRIA_REAL)
            *(float *)field = number->usual;
        else
            *(uint32_t *)field = (uint32_t)number->usual;
    }
    return s;
}

static cria_status read_number(const cria_metadata *metadata, const sampling_number *number, cria_sampling *s,
                               cria_error *err) {
    void *field = (char *)s + number->offset;
    if (number->kind == CRIA_REAL) return cria_metadata_f32(metadata, number->key, field, err);
    const cria_meta_entry *entry = cria_metadata_find(metadata, number->key);
    int64_t value;
    if (!entry || entry->is_array || !cria_meta_entry_integer(entry, 0, &value) || value >= 0)
        return cria_metadata_u32(metadata, number->key, field, err);
    *(uint32_t *)field = number->kind == CRIA_COUNT_OR_ALL ? CRIA_UNLIMITED : 0;
    return CRIA_OK;
}

static cria_status read_recommended(const cria_metadata *metadata, cria_sampling *s, cria_error *err) {
    cria_str order = {0};
    CRIA_TRY(cria_metadata_string(metadata, "general.sampling.sequence", &order, err));
    if (order.len) CRIA_TRY(cria_sampling_order_by_names(s, order, err));
    for (const sampling_number *number = NUMBERS; number->name; number++)
        if (number->key) CRIA_TRY(read_number(metadata, number, s, err));
    return check_numbers(s, err);
}

void cria_sampling_init(cria_sampling *sampling, size_t size, const cria_model *model) {
    cria_sampling settings = defaults();
    cria_error err;
    if (model && read_recommended(&model->source.checkpoint->metadata, &settings, &err) != CRIA_OK) {
        cria_log(CRIA_LOG_WARNING, "the model's sampling settings are not used: %s", err.message);
        settings = defaults();
    }
    cria_options_export(sampling, size, &settings, sizeof settings);
}
