/* time_tiles [DIVISOR]: times llama-8b's four products with each tile of tiles.h, and fails unless all give the same
 * bits. A divisor makes the matrices smaller and the rows fewer, for the emulation. */
#include "backend/cuda/cuda.h"
#include "backend/cuda/tiles.h"
#include "support/graph_check.h"

#include <stdio.h>
#include <xxhash.h>

enum { N_SHAPES = 4, N_ROUNDS = 3, MOST_ROWS = 2048, PERIOD = 61 };

/* Together they are larger than any GPU's cache, so each is read from memory. */
static const struct {
    size_t n_inputs, n_outputs;
} SHAPES[N_SHAPES] = {{4096, 6144}, {4096, 4096}, {4096, 28672}, {14336, 4096}};

static const cria_backend *const gpu = &cria_cuda_backend;
static size_t divisor = 1;

/* Encoding every row would take longer than all the timing, so they repeat. */
static const cria_tensor *large_matrix(test_graph *t, cria_type type, size_t n_inputs, size_t n_outputs) {
    cria_tensor *matrix = (cria_tensor *)test_matrix(t, type, n_inputs, PERIOD, 1);
    size_t row_bytes = cria_tensor_row_bytes(matrix);
    uint8_t *rows = cria_arena_alloc(&t->arena, n_outputs, row_bytes);
    CHECK(rows, "out of memory");
    for (size_t i = 0; i < n_outputs; i++)
        memcpy(rows + i * row_bytes, matrix->data + i % PERIOD * row_bytes, row_bytes);
    matrix->data = rows;
    matrix->shape[1] = n_outputs;
    return matrix;
}

/* Only the end of each result crosses the bus, but it has every row of the weights. */
static test_graph build(cria_type type) {
    test_graph t = test_graph_begin(1);
    for (size_t i = 0; i < N_SHAPES; i++) {
        size_t n_inputs = cria_round_up(SHAPES[i].n_inputs / divisor, 256), n_outputs = SHAPES[i].n_outputs / divisor;
        cria_value y = cria_linear(t.g, test_input(&t, n_inputs), large_matrix(&t, type, n_inputs, n_outputs));
        size_t width = cria_min(n_outputs, 2 * PERIOD);
        cria_graph_export(t.g, cria_slice(t.g, y, (cria_slice_options){0, n_outputs - width, width}), CRIA_ROWS_ALL);
    }
    CHECK_OK(cria_graph_finish(t.g, &err));
    return t;
}

typedef struct {
    cria_profile_line products[N_SHAPES];
    uint64_t hash; /* Of the results. */
} timing;

static timing time_steps(cria_executor *executor, const cria_batch *batch, int tile) {
    cria_profile profile = {0};
    cria_cuda_force_tile(executor, tile);
    for (int round = 0; round <= (divisor == 1 ? N_ROUNDS : 0); round++) { /* The first loads the kernels. */
        if (round == 1) profile = (cria_profile){0};
        gpu->set_profile(executor, &profile);
        gpu->submit(executor, batch);
        CHECK_OK(gpu->wait(executor, &err));
    }
    gpu->set_profile(executor, NULL);
    timing out = {0};
    size_t n_found = 0;
    for (size_t i = 0; i < profile.n_lines; i++)
        if (profile.lines[i].n_bytes > 0) out.products[n_found++] = profile.lines[i];
    CHECK(n_found == N_SHAPES, "%zu products were timed", n_found);
    for (size_t i = 0; i < N_SHAPES; i++) {
        cria_f32_span results = gpu->read_export(executor, i);
        out.hash = XXH3_64bits_withSeed(results.data, results.len * sizeof(float), out.hash);
    }
    return out;
}

static void print_times(uint32_t n_rows, const timing *chosen, const timing *tiles) {
    for (size_t i = 0; i < N_SHAPES; i++) {
        double least_ms = chosen->products[i].ms;
        printf("%-26s %5u %9.1f", chosen->products[i].name, n_rows, 1000 * least_ms / N_ROUNDS);
        for (int tile = 0; tile < CRIA_CUDA_TILE_COUNT; tile++) {
            double ms = tiles[tile].products[i].ms;
            printf(" %9.1f", 1000 * ms / N_ROUNDS);
            if (ms < least_ms) least_ms = ms;
        }
        puts(least_ms < 0.9 * chosen->products[i].ms ? "  another is faster" : "");
    }
}

static void time_type(cria_type type) {
    test_graph t = build(type);
    uint32_t most_rows = (uint32_t)(MOST_ROWS / divisor);
    cria_device_weights *weights;
    cria_executor *executor;
    CHECK_OK(gpu->upload(t.g, (cria_upload_options){0}, &weights, &err));
    CHECK_OK(
        gpu->create_executor(weights, t.g, (cria_executor_options){most_rows, 1, 1, .n_threads = 1}, &executor, &err));
    for (uint32_t n_rows = 1; n_rows <= most_rows; n_rows *= n_rows == 1 ? 8 : 2) {
        cria_batch batch = test_batch(&t, (cria_run){.n_rows = n_rows}, 0);
        for (uint32_t row = 0; row < n_rows; row++) batch.rows[row].token = 1 + row % (TEST_VOCAB - 1);
        timing chosen = time_steps(executor, &batch, -1), tiles[CRIA_CUDA_TILE_COUNT];
        for (int tile = 0; tile < CRIA_CUDA_TILE_COUNT; tile++) {
            tiles[tile] = time_steps(executor, &batch, tile);
            CHECK(tiles[tile].hash == chosen.hash, "tile %d gives other bits for %u rows", tile, n_rows);
        }
        print_times(n_rows, &chosen, tiles);
    }
    gpu->destroy_executor(executor);
    gpu->destroy_weights(weights);
    test_graph_end(&t);
}

TEST(every_tile_gives_the_same_bits) {
    printf("Microseconds with each tile of rows x outputs. A product that cannot take a tile takes the next.\n");
    printf("%-26s %5s %9s", "product", "rows", "chosen");
    for (int tile = 0; tile < CRIA_CUDA_TILE_COUNT; tile++)
        printf(" %3d x %3d", cria_cuda_tiles[tile].n_rows, cria_cuda_tiles[tile].n_outputs);
    putchar('\n');
    const cria_type types[] = {CRIA_TYPE_Q4_K, CRIA_TYPE_Q6_K, CRIA_TYPE_Q8_0, CRIA_TYPE_F16};
    for (size_t i = 0; i < CRIA_COUNT(types); i++) time_type(types[i]);
}

int main(int argc, char **argv) {
    if (argc > 1) divisor = cria_max(strtoul(argv[1], NULL, 10), 1);
    setvbuf(stdout, NULL, _IOLBF, 0); /* What it has found survives a time limit. */
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_tile_gives_the_same_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
