/* Operators with recurrent state. Positions must go in order, so threads split the sequences and the state. */
#include "backend/cpu/kernels/recurrent.h"
#include "backend/cpu/operators.h"
#include "graph/scalar.h"

typedef struct recurrent_job recurrent_job;

struct recurrent_job {
    const cria_executor *executor;
    const cria_instruction *self;
    size_t n_parts; /* Of one sequence's state. */
    void (*run_part)(const recurrent_job *job, const cria_run *run, size_t part, float *state);
};

static void run_sequence_part(void *context, size_t item, CRIA_UNUSED size_t thread) {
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

/* ---- Causal convolution. The state is [phase][tap][channel], and a part is a range of channels. A dilated one is as
 * many plain ones as it has phases, which take the positions in turn. ---- */

static size_t part_channels(const cria_instruction *self) {
    enum { PART_CHANNELS = 512 };
    const cria_instruction *added_taps = self->inputs[1];
    return added_taps ? self->width / (added_taps->width / self->node->state.n_taps) : PART_CHANNELS;
}

static void convolve_part(const recurrent_job *job, const cria_run *run, size_t part, float *state) {
    const cria_instruction *self = job->self;
    size_t first = part * part_channels(self), dilation = self->node->state.dilation;
    cria_conv_call call = {.n_taps = self->node->state.n_taps,
                           .len = cria_min(part_channels(self), self->width - first),
                           .stride = self->width,
                           .kernel = self->weights.vector + first};
    for (size_t i = 0; run->first_slot == 0 && i < (call.n_taps - 1) * dilation; i++)
        memset(state + i * call.stride + first, 0, call.len * sizeof(float));
    for (size_t i = 0, row = run->first_row; i < run->n_rows; i++, row++) {
        call.history = state + (run->first_slot + i) % dilation * (call.n_taps - 1) * call.stride + first;
        call.x = input_row(job, 0, row) + first;
        if (self->inputs[1]) call.added_taps = input_row(job, 1, row) + part * call.n_taps;
        call.out = (float *)cria_buffer_row(job->executor, self, row) + first;
        CRIA_KERNELS(cria_recurrent_kernels, job->executor->level)->causal_conv(&call);
    }
}

static void run_causal_conv(const cria_executor *executor, const cria_instruction *self) {
    run_job((recurrent_job){executor, self, cria_ceil_div(self->width, part_channels(self)), convolve_part});
}

/* ---- The delta rule and Mamba-2. A part is a range of one head's columns, and its state is contiguous. ---- */

enum { QUERY, KEY, VALUE, BETA, DECAY };

static size_t count_value_heads(const cria_instruction *self) {
    return self->inputs[BETA]->width;
}

static void update_part(const recurrent_job *job, const cria_run *run, size_t part, float *state) {
    const cria_instruction *self = job->self;
    const cria_recurrent_kernels *kernels = CRIA_KERNELS(cria_recurrent_kernels, job->executor->level);
    size_t n_heads = count_value_heads(self), n_decays = self->inputs[DECAY]->width / n_heads;
    size_t d_key = self->inputs[KEY]->width / self->node->state.n_key_heads, d_value = self->width / n_heads;
    size_t head = part % n_heads, column = part / n_heads * CRIA_DELTA_COLUMNS;
    size_t key_offset = cria_key_head_of(self->node, head, n_heads) * d_key, value_offset = head * d_value + column;
    cria_delta_kernel *kernel = self->node->op == CRIA_OP_STATE_SPACE ? kernels->state_space
                                : n_decays > 1                        ? kernels->delta_rule_by_channel
                                                                      : kernels->delta_rule;
    cria_delta_call call = {.d_key = d_key,
                            .n_columns = cria_min(CRIA_DELTA_COLUMNS, d_value - column),
                            .state = state + value_offset * d_key};
    if (run->first_slot == 0) memset(call.state, 0, d_key * call.n_columns * sizeof(float));
    for (size_t row = run->first_row; row < run->first_row + run->n_rows; row++) {
        call.query = input_row(job, QUERY, row) + key_offset;
        call.key = input_row(job, KEY, row) + key_offset;
        call.value = input_row(job, VALUE, row) + value_offset;
        call.beta = input_row(job, BETA, row)[head];
        call.decay = input_row(job, DECAY, row) + head * n_decays;
        call.out = (float *)cria_buffer_row(job->executor, self, row) + value_offset;
        kernel(&call);
    }
}

static void run_matrix_rule(const cria_executor *executor, const cria_instruction *self) {
    size_t n_heads = count_value_heads(self), parts_per_head = cria_ceil_div(self->width / n_heads, CRIA_DELTA_COLUMNS);
    run_job((recurrent_job){executor, self, n_heads * parts_per_head, update_part});
}

/* ---- Recent rows and tokens ---- */

static void recall_rows(const recurrent_job *job, const cria_run *run, CRIA_UNUSED size_t part, float *state) {
    size_t n_kept = job->self->node->state.len, width = job->self->width - n_kept;
    if (run->first_slot == 0) memset(state, 0, n_kept * sizeof *state);
    for (size_t row = run->first_row; row < run->first_row + run->n_rows; row++) {
        float *out = cria_buffer_row(job->executor, job->self, row);
        memcpy(out, state, n_kept * sizeof *state);
        memcpy(out + n_kept, input_row(job, 0, row), width * sizeof *out);
        memcpy(state, out + width, n_kept * sizeof *state);
    }
}

static void run_recent_rows(const cria_executor *executor, const cria_instruction *self) {
    run_job((recurrent_job){executor, self, 1, recall_rows});
}

static void recall_tokens(const recurrent_job *job, const cria_run *run, CRIA_UNUSED size_t part, float *state) {
    const cria_node *node = job->self->node;
    if (run->first_slot == 0) memset(state, 0, node->state.len * sizeof *state);
    for (size_t row = run->first_row; row < run->first_row + run->n_rows; row++)
        cria_recall_tokens(node, job->executor->batch.rows[row].token, state,
                           cria_buffer_row(job->executor, job->self, row));
}

static void run_recent_tokens(const cria_executor *executor, const cria_instruction *self) {
    run_job((recurrent_job){executor, self, 1, recall_tokens});
}

/* ---- Any of them ---- */

static void run_recurrence(const cria_executor *executor, const cria_instruction *self) {
#define RUN(each, weight, run)                                                                                         \
    if (self->node->op == (each)) run(executor, self);
    CRIA_RECURRENCES(RUN)
}

const cria_operator cria_cpu_recurrence = {CRIA_REACH_STEP, .run_step = run_recurrence};

/* ---- The row before, which needs no state ---- */

static void run_previous_row(const cria_executor *executor, const cria_instruction *self) {
    const cria_batch *batch = &executor->batch;
    for (size_t row = 0; row < cria_batch_count(batch, self->rows); row++) {
        void *out = cria_buffer_row(executor, self, row);
        if (row == batch->runs[batch->rows[row].run].first_row)
            memset(out, 0, self->row_bytes);
        else
            memcpy(out, cria_buffer_row(executor, self->inputs[0], row - 1), self->row_bytes);
    }
}

const cria_operator cria_cpu_previous_row = {CRIA_REACH_STEP, .run_step = run_previous_row};
