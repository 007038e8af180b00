/* Operators with recurrent state. Positions must go in order, so threads split the sequences and the state. */
#include "backend/cpu/kernels/recurrent.h"
#include "backend/cpu/operators.h"

typedef struct recurrent_job recurrent_job;

struct recurrent_job {
    const cria_executor *executor;
    const cria_instruction *self;
    size_t n_parts; /* Of one sequence's state. */
    void (*run_part)(const recurrent_job *job, const cria_run *run, size_t part, float *state);
};

static void run_sequence_part(void *context, size_t item, size_t thread) {
    (void)thread;
    const recurrent_job *job = context;
    const cria_executor *executor = job->executor;
    const cria_run *runs = executor->batch.runs;
    size_t first = item / job->n_parts, slot = runs[first].state_slot;
    if (first > 0 && runs[first - 1].state_slot == slot) return; /* The item of its first run takes it. */
    float *state = (float *)executor->states.data + slot * executor->graph->state_len + job->self->node->state.offset;
    for (size_t i = first; i < executor->batch.n_runs && runs[i].state_slot == slot; i++)
        job->run_part(job, &runs[i], item % job->n_parts, state);
}

static void run_job(recurrent_job job) {
    cria_pool_run(job.executor->pool, job.executor->batch.n_runs * job.n_parts, run_sequence_part, &job);
}

static const float *input_row(const recurrent_job *job, size_t input, size_t row) {
    return cria_buffer_row(job->executor, job->self->inputs[input], row);
}

/* ---- Causal convolution. The state is [tap][channel], and a part is a range of channels. ---- */

enum { PART_CHANNELS = 512 };

static void convolve_part(const recurrent_job *job, const cria_run *run, size_t part, float *state) {
    const cria_instruction *self = job->self;
    size_t first = part * PART_CHANNELS;
    cria_conv_call call = {.n_taps = self->node->state.n_taps,
                           .len = cria_min(PART_CHANNELS, self->width - first),
                           .stride = self->width,
                           .kernel = self->weights.vector + first,
                           .history = state + first};
    for (size_t tap = 0; run->first_slot == 0 && tap + 1 < call.n_taps; tap++)
        memset(call.history + tap * call.stride, 0, call.len * sizeof(float));
    for (size_t row = run->first_row; row < run->first_row + run->n_rows; row++) {
        call.x = input_row(job, 0, row) + first;
        call.out = (float *)cria_buffer_row(job->executor, self, row) + first;
        CRIA_KERNELS(cria_recurrent_kernels, job->executor->level)->causal_conv(&call);
    }
}

static void run_causal_conv(const cria_executor *executor, const cria_instruction *self) {
    run_job((recurrent_job){executor, self, cria_ceil_div(self->width, PART_CHANNELS), convolve_part});
}

/* ---- The delta rule. A part is a range of one head's columns, and its state is contiguous. ---- */

enum { QUERY, KEY, VALUE, BETA, LOG_DECAY };

static size_t count_value_heads(const cria_instruction *self) {
    return self->inputs[BETA]->width;
}

static void update_part(const recurrent_job *job, const cria_run *run, size_t part, float *state) {
    const cria_instruction *self = job->self;
    size_t n_heads = count_value_heads(self), n_key_heads = self->node->state.n_key_heads;
    size_t d_key = self->inputs[KEY]->width / n_key_heads, d_value = self->width / n_heads;
    size_t head = part % n_heads, column = part / n_heads * CRIA_DELTA_COLUMNS;
    size_t key_offset = head % n_key_heads * d_key, value_offset = head * d_value + column;
    cria_delta_call call = {.d_key = d_key,
                            .n_columns = cria_min(CRIA_DELTA_COLUMNS, d_value - column),
                            .state = state + value_offset * d_key};
    if (run->first_slot == 0) memset(call.state, 0, d_key * call.n_columns * sizeof(float));
    for (size_t row = run->first_row; row < run->first_row + run->n_rows; row++) {
        call.query = input_row(job, QUERY, row) + key_offset;
        call.key = input_row(job, KEY, row) + key_offset;
        call.value = input_row(job, VALUE, row) + value_offset;
        call.beta = input_row(job, BETA, row)[head];
        call.log_decay = input_row(job, LOG_DECAY, row)[head];
        call.out = (float *)cria_buffer_row(job->executor, self, row) + value_offset;
        CRIA_KERNELS(cria_recurrent_kernels, job->executor->level)->delta_rule(&call);
    }
}

static void run_delta_rule(const cria_executor *executor, const cria_instruction *self) {
    size_t n_heads = count_value_heads(self), parts_per_head = cria_ceil_div(self->width / n_heads, CRIA_DELTA_COLUMNS);
    run_job((recurrent_job){executor, self, n_heads * parts_per_head, update_part});
}

/* ---- Any of them ---- */

static void run_recurrence(const cria_executor *executor, const cria_instruction *self) {
#define RUN(each, weight, run)                                                                                         \
    if (self->node->op == (each)) run(executor, self);
    CRIA_RECURRENCES(RUN)
}

const cria_operator cria_cpu_recurrence = {CRIA_REACH_STEP, .run_step = run_recurrence};
