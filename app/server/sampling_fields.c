/* The samplers' settings, under llama.cpp's names. */
#include "server/request_fields.h"

#include <math.h>
#include <stdlib.h>

/* A field of cria_sampling that is one number. */
typedef struct {
    const char *name;
    size_t offset;
    bool is_real;
    uint32_t if_negative; /* For a count. */
} sampling_number;

// clang-format off
#define REAL(field) {#field, offsetof(cria_sampling, field), true, 0}
#define COUNT(field, if_negative) {#field, offsetof(cria_sampling, field), false, if_negative}
// clang-format on

static const sampling_number NUMBERS[] = {
    REAL(temperature),
    REAL(dynatemp_range),
    REAL(dynatemp_exponent),
    COUNT(top_k, 0),
    REAL(top_p),
    REAL(min_p),
    REAL(typical_p),
    REAL(top_n_sigma),
    COUNT(min_keep, 0),
    REAL(xtc_probability),
    REAL(xtc_threshold),
    COUNT(repeat_last_n, CRIA_UNLIMITED),
    REAL(repeat_penalty),
    REAL(frequency_penalty),
    REAL(presence_penalty),
    REAL(dry_multiplier),
    REAL(dry_base),
    COUNT(dry_allowed_length, 0),
    COUNT(dry_penalty_last_n, CRIA_UNLIMITED),
    COUNT(mirostat, 0),
    REAL(mirostat_tau),
    REAL(mirostat_eta),
    REAL(adaptive_target),
    REAL(adaptive_decay),
};

/* llama-server mends these values, and its clients count on that. The engine refuses other nonsense. */
static void move_into_range(const cria_sampling *defaults, cria_sampling *s) {
    enum { LAST_MIROSTAT = 2 };
    s->temperature = fmaxf(s->temperature, 0);
    s->top_p = cria_within(s->top_p, 0, 1);
    s->min_p = cria_within(s->min_p, 0, 1);
    s->xtc_probability = cria_within(s->xtc_probability, 0, 1);
    s->xtc_threshold = cria_within(s->xtc_threshold, 0, 1);
    s->adaptive_target = fminf(s->adaptive_target, 1);
    s->mirostat = cria_min(s->mirostat, LAST_MIROSTAT);
    if (s->dry_base < 1) s->dry_base = defaults->dry_base;
}

static void read_numbers(fields in, cria_sampling *sampling) {
    for (const sampling_number *number = NUMBERS; number < NUMBERS + CRIA_COUNT(NUMBERS); number++) {
        void *field = (char *)sampling + number->offset;
        if (number->is_real)
            field_real(in, number->name, field);
        else
            field_count_or(in, number->name, number->if_negative, field);
    }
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
    cria_sampler_kind kind;
    if (is_letter != (name.len == 1) || !cria_sampler_find(name, &kind))
        note_ignored("the unknown sampler", name);
    else if (sampling->n_samplers == CRIA_MAX_SAMPLERS)
        field_fail(in, "samplers", "lists more than the limit of %d", CRIA_MAX_SAMPLERS);
    else
        sampling->samplers[sampling->n_samplers++] = kind;
}

/* The flag's spelling, "top_k;min_p", would otherwise be passed over as one name, or be read letter by letter. */
static void refuse_list_in_text(fields in, cria_str text, const char *telling_marks) {
    if (text.len && strpbrk(text.data, telling_marks))
        field_fail(in, "samplers", "must be an array with one name in each item, or a string of letters");
}

/* A string of letters, or an array of names. */
static void read_order(generation *g) {
    enum { MAX_LISTED = 4 * CRIA_MAX_SAMPLERS };
    fields in = g->x->in;
    const json_t *order = field_any(in, "samplers");
    if (!order) return;
    cria_str letters = cria_json_str(order);
    cria_str_span names = {0};
    if (!json_is_string(order)) field_strings(in, "samplers", &g->arena, &names);
    if (letters.len + names.len > MAX_LISTED) {
        field_fail(in, "samplers", "lists more than the limit of %d, known or not", MAX_LISTED);
        return;
    }
    refuse_list_in_text(in, letters, ";,_");
    for (size_t i = 0; i < names.len; i++) refuse_list_in_text(in, names.data[i], ";,");
    g->sampling.n_samplers = 0;
    for (size_t i = 0; i < letters.len; i++) add_sampler(in, cria_str_slice(letters, i, i + 1), true, &g->sampling);
    for (size_t i = 0; i < names.len; i++) add_sampler(in, names.data[i], false, &g->sampling);
}

typedef CRIA_ARRAY(cria_bias) bias_list;

/* `token` is an id, or text whose every token gets the bias. A bias of false bans. */
static void add_bias(exchange *x, json_t *token, const json_t *bias, bias_list *out) {
    if (out->len > CRIA_MAX_BIASES) return; /* The engine refuses them. */
    if (!json_is_number(bias) && !json_is_false(bias))
        field_fail(x->in, "logit_bias", "must give each token a number, or false");
    cria_token_array tokens = {0};
    json_t *prompt = array_of(json_incref(token));
    if (token && !prompt) (void)cria_no_memory(&x->error);
    append_prompt(x, "logit_bias", prompt, 0, &tokens);
    float amount = json_is_false(bias) ? -INFINITY : (float)json_number_value(bias);
    for (size_t i = 0; i < tokens.len && out->len <= CRIA_MAX_BIASES; i++)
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
        if (!token) (void)cria_no_memory(&x->error);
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
    const cria_sampling *defaults = &g->x->served->sampling;
    g->sampling = *defaults;
    read_numbers(in, &g->sampling);
    move_into_range(defaults, &g->sampling);
    read_seed(in, &g->sampling.seed);
    field_bool(in, "ignore_eos", &g->sampling.ignore_eos);
    field_strings(in, "dry_sequence_breakers", &g->arena, &g->sampling.dry_sequence_breakers);
    read_order(g);
    read_biases(g);
}

/* JSON has no infinity, so a ban is null. */
static json_t *biases_json(cria_bias_span biases) {
    json_t *array = json_array();
    for (size_t i = 0; i < biases.len; i++) {
        cria_bias b = biases.data[i];
        add_item(&array,
                 OBJECT(PAIR("token", b.token), PAIR("bias", isfinite(b.bias) ? json_real(b.bias) : json_null())));
    }
    return array;
}

json_t *sampling_json(const cria_sampling *sampling, uint32_t max_tokens) {
    enum { MAX_REPEATED_BIASES = 1024 }; /* Every choice repeats them, and as JSON each takes some 400 bytes. */
    json_t *order = json_array();
    for (size_t i = 0; i < sampling->n_samplers; i++)
        add_item(&order, json_string(cria_sampler_name(sampling->samplers[i])));
    /* As signed numbers, "unlimited" and "fresh" are -1. */
    json_t *out = OBJECT(
        PAIR("seed", (int64_t)sampling->seed), PAIR("n_predict", (int32_t)max_tokens),
        PAIR("max_tokens", (int32_t)max_tokens), PAIR("ignore_eos", json_boolean(sampling->ignore_eos)),
        PAIR("samplers", order),
        PAIR_IF(sampling->logit_bias.len <= MAX_REPEATED_BIASES, "logit_bias", biases_json(sampling->logit_bias)));
    for (const sampling_number *number = NUMBERS; number < NUMBERS + CRIA_COUNT(NUMBERS); number++) {
        const void *field = (const char *)sampling + number->offset;
        out = EXTENDED(out, number->is_real ? PAIR(number->name, *(const float *)field)
                                            : PAIR(number->name, *(const int32_t *)field));
    }
    return out;
}
