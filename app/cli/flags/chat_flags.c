#include "cli/flags/chat_flags.h"

#include "base/file.h"
#include "cli/input.h"

static cria_status parse_source(const char *text, void *field, cria_error *err) {
    cria_buffer *source = field;
    if (!*text) return cria_fail(err, CRIA_ERR_INVALID, "the value is empty; give one, or leave the flag out");
    cria_buffer_truncate(source, 0);
    cria_buffer_append(source, cria_str_of(text));
    return source->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status parse_source_file(const char *path, void *field, cria_error *err) {
    cria_buffer *source = field;
    cria_buffer_truncate(source, 0);
    CRIA_TRY(cria_file_read_text(path, CLI_MAX_INPUT_BYTES, source, err));
    return source->len ? CRIA_OK : cria_fail(err, CRIA_ERR_INVALID, "%s is empty", path);
}

/* llama.cpp also takes other names of built-in templates, which as Jinja would print themselves. */
static cria_status parse_template(const char *text, void *field, cria_error *err) {
    if (strchr(text, '{') || strcmp(text, "chatml") == 0) return parse_source(text, field, err);
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "\"%.200s\" is not Jinja; give a template, or --chat-template-file",
                     text);
}

#define FIELD(name) offsetof(cli_chat_settings, name)

static const cli_flag FLAGS[] = {
    {"--grammar", "GBNF", parse_source, FIELD(gbnf), NULL, "Hold the reply to a grammar."},
    {"--grammar-file", "FILE", parse_source_file, FIELD(gbnf), NULL, "The same, from a file."},
    {"-j, --json-schema", "SCHEMA", parse_source, FIELD(schema), NULL,
     "Hold the reply to a JSON Schema. The model does not see it, so ask for JSON in the prompt too."},
    {"-jf, --json-schema-file", "FILE", parse_source_file, FIELD(schema), NULL, "The same, from a file."},
    {"--reasoning-budget", "N", cli_parse_limit, FIELD(reasoning_budget), "LLAMA_ARG_THINK_BUDGET",
     "The most tokens of thinking; 0 turns it off. Default: no limit."},
    {"--chat-template", "JINJA", parse_template, FIELD(chat_template), "LLAMA_ARG_CHAT_TEMPLATE",
     "Replaces the model's own. It may also be the word chatml."},
    {"--chat-template-file", "FILE", parse_source_file, FIELD(chat_template), "LLAMA_ARG_CHAT_TEMPLATE_FILE",
     "The same, from a file."},
    {"--chat-template-kwargs", "JSON", cli_parse_text, FIELD(template_kwargs), "LLAMA_ARG_CHAT_TEMPLATE_KWARGS",
     "Variables for the template, such as {\"reasoning_effort\": \"low\"}."},

    {"--jinja, --no-jinja", NULL, cli_ignore, 0, "LLAMA_ARG_JINJA", "the model's Jinja template is always used"},
};

const cli_group cli_chat_group = {"Templates and grammars", FLAGS, CRIA_COUNT(FLAGS)};

cria_status cli_chat_settings_init(cli_chat_settings *settings, const cli_line *line, cria_error *err) {
    *settings = (cli_chat_settings){.reasoning_budget = CRIA_UNLIMITED};
    CRIA_TRY(cli_read(line, &cli_chat_group, settings, err));
    if (settings->gbnf.len && settings->schema.len)
        return cria_fail(err, CRIA_ERR_INVALID, "--grammar and --json-schema exclude each other; give only one");
    return CRIA_OK;
}

void cli_chat_settings_deinit(cli_chat_settings *settings) {
    cria_buffer_deinit(&settings->chat_template);
    cria_buffer_deinit(&settings->gbnf);
    cria_buffer_deinit(&settings->schema);
}

cria_chat_options cli_chat_options(const cli_chat_settings *settings) {
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.template_kwargs = cria_str_of(settings->template_kwargs);
    options.response_gbnf = cria_buffer_view(&settings->gbnf);
    options.response_schema = cria_buffer_view(&settings->schema);
    options.reasoning_budget = settings->reasoning_budget;
    return options;
}

cria_status cli_compile_grammar(const cli_chat_settings *settings, const cria_model *model, cria_grammar **out,
                                cria_error *err) {
    *out = NULL;
    if (settings->gbnf.len) return cria_grammar_from_gbnf(model, cria_buffer_view(&settings->gbnf), out, err);
    if (settings->schema.len) return cria_grammar_from_schema(model, cria_buffer_view(&settings->schema), out, err);
    return CRIA_OK;
}
