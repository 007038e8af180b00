#include "backend/cuda/program.h"

#include "base/span.h"

enum { ALIGNMENT = 256 }; /* cuBLAS is fastest on such addresses. */

void cria_cuda_program_deinit(cria_cuda_program *program) {
    cria_free(program->calls.data);
    cria_free(program->references.data);
    cria_free(program->lasting.data);
    cria_plan_deinit(&program->plan);
    cria_arena_deinit(&program->arena);
    *program = (cria_cuda_program){0};
}

cria_cuda_call *cria_cuda_program_add_call(cria_cuda_program *program, cria_cuda_call_kind kind, cria_rows rows) {
    cria_cuda_call *call = cria_arena_alloc(&program->arena, 1, sizeof *call);
    if (!call || !cria_array_push(&program->calls, call)) {
        program->plan.failed = true;
        call = memset(&program->spare, 0, sizeof *call);
    }
    call->kind = kind;
    call->rows = rows;
    return call;
}

cria_cuda_call *cria_cuda_program_last_call(cria_cuda_program *program, cria_cuda_call_kind kind) {
    cria_cuda_call *last = program->calls.len ? program->calls.data[program->calls.len - 1] : NULL;
    return last && last->kind == kind ? last : NULL;
}

static void use(cria_cuda_program *program, void *pointer, uint32_t buffer, bool writes) {
    cria_plan_add_use(&program->plan, (cria_plan_use){(uint32_t)program->calls.len, buffer, writes});
    if (pointer && !cria_array_push(&program->references, (cria_cuda_reference){pointer, buffer}))
        program->plan.failed = true;
}

uint32_t cria_cuda_program_write(cria_cuda_program *program, void *pointer, size_t size_bytes) {
    uint32_t buffer = cria_plan_add_buffer(&program->plan, cria_round_up(size_bytes, ALIGNMENT), false);
    use(program, pointer, buffer, true);
    return buffer;
}

void cria_cuda_program_read(cria_cuda_program *program, void *pointer, uint32_t buffer) {
    use(program, pointer, buffer, false);
}

static void move_to_own_block(cria_cuda_program *program, uint32_t buffer, size_t size_bytes, const void *contents) {
    cria_cuda_lasting moved = {buffer, program->own_bytes, size_bytes, contents};
    if (!cria_array_push(&program->lasting, moved)) program->plan.failed = true;
    if (program->plan.failed) return;
    program->own_bytes += program->plan.buffers.data[buffer].size_bytes;
    program->plan.buffers.data[buffer].size_bytes = 0;
}

uint32_t cria_cuda_program_add_table(cria_cuda_program *program, const void *table, size_t size_bytes) {
    uint32_t buffer = cria_cuda_program_write(program, NULL, size_bytes);
    move_to_own_block(program, buffer, size_bytes, table);
    return buffer;
}

void cria_cuda_program_read_table(cria_cuda_program *program, void *pointer, const void *table, size_t size_bytes) {
    cria_cuda_program_read(program, pointer, cria_cuda_program_add_table(program, table, size_bytes));
}

void cria_cuda_program_keep(cria_cuda_program *program, uint32_t buffer) {
    if (!program->plan.failed) program->plan.buffers.data[buffer].is_output = true;
}

void cria_cuda_program_keep_longer(cria_cuda_program *program, uint32_t buffer) {
    move_to_own_block(program, buffer, 0, NULL);
}

uint8_t *cria_cuda_program_address(const cria_cuda_program *program, uint32_t buffer) {
    const cria_plan_buffer *planned = &program->plan.buffers.data[buffer];
    if (planned->size_bytes > 0) return program->workspace + planned->offset;
    const cria_cuda_lasting *moved = program->lasting.data;
    while (moved->buffer != buffer) moved++;
    return program->own_block + moved->offset;
}

void cria_cuda_program_bind(cria_cuda_program *program, uint8_t *workspace) {
    program->workspace = workspace;
    for (size_t i = 0; i < program->references.len; i++) {
        uint8_t *address = cria_cuda_program_address(program, program->references.data[i].buffer);
        memcpy(program->references.data[i].pointer, &address, sizeof address);
    }
}
