/* What the parts of gpu_checks share. */
#pragma once

#include "../emulation/machine.h"
#include "backend/cuda/cuda.h"
#include "support/graph_check.h"

extern const cria_backend *const gpu;
extern emulation *machine; /* NULL on a real device. */

/* Skips the test on a real device. */
void need_emulation(void);
int restore_machine(void **state);
#define GPU_TEST(name) cmocka_unit_test_teardown(name, restore_machine)

enum { MAX_ROWS = 8 };

extern const cria_executor_options OPTIONS;

typedef struct {
    const cria_backend *backend;
    cria_device_weights *weights;
    cria_executor *executor;
    cria_batch batch; /* Room for its largest step. */
    cria_arena arena;
} engine;

/* Finishes the graph, uploads it and makes an executor. Call stop whether or not that worked. */
cria_status start(engine *e, cria_graph *g, cria_executor_options options, cria_error *err);
void stop(engine *e);
cria_status step(const engine *e, const cria_batch *batch, cria_error *err);

/* Each returns how many of its tests failed. */
int run_types_tests(void);
int run_sampling_tests(void);
int run_imports_tests(void);
int run_model_tests(void);
