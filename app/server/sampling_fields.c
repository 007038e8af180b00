/* The samplers' settings, under llama.cpp's names. */
#include "server/request_fields.h"

#include "engine/sampling_settings.h"

#include <math.h>
#include <stdlib.h>

#define NAMED(name) #name, offsetof(cria_sampling, name)

/* A value outside a range is moved to its nearer end, as llama-server does. The engine refuses other nonsense. */
#define ANY -INFINITY, INFINITY

static const struct {
    const char *key;
    size_t offset;
    float low, high;
} REALS[] = {
    {NAMED(temperature), 0, INFINITY},
    {NAMED(dynatemp_range), ANY},
    {NAMED(dynatemp_exponent), ANY},
    {NAMED(top_p), 0, 1},
    {NAMED(min_p), 0, 1},
    {NAMED(typical_p), ANY},
    {NAMED(top_n_sigma), ANY},
    {NAMED(xtc_probability), 0, 1},
    {NAMED(xtc_threshold), 0, 1},
    {NAMED(repeat_penalty), ANY},
    {NAMED(frequency_penalty), ANY},
    {NAMED(presence_penalty), ANY},
    {NAMED(dry_multiplier), ANY},
    {NAMED(dry_base), ANY},
    {NAMED(mirostat_tau), ANY},
    {NAMED(mirostat_eta), ANY},
    {NAMED(adaptive_target), -INFINITY, 1},
    {NAMED(adaptive_decay), ANY},
};

static const struct {
    const char *key;
    size_t offset;
    uint32_t if_negative;
} COUNTS[] = {
    {NAMED(top_k), 0},
    {NAMED(min_keep), 0},
    {NAMED(mirostat), 0},
    {NAMED(dry_allowed_length), 0},
    {NAMED(repeat_last_n), CRIA_UNLIMITED},
    {NAMED(dry_penalty_last_n), CRIA_UNLIMITED},
};

static void read_numbers(fields in, const cria_sampling *defaults, cria_sampling *sampling) {
    enum { LAST_MIROSTAT = 2 };
    for (size_t i = 0; i < CRIA_COUNT(REALS); i++) {
        float *value = (float *)((char *)sampling + REALS[i].offset);
        field_real(in, REALS[i].key, value);
        *value = fminf(fmaxf(*value, REALS[i].low), REALS[i].high);
    }
    for (size_t i = 0; i < CRIA_COUNT(COUNTS); i++)
        field_count_or(in, COUNTS[i].key, COUNTS[i].if_negative, (uint32_t *)((char *)sampling + COUNTS[i].offset));
    sampling->mirostat = cria_min(sampling->mirostat, LAST_MIROSTAT);
    if (sampling->dry_base < 1) sampling->dry_base = defaults->dry_base;
}

static void read_seed(fields in, uint64_t *seed) {
    const json_t *given = field_any(in, "seed");
    double real = json_real_value(given);
    if (json_is_integer(given))
        *seed = (uint64_t)json_integer_value(given);
    else if (json_is_real(given) && fabs(real) < 0x1p63 && real == floor(real))
        *seed = (uint64_t)(int64_t)real;
    else if (given)
        field_fail(in, "seed", "must be a whole number below 2^63");
    if (*seed == UINT32_MAX) *seed = CRIA_FRESH_SEED; /* It is how llama.cpp's clients hold -1. */
}

/* Clients still list samplers that llama.cpp has dropped, such as tfs_z, and llama-server passes over them. */
static void add_sampler(fields in, cria_str name, bool is_letter, cria_sampling *sampling) {
    cria_sampling named = {0};
    (is_letter ? cria_sampling_order_by_letters : cria_sampling_order_by_names)(&named, name, NULL);
    if (named.n_samplers != 1)
        note_ignored("the unknown sampler", name);
    else if (sampling->n_samplers == CRIA_MAX_SAMPLERS)
        field_fail(in, "samplers", "lists more than the limit of %d", CRIA_MAX_SAMPLERS);
    else
        sampling->samplers[sampling->n_samplers++] = named.samplers[0];
}

/* A string of letters, or an array of names. */
static void read_order(generation *g) {
    fields in = g->x->in;
    const json_t *order = field_any(in, "samplers");
    if (!order) return;
    cria_str letters = cria_json_str(order);
    cria_str_span names = {0};
    if (!json_is_string(order)) field_strings(in, "samplers", &g->arena, &names);
    g->sampling.n_samplers = 0;
    for (size_t i = 0; i < letters.len; i++) add_sampler(in, cria_str_slice(letters, i, i + 1), true, &g->sampling);
    for (size_t i = 0; i < names.len; i++) add_sampler(in, names.data[i], false, &g->sampling);
}

typedef CRIA_ARRAY(cria_bias) bias_list;

/* `token` is an id, or text whose every token gets the bias. A bias of false bans. */
static void add_bias(exchange *x, json_t *token, const json_t *bias, bias_list *out) {
    if (!json_is_number(bias) && !json_is_false(bias))
        field_fail(x->in, "logit_bias", "must give each token a number, or false");
    cria_token_array tokens = {0};
    json_t *prompt = array_of(json_incref(token));
    append_prompt(x, "logit_bias", prompt, 0, &tokens);
    float amount = json_is_false(bias) ? -INFINITY : (float)json_number_value(bias);
    for (size_t i = 0; i < tokens.len; i++)
        if (!cria_array_push(out, (cria_bias){tokens.data[i], amount})) (void)cria_no_memory(&x->error);
    json_decref(prompt);
    cria_free(tokens.data);
}

static void read_biases(generation *g) {
    exchange *x = g->x;
    json_t *given = field_any(x->in, "logit_bias");
    if (!given) return;
    if (!json_is_array(given) && !json_is_object(given))
        field_fail(x->in, "logit_bias", "must be an object or an array of pairs");
    bias_list biases = {0};
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *pair = json_array_get(given, i);
        add_bias(x, json_array_get(pair, 0), json_array_get(pair, 1), &biases);
    }
    for (void *entry = json_object_iter(given); entry; entry = json_object_iter_next(given, entry)) {
        const char *key = json_object_iter_key(entry);
        json_t *token =
            *key && !key[strspn(key, "0123456789")] ? json_integer(strtoll(key, NULL, 10)) : json_string(key);
        add_bias(x, token, json_object_iter_value(entry), &biases);
        json_decref(token);
    }
    g->sampling.logit_bias =
        (cria_bias_span){cria_arena_copy(&g->arena, biases.data, biases.len, sizeof *biases.data), biases.len};
    if (!g->sampling.logit_bias.data) (void)cria_no_memory(&x->error);
    cria_free(biases.data);
}

void read_sampling(generation *g) {
    fields in = g->x->in;
    const cria_sampling *defaults = &g->x->server->sampling.settings;
    g->sampling = *defaults;
    read_numbers(in, defaults, &g->sampling);
    read_seed(in, &g->sampling.seed);
    field_bool(in, "ignore_eos", &g->sampling.ignore_eos);
    field_strings(in, "dry_sequence_breakers", &g->arena, &g->sampling.dry_sequence_breakers);
    read_order(g);
    read_biases(g);
}

json_t *sampling_json(const cria_sampling *sampling, uint32_t max_tokens) {
    json_t *order = json_array();
    for (size_t i = 0; i < sampling->n_samplers; i++)
        add_item(&order, json_string(cria_sampler_name(sampling->samplers[i])));
    /* As signed numbers, "unlimited" and "fresh" are -1. */
    json_t *out = OBJECT(PAIR("seed", (int64_t)sampling->seed), PAIR("n_predict", (int32_t)max_tokens),
                         PAIR("max_tokens", (int32_t)max_tokens),
                         PAIR("ignore_eos", json_boolean(sampling->ignore_eos)), PAIR("samplers", order));
    const char *settings = (const char *)sampling;
    for (size_t i = 0; i < CRIA_COUNT(REALS); i++)
        out = EXTENDED(out, PAIR(REALS[i].key, *(const float *)(settings + REALS[i].offset)));
    for (size_t i = 0; i < CRIA_COUNT(COUNTS); i++)
        out = EXTENDED(out, PAIR(COUNTS[i].key, *(const int32_t *)(settings + COUNTS[i].offset)));
    return out;
}
