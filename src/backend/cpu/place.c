/* The third pass: memory for each result. */
#include "backend/cpu/executor.h"
#include "graph/plan.h"

static cria_place choose_place(const cria_cpu_task *task, size_t index) {
    const cria_instruction *instruction = task->instructions[index];
    if (instruction->row_bytes == 0) return CRIA_PLACE_NONE;
    if (instruction->is_output || instruction->last_task > instruction->task || task->reach == CRIA_REACH_STEP)
        return CRIA_PLACE_BUFFER;
    return index < task->n_products ? CRIA_PLACE_TILE : CRIA_PLACE_STRIP;
}

static size_t local_bytes(const cria_cpu_task *task, const cria_instruction *instruction) {
    if (instruction->place == CRIA_PLACE_TILE) return CRIA_TILE_FLOATS * sizeof(float);
    if (task->n_products) return CRIA_STRIP_FLOATS * sizeof(float);
    return cria_round_up(cria_strip_rows(task->width) * instruction->row_bytes, 64);
}

static uint32_t add_written_buffer(cria_plan *plan, const cria_instruction *writer, size_t size_bytes, bool is_output) {
    uint32_t buffer = cria_plan_add_buffer(plan, size_bytes, is_output);
    cria_plan_add_use(plan, (cria_plan_use){.task = writer->task - 1, .buffer = buffer, .writes = true});
    return buffer;
}

/* Until the plan is placed, an instruction's offsets into the block hold the indices of its buffers. Returns the
 * scratch that each thread needs. */
static size_t plan_task(cria_plan *plan, const cria_executor *executor, cria_cpu_task *task) {
    size_t scratch_bytes = 0;
    for (size_t index = 0; index < task->n_instructions; index++) {
        cria_instruction *instruction = task->instructions[index];
        for (size_t i = 0; i < CRIA_MAX_INPUTS && instruction->inputs[i]; i++)
            if (instruction->inputs[i]->place == CRIA_PLACE_BUFFER)
                cria_plan_add_use(
                    plan, (cria_plan_use){.task = instruction->task - 1, .buffer = instruction->inputs[i]->offset});

        instruction->place = choose_place(task, index);
        if (instruction->place == CRIA_PLACE_BUFFER) {
            size_t size_bytes = cria_most_rows(&executor->options, instruction->rows) * instruction->row_bytes;
            instruction->offset = add_written_buffer(plan, instruction, size_bytes, instruction->is_output);
        } else if (instruction->place != CRIA_PLACE_NONE) {
            instruction->offset = task->local_bytes;
            task->local_bytes += local_bytes(task, instruction);
        }

        cria_cpu_needs needs =
            instruction->op->needs ? instruction->op->needs(executor, instruction) : (cria_cpu_needs){0};
        scratch_bytes = cria_max(scratch_bytes, needs.scratch_bytes);
        instruction->shared_bytes = needs.shared_bytes;
        if (needs.shared_bytes)
            instruction->shared_offset = add_written_buffer(plan, instruction, needs.shared_bytes, false);
    }
    return task->local_bytes + cria_round_up(scratch_bytes, 64);
}

cria_status cria_program_place(cria_program *program, const cria_executor *executor, cria_error *err) {
    cria_plan plan = {0};
    for (size_t i = 0; i < program->tasks.len; i++)
        program->scratch_bytes = cria_max(program->scratch_bytes, plan_task(&plan, executor, &program->tasks.data[i]));
    cria_status status = cria_plan_place(&plan, err);
    for (size_t i = 0; status == CRIA_OK && i < program->instructions.len; i++) {
        cria_instruction *instruction = program->instructions.data[i];
        if (instruction->place == CRIA_PLACE_BUFFER)
            instruction->offset = plan.buffers.data[instruction->offset].offset;
        if (instruction->shared_bytes)
            instruction->shared_offset = plan.buffers.data[instruction->shared_offset].offset;
    }
    program->buffer_bytes = plan.size_bytes;
    cria_plan_deinit(&plan);
    return status;
}
