#include "server/exchange.h"

#include "base/system.h"
#include "server/origins.h"
#include "server/values.h"

#include <malloc.h>
#include <microhttpd.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

static void end_heavy_turn(exchange *x) {
    if (!x->has_heavy_turn) return;
    malloc_trim(0); /* The heap would keep the pages of all those small blocks. */
    pthread_mutex_unlock(&x->server->heavy_body_turn);
    x->has_heavy_turn = false;
}

void exchange_init(exchange *x, server *s, struct MHD_Connection *client) {
    *x = (exchange){
        .server = s,
        .connection = client,
        .group = ++s->n_groups,
        .account.quota = &s->quota,
    };
    s->n_exchanges++;
}

void exchange_deinit(exchange *x) {
    exchange_drop_model(x);
    cria_free(x->model_name);
    cria_free(x->adapter_scales);
    json_decref(x->watched);
    json_decref(x->origins);
    json_decref(x->in.object);
    json_decref(x->in.unread);
    cria_buffer_deinit(&x->out);
    end_heavy_turn(x);
    cria_account_close(&x->account);
    x->server->n_jobs -= x->is_job;
    x->server->n_exchanges--;
}

/* ---- The client ---- */

bool exchange_has_same_key(const exchange *x, const exchange *other) {
    return memcmp(&x->audience.key, &other->audience.key, sizeof x->audience.key) == 0;
}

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

cria_status exchange_check_wanted(exchange *x) {
    if (x->server->is_aborting) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
    return is_abandoned(x) ? cria_fail(&x->error, CRIA_ERR_CANCELLED, "the client hung up") : CRIA_OK;
}

/* ---- The body ---- */

/* Three bytes of a body can become 230 as JSON. Marks inside strings count too, which errs on the safe side. */
static bool is_heavy(cria_str body) {
    enum { VALUE_BYTES = 80, CONTAINER_BYTES = 2 * VALUE_BYTES, HEAVY_BYTES = 16 << 20 };
    size_t size_bytes = body.len;
    for (const char *c = body.data; c < body.data + body.len; c++)
        size_bytes += *c == ',' || *c == ':' ? VALUE_BYTES : *c == '[' || *c == '{' ? CONTAINER_BYTES : 0;
    return size_bytes > HEAVY_BYTES;
}

cria_status exchange_replace_body(exchange *x, json_t *body) {
    json_decref(x->in.object);
    json_decref(x->in.unread);
    x->in = (fields){.object = body, .unread = cria_json_copy_object(body), .path = "", .err = &x->error};
    return x->in.unread || !json_is_object(body) ? x->error.status : cria_no_memory(&x->error);
}

cria_status exchange_read_body(exchange *x, cria_str body) {
    x->has_heavy_turn = is_heavy(body);
    if (x->has_heavy_turn) {
        pthread_mutex_lock(&x->server->heavy_body_turn);
        CRIA_TRY(exchange_check_wanted(x));
    }
    json_t *parsed;
    if (cria_json_parse(body, &parsed, &x->error) != CRIA_OK) {
        cria_error_prefix(&x->error, "the request's body");
        return x->error.status;
    }
    if (x->list_name && json_is_array(parsed) && !(parsed = OBJECT(PAIR(x->list_name, parsed))))
        return cria_no_memory(&x->error);
    CRIA_TRY(exchange_replace_body(x, parsed));
    if (!json_is_object(parsed))
        return cria_fail(&x->error, CRIA_ERR_INVALID, "the request's body must be a JSON object");
    fields_skip(x->in, "model user");
    field_bool(x->in, "cache_prompt", &x->reuses_prefix);
    cria_str salt = field_text(x->in, "cache_salt");
    if (salt.len && !SHA256((const uint8_t *)salt.data, salt.len, x->audience.salt.bytes))
        return cria_no_memory(&x->error);
    return x->error.status;
}

cria_status exchange_finish_reading(exchange *x) {
    CRIA_TRY(x->error.status);
    for (void *field = json_object_iter(x->in.unread); field; field = json_object_iter_next(x->in.unread, field))
        note_ignored("the unknown field", cria_str_of(json_object_iter_key(field)));
    return CRIA_OK;
}

void exchange_accept(exchange *x, const char *kept_keys) {
    x->account.is_accepted = true;
    if (x->error.status != CRIA_OK) name_origin(x->origins, &x->error); /* No later error is about a field. */
    json_decref(x->in.unread);
    json_decref(x->origins);
    x->in.unread = x->origins = NULL;
    const char *key;
    size_t key_len;
    json_t *value;
    void *next;
    json_object_keylen_foreach_safe(x->in.object, next, key, key_len, value) {
        if (!cria_str_is_among((cria_str){key, key_len}, kept_keys)) json_object_deln(x->in.object, key, key_len);
    }
    if (json_object_size(x->in.object) == 0) { /* Its table does not shrink, and it may be no object at all. */
        json_decref(x->in.object);
        x->in.object = NULL;
    }
    end_heavy_turn(x);
}

/* ---- The model ---- */

model_wish exchange_read_wish(exchange *x) {
    const model_rules *rules = &x->server->settings.models;
    const char *autoload = exchange_query(x, "autoload");
    bool autoloads = autoload && *autoload ? cria_str_is_among(cria_str_of(autoload), "true 1") : rules->autoloads;
    /* A single model answers whatever is in the field. */
    bool has_name = rules->is_single ? json_is_string(json_object_get(x->in.object, "model")) : x->in.object != NULL;
    cria_str name = has_name ? field_text(x->in, "model") : cria_str_of("");
    return (model_wish){name.len ? name : cria_str_of(exchange_query(x, "model")), .never_loads = !autoloads};
}

static cria_status check_may_wait(void *context, CRIA_UNUSED cria_error *err) {
    exchange *x = context;
    end_heavy_turn(x); /* Or heavy requests to the models that are loaded would wait too. */
    CRIA_TRY(exchange_become_job(x));
    return exchange_check_wanted(x);
}

static cria_status choose_adapters(exchange *x, cria_str name) {
    adapter_set *adapters = x->served->settings->adapters;
    size_t named = models_adapter_picked(x->served, name);
    x->adapter_name = named == SIZE_MAX ? NULL : adapter_names(adapters).data[named].data;
    x->adapter_scales = cria_calloc(adapter_names(adapters).len, sizeof *x->adapter_scales);
    if (!x->adapter_scales) return cria_no_memory(&x->error);
    adapter_scales_read(adapters, x->in, named, x->adapter_scales);
    return x->error.status;
}

cria_status exchange_take_model(exchange *x, model_wish wish) {
    CRIA_TRY(x->error.status);
    x->model_name = cria_strdup(wish.name);
    if (!x->model_name) return cria_no_memory(&x->error);
    x->is_glance = wish.is_glance;
    double start_ms = cria_now_ms();
    CRIA_TRY(models_acquire(x->server->models, wish, (model_patience){check_may_wait, x}, &x->served, &x->error));
    x->load_ms = cria_now_ms() - start_ms;
    if (!field_any(x->in, "cache_prompt")) x->reuses_prefix = x->served->settings->reuse_prefix;
    return choose_adapters(x, wish.name);
}

void exchange_drop_model(exchange *x) {
    models_release(x->server->models, x->served, x->is_glance);
    x->served = NULL;
}

/* ---- The engine ---- */

cria_status exchange_become_job(exchange *x) {
    if (x->is_job) return CRIA_OK;
    size_t n_running = cria_max(models_count_places(x->server->models), 1), n_waiting = x->server->settings.max_waiting;
    /* Some connections must be left to refuse on, and to answer probes. */
    size_t most_connected = x->server->connections.limit / 8 * 7;
    x->is_job = ++x->server->n_jobs <= cria_min(n_running + n_waiting, most_connected);
    if (x->is_job) return CRIA_OK;
    x->server->n_jobs--;
    if (most_connected < n_running + n_waiting)
        return exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
                               "%zu requests are open, which is all that there are connections for; try again soon",
                               most_connected);
    return exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
                           "the server is full: %zu running and %zu waiting; try again soon, or raise --max-waiting",
                           n_running, n_waiting);
}

cria_status exchange_submit(exchange *x, cria_request_options options, cria_request **out) {
    options.cache_salt = (cria_str){(const char *)&x->audience, sizeof x->audience};
    options.reuse_prefix = x->reuses_prefix;
    options.group = x->group;
    options.adapter_scales = (cria_f32_span){x->adapter_scales, exchange_model_info(x)->adapters.len};
    cria_status status = cria_request_submit(x->served->engine, &options, out, &x->error);
    if (status != CRIA_ERR_CONTEXT_FULL) return status;
    /* Clients shorten their conversation when they see the words that llama.cpp, OpenAI or Anthropic use. */
    size_t n_prompt = x->n_refused_tokens = options.prompt.len, n_ctx = exchange_engine_info(x)->n_ctx_per_sequence;
    bool can_grow = n_ctx < exchange_model_info(x)->n_ctx_train;
    return cria_fail(&x->error, CRIA_ERR_CONTEXT_FULL,
                     "the request (%zu tokens) exceeds the available context size (%zu tokens); shorten it%s. "
                     "The prompt is too long: %zu tokens > %zu maximum context length",
                     n_prompt, n_ctx, can_grow ? ", or start the server with a larger -c" : "", n_prompt,
                     n_ctx - (options.max_tokens > 0));
}

cria_status exchange_poll(exchange *x, cria_request *request, const cria_event **event) {
    enum { MOMENT_MS = 20 };
    CRIA_TRY(exchange_check_wanted(x));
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

static void blame_quota(exchange *x) {
    const cria_account *account = &x->account;
    size_t limit_bytes = cria_quota_for_large(account->quota);
    if (account->refused_bytes > limit_bytes)
        exchange_refuse(
            x, MHD_HTTP_CONTENT_TOO_LARGE,
            "the request needs more memory than the limit of %zu MB; send less at a time, or lower n or max_tokens",
            limit_bytes / 1000000);
    else
        exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
                        "the open requests hold all the memory that there is for them; try again soon");
}

void exchange_settle_error(exchange *x) {
    if (x->error.status == CRIA_ERR_NO_MEMORY && x->account.refused_bytes) blame_quota(x);
    if (!x->status) x->status = status_for(x->error.status);
    x->server->settings.name_flags(x->error.message, sizeof x->error.message);
    cria_account_use(NULL);
}

json_t *exchange_describe_error(const exchange *x) {
    json_t *error =
        OBJECT(PAIR("code", x->status), PAIR("message", x->error.message), PAIR("type", type_for(x->status)));
    if (x->error.status == CRIA_ERR_CONTEXT_FULL)
        error = EXTENDED(error, PAIR("code", "context_length_exceeded"), PAIR("type", "exceed_context_size_error"),
                         PAIR("n_prompt_tokens", x->n_refused_tokens),
                         PAIR("n_ctx", exchange_engine_info(x)->n_ctx_per_sequence));
    return OBJECT(PAIR("type", "error"), PAIR("error", error));
}
