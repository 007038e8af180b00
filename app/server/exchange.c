#include "server/exchange.h"

#include "server/values.h"

#include <microhttpd.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

/* ---- The client ---- */

const char *exchange_header(const exchange *x, const char *name) {
    return x->connection ? MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name) : NULL;
}

const char *exchange_query(const exchange *x, const char *name) {
    return x->connection ? MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, name) : NULL;
}

static bool is_abandoned(const exchange *x) {
    if (!x->connection) return false;
    struct pollfd socket = {MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                            POLLRDHUP, 0};
    return poll(&socket, 1, 0) > 0;
}

/* ---- The body ---- */

cria_status exchange_replace_body(exchange *x, json_t *body) {
    json_decref(x->in.object);
    json_decref(x->in.unread);
    x->in = (fields){.object = body, .unread = cria_json_copy_object(body), .path = "", .err = &x->error};
    return x->in.unread || !json_is_object(body) ? x->error.status : cria_no_memory(&x->error);
}

cria_status exchange_read_body(exchange *x, cria_str body) {
    json_t *parsed;
    if (cria_json_parse(body, &parsed, &x->error) != CRIA_OK) {
        cria_error_prefix(&x->error, "the request's body");
        return x->error.status;
    }
    CRIA_TRY(exchange_replace_body(x, parsed));
    fields_skip(x->in, "model user");
    return json_is_object(parsed) ? CRIA_OK
                                  : cria_fail(&x->error, CRIA_ERR_INVALID, "the request's body must be a JSON object");
}

cria_status exchange_finish_reading(exchange *x) {
    CRIA_TRY(x->error.status);
    for (void *field = json_object_iter(x->in.unread); field; field = json_object_iter_next(x->in.unread, field))
        note_ignored("the unknown field", cria_str_of(json_object_iter_key(field)));
    return CRIA_OK;
}

void exchange_deinit(exchange *x) {
    json_decref(x->in.object);
    json_decref(x->in.unread);
    cria_buffer_deinit(&x->out);
    x->server->n_jobs -= x->is_job;
}

/* ---- The engine ---- */

cria_status exchange_become_job(exchange *x) {
    size_t n_running = exchange_engine_info(x)->n_sequences, n_waiting = x->server->settings.max_waiting;
    x->is_job = ++x->server->n_jobs <= n_running + n_waiting;
    if (x->is_job) return CRIA_OK;
    x->server->n_jobs--;
    return exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
                           "%zu requests are running and %zu waiting; try again soon, or raise --max-waiting",
                           n_running, n_waiting);
}

cria_status exchange_submit(exchange *x, const cria_request_options *options, cria_request **out) {
    cria_status status = cria_request_submit(x->served->engine, options, out, &x->error);
    if (status != CRIA_ERR_CONTEXT_FULL) return status;
    /* Clients shorten their conversation when they see the words that llama.cpp, OpenAI or Anthropic use. */
    size_t n_prompt = x->n_refused_tokens = options->prompt.len, n_ctx = exchange_engine_info(x)->n_ctx_per_sequence;
    bool can_grow = n_ctx < exchange_model_info(x)->n_ctx_train;
    return cria_fail(&x->error, CRIA_ERR_CONTEXT_FULL,
                     "the request (%zu tokens) exceeds the available context size (%zu tokens); shorten it%s. "
                     "The prompt is too long: %zu tokens > %zu maximum context length",
                     n_prompt, n_ctx, can_grow ? ", or start the server with a larger -c" : "", n_prompt,
                     n_ctx - (options->max_tokens > 0));
}

cria_status exchange_poll(exchange *x, cria_request *request, const cria_event **event) {
    enum { MOMENT_MS = 20 };
    if (x->server->is_aborting) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
    if (is_abandoned(x)) return cria_fail(&x->error, CRIA_ERR_CANCELLED, "the client hung up");
    return cria_request_poll(request, MOMENT_MS, event, &x->error);
}

/* ---- Errors ---- */

cria_status exchange_refuse(exchange *x, unsigned status, const char *format, ...) {
    char message[sizeof x->error.message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    x->status = status;
    return cria_fail(&x->error, CRIA_ERR_INVALID, "%s", message);
}

static unsigned status_for(cria_status status) {
    enum { CLIENT_CLOSED_REQUEST = 499 };
    switch (status) {
    case CRIA_ERR_CANCELLED: return CLIENT_CLOSED_REQUEST;
    case CRIA_ERR_NO_MEMORY: return MHD_HTTP_SERVICE_UNAVAILABLE;
    case CRIA_ERR_IO:
    case CRIA_ERR_NOT_FINITE:
    case CRIA_ERR_INTERNAL: return MHD_HTTP_INTERNAL_SERVER_ERROR;
    default: return MHD_HTTP_BAD_REQUEST;
    }
}

static const char *type_for(unsigned status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED: return "authentication_error";
    case MHD_HTTP_FORBIDDEN: return "permission_error";
    case MHD_HTTP_NOT_FOUND: return "not_found_error";
    case MHD_HTTP_TOO_MANY_REQUESTS: return "rate_limit_error";
    case MHD_HTTP_INTERNAL_SERVER_ERROR: return "server_error";
    case MHD_HTTP_NOT_IMPLEMENTED: return "not_supported_error";
    case MHD_HTTP_SERVICE_UNAVAILABLE: return "unavailable_error";
    default: return "invalid_request_error";
    }
}

json_t *exchange_describe_error(exchange *x) {
    if (!x->status) x->status = status_for(x->error.status);
    json_t *error =
        OBJECT(PAIR("code", x->status), PAIR("message", x->error.message), PAIR("type", type_for(x->status)));
    if (x->error.status == CRIA_ERR_CONTEXT_FULL)
        error = EXTENDED(error, PAIR("code", "context_length_exceeded"), PAIR("type", "exceed_context_size_error"),
                         PAIR("n_prompt_tokens", x->n_refused_tokens),
                         PAIR("n_ctx", exchange_engine_info(x)->n_ctx_per_sequence));
    return OBJECT(PAIR("type", "error"), PAIR("error", error));
}
