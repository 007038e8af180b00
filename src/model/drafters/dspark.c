/* DSpark (DeepSeek 2026): DFlash, whose guesses know nothing of each other, with two small heads that run one guess at
 * a time. The Markov head corrects the logits for the token before, and the other says how likely the guess is right.
 */
#include "model/drafters/dflash.h"

static cria_value confidence(cria_builder *b, cria_value hidden, cria_value previous) {
    bool reads_previous = cria_weight(b, "conf_proj", ".weight")->shape[0] > b->d_model;
    cria_value x = reads_previous ? cria_concat(b->g, hidden, previous) : hidden;
    return cria_activate(b->g, cria_project(b, x, "conf_proj", 1, 1), CRIA_SIGMOID);
}

void cria_build_dspark_heads(cria_draft_builder *d, cria_value hidden, cria_value logits) {
    cria_builder *b = &d->own;
    size_t n_logits = cria_width(b->g, logits);
    cria_graph_export(b->g, cria_concat(b->g, hidden, logits), CRIA_ROWS_OUTPUT);
    cria_draft_next_graph(d, CRIA_DRAFT_DECODER);

    cria_value both = cria_import(b->g, b->d_model + n_logits), previous = cria_look_up(b, "markov_w1");
    cria_value correction = cria_project(b, previous, "markov_w2", 1, n_logits);
    if (cria_has_weight(b, "conf_proj", ".weight"))
        cria_graph_declare(b->g, CRIA_OUTPUT_SCORES, confidence(b, cria_part(b, both, 0, b->d_model), previous));
    cria_draft_declare_logits(d, cria_add(b->g, correction, cria_part(b, both, b->d_model, n_logits)));
}
