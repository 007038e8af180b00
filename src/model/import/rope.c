/* Translating rope parameters. GGUF has keys for linear and YaRN scaling, and stores other kinds as a tensor that
 * divides each pair's frequency. */
#include "base/elementary.h"
#include "model/import/derive.h"
#include "model/rotary.h"

#include <math.h>

enum { MAX_PAIRS = CRIA_MAX_HEAD_WIDTH / 2 };

static size_t original_context(cria_importer *im) {
    return cria_config_count_or(im, "original_max_position_embeddings",
                                cria_config_count(im, "max_position_embeddings"));
}

static double stretch_factor(cria_importer *im) {
    double ratio = (double)cria_config_count(im, "max_position_embeddings") / (double)original_context(im);
    return cria_config_real_or(im, "factor", ratio);
}

static void import_yarn(cria_importer *im) {
    double factor = stretch_factor(im);
    cria_set_word(im, "rope.scaling.type", "yarn");
    cria_set_real(im, "rope.scaling.factor", factor);
    cria_set_count(im, "rope.scaling.original_context_length", original_context(im));
    cria_set_real(im, "rope.scaling.yarn_beta_fast", cria_config_real_or(im, "beta_fast", 32));
    cria_set_real(im, "rope.scaling.yarn_beta_slow", cria_config_real_or(im, "beta_slow", 1));
    cria_set_flag(im, "rope.scaling.yarn_truncate", cria_config_flag_or(im, "truncate", true));

    /* A reader of GGUF applies the usual magnitude, so any other is stored as a ratio to that. */
    double usual = cria_yarn_magnitude(factor, 1), magnitude = usual;
    double above = cria_config_real_or(im, "mscale", 0), below = cria_config_real_or(im, "mscale_all_dim", 0);
    if (above > 0 && below > 0) magnitude = cria_yarn_magnitude(factor, above) / cria_yarn_magnitude(factor, below);
    magnitude = cria_config_real_or(im, "attention_factor", magnitude);
    if (magnitude != usual) cria_set_real(im, "rope.scaling.attn_factor", magnitude / usual);
}

/* Llama 3 slows the pairs that make few turns over the original context, and blends those in between. */
static void import_llama3(cria_importer *im, size_t n_pairs, size_t n_stored, double base) {
    double factor = cria_config_real(im, "factor"), context = (double)original_context(im);
    double few = cria_config_real(im, "low_freq_factor"), many = cria_config_real(im, "high_freq_factor");
    float divisors[MAX_PAIRS];
    for (size_t i = 0; i < n_pairs; i++) {
        double n_turns = context * cria_pow(base, -(double)i / (double)n_pairs) / (2 * CRIA_PI);
        double kept = n_turns > many ? 1 : n_turns <= few ? 0 : (n_turns - few) / (many - few);
        divisors[i] = (float)(1 / (kept + (1 - kept) / factor));
    }
    for (size_t i = n_pairs; i < n_stored; i++) divisors[i] = 1;
    cria_import_put(im, "rope_freqs.weight", cria_vector_of(im, divisors, n_stored));
}

/* Gemma 4 pairs and numbers the whole head as usual, but only the first pairs turn. */
static void import_proportional(cria_importer *im, size_t n_pairs, size_t n_turning) {
    float divisors[MAX_PAIRS];
    for (size_t i = 0; i < n_pairs; i++)
        divisors[i] = i < n_turning ? (float)cria_config_real_or(im, "factor", 1) : CRIA_STILL_PAIR;
    cria_import_put(im, "rope_freqs.weight", cria_vector_of(im, divisors, n_pairs));
}

static void import_factor_list(cria_importer *im, const char *key, const char *name, size_t n_pairs) {
    const json_t *list = cria_config_find(im, key);
    float divisors[MAX_PAIRS];
    for (size_t i = 0; i < n_pairs; i++) {
        divisors[i] = (float)json_number_value(json_array_get(list, i));
        if (json_array_size(list) != n_pairs || divisors[i] <= 0)
            cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: %s must list %zu numbers above 0", key, n_pairs);
    }
    cria_import_put(im, name, cria_vector_of(im, divisors, n_pairs));
}

/* LongRoPE (Ding et al. 2024). */
static void import_longrope(cria_importer *im, size_t n_pairs) {
    double factor = stretch_factor(im), context = (double)original_context(im);
    double magnitude = factor > 1 ? sqrt(1 + cria_ln(factor) / cria_ln(context)) : 1;
    cria_set_count(im, "rope.scaling.original_context_length", original_context(im));
    cria_set_real(im, "rope.scaling.attn_factor", cria_config_real_or(im, "attention_factor", magnitude));
    import_factor_list(im, "long_factor", "rope_factors_long.weight", n_pairs);
    import_factor_list(im, "short_factor", "rope_factors_short.weight", n_pairs);
}

/* 0 after a failure. */
static size_t count_turning_pairs(cria_importer *im, cria_rope_form form) {
    if (form.d_head > CRIA_MAX_HEAD_WIDTH)
        cria_import_fail(im, CRIA_ERR_LIMIT, "a head is %zu wide; the limit is %d", form.d_head, CRIA_MAX_HEAD_WIDTH);
    if (form.base <= 1)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: rope_theta is %g, but must be above 1", form.base);
    if (form.share > 1) cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: partial_rotary_factor is above 1");
    return cria_import_failed(im) ? 0 : (size_t)((double)form.d_head * form.share) / 2;
}

size_t cria_import_rope_as(cria_importer *im, cria_rope_form form) {
    const char *type_key = json_object_get(im->rope, "rope_type") ? "rope_type" : "type";
    cria_str type = cria_json_str(json_object_get(im->rope, type_key));
    size_t n_turning = count_turning_pairs(im, form);
    if (cria_import_failed(im)) return 0;

    size_t n_pairs = cria_str_is(type, "proportional") ? form.d_head / 2 : n_turning;
    cria_set_real(im, "rope.freq_base", form.base);
    cria_set_count(im, "rope.dimension_count", 2 * n_pairs);
    /* Early Phi-3 files call LongRoPE "su" or "yarn". */
    if (cria_str_is(type, "longrope") || cria_config_find(im, "long_factor")) {
        import_longrope(im, n_pairs);
    } else if (cria_str_is(type, "yarn")) {
        import_yarn(im);
    } else if (cria_str_is(type, "llama3")) {
        import_llama3(im, n_pairs, form.pads_factors ? form.d_head / 2 : n_pairs, form.base);
    } else if (cria_str_is(type, "proportional")) {
        import_proportional(im, n_pairs, n_turning);
    } else if (cria_str_is(type, "linear")) {
        cria_set_word(im, "rope.scaling.type", "linear");
        cria_set_real(im, "rope.scaling.factor", cria_config_real(im, "factor"));
    } else if (im->rope) { /* For text, Qwen2-VL's "mrope" is the default. */
        cria_config_expect(im, type_key, "default|linear|yarn|llama3|longrope|proportional|mrope");
    }
    return 2 * n_pairs;
}

void cria_import_rope(cria_importer *im, size_t d_head) {
    cria_rope_form form = {.d_head = d_head, .base = cria_config_real(im, "rope_theta")};
    form.share = cria_config_real_or(im, "partial_rotary_factor", 1);
    if (!cria_architecture_default(im->architecture, "partial_rotary_factor"))
        cria_config_expect(im, "partial_rotary_factor", "1");
    cria_import_rope_as(im, form);
}

void cria_import_rope_sections(cria_importer *im) {
    const json_t *given = cria_config_find(im, "mrope_section");
    int32_t sections[4];
    for (size_t i = 0; i < CRIA_COUNT(sections); i++)
        sections[i] = (int32_t)json_integer_value(json_array_get(given, i));
    if (given) cria_set_array(im, "rope.dimension_sections", CRIA_META_I32, sections, CRIA_COUNT(sections));
}

void cria_import_local_rope(cria_importer *im) {
    const json_t *global = im->rope;
    im->rope = json_object_get(json_object_get(im->config, "rope_parameters"), "sliding_attention");
    const char *base_key = json_object_get(im->rope, "rope_theta") ? "rope_theta" : "rope_local_base_freq";
    cria_config_expect(im, "rope_type", "default");
    cria_config_expect(im, "partial_rotary_factor", "1");
    cria_set_real(im, "rope.freq_base_swa", cria_config_real_or(im, base_key, 10000));
    im->rope = global;
}

void cria_import_local_rope_as(cria_importer *im, cria_rope_form form) {
    cria_config_expect(im, "rope_parameters.sliding_attention.rope_type", "default");
    form.base = cria_config_real_or(im, "rope_parameters.sliding_attention.rope_theta", form.base);
    form.share = cria_config_real_or(im, "rope_parameters.sliding_attention.partial_rotary_factor", form.share);
    cria_set_real(im, "rope.freq_base_swa", form.base);
    cria_set_count(im, "rope.dimension_count_swa", 2 * count_turning_pairs(im, form));
}
