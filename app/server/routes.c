#include "server/routes.h"

#include "server/dialects/handlers.h"
#include "server/page.h"

#include <microhttpd.h>

const route ROUTES[] = {
    {"GET", "/health", handle_health, true},
    {"GET", "/v1/health", handle_health, true},
    {"GET", "/models", handle_models, false},
    {"GET", "/v1/models", handle_models, false},
    {"GET", "/models/*", handle_model, false},
    {"GET", "/v1/models/*", handle_model, false},
    {"GET", "/tokenizer_info", handle_tokenizer_info, false},
    {"GET", "/props", handle_props, false},
    {"GET", "/slots", handle_slots, false},
    {"GET", "/metrics", handle_metrics, false},

    {"POST", "/chat/completions", handle_chat, false},
    {"POST", "/v1/chat/completions", handle_chat, false},
    {"POST", "/chat/completions/input_tokens", handle_chat_count, false},
    {"POST", "/v1/chat/completions/input_tokens", handle_chat_count, false},
    {"POST", "/v1/completions", handle_completions, false},
    {"POST", "/responses", handle_responses, false},
    {"POST", "/v1/responses", handle_responses, false},
    {"POST", "/responses/input_tokens", handle_responses_count, false},
    {"POST", "/v1/responses/input_tokens", handle_responses_count, false},
    {"POST", "/v1/embeddings", handle_embeddings, false},

    {"POST", "/v1/messages", handle_messages, false},
    {"POST", "/v1/messages/count_tokens", handle_messages_count, false},

    {"POST", "/completion", handle_native_completion, false},
    {"POST", "/completions", handle_native_completion, false},
    {"POST", "/infill", handle_infill, false},
    {"POST", "/tokenize", handle_tokenize, false},
    {"POST", "/detokenize", handle_detokenize, false},
    {"POST", "/apply-template", handle_apply_template, false},
    {"POST", "/embedding", handle_native_embeddings, false},
    {"POST", "/embeddings", handle_native_embeddings, false},
    {"POST", "/rerank", handle_rerank, false},
    {"POST", "/reranking", handle_rerank, false},
    {"POST", "/v1/rerank", handle_rerank, false},
    {"POST", "/v1/reranking", handle_rerank, false},
    {"POST", "/v2/rerank", handle_rerank, false},
    {0},
};

/* A final star stands for the rest of the path. */
static bool leads_to(const char *path, const route *r) {
    size_t len = strcspn(r->path, "*");
    return r->path[len] ? strncmp(r->path, path, len) == 0 : strcmp(r->path, path) == 0;
}

static const route *route_at(const exchange *x) {
    static const route PAGE = {"GET", "/", handle_page, true};
    for (const route *r = ROUTES; r->path; r++)
        if (leads_to(x->path, r)) return r;
    return x->server->settings.has_page && page_file_find(x->path) ? &PAGE : NULL;
}

const route *route_find(exchange *x, const char *method, const char *path) {
    cria_str prefix = cria_str_of(x->server->settings.api_prefix);
    x->path = cria_str_starts_with(cria_str_of(path), prefix) ? path + prefix.len : NULL;
    const route *found = x->path ? route_at(x) : NULL;
    if (!found)
        exchange_refuse(x, MHD_HTTP_NOT_FOUND, "there is no route \"%.200s\"", path);
    else if (strcmp(found->method, strcmp(method, "HEAD") == 0 ? "GET" : method) != 0)
        exchange_refuse(x, MHD_HTTP_METHOD_NOT_ALLOWED, "%.200s takes %s requests", path, found->method);
    return x->error.status == CRIA_OK ? found : NULL;
}
