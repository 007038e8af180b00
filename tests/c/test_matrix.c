/* Matrix products: against float64 on the decoded weights, and the same bits at every level and in every company. */
#include "backend/cpu/kernels/product_shorts.h"
#include "backend/cpu/self_test.h"
#include "base/alloc.h"
#include "base/half.h"
#include "support/testing.h"

#include <math.h>

enum { N_OUTPUTS = 2 * CRIA_PANEL_ROWS + 19, N_SLICES = 2, MANY_ROWS = 517 };

typedef struct {
    const char *name;
    cria_tensor tensor;
    cria_matrix matrix;
    size_t width, n_rows;
    float *weights; /* Decoded. */
    float *inputs;
    void *scratch;
} problem;

static void *allocate(size_t count, size_t size) {
    void *memory = cria_calloc_aligned(count, size);
    CHECK(memory, "out of memory");
    return memory;
}

static bool is_tame(const float *values, size_t len) {
    float largest = 0;
    for (size_t i = 0; i < len; i++) {
        if (!isfinite(values[i])) return false;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest > 0x1p-10F && largest < (len == 1 ? 1 : 0x1p20F);
}

/* Random bytes, except that the first rows repeat one byte, which makes every code an extreme. Even there, the bytes at
 * one end are random, so that the block's scale can be an ordinary number. */
static void fill_block(test_random *random, cria_type type, size_t row, uint8_t *block, float *decoded) {
    static const uint8_t extremes[] = {0x00, 0xFF, 0x80, 0x7F, 0x77};
    const cria_type_info *info = cria_type_describe(type);
    for (size_t attempt = 0;; attempt++) {
        size_t n_random = row < CRIA_COUNT(extremes) ? 2 + attempt / 64 * 2 : SIZE_MAX;
        for (size_t i = 0; i < info->block_bytes; i++) {
            size_t from_end = attempt % 2 ? i : info->block_bytes - 1 - i;
            block[i] = from_end < n_random ? (uint8_t)test_random_bits(random) : extremes[row];
        }
        cria_type_decode(type, block, info->block_len, decoded);
        if (is_tame(decoded, info->block_len)) return;
    }
}

/* The first rows are extremes, which would show a sum that saturates: the largest codes, and pairs that round up. Later
 * rows have outliers, from none to more than a span has room for. */
static void fill_inputs(test_random *random, problem *p) {
    for (size_t row = 0; row < p->n_rows; row++) {
        float *values = p->inputs + row * p->width;
        for (size_t i = 0; i < p->width; i++)
            values[i] = row < 2 ? 127 - 254 * (float)row : ldexpf(test_random_f32(random), (int)(i / 96 % 3));
        for (size_t i = 0; row >= 2 && i < (row - 2) % 10 * 3; i++)
            values[p->width - 1 - test_random_below(random, cria_min(p->width, i % 2 ? 600 : 100))] =
                1000 * test_random_f32(random);
    }
}

/* The values that a row stands for once it is prepared. */
static void round_row(cria_cpu_level level, cria_input_format format, const float *values, size_t len, float *out) {
    cria_input_span *spans = allocate(cria_input_bytes(format, len), 1);
    cria_input_prepare(level, format, values, len, cria_input_is_float(format) ? (void *)out : spans);
    for (size_t i = 0; i < len && !cria_input_is_float(format); i++) {
        const cria_input_span *span = &spans[i / CRIA_INPUT_SPAN];
        const cria_input_run *run = &span->runs[i % CRIA_INPUT_SPAN / CRIA_RUN_LEN];
        out[i] = run->d * (float)run->codes[i % CRIA_RUN_LEN];
        for (size_t k = 0; k < span->outliers.len; k++)
            if (span->outliers.columns[k] == i % CRIA_INPUT_SPAN) out[i] += span->outliers.values[k];
    }
    cria_free(spans);
}

static problem make_problem(cria_type type, size_t n_rows) {
    const cria_type_info *info = cria_type_describe(type);
    test_random random = {type + 1};
    /* Two chunks, and a short third if the type allows one. */
    problem p = {
        .name = info->name, .width = info->block_len == 1 ? 149 : 512 + info->block_len % 256, .n_rows = n_rows};
    size_t row_bytes = cria_type_bytes(type, p.width);
    uint8_t *data = allocate(N_SLICES * N_OUTPUTS, row_bytes);
    p.weights = allocate(N_SLICES * N_OUTPUTS * p.width, sizeof(float));
    for (size_t i = 0; i < N_SLICES * N_OUTPUTS * p.width; i += info->block_len)
        fill_block(&random, type, i / p.width % N_OUTPUTS, data + cria_type_bytes(type, i), p.weights + i);
    p.tensor = (cria_tensor){.type = type, .rank = 3, .shape = {p.width, N_OUTPUTS, N_SLICES, 1}, .data = data};
    p.matrix = cria_matrix_describe(&p.tensor);
    p.matrix.panels = allocate(cria_matrix_bytes(&p.matrix), 1);
    p.scratch = allocate(cria_matrix_scratch_bytes(&p.matrix), 1);
    for (size_t part = 0; part < cria_matrix_n_parts(&p.matrix); part++)
        cria_matrix_pack_part(&p.matrix, &p.tensor, part, p.scratch);
    p.inputs = allocate(n_rows * p.width, sizeof(float));
    fill_inputs(&random, &p);
    return p;
}

static void free_problem(problem *p) {
    void *all[] = {(void *)p->tensor.data, p->matrix.panels, p->weights, p->inputs, p->scratch};
    for (size_t i = 0; i < CRIA_COUNT(all); i++) cria_free(all[i]);
}

/* Fills in the rest of `product`, and returns its results at a stride of N_OUTPUTS, with zeros where it wrote none. */
static float *multiply(cria_cpu_level level, const problem *p, cria_product product) {
    size_t stride = cria_input_bytes(p->matrix.input, p->width);
    uint8_t *prepared = allocate(p->n_rows, stride);
    for (size_t row = 0; row < p->n_rows; row++)
        cria_input_prepare(level, p->matrix.input, p->inputs + row * p->width, p->width, prepared + row * stride);
    float *out = allocate(product.n_rows * N_OUTPUTS, sizeof(float));
    memset(p->scratch, 0xFF, cria_matrix_scratch_bytes(&p->matrix));
    product.matrix = &p->matrix;
    product.n_panels = product.n_panels ? product.n_panels : p->matrix.n_panels;
    product.inputs = prepared, product.input_stride_bytes = stride;
    product.out = out + product.first_panel * CRIA_PANEL_ROWS, product.out_stride = N_OUTPUTS;
    product.scratch = p->scratch;
    cria_matrix_multiply(level, &product);
    cria_free(prepared);
    return out;
}

static void for_each_type(size_t n_rows, void (*check)(problem *p)) {
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++) {
        if (!test_is_for_weights(type)) continue;
        CHECK(cria_matrix_supports(type), "%s needs a line in kernels/product_types.h", cria_type_describe(type)->name);
        problem p = make_problem(type, n_rows);
        check(&p);
        free_problem(&p);
    }
}

#define EACH_LEVEL_HERE(level)                                                                                         \
    for (cria_cpu_level(level) = 0; (level) < CRIA_LEVEL_COUNT; (level)++)                                             \
        if (cria_cpu_level_runs_here(level))

static void check_against_float64(problem *p) {
    float *rounded = allocate(p->n_rows * p->width, sizeof(float));
    for (size_t at = 0; at < p->n_rows * p->width; at += p->width)
        round_row(cria_level_portable, p->matrix.input, p->inputs + at, p->width, rounded + at);
    for (size_t slice = 0; slice < N_SLICES; slice++) {
        float *out = multiply(cria_level_portable, p, (cria_product){.slice = slice, .n_rows = p->n_rows});
        for (size_t i = 0; i < p->n_rows * N_OUTPUTS; i++) {
            const float *x = rounded + i / N_OUTPUTS * p->width;
            const float *w = p->weights + (slice * N_OUTPUTS + i % N_OUTPUTS) * p->width;
            double want = 0, size = 0;
            for (size_t k = 0; k < p->width; k++) want += (double)w[k] * x[k], size += fabs((double)w[k] * x[k]);
            CHECK(fabs(out[i] - want) <= 1e-6 * size + 1e-30, "%s, slice %zu, row %zu, output %zu: got %g, want %g",
                  p->name, slice, i / N_OUTPUTS, i % N_OUTPUTS, out[i], want);
        }
        cria_free(out);
    }
    cria_free(rounded);
}

TEST(the_portable_level_matches_float64) {
    for_each_type(12, check_against_float64);
}

/* `product` takes rows, and must give the bits that `all` has for them, and nothing outside its panels. */
static void check_same_bits(cria_cpu_level level, const problem *p, cria_product product, const float *all) {
    float *out = multiply(level, p, product);
    for (size_t i = 0; i < product.n_rows * N_OUTPUTS; i++) {
        size_t row = product.rows ? product.rows[i / N_OUTPUTS] : i / N_OUTPUTS, output = i % N_OUTPUTS;
        bool inside = !product.n_panels || output / CRIA_PANEL_ROWS - product.first_panel < product.n_panels;
        float want = inside ? all[row * N_OUTPUTS + output] : 0;
        CHECK(cria_f32_bits(out[i]) == cria_f32_bits(want), "%s on %s, row %zu among %zu, output %zu: got %a, want %a",
              p->name, cria_cpu_level_name(level), row, product.n_rows, output, out[i], want);
    }
    cria_free(out);
}

static void check_levels(problem *p) {
    test_random random = {7};
    float *all = multiply(cria_level_portable, p, (cria_product){.n_rows = p->n_rows});
    EACH_LEVEL_HERE(level) {
        for (uint32_t row = 0; row < p->n_rows; row++) {
            check_same_bits(level, p, (cria_product){.n_rows = row + 1}, all);
            check_same_bits(level, p, (cria_product){.rows = &row, .n_rows = 1}, all);
        }
        static const uint32_t picked[] = {8, 1, 1, 6, 0};
        for (size_t first = 0; first < p->matrix.n_panels; first++) {
            cria_product some = {.first_panel = first, .rows = picked, .n_rows = first % 2 ? CRIA_COUNT(picked) : 1};
            some.n_panels = 1 + test_random_below(&random, p->matrix.n_panels - first);
            check_same_bits(level, p, some, all);
        }
    }
    cria_free(all);
}

TEST(every_level_row_count_and_range_gives_the_same_bits) {
    for_each_type(CRIA_STREAM_ROWS + 3, check_levels); /* Every count that streams, and every lower tile. */
}

/* Matrix units take 16 rows at a time. */
static void check_blocks_of_rows(problem *p) {
    float *all = multiply(cria_level_portable, p, (cria_product){.n_rows = p->n_rows});
    static const uint32_t picked[CRIA_AMX_ROWS] = {18, 1, 1, 6, 0, 17, 3, 9};
    EACH_LEVEL_HERE(level) {
        check_same_bits(level, p, (cria_product){.n_rows = p->n_rows}, all);
        check_same_bits(level, p,
                        (cria_product){.first_panel = 2, .n_panels = 1, .rows = picked, .n_rows = CRIA_AMX_ROWS}, all);
    }
    cria_free(all);
}

TEST(whole_and_partial_blocks_of_rows_give_the_same_bits) {
    for_each_type(CRIA_AMX_ROWS + 3, check_blocks_of_rows);
}

TEST(every_level_passes_its_self_test) {
    EACH_LEVEL_HERE(level) {
        bool passes = false;
        CHECK_OK(cria_cpu_self_test(level, &passes, &err));
        CHECK(passes, "%s", cria_cpu_level_name(level));
    }
}

TEST(rows_beyond_one_pass_get_the_bits_they_get_alone) {
    problem p = make_problem(CRIA_TYPE_Q4_K, MANY_ROWS);
    EACH_LEVEL_HERE(level) {
        float *all = multiply(level, &p, (cria_product){.n_rows = MANY_ROWS});
        static const uint32_t picked[] = {0, 511, 512, MANY_ROWS - 1};
        check_same_bits(level, &p, (cria_product){.rows = picked, .n_rows = CRIA_COUNT(picked)}, all);
        cria_free(all);
    }
    free_problem(&p);
}

static void check_gather(problem *p) {
    float *row = allocate(p->width, sizeof(float));
    for (size_t output = 0; output < N_OUTPUTS; output++) {
        cria_matrix_gather(&p->matrix, output, row);
        CHECK(memcmp(row, p->weights + output * p->width, p->width * sizeof *row) == 0, "%s, row %zu", p->name, output);
    }
    cria_free(row);
}

TEST(gathered_rows_are_the_decoded_ones) {
    for_each_type(1, check_gather);
}

static void check_odd_inputs(problem *p) {
    for (size_t i = 0; i < p->width; i++) p->inputs[2 * p->width + i] = 0, p->inputs[3 * p->width + i] *= 0x1p-140F;
    p->inputs[40] = NAN;
    p->inputs[p->width + 100] = -INFINITY;
    EACH_LEVEL_HERE(level) {
        float *out = multiply(level, p, (cria_product){.n_rows = p->n_rows});
        for (size_t i = 0; i < p->n_rows * N_OUTPUTS; i++) {
            size_t row = i / N_OUTPUTS;
            bool right = row < 2 ? !isfinite(out[i]) : row < 4 ? fabsf(out[i]) < 1e-25F : isfinite(out[i]);
            CHECK(right, "%s on %s, row %zu: %g", p->name, cria_cpu_level_name(level), row, out[i]);
        }
        cria_free(out);
    }
}

TEST(zeros_tiny_numbers_and_infinities_stay_in_their_rows) {
    for_each_type(5, check_odd_inputs);
}

static cria_input_format format_of(cria_type type) {
    return cria_matrix_describe(&(cria_tensor){.type = type, .shape = {CRIA_INPUT_SPAN, 1, 1, 1}}).input;
}

static void check_rounding(cria_cpu_level level, cria_input_format format) {
    enum { N_SPANS = 5, LEN = N_SPANS * CRIA_INPUT_SPAN };
    test_random random = {3};
    float values[LEN];
    cria_input_span spans[N_SPANS];
    for (size_t i = 0; i < LEN; i++) values[i] = ldexpf(test_random_f32(&random), (int)(i / 20 % 3));
    cria_input_prepare(level, format, values, LEN, spans);
    for (size_t i = 0; i < LEN; i++) {
        const cria_input_run *run = &spans[i / CRIA_INPUT_SPAN].runs[i % CRIA_INPUT_SPAN / CRIA_RUN_LEN];
        const float *block = values + i - i % format.block_len;
        const int8_t *pair = run->codes + i % CRIA_RUN_LEN / 2 * 2;
        float largest = 0, d = run->d;
        for (size_t k = 0; k < format.block_len; k++)
            largest = fmaxf(largest, fmaxf(fabsf(block[k]), format.has_small_pairs * fabsf(block[k] + block[k ^ 1])));
        double error = fabs(values[i] / (double)d - pair[i % 2]);
        CHECK(d == largest / 127 && error < 0.5001 && (!format.has_small_pairs || abs(pair[0] + pair[1]) <= 128),
              "%s, blocks of %d, value %zu: scale %g, off by %g", cria_cpu_level_name(level), format.block_len, i, d,
              error);
    }
}

TEST(inputs_round_to_the_nearest_code) {
    const cria_type types[] = {CRIA_TYPE_Q4_0, CRIA_TYPE_Q8_0, CRIA_TYPE_Q6_K, CRIA_TYPE_IQ4_XS};
    EACH_LEVEL_HERE(level)
    for (size_t i = 0; i < CRIA_COUNT(types); i++) check_rounding(level, format_of(types[i]));
}

/* Under one scale with 1000, every other value would round to 0. */
static void check_outliers(problem *p) {
    if (cria_input_is_float(p->matrix.input)) return;
    test_random random = {4};
    float *values = p->inputs, *rounded = allocate(p->width, sizeof(float));
    for (size_t i = 0; i < p->width; i++) values[i] = test_random_f32(&random);
    for (size_t i = 0; i < CRIA_MAX_OUTLIERS; i++) values[300 + 3 * i] = i % 2 ? 1000 : -1000;
    values[p->width - 1] = p->width % CRIA_INPUT_SPAN ? 900 : 0;
    EACH_LEVEL_HERE(level) {
        round_row(level, p->matrix.input, values, p->width, rounded);
        for (size_t i = 0; i < p->width; i++)
            CHECK(fabsf(rounded[i] - values[i]) <= (fabsf(values[i]) > 1 ? 0 : 1 / 127.0F), "%s on %s: %g became %g",
                  p->name, cria_cpu_level_name(level), values[i], rounded[i]);
    }
    cria_free(rounded);
}

TEST(outliers_stay_exact_and_do_not_coarsen_their_neighbours) {
    for_each_type(1, check_outliers);
}

/* Each vector is off by at most half a step in each place, so by less than 2e-4 of its length. */
static void check_shorts_against_float64(problem *p) {
    float *out = multiply(cria_level_portable, p, (cria_product){.n_rows = p->n_rows});
    for (size_t i = 0; i < p->n_rows * N_OUTPUTS; i++) {
        const float *x = p->inputs + i / N_OUTPUTS * p->width, *w = p->weights + i % N_OUTPUTS * p->width;
        double want = 0, xx = 0, ww = 0;
        for (size_t k = 0; k < p->width; k++)
            want += (double)w[k] * x[k], xx += (double)x[k] * x[k], ww += (double)w[k] * w[k];
        CHECK(fabs(out[i] - want) <= 4e-4 * sqrt(xx * ww), "%s, row %zu, output %zu: got %g, want %g", p->name,
              i / N_OUTPUTS, i % N_OUTPUTS, out[i], want);
    }
    cria_free(out);
}

TEST(halves_in_16_bit_integers_are_close_and_the_same_everywhere) {
    const cria_type types[] = {CRIA_TYPE_F16, CRIA_TYPE_BF16};
    for (size_t i = 0; i < CRIA_COUNT(types); i++) {
        problem p = make_problem(types[i], 11);
        cria_matrix_use_shorts(&p.matrix);
        /* A row that is parallel to an output's weights makes the largest sum. */
        memcpy(p.inputs + 5 * p.width, p.weights + 9 * p.width, p.width * sizeof(float));
        check_shorts_against_float64(&p);
        check_levels(&p);
        check_odd_inputs(&p);
        free_problem(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_portable_level_matches_float64),
        cmocka_unit_test(every_level_row_count_and_range_gives_the_same_bits),
        cmocka_unit_test(whole_and_partial_blocks_of_rows_give_the_same_bits),
        cmocka_unit_test(every_level_passes_its_self_test),
        cmocka_unit_test(rows_beyond_one_pass_get_the_bits_they_get_alone),
        cmocka_unit_test(gathered_rows_are_the_decoded_ones),
        cmocka_unit_test(inputs_round_to_the_nearest_code),
        cmocka_unit_test(outliers_stay_exact_and_do_not_coarsen_their_neighbours),
        cmocka_unit_test(zeros_tiny_numbers_and_infinities_stay_in_their_rows),
        cmocka_unit_test(halves_in_16_bit_integers_are_close_and_the_same_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
