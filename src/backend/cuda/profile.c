/* A call counts under the name of its kind, with its tail. Products are told apart by type and shape. */
#include "backend/cuda/executor.h"

#include <stdio.h>

static const char *const NAMES[] = {
    [CRIA_CUDA_ROW_CHAIN] = "rope and other rows",
    [CRIA_CUDA_GATHER] = "embedding",
    [CRIA_CUDA_ROUTING] = "routing",
    [CRIA_CUDA_ATTENTION] = "attention",
    [CRIA_CUDA_SELECTION] = "selection",
    [CRIA_CUDA_RECURRENCE] = "recurrence",
    [CRIA_CUDA_SAMPLING] = "sampling",
};

/* Only the device knows which experts were read, so this takes each choice for another. */
static void count_product(const cria_cuda_product *p, int n_rows, cria_profile_line *out) {
    int n_outputs = 0, n_pairs = n_rows * p->routing.k, n_experts = p->routing.n_experts;
    for (int m = 0; m < p->n_matrices; m++) n_outputs += p->matrices[m].n_outputs;
    cria_type type = p->format.type;
    snprintf(out->name, sizeof out->name, "%s %s %d x %d", n_experts ? "experts" : "linear",
             cria_type_describe(type)->name, n_outputs, p->n_inputs);
    int n_read = !n_experts ? 1 : n_pairs < n_experts ? n_pairs : n_experts;
    out->n_bytes = (double)cria_type_bytes(type, p->n_inputs) * n_outputs * n_read;
    *(cria_type_is_float(type) ? &out->n_float_products : &out->n_integer_products) =
        (double)p->n_inputs * n_outputs * n_pairs;
}

void cria_cuda_profile_step(const cria_executor *executor) {
    for (size_t i = 0; i < executor->program.calls.len; i++) {
        const cria_cuda_call *call = executor->program.calls.data[i];
        int n_rows = cria_cuda_step_rows(&executor->step, call->rows);
        if (n_rows == 0) continue;
        cria_profile_line work = {.ms = call->last_ms};
        if (call->kind == CRIA_CUDA_PRODUCT)
            count_product(&call->product, n_rows, &work);
        else
            snprintf(work.name, sizeof work.name, "%s", NAMES[call->kind]);
        cria_profile_add(executor->profile, &work);
    }
}
