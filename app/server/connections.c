#include "server/connections.h"

#include "base/alloc.h"
#include "base/system.h"

#include <sys/socket.h>

enum { PROGRESS_BYTES = 64 << 10 };

/* How long a client may take before it counts as stalled. Only a stream shows how fast its client reads. */
static const double STALL_MS[] = {[AWAITS_REQUEST] = 500, [AWAITS_BODY] = 2000, [AWAITS_READER] = 10000};

struct connection {
    connection_list *list; /* Its mutex guards all but `n_received`. */
    connection *next;
    int socket;
    connection_wait wait;
    double since_ms, delay_while_stopping_ms;
    size_t n_received; /* Since then. */
    bool is_hung_up;
};

connection *connections_add(connection_list *list, int socket) {
    connection *c = cria_malloc(1, sizeof *c);
    if (!c) return NULL;
    pthread_mutex_lock(&list->mutex);
    *c = (connection){list, list->first, socket, AWAITS_REQUEST, .since_ms = cria_now_ms()};
    list->first = c;
    list->len++;
    pthread_mutex_unlock(&list->mutex);
    return c;
}

void connections_remove(connection_list *list, connection *c) {
    if (!c) return;
    pthread_mutex_lock(&list->mutex);
    connection **link = &list->first;
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    list->len--;
    pthread_mutex_unlock(&list->mutex);
    cria_free(c);
}

void connection_await(connection *c, connection_wait wait) {
    pthread_mutex_lock(&c->list->mutex);
    c->wait = wait;
    c->since_ms = cria_now_ms();
    pthread_mutex_unlock(&c->list->mutex);
    c->n_received = 0;
}

void connection_count_received(connection *c, size_t n_bytes) {
    c->n_received += n_bytes;
    if (c->n_received >= PROGRESS_BYTES) connection_await(c, AWAITS_BODY);
}

/* Its thread wakes to an ended stream, and cleans up as if the client had left. */
static void hang_up(connection *c) {
    shutdown(c->socket, SHUT_RDWR);
    c->is_hung_up = true;
}

static bool is_stalled(const connection *c, double now_ms) {
    return c->wait != AWAITS_ITSELF && now_ms - c->since_ms >= STALL_MS[c->wait];
}

void connections_make_room(connection_list *list) {
    pthread_mutex_lock(&list->mutex);
    double now_ms = cria_now_ms();
    connection *oldest = NULL;
    bool is_one_leaving = false;
    for (connection *c = list->first; c; c = c->next) {
        is_one_leaving |= c->is_hung_up && c->wait != AWAITS_ITSELF;
        if (is_stalled(c, now_ms) && (!oldest || c->since_ms < oldest->since_ms)) oldest = c;
    }
    if (oldest && !is_one_leaving) hang_up(oldest);
    pthread_mutex_unlock(&list->mutex);
}

static bool is_overdue(const connection *c, connection_rules rules, double now_ms) {
    if (c->delay_while_stopping_ms >= rules.timeout_ms) return true;
    if (c->wait == AWAITS_READER) return false; /* libmicrohttpd sees whether it reads. */
    if (now_ms - c->since_ms >= rules.timeout_ms) return true;
    return c->wait == AWAITS_BODY && (rules.needs_memory || rules.is_stopping) && is_stalled(c, now_ms);
}

size_t connections_patrol(connection_list *list, connection_rules rules, double period_ms) {
    pthread_mutex_lock(&list->mutex);
    double now_ms = cria_now_ms();
    size_t n_uploads = 0;
    for (connection *c = list->first; c; c = c->next) {
        if (c->is_hung_up || c->wait == AWAITS_ITSELF) continue;
        if (rules.is_stopping) c->delay_while_stopping_ms += period_ms;
        if (!is_overdue(c, rules, now_ms)) continue;
        hang_up(c);
        n_uploads += c->wait == AWAITS_BODY;
    }
    pthread_mutex_unlock(&list->mutex);
    return n_uploads;
}
