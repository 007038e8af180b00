/* exchange.h: one HTTP request with its response, as a route's handler sees them. Each stays on one thread. */
#pragma once

#include "server/fields.h"
#include "server/server.h"

typedef struct {
    server *server;
    const served_model *served;        /* Set unless the route is public. */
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
    generation *generation; /* Destroy it before the exchange. If it streams, it goes on filling `out`. */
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
    return cria_model_describe(x->served->model);
}

static inline const cria_engine_info *exchange_engine_info(const exchange *x) {
    return cria_engine_describe(x->served->engine);
}
