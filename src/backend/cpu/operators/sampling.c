/* Sampling: a row of logits for each thread. */
#include "backend/cpu/operators.h"
#include "backend/cpu/sample.h"

typedef struct {
    const cria_executor *executor;
    const cria_instruction *self;
} sampling_job;

static void sample_row(void *context, size_t row, size_t thread) {
    const sampling_job *job = context;
    const cria_executor *executor = job->executor;
    const cria_instruction *logits = job->self->inputs[0];
    cria_cpu_sample(executor->level, (cria_f32_span){cria_buffer_row(executor, logits, row), logits->width},
                    &executor->batch.samples[row], cria_thread_scratch(executor, thread),
                    cria_buffer_row(executor, job->self, row));
}

static void run_sampling(const cria_executor *executor, const cria_instruction *self) {
    cria_pool_run(executor->pool, executor->batch.n_outputs, sample_row, &(sampling_job){executor, self});
}

static cria_cpu_needs sampling_needs(CRIA_UNUSED const cria_executor *executor, const cria_instruction *self) {
    return (cria_cpu_needs){.scratch_bytes = cria_cpu_sample_scratch_bytes(self->inputs[0]->width)};
}

const cria_operator cria_cpu_sampling = {CRIA_REACH_STEP, .run_step = run_sampling, .needs = sampling_needs};
