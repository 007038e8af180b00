/* driver.h: what the plug-in offers. It needs nothing of the library. A `const char *` result is NULL for success, or
 * says what went wrong.
 * Threads: one at a time for each queue. */
#pragma once

#include "backend/cuda/calls.h"

typedef struct {
    char name[256];
    int capability;      /* 75 for 7.5. */
    int code_capability; /* That for which the kernels that it would run were compiled. */
    bool uses_host_memory;
    size_t shared_bytes_per_block;
    uint64_t free_bytes, total_bytes;
} cria_cuda_properties;

/* Work for one device, done in order. After its first failure a queue does nothing, and every wait reports that. */
typedef struct cria_cuda_queue cria_cuda_queue;

typedef struct {
    const char *version; /* cria's. The two sides must agree. */
    const char *(*count_devices)(int *out);
    const char *(*describe)(int device, cria_cuda_properties *out);

    const char *(*open)(int device, cria_cuda_queue **out);
    void (*close)(cria_cuda_queue *queue);
    /* Before a queue's first product by that method. A handle takes megabytes of the device, so queues that name the
     * same `keeper`, which may be one of them, share one. They must be on one device and never run at once. */
    void (*load_cublas)(cria_cuda_queue *queue, cria_cuda_queue *keeper);
    /* NULL if there is no room, which is not a failure of the queue. */
    void *(*allocate)(cria_cuda_queue *queue, size_t size_bytes);
    void (*release)(cria_cuda_queue *queue, void *memory);

    /* The host's memory must stay as it is until a wait. */
    void (*write)(cria_cuda_queue *queue, void *device, const void *host, size_t size_bytes);
    /* Wait before using the result. */
    void (*read)(cria_cuda_queue *queue, void *host, const void *device, size_t size_bytes);
    void (*copy)(cria_cuda_queue *queue, void *to, const void *from, size_t size_bytes);
    void (*fill)(cria_cuda_queue *queue, void *device, uint8_t byte, size_t size_bytes);
    /* A queue always runs the same calls, since it replays what it has recorded. */
    void (*run)(cria_cuda_queue *queue, cria_cuda_call *const *calls, size_t n_calls, const cria_cuda_step *step);
    /* The same, but call by call. It waits, and sets each one's last_ms. */
    void (*run_timed)(cria_cuda_queue *queue, cria_cuda_call *const *calls, size_t n_calls, const cria_cuda_step *step);
    const char *(*wait)(cria_cuda_queue *queue);
} cria_cuda_driver;

#define CRIA_CUDA_DRIVER_SYMBOL "cria_cuda_plugin"
