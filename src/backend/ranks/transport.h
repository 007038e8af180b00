/* transport.h: what the MPI plug-in offers. Threads: one at a time. One transfer is under way at a time. */
#pragma once

#include <stdbool.h>

typedef struct {
    int rank, n_ranks;
    int n_here; /* The ranks on this machine. */
} cria_job_shape;

/* Each function that returns text gives NULL, or else why it failed. */
typedef struct {
    const char *(*join)(cria_job_shape *out);
    void (*leave)(void);
    /* If `is_awaited`, the transfer is not done until the other rank has begun to receive. */
    const char *(*start_send)(int rank, const void *data, int size_bytes, bool is_awaited);
    const char *(*start_receive)(int rank, void *data, int size_bytes);
    /* Moves the transfer on without waiting. */
    const char *(*poll)(bool *is_done);
} cria_transport;
