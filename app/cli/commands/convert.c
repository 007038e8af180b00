#include "convert/convert.h"
#include "cli/commands.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "format/mix.h"
#include "load/source.h"

typedef struct {
    const char *quant;
    uint32_t n_threads;
} settings;

static const cli_flag FLAGS[] = {
    {"--quant", "TYPE", cli_parse_text, offsetof(settings, quant), NULL,
     "F32, F16, BF16, Q8_0, Q6_K, Q5_K_M, Q4_K_M or Q4_0. Default: the model's own precision."},
    {"-t, --threads", "N", cli_parse_auto, offsetof(settings, n_threads), NULL,
     "Default: one per physical core, but for very slow ones."},
};

static const cli_group GROUP = {"Conversion", FLAGS, CRIA_COUNT(FLAGS)};

static cria_status convert(const cria_checkpoint *checkpoint, const char *path, uint32_t n_threads, cria_error *err) {
    CRIA_TRY(cria_convert(checkpoint, path, (cria_convert_options){n_threads, cli_progress()}, err));
    cli_say("wrote %s: %s, %s of weights", path, cria_checkpoint_mix(checkpoint),
            cli_format_bytes(cria_checkpoint_measure(checkpoint).size_bytes).text);
    return CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    const char *input = line->operands[0], *output = line->operands[1];
    settings chosen = {0};
    CRIA_TRY(cli_read(line, &GROUP, &chosen, err));
    if (chosen.quant) CRIA_TRY(cria_mix_check(chosen.quant, err));
    cria_file_declare_output(output);
    cria_hub_model found;
    CRIA_TRY(cli_find_path(&input, &chosen.quant, &found, err));
    cria_source source = {0};
    cria_status status = cria_source_open(&source, input, (cria_source_options){.quant = chosen.quant}, err);
    if (status == CRIA_OK) status = convert(source.checkpoint, output, chosen.n_threads, err);
    cria_source_close(&source);
    return status;
}

const cli_command cli_convert_command = {
    .name = "convert",
    .summary = "Write a model as a GGUF file, quantised if you like",
    .operands = {"IN", "OUT.gguf"},
    .description =
        "Writes a Hugging Face folder or a GGUF file, split or not, as one GGUF file that llama.cpp reads too.\n"
        "Q8_0 is close to the original at half the size of F16; Q4_K_M is a little over half of that again.\n"
        "OUT.gguf appears only when it is complete.\n\n"
        "  cria convert \"$(cria pull HuggingFaceTB/SmolLM2-135M-Instruct)\" smol.gguf --quant Q8_0\n",
    .groups = {&GROUP},
    .run = run,
};
