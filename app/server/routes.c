#include "server/routes.h"

#include "server/dialects/handlers.h"
#include "server/page.h"

#include <microhttpd.h>

const route ROUTES[] = {
    {"GET", "/health", handle_health, .access = PUBLIC},
    {"GET", "/v1/health", handle_health, .access = PUBLIC},
    {"GET", "/models", handle_models, .access = WITH_KEY},
    {"GET", "/v1/models", handle_models, .access = WITH_KEY},
    {"POST", "/models", handle_model_download, .access = WITH_KEY},
    {"DELETE", "/models", handle_model_delete, .access = WITH_KEY},
    {"POST", "/models/load", handle_model_load, .access = WITH_KEY},
    {"POST", "/models/unload", handle_model_unload, .access = WITH_KEY},
    {"GET", "/models/sse", handle_model_events, .access = WITH_KEY},
    {"GET", "/models/*", handle_model, .access = WITH_KEY},
    {"GET", "/v1/models/*", handle_model, .access = WITH_KEY},
    {"GET", "/tokenizer_info", handle_tokenizer_info, .access = WITH_MODEL},
    {"GET", "/props", handle_props, .access = WITH_KEY},
    {"GET", "/slots", handle_slots, .access = WITH_MODEL},
    {"GET", "/lora-adapters", handle_adapters, .access = WITH_KEY},
    {"POST", "/lora-adapters", handle_adapter_scales, .access = WITH_KEY, .list_name = "lora"},
    {"GET", "/metrics", handle_metrics, .access = WITH_KEY},

    {"POST", "/chat/completions", handle_chat, .access = WITH_MODEL},
    {"POST", "/v1/chat/completions", handle_chat, .access = WITH_MODEL},
    {"POST", "/chat/completions/input_tokens", handle_chat_count, .access = WITH_MODEL},
    {"POST", "/v1/chat/completions/input_tokens", handle_chat_count, .access = WITH_MODEL},
    {"POST", "/v1/completions", handle_completions, .access = WITH_MODEL},
    {"POST", "/responses", handle_responses, .access = WITH_MODEL},
    {"POST", "/v1/responses", handle_responses, .access = WITH_MODEL},
    {"POST", "/responses/input_tokens", handle_responses_count, .access = WITH_MODEL},
    {"POST", "/v1/responses/input_tokens", handle_responses_count, .access = WITH_MODEL},
    {"POST", "/v1/embeddings", handle_embeddings, .access = WITH_MODEL},

    {"POST", "/v1/messages", handle_messages, .access = WITH_MODEL},
    {"POST", "/v1/messages/count_tokens", handle_messages_count, .access = WITH_MODEL},

    {"POST", "/completion", handle_native_completion, .access = WITH_MODEL},
    {"POST", "/completions", handle_native_completion, .access = WITH_MODEL},
    {"POST", "/infill", handle_infill, .access = WITH_MODEL},
    {"POST", "/tokenize", handle_tokenize, .access = WITH_MODEL},
    {"POST", "/detokenize", handle_detokenize, .access = WITH_MODEL},
    {"POST", "/apply-template", handle_apply_template, .access = WITH_MODEL},
    {"POST", "/embedding", handle_native_embeddings, .access = WITH_MODEL},
    {"POST", "/embeddings", handle_native_embeddings, .access = WITH_MODEL},
    {"POST", "/rerank", handle_rerank, .access = WITH_MODEL},
    {"POST", "/reranking", handle_rerank, .access = WITH_MODEL},
    {"POST", "/v1/rerank", handle_rerank, .access = WITH_MODEL},
    {"POST", "/v1/reranking", handle_rerank, .access = WITH_MODEL},
    {"POST", "/v2/rerank", handle_rerank, .access = WITH_MODEL},

    {"POST", "/api/chat", handle_ollama_chat, .access = WITH_KEY},
    {"POST", "/api/generate", handle_ollama_generate, .access = WITH_KEY},
    {"POST", "/api/embed", handle_ollama_embed, .access = WITH_KEY},
    {"POST", "/api/embeddings", handle_ollama_embeddings, .access = WITH_KEY},
    {"GET", "/api/tags", handle_ollama_tags, .access = WITH_KEY},
    {"GET", "/api/ps", handle_ollama_ps, .access = WITH_KEY},
    {"POST", "/api/show", handle_ollama_show, .access = WITH_KEY},
    {"GET", "/api/version", handle_ollama_version, .access = WITH_KEY},
    {"POST", "/api/pull", handle_ollama_pull, .access = WITH_KEY},
    {"DELETE", "/api/delete", handle_ollama_delete, .access = WITH_KEY},
    {"POST", "/api/create", handle_ollama_create, .access = WITH_KEY},
    {"POST", "/api/push", handle_ollama_push, .access = WITH_KEY},
    {"POST", "/api/copy", handle_ollama_copy, .access = WITH_KEY},
    {0},
};

/* A final star stands for the rest of the path. */
static bool leads_to(const char *path, const route *r) {
    size_t len = strcspn(r->path, "*");
    return r->path[len] ? strncmp(r->path, path, len) == 0 : strcmp(r->path, path) == 0;
}

/* If no route at the path has that method, the first that has another. */
static const route *route_at(const exchange *x, const char *method) {
    static const route PAGE = {"GET", "/", handle_page, .access = PUBLIC};
    static const route PROBE = {"GET", "/", handle_ollama_probe, .access = PUBLIC};
    const route *other = NULL;
    for (const route *r = ROUTES; r->path; r++) {
        if (!leads_to(x->path, r)) continue;
        if (strcmp(r->method, method) == 0) return r;
        if (!other) other = r;
    }
    if (other) return other;
    if (x->server->settings.has_page) return page_file_find(x->path) ? &PAGE : NULL;
    /* Ollama's clients go on only if this answers, as the page does. */
    bool is_ollamas = cria_str_starts_with(cria_str_of(exchange_header(x, "User-Agent")), cria_str_of("ollama"));
    return is_ollamas && strcmp(x->path, "/") == 0 ? &PROBE : NULL;
}

const route *route_find(exchange *x, const char *method, const char *path) {
    cria_str prefix = cria_str_of(x->server->settings.api_prefix);
    x->path = cria_str_starts_with(cria_str_of(path), prefix) ? path + prefix.len : NULL;
    if (strcmp(method, "HEAD") == 0) method = "GET";
    const route *found = x->path ? route_at(x, method) : NULL;
    if (!found)
        exchange_refuse(x, MHD_HTTP_NOT_FOUND, "there is no route \"%.200s\"", path);
    else if (strcmp(found->method, method) != 0)
        exchange_refuse(x, MHD_HTTP_METHOD_NOT_ALLOWED, "%.200s takes %s requests", path, found->method);
    else
        x->list_name = found->list_name;
    return x->error.status == CRIA_OK ? found : NULL;
}

cria_status route_run(const route *r, exchange *x) {
    if (r->access == WITH_MODEL) CRIA_TRY(exchange_take_model(x, exchange_read_wish(x)));
    return r->handle(x);
}

json_t *route_describe_error(const route *r, const exchange *x) {
    bool is_ollamas = r && cria_str_starts_with(cria_str_of(r->path), cria_str_of("/api/"));
    return is_ollamas ? describe_ollama_error(x) : exchange_describe_error(x);
}
