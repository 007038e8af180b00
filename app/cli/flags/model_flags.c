#include "cli/flags/model_flags.h"

#include "base/file.h"
#include "cli/flags/named_model.h"
#include "cli/terminal.h"
#include "cli/tuned_files.h"
#include "format/mix.h"
#include "hub/keeping.h"
#include "hub/projector.h"
#include "load/assist.h"
#include "tune/tune.h"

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
static const char *shipped_projector(cli_model_choice choice, const cria_hub_model *found) {
    if (!choice.overriding || !takes_images(choice.overriding)) return NULL;
    if (choice.hub_name) return found->projector[0] ? found->projector : NULL;
    const cria_listed_model *listed = choice.overriding->listed;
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
    bool is_by_name = choice.path == found.path || (choice.overriding && choice.overriding->listed);
    if (options.quant && is_by_name && !options.measure_only)
        CRIA_TRY(cria_hub_keep_quantised(choice.path, options.quant, options.n_threads, options.progress, err));
    cria_status status =
        cria_load_with_shipped_projector(choice.path, shipped_projector(choice, &found), options, out, err);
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

static cria_status load_named(const cli_line *line, cria_model_options options, cria_model **out, cria_error *err) {
    cli_model_choice choice = {.overriding = line};
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    return cli_load_choice(choice, options, out, err);
}

cria_status cli_load_vocabulary(const cli_line *line, cria_model **out, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = true;
    return load_named(line, options, out, err);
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

/* ---- Drafting ---- */

typedef struct {
    cria_engine_options options;
    const char *hub_name;
} draft_settings;

#define DRAFT_FIELD(name) offsetof(draft_settings, options.name)

static const cli_flag DRAFT_FLAGS[] = {
    {"--spec-type", "TYPES", cli_parse_text, DRAFT_FIELD(spec_type), "LLAMA_ARG_SPEC_TYPE",
     "Such as none, ngram or ngram,draft-mtp. Default: n-grams, and a drafter that is named, shipped or tuned."},
    {"-md, --spec-draft-model, --model-draft", "PATH", cli_parse_text, DRAFT_FIELD(draft_path),
     "LLAMA_ARG_SPEC_DRAFT_MODEL", "A small model with the same vocabulary, or a drafter trained for this model."},
    {"-hfd, -hfrd, --spec-draft-hf, --hf-repo-draft", "OWNER/REPO[:QUANT]", cli_parse_text,
     offsetof(draft_settings, hub_name), "LLAMA_ARG_SPEC_DRAFT_HF_REPO", "The same, from the hub."},
    {"--spec-draft-quant", "TYPE", cli_parse_text, DRAFT_FIELD(draft_quant), NULL,
     "For a drafter stored as floats: a type as for --quant, or none. Default: Q8_0."},
    {"--spec-draft-n-max, --draft-max, --draft", "N", cli_parse_limit, DRAFT_FIELD(n_draft_max),
     "LLAMA_ARG_SPEC_DRAFT_N_MAX", "The longest draft. Below it, the length follows the measured gain."},
    {"--spec-draft-n-min, --draft-min", "N", cli_parse_count, DRAFT_FIELD(n_draft_min), "LLAMA_ARG_SPEC_DRAFT_N_MIN",
     "The shortest. Equal to the longest, it fixes the length, and -md then drafts alone."},

    {"--spec-draft-p-min, --draft-p-min", "X", cli_ignore, 0, "LLAMA_ARG_SPEC_DRAFT_P_MIN",
     "a draft's length follows the measured gain"},
    {"--spec-draft-p-split, --draft-p-split", "X", cli_ignore, 0, NULL, "drafts do not branch"},
    {"-ngld, --spec-draft-ngl, --gpu-layers-draft, --n-gpu-layers-draft, -td, --threads-draft, -ctkd, "
     "--cache-type-k-draft, -ctvd, --cache-type-v-draft",
     "VALUE", cli_ignore, 0, NULL, "cria sets the drafter up to match the model"},
    {"--spec-default", NULL, cli_ignore, 0, NULL, "drafting is on by default"},
    {"--spec-ngram-simple-size-n, --spec-ngram-simple-size-m, --spec-ngram-simple-min-hits, --spec-ngram-map-k-size-n, "
     "--spec-ngram-map-k-size-m, --spec-ngram-map-k-min-hits, --spec-ngram-map-k4v-size-n, "
     "--spec-ngram-map-k4v-size-m, --spec-ngram-map-k4v-min-hits, --spec-ngram-mod-n-match, --spec-ngram-mod-n-min, "
     "--spec-ngram-mod-n-max",
     "N", cli_ignore, 0, NULL, "cria has one n-gram drafter, which needs no tuning"},
};

const cli_group cli_draft_group = {"Drafting (it changes the speed, never the text)", DRAFT_FLAGS,
                                   CRIA_COUNT(DRAFT_FLAGS)};

/* Another repository's model may itself be meant as the drafter, although it has one beside it. */
static bool wants_drafter_beside_model(const char *name, const char *targets_name, const char *spec_type) {
    if (spec_type && strstr(spec_type, "draft-")) return !strstr(spec_type, "draft-simple");
    size_t len = strcspn(name, ":");
    return targets_name && strcspn(targets_name, ":") == len && strncmp(name, targets_name, len) == 0;
}

static bool generates(const cli_command *command) {
    for (size_t i = 0; i < CLI_MAX_GROUPS; i++)
        if (command->groups[i] == &cli_draft_group) return true;
    return false;
}

/* Afterwards the options may borrow from `found`. */
static cria_status read_drafting(const cli_line *line, cria_engine_options *options, cria_hub_model *found,
                                 cria_error *err) {
    draft_settings settings = {.options = *options};
    CRIA_TRY(cli_read(line, &cli_draft_group, &settings, err));
    *options = settings.options;
    if (!generates(line->command)) options->spec_type = "none";
    if (!settings.hub_name)
        return options->draft_path ? cli_find_path(&options->draft_path, &options->draft_quant, found, err) : CRIA_OK;
    if (options->draft_path) return cria_fail(err, CRIA_ERR_INVALID, "-md and -hfd both name a drafter; give only one");
    cli_model_choice target = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &target, err));
    cria_hub_options fetching = {.wants_drafter =
                                     wants_drafter_beside_model(settings.hub_name, target.hub_name, options->spec_type),
                                 .progress = cli_progress()};
    CRIA_TRY(cria_hub_fetch(settings.hub_name, fetching, found, err));
    options->draft_path = found->path;
    if (!options->draft_quant && found->quant[0]) options->draft_quant = found->quant;
    return CRIA_OK;
}

/* Likewise, if the flags left the choice open. The model runs without it, so only an interruption is a failure. */
static cria_status add_shipped_drafter(const cli_line *line, cria_engine_options *options, cria_hub_model *found,
                                       cria_error *err) {
    cli_model_choice target = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &target, err));
    if (options->spec_type || options->draft_path || options->n_draft_max == 0) return CRIA_OK;
    if (line->listed) options->default_draft_path = line->listed->drafter;
    if (!target.hub_name) return CRIA_OK;
    cria_status status = cria_hub_fetch_shipped_drafter(target.hub_name, cli_progress(), found, err);
    cli_progress_end();
    if (status == CRIA_ERR_CANCELLED) return status;
    if (status != CRIA_OK)
        cli_note("a drafter is left out: %s", err->message);
    else if (found->path[0])
        options->default_draft_path = found->path;
    return CRIA_OK;
}

/* The flags left the choice open, and so far there is none to choose. */
static bool lacks_drafter(const cria_model *model, const cria_engine_options *options) {
    return !options->spec_type && !options->draft_path && !options->default_draft_path && options->n_draft_max > 0 &&
           !cria_model_has_mtp_head(model);
}

/* Afterwards the options may borrow from `found`. The drafter that `cria tune` made is the last choice, unless its type
 * was asked for. */
static cria_status add_tuned_drafter(const cria_model *model, cria_engine_options *options, cli_tuned_files *found,
                                     cria_error *err) {
    bool is_asked_for = options->spec_type && strstr(options->spec_type, "draft-tuned");
    if (options->draft_path || !(is_asked_for || lacks_drafter(model, options))) return CRIA_OK;
    if (cli_find_tuned_files(model, found, NULL) == CRIA_OK && cria_path_exists(found->drafter.text))
        *(is_asked_for ? &options->draft_path : &options->default_draft_path) = found->drafter.text;
    else if (is_asked_for)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "this model has no tuned drafter; 'cria tune' makes one");
    return CRIA_OK;
}

/* ---- Running ---- */

static cria_status open_or_measure(cli_runtime *runtime, const cli_line *line, const cria_engine_options *options,
                                   cria_str chat_template, cli_measurer measurer, cria_error *err) {
    *runtime = (cli_runtime){0};
    cria_engine_options engine_options = *options;
    cria_hub_model drafter;
    CRIA_TRY(read_drafting(line, &engine_options, &drafter, err));
    cria_model_options model_options;
    cria_model_options_init(&model_options, sizeof model_options);
    model_options.n_threads = options->n_threads;
    model_options.chat_template = chat_template;
    model_options.engine = &engine_options;
    cli_devices devices = {0};
    CRIA_TRY(cli_read(line, &cli_device_group, &devices, err));
    CRIA_TRY(cli_place(&devices, &model_options, err));
    model_options.measure_only = measurer.measure != NULL;
    if (measurer.measure && model_options.n_gpu_layers == CRIA_WHAT_FITS) model_options.n_gpu_layers = CRIA_UNLIMITED;
    CRIA_TRY(load_named(line, model_options, &runtime->model, err));
    cli_tuned_files tuned;
    if (cria_model_describe(runtime->model)->generates) {
        CRIA_TRY(add_shipped_drafter(line, &engine_options, &drafter, err));
        CRIA_TRY(add_tuned_drafter(runtime->model, &engine_options, &tuned, err));
    }
    runtime->lacks_drafter = lacks_drafter(runtime->model, &engine_options);
    if (measurer.measure) return measurer.measure(measurer.context, runtime->model, engine_options, err);
    return cria_engine_create(runtime->model, &engine_options, &runtime->engine, err);
}

cria_status cli_runtime_open(cli_runtime *runtime, const cli_line *line, const cria_engine_options *options,
                             cria_str chat_template, cria_error *err) {
    return open_or_measure(runtime, line, options, chat_template, (cli_measurer){0}, err);
}

cria_status cli_runtime_measure(const cli_line *line, const cria_engine_options *options, cria_str chat_template,
                                cli_measurer measurer, cria_error *err) {
    cli_runtime runtime;
    cria_status status = open_or_measure(&runtime, line, options, chat_template, measurer, err);
    cli_runtime_close(&runtime);
    return status;
}

cria_status cli_runtime_assist(const cli_line *line, cria_error *err) {
    cli_model_choice choice = {.overriding = line};
    cria_engine_options options;
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    CRIA_TRY(cli_read_engine_options(line, 1, &options, err));
    return cli_assist_choice(choice, options.n_threads, err);
}

void cli_runtime_close(cli_runtime *runtime) {
    cria_engine_destroy(runtime->engine);
    cria_model_destroy(runtime->model);
    *runtime = (cli_runtime){0};
}

cria_status cli_finish_request(cria_request *request, const char *what, cria_error *err) {
    const cria_event *event;
    cria_status status;
    do {
        cria_request_stats stats;
        cria_request_read_stats(request, &stats, sizeof stats);
        if (what) cli_progress_show(what, stats.n_processed, stats.n_prompt, CLI_TOKENS);
    } while ((status = cria_request_poll(request, -1, &event, err)) == CRIA_OK);
    if (what) cli_progress_end();
    return status == CRIA_DONE ? CRIA_OK : status;
}
