#include "backend/ranks/job.h"
#include "cli/commands.h"
#include "cli/commands/bench/bench_measure.h"
#include "cli/commands/bench/bench_table.h"
#include "cli/flags/model_flags.h"
#include "cli/terminal.h"

#include <strings.h>

enum { MAX_VALUES = 256 };

/* ---- Flags that take lists ---- */

typedef struct {
    uint32_t values[MAX_VALUES];
    size_t len;
} numbers;

typedef CRIA_ARRAY(char *) names;

static cria_status add_number(numbers *list, int64_t value, cria_error *err) {
    if (list->len == MAX_VALUES) return cria_fail(err, CRIA_ERR_LIMIT, "at most %d values can be given", MAX_VALUES);
    list->values[list->len++] = (uint32_t)value;
    return CRIA_OK;
}

/* N, FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR. */
static cria_status add_range(numbers *list, cria_str item, cria_error *err) {
    size_t dash = cria_str_find(item, cria_str_of("-")), times = cria_str_find(item, cria_str_of("*"));
    size_t sign = cria_min(cria_min(times, cria_str_find(item, cria_str_of("+"))), item.len);
    bool is_range = dash > 0 && dash < sign, multiplies = sign == times;
    int64_t first, last, step = 1;
    CRIA_TRY(cli_to_integer(is_range ? cria_str_slice(item, 0, dash) : item, multiplies, INT32_MAX, &first, err));
    if (!is_range) return add_number(list, first, err);
    CRIA_TRY(cli_to_integer(cria_str_slice(item, dash + 1, sign), first, INT32_MAX, &last, err));
    if (sign < item.len)
        CRIA_TRY(cli_to_integer(cria_str_slice(item, sign + 1, item.len), 1 + multiplies, INT32_MAX, &step, err));
    for (int64_t value = first; value <= last; value = multiplies ? value * step : value + step)
        CRIA_TRY(add_number(list, value, err));
    return CRIA_OK;
}

static cria_status parse_numbers(const char *text, void *field, cria_error *err) {
    for (cria_str rest = cria_str_of(text), item; cli_next_item(&rest, &item);) CRIA_TRY(add_range(field, item, err));
    return CRIA_OK;
}

static cria_status parse_pair(const char *text, void *field, cria_error *err) {
    numbers *pairs = field;
    size_t len_before = pairs->len;
    CRIA_TRY(parse_numbers(text, pairs, err));
    if (pairs->len == len_before + 2) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not two numbers, such as 512,128", text);
}

static cria_status parse_names(const char *text, void *field, cria_error *err) {
    names *list = field;
    for (cria_str rest = cria_str_of(text), item; cli_next_item(&rest, &item);) {
        char *name = cria_array_reserve(list, 1) ? cria_strdup(item) : NULL;
        if (!name) return cria_no_memory(err);
        list->data[list->len++] = name;
    }
    return CRIA_OK;
}

static void free_names(names list) {
    for (size_t i = 0; i < list.len; i++) cria_free(list.data[i]);
    cria_free(list.data);
}

typedef enum { MARKDOWN, JSON, JSON_LINES } output_format;

static cria_status parse_format(const char *text, void *field, cria_error *err) {
    size_t index;
    CRIA_TRY(cli_to_choice(text, "md, json, jsonl", &index, err));
    *(output_format *)field = (output_format)index;
    return CRIA_OK;
}

typedef struct {
    names paths, hub_names, key_types, value_types;
    cli_model_choice shared; /* What the flags say of all the models. */
    cli_devices devices;
    numbers prompts, generations, pairs, depths, threads, ubatches, sequences;
    uint32_t n_repetitions;
    bool warm_up, profile;
    output_format format;
    size_t n_printed;
} settings;

#define FIELD(name) offsetof(settings, name)

static const cli_flag FLAGS[] = {
    {"-m, --model", "PATHS", parse_names, FIELD(paths), NULL, "GGUF files or Hugging Face folders."},
    {"-hf, --hf-repo", "NAMES", parse_names, FIELD(hub_names), NULL, "Models on the hub, as OWNER/REPO[:QUANT]."},
    {"-hff, --hf-file", "FILE", cli_parse_text, FIELD(shared.hub_file), NULL, "The GGUF file of each, by name."},
    {"--quant", "TYPE", cli_parse_text, FIELD(shared.quant), NULL, "Quantise while loading."},
    {"-p, --n-prompt", "LIST", parse_numbers, FIELD(prompts), NULL, "Time a prompt of this length; 0 is none (512)."},
    {"-n, --n-gen", "LIST", parse_numbers, FIELD(generations), NULL, "Time generating this many; 0 is none (128)."},
    {"-pg", "P,N", parse_pair, FIELD(pairs), NULL, "Time a prompt followed by generation. Repeatable."},
    {"-d, --n-depth", "LIST", parse_numbers, FIELD(depths), NULL, "Tokens already in the context (0)."},
    {"-np, --parallel", "LIST", parse_numbers, FIELD(sequences), NULL,
     "Sequences that do the test together. The rate is their sum (1)."},
    {"-t, --threads", "LIST", parse_numbers, FIELD(threads), NULL,
     "Default: one per physical core, but for very slow ones."},
    {"-ub, --ubatch-size", "LIST", parse_numbers, FIELD(ubatches), NULL, "The most tokens in one step."},
    {"-ctk, --cache-type-k", "TYPES", parse_names, FIELD(key_types), NULL,
     "i16 (the default), f16, bf16, f32, q8_0 or q4_0."},
    {"-ctv, --cache-type-v", "TYPES", parse_names, FIELD(value_types), NULL, "Likewise."},
    {"-r, --repetitions", "N", cli_parse_positive, FIELD(n_repetitions), NULL, "Of each test (5)."},
    {"--no-warmup", NULL, cli_parse_negation, FIELD(warm_up), NULL, "Skip the untimed first run."},
    {"--profile", NULL, cli_parse_switch, FIELD(profile), NULL,
     "Show the time of each operator, on a CPU against its limits."},
    {"-o, --output", "FORMAT", parse_format, FIELD(format), NULL, "md (the default), json or jsonl."},

    {"-b, --batch-size", "N", cli_ignore, 0, NULL, "-ub alone sets the size of a step"},
    {"-fa, --flash-attn", "MODE", cli_ignore, 0, NULL, "attention is always tiled"},
};

static const cli_group GROUP = {"Tests", FLAGS, CRIA_COUNT(FLAGS)};

/* ---- Printing ---- */

static void print_result(settings *s, const json_t *result) {
    bool is_first = s->n_printed++ == 0;
    if (s->format == MARKDOWN) {
        cli_bench_print_table(result, is_first);
        return;
    }
    if (s->format == JSON) fputs(is_first ? "[\n" : ",\n", stdout);
    json_dumpf(result, stdout, JSON_REAL_PRECISION(8) | JSON_INDENT(s->format == JSON ? 2 : 0));
    if (s->format == JSON_LINES) putchar('\n');
}

/* ---- Every combination ---- */

static cria_status run_test(settings *s, cli_bench_test test, uint32_t n_prompt, uint32_t n_gen, cria_error *err) {
    if (n_prompt == 0 && n_gen == 0) return CRIA_OK;
    test.n_prompt = n_prompt;
    test.n_gen = n_gen;
    json_t *result;
    CRIA_TRY(cli_bench_measure(&test, &result, err));
    print_result(s, result);
    json_decref(result);
    return cli_flush_output(err);
}

static cria_status run_lengths(settings *s, cli_bench_test test, cria_error *err) {
    for (size_t i = 0; i < s->prompts.len; i++) CRIA_TRY(run_test(s, test, s->prompts.values[i], 0, err));
    for (size_t i = 0; i < s->generations.len; i++) CRIA_TRY(run_test(s, test, 0, s->generations.values[i], err));
    for (size_t i = 0; i < s->pairs.len; i += 2)
        CRIA_TRY(run_test(s, test, s->pairs.values[i], s->pairs.values[i + 1], err));
    return CRIA_OK;
}

/* A combination's number has one digit for each list. These take the lowest; an empty list leaves the default. */
static void pick_number(const numbers *list, size_t *digits, uint32_t *out) {
    if (list->len == 0) return;
    *out = list->values[*digits % list->len];
    *digits /= list->len;
}

static void pick_name(names list, size_t *digits, const char **out) {
    if (list.len == 0) return;
    *out = list.data[*digits % list.len];
    *digits /= list.len;
}

static cria_status run_combinations(settings *s, cli_bench_test test, cria_error *err) {
    cria_engine_options_init(&test.engine, sizeof test.engine);
    test.engine.n_sequences = 1;
    for (size_t combination = 0;; combination++) {
        size_t digits = combination;
        pick_number(&s->depths, &digits, &test.n_depth);
        pick_number(&s->sequences, &digits, &test.engine.n_sequences);
        pick_number(&s->threads, &digits, &test.engine.n_threads);
        pick_number(&s->ubatches, &digits, &test.engine.n_ubatch);
        pick_name(s->value_types, &digits, &test.engine.cache_type_v);
        pick_name(s->key_types, &digits, &test.engine.cache_type_k);
        if (digits > 0) return CRIA_OK;
        CRIA_TRY(run_lengths(s, test, err));
    }
}

static size_t largest(const numbers *list, size_t if_empty) {
    size_t most = list->len ? 0 : if_empty;
    for (size_t i = 0; i < list->len; i++) most = cria_max(most, list->values[i]);
    return most;
}

static const char *widest_cache_type(names list) {
    for (size_t i = 0; i < list.len; i++)
        if (strcasecmp(list.data[i], "f32") == 0) return list.data[i];
    return list.len == 1 ? list.data[0] : "i16";
}

/* A model is loaded once, so -ngl auto must leave room for the engine of any combination. */
static cria_engine_options largest_engine(const settings *s) {
    cria_engine_options engine;
    cria_engine_options_init(&engine, sizeof engine);
    size_t n_timed = cria_max(largest(&s->prompts, 0), largest(&s->generations, 0));
    for (size_t i = 0; i < s->pairs.len; i += 2)
        n_timed = cria_max(n_timed, (size_t)s->pairs.values[i] + s->pairs.values[i + 1]);
    engine.n_sequences = largest(&s->sequences, 1);
    engine.n_ctx = cria_min(cli_bench_context(largest(&s->depths, 0) + n_timed, engine.n_sequences), INT32_MAX);
    engine.n_ubatch = largest(&s->ubatches, engine.n_ubatch);
    engine.cache_type_k = widest_cache_type(s->key_types);
    engine.cache_type_v = widest_cache_type(s->value_types);
    engine.kv_unified = true;
    return engine;
}

static cria_status run_model(settings *s, const char *path, const char *hub_name, cria_error *err) {
    cli_model_choice choice = s->shared;
    choice.path = path;
    choice.hub_name = hub_name;
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    if (cria_job_rank() > 0) return cli_assist_choice(choice, s->threads.len ? CRIA_UNLIMITED : 0, err);
    CRIA_TRY(cli_place(&s->devices, &options, err));
    cria_engine_options engine = largest_engine(s);
    options.engine = &engine;
    cria_model *model;
    CRIA_TRY(cli_load_choice(choice, options, &model, err));
    cli_bench_test test = {.model_name = choice.path ? choice.path : choice.hub_name,
                           .model = model,
                           .n_repetitions = s->n_repetitions,
                           .warm_up = s->warm_up,
                           .profile = s->profile};
    cria_status status = run_combinations(s, test, err);
    cria_model_destroy(model);
    return status;
}

static cria_status run_models(settings *s, cria_error *err) {
    if (s->n_repetitions > CLI_MAX_REPETITIONS)
        return cria_fail(err, CRIA_ERR_LIMIT, "-r must be at most %d", CLI_MAX_REPETITIONS);
    for (size_t i = 0; i < s->sequences.len; i++)
        if (s->sequences.values[i] == 0 || s->sequences.values[i] > CLI_MAX_BENCH_SEQUENCES)
            return cria_fail(err, CRIA_ERR_INVALID, "-np must be from 1 to %d", CLI_MAX_BENCH_SEQUENCES);
    if (s->paths.len + s->hub_names.len == 0)
        return cria_fail(err, CRIA_ERR_INVALID, "no model was named; give -m PATH");
    if (s->prompts.len == 0) s->prompts = (numbers){{512}, 1};
    if (s->generations.len == 0) s->generations = (numbers){{128}, 1};

    for (size_t i = 0; i < s->paths.len; i++) CRIA_TRY(run_model(s, s->paths.data[i], NULL, err));
    for (size_t i = 0; i < s->hub_names.len; i++) CRIA_TRY(run_model(s, NULL, s->hub_names.data[i], err));
    if (s->n_printed || cria_job_rank() > 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "there is nothing to time; give -p or -n above 0");
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings s = {.shared.overriding = line, .n_repetitions = 5, .warm_up = true};
    cria_status status = cli_read(line, &GROUP, &s, err);
    if (status == CRIA_OK) status = cli_read(line, &cli_device_group, &s.devices, err);
    if (status == CRIA_OK) status = run_models(&s, err);
    if (s.format == JSON && s.n_printed) puts("\n]");
    free_names(s.paths);
    free_names(s.hub_names);
    free_names(s.key_types);
    free_names(s.value_types);
    return status;
}

const cli_command cli_bench_command = {
    .name = "bench",
    .summary = "Measure speed",
    .description = "Measures tokens per second on prompts (pp) and in generation (tg), with llama-bench's method,\n"
                   "flags and JSON fields. A list is such as 1,2,4 or 1-8 or 0-4096+1024 or 1-64*2, and every\n"
                   "combination runs.\n\n"
                   "  cria bench -m model.gguf\n"
                   "  cria bench -m a.gguf,b.gguf -p 0 -n 64 -d 0,4096 -o json\n"
                   "  cria bench -m model.gguf -p 0 -np '1-16*2'\n",
    .groups = {&GROUP, &cli_adapter_group, &cli_override_group, &cli_device_group},
    .run = run,
    .assist = run,
};
