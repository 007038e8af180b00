#include "cli/commands.h"
#include "cli/input.h"
#include "cli/npy.h"
#include "cli/runtime.h"

#include <ctype.h>

typedef struct {
    const char *tokens, *path;
} settings;

static const cli_flag FLAGS[] = {
    {"--tokens", "IDS", cli_parse_text, offsetof(settings, tokens), NULL,
     "Token ids, as 1,2,3 or as a JSON array. Default: standard input."},
    {"-o, --output", "FILE", cli_parse_text, offsetof(settings, path), NULL, "The .npy file to write."},
};

static const cli_group GROUP = {"Logits", FLAGS, CRIA_COUNT(FLAGS)};

static cria_status parse_ids(cria_str list, cria_token_array *tokens, cria_error *err) {
    while (list.len && isspace((unsigned char)list.data[list.len - 1])) list.len--;
    if (list.len >= 2 && list.data[0] == '[' && list.data[list.len - 1] == ']')
        list = cria_str_slice(list, 1, list.len - 1);
    if (list.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "there are no ids; give some, as in 1,2,3");
    for (cria_str item; cli_next_item(&list, &item);) {
        int64_t id;
        CRIA_TRY(cli_to_integer(item, 0, INT32_MAX, &id, err));
        if (!cria_array_push(tokens, (cria_token)id)) return cria_no_memory(err);
    }
    return CRIA_OK;
}

static cria_status read_ids(const char *text, cria_token_array *tokens, cria_error *err) {
    cria_buffer list = {0};
    cli_input source = {.text = text, .flags = "--tokens", .max_bytes = CLI_MAX_INPUT_BYTES};
    cria_status status = cli_read_input(source, &list, err);
    if (status == CRIA_OK) {
        status = parse_ids(cria_buffer_view(&list), tokens, err);
        if (status != CRIA_OK) cria_error_prefix(err, "--tokens");
    }
    cria_buffer_deinit(&list);
    return status;
}

static cria_status write_rows(cria_request *request, size_t n_rows, cria_output *output, cria_error *err) {
    for (uint32_t position = 0; position < n_rows; position++) {
        cria_f32_span row;
        CRIA_TRY(cria_request_logits(request, position, &row, err));
        if (position == 0) CRIA_TRY(cli_npy_write_header(output, n_rows, row.len, err));
        CRIA_TRY(cria_output_write(output, row.data, row.len * sizeof *row.data, err));
    }
    return cria_output_commit(output, err);
}

static cria_status write_logits(cli_runtime runtime, cria_token_span tokens, cria_output *output, cria_error *err) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, runtime.model);
    options.prompt = tokens;
    options.max_tokens = 0;
    options.logits_from = 0;
    cria_request *request;
    CRIA_TRY(cria_request_submit(runtime.engine, &options, &request, err));
    cria_status status = cli_finish_request(request, "evaluating", err);
    if (status == CRIA_OK) status = write_rows(request, tokens.len, output, err);
    cria_request_destroy(request);
    return status;
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings chosen = {0};
    cria_engine_options options;
    CRIA_TRY(cli_read(line, &GROUP, &chosen, err));
    CRIA_TRY(cli_read_engine_options(line, 1, &options, err));
    if (!chosen.path) return cria_fail(err, CRIA_ERR_INVALID, "no output was named; give -o logits.npy for example");
    cria_file_declare_output(chosen.path);

    cria_token_array tokens = {0};
    cria_output *output = NULL;
    cli_runtime runtime = {0};
    cria_status status = read_ids(chosen.tokens, &tokens, err);
    if (status == CRIA_OK) status = cria_output_open(chosen.path, &output, err);
    if (status == CRIA_OK) status = cli_runtime_open(&runtime, line, &options, (cria_str){0}, err);
    if (status == CRIA_OK) status = write_logits(runtime, (cria_token_span){tokens.data, tokens.len}, output, err);
    cli_runtime_close(&runtime);
    cria_output_close(output);
    cria_free(tokens.data);
    return status;
}

const cli_command cli_logits_command = {
    .name = "logits",
    .summary = "Write the raw logits of every position",
    .operands = {CLI_MODEL_OPERAND},
    .description = "Writes the raw logits of every position as a NumPy file: float32, a row for each token. They\n"
                   "are the same to the bit for any -t, -ub or CPU.\n\n"
                   "  cria logits -m model.gguf --tokens 1,2,3 -o out.npy\n"
                   "  cria tokenize -m model.gguf < text.txt | cria logits -m model.gguf -o out.npy\n",
    .groups = {&GROUP, &cli_model_group, &cli_adapter_group, &cli_override_group, &cli_engine_group, &cli_device_group},
    .run = run,
    .assist = cli_runtime_assist,
};
