/* A target's own head for multi-token prediction (model/mtp.h): one more layer of its family's kind, that reads a
 * token's embedding beside the target's state at the position before it. */
#include "model/mtp.h"

#include "model/drafters/kit.h"

static cria_value embed(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    return cria_has_weight(b, "nextn.embed_tokens", ".weight") ? cria_look_up(b, "nextn.embed_tokens")
                                                               : cria_draft_embed(d);
}

static cria_value join(cria_builder *b, cria_value embedding, cria_value state) {
    embedding = cria_norm(b, embedding, "nextn.enorm");
    state = cria_norm(b, state, "nextn.hnorm");
    return cria_dense(b, cria_concat(b->g, embedding, state), "nextn.eh_proj");
}

static cria_value finish(cria_builder *b, cria_value x) {
    if (cria_has_weight(b, "nextn.shared_head_norm", ".weight")) return cria_norm(b, x, "nextn.shared_head_norm");
    if (cria_has_weight(b, "layer_output_norm", ".weight")) return cria_norm(b, x, "layer_output_norm");
    b->layer = CRIA_NO_LAYER;
    x = cria_norm(b, x, "output_norm");
    b->layer = b->n_layers;
    return x;
}

static cria_value logits(cria_draft_builder *d, cria_value hidden) {
    cria_builder *b = &d->own;
    if (cria_has_weight(b, "nextn.shared_head_head", ".weight")) return cria_dense(b, hidden, "nextn.shared_head_head");
    b->layer = CRIA_NO_LAYER;
    return cria_draft_logits_unscaled(d, hidden);
}

void cria_build_mtp(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    const cria_mtp *family = b->architecture->mtp;
    *d->out = (cria_draft_graphs){.type = "draft-mtp", .method = CRIA_DRAFT_BY_FEATURES};
    cria_draft_expect_size(d, "width", b->d_model, d->target.d_model);
    cria_draft_expect_size(d, "number of layers", b->n_layers, d->target.n_layers);
    b->layer = b->n_layers;
    cria_value state = family->reads_residual ? cria_draft_import_residual(d) : cria_draft_import_hidden(d);
    cria_value x = family->layer(b, (family->join ? family->join : join)(b, embed(d), state));
    cria_value hidden = (family->finish ? family->finish : finish)(b, x);
    cria_graph_export(b->g, family->reads_residual ? x : hidden, CRIA_ROWS_OUTPUT);
    cria_draft_declare_logits(d, cria_draft_scale_as_target(d, logits(d, hidden)));
}
