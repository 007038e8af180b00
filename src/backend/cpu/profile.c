/* A task counts under the name of its first instruction, with all that is fused into it. */
#include "backend/cpu/executor.h"

#include <stdio.h>

static cria_profile_line *find_line(cria_profile *profile, const char *name) {
    for (size_t i = 0; i < profile->n_lines; i++)
        if (strcmp(profile->lines[i].name, name) == 0) return &profile->lines[i];
    if (profile->n_lines < CRIA_COUNT(profile->lines)) profile->n_lines++;
    cria_profile_line *line = &profile->lines[profile->n_lines - 1];
    snprintf(line->name, sizeof line->name, "%s", name);
    return line;
}

static const char *plain_name(const cria_cpu_task *task) {
    if (task->reach == CRIA_REACH_ROW) return "norms, rope and other rows";
    cria_op op = task->instructions[0]->node->op;
    return op == CRIA_OP_SAMPLE ? "sampling" : op == CRIA_OP_EXPERT_LINEAR ? "routing" : "recurrence";
}

void cria_cpu_task_profile(const cria_executor *executor, const cria_cpu_task *task, double ms) {
    if (cria_batch_count(&executor->batch, task->rows) == 0) return;
    cria_profile_line work = {0};
    for (size_t i = task->n_instructions; i-- > 0;) {
        const cria_instruction *instruction = task->instructions[i];
        if (instruction->op->count_work) instruction->op->count_work(executor, instruction, &work);
    }
    cria_profile_line *line = find_line(executor->profile, work.name[0] ? work.name : plain_name(task));
    line->ms += ms;
    line->n_bytes += work.n_bytes;
    line->n_integer_products += work.n_integer_products;
    line->n_float_products += work.n_float_products;
}
