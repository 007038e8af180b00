#include "cli/commands/serve/serve_flags.h"

#include "base/file.h"
#include "base/system.h"
#include "cli/commands/serve/keys.h"
#include "cli/flags/model_flags.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"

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

static cria_status parse_folder(const char *path, void *field, cria_error *err) {
    if (!cria_path_is_folder(path)) return cria_fail(err, CRIA_ERR_NOT_FOUND, "\"%.200s\" is not a folder", path);
    return cli_parse_text(path, field, err);
}

#define FIELD(name) offsetof(cli_serve_settings, server.name)
#define OWN_FIELD(name) offsetof(cli_serve_settings, name)

static const cli_flag NETWORK_FLAGS[] = {
    {"--host", "ADDRESS", cli_parse_text, FIELD(host), "LLAMA_ARG_HOST",
     "Where to listen (127.0.0.1). 0.0.0.0 is every interface."},
    {"--port", "N", parse_port, FIELD(port), "LLAMA_ARG_PORT", "The port (8080). 0 takes a free one."},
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
    {"--media-path", "FOLDER", parse_folder, FIELD(media_path), NULL,
     "Let requests name the pictures in this folder, with file: URLs. Default: they are refused."},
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

static const cli_flag ROUTER_FLAGS[] = {
    {"--models-dir", "FOLDER", cli_parse_text, OWN_FIELD(models_folder), "LLAMA_ARG_MODELS_DIR",
     "Serve the models in this folder, and not those of 'cria list'."},
    {"--models-preset", "FILE", cli_parse_text, OWN_FIELD(presets_file), "LLAMA_ARG_MODELS_PRESET",
     "An INI file whose sections name models, and whose keys are their flags."},
    {"--models-memory", "MIB", cli_parse_positive, OWN_FIELD(budget_mib), NULL,
     "The memory that loaded models may take together. Default: three quarters of what is free at the start."},
    {"--models-max", "N", cli_parse_count, FIELD(models.max_loaded), "LLAMA_ARG_MODELS_MAX",
     "The most models that are loaded at once (4). 0 is no limit."},
    {"--models-autoload", NULL, cli_parse_switch, FIELD(models.autoloads), "LLAMA_ARG_MODELS_AUTOLOAD",
     "Load a model when a request names it (the default)."},
    {"--no-models-autoload", NULL, cli_parse_negation, FIELD(models.autoloads), "LLAMA_ARG_NO_MODELS_AUTOLOAD",
     "Only on POST /models/load."},
};

const cli_group cli_router_group = {"Many models (if none is named)", ROUTER_FLAGS, CRIA_COUNT(ROUTER_FLAGS)};

static void note_needless(const cli_line *line, bool is_single) {
    for (size_t i = 0; i < line->matches.len; i++) {
        cli_match match = line->matches.data[i];
        if (is_single && strstr(match.flag->names, "-models-"))
            cli_note("%.*s has no effect: a model is named, so it is the only one", CRIA_STR_ARG(match.spelling));
        if (!is_single && strstr(match.flag->names, "--alias"))
            cli_note("%.*s has no effect without a model; a preset can give one aliases", CRIA_STR_ARG(match.spelling));
    }
}

static cria_status read_model_rules(cli_serve_settings *settings, const cli_line *line, cria_error *err) {
    model_rules *rules = &settings->server.models;
    cli_model_choice choice = {0};
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    CRIA_TRY(cli_read(line, &cli_router_group, settings, err));
    rules->is_single = choice.path || choice.hub_name;
    rules->budget.cpu_bytes =
        settings->budget_mib ? (uint64_t)settings->budget_mib << 20 : cria_available_bytes() / 4 * 3;
    note_needless(line, rules->is_single);
    return CRIA_OK;
}

static cria_str_span span_of(cli_texts texts) {
    return (cria_str_span){texts.data, texts.len};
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
        .models = {.autoloads = true, .max_loaded = 4},
        .is_verbose = line->verbose,
        .say = cli_say,
        .name_flags = cli_name_flags,
    };
    CRIA_TRY(cli_read(line, &cli_network_group, settings, err));
    if (settings->keys.len == 0) CRIA_TRY(cli_check_no_key_was_meant(err));
    server->keys = span_of(settings->keys);
    server->origins = span_of(settings->origins);
    server->hosts = span_of(settings->hosts);
    return read_model_rules(settings, line, err);
}

void cli_serve_settings_deinit(cli_serve_settings *settings) {
    cria_free(settings->keys.data);
    cria_free(settings->origins.data);
    cria_free(settings->hosts.data);
    cria_arena_deinit(&settings->arena);
}
