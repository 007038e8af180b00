#include "base/norm.h"
#include "cli/commands.h"
#include "cli/flags/vectors.h"
#include "cli/input.h"
#include "cli/npy.h"
#include "cli/runtime.h"
#include "cli/terminal.h"

#include <stdio.h>

enum { N_SEQUENCES = 16, MAX_IN_FLIGHT = 64, MAX_TEXTS = 1 << 22 };

typedef struct {
    const char *text, *path, *separator, *query, *output_path;
    cli_vector_settings vectors;
} settings;

#define FIELD(name) offsetof(settings, name)

static const cli_flag FLAGS[] = {
    {"-p, --prompt", "TEXT", cli_parse_text, FIELD(text), NULL, "The texts. Default: standard input."},
    {"-f, --file", "FILE", cli_parse_text, FIELD(path), NULL, "The texts, from a file."},
    {"--embd-separator", "TEXT", cli_parse_text, FIELD(separator), NULL,
     "What stands between texts. Default: a newline. If empty, the input is one text."},
    {"--query", "TEXT", cli_parse_text, FIELD(query), NULL, "For a reranker: score each text against this."},
    {"-o, --output", "FILE", cli_parse_text, FIELD(output_path), NULL, "Write a .npy file in place of JSON."},
};

static const cli_group GROUP = {"Texts", FLAGS, CRIA_COUNT(FLAGS)};

/* The vectors of all texts, in order. */
typedef struct {
    CRIA_ARRAY(float) numbers;
    CRIA_ARRAY(uint32_t) rows_per_text;
    size_t width;
} embeddings;

static cria_status submit(cli_runtime runtime, const settings *s, cria_str text, cria_request **out, cria_error *err) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, runtime.model);
    options.embed = true;
    options.pooling = s->vectors.pooling;
    options.max_tokens = 0;
    options.group = 1; /* They are one job, so they need not take turns. */
    cria_status status = s->query ? cria_tokenize_pair(runtime.model, cria_str_of(s->query), text, &options.prompt,
                                                       &options.second_segment, err)
                                  : cria_tokenize(runtime.model, text, CRIA_ADD_SPECIAL, &options.prompt, err);
    if (status == CRIA_OK) status = cria_request_submit(runtime.engine, &options, out, err);
    cria_free(options.prompt.data);
    return status;
}

static cria_status collect(cria_request *request, const settings *s, embeddings *out, cria_error *err) {
    CRIA_TRY(cli_finish_request(request, NULL, err));
    cria_request_stats stats;
    cria_request_read_stats(request, &stats, sizeof stats);
    uint32_t n_rows = s->vectors.pooling == CRIA_POOLING_NONE ? stats.n_prompt : 1;
    for (uint32_t row = 0; row < n_rows; row++) {
        cria_f32_span vector;
        CRIA_TRY(cria_request_embedding(request, row, &vector, err));
        for (size_t i = 0; i < vector.len; i++)
            if (!cria_array_push(&out->numbers, vector.data[i])) return cria_no_memory(err);
        float *copy = out->numbers.data + (out->numbers.len - vector.len);
        if (s->vectors.pooling != CRIA_POOLING_RANK) cria_normalise(copy, vector.len, s->vectors.norm);
        out->width = vector.len;
    }
    return cria_array_push(&out->rows_per_text, n_rows) ? CRIA_OK : cria_no_memory(err);
}

/* Keeps several requests in flight, so that short texts share steps. */
static cria_status embed_texts(cli_runtime runtime, const settings *s, cria_str_span texts, embeddings *out,
                               cria_error *err) {
    cria_request *in_flight[MAX_IN_FLIGHT] = {0};
    cria_status status = CRIA_OK;
    for (size_t n_submitted = 0, n_collected = 0; n_collected < texts.len && status == CRIA_OK;) {
        bool has_room = n_submitted < texts.len && n_submitted - n_collected < MAX_IN_FLIGHT;
        size_t index = has_room ? n_submitted++ : n_collected++;
        cria_request **request = &in_flight[index % MAX_IN_FLIGHT];
        if (has_room) {
            cria_request_destroy(*request);
            *request = NULL;
            status = submit(runtime, s, texts.data[index], request, err);
        } else {
            status = collect(*request, s, out, err);
            cli_progress_show("embedding", n_collected, texts.len, CLI_TEXTS);
        }
        if (status != CRIA_OK) cria_error_prefix(err, "text %zu", index + 1);
    }
    for (size_t i = 0; i < MAX_IN_FLIGHT; i++) cria_request_destroy(in_flight[i]);
    return status;
}

static void print_json(const embeddings *all, bool per_token) {
    const float *number = all->numbers.data;
    for (size_t text = 0; text < all->rows_per_text.len; text++) {
        printf("%s%s", text ? ",\n " : "[", per_token ? "[" : "");
        for (size_t row = 0; row < all->rows_per_text.data[text]; row++) {
            printf("%s[", row ? ",\n  " : "");
            for (size_t i = 0; i < all->width; i++) printf("%s%.9g", i ? ", " : "", *number++);
            putchar(']');
        }
        if (per_token) putchar(']');
    }
    puts("]");
}

static cria_status write_npy(const embeddings *all, cria_output *output, cria_error *err) {
    CRIA_TRY(cli_npy_write_header(output, all->width ? all->numbers.len / all->width : 0, all->width, err));
    CRIA_TRY(cria_output_write(output, all->numbers.data, all->numbers.len * sizeof(float), err));
    return cria_output_commit(output, err);
}

static cria_status choose_pooling(settings *s, const cria_model *model, cria_error *err) {
    if (!s->vectors.has_pooling) s->vectors.pooling = cria_model_describe(model)->pooling;
    if (s->query && s->vectors.pooling != CRIA_POOLING_RANK)
        return cria_fail(err, CRIA_ERR_INVALID, "--query is for a reranker; leave it out to embed the texts");
    if (!s->query && s->vectors.pooling == CRIA_POOLING_RANK)
        return cria_fail(err, CRIA_ERR_INVALID, "a reranker scores texts against a query; give --query TEXT");
    if (!s->vectors.has_pooling && s->vectors.pooling == CRIA_POOLING_NONE) {
        cli_note("the model names no pooling, so the mean is taken; --pooling chooses another");
        s->vectors.pooling = CRIA_POOLING_MEAN;
    }
    return CRIA_OK;
}

static cria_status embed_and_write(const cli_line *line, settings *s, cria_str_span texts, cria_error *err) {
    cria_engine_options options;
    CRIA_TRY(cli_read_engine_options(line, N_SEQUENCES, &options, err));
    cria_output *output = NULL;
    if (s->output_path) CRIA_TRY(cria_output_open(s->output_path, &output, err));
    cli_runtime runtime;
    embeddings all = {0};
    cria_status status = cli_runtime_open(&runtime, line, &options, (cria_str){0}, err);
    if (status == CRIA_OK) status = choose_pooling(s, runtime.model, err);
    if (status == CRIA_OK) status = embed_texts(runtime, s, texts, &all, err);
    if (status == CRIA_OK && output) status = write_npy(&all, output, err);
    if (status == CRIA_OK && !output) print_json(&all, s->vectors.pooling == CRIA_POOLING_NONE);
    cria_free(all.numbers.data);
    cria_free(all.rows_per_text.data);
    cli_runtime_close(&runtime);
    cria_output_close(output);
    return status;
}

static cria_status split_texts(cria_str input, cria_str separator, cli_texts *texts, cria_error *err) {
    if (input.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "there is no text; give -p TEXT, -f FILE or a pipe");
    for (;;) {
        if (texts->len == MAX_TEXTS)
            return cria_fail(err, CRIA_ERR_LIMIT, "there are more texts than the limit of %d; split the input",
                             MAX_TEXTS);
        size_t end = separator.len ? cria_str_find(input, separator) : SIZE_MAX;
        if (!cria_array_push(texts, cria_str_slice(input, 0, cria_min(end, input.len)))) return cria_no_memory(err);
        if (end == SIZE_MAX) return CRIA_OK;
        input = cria_str_slice(input, end + separator.len, input.len);
    }
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings s = {.separator = "\n"};
    CRIA_TRY(cli_read(line, &GROUP, &s, err));
    CRIA_TRY(cli_read_vector_settings(line, &s.vectors, err));
    if (s.output_path) cria_file_declare_output(s.output_path);
    cria_buffer input = {0};
    cli_texts texts = {0};
    cli_input source = {s.text,
                        s.path,
                        "-p or -f",
                        .joint = *s.separator ? s.separator : "\n\n",
                        .is_list = strchr(s.separator, '\n') && !strchr(s.separator, '\r'),
                        .max_bytes = CLI_MAX_CORPUS_BYTES};
    cria_status status = cli_read_input(source, &input, err);
    if (status == CRIA_OK) status = split_texts(cria_buffer_view(&input), cria_str_of(s.separator), &texts, err);
    if (status == CRIA_OK) status = embed_and_write(line, &s, (cria_str_span){texts.data, texts.len}, err);
    cria_free(texts.data);
    cria_buffer_deinit(&input);
    return status;
}

const cli_command cli_embed_command = {
    .name = "embed",
    .summary = "Turn texts into vectors, or rank them",
    .operands = {CLI_MODEL_OPERAND},
    .description = "Turns each line of the input into a vector, and prints them as a JSON array. A reranker gives\n"
                   "each line a score instead.\n\n"
                   "  cria embed -hf sentence-transformers/all-MiniLM-L6-v2 -p 'A young llama'\n"
                   "  cria embed -m model.gguf -f sentences.txt -o vectors.npy\n"
                   "  cria embed -hf cross-encoder/ms-marco-MiniLM-L6-v2 --query 'What is a cria?' -f answers.txt\n",
    .groups = {&GROUP, &cli_vector_group, &cli_model_group, &cli_adapter_group, &cli_override_group, &cli_engine_group,
               &cli_device_group},
    .run = run,
    .assist = cli_runtime_assist,
};
