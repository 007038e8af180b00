#include "server/settings.h"

#include "base/file.h"
#include "base/json.h"

enum { MAX_KEY_FILE_BYTES = 1 << 20 };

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
    server_settings *settings = field;
    cria_buffer file = {0};
    cria_status status = cria_file_read_text(path, MAX_KEY_FILE_BYTES, &file, err);
    char *lines = cria_arena_strdup(&settings->arena, cria_buffer_view(&file));
    cria_buffer_deinit(&file);
    CRIA_TRY(status);
    if (!lines) return cria_no_memory(err);
    size_t old_len = settings->keys.len;
    for (char *key; (key = strsep(&lines, "\n"));) {
        key += strspn(key, " \t");
        if (*key && *key != '#') CRIA_TRY(parse_list(key, &settings->keys, err));
    }
    return settings->keys.len > old_len
               ? CRIA_OK
               : cria_fail(err, CRIA_ERR_INVALID, "%s holds no key; put one on each line", path);
}

static cria_status parse_port(const char *text, void *field, cria_error *err) {
    int64_t port;
    CRIA_TRY(cli_to_integer(cria_str_of(text), 0, UINT16_MAX, &port, err));
    *(uint32_t *)field = (uint32_t)port;
    return CRIA_OK;
}

static cria_status parse_prefix(const char *text, void *field, cria_error *err) {
    server_settings *settings = field;
    if (*text && *text != '/') return cria_fail(err, CRIA_ERR_INVALID, "it must begin with a slash");
    cria_str prefix = cria_str_of(text);
    while (cria_str_ends_with(prefix, cria_str_of("/"))) prefix.len--;
    settings->api_prefix = cria_arena_strdup(&settings->arena, prefix);
    settings->page_path = cria_arena_printf(&settings->arena, "%.*s/", (int)prefix.len, text);
    return settings->api_prefix && settings->page_path ? CRIA_OK : cria_no_memory(err);
}

cria_status server_parse_reasoning_format(const char *text, void *field, cria_error *err) {
    size_t index;
    CRIA_TRY(cli_to_choice(text, "none, deepseek-legacy, deepseek, auto", &index, err));
    *(cria_reasoning_format *)field = index < 2 ? CRIA_REASONING_INLINE : CRIA_REASONING_SEPARATE;
    return CRIA_OK;
}

static cria_status parse_thinking(const char *text, void *field, cria_error *err) {
    size_t index;
    CRIA_TRY(cli_to_choice(text, "auto, on, off", &index, err));
    ((server_settings *)field)->thinking = index;
    return CRIA_OK;
}

#define FIELD(name) offsetof(server_settings, name)

static const cli_flag NETWORK_FLAGS[] = {
    {"--host", "ADDRESS", cli_parse_text, FIELD(host), "LLAMA_ARG_HOST",
     "Where to listen (127.0.0.1). 0.0.0.0 is every interface."},
    {"--port", "N", parse_port, FIELD(port), "LLAMA_ARG_PORT", "The port (8080). 0 takes a free one."},
    {"-a, --alias", "NAME", cli_parse_text, FIELD(alias), "LLAMA_ARG_ALIAS",
     "What replies call the model. Default: its own name."},
    {"--api-key", "KEYS", parse_list, FIELD(keys), "LLAMA_API_KEY",
     "Demand one of these, separated by commas, on all but /health and the page."},
    {"--api-key-file", "FILE", parse_key_file, 0, "LLAMA_ARG_API_KEY_FILE", "The same, with a key on each line."},
    {"--cors-origins", "ORIGINS", parse_list, FIELD(origins), "LLAMA_ARG_CORS_ORIGINS",
     "Web pages that may call the server, such as https://example.com, or *. Default: none."},
    {"--allowed-hosts", "NAMES", parse_list, FIELD(hosts), NULL,
     "Names other than localhost by which a server on loopback may be called, or *."},
    {"--api-prefix", "PATH", parse_prefix, 0, "LLAMA_ARG_API_PREFIX", "Put this before every route."},
    {"--max-waiting", "N", cli_parse_count, FIELD(max_waiting), NULL,
     "Requests that may wait for a turn; more get 429 (256)."},
    {"-to, --timeout", "SECONDS", cli_parse_positive, FIELD(idle_s), "LLAMA_ARG_TIMEOUT",
     "Close a connection whose client is silent or reads nothing for this long (120)."},
    {"--ui, --webui", NULL, cli_parse_switch, FIELD(has_page), "LLAMA_ARG_UI", "Serve the chat page (the default)."},
    {"--no-ui, --no-webui", NULL, cli_parse_negation, FIELD(has_page), "LLAMA_ARG_NO_UI", "Do not."},
    {"--slots", NULL, cli_parse_switch, FIELD(has_slots), "LLAMA_ARG_ENDPOINT_SLOTS", "Serve /slots (the default)."},
    {"--no-slots", NULL, cli_parse_negation, FIELD(has_slots), "LLAMA_ARG_NO_ENDPOINT_SLOTS", "Do not."},

    {"--metrics, --props", NULL, cli_ignore, 0, "LLAMA_ARG_ENDPOINT_METRICS", "/metrics and /props are always served"},
    {"--threads-http", "N", cli_ignore, 0, "LLAMA_ARG_THREADS_HTTP", "each connection has a thread"},
    {"-lv, --verbosity, --log-verbosity, --log-colors", "VALUE", cli_ignore, 0, NULL,
     "the log is plain; -v shows more"},
    {"--log-prefix, --log-timestamps, --log-disable, --no-perf", NULL, cli_ignore, 0, NULL,
     "the log is plain; -v shows more"},
    {"--log-file", "FILE", cli_refuse, 0, "LLAMA_ARG_LOG_FILE", "redirect standard error to the file"},
    {"--ssl-key-file, --ssl-cert-file", "FILE", cli_refuse, 0, "LLAMA_ARG_SSL_KEY_FILE",
     "put a reverse proxy in front for TLS"},
    {"--path", "FOLDER", cli_refuse, 0, "LLAMA_ARG_STATIC_PATH", "cria serves only its own page"},
    {"--slot-save-path", "FOLDER", cli_refuse, 0, NULL, "the cache lives in memory only"},
    {"--sleep-idle-seconds", "N", cli_refuse, 0, NULL, "the model stays loaded"},
    {"--models-dir, --models-preset, --models-max", "VALUE", cli_refuse, 0, "LLAMA_ARG_MODELS_DIR",
     "a server has one model; name it with -m"},
};

const cli_group server_network_group = {"Server", NETWORK_FLAGS, CRIA_COUNT(NETWORK_FLAGS)};

static const cli_flag REPLY_FLAGS[] = {
    {"-n, --predict, --n-predict", "N", cli_parse_limit, FIELD(max_tokens), "LLAMA_ARG_N_PREDICT",
     "The most tokens in a reply. Default: until the context is full."},
    {"--reasoning-format", "FORMAT", server_parse_reasoning_format, FIELD(reasoning_format), "LLAMA_ARG_THINK",
     "deepseek or auto (the default) gives reasoning a field of its own; none leaves it in the content."},
    {"-rea, --reasoning", "MODE", parse_thinking, 0, "LLAMA_ARG_REASONING",
     "on, off, or auto to leave it to the template."},
    {"--reasoning-effort", "LEVEL", cli_parse_text, FIELD(reasoning_effort), "LLAMA_ARG_REASONING_EFFORT",
     "For templates that take one, such as low or high."},
    {"--no-prefill-assistant", NULL, cli_parse_negation, FIELD(continues_assistant), "LLAMA_ARG_NO_PREFILL_ASSISTANT",
     "Answer a final assistant message, and do not continue it."},
    {"--cache-prompt", NULL, cli_parse_switch, FIELD(reuse_prefix), "LLAMA_ARG_CACHE_PROMPT",
     "Reuse cached prefixes (the default)."},
    {"--no-cache-prompt", NULL, cli_parse_negation, FIELD(reuse_prefix), "LLAMA_ARG_NO_CACHE_PROMPT", "Do not."},
    {"--spm-infill", NULL, cli_parse_switch, FIELD(suffix_first), NULL,
     "In /infill, put the suffix before the prefix."},

    {"--embedding, --embeddings, --rerank, --reranking", NULL, cli_ignore, 0, "LLAMA_ARG_EMBEDDINGS",
     "every route that the model can serve is on"},
    {"-cb, --cont-batching, -nocb, --no-cont-batching", NULL, cli_ignore, 0, "LLAMA_ARG_CONT_BATCHING",
     "batching never changes a result, so it is always on"},
    {"--cache-reuse", "N", cli_ignore, 0, "LLAMA_ARG_CACHE_REUSE",
     "every common prefix is reused, and shifting later chunks would change results"},
    {"-cram, --cache-ram, -sps, --slot-prompt-similarity", "N", cli_ignore, 0, "LLAMA_ARG_CACHE_RAM",
     "all requests share one cache, which -c sizes"},
    {"--keep", "N", cli_ignore, 0, NULL, "cria never drops tokens"},
    {"--no-context-shift", NULL, cli_ignore, 0, "LLAMA_ARG_NO_CONTEXT_SHIFT", "cria never drops tokens"},
    {"--context-shift", NULL, cli_refuse, 0, "LLAMA_ARG_CONTEXT_SHIFT",
     "cria reports a full context and never drops tokens; raise -c"},
};

const cli_group server_reply_group = {"Replies (a request can override these, and the sampling flags)", REPLY_FLAGS,
                                      CRIA_COUNT(REPLY_FLAGS)};

static cria_status check_template_kwargs(const char *text, cria_error *err) {
    json_t *kwargs = NULL;
    cria_status status = text ? cria_json_parse(cria_str_of(text), &kwargs, err) : CRIA_OK;
    if (kwargs && !json_is_object(kwargs)) status = cria_fail(err, CRIA_ERR_INVALID, "it must be a JSON object");
    if (status != CRIA_OK) cria_error_prefix(err, "--chat-template-kwargs");
    json_decref(kwargs);
    return status;
}

cria_status server_settings_init(server_settings *settings, const cli_line *line, cria_error *err) {
    *settings = (server_settings){
        .host = "127.0.0.1",
        .port = 8080,
        .api_prefix = "",
        .page_path = "/",
        .idle_s = 120,
        .max_waiting = 256,
        .has_page = true,
        .has_slots = true,
        .max_tokens = CRIA_UNLIMITED,
        .reuse_prefix = true,
        .continues_assistant = true,
    };
    CRIA_TRY(cli_read(line, &server_network_group, settings, err));
    CRIA_TRY(cli_read(line, &server_reply_group, settings, err));
    CRIA_TRY(cli_read_vector_settings(line, &settings->vectors, err));
    CRIA_TRY(cli_chat_settings_init(&settings->chat, line, err));
    return check_template_kwargs(settings->chat.template_kwargs, err);
}

void server_settings_deinit(server_settings *settings) {
    cria_free(settings->keys.data);
    cria_free(settings->origins.data);
    cria_free(settings->hosts.data);
    cli_chat_settings_deinit(&settings->chat);
    cria_arena_deinit(&settings->arena);
}
