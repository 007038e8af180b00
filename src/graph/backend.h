/* backend.h: what a device offers. It owns the byte layout of its weights, pages and values.
 * Threads: weights never change, so executors may share them. An executor serves one thread at a time. */
#pragma once

#include "base/buffer.h"
#include "graph/batch.h"
#include "graph/cache_item.h"
#include "graph/graph.h"
#include "graph/profile.h"

typedef struct cria_device_weights cria_device_weights;
typedef struct cria_executor cria_executor;

typedef struct {
    uint32_t device;    /* Which of the back end's devices takes the weights. Executors run where their weights are. */
    uint32_t n_threads; /* 0: one per usable core. */
    cria_progress progress;
    /* For a drafter: its target's weights. A back end that drives several devices finds the place from them. */
    const cria_device_weights *target;
    uint64_t spare_bytes; /* For the CPU, which can leave weights in their file: the memory that must stay free. */
    /* Reads no tensor. The executors of such weights are planned in full but reserve nothing, so they cannot run: they
     * are there to be described. */
    bool is_rehearsal;
    /* For a tower, whose steps all have many rows: F16 and BF16 matrices may then multiply in 16-bit integers. */
    bool has_many_rows;
} cria_upload_options;

typedef struct {
    uint32_t max_rows, max_outputs, max_runs;
    uint32_t max_positions; /* Of one sequence. */
    uint32_t n_pages[CRIA_POOL_COUNT];
    uint32_t n_state_slots;
    cria_type key_type, value_type; /* I16, F16, BF16, F32, Q8_0 or Q4_0. */
    uint32_t n_threads;             /* Never 0. */
    bool poison;                    /* Fill each buffer with NaN when its value dies. */
    /* Optional: an executor of the same back end that outlives this one and never runs at the same time. It lends its
     * threads, and the layers that the graph borrows. */
    cria_executor *companion;
    /* The companion also lends the memory for a step's values, so a step of any that share it ends all their results.
     */
    bool shares_buffers;
} cria_executor_options;

static inline cria_batch_limits cria_batch_limits_of(const cria_executor_options *options) {
    return (cria_batch_limits){options->max_rows, options->max_outputs, options->max_runs, options->max_positions};
}

static inline size_t cria_most_rows(const cria_executor_options *options, cria_rows rows) {
    return cria_count_rows(rows, options->max_rows, options->max_outputs);
}

typedef struct {
    const char *device; /* For people, such as "CPU avx2". */
    uint64_t cache_bytes, compute_bytes;
    uint64_t weight_bytes; /* Of the weights that it was made from, if all are in memory. */
    size_t item_bytes[CRIA_ITEM_KIND_COUNT];
} cria_executor_info;

typedef struct {
    /* These two are for back ends that have devices of their own. Both say why they fail: the first if there is none,
     * and the second, which still gives the name, if that one cannot be used. */
    cria_status (*count_devices)(uint32_t *out, cria_error *err);
    cria_status (*describe_device)(uint32_t index, cria_device_info *out, cria_error *err);

    /* Takes in the tensors of the graph's needed nodes. They must outlive the weights; the graph need not. */
    cria_status (*upload)(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                          cria_error *err);
    void (*destroy_weights)(cria_device_weights *weights);

    /* Plans and reserves all that any step can need; memory is committed on first use. The graph uses no tensor that
     * was not uploaded, and it and the weights outlive the executor. */
    cria_status (*create_executor)(const cria_device_weights *weights, const cria_graph *graph,
                                   cria_executor_options options, cria_executor **out, cria_error *err);
    void (*destroy_executor)(cria_executor *executor);
    cria_executor_info (*describe)(const cria_executor *executor);

    void (*copy_page)(cria_executor *executor, cria_page_pool pool, uint32_t from, uint32_t to);
    void (*copy_state)(cria_executor *executor, uint32_t from_slot, uint32_t to_slot);
    /* For the cache on disk, which ranks lack. An item has the size that `describe` gives. A read is false if the
     * device has failed, and writing NULL clears the item. */
    bool (*read_item)(cria_executor *executor, cria_cache_item item, uint8_t *out);
    void (*write_item)(cria_executor *executor, cria_cache_item item, const uint8_t *bytes);
    /* Optional. Appends what decides an item's bits besides the graph, the cache types and the library's own code. */
    void (*identify)(const cria_executor *executor, cria_buffer *out);

    /* One step. Neither allocates. The batch was filled for the executor's graph, or for the one that it is a part of,
     * and stays as it is until wait returns. */
    void (*submit)(cria_executor *executor, const cria_batch *batch);
    cria_status (*wait)(cria_executor *executor, cria_error *err);

    /* Results of the last step, valid until the next. The view is empty if the output was not declared or `row` was not
     * an output row. */
    cria_f32_span (*read_output)(cria_executor *executor, cria_output_kind kind, uint32_t row);
    cria_f32_span (*read_export)(cria_executor *executor, size_t index); /* All its rows, one after another. */
    cria_sample_result_span (*read_samples)(cria_executor *executor);

    /* Optional. Later steps add their costs to `profile`, until it is set to NULL. */
    void (*set_profile)(cria_executor *executor, cria_profile *profile);
} cria_backend;
