#include "cli/commands/serve/serve_flags.h"

#include "cli/commands/serve/keys.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/vectors.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"

#include <stdlib.h>

static cria_status parse_list(const char *text, void *field, cria_error *err) {
    cli_texts *items = field;
    size_t old_len = items->len;
    for (cria_str list = cria_str_of(text), item; cli_next_item(&list, &item);)
        if (item.len && !cria_array_push(items, item)) return cria_no_memory(err);
    return items->len > old_len
               ? CRIA_OK
               : cria_fail(err, CRIA_ERR_INVALID, "the value is empty; give one, or leave the flag out");
}

static cria_status parse_key_file(const char *path, void *field, cria_error *err) {
    cli_serve_settings *settings = field;
    return cli_read_key_file(path, &settings->arena, &settings->keys, err);
}

static cria_status parse_port(const char *text, void *field, cria_error *err) {
    int64_t port;
    CRIA_TRY(cli_to_integer(cria_str_of(text), 0, UINT16_MAX, &port, err));
    *(uint32_t *)field = (uint32_t)port;
    return CRIA_OK;
}

static cria_status parse_prefix(const char *text, void *field, cria_error *err) {
    cli_serve_settings *settings = field;
    if (*text && *text != '/') return cria_fail(err, CRIA_ERR_INVALID, "it must begin with a slash");
    cria_str prefix = cria_str_of(text);
    while (cria_str_ends_with(prefix, cria_str_of("/"))) prefix.len--;
    settings->server.api_prefix = cria_arena_strdup(&settings->arena, prefix);
    settings->server.page_path = cria_arena_printf(&settings->arena, "%.*s/", (int)prefix.len, text);
    return settings->server.api_prefix && settings->server.page_path ? CRIA_OK : cria_no_memory(err);
}

static cria_status parse_reasoning(const char *text, void *field, cria_error *err) {
    return parse_reasoning_format(text, field, err);
}

static cria_status parse_thinking(const char *text, void *field, cria_error *err) {
    bool is_on;
    if (cli_parse_switch(text, &is_on, NULL) == CRIA_OK) text = is_on ? "on" : "off";
    size_t index;
    CRIA_TRY(cli_to_choice(text, "template, auto, on, off", &index, err));
    ((cli_serve_settings *)field)->server.thinking = index;
    return CRIA_OK;
}

static cria_status parse_effort(const char *text, void *field, cria_error *err) {
    return cli_parse_text(strcmp(text, "default") == 0 ? NULL : text, field, err);
}

static cria_status parse_keeping(const char *text, void *field, cria_error *err) {
    bool is_on;
    CRIA_TRY(cli_parse_switch(text, &is_on, err));
    ((cli_serve_settings *)field)->earlier_reasoning = is_on ? REASONING_KEPT : REASONING_DROPPED;
    return CRIA_OK;
}

static cria_status parse_dropping(const char *text, void *field, cria_error *err) {
    bool is_on;
    CRIA_TRY(cli_parse_switch(text, &is_on, err));
    return parse_keeping(is_on ? "off" : "on", field, err);
}

#define FIELD(name) offsetof(cli_serve_settings, server.name)
#define OWN_FIELD(name) offsetof(cli_serve_settings, name)

static const cli_flag NETWORK_FLAGS[] = {
    {"--host", "ADDRESS", cli_parse_text, FIELD(host), "LLAMA_ARG_HOST",
     "Where to listen (127.0.0.1). 0.0.0.0 is every interface."},
    {"--port", "N", parse_port, FIELD(port), "LLAMA_ARG_PORT", "The port (8080). 0 takes a free one."},
    {"-a, --alias", "NAMES", cli_parse_text, OWN_FIELD(alias_list), "LLAMA_ARG_ALIAS",
     "The model's names, separated by commas. Replies use the one that sorts first. Default: its own name."},
    {"--tags", "TAGS", cli_parse_text, OWN_FIELD(tag_list), "LLAMA_ARG_TAGS", "Labels for /v1/models to list."},
    {"--api-key", "KEYS", parse_list, OWN_FIELD(keys), "LLAMA_API_KEY",
     "Demand one of these, separated by commas, on all but /health and the page."},
    {"--api-key-file", "FILE", parse_key_file, 0, "LLAMA_ARG_API_KEY_FILE",
     "The same, with one key on each line. # begins a comment."},
    {"--cors-origins", "ORIGINS", parse_list, OWN_FIELD(origins), "LLAMA_ARG_CORS_ORIGINS",
     "Web pages that may call the server, such as https://example.com, localhost on any port, or *. Default: none."},
    {"--cors-credentials", NULL, cli_parse_switch, FIELD(allows_cookies), "LLAMA_ARG_CORS_CREDENTIALS",
     "Let those pages send cookies, as a proxy in front may need."},
    {"--no-cors-credentials", NULL, cli_parse_negation, FIELD(allows_cookies), NULL, "Do not (the default)."},
    {"--allowed-hosts", "NAMES", parse_list, OWN_FIELD(hosts), NULL,
     "Names other than localhost by which a server on loopback may be called, or *."},
    {"--api-prefix", "PATH", parse_prefix, 0, "LLAMA_ARG_API_PREFIX", "Put this before every route."},
    {"--max-waiting", "N", cli_parse_count, FIELD(max_waiting), NULL,
     "Requests that may wait for a turn; more get 429 (256)."},
    {"-to, --timeout", "SECONDS", cli_parse_positive, FIELD(idle_s), "LLAMA_ARG_TIMEOUT",
     "Close a connection whose client is silent or reads nothing for this long (120)."},
    {"--sse-ping-interval", "SECONDS", cli_parse_auto, FIELD(keep_alive_s), "LLAMA_ARG_SSE_PING_INTERVAL",
     "Send a keep-alive when a stream has been silent for this long (5). -1 sends none."},
    {"--ui, --webui", NULL, cli_parse_switch, FIELD(has_page), "LLAMA_ARG_UI", "Serve the chat page (the default)."},
    {"--no-ui, --no-webui", NULL, cli_parse_negation, FIELD(has_page), "LLAMA_ARG_NO_UI", "Do not."},
    {"--metrics", NULL, cli_parse_switch, FIELD(shares_metrics), "LLAMA_ARG_ENDPOINT_METRICS",
     "With several keys, let /metrics show each of them the counts of all."},
    {"--slots", NULL, cli_parse_switch, FIELD(has_slots), "LLAMA_ARG_ENDPOINT_SLOTS", "Serve /slots (the default)."},
    {"--no-slots", NULL, cli_parse_negation, FIELD(has_slots), "LLAMA_ARG_NO_ENDPOINT_SLOTS", "Do not."},
};

const cli_group cli_network_group = {"Server", NETWORK_FLAGS, CRIA_COUNT(NETWORK_FLAGS)};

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

static int compare_names(const void *a, const void *b) {
    return strcmp(((const cria_str *)a)->data, ((const cria_str *)b)->data);
}

/* llama-server sorts them too, so the same command line gives the model the same id. */
static cria_status split_and_sort(const char *list, cria_arena *arena, cli_texts *out, cria_error *err) {
    for (cria_str rest = cria_str_of(list), item; cli_next_item(&rest, &item);) {
        if (item.len == 0) continue;
        const char *name = cria_arena_strdup(arena, item);
        if (!name || !cria_array_push(out, cria_str_of(name))) return cria_no_memory(err);
    }
    if (out->len) qsort(out->data, out->len, sizeof *out->data, compare_names);
    return CRIA_OK;
}

static cria_str_span span_of(cli_texts texts) {
    return (cria_str_span){texts.data, texts.len};
}

static cria_status name_model(cli_serve_settings *settings, const cli_line *line, cria_error *err) {
    server_settings *server = &settings->server;
    CRIA_TRY(split_and_sort(settings->alias_list, &settings->arena, &settings->aliases, err));
    CRIA_TRY(split_and_sort(settings->tag_list, &settings->arena, &settings->tags, err));
    server->aliases = span_of(settings->aliases);
    server->tags = span_of(settings->tags);
    cli_model_choice choice = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    server->model_file = choice.path;
    for (const char *c = choice.path; c && *c; c++)
        if (c[0] == '/' && c[1] && c[1] != '/') server->model_file = c + 1;
    return CRIA_OK;
}

cria_status cli_serve_settings_init(cli_serve_settings *settings, const cli_line *line, cria_error *err) {
    *settings = (cli_serve_settings){0};
    server_settings *server = &settings->server;
    *server = (server_settings){
        .host = "127.0.0.1",
        .port = 8080,
        .api_prefix = "",
        .page_path = "/",
        .idle_s = 120,
        .keep_alive_s = 5,
        .max_waiting = 256,
        .has_page = true,
        .has_slots = true,
        .max_tokens = CRIA_UNLIMITED,
        .reuse_prefix = true,
        .continues_assistant = true,
        .is_verbose = line->verbose,
        .say = cli_say,
        .name_flags = cli_name_flags,
    };
    CRIA_TRY(cli_read(line, &cli_network_group, settings, err));
    if (settings->keys.len == 0) CRIA_TRY(cli_check_no_key_was_meant(err));
    server->keys = span_of(settings->keys);
    server->origins = span_of(settings->origins);
    server->hosts = span_of(settings->hosts);
    CRIA_TRY(name_model(settings, line, err));

    cli_vector_settings vectors;
    CRIA_TRY(cli_read_vector_settings(line, &vectors, err));
    server->has_pooling = vectors.has_pooling;
    server->pooling = vectors.pooling;
    server->norm = vectors.norm;

    CRIA_TRY(cli_chat_settings_init(&settings->chat, line, err));
    server->chat = cli_chat_options(&settings->chat);
    CRIA_TRY(cli_read(line, &cli_reply_group, settings, err));
    CRIA_TRY(parse_variables(settings->chat.template_kwargs, &server->variables, err));
    if (settings->earlier_reasoning == REASONING_BY_TEMPLATE) return CRIA_OK;
    return add_reasoning_variables(settings->earlier_reasoning == REASONING_KEPT, &server->variables, err);
}

void cli_serve_settings_deinit(cli_serve_settings *settings) {
    cria_free(settings->keys.data);
    cria_free(settings->origins.data);
    cria_free(settings->hosts.data);
    cria_free(settings->aliases.data);
    cria_free(settings->tags.data);
    json_decref(settings->server.variables);
    cli_chat_settings_deinit(&settings->chat);
    cria_arena_deinit(&settings->arena);
}
