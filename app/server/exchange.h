/* exchange.h: one HTTP request with its response, as a route's handler sees them. Each stays on one thread. */
#pragma once

#include "server/adapters.h"
#include "server/fields.h"
#include "server/server.h"

#include <openssl/sha.h>

typedef struct {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
} digest;

typedef struct exchange {
    server *server;
    const served_model *served;        /* Once it has been taken, as it is for most routes before their handlers. */
    char *model_name;                  /* By which it was asked for. May be empty. */
    const char *adapter_name;          /* If that was an adapter's. */
    float *adapter_scales;             /* For each of the model's. */
    double load_ms;                    /* How long it was waited for. */
    struct MHD_Connection *connection; /* NULL if there is no client, as in tests. */
    const char *path;                  /* Without --api-prefix. */
    const char *list_name;             /* As in the route. */
    fields in;                         /* The body, for a POST. */
    json_t *origins;                   /* Of its parts, if it is a translation (origins.h). */

    /* Requests share cached work only if both are equal. Each is zero if there is none. */
    struct {
        digest key, salt;
    } audience;
    bool reuses_prefix;
    uint64_t group; /* All its prompts get one share of the engine. */

    cria_account account;
    bool is_job, has_heavy_turn, is_glance;

    cria_error error;
    unsigned status;          /* 0: 200, or what suits the error. */
    size_t n_refused_tokens;  /* Of a prompt that does not fit. */
    const char *content_type; /* NULL: JSON. */
    const char *location;     /* For a redirection. */
    bool tells_start_time;    /* In a header, from which a scraper learns when the counters were zero. */
    cria_buffer out;
    size_t n_streamed;      /* Of its bytes. It is emptied once all have gone. */
    generation *generation; /* Destroy it before the exchange. If it streams, it goes on filling `out`. */

    /* For a stream that is no generation: waits, and adds to `out`. False at its end. */
    bool (*go_on)(struct exchange *x);
    json_t *watched; /* For its own use. */
} exchange;

/* A failure's message goes in x->error. */
typedef cria_status route_handler(exchange *x);

void exchange_init(exchange *x, server *s, struct MHD_Connection *client);
void exchange_deinit(exchange *x);

/* True if the other request came with the same key. */
bool exchange_has_same_key(const exchange *x, const exchange *other);

/* NULL if absent. */
const char *exchange_header(const exchange *x, const char *name);
const char *exchange_query(const exchange *x, const char *name);

/* Parses the body, which must be a JSON object, into x->in, and reads the fields that hold on every route. */
cria_status exchange_read_body(exchange *x, cria_str body);
/* Reads from `body`, which it takes, in place of the original. For dialects that translate into another. */
cria_status exchange_replace_body(exchange *x, json_t *body);
/* Ends the reading: gives the first mistake, or logs the fields that nobody read. */
cria_status exchange_finish_reading(exchange *x);
/* Takes the request on, so that it now goes before new ones for memory. Of the body it keeps only these fields, such as
 * "prompt echo". */
void exchange_accept(exchange *x, const char *kept_keys);

/* The model that the body or the query names, and whether it may be loaded. */
model_wish exchange_read_wish(exchange *x);
/* Sets x->served, which may mean waiting for room and for a load. The model stays until the exchange ends or drops it.
 */
cria_status exchange_take_model(exchange *x, model_wish wish);
/* Once its generation has been destroyed. */
void exchange_drop_model(exchange *x);

/* Counts the exchange among those that use an engine or wait for one, or refuses it if too many do. */
cria_status exchange_become_job(exchange *x);
/* Sets the options that keep clients apart: `cache_salt`, `reuse_prefix` and `group`. */
cria_status exchange_submit(exchange *x, cria_request_options options, cria_request **out);
/* Fails if the client has hung up, or the server is cancelling its requests. */
cria_status exchange_check_wanted(exchange *x);
/* cria_request_poll for a moment. Gives CRIA_ERR_CANCELLED if nobody wants the result any more. */
cria_status exchange_poll(exchange *x, cria_request *request, const cria_event **event);

cria_status exchange_refuse(exchange *x, unsigned status, const char *format, ...) CRIA_PRINTF(3);
/* Gives x->error its final words and x->status. Nothing more is charged to the account, since a full quota must not
 * keep the server from saying so. */
void exchange_settle_error(exchange *x);
/* Describes a settled error in a way that OpenAI's, Anthropic's and llama.cpp's clients all read. */
json_t *exchange_describe_error(const exchange *x);

/* What replies call the model. */
static inline const char *exchange_model_name(const exchange *x) {
    return x->adapter_name ? x->adapter_name : x->served->name;
}

static inline const cria_model_info *exchange_model_info(const exchange *x) {
    return cria_model_describe(x->served->model);
}

static inline const cria_engine_info *exchange_engine_info(const exchange *x) {
    return cria_engine_describe(x->served->engine);
}
