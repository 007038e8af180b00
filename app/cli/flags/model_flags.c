#include "cli/flags/model_flags.h"

#include "base/file.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "format/mix.h"
#include "hub/keeping.h"
#include "hub/projector.h"
#include "load/assist.h"

#include <stdlib.h>

/* ---- The model ---- */

static cria_status parse_path(const char *text, void *field, CRIA_UNUSED cria_error *err) {
    cli_model_choice *choice = field;
    choice->path = text;
    choice->hub_name = NULL;
    return CRIA_OK;
}

static cria_status parse_hub_name(const char *text, void *field, CRIA_UNUSED cria_error *err) {
    cli_model_choice *choice = field;
    choice->path = NULL;
    choice->hub_name = text;
    return CRIA_OK;
}

static cria_status parse_quant(const char *text, void *field, cria_error *err) {
    *(const char **)field = text;
    return cria_mix_check(text, err);
}

static cria_status parse_seeing(const char *text, void *field, cria_error *err) {
    bool sees;
    CRIA_TRY(cli_parse_switch(text, &sees, err));
    *(bool *)field = !sees;
    return CRIA_OK;
}

static cria_status parse_offline(const char *text, CRIA_UNUSED void *field, cria_error *err) {
    bool offline;
    CRIA_TRY(cli_parse_switch(text, &offline, err));
    return !offline || setenv("HF_HUB_OFFLINE", "1", true) == 0 ? CRIA_OK : cria_no_memory(err);
}

static cria_status parse_hub_token(const char *text, CRIA_UNUSED void *field, cria_error *err) {
    return setenv("HF_TOKEN", text, true) == 0 ? CRIA_OK : cria_no_memory(err);
}

static const cli_flag MODEL_FLAGS[] = {
    {"-m, --model", "PATH", parse_path, 0, "LLAMA_ARG_MODEL",
     "A GGUF file, a Hugging Face folder, or a name from 'cria list'."},
    {"-hf, -hfr, --hf-repo", "OWNER/REPO[:QUANT]", parse_hub_name, 0, "LLAMA_ARG_HF_REPO",
     "A model on the Hugging Face hub, downloaded once. QUANT picks a GGUF file, or acts as --quant."},
    {"-hff, --hf-file", "FILE", cli_parse_text, offsetof(cli_model_choice, hub_file), "LLAMA_ARG_HF_FILE",
     "The GGUF file of that repository, in place of QUANT."},
    {"--quant", "TYPE", parse_quant, offsetof(cli_model_choice, quant), NULL,
     "Quantise while loading. Q8_0 is close to the original; Q4_K_M and Q4_0 are smaller and faster."},
    {"-mm, --mmproj", "FILE", cli_parse_text, offsetof(cli_model_choice, projector), "LLAMA_ARG_MMPROJ",
     "The projector with which a GGUF model sees images. Default: that of -hf, or of a name in 'cria list'."},
    {"--no-mmproj, --no-mmproj-auto", NULL, cli_parse_switch, offsetof(cli_model_choice, no_projector), NULL,
     "Leave the image tower out, and read only text."},
    {"--mmproj-auto", NULL, parse_seeing, offsetof(cli_model_choice, no_projector), "LLAMA_ARG_MMPROJ_AUTO",
     "Undo --no-mmproj."},
    {"--image-min-tokens", "N", cli_parse_auto, offsetof(cli_model_choice, image_min_tokens),
     "LLAMA_ARG_IMAGE_MIN_TOKENS", "The fewest tokens for an image, where they can vary. Default: the model's own."},
    {"--image-max-tokens", "N", cli_parse_auto, offsetof(cli_model_choice, image_max_tokens),
     "LLAMA_ARG_IMAGE_MAX_TOKENS", "And the most. Fewer are faster, and more show smaller print."},
    {"--offline", NULL, parse_offline, 0, "LLAMA_ARG_OFFLINE", "Use only what has been downloaded."},
    {"-hft, --hf-token", "TOKEN", parse_hub_token, 0, NULL, "For private and gated models. Default: HF_TOKEN."},

    {"-mu, --model-url", "URL", cli_refuse, 0, "LLAMA_ARG_MODEL_URL", "download the file and give it to -m"},
    {"--no-mmap, --mmap, --mlock", NULL, cli_ignore, 0, NULL, "cria decides how to hold each tensor"},
};

const cli_group cli_model_group = {"Model", MODEL_FLAGS, CRIA_COUNT(MODEL_FLAGS)};

/* Sets the path, which may then borrow from `found`, as may the type. */
static cria_status find_files(cli_model_choice *choice, cria_hub_options options, cria_hub_model *found,
                              cria_error *err) {
    if (!choice->path && !choice->hub_name)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "no model was named; give -m PATH, a name from 'cria list', or -hf "
                         "ibm-granite/granite-4.0-350m for example");
    if (choice->hub_file && !choice->hub_name) cli_note("-hff has no effect without -hf");
    if (!choice->hub_name) return cli_find_path(&choice->path, &choice->quant, found, err);
    options.file = choice->hub_file;
    options.progress = cli_progress();
    CRIA_TRY(cria_hub_fetch(choice->hub_name, options, found, err));
    choice->path = found->path;
    if (!choice->quant && found->quant[0]) choice->quant = found->quant;
    return CRIA_OK;
}

static bool takes_images(const cli_line *line) {
    return line && (cli_line_offers(line, "--image") || cli_line_offers(line, "--media-path"));
}

/* The one that came with the model, or NULL. */
static const char *shipped_projector(cli_model_choice choice, const cria_hub_model *found,
                                     const cria_listed_model *listed) {
    if (choice.hub_name) return found->projector[0] ? found->projector : NULL;
    return listed && strcmp(listed->path, choice.path) == 0 ? listed->projector : NULL;
}

static cria_status find_and_load(cli_model_choice choice, cria_model_options options, cria_model **out,
                                 cria_error *err) {
    if (options.vocab_only && choice.quant) cli_note("--quant has no effect: no weights are read");
    cria_hub_model found;
    cria_hub_options fetching = {.vocab_only = options.vocab_only, .overrides = options.overrides};
    fetching.wants_projector = takes_images(choice.overriding) && !choice.projector && !choice.no_projector;
    CRIA_TRY(find_files(&choice, fetching, &found, err));
    options.progress = cli_progress();
    options.quant = options.vocab_only ? NULL : choice.quant;
    const cria_listed_model *listed = choice.overriding ? choice.overriding->listed : NULL;
    bool is_by_name = choice.path == found.path || listed;
    if (options.quant && is_by_name && !options.measure_only)
        CRIA_TRY(cria_hub_keep_quantised(choice.path, options.quant, options.n_threads, options.progress, err));
    const char *projector = takes_images(choice.overriding) ? shipped_projector(choice, &found, listed) : NULL;
    cria_status status = cria_load_with_shipped_projector(choice.path, projector, options, out, err);
    cli_progress_end();
    return status;
}

cria_status cli_load_choice(cli_model_choice choice, cria_model_options options, cria_model **out, cria_error *err) {
    *out = NULL;
    cli_overrides overrides = {0};
    cli_adapters adapters = {0};
    cria_status status =
        choice.overriding ? cli_read(choice.overriding, &cli_override_group, &overrides, err) : CRIA_OK;
    options.overrides = (cria_str_span){overrides.texts.data, overrides.texts.len};
    if (status == CRIA_OK) status = cli_read_adapters(choice.overriding, &adapters, &options.adapters, err);
    options.projector_path = choice.no_projector ? NULL : choice.projector;
    options.no_projector = choice.no_projector;
    options.image_min_tokens = choice.image_min_tokens;
    options.image_max_tokens = choice.image_max_tokens;
    if (status == CRIA_OK) status = find_and_load(choice, options, out, err);
    cli_adapters_deinit(&adapters);
    cli_overrides_deinit(&overrides);
    return status;
}

cria_status cli_assist_choice(cli_model_choice choice, uint32_t n_threads, cria_error *err) {
    cria_hub_model found;
    CRIA_TRY(find_files(&choice, (cria_hub_options){.takes_any = true}, &found, err)); /* Rank 0 judges it. */
    cli_adapters adapters = {0};
    cria_adapter_span list;
    cria_status status = cli_read_adapters(choice.overriding, &adapters, &list, err);
    if (status == CRIA_OK) status = cria_model_assist(choice.path, choice.quant, list, n_threads, err);
    cli_adapters_deinit(&adapters);
    return status;
}

cria_status cli_load_named(const cli_line *line, cria_model_options options, cria_model **out, cria_error *err) {
    cli_model_choice choice = {.overriding = line};
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    return cli_load_choice(choice, options, out, err);
}

cria_status cli_load_vocabulary(const cli_line *line, cria_model **out, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = true;
    return cli_load_named(line, options, out, err);
}

/* ---- The engine ---- */

#define FIELD(name) offsetof(cria_engine_options, name)

static const cli_flag ENGINE_FLAGS[] = {
    {"-c, --ctx-size", "N", cli_parse_count, FIELD(n_ctx), "LLAMA_ARG_CTX_SIZE",
     "Tokens of context, over all sequences. Default: the model's own, or what memory allows."},
    {"-t, --threads", "N", cli_parse_auto, FIELD(n_threads), "LLAMA_ARG_THREADS",
     "Default: one per physical core, but for very slow ones."},
    {"-ub, --ubatch-size", "N", cli_parse_positive, FIELD(n_ubatch), "LLAMA_ARG_UBATCH",
     "The most tokens in one step. It changes speed and memory, never a result."},
    {"-np, --parallel", "N", cli_parse_auto, FIELD(n_sequences), "LLAMA_ARG_N_PARALLEL",
     "Sequences that run at once. Each gets an equal share of the context."},
    {"-kvu, --kv-unified", NULL, cli_parse_switch, FIELD(kv_unified), "LLAMA_ARG_KV_UNIFIED",
     "Let each of those use the whole context."},
    {"-no-kvu, --no-kv-unified", NULL, cli_parse_negation, FIELD(kv_unified), "LLAMA_ARG_NO_KV_UNIFIED",
     "Undo --kv-unified."},
    {"-ctk, --cache-type-k", "TYPE", cli_parse_text, FIELD(cache_type_k), "LLAMA_ARG_CACHE_TYPE_K",
     "How the cache holds keys: i16 (the default; f16 on a GPU), f16, bf16, f32, q8_0 or q4_0."},
    {"-ctv, --cache-type-v", "TYPE", cli_parse_text, FIELD(cache_type_v), "LLAMA_ARG_CACHE_TYPE_V", "And values."},
    {"-ctxcp, --ctx-checkpoints, --swa-checkpoints", "N", cli_parse_count, FIELD(n_checkpoints),
     "LLAMA_ARG_CTX_CHECKPOINTS", "Saved states that let a recurrent model reuse a prompt's start."},

    {"-b, --batch-size", "N", cli_ignore, 0, "LLAMA_ARG_BATCH", "-ub alone sets the size of a step"},
    {"-tb, --threads-batch", "N", cli_ignore, 0, NULL, "-t sets the threads for prompts too"},
    {"-fa, --flash-attn", "MODE", cli_ignore, 0, "LLAMA_ARG_FLASH_ATTN", "attention is always tiled"},
    {"--no-warmup", NULL, cli_ignore, 0, NULL, "cria needs no warm-up"},
};

const cli_group cli_engine_group = {"Engine", ENGINE_FLAGS, CRIA_COUNT(ENGINE_FLAGS)};

cria_status cli_read_engine_options(const cli_line *line, uint32_t n_sequences, cria_engine_options *out,
                                    cria_error *err) {
    cria_engine_options_init(out, sizeof *out);
    out->n_sequences = 0;
    out->kv_unified = false;
    CRIA_TRY(cli_read(line, &cli_engine_group, out, err));
    CRIA_TRY(cli_read_disk_options(line, out, err));
    if (out->n_sequences == 0) {
        out->n_sequences = n_sequences;
        out->kv_unified = true;
    }
    return CRIA_OK;
}
