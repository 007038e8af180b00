#include "cli/flags/override_flags.h"

#include "load/overrides.h"

/* Checks it at once, which is before any download. */
static cria_status add(cli_overrides *overrides, cria_str text, cria_error *err) {
    if (!text.data || !cria_array_push(&overrides->texts, text)) return cria_no_memory(err);
    cria_metadata parsed = {0};
    cria_status status = cria_overrides_parse((cria_str_span){&text, 1}, (cria_str){0}, &parsed, err);
    cria_metadata_deinit(&parsed);
    return status;
}

/* A comma belongs to the value unless a key follows it. */
static cria_status parse_keys(const char *text, void *field, cria_error *err) {
    const char *begin = text;
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++) {
        if (comma[1 + strcspn(comma + 1, ",=")] != '=') continue;
        CRIA_TRY(add(field, (cria_str){begin, (size_t)(comma - begin)}, err));
        begin = comma + 1 + strspn(comma + 1, " ");
    }
    return add(field, cria_str_of(begin), err);
}

static cria_status add_rope(cli_overrides *overrides, const char *key_and_type, const char *value, cria_error *err) {
    const char *text = value ? cria_arena_printf(&overrides->arena, "*.rope.%s:%s", key_and_type, value) : NULL;
    return text ? add(overrides, cria_str_of(text), err) : cria_no_memory(err);
}

static cria_status parse_scaling(const char *text, void *field, cria_error *err) {
    CRIA_TRY(cli_to_choice(text, "none, linear, yarn", &(size_t){0}, err));
    return add_rope(field, "scaling.type=str", text, err);
}

static cria_status parse_original_context(const char *text, void *field, cria_error *err) {
    uint32_t len;
    CRIA_TRY(cli_parse_count(text, &len, err));
    return len ? add_rope(field, "scaling.original_context_length=int", text, err) : CRIA_OK;
}

/* For these, 0 leaves the model's own. */
static cria_status parse_not_negative(const char *text, float *value, cria_error *err) {
    CRIA_TRY(cli_parse_real(text, value, err));
    return *value >= 0 ? CRIA_OK : cria_fail(err, CRIA_ERR_INVALID, "%.200s is negative", text);
}

static cria_status parse_base(const char *text, void *field, cria_error *err) {
    float base;
    CRIA_TRY(parse_not_negative(text, &base, err));
    return base > 0 ? add_rope(field, "freq_base=float", text, err) : CRIA_OK;
}

static cria_status parse_factor(const char *text, void *field, cria_error *err) {
    float factor;
    CRIA_TRY(parse_not_negative(text, &factor, err));
    return factor > 0 ? add_rope(field, "scaling.factor=float", text, err) : CRIA_OK;
}

static cria_status parse_inverse_factor(const char *text, void *field, cria_error *err) {
    cli_overrides *overrides = field;
    float inverse;
    CRIA_TRY(parse_not_negative(text, &inverse, err));
    if (inverse == 0) return CRIA_OK;
    return add_rope(overrides, "scaling.factor=float", cria_arena_printf(&overrides->arena, "%.9g", 1 / inverse), err);
}

/* For these, a negative number does. */
static cria_status add_yarn(cli_overrides *overrides, const char *key_and_type, const char *text, cria_error *err) {
    float value;
    CRIA_TRY(cli_parse_real(text, &value, err));
    return value >= 0 ? add_rope(overrides, key_and_type, text, err) : CRIA_OK;
}

static cria_status parse_mix(const char *text, void *field, cria_error *err) {
    return add_yarn(field, "scaling.extrapolation_mix=float", text, err);
}

static cria_status parse_magnitude(const char *text, void *field, cria_error *err) {
    return add_yarn(field, "scaling.extra_magnitude=float", text, err);
}

static cria_status parse_beta_fast(const char *text, void *field, cria_error *err) {
    return add_yarn(field, "scaling.yarn_beta_fast=float", text, err);
}

static cria_status parse_beta_slow(const char *text, void *field, cria_error *err) {
    return add_yarn(field, "scaling.yarn_beta_slow=float", text, err);
}

static const cli_flag FLAGS[] = {
    {"--override-kv", "KEY=TYPE:VALUE,...", parse_keys, 0, NULL,
     "Replace a key that 'cria inspect' shows, or add one. TYPE is int, float, bool or str. Repeatable."},
    {"--rope-scaling", "KIND", parse_scaling, 0, "LLAMA_ARG_ROPE_SCALING_TYPE",
     "none, linear or yarn. Default: the model's, or else linear."},
    {"--rope-scale", "X", parse_factor, 0, "LLAMA_ARG_ROPE_SCALE",
     "Stretch the rope, and with it the context, to X times the original context."},
    {"--rope-freq-scale", "X", parse_inverse_factor, 0, "LLAMA_ARG_ROPE_FREQ_SCALE", "The same as --rope-scale 1/X."},
    {"--rope-freq-base", "X", parse_base, 0, "LLAMA_ARG_ROPE_FREQ_BASE", "The base of the rope's frequencies."},
    {"--yarn-orig-ctx", "N", parse_original_context, 0, "LLAMA_ARG_YARN_ORIG_CTX",
     "The context that the model was trained on."},
    {"--yarn-ext-factor", "X", parse_mix, 0, "LLAMA_ARG_YARN_EXT_FACTOR",
     "How far YaRN spares the fast pairs: 1 by default, and 0 is linear scaling."},
    {"--yarn-attn-factor", "X", parse_magnitude, 0, "LLAMA_ARG_YARN_ATTN_FACTOR",
     "Multiply what the rope turns by X, on top of YaRN's own factor."},
    {"--yarn-beta-fast", "X", parse_beta_fast, 0, "LLAMA_ARG_YARN_BETA_FAST",
     "YaRN spares the pairs that make more turns than this over the original context (32)."},
    {"--yarn-beta-slow", "X", parse_beta_slow, 0, "LLAMA_ARG_YARN_BETA_SLOW",
     "And wholly stretches those that make fewer than this (1)."},
};

const cli_group cli_override_group = {"Overriding the model's file", FLAGS, CRIA_COUNT(FLAGS)};

void cli_overrides_deinit(cli_overrides *overrides) {
    cria_free(overrides->texts.data);
    cria_arena_deinit(&overrides->arena);
}
