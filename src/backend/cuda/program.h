/* program.h: a graph as a list of calls, and the places of their buffers in two blocks of device memory. The workspace
 * matters only during a step, so executors can share it. The other block is the program's own.
 *
 * While a program is built its buffers have no addresses, so it notes each pointer that should lead to one and sets
 * them all later. After memory runs out, building goes on without effect, and placing the plan fails. */
#pragma once

#include "backend/cuda/calls.h"
#include "graph/plan.h"

typedef struct {
    void *pointer; /* The address of a pointer within a call. */
    uint32_t buffer;
} cria_cuda_reference;

/* A buffer in the program's own block. */
typedef struct {
    uint32_t buffer;
    size_t offset, size_bytes;
    const void *contents; /* Optional: what it starts with. */
} cria_cuda_lasting;

/* Zeroed means empty. */
typedef struct {
    CRIA_ARRAY(cria_cuda_call *) calls;
    CRIA_ARRAY(cria_cuda_reference) references;
    CRIA_ARRAY(cria_cuda_lasting) lasting;
    size_t own_bytes;
    cria_plan plan;    /* Of the workspace. Task 0 is the host's writing of the imports, and task i is call i - 1. */
    uint32_t *buffers; /* By node, for those that have a result. */
    uint8_t *workspace, *own_block;
    uint32_t arrivals; /* The buffer of counters that all products share. */
    bool uses_cublas;
    cria_arena arena;
    cria_cuda_call spare; /* Stands in when there is no memory for a call. */
} cria_cuda_program;

void cria_cuda_program_deinit(cria_cuda_program *program);

cria_cuda_call *cria_cuda_program_add_call(cria_cuda_program *program, cria_cuda_call_kind kind, cria_rows rows);
/* NULL unless the last call is of that kind. */
cria_cuda_call *cria_cuda_program_last_call(cria_cuda_program *program, cria_cuda_call_kind kind);

/* In these three, `pointer` is the address of a pointer in the last call. The first returns a new buffer; the host
 * writes it if `pointer` is NULL. The table is borrowed. */
uint32_t cria_cuda_program_write(cria_cuda_program *program, void *pointer, size_t size_bytes);
void cria_cuda_program_read(cria_cuda_program *program, void *pointer, uint32_t buffer);
void cria_cuda_program_read_table(cria_cuda_program *program, void *pointer, const void *table, size_t size_bytes);
/* Returns a buffer that starts with the table's contents, and that any call may then read and change. */
uint32_t cria_cuda_program_add_table(cria_cuda_program *program, const void *table, size_t size_bytes);
/* These let the host read the buffer: at the end of the step, or until the next. */
void cria_cuda_program_keep(cria_cuda_program *program, uint32_t buffer);
void cria_cuda_program_keep_longer(cria_cuda_program *program, uint32_t buffer);

/* Once the plan is placed and the own block is set, and again whenever the workspace moves. */
void cria_cuda_program_bind(cria_cuda_program *program, uint8_t *workspace);
uint8_t *cria_cuda_program_address(const cria_cuda_program *program, uint32_t buffer);
