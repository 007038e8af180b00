#include "server/listener.h"

#include "base/log.h"
#include "base/span.h"
#include "base/system.h"
#include "server/http.h"

#include <errno.h>
#include <malloc.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 1000,
    MIN_CONNECTIONS = 16,
    OTHER_DESCRIPTORS = 32, /* For files and downloads. */
    /* Limits on memory count all of a thread's stack. Templates, schemas and grammars at their limits on depth are
     * seen to fit in a quarter of this. */
    STACK_BYTES = 1 << 20,
    PATROL_MS = 100,
    NOTE_PERIOD_MS = 60000,
};

/* ---- Limits ---- */

static size_t usable_descriptors(void) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = cria_max(files.rlim_cur, cria_min(files.rlim_max, 2 * MAX_CONNECTIONS));
    setrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur - cria_min(files.rlim_cur, OTHER_DESCRIPTORS);
}

/* A quarter of the system's memory always remains, since the cache may be on a GPU. */
static size_t spare_bytes(uint64_t promised_bytes) {
    uint64_t system_bytes = cria_system_free_bytes();
    system_bytes -= cria_min(promised_bytes, system_bytes / 4 * 3);
    return cria_min(system_bytes, cria_available_bytes());
}

/* Of the spare memory, requests get a half and connections' stacks a quarter. */
void listener_fit(listener *l, uint64_t promised_bytes) {
    server *s = l->server;
    size_t spare = spare_bytes(promised_bytes);
    s->quota.limit_bytes = spare / 2;
    size_t affordable = cria_min(usable_descriptors(), spare / 4 / STACK_BYTES);
    s->connections.limit = cria_max(MIN_CONNECTIONS, cria_min(MAX_CONNECTIONS, affordable));
}

/* ---- Letting clients in ---- */

static void on_connection(void *context, struct MHD_Connection *client, void **state,
                          enum MHD_ConnectionNotificationCode code) {
    listener *l = context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        connections_remove(&l->server->connections, *state);
        return;
    }
    *state = connections_add(&l->server->connections,
                             MHD_get_connection_info(client, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    sem_post(&l->has_taken_over);
}

/* Returns once the connection is in the list, so that a burst cannot pass the limit. False, with errno set, if no
 * client could be accepted. */
static bool accept_one(listener *l) {
    struct sockaddr_storage address;
    socklen_t len = sizeof address;
    int client = accept4(l->socket, (struct sockaddr *)&address, &len, SOCK_CLOEXEC);
    if (client < 0) return false;
    if (MHD_add_connection(l->daemon, client, (struct sockaddr *)&address, len) != MHD_YES) return true;
    /* The daemon says nothing if it has no memory for the connection. */
    struct timespec deadline = cria_time_after(1000);
    sem_clockwait(&l->has_taken_over, CLOCK_MONOTONIC, &deadline);
    return true;
}

/* False if the client has to stay in the system's queue for now. */
static bool let_in(listener *l) {
    const connection_list *connections = &l->server->connections;
    if (connections->len >= connections->limit) return false;
    return accept_one(l) || (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM);
}

static void patrol(server *s, double period_ms) {
    connection_rules rules = {
        .timeout_ms = 1000.0 * s->settings.idle_s,
        .needs_memory = s->quota.held_bytes > cria_quota_for_large(&s->quota) / 2,
        .is_stopping = s->is_draining,
    };
    size_t n_uploads = connections_patrol(&s->connections, rules, period_ms);
    if (n_uploads) cria_log(CRIA_LOG_INFO, "hung up on %zu stalled upload%s", n_uploads, n_uploads == 1 ? "" : "s");
}

static void *keep_the_door(void *context) {
    listener *l = context;
    connection_list *connections = &l->server->connections;
    for (double patrolled_ms = cria_now_ms(), next_note_ms = 0; l->is_running;) {
        struct pollfd port = {l->is_accepting ? l->socket : -1, POLLIN, 0};
        bool is_full = poll(&port, 1, PATROL_MS) > 0 && l->is_accepting && !let_in(l);
        double now_ms = cria_now_ms();
        if (is_full && now_ms >= next_note_ms) {
            next_note_ms = now_ms + NOTE_PERIOD_MS;
            cria_log(CRIA_LOG_INFO, "the limit of %zu connections is reached, so the longest idle ones make room%s",
                     (size_t)connections->len,
                     connections->len < MAX_CONNECTIONS ? "; more memory or descriptors (ulimit) would raise it" : "");
        }
        if (is_full) {
            connections_make_room(connections);
            usleep(1000);
        }
        if (now_ms - patrolled_ms < PATROL_MS) continue;
        patrol(l->server, now_ms - patrolled_ms);
        patrolled_ms = now_ms;
    }
    return NULL;
}

/* ---- The port ---- */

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

static cria_status open_port(listener *l, server *s, cria_error *err) {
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
    l->socket = fd;
    describe_address(l, s, fd);
    return CRIA_OK;
}

cria_status listener_open(listener *l, server *s, cria_error *err) {
    *l = (listener){.server = s, .is_accepting = true};
    CRIA_TRY(open_port(l, s, err));
    listener_fit(l, 0);
    sem_init(&l->has_taken_over, 0, 0);
    /* By default connections' threads spread over eight heaps for each core, and each grows to its own peak. */
    mallopt(M_ARENA_MAX, 1);
    l->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET, 0, NULL,
        NULL, http_on_request, s, MHD_OPTION_NOTIFY_COMPLETED, http_on_completed, NULL, MHD_OPTION_NOTIFY_CONNECTION,
        on_connection, l, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)s->settings.idle_s, MHD_OPTION_CONNECTION_LIMIT,
        2U * MAX_CONNECTIONS, MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES, MHD_OPTION_END);
    l->is_running = l->daemon != NULL;
    int failure = l->daemon ? pthread_create(&l->thread, NULL, keep_the_door, l) : errno;
    if (l->daemon && !failure) return CRIA_OK;
    l->is_running = false;
    return cria_fail(err, CRIA_ERR_IO, "cannot start the HTTP server: %s", strerror(failure));
}

void listener_stop_accepting(listener *l) {
    l->is_accepting = false;
    /* The system has completed these connections, so their clients count them as accepted. */
    while (l->server->connections.len < l->server->connections.limit && accept_one(l)) continue;
    shutdown(l->socket, SHUT_RDWR);
}

void listener_close(listener *l) {
    if (atomic_exchange(&l->is_running, false)) pthread_join(l->thread, NULL);
    if (l->daemon) MHD_stop_daemon(l->daemon);
    if (*l->url) close(l->socket);
    *l = (listener){0};
}
