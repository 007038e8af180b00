#include "model/rotary.h"

#include "base/elementary.h"

#include <math.h>

size_t cria_original_context(cria_builder *b) {
    return cria_count_or(b, "rope.scaling.original_context_length", cria_count(b, "context_length"));
}

double cria_yarn_magnitude(double factor, double strength) {
    return factor > 1 ? 1 + 0.1 * strength * cria_ln(factor) : 1;
}

static double read_base(cria_builder *b, const char *key) {
    float base = cria_real_or(b, key, 10000);
    if (base > 1) return base;
    cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s is %g, but must be above 1", key, base);
    return 2;
}

/* Pair i turns by base^(-i / n_pairs) at each position. */
static cria_rotary unscaled(cria_builder *b, cria_heads heads, size_t width, double base) {
    if (width > heads.width || width % 2) {
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT,
                        "rope.dimension_count is %zu, but must be even and at most the heads' width, %zu", width,
                        heads.width);
        width = 0;
    }
    cria_rotary rotary = {.d_head = heads.width, .n_pairs = width / 2, .pairing = CRIA_ROPE_HALVES, .magnitude = 1};
    for (size_t i = 0; i < rotary.n_pairs; i++)
        rotary.frequencies[i] = cria_pow(base, -(double)i / (double)rotary.n_pairs);
    return rotary;
}

/* Llama 3, LongRoPE and Gemma 4 store a divisor for each pair. Step 3.5 pads the list to the whole head. */
static void divide_by_factors(cria_builder *b, cria_rotary *rotary, const cria_tensor *factors) {
    if (!factors) return;
    if ((factors->shape[0] != rotary->n_pairs && factors->shape[0] != rotary->d_head / 2) ||
        cria_tensor_n_rows(factors) != 1) {
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s must have one number for each of the rope's %zu pairs",
                        factors->name, rotary->n_pairs);
        return;
    }
    float divisors[CRIA_COUNT(rotary->frequencies)];
    cria_keep_vector(b, factors);
    cria_read_vector(b, factors, divisors);
    for (size_t i = 0; i < rotary->n_pairs; i++)
        rotary->frequencies[i] = divisors[i] >= CRIA_STILL_PAIR ? 0 : rotary->frequencies[i] / divisors[i];
}

/* The index, as a fraction, of the pair that makes n_turns over the original context. */
static double pair_turning(cria_builder *b, const cria_rotary *rotary, double base, double n_turns) {
    return (double)rotary->n_pairs * cria_ln((double)cria_original_context(b) / (2 * CRIA_PI * n_turns)) /
           cria_ln(base);
}

/* llama.cpp's converter stores transformers' attention_factor, which replaces the usual magnitude, under the same key
 * as attn_factor, which transformers ignores. Models give that one to cancel the usual magnitude, which tells them
 * apart. */
static double read_yarn_magnitude(cria_builder *b, double factor) {
    double usual = cria_yarn_magnitude(factor, 1), stated = cria_real_or(b, "rope.scaling.yarn_attn_factor", 0);
    if (stated > 0 && fabs(stated * usual - 1) > 1e-4) return stated;
    return usual / cria_yarn_magnitude(factor, cria_real_or(b, "rope.scaling.yarn_log_multiplier", 0));
}

/* YaRN (Peng et al. 2023): fast pairs keep their frequency, slow ones are divided by the factor, with a ramp between.
 * A mix below 1 takes the fast ones part of the way too. */
static void stretch_by_yarn(cria_builder *b, cria_rotary *rotary, double base, double factor, double mix) {
    double low = pair_turning(b, rotary, base, cria_real_or(b, "rope.scaling.yarn_beta_fast", 32));
    double high = pair_turning(b, rotary, base, cria_real_or(b, "rope.scaling.yarn_beta_slow", 1));
    if (cria_flag_or(b, "rope.scaling.yarn_truncate", true)) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, 2 * (double)rotary->n_pairs - 1);
    for (size_t i = 0; i < rotary->n_pairs; i++) {
        double ramp = high == low ? (double)i > low : fmin(fmax(((double)i - low) / (high - low), 0), 1);
        ramp += (1 - ramp) * (1 - mix);
        rotary->frequencies[i] *= 1 - ramp + ramp / factor;
    }
    rotary->magnitude *= (float)read_yarn_magnitude(b, factor);
}

/* No file has extrapolation_mix or extra_magnitude. They stand for llama.cpp's yarn-ext-factor and yarn-attn-factor. */
static void stretch(cria_builder *b, cria_rotary *rotary, double base) {
    rotary->magnitude *= cria_real_or(b, "rope.scaling.extra_magnitude", 1);
    cria_str scaling = cria_word_or(b, "rope.scaling.type", "linear");
    if (cria_str_is_among(scaling, "none longrope")) return;
    if (!cria_str_is_among(scaling, "linear yarn"))
        cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "unknown rope.scaling.type \"%.*s\"", CRIA_STR_ARG(scaling));
    double factor = cria_real_or(b, "rope.scaling.factor", cria_real_or(b, "rope.scale_linear", 1));
    double mix = cria_real_or(b, "rope.scaling.extrapolation_mix", cria_str_is(scaling, "yarn"));
    if (factor == 0) factor = 1;
    if (mix > 0)
        stretch_by_yarn(b, rotary, base, factor, mix);
    else
        for (size_t i = 0; i < rotary->n_pairs; i++) rotary->frequencies[i] /= factor;
}

static cria_rotary scaled(cria_builder *b, cria_heads heads, size_t width, const cria_tensor *factors) {
    double base = read_base(b, "rope.freq_base");
    cria_rotary rotary = unscaled(b, heads, width, base);
    rotary.magnitude = cria_real_or(b, "rope.scaling.attn_factor", 1);
    divide_by_factors(b, &rotary, factors);
    stretch(b, &rotary, base);
    return rotary;
}

cria_rotary cria_read_rotary_of_width(cria_builder *b, cria_heads heads, cria_rope_pairing pairing, size_t width) {
    const cria_tensor *for_all = cria_optional_shared_weight(b, "rope_freqs.weight");
    const cria_tensor *for_short = cria_optional_shared_weight(b, "rope_factors_short.weight");
    const cria_tensor *for_long = cria_optional_shared_weight(b, "rope_factors_long.weight");
    cria_rotary rotary = scaled(b, heads, width, for_all ? for_all : for_short);
    rotary.pairing = pairing;
    if (for_all || !(for_short || for_long)) return rotary;
    cria_rotary of_long_texts = scaled(b, heads, width, for_long);
    memcpy(rotary.long_frequencies, of_long_texts.frequencies, sizeof rotary.long_frequencies);
    rotary.long_after = cria_original_context(b);
    return rotary;
}

cria_rotary cria_read_rotary(cria_builder *b, cria_heads heads, cria_rope_pairing pairing) {
    return cria_read_rotary_of_width(b, heads, pairing, cria_count_or(b, "rope.dimension_count", heads.width));
}

cria_rotary cria_read_local_or_global_rotary(cria_builder *b, cria_heads heads) {
    if (!heads.window) return cria_read_rotary(b, heads, CRIA_ROPE_HALVES);
    size_t width = cria_count_or(b, "rope.dimension_count_swa", heads.width);
    return unscaled(b, heads, width, read_base(b, "rope.freq_base_swa"));
}

cria_rope_axes cria_read_rope_axes(cria_builder *b, bool take_turns) {
    const cria_meta_entry *sections = cria_setting(b, "rope.dimension_sections");
    if (!sections || b->n_image_parts == 0) return (cria_rope_axes){0};
    int64_t n_pairs[3] = {0};
    for (size_t i = 0; i < CRIA_COUNT(n_pairs); i++)
        if (i >= sections->len || !cria_meta_entry_integer(sections, i, &n_pairs[i]) ||
            (uint64_t)n_pairs[i] > UINT8_MAX)
            cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s must begin with three numbers from 0 to %d", sections->key,
                            UINT8_MAX);
    return (cria_rope_axes){(uint8_t)n_pairs[0], (uint8_t)n_pairs[1], (uint8_t)n_pairs[2], take_turns};
}

cria_value cria_rotate(cria_builder *b, cria_value x, const cria_rotary *rotary) {
    float frequencies[2 * CRIA_COUNT(rotary->frequencies)];
    for (size_t i = 0; i < rotary->n_pairs; i++) {
        frequencies[i] = (float)rotary->frequencies[i];
        frequencies[rotary->n_pairs + i] = (float)rotary->long_frequencies[i];
    }
    return cria_rope(b->g, x,
                     (cria_rope_options){.d_head = rotary->d_head,
                                         .n_pairs = rotary->n_pairs,
                                         .frequencies = frequencies,
                                         .pairing = rotary->pairing,
                                         .magnitude = rotary->magnitude,
                                         .lag = rotary->lag,
                                         .axes = rotary->axes,
                                         .long_after = rotary->long_after});
}

cria_qkv cria_rotate_qk(cria_builder *b, cria_qkv p, const cria_rotary *rotary) {
    p.q = cria_rotate(b, p.q, rotary);
    p.k = cria_rotate(b, p.k, rotary);
    return p;
}
