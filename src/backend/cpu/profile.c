/* A task counts under the name of its first instruction, with all that is fused into it. */
#include "backend/cpu/executor.h"

#include <stdio.h>

static const char *plain_name(const cria_cpu_task *task) {
    if (task->reach == CRIA_REACH_ROW) return "norms, rope and other rows";
    cria_op op = task->instructions[0]->node->op;
    return op == CRIA_OP_SAMPLE ? "sampling" : op == CRIA_OP_EXPERT_LINEAR ? "routing" : "recurrence";
}

void cria_cpu_task_profile(const cria_executor *executor, const cria_cpu_task *task, double ms) {
    if (cria_batch_count(&executor->batch, task->rows) == 0) return;
    cria_profile_line work = {.ms = ms};
    for (size_t i = task->n_instructions; i-- > 0;) {
        const cria_instruction *instruction = task->instructions[i];
        if (instruction->op->count_work) instruction->op->count_work(executor, instruction, &work);
    }
    if (!work.name[0]) snprintf(work.name, sizeof work.name, "%s", plain_name(task));
    cria_profile_add(executor->profile, &work);
}
