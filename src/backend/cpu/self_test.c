#include "backend/cpu/self_test.h"

#include "backend/cpu/kernels/product_shorts.h"
#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"
#include "graph/sampling.h"

enum { N_INPUTS = CRIA_INPUT_SPAN, N_ROWS = CRIA_AMX_ROWS + 1 };

typedef struct {
    _Alignas(CRIA_CACHE_LINE) uint16_t panel[CRIA_PANEL_ROWS * N_INPUTS];
    float inputs[N_ROWS][N_INPUTS], prepared[N_ROWS][N_INPUTS];
    uint32_t results[2][N_ROWS][CRIA_PANEL_ROWS];
    _Alignas(CRIA_CACHE_LINE) uint8_t scratch[];
} workspace;

/* Any bytes make a panel. With one bit of the exponent clear, every half among them is finite. */
static void fill(workspace *w) {
    for (uint32_t i = 0; i < CRIA_COUNT(w->panel); i++) w->panel[i] = cria_noise(0, i) & 0xBFFF;
    for (uint32_t row = 0; row < N_ROWS; row++)
        for (uint32_t i = 0; i < N_INPUTS; i++) w->inputs[row][i] = (int16_t)cria_noise(row + 1, i) / 1e4F;
    for (uint32_t row = 0; row < N_ROWS; row++) w->inputs[row][cria_noise(row, 0) % N_INPUTS] = 100; /* An outlier. */
}

static cria_matrix describe(cria_type type) {
    return cria_matrix_describe(&(cria_tensor){.type = type, .shape = {N_INPUTS, CRIA_PANEL_ROWS, 1, 1}});
}

static bool agrees(workspace *w, cria_cpu_level level, cria_matrix matrix, size_t n_rows) {
    const cria_cpu_level levels[] = {cria_level_portable, level};
    matrix.panels = (uint8_t *)w->panel;
    for (size_t i = 0; i < CRIA_COUNT(levels); i++) {
        for (size_t row = 0; row < n_rows; row++)
            cria_input_prepare(levels[i], matrix.input, w->inputs[row], N_INPUTS, w->prepared[row]);
        cria_matrix_multiply(levels[i], &(cria_product){
                                            .matrix = &matrix,
                                            .n_panels = 1,
                                            .inputs = w->prepared,
                                            .input_stride_bytes = sizeof w->prepared[0],
                                            .n_rows = n_rows,
                                            .out = (float *)w->results[i],
                                            .out_stride = CRIA_PANEL_ROWS,
                                            .scratch = w->scratch,
                                        });
    }
    return memcmp(w->results[0], w->results[1], n_rows * sizeof w->results[0][0]) == 0;
}

cria_status cria_cpu_self_test(cria_cpu_level level, bool *passes, cria_error *err) {
    cria_matrix largest = describe(CRIA_TYPE_F16), in_shorts = largest;
    cria_matrix_use_shorts(&in_shorts);
    workspace *w = cria_calloc_aligned(1, sizeof *w + cria_matrix_scratch_bytes(&largest));
    if (!w) return cria_no_memory(err);
    fill(w);
    *passes = agrees(w, level, largest, 2) && agrees(w, level, in_shorts, 1) &&
              agrees(w, level, describe(CRIA_TYPE_Q4_K), 1) && agrees(w, level, describe(CRIA_TYPE_Q4_K), N_ROWS) &&
              agrees(w, level, describe(CRIA_TYPE_Q8_0), N_ROWS);
    cria_free(w);
    return CRIA_OK;
}
