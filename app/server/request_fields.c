#include "server/request_fields.h"

#include "engine/sampling_settings.h"

#include <math.h>
#include <stdlib.h>

/* ---- Sampling ---- */

#define NAMED(name) #name, offsetof(cria_sampling, name)

static const struct {
    const char *key;
    size_t offset;
} REALS[] = {{NAMED(temperature)},     {NAMED(dynatemp_range)}, {NAMED(dynatemp_exponent)}, {NAMED(top_p)},
             {NAMED(min_p)},           {NAMED(typical_p)},      {NAMED(top_n_sigma)},       {NAMED(xtc_probability)},
             {NAMED(xtc_threshold)},   {NAMED(repeat_penalty)}, {NAMED(frequency_penalty)}, {NAMED(presence_penalty)},
             {NAMED(dry_multiplier)},  {NAMED(dry_base)},       {NAMED(mirostat_tau)},      {NAMED(mirostat_eta)},
             {NAMED(adaptive_target)}, {NAMED(adaptive_decay)}};

static const struct {
    const char *key;
    size_t offset;
    uint32_t if_negative;
} COUNTS[] = {{NAMED(top_k), 0},
              {NAMED(min_keep), 0},
              {NAMED(mirostat), 0},
              {NAMED(dry_allowed_length), 0},
              {NAMED(repeat_last_n), CRIA_UNLIMITED},
              {NAMED(dry_penalty_last_n), CRIA_UNLIMITED}};

/* A string, or an array of them. */
static void read_strings(generation *g, const char *key, cria_str_span *out) {
    const json_t *value = field_any(g->x->in, key);
    if (!value) return;
    size_t len = json_is_array(value) ? json_array_size(value) : 1;
    cria_str *strings = cria_arena_alloc(&g->arena, len, sizeof *strings);
    if (!strings) (void)cria_no_memory(&g->x->error);
    for (size_t i = 0; strings && i < len; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item)) field_fail(g->x->in, key, "must be a string or an array of strings");
        strings[i] = cria_json_str(item);
    }
    *out = (cria_str_span){strings, strings ? len : 0};
}

static void read_order(generation *g) {
    exchange *x = g->x;
    const json_t *order = field_any(x->in, "samplers");
    if (!order || x->error.status != CRIA_OK) return;
    if (json_is_string(order)) {
        cria_sampling_order_by_letters(&g->sampling, cria_json_str(order), &x->error);
        return;
    }
    cria_str_span names = {0};
    read_strings(g, "samplers", &names);
    cria_buffer list = {0};
    for (size_t i = 0; i < names.len; i++)
        cria_buffer_printf(&list, "%s%.*s", i ? ";" : "", CRIA_STR_ARG(names.data[i]));
    if (x->error.status == CRIA_OK) cria_sampling_order_by_names(&g->sampling, cria_buffer_view(&list), &x->error);
    cria_buffer_deinit(&list);
}

typedef CRIA_ARRAY(cria_bias) bias_list;

/* `token` is an id, or text whose every token gets the bias. A bias of false bans. */
static void add_bias(exchange *x, json_t *token, const json_t *bias, bias_list *out) {
    if (!json_is_number(bias) && !json_is_false(bias))
        field_fail(x->in, "logit_bias", "must give each token a number, or false");
    cria_token_array tokens = {0};
    json_t *prompt = json_pack("[O?]", token);
    append_prompt(x, "logit_bias", prompt, 0, &tokens);
    for (size_t i = 0; i < tokens.len; i++)
        if (!cria_array_push(
                out, (cria_bias){tokens.data[i], json_is_false(bias) ? -INFINITY : (float)json_number_value(bias)}))
            (void)cria_no_memory(&x->error);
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

static void read_sampling(generation *g) {
    fields in = g->x->in;
    cria_sampling *sampling = &g->sampling;
    *sampling = g->x->server->sampling.settings;
    for (size_t i = 0; i < CRIA_COUNT(REALS); i++)
        field_real(in, REALS[i].key, (float *)((char *)sampling + REALS[i].offset));
    for (size_t i = 0; i < CRIA_COUNT(COUNTS); i++)
        field_count_or(in, COUNTS[i].key, COUNTS[i].if_negative, (uint32_t *)((char *)sampling + COUNTS[i].offset));
    field_bool(in, "ignore_eos", &sampling->ignore_eos);
    read_strings(g, "dry_sequence_breakers", &sampling->dry_sequence_breakers);
    read_order(g);
    read_biases(g);
    const json_t *seed = field_any(in, "seed");
    if (json_is_integer(seed))
        sampling->seed =
            json_integer_value(seed) == UINT32_MAX ? CRIA_FRESH_SEED : (uint64_t)json_integer_value(seed); /* -1 too. */
    else if (seed)
        field_fail(in, "seed", "must be a whole number below 2^63");
}

json_t *sampling_json(const cria_sampling *sampling, uint32_t max_tokens) {
    json_t *order = json_array();
    for (size_t i = 0; i < sampling->n_samplers; i++)
        json_array_append_new(order, json_string(cria_sampler_name(sampling->samplers[i])));
    json_t *out =
        json_pack("{s:I, s:i, s:i, s:b, s:o}", "seed", (json_int_t)sampling->seed, "n_predict", (int)max_tokens,
                  "max_tokens", (int)max_tokens, "ignore_eos", sampling->ignore_eos, "samplers", order);
    for (size_t i = 0; i < CRIA_COUNT(REALS); i++)
        json_object_set_new(out, REALS[i].key, json_real(*(const float *)((const char *)sampling + REALS[i].offset)));
    for (size_t i = 0; i < CRIA_COUNT(COUNTS); i++)
        json_object_set_new(out, COUNTS[i].key,
                            json_integer(*(const int32_t *)((const char *)sampling + COUNTS[i].offset)));
    return out;
}

/* ---- The rest ---- */

/* `logprobs` is a switch in a chat, and a number of alternatives elsewhere. */
static void read_logprobs(fields in, cria_request_options *options) {
    field_count(in, "n_probs", &options->n_top_logprobs);
    options->logprobs = options->n_top_logprobs > 0 || json_is_number(field_any(in, "logprobs"));
    if (json_is_number(field_any(in, "logprobs")))
        field_count(in, "logprobs", &options->n_top_logprobs);
    else
        field_bool(in, "logprobs", &options->logprobs);
    field_count(in, "top_logprobs", &options->n_top_logprobs);
    options->logprobs |= options->n_top_logprobs > 0;
    field_bool(in, "post_sampling_probs", &options->post_sampling_logprobs);
}

void read_request_fields(generation *g) {
    const server *s = g->x->server;
    fields in = g->x->in;
    cria_request_options *options = &g->options;
    cria_request_options_init(options, sizeof *options, s->runtime.model);
    options->sampling = &g->sampling;
    options->max_tokens = s->settings.max_tokens;
    options->reuse_prefix = s->settings.reuse_prefix;
    read_sampling(g);
    read_logprobs(in, options);
    read_strings(g, "stop", &options->stop);
    const char *length_keys[] = {"max_tokens", "max_completion_tokens", "n_predict"};
    for (size_t i = 0; i < CRIA_COUNT(length_keys); i++)
        field_count_or(in, length_keys[i], s->settings.max_tokens, &options->max_tokens);
    field_count(in, "n", &options->n_choices);
    field_count(in, "n_cmpl", &options->n_choices);
    field_bool(in, "cache_prompt", &options->reuse_prefix);

    field_bool(in, "stream", &g->is_stream);
    field_bool(fields_within(in, field_any(in, "stream_options"), "stream_options."), "include_usage", &g->wants_usage);
    field_bool(in, "return_progress", &g->wants_progress);
    field_bool(in, "timings_per_token", &g->wants_timings);
    field_count_or(in, "sse_ping_interval", 0, &g->keep_alive_s);
    field_count_or(in, "n_indent", 0, &g->min_indent);
    field_count_or(in, "t_max_predict_ms", 0, &g->max_ms);

    field_refuse(in, "lora", "merge the adapter into the model");
    fields_skip(in, "id_slot n_keep n_discard n_cache_reuse t_max_prompt_ms backend_sampling verbose metadata store "
                    "service_tier prompt_cache_key");
}

/* ---- Constraints ---- */

void read_constraint(exchange *x, cria_str *gbnf, cria_buffer *schema) {
    fields format = fields_within(x->in, field_any(x->in, "response_format"), "response_format.");
    cria_str type = field_text(format, "type");
    const json_t *wanted = field_any(x->in, "json_schema");
    if (cria_str_is(type, "json_schema") || cria_str_is(type, "json_object")) {
        const json_t *nested = field_any(
            fields_within(format, field_any(format, "json_schema"), "response_format.json_schema."), "schema");
        wanted = nested ? nested : field_any(format, "schema");
        if (!wanted && cria_str_is(type, "json_schema")) field_fail(format, "json_schema.schema", "is required");
        if (json_object_size(wanted) == 0) cria_buffer_append(schema, cria_str_of("{\"type\": \"object\"}"));
    } else if (type.len && !cria_str_is(type, "text")) {
        field_fail(format, "type", "must be text, json_object or json_schema");
    }
    if (schema->len == 0) dump_json(wanted, schema);
    *gbnf = field_text(x->in, "grammar");
    if (gbnf->len && schema->len) field_fail(x->in, "grammar", "cannot be given together with a JSON Schema");
    if (gbnf->len == 0 && schema->len == 0) {
        *gbnf = cria_buffer_view(&x->server->settings.chat.gbnf);
        cria_buffer_append(schema, cria_buffer_view(&x->server->settings.chat.schema));
    }
    if (schema->failed) (void)cria_no_memory(&x->error);
}

static cria_trigger_span read_triggers(generation *g) {
    const json_t *given = field_array(g->x->in, "grammar_triggers");
    cria_trigger *triggers = cria_arena_alloc(&g->arena, json_array_size(given), sizeof *triggers);
    if (!triggers) (void)cria_no_memory(&g->x->error);
    for (size_t i = 0; triggers && i < json_array_size(given); i++) {
        fields trigger = fields_within(g->x->in, json_array_get(given, i), "grammar_triggers[].");
        uint32_t kind = CRIA_TRIGGER_WORD; /* llama.cpp numbers the kinds as cria.h does. */
        field_count(trigger, "type", &kind);
        if (kind > CRIA_TRIGGER_FULL_PATTERN)
            field_fail(trigger, "type", "must be from 0 to %d", CRIA_TRIGGER_FULL_PATTERN);
        triggers[i] = (cria_trigger){kind, CRIA_NO_TOKEN, field_text(trigger, "value")};
        field_count(trigger, "token", &triggers[i].token);
    }
    return (cria_trigger_span){triggers, json_array_size(given)};
}

void read_grammar(generation *g) {
    exchange *x = g->x;
    const cria_model *model = x->server->runtime.model;
    cria_str gbnf;
    cria_buffer schema = {0};
    bool is_lazy = false;
    read_constraint(x, &gbnf, &schema);
    field_bool(x->in, "grammar_lazy", &is_lazy);
    cria_trigger_span triggers = read_triggers(g);
    g->options.show_control = json_array_size(field_array(x->in, "preserved_tokens")) > 0;
    if (x->error.status == CRIA_OK && schema.len)
        cria_grammar_from_schema(model, cria_buffer_view(&schema), &g->grammar, &x->error);
    else if (x->error.status == CRIA_OK && gbnf.len && is_lazy)
        cria_grammar_from_lazy_gbnf(model, gbnf, triggers, &g->grammar, &x->error);
    else if (x->error.status == CRIA_OK && gbnf.len)
        cria_grammar_from_gbnf(model, gbnf, &g->grammar, &x->error);
    g->options.grammar = g->grammar;
    cria_buffer_deinit(&schema);
}
