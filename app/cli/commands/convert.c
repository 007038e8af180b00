#include "convert/convert.h"
#include "cli/commands.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "format/mix.h"
#include "load/vision/projector.h"
#include "model/tower.h"

#include <limits.h>

typedef struct {
    const char *quant;
    uint32_t n_threads;
    bool no_projector;
} settings;

static const cli_flag FLAGS[] = {
    {"--quant", "TYPE", cli_parse_text, offsetof(settings, quant), NULL,
     "F32, F16, BF16, Q8_0, Q6_K, Q5_K_M, Q4_K_M or Q4_0. Default: the model's own precision."},
    {"--no-mmproj", NULL, cli_parse_switch, offsetof(settings, no_projector), NULL,
     "Leave out the tower of a model that sees."},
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

/* Its name is not one that the user gave, so it replaces only what an earlier conversion wrote, which would not
 * belong to the new model. */
static cria_status convert_projector(const cria_checkpoint *projector, const char *model_path, uint32_t n_threads,
                                     cria_error *err) {
    const char *slash = strrchr(model_path, '/'), *name = slash ? slash + 1 : model_path;
    char path[PATH_MAX + sizeof "mmproj-"];
    snprintf(path, sizeof path, "%.*smmproj-%s", (int)(name - model_path), model_path, name);
    if (!cria_str_ends_with(cria_str_of(name), cria_str_of(".gguf"))) {
        cli_say("the tower for images is left out: it is written only beside a file whose name ends in .gguf");
    } else if (cria_path_exists(path) && !cria_projector_is_converted(path)) {
        cli_say("%s is left as it was, since cria did not write it; remove it first to get this model's tower", path);
    } else {
        CRIA_TRY(convert(projector, path, n_threads, err));
        cli_say("for images, run the model with --mmproj %s", path);
    }
    return CRIA_OK;
}

/* A tower that cannot run does not keep the language model from being converted. */
static cria_status convert_tower(const cria_source *source, const char *input, const char *output,
                                 const settings *chosen, cria_error *err) {
    cria_projector projector = {0};
    cria_tower tower = {0};
    cria_status status = cria_projector_open(&projector, source, input, chosen->quant, err);
    if (status == CRIA_OK) status = cria_tower_open(&tower, projector.checkpoint, (cria_tower_options){0}, err);
    if (status == CRIA_OK) {
        status = convert_projector(projector.checkpoint, output, chosen->n_threads, err);
    } else if (status != CRIA_ERR_NO_MEMORY) {
        if (status != CRIA_ERR_NOT_FOUND) cli_say("the tower for images is left out: %s", err->message);
        status = CRIA_OK;
    }
    cria_tower_close(&tower);
    cria_projector_close(&projector);
    return status;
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
    if (status == CRIA_OK && !chosen.no_projector) status = convert_tower(&source, input, output, &chosen, err);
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
        "OUT.gguf appears only when it is complete. The tower of a model that sees goes to mmproj-OUT.gguf.\n\n"
        "  cria convert \"$(cria pull HuggingFaceTB/SmolLM2-135M-Instruct)\" smol.gguf --quant Q8_0\n",
    .groups = {&GROUP},
    .run = run,
};
