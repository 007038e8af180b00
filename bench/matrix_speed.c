/* Times the matrix product alone, on a matrix too large for the caches, at the level that CRIA_CPU allows.
 *
 *     matrix_speed THREADS TYPE...
 *
 * Prints the weights' GB/s for one row and GMAC/s for many. Compare them with what `ceilings` prints. Then comes the
 * time of 2 to 32 rows over their floor: the larger of one row's time, and theirs at the rate of many.
 * On a shared machine the bandwidth changes by the second, so one row also takes turns with a bare read of the weights,
 * for the median ratio of their speeds. */
#include "backend/cpu/matrix.h"
#include "base/alloc.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>

enum { N_INPUTS = 2048, N_OUTPUTS = 8192, MAX_ROWS = 512, TASK_PANELS = 4, TOTAL_BYTES = 256 << 20 };
enum { N_ROUNDS = 5, N_TURNS = 31 };

typedef struct {
    cria_cpu_level level;
    cria_matrix matrix;
    size_t n_rows;
    uint8_t *inputs, *scratch;
    float *out;
} job;

static void multiply_some_panels(void *context, size_t item, size_t thread) {
    const job *j = context;
    size_t panel = item * TASK_PANELS, stride = TASK_PANELS * CRIA_PANEL_ROWS;
    cria_matrix_multiply(j->level, &(cria_product){
                                       .matrix = &j->matrix,
                                       .slice = panel / j->matrix.n_panels,
                                       .first_panel = panel % j->matrix.n_panels,
                                       .n_panels = TASK_PANELS,
                                       .inputs = j->inputs,
                                       .input_stride_bytes = cria_input_bytes(j->matrix.input, N_INPUTS),
                                       .n_rows = j->n_rows,
                                       .out = j->out + thread * MAX_ROWS * stride,
                                       .out_stride = stride,
                                       .scratch = j->scratch + thread * cria_matrix_scratch_bytes(&j->matrix),
                                   });
}

static void read_some_panels(void *context, size_t item, __attribute__((unused)) size_t thread) {
    const job *j = context;
    const volatile uint8_t *bytes = cria_matrix_panel(&j->matrix, 0, item * TASK_PANELS);
    for (size_t i = 0, end = TASK_PANELS * j->matrix.panel_bytes; i < end; i += 64) (void)bytes[i];
}

static double seconds_for(cria_pool *pool, cria_task task, job *j, size_t n_slices) {
    double start = cria_now_ms();
    cria_pool_run(pool, n_slices * j->matrix.n_panels / TASK_PANELS, task, j);
    return (cria_now_ms() - start) / 1000;
}

static const size_t ROW_COUNTS[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 24, 32, MAX_ROWS};
enum { N_COUNTS = CRIA_COUNT(ROW_COUNTS) };

/* The best of several rounds, in seconds for each slice. */
static void time_products(cria_pool *pool, job *j, double *seconds) {
    for (size_t run = 0; run < N_ROUNDS * N_COUNTS; run++) {
        j->n_rows = ROW_COUNTS[run % N_COUNTS];
        size_t n_slices = j->n_rows == MAX_ROWS ? 1 : j->matrix.n_slices;
        double taken = seconds_for(pool, multiply_some_panels, j, n_slices) / n_slices;
        seconds[run % N_COUNTS] = run < N_COUNTS ? taken : fmin(taken, seconds[run % N_COUNTS]);
    }
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double share_of_reading(cria_pool *pool, job *j) {
    double ratios[N_TURNS];
    j->n_rows = 1;
    for (size_t i = 0; i < N_TURNS; i++) {
        double reading = seconds_for(pool, read_some_panels, j, j->matrix.n_slices);
        ratios[i] = reading / seconds_for(pool, multiply_some_panels, j, j->matrix.n_slices);
    }
    qsort(ratios, N_TURNS, sizeof ratios[0], compare);
    return ratios[N_TURNS / 2];
}

/* With as many outliers as SmolLM2-1.7B has: one value in 220 is over 8 times the mean, and a seventh of those over 24.
 */
static float random_input(test_random *random) {
    float value = test_random_f32(random);
    return test_random_below(random, 220) > 0 ? value : 4.4F * powf(fabsf(value) + 1e-3F, -0.56F);
}

/* Any bytes make panels. These keep scales and floats from being subnormal, which is slow on some CPUs. */
static void fill(job *j) {
    test_random random = {1};
    for (size_t i = 0; i < cria_matrix_bytes(&j->matrix); i += sizeof(uint64_t)) {
        uint64_t bits = test_random_bits(&random) | 0x0400040004000400;
        memcpy(j->matrix.panels + i, &bits, sizeof bits);
    }
    for (size_t row = 0; row < MAX_ROWS; row++) {
        float values[N_INPUTS];
        for (size_t i = 0; i < N_INPUTS; i++) values[i] = random_input(&random);
        cria_input_prepare(j->level, j->matrix.input, values, N_INPUTS,
                           j->inputs + row * cria_input_bytes(j->matrix.input, N_INPUTS));
    }
}

static void report(cria_pool *pool, job *j, cria_type type) {
    size_t slice_bytes = cria_type_bytes(type, N_INPUTS * N_OUTPUTS);
    uint8_t *panels = j->matrix.panels;
    j->matrix = cria_matrix_describe(
        &(cria_tensor){.type = type, .shape = {N_INPUTS, N_OUTPUTS, TOTAL_BYTES / slice_bytes, 1}});
    j->matrix.panels = panels;
    j->scratch = cria_calloc_aligned(cria_pool_size(pool), cria_matrix_scratch_bytes(&j->matrix));
    CHECK(j->scratch, "out of memory");
    fill(j);
    double seconds[N_COUNTS];
    time_products(pool, j, seconds);
    double row_seconds = seconds[N_COUNTS - 1] / MAX_ROWS;
    printf("%-8s %.1f GB/s, %.0f%% of a bare read; %.1f GMAC/s\n", cria_type_describe(type)->name,
           1e-9 * slice_bytes / seconds[0], 100 * share_of_reading(pool, j), 1e-9 * N_INPUTS * N_OUTPUTS / row_seconds);
    for (size_t i = 1; i + 1 < N_COUNTS; i++)
        printf("  %zu: %.2f", ROW_COUNTS[i], seconds[i] / fmax(seconds[0], ROW_COUNTS[i] * row_seconds));
    printf("\n");
    cria_free(j->scratch);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3, "usage: matrix_speed THREADS TYPE...");
    job j = {0};
    cria_pool *pool;
    cria_region weights;
    CHECK_OK(cria_cpu_level_choose(&j.level, &err));
    CHECK_OK(cria_pool_create(strtoul(argv[1], NULL, 10), &pool, &err));
    j.inputs = cria_calloc_aligned(MAX_ROWS, N_INPUTS * sizeof(float));
    j.out = cria_calloc_aligned(cria_pool_size(pool) * MAX_ROWS, TASK_PANELS * CRIA_PANEL_ROWS * sizeof(float));
    CHECK(j.inputs && j.out && cria_region_init(&weights, TOTAL_BYTES, CRIA_HUGE_PAGES), "out of memory");
    j.matrix.panels = weights.data;
    printf("%s, %zu threads\n", cria_cpu_level_name(j.level), cria_pool_size(pool));
    for (int i = 2; i < argc; i++) {
        cria_type type;
        CHECK(cria_type_find(argv[i], &type) && cria_matrix_supports(type), "%s is not a type of weights", argv[i]);
        report(pool, &j, type);
    }
    cria_region_deinit(&weights);
    cria_pool_destroy(pool);
    cria_free(j.inputs);
    cria_free(j.out);
    return 0;
}
