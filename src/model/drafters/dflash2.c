/* DFlash2 (z-lab 2026): DFlash, with two ways for neighbouring guesses to agree. Short convolutions tell each row of
 * the block about the rows before it, and a selector chooses among each row's best tokens, knowing the token before. */
#include "model/drafters/dflash.h"

/* ---- Convolutions. The kernels are [side][lag][channel]: a row's own, one number for each group, plus a base. ---- */

/* A constant is at most a matrix. */
static cria_value constant_of(cria_builder *b, const cria_tensor *tensor) {
    cria_tensor *matrix = tensor ? cria_arena_copy(&b->g->arena, tensor, 1, sizeof *tensor) : NULL;
    if (!matrix) return cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
    matrix->rank = 2;
    matrix->shape[1] = cria_tensor_n_rows(tensor);
    matrix->shape[2] = matrix->shape[3] = 1;
    return cria_constant(b->g, matrix);
}

cria_value cria_dflash2_kernels(cria_builder *b, cria_value x, const char *sublayer) {
    cria_name projection = cria_name_of("%s_conv_proj", sublayer), base = cria_name_of("%s_conv_base", sublayer);
    if (!cria_has_weight(b, projection.text, ".weight")) return (cria_value){0};
    size_t n_taps = cria_count(b, "conv_kernel_size"), group_width = cria_count(b, "conv_group_size");
    if (b->d_model % group_width)
        return cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "conv_group_size is %zu, which does not divide the width, %zu",
                               group_width, b->d_model);
    cria_value own = cria_project(b, x, projection.text, 2 * n_taps, b->d_model / group_width);
    own = cria_repeat(b->g, own, 1, group_width);
    return cria_add(b->g, own, constant_of(b, cria_weight(b, base.text, "")));
}

cria_value cria_dflash2_convolve(cria_builder *b, cria_value x, cria_value kernels, cria_dflash2_side side) {
    size_t d = b->d_model, n_taps = cria_width(b->g, kernels) / (2 * d), first = side * n_taps * d;
    if (n_taps == 0) return x;
    cria_value sum = cria_mul(b->g, x, cria_part(b, kernels, first, d));
    for (size_t lag = 1; lag < n_taps; lag++) {
        x = cria_previous_row(b->g, x);
        sum = cria_add(b->g, sum, cria_mul(b->g, x, cria_part(b, kernels, first + lag * d, d)));
    }
    return sum;
}

/* ---- The selector ---- */

/* Any logit below the k-th largest is below it by far more than the reciprocal of CRIA_ABSENT_LOGIT. */
static cria_value keep_best(cria_builder *b, cria_value logits, size_t k) {
    cria_value least = cria_part(b, cria_pick(b->g, logits, cria_top_k(b->g, logits, k)), k - 1, 1);
    cria_value lead = cria_add(b->g, logits, cria_scale(b, least, -1));
    return cria_add(b->g, logits, cria_clamp(b->g, cria_scale(b, lead, -CRIA_ABSENT_LOGIT), CRIA_ABSENT_LOGIT, 0));
}

/* Token c gains B[c] . (A[the token before] * W hidden). */
void cria_build_dflash2_selector(cria_draft_builder *d, cria_value hidden, cria_value logits) {
    cria_builder *b = &d->own;
    size_t rank = cria_count(b, "selector_rank"), n_logits = cria_width(b->g, logits);
    cria_value context = cria_project(b, hidden, "selector_hidden", 1, rank);
    cria_value candidates = keep_best(b, logits, cria_count(b, "selector_top_k"));
    cria_graph_export(b->g, cria_concat(b->g, context, candidates), CRIA_ROWS_OUTPUT);
    cria_draft_next_graph(d, CRIA_DRAFT_DECODER);

    cria_value both = cria_import(b->g, rank + n_logits), previous = cria_look_up(b, "selector_predecessor");
    cria_value query = cria_mul(b->g, previous, cria_part(b, both, 0, rank));
    cria_value fit = cria_project(b, query, "selector_successor", 1, n_logits);
    cria_draft_declare_logits(d, cria_add(b->g, fit, cria_part(b, both, rank, n_logits)));
}
