/* Qwen3.5's head for multi-token prediction, which is trained and shipped with its target: one more attention layer,
 * that reads a token's embedding beside the target's last state at the position before it. */
#include "model/drafters/kit.h"

static cria_value embed(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    return cria_has_weight(b, "nextn.embed_tokens", ".weight") ? cria_look_up(b, "nextn.embed_tokens")
                                                               : cria_draft_embed(d);
}

static cria_value logits(cria_draft_builder *d, cria_value hidden) {
    cria_builder *b = &d->own;
    if (cria_has_weight(b, "nextn.shared_head_head", ".weight")) return cria_dense(b, hidden, "nextn.shared_head_head");
    b->layer = CRIA_NO_LAYER;
    return cria_draft_logits(d, hidden);
}

void cria_build_mtp(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    *d->out = (cria_draft_graphs){.type = "draft-mtp", .method = CRIA_DRAFT_BY_FEATURES};
    cria_draft_expect_size(d, "width", b->d_model, d->target.d_model);
    cria_draft_expect_size(d, "number of layers", b->n_layers, d->target.n_layers);
    b->layer = b->n_layers;
    cria_value embedding = cria_norm(b, embed(d), "nextn.enorm");
    cria_value state = cria_norm(b, cria_draft_import_hidden(d), "nextn.hnorm");
    cria_value x = cria_qwen35_attention_layer(b, cria_dense(b, cria_concat(b->g, embedding, state), "nextn.eh_proj"));
    cria_value hidden = cria_norm(b, x, "nextn.shared_head_norm");
    cria_graph_export(b->g, hidden, CRIA_ROWS_OUTPUT);
    cria_draft_declare_logits(d, logits(d, hidden));
}
