/* exchange.h: the server, and one HTTP request with its response, as a route's handler sees them.
 * Threads: each connection has its own. What they share never changes, or is atomic or locked. */
#pragma once

#include "cli/flags/model_flags.h"
#include "cli/flags/sampling_flags.h"
#include "server/fields.h"
#include "server/settings.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct generation generation;

typedef struct {
    server_settings settings;
    bool is_on_loopback;
    int64_t start_time;

    atomic_bool is_ready; /* The next three are valid from then on. */
    cli_runtime runtime;
    cli_sampling sampling;
    const char *model_name;

    atomic_bool is_draining, is_aborting;
    atomic_size_t n_connections, n_exchanges, n_jobs, n_body_bytes;

    pthread_mutex_t mutex;
    generation *generations; /* Those in progress, newest first. */
    uint64_t n_generations;
} server;

typedef struct {
    server *server;
    struct MHD_Connection *connection; /* NULL if there is no client, as in tests. */
    const char *path;                  /* Without --api-prefix. */
    fields in;                         /* The body, for a POST. */
    bool is_job;

    cria_error error;
    unsigned status;          /* 0: 200, or what suits the error. */
    size_t n_refused_tokens;  /* Of a prompt that does not fit. */
    const char *content_type; /* NULL: JSON. */
    const char *location;     /* For a redirection. */
    cria_buffer out;
    size_t n_streamed;      /* Of its bytes. It is emptied once all have gone. */
    generation *generation; /* The exchange owns it. If it streams, it goes on filling `out`. */
} exchange;

/* A failure's message goes in x->error. */
typedef cria_status route_handler(exchange *x);

/* NULL if absent. */
const char *exchange_header(const exchange *x, const char *name);
const char *exchange_query(const exchange *x, const char *name);

/* Parses the body, which must be a JSON object, into x->in. */
cria_status exchange_read_body(exchange *x, cria_str body);
/* Reads from `body`, which it takes, in place of the original. For dialects that translate into another. */
cria_status exchange_replace_body(exchange *x, json_t *body);
/* Ends the reading: gives the first mistake, or logs the fields that nobody read. */
cria_status exchange_finish_reading(exchange *x);
void exchange_deinit(exchange *x);

/* Counts the exchange among those that use the engine, or refuses it if too many do. */
cria_status exchange_become_job(exchange *x);
cria_status exchange_submit(exchange *x, const cria_request_options *options, cria_request **out);
/* cria_request_poll for a moment. Gives CRIA_ERR_CANCELLED if nobody wants the result any more. */
cria_status exchange_poll(exchange *x, cria_request *request, const cria_event **event);

cria_status exchange_refuse(exchange *x, unsigned status, const char *format, ...) CRIA_PRINTF(3);
/* Describes x->error in a way that OpenAI's, Anthropic's and llama.cpp's clients all read, and settles x->status. */
json_t *exchange_describe_error(exchange *x);

static inline const cria_model_info *exchange_model_info(const exchange *x) {
    return cria_model_describe(x->server->runtime.model);
}

static inline const cria_engine_info *exchange_engine_info(const exchange *x) {
    return cria_engine_describe(x->server->runtime.engine);
}
