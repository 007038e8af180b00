#include "server/http.h"

#include "base/alloc.h"
#include "base/log.h"
#include "server/generate.h"
#include "server/guard.h"
#include "server/output.h"
#include "server/routes.h"

#include <errno.h>
#include <malloc.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A client sees a refusal only after it has sent its body, so one that is not far too large is read and dropped. */
enum { MAX_DROPPED_BYTES = 4 * HTTP_MAX_BODY_BYTES, STREAM_BLOCK_BYTES = 16 << 10 };

typedef struct {
    exchange x;
    const route *route;
    cria_buffer body;
    size_t n_received, n_held; /* Bytes of the body. The held ones count in the server's n_body_bytes. */
} call;

/* The time that the server takes is not the client's idleness. Starting the clock again resets it. */
static void run_idle_clock(const exchange *x, bool runs) {
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, runs ? x->server->settings.idle_s : 0);
}

/* ---- Responses ---- */

static ssize_t read_stream(void *context, CRIA_UNUSED uint64_t offset, char *out, size_t max_len) {
    exchange *x = context;
    run_idle_clock(x, false);
    while (x->out.len == 0 && !x->out.failed && !x->generation->has_ended) generation_stream(x->generation);
    run_idle_clock(x, true);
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
    const char *headers[][2] = {
        {"Content-Type", x->content_type ? x->content_type : "application/json; charset=utf-8"},
        {"Location", x->location},
        {"Cache-Control", "no-store"},
        {"X-Accel-Buffering", "no"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"},
        {"Connection", x->server->is_draining ? "close" : NULL},
        {"Retry-After", x->status == MHD_HTTP_TOO_MANY_REQUESTS ? "1" : NULL},
        {"Access-Control-Allow-Origin", origin},
        {"Access-Control-Allow-Headers", origin ? exchange_header(x, "Access-Control-Request-Headers") : NULL},
        {"Access-Control-Allow-Methods", origin ? "GET, POST" : NULL},
    };
    for (size_t i = 0; i < CRIA_COUNT(headers); i++)
        if (headers[i][1] && *headers[i][1] && !MHD_add_response_header(response, headers[i][0], headers[i][1]))
            return false;
    return true;
}

static enum MHD_Result respond(exchange *x, const char *method, const char *path) {
    bool is_stream = x->error.status == CRIA_OK && x->generation && x->generation->is_stream;
    if (x->error.status != CRIA_OK) {
        cria_buffer_deinit(&x->out);
        x->content_type = NULL;
        send_json(x, exchange_describe_error(x));
        if (strcmp(method, "POST") == 0)
            cria_log(CRIA_LOG_INFO, "%u for %.100s: %s", x->status, path, x->error.message);
    }
    if (x->out.failed) return MHD_NO; /* There is no memory even to say so. */
    if (is_stream) x->content_type = "text/event-stream";
    struct MHD_Response *response =
        is_stream ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, x, NULL)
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
        exchange_refuse(x, MHD_HTTP_CONTENT_TOO_LARGE, "the request's body is larger than the limit of %d MiB",
                        HTTP_MAX_BODY_BYTES >> 20);
}

static void release_body(call *c) {
    cria_buffer_deinit(&c->body);
    c->x.server->n_body_bytes -= c->n_held;
    c->n_held = 0;
}

/* All that can be refused from the headers alone. */
static cria_status check_head(call *c, const char *method, const char *path) {
    exchange *x = &c->x;
    CRIA_TRY(guard_check_caller(x));
    if (strcmp(method, "OPTIONS") == 0) return CRIA_OK;
    c->route = route_find(x, method, path);
    if (!c->route || c->route->is_public) return x->error.status;
    CRIA_TRY(guard_check_key(x));
    if (!x->server->is_ready) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "Loading model");
    x->served = &x->server->served;
    return CRIA_OK;
}

static void take_piece(call *c, cria_str piece) {
    exchange *x = &c->x;
    c->n_received += piece.len;
    if (c->n_received > HTTP_MAX_BODY_BYTES) refuse_size(x);
    if (x->error.status != CRIA_OK) return;
    c->n_held += piece.len;
    if (atomic_fetch_add(&x->server->n_body_bytes, piece.len) + piece.len <= HTTP_MAX_BODIES_BYTES) {
        cria_buffer_append(&c->body, piece);
        return;
    }
    exchange_refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
                    "the open requests' bodies add up to the limit of %d MiB; try again soon",
                    HTTP_MAX_BODIES_BYTES >> 20);
    release_body(c);
}

static void run_route(call *c) {
    exchange *x = &c->x;
    if (c->body.failed) (void)cria_no_memory(&x->error);
    if (!c->route || x->error.status != CRIA_OK) return;
    if (strcmp(c->route->method, "POST") == 0) exchange_read_body(x, cria_buffer_view(&c->body));
    cria_buffer_deinit(&c->body); /* It still counts, since it lives on as JSON. */
    run_idle_clock(x, false);
    if (x->error.status == CRIA_OK) c->route->handle(x);
    run_idle_clock(x, true);
}

/* Called with the headers, then with each piece of the body, then once more. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, CRIA_UNUSED const char *version, const char *piece,
                                  size_t *piece_len, void **state) {
    call *c = *state;
    if (!c) {
        c = *state = cria_calloc(1, sizeof *c);
        if (!c) return MHD_NO;
        c->x = (exchange){.server = context, .connection = connection};
        c->x.server->n_exchanges++;
        check_head(c, method, path);
        const char *length = exchange_header(&c->x, "Content-Length");
        if (!length || strtoull(length, NULL, 10) <= MAX_DROPPED_BYTES) return MHD_YES;
        refuse_size(&c->x);
    } else if (*piece_len > 0) {
        take_piece(c, (cria_str){piece, *piece_len});
        *piece_len = 0;
        return c->n_received <= MAX_DROPPED_BYTES ? MHD_YES : MHD_NO;
    }
    run_route(c);
    return respond(&c->x, method, path);
}

static void on_completed(CRIA_UNUSED void *context, CRIA_UNUSED struct MHD_Connection *connection, void **state,
                         CRIA_UNUSED enum MHD_RequestTerminationCode code) {
    call *c = *state;
    if (!c) return;
    generation_destroy(c->x.generation);
    exchange_deinit(&c->x);
    release_body(c);
    c->x.server->n_exchanges--;
    cria_free(c);
    *state = NULL;
}

/* ---- Listening ---- */

/* libmicrohttpd closes a connection past the limit without a word, so the log gives the cause, once. */
static void on_connection(void *context, CRIA_UNUSED struct MHD_Connection *connection, CRIA_UNUSED void **state,
                          enum MHD_ConnectionNotificationCode code) {
    static atomic_bool is_noted;
    server *s = context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED)
        s->n_connections--;
    else if (++s->n_connections == HTTP_MAX_CONNECTIONS && !atomic_exchange(&is_noted, true))
        cria_log(CRIA_LOG_INFO, "the limit of %d connections is reached; whenever it is, new ones are closed",
                 HTTP_MAX_CONNECTIONS);
}

/* Binds here, not in libmicrohttpd, to be able to say why it failed. -1 then, with errno set. */
static int listen_on(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void describe_address(listener *l, server *s, int fd) {
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    char host[64] = "", port[8] = "";
    getsockname(fd, (struct sockaddr *)&address, &len);
    getnameinfo((struct sockaddr *)&address, len, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(l->url, sizeof l->url, address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    s->is_on_loopback = strncmp(host, "127.", strlen("127.")) == 0 || strcmp(host, "::1") == 0;
}

cria_status listener_open(listener *l, server *s, cria_error *err) {
    const server_settings *settings = &s->settings;
    char port[8];
    snprintf(port, sizeof port, "%u", (uint16_t)settings->port);
    struct addrinfo *address;
    int failure = getaddrinfo(settings->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (failure)
        return cria_fail(err, CRIA_ERR_INVALID, "--host %.200s: %s; give an address of this machine", settings->host,
                         gai_strerror(failure));
    int fd = listen_on(address), cause = errno;
    freeaddrinfo(address);
    if (fd < 0)
        return cria_fail(err, CRIA_ERR_IO, "cannot listen on %.200s port %s: %s; choose another --port or --host",
                         settings->host, port, strerror(cause));
    describe_address(l, s, fd);
    /* By default connections' threads spread over eight heaps for each core, and each grows to its own peak. */
    mallopt(M_ARENA_MAX, 1);
    l->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
                                 NULL, on_request, s, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_NOTIFY_COMPLETED,
                                 on_completed, NULL, MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
                                 MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)settings->idle_s, MHD_OPTION_CONNECTION_LIMIT,
                                 (unsigned)HTTP_MAX_CONNECTIONS, MHD_OPTION_END);
    return l->daemon ? CRIA_OK : cria_fail(err, CRIA_ERR_IO, "cannot start the HTTP server: %s", strerror(errno));
}

void listener_stop_accepting(listener *l) {
    int fd = MHD_quiesce_daemon(l->daemon);
    /* The system has completed these connections, so their clients count them as accepted. */
    for (;;) {
        struct sockaddr_storage client;
        socklen_t len = sizeof client;
        int connection = accept4(fd, (struct sockaddr *)&client, &len, SOCK_CLOEXEC);
        if (connection < 0) break;
        MHD_add_connection(l->daemon, connection, (struct sockaddr *)&client, len);
    }
    shutdown(fd, SHUT_RDWR); /* It may be closed only after the daemon has stopped, so the process's end does that. */
}

void listener_close(listener *l) {
    if (l->daemon) MHD_stop_daemon(l->daemon);
    *l = (listener){0};
}
