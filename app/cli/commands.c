#include "cli/commands.h"

// clang-format off
const cli_command *const CLI_COMMANDS[] = {
    &cli_run_command,
    &cli_serve_command,
    &cli_embed_command,
    &cli_list_command,
    &cli_pull_command,
    &cli_rm_command,
    &cli_convert_command,
    &cli_tune_command,
    &cli_inspect_command,
    &cli_bench_command,
    &cli_perplexity_command,
    &cli_tokenize_command,
    &cli_logits_command,
    NULL,
};
// clang-format on

const char CLI_INTRODUCTION[] =
    "cria runs language models on this machine. A model is a GGUF file, a Hugging Face folder, a name from\n"
    "'cria list', or a name on the Hugging Face hub, which is downloaded once. To start a chat:\n\n"
    "  cria run ibm-granite/granite-4.0-350m:Q8_0\n";
