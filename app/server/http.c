#include "server/http.h"

#include "base/alloc.h"
#include "base/log.h"
#include "server/body_size.h"
#include "server/generate.h"
#include "server/guard.h"
#include "server/output.h"
#include "server/routes.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    /* A client sees a refusal only after it has sent its body, so one that is not far too large is read and dropped. */
    MAX_DROPPED_BYTES = 2 * MAX_BODY_BYTES,
    STREAM_BLOCK_BYTES = 16 << 10,
};

typedef struct {
    exchange x;
    connection *connection;
    const route *route;
    cria_buffer body;
    size_t n_received; /* Bytes of the body. */
} call;

/* The time that the server takes is not the client's idleness. */
static void await(const call *c, connection_wait wait) {
    unsigned timeout_s = wait == AWAITS_ITSELF ? 0 : c->x.server->settings.idle_s;
    MHD_set_connection_option(c->x.connection, MHD_CONNECTION_OPTION_TIMEOUT, timeout_s);
    connection_await(c->connection, wait);
}

/* ---- Responses ---- */

static ssize_t read_stream(void *context, CRIA_UNUSED uint64_t offset, char *out, size_t max_len) {
    call *c = context;
    exchange *x = &c->x;
    await(c, AWAITS_ITSELF);
    cria_account_use(&x->account);
    if (x->out.len == 0 && x->go_on && !x->go_on(x)) x->go_on = NULL;
    while (x->out.len == 0 && !x->out.failed && x->generation && !x->generation->has_ended)
        generation_stream(x->generation);
    cria_account_use(NULL);
    await(c, AWAITS_READER);
    if (x->out.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
    if (x->out.len == 0) return MHD_CONTENT_READER_END_OF_STREAM;
    size_t len = cria_min(max_len, x->out.len - x->n_streamed);
    memcpy(out, x->out.data + x->n_streamed, len);
    x->n_streamed += len;
    if (x->n_streamed == x->out.len) cria_buffer_truncate(&x->out, x->n_streamed = 0);
    return (ssize_t)len;
}

static bool add_headers(struct MHD_Response *response, const exchange *x) {
    const char *origin = guard_allowed_origin(x);
    char start_time[24] = "";
    if (x->tells_start_time) snprintf(start_time, sizeof start_time, "%lld", (long long)x->server->start_time);
    const char *headers[][2] = {
        {"Content-Type", x->content_type ? x->content_type : "application/json; charset=utf-8"},
        {"Location", x->location},
        {"Cache-Control", "no-store"},
        {"X-Accel-Buffering", "no"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy",
         "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"},
        {"Connection", x->server->is_draining ? "close" : NULL},
        {"Retry-After", x->status == MHD_HTTP_TOO_MANY_REQUESTS ? "1" : NULL},
        {"Process-Start-Time-Unix", start_time},
        {"Access-Control-Allow-Origin", origin},
        {"Access-Control-Allow-Credentials", origin && x->server->settings.allows_cookies ? "true" : NULL},
        {"Access-Control-Allow-Headers", origin ? exchange_header(x, "Access-Control-Request-Headers") : NULL},
        {"Access-Control-Allow-Methods", origin ? "GET, POST, DELETE" : NULL},
    };
    for (size_t i = 0; i < CRIA_COUNT(headers); i++)
        if (headers[i][1] && *headers[i][1] && !MHD_add_response_header(response, headers[i][0], headers[i][1]))
            return false;
    return true;
}

static enum MHD_Result respond(call *c, const char *method, const char *path) {
    exchange *x = &c->x;
    bool is_stream = x->error.status == CRIA_OK && (x->go_on || (x->generation && x->generation->is_stream));
    if (!is_stream) {
        generation_destroy(x->generation); /* A client that is slow to read holds only the response. */
        x->generation = NULL;
        exchange_accept(x, "");
    }
    if (x->error.status != CRIA_OK) {
        cria_buffer_deinit(&x->out);
        x->content_type = NULL;
        exchange_settle_error(x);
        send_json(x, route_describe_error(c->route, x));
        if (strcmp(method, "POST") == 0)
            cria_log(CRIA_LOG_INFO, "%u for %.100s: %s", x->status, path, x->error.message);
    }
    if (!is_stream) exchange_drop_model(x);
    if (x->out.failed) return MHD_NO; /* There is no memory even to say so. */
    if (is_stream && !x->content_type) x->content_type = "text/event-stream";
    struct MHD_Response *response =
        is_stream ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, c, NULL)
                  : MHD_create_response_from_buffer(x->out.len, x->out.data, MHD_RESPMEM_PERSISTENT);
    if (!response) return MHD_NO;
    unsigned status = x->status ? x->status : MHD_HTTP_OK;
    enum MHD_Result result = add_headers(response, x) ? MHD_queue_response(x->connection, status, response) : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

/* ---- Requests ---- */

static void refuse_size(exchange *x) {
    if (x->error.status == CRIA_OK)
        exchange_refuse(x, MHD_HTTP_CONTENT_TOO_LARGE,
                        "the request's body is larger than the limit of %d MiB, or %d MiB with its images",
                        MAX_BODY_TEXT_BYTES >> 20, MAX_BODY_BYTES >> 20);
}

/* All that can be refused from the headers alone. */
static cria_status check_head(call *c, const char *method, const char *path) {
    exchange *x = &c->x;
    if (strcmp(method, "OPTIONS") != 0) c->route = route_find(x, method, path);
    CRIA_TRY(guard_check_caller(x)); /* Its refusal replaces any about the path. */
    if (!c->route || c->route->access == PUBLIC) return x->error.status;
    CRIA_TRY(guard_check_key(x));
    return x->server->is_ready ? CRIA_OK : exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "Loading model");
}

/* Any other body is dropped as it comes, since a client needs no key to send one to a public route. */
static bool wants_body(const call *c) {
    return c->route && strcmp(c->route->method, "GET") != 0 && c->x.error.status == CRIA_OK;
}

static void take_piece(call *c, cria_str piece) {
    exchange *x = &c->x;
    c->n_received += piece.len;
    if (c->n_received > MAX_BODY_BYTES) refuse_size(x);
    if (wants_body(c)) cria_buffer_append(&c->body, piece);
    if (c->body.failed) (void)cria_no_memory(&x->error);
    if (x->error.status != CRIA_OK) cria_buffer_deinit(&c->body);
    connection_count_received(c->connection, piece.len);
}

static void run_route(call *c) {
    exchange *x = &c->x;
    await(c, AWAITS_ITSELF);
    if (has_too_much_text(cria_buffer_view(&c->body))) refuse_size(x);
    if (wants_body(c) && (c->body.len || strcmp(c->route->method, "POST") == 0))
        exchange_read_body(x, cria_buffer_view(&c->body));
    cria_buffer_deinit(&c->body);
    if (c->route && x->error.status == CRIA_OK) route_run(c->route, x);
    await(c, AWAITS_READER);
}

/* NULL when memory runs out. */
static call *begin_call(server *s, struct MHD_Connection *client) {
    connection *known = MHD_get_connection_info(client, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    call *c = known ? cria_calloc(1, sizeof *c) : NULL;
    if (!c) return NULL;
    exchange_init(&c->x, s, client);
    c->connection = known;
    await(c, AWAITS_BODY);
    return c;
}

static bool is_far_too_large(const exchange *x) {
    const char *length = exchange_header(x, "Content-Length");
    return length && strtoull(length, NULL, 10) > MAX_DROPPED_BYTES;
}

enum MHD_Result http_on_request(void *context, struct MHD_Connection *client, const char *path, const char *method,
                                CRIA_UNUSED const char *version, const char *piece, size_t *piece_len, void **state) {
    call *c = *state;
    if (!c) {
        c = *state = begin_call(context, client);
        if (!c) return MHD_NO;
        check_head(c, method, path);
        if (!is_far_too_large(&c->x)) return MHD_YES;
        refuse_size(&c->x);
    }
    enum MHD_Result result;
    /* Health and the page answer however full the quota is. */
    if (c->route && c->route->access != PUBLIC) cria_account_use(&c->x.account);
    if (*piece_len > 0) {
        take_piece(c, (cria_str){piece, *piece_len});
        *piece_len = 0;
        result = c->n_received <= MAX_DROPPED_BYTES ? MHD_YES : MHD_NO;
    } else {
        run_route(c);
        result = respond(c, method, path);
    }
    cria_account_use(NULL);
    return result;
}

void http_on_completed(CRIA_UNUSED void *context, CRIA_UNUSED struct MHD_Connection *client, void **state,
                       CRIA_UNUSED enum MHD_RequestTerminationCode code) {
    call *c = *state;
    if (!c) return;
    generation_destroy(c->x.generation);
    cria_buffer_deinit(&c->body);
    exchange_deinit(&c->x);
    connection_await(c->connection, AWAITS_REQUEST);
    cria_free(c);
    *state = NULL;
}
