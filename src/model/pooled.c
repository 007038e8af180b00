#include "model/pooled.h"

#include "model/blocks.h"

void cria_declare_after_pooling(cria_builder *b, cria_output_kind kind, cria_value x,
                                cria_value (*head)(cria_builder *b, cria_value pooled)) {
    cria_graph *whole = b->g;
    cria_graph_declare(whole, kind, x);
    if (b->pooled) cria_graph_fail(whole, CRIA_ERR_UNSUPPORTED, "this reranker has a Dense module as well as its head");
    if (cria_graph_failed(whole) || cria_graph_create(&b->pooled, &whole->error) != CRIA_OK) return;
    b->g = b->pooled;
    cria_graph_declare(b->g, kind, head(b, cria_import(b->g, cria_width(whole, x))));
    cria_graph_finish(b->g, &whole->error);
    b->g = whole;
}

static cria_value dense_modules(cria_builder *b, cria_value x) {
    for (int place = CRIA_FIRST_DENSE_MODULE; place < CRIA_FIRST_DENSE_MODULE + CRIA_MAX_DENSE_MODULES; place++) {
        cria_name name = cria_name_of("dense_%d", place);
        if (!cria_has_weight(b, name.text, ".weight")) break;
        x = cria_dense(b, x, name.text);
        if (cria_flag_or(b, cria_name_of("%s_tanh", name.text).text, false)) x = cria_activate(b->g, x, CRIA_TANH);
    }
    return x;
}

void cria_build_dense_modules(cria_builder *b) {
    if (cria_has_weight(b, "dense_2", ".weight"))
        cria_declare_after_pooling(b, CRIA_OUTPUT_HIDDEN, b->g->outputs[CRIA_OUTPUT_HIDDEN], dense_modules);
}
