#include "cli/commands/serve/reply_flags.h"

#include "cli/flags/vectors.h"

static cria_status parse_reasoning(const char *text, void *field, cria_error *err) {
    return parse_reasoning_format(text, field, err);
}

static cria_status parse_thinking(const char *text, void *field, cria_error *err) {
    bool is_on;
    if (cli_parse_switch(text, &is_on, NULL) == CRIA_OK) text = is_on ? "on" : "off";
    size_t index;
    CRIA_TRY(cli_to_choice(text, "template, auto, on, off", &index, err));
    ((cli_reply_settings *)field)->model.thinking = index;
    return CRIA_OK;
}

static cria_status parse_effort(const char *text, void *field, cria_error *err) {
    return cli_parse_text(strcmp(text, "default") == 0 ? NULL : text, field, err);
}

static cria_status parse_keeping(const char *text, void *field, cria_error *err) {
    bool is_on;
    CRIA_TRY(cli_parse_switch(text, &is_on, err));
    ((cli_reply_settings *)field)->earlier_reasoning = is_on ? REASONING_KEPT : REASONING_DROPPED;
    return CRIA_OK;
}

static cria_status parse_dropping(const char *text, void *field, cria_error *err) {
    bool is_on;
    CRIA_TRY(cli_parse_switch(text, &is_on, err));
    return parse_keeping(is_on ? "off" : "on", field, err);
}

#define FIELD(name) offsetof(cli_reply_settings, model.name)

static const cli_flag REPLY_FLAGS[] = {
    {"-n, --predict, --n-predict", "N", cli_parse_limit, FIELD(max_tokens), "LLAMA_ARG_N_PREDICT",
     "The most tokens in a reply whose request sets no limit. Default: until the context is full."},
    {"--reasoning-format", "FORMAT", parse_reasoning, FIELD(chat.reasoning_format), "LLAMA_ARG_THINK",
     "deepseek or auto (the default) gives reasoning a field of its own; none leaves it in the content."},
    {"-rea, --reasoning", "MODE", parse_thinking, 0, "LLAMA_ARG_REASONING",
     "template (the default) leaves it to that; on; off; or auto, which is on unless --chat-template-kwargs says no."},
    {"--reasoning-effort", "LEVEL", parse_effort, FIELD(reasoning_effort), "LLAMA_ARG_REASONING_EFFORT",
     "For templates that take one, such as low or high."},
    {"--reasoning-preserve", NULL, parse_keeping, 0, "LLAMA_ARG_REASONING_PRESERVE",
     "Ask the template to keep the reasoning of earlier turns."},
    {"--no-reasoning-preserve", NULL, parse_dropping, 0, NULL, "Or to drop it. Default: its own choice."},
    {"--prefill-assistant", NULL, cli_parse_switch, FIELD(continues_assistant), "LLAMA_ARG_PREFILL_ASSISTANT",
     "Continue a final assistant message (the default)."},
    {"--no-prefill-assistant", NULL, cli_parse_negation, FIELD(continues_assistant), "LLAMA_ARG_NO_PREFILL_ASSISTANT",
     "Answer it instead."},
    {"--cache-prompt", NULL, cli_parse_switch, FIELD(reuse_prefix), "LLAMA_ARG_CACHE_PROMPT",
     "Reuse cached prefixes (the default)."},
    {"--no-cache-prompt", NULL, cli_parse_negation, FIELD(reuse_prefix), "LLAMA_ARG_NO_CACHE_PROMPT", "Do not."},
    {"--spm-infill", NULL, cli_parse_switch, FIELD(suffix_first), NULL,
     "In /infill, put the suffix before the prefix."},
};

const cli_group cli_reply_group = {"Replies (a request can override these, and the sampling flags)", REPLY_FLAGS,
                                   CRIA_COUNT(REPLY_FLAGS)};

static cria_status parse_variables(const char *text, json_t **out, cria_error *err) {
    cria_status status = text ? cria_json_parse(cria_str_of(text), out, err) : CRIA_OK;
    if (*out && !json_is_object(*out)) status = cria_fail(err, CRIA_ERR_INVALID, "it must be a JSON object");
    if (status != CRIA_OK) cria_error_prefix(err, "--chat-template-kwargs");
    return status;
}

/* Each family of templates has its own name for it. */
static cria_status add_reasoning_variables(bool keeps, json_t **variables, cria_error *err) {
    json_t *names = json_pack("{s:b, s:b, s:b, s:b}", "preserve_thinking", keeps, "clear_thinking", !keeps,
                              "truncate_history_thinking", !keeps, "drop_thinking", !keeps);
    if (!*variables) *variables = json_object();
    return json_object_update_missing_new(*variables, names) == 0 ? CRIA_OK : cria_no_memory(err);
}

cria_status cli_reply_settings_init(cli_reply_settings *settings, const cli_line *line, cria_error *err) {
    *settings = (cli_reply_settings){0};
    model_settings *model = &settings->model;
    *model = (model_settings){.max_tokens = CRIA_UNLIMITED, .reuse_prefix = true, .continues_assistant = true};
    if (line->listed) model->modelfile = line->listed->modelfile;
    cli_vector_settings vectors;
    CRIA_TRY(cli_read_vector_settings(line, &vectors, err));
    model->has_pooling = vectors.has_pooling;
    model->pooling = vectors.pooling;
    model->norm = vectors.norm;

    CRIA_TRY(cli_chat_settings_init(&settings->chat, line, err));
    model->chat = cli_chat_options(&settings->chat);
    CRIA_TRY(cli_read(line, &cli_reply_group, settings, err));
    CRIA_TRY(parse_variables(settings->chat.template_kwargs, &model->variables, err));
    if (settings->earlier_reasoning == REASONING_BY_TEMPLATE) return CRIA_OK;
    return add_reasoning_variables(settings->earlier_reasoning == REASONING_KEPT, &model->variables, err);
}

void cli_reply_settings_deinit(cli_reply_settings *settings) {
    json_decref(settings->model.variables);
    cli_chat_settings_deinit(&settings->chat);
}
