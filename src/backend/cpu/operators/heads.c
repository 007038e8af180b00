/* The choices that make an experts' product into a product for each head. */
#include "backend/cpu/operators.h"

static void run_head_numbers(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    cria_view out = cria_tile_view(executor, tile, self);
    for (size_t i = 0; i < tile->n_rows; i++) {
        uint32_t *matrices = cria_view_row(out, i);
        for (size_t head = 0; head < self->width; head++) matrices[head] = self->node->n_matrices > 1 ? head : 0;
    }
}

const cria_operator cria_cpu_head_numbers = {CRIA_REACH_ROW, .run_tile = run_head_numbers};
