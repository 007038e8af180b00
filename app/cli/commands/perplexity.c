/* Scores a text by llama-perplexity's method, so that the two programs' figures can be compared. */
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/runtime.h"
#include "cli/terminal.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_CHUNK_LEN = 512, MIN_CHUNK_LEN = 8 };

typedef struct {
    const char *path, *base_path;
    uint32_t max_chunks;
} settings;

static const cli_flag FLAGS[] = {
    {"-f, --file", "FILE", cli_parse_text, offsetof(settings, path), NULL, "The text. Default: standard input."},
    {"--chunks", "N", cli_parse_limit, offsetof(settings, max_chunks), NULL, "Score only the first N chunks."},
    {"--kl-model", "PATH", cli_parse_text, offsetof(settings, base_path), NULL,
     "Also measure the KL divergence from this model, which runs at its own precision with the default cache."},

    {"--kl-divergence", NULL, cli_refuse, 0, NULL, "give the base model itself to --kl-model"},
    {"--kl-divergence-base", "FILE", cli_refuse, 0, NULL, "give the base model itself to --kl-model"},
};

static const cli_group GROUP = {"Perplexity", FLAGS, CRIA_COUNT(FLAGS)};

/* ---- Statistics ---- */

typedef struct {
    double count, sum, squares, largest;
} series;

static void add_sample(series *s, double value) {
    *s = (series){s->count + 1, s->sum + value, s->squares + value * value, fmax(s->largest, value)};
}

static double mean_of(series s) {
    return s.sum / s.count;
}

static double standard_error(series s) {
    return sqrt(fmax(s.squares / s.count - mean_of(s) * mean_of(s), 0) / (s.count - 1));
}

typedef struct {
    series surprise, base_surprise; /* -ln p of the token that really comes next. */
    series divergence, same_top;
} scores;

typedef struct {
    const float *logits;
    size_t len, top;
    double log_total; /* A log-probability is the logit less this. */
} distribution;

static distribution distribution_of(cria_f32_span logits) {
    size_t top = 0;
    for (size_t i = 1; i < logits.len; i++)
        if (logits.data[i] > logits.data[top]) top = i;
    double total = 0;
    for (size_t i = 0; i < logits.len; i++) total += expf(logits.data[i] - logits.data[top]);
    return (distribution){logits.data, logits.len, top, logits.data[top] + log(total)};
}

static double kl_divergence(distribution base, distribution other) {
    double sum = 0;
    for (size_t i = 0; i < base.len; i++) {
        double log_p = base.logits[i] - base.log_total;
        sum += expf((float)log_p) * (log_p - (other.logits[i] - other.log_total));
    }
    return sum;
}

/* ---- Chunks ---- */

typedef struct {
    cli_runtime tested, base; /* The base is zeroed if there is none. */
    cria_token_span tokens;
    size_t chunk_len;
    cria_token bos; /* CRIA_NO_TOKEN unless the model adds one. */
} job;

/* The chunk's last token is only ever predicted, so it need not be evaluated. */
static cria_status evaluate(cli_runtime runtime, cria_token_span chunk, cria_request **out, cria_error *err) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, runtime.model);
    options.prompt = (cria_token_span){chunk.data, chunk.len - 1};
    options.max_tokens = 0;
    options.logits_from = (uint32_t)chunk.len / 2;
    options.reuse_prefix = false;
    options.group = 1; /* The chunks are one job, so they need not take turns. */
    CRIA_TRY(cria_request_submit(runtime.engine, &options, out, err));
    return cli_finish_request(*out, NULL, err);
}

static cria_status score_position(cria_request *tested, cria_request *base, uint32_t position, cria_token next,
                                  scores *out, cria_error *err) {
    cria_f32_span logits;
    CRIA_TRY(cria_request_logits(tested, position, &logits, err));
    distribution q = distribution_of(logits);
    add_sample(&out->surprise, q.log_total - q.logits[next]);
    if (!base) return CRIA_OK;
    CRIA_TRY(cria_request_logits(base, position, &logits, err));
    distribution p = distribution_of(logits);
    add_sample(&out->base_surprise, p.log_total - p.logits[next]);
    add_sample(&out->divergence, kl_divergence(p, q));
    add_sample(&out->same_top, p.top == q.top);
    return CRIA_OK;
}

/* Only the second half is scored, so that every prediction has some context. */
static cria_status score_chunk(const job *j, size_t index, scores *out, cria_error *err) {
    cria_token *tokens = cria_memdup(j->tokens.data + index * j->chunk_len, j->chunk_len, sizeof *tokens);
    if (!tokens) return cria_no_memory(err);
    if (j->bos != CRIA_NO_TOKEN) tokens[0] = j->bos;
    cria_token_span chunk = {tokens, j->chunk_len};
    cria_request *tested = NULL, *base = NULL;
    cria_status status = evaluate(j->tested, chunk, &tested, err);
    if (status == CRIA_OK && j->base.model) status = evaluate(j->base, chunk, &base, err);
    for (uint32_t position = (uint32_t)chunk.len / 2; status == CRIA_OK && position + 1 < chunk.len; position++)
        status = score_position(tested, base, position, tokens[position + 1], out, err);
    cria_request_destroy(tested);
    cria_request_destroy(base);
    cria_free(tokens);
    return status;
}

static void print_perplexity(const char *label, series surprise) {
    double perplexity = exp(mean_of(surprise));
    printf("%s: PPL = %.4f +/- %.5f\n", label, perplexity, perplexity * standard_error(surprise));
}

static cria_status score_text(const job *j, size_t max_chunks, cria_error *err) {
    size_t n_chunks = cria_min(j->tokens.len / j->chunk_len, max_chunks);
    if (n_chunks == 0)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "the text has %zu tokens, but a chunk needs %zu; give more, or a smaller -c", j->tokens.len,
                         j->chunk_len);
    scores all = {0};
    for (size_t i = 0; i < n_chunks; i++) {
        CRIA_TRY(score_chunk(j, i, &all, err));
        cli_say("[%zu/%zu] %.4f", i + 1, n_chunks, exp(mean_of(all.surprise)));
    }
    print_perplexity("Final estimate", all.surprise);
    if (!j->base.model) return CRIA_OK;
    print_perplexity("Base model", all.base_surprise);
    printf("Mean KLD: %.6g +/- %.2g\n", mean_of(all.divergence), standard_error(all.divergence));
    printf("Maximum KLD: %.6g\n", all.divergence.largest);
    printf("Same top p: %.3f +/- %.3f %%\n", 100 * mean_of(all.same_top), 100 * standard_error(all.same_top));
    return CRIA_OK;
}

/* ---- Setting up ---- */

static bool same_vocabulary(const cria_model *a, const cria_model *b, cria_token_span tokens) {
    for (size_t i = 0; i < tokens.len; i++)
        if (!cria_str_equal(cria_token_bytes(a, tokens.data[i]), cria_token_bytes(b, tokens.data[i]))) return false;
    return cria_model_describe(a)->n_vocab == cria_model_describe(b)->n_vocab;
}

static cria_status open_base(job *j, const char *path, cria_engine_options engine, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.n_threads = engine.n_threads;
    CRIA_TRY(cli_load_choice((cli_model_choice){.path = path}, options, &j->base.model, err));
    if (!same_vocabulary(j->tested.model, j->base.model, j->tokens))
        return cria_fail(err, CRIA_ERR_INVALID,
                         "--kl-model: %s has another vocabulary; give a version of the same model", path);
    cria_engine_options defaults;
    cria_engine_options_init(&defaults, sizeof defaults);
    engine.cache_type_k = defaults.cache_type_k;
    engine.cache_type_v = defaults.cache_type_v;
    return cria_engine_create(j->base.model, &engine, &j->base.engine, err);
}

static cria_status open_job(job *j, const cli_line *line, const settings *s, cria_str text, cria_error *err) {
    cria_engine_options engine;
    CRIA_TRY(cli_read_engine_options(line, 1, &engine, err));
    j->chunk_len = engine.n_ctx = engine.n_ctx ? engine.n_ctx : DEFAULT_CHUNK_LEN;
    if (engine.n_sequences > 1 || !engine.kv_unified) cli_note("-np and -no-kvu have no effect: chunks run one by one");
    engine.n_sequences = 1;
    if (j->chunk_len < MIN_CHUNK_LEN)
        return cria_fail(err, CRIA_ERR_INVALID, "-c is %zu, but must be at least %d", j->chunk_len, MIN_CHUNK_LEN);
    CRIA_TRY(cli_runtime_open(&j->tested, line, &engine, (cria_str){0}, err));
    CRIA_TRY(cria_tokenize(j->tested.model, text, CRIA_ADD_SPECIAL, &j->tokens, err));
    j->bos = cria_token_special(j->tested.model, CRIA_SPECIAL_BOS);
    if (j->tokens.len == 0 || j->tokens.data[0] != j->bos) j->bos = CRIA_NO_TOKEN;
    return s->base_path ? open_base(j, s->base_path, engine, err) : CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings s = {.max_chunks = CRIA_UNLIMITED};
    CRIA_TRY(cli_read(line, &GROUP, &s, err));
    if (s.max_chunks == 0) return cria_fail(err, CRIA_ERR_INVALID, "--chunks is 0; give at least 1, or -1 for all");
    cria_buffer text = {0};
    job j = {0};
    cli_input source = {.path = s.path, .flags = "-f", .max_bytes = CLI_MAX_CORPUS_BYTES};
    cria_status status = cli_read_input(source, &text, err);
    if (status == CRIA_OK) status = open_job(&j, line, &s, cria_buffer_view(&text), err);
    if (status == CRIA_OK) status = score_text(&j, s.max_chunks, err);
    cli_runtime_close(&j.base);
    cli_runtime_close(&j.tested);
    cria_free(j.tokens.data);
    cria_buffer_deinit(&text);
    return status;
}

const cli_command cli_perplexity_command = {
    .name = "perplexity",
    .summary = "Measure how well a model predicts a text",
    .operands = {CLI_MODEL_OPERAND},
    .description = "Cuts a text into chunks of -c tokens (512 unless given), and measures how well the model\n"
                   "predicts the second half of each. Lower is better. --kl-model shows what quantising costs.\n\n"
                   "  cria perplexity -m model.gguf -f book.txt\n"
                   "  cria perplexity -m folder --quant Q4_K_M --kl-model folder -f book.txt --chunks 20\n",
    .groups = {&GROUP, &cli_model_group, &cli_adapter_group, &cli_override_group, &cli_engine_group, &cli_device_group},
    .run = run,
};
