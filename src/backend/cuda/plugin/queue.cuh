/* queue.cuh: the plug-in's host side, as the kernels' launchers see it. */
#pragma once

#include "backend/cuda/driver.h"
#include "backend/cuda/plugin/warp.cuh"
#include "backend/cuda/tiles.h"

/* A step that has been seen, and from its second time on, its CUDA graph. */
struct Recording {
    cria_cuda_step step;
    cudaGraphExec_t graph;
    uint64_t last_use;
};

struct cria_cuda_queue {
    int device, n_sms;
    size_t most_shared_bytes; /* That a block can have if it asks. */
    cudaStream_t stream;
    struct Cublas *cublas; /* NULL until it is loaded, for this queue or for one that shares it. */
    bool uses_cublas;
    Recording recordings[32];
    uint64_t n_steps;
    char failure[256]; /* The first; empty until then. */
};

/* Notes a failure, unless there has been one. */
void fail(cria_cuda_queue &queue, const char *action, const char *reason);
/* False if this call failed or an earlier one did. */
bool check(cria_cuda_queue &queue, cudaError_t status, const char *action);

struct Launcher {
    cria_cuda_queue &queue;
    const cria_cuda_step &step;
    int n_rows; /* Of the call: at least 1. */

    template <class... Parameters, class... Arguments>
    void operator()(void (*kernel)(Parameters...), dim3 grid, int n_threads, size_t shared_size_bytes,
                    const Arguments &...arguments) const {
        cudaLaunchConfig_t config = {grid, dim3(n_threads), shared_size_bytes, queue.stream, nullptr, 0};
        check(queue, cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
    }
};

void run_row_chain(const Launcher &launch, const cria_cuda_row_chain &chain);
void run_tail(const Launcher &launch, const cria_cuda_tail &tail); /* As a kernel of its own, unless it is empty. */
void run_gather(const Launcher &launch, const cria_cuda_gather &gather);
void run_routing(const Launcher &launch, const cria_cuda_routing &routing);
void run_product(const Launcher &launch, const cria_cuda_product &product);
void run_attention(const Launcher &launch, const cria_cuda_attention &attention);
void run_selection(const Launcher &launch, const cria_cuda_selection &selection);
void run_recurrence(const Launcher &launch, const cria_cuda_recurrence &recurrence);
void run_sampling(const Launcher &launch, const cria_cuda_sampling &sampling);

void run_product_of_few_rows(const Launcher &launch, const cria_cuda_product &product);
bool can_take_many_rows(const Launcher &launch, const cria_cuda_product &product, const cria_cuda_tile &tile);
void run_product_of_many_rows(const Launcher &launch, const cria_cuda_product &product, const cria_cuda_tile &tile);

void load_cublas(cria_cuda_queue &queue, cria_cuda_queue &keeper);
void unload_cublas(cria_cuda_queue &queue);
void run_cublas_product(const Launcher &launch, const cria_cuda_product &product);
