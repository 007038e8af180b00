/* The second pass: from instructions to tasks.
 *
 * The first instruction that has no task opens one, and every later one joins it that needs no barrier to do so.
 * A Llama layer becomes ten tasks. For a few rows, the five without products or attention need no other thread:
 *
 *     norm, quantise | Q, K, V | rope, store | attention | quantise | output, add |
 *     norm, quantise | gate, up, SiLU, multiply | quantise | down, add */
#include "backend/cpu/program.h"

#include "base/span.h"

static bool is_product(cria_reach reach) {
    return reach == CRIA_REACH_PRODUCT || reach == CRIA_REACH_EXPERTS;
}

/* How an instruction's inputs stand to the open task. */
typedef struct {
    size_t n_waiting; /* In no task yet. */
    size_t n_inside;  /* In the open task. */
    size_t n_earlier; /* In an earlier one, or constant. */
    bool aligned;     /* Those inside are as wide as the instruction, so one tile holds the same columns of each. */
} input_census;

static input_census count_inputs(const cria_instruction *instruction, size_t task) {
    input_census census = {.aligned = true};
    for (size_t i = 0; i < CRIA_MAX_INPUTS && instruction->inputs[i]; i++) {
        const cria_instruction *input = instruction->inputs[i];
        if (input->op && !input->task) {
            census.n_waiting++;
        } else if (input->task == task) {
            census.n_inside++;
            census.aligned &= input->width == instruction->width;
        } else {
            census.n_earlier++;
        }
    }
    return census;
}

static bool can_join(const cria_cpu_task *task, const cria_instruction *candidate) {
    const cria_instruction *first = task->instructions[0];
    cria_reach reach = candidate->op->reach;
    input_census inputs = count_inputs(candidate, first->task);
    if (inputs.n_waiting > 0) return false;
    bool is_sibling = reach == task->reach && inputs.n_inside == 0;
    bool is_epilogue = reach == CRIA_REACH_ELEMENT && inputs.n_inside > 0 && inputs.aligned;
    switch (task->reach) {
    case CRIA_REACH_ROW: return reach == CRIA_REACH_ROW || reach == CRIA_REACH_ELEMENT;
    case CRIA_REACH_PRODUCT: return is_sibling || is_epilogue;
    case CRIA_REACH_EXPERTS: /* Its tiles follow one routing, which means nothing to a result from elsewhere. */
        if (candidate->width != first->width || candidate->rows != first->rows) return false;
        return is_sibling ? candidate->inputs[1] == first->inputs[1] : is_epilogue && inputs.n_earlier == 0;
    default: return false;
    }
}

static void join(cria_cpu_task *task, size_t number, cria_instruction *instruction) {
    size_t at = task->n_instructions++;
    if (is_product(instruction->op->reach)) {
        for (; at > task->n_products; at--) task->instructions[at] = task->instructions[at - 1];
        task->n_products++;
        task->work_per_row += instruction->width * instruction->weights.matrix->n_inputs;
    } else {
        task->work_per_row += instruction->width;
    }
    task->instructions[at] = instruction;
    task->width = cria_max(task->width, instruction->width);
    if (task->rows < instruction->rows) task->rows = instruction->rows;
    instruction->task = instruction->last_task = number;
    for (size_t i = 0; i < CRIA_MAX_INPUTS && instruction->inputs[i]; i++) instruction->inputs[i]->last_task = number;
}

static bool needs_task(const cria_instruction *instruction) {
    return instruction->op && !instruction->task;
}

cria_status cria_program_schedule(cria_program *program, bool unfused, cria_error *err) {
    enum { LOOK_AHEAD = 256 }; /* Longer than any layer. It keeps the pass linear. */
    cria_instruction **all = program->instructions.data;
    size_t n_instructions = program->instructions.len;
    cria_instruction **order = cria_arena_alloc(&program->arena, n_instructions, sizeof *order);
    if (!order) return cria_no_memory(err);
    for (size_t i = 0; i < n_instructions; i++) {
        if (!needs_task(all[i])) continue;
        cria_reach reach = all[i]->op->reach;
        cria_cpu_task task = {.reach = reach == CRIA_REACH_ELEMENT ? CRIA_REACH_ROW : reach, .instructions = order};
        size_t number = program->tasks.len + 1, end = unfused ? 0 : cria_min(n_instructions, i + LOOK_AHEAD);
        join(&task, number, all[i]);
        for (size_t j = i + 1; j < end; j++)
            if (needs_task(all[j]) && can_join(&task, all[j])) join(&task, number, all[j]);
        if (!cria_array_push(&program->tasks, task)) return cria_no_memory(err);
        order += task.n_instructions;
    }
    return CRIA_OK;
}
