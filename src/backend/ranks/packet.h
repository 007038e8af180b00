/* packet.h: what rank 0 and the others tell each other. Ranks check that they are the same build before anything
 * else, so structs travel as they lie in memory, followed by what their pointers lead to. */
#pragma once

#include "format/checkpoint.h"
#include "graph/backend.h"

/* Zeroed means empty. It keeps its memory, so steps allocate only until the largest has been sent. */
typedef struct {
    CRIA_ARRAY(uint8_t) bytes;
    size_t n_read;
    bool failed; /* Memory ran out. */
} cria_packet;

void cria_packet_clear(cria_packet *packet);
void cria_packet_deinit(cria_packet *packet);
void cria_packet_put(cria_packet *packet, const void *items, size_t count, size_t size);
/* Items come out as they were put in, aligned. They stay in the packet. */
void *cria_packet_get(cria_packet *packet, size_t count, size_t size);

/* Tensors travel by name. `out` borrows from the checkpoint and the lender, and is the caller's after a failure too. */
void cria_packet_put_graph(cria_packet *packet, const cria_graph *graph);
cria_status cria_packet_get_graph(cria_packet *packet, const cria_checkpoint *checkpoint, const cria_graph *lender,
                                  cria_graph **out, cria_error *err);

/* Sampling rows stay behind. The result lies in the packet. */
void cria_packet_put_batch(cria_packet *packet, const cria_batch *batch, const cria_graph *graph,
                           cria_batch_limits limits);
const cria_batch *cria_packet_get_batch(cria_packet *packet);

/* A rank's first packet. */
typedef struct {
    char build[64];
    uint64_t model_hash;
} cria_greeting;

cria_greeting cria_greeting_of(uint64_t model_hash);

/* Rank 0's packets begin with an order, most of which stand for the back-end function of that name. */
typedef enum {
    CRIA_ORDER_FREE_BYTES,      /* Answered. */
    CRIA_ORDER_UPLOAD,          /* With a graph. */
    CRIA_ORDER_CREATE_EXECUTOR, /* With a graph. Answered. */
    CRIA_ORDER_DESTROY,         /* Weights or an executor. */
    CRIA_ORDER_COPY_PAGE,
    CRIA_ORDER_COPY_STATE,
    CRIA_ORDER_STEP, /* With a batch. Answered, with each export's length and rows. */
    CRIA_ORDER_STOP,
} cria_order_kind;

typedef struct {
    cria_order_kind kind;
    uintptr_t object, weights, companion; /* Named by the addresses of their stand-ins on rank 0. */
    bool is_rehearsal;
    cria_executor_options options;
    cria_page_pool pool;
    uint32_t from, to;
} cria_order;

typedef struct {
    cria_error error; /* That of an earlier order too, if it had no answer. */
    uint64_t free_bytes, cache_bytes, compute_bytes, weight_bytes;
} cria_answer;
