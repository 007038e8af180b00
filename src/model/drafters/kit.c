#include "model/drafters/kit.h"

#include <inttypes.h>

void cria_draft_next_graph(cria_draft_builder *d, cria_draft_graph_role finished) {
    cria_graph *next;
    if (cria_graph_finish(d->own.g, NULL) != CRIA_OK) return;
    if (cria_graph_create(&next, &d->own.g->error) != CRIA_OK) return;
    d->out->graphs[finished] = d->own.g;
    d->own.g = next;
}

/* ---- Reading from the target ---- */

void cria_draft_expect_size(cria_draft_builder *d, const char *what, size_t expected, size_t targets) {
    if (expected != targets)
        cria_graph_fail(d->own.g, CRIA_ERR_INVALID,
                        "it was made for a target whose %s is %zu, and this one's is %zu; choose its own target", what,
                        expected, targets);
}

static void tap_boundary(cria_draft_builder *d, int64_t boundary) {
    if (boundary >= 0 && (uint64_t)boundary < d->target_graph->boundaries.len)
        d->out->taps[d->out->n_taps++] = d->target_graph->boundaries.data[boundary];
    else
        cria_graph_fail(d->own.g, CRIA_ERR_INVALID,
                        "it taps the input of layer %" PRId64 ", and the target has %zu layers; choose its own target",
                        boundary, cria_depth(&d->target));
}

static cria_value import_means(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    size_t d_tap = cria_width(d->target_graph, d->out->taps[0]), n_streams = d_tap / d->target.d_model;
    cria_value all = cria_import(b->g, d->out->n_taps * d_tap), sums = {0};
    if (n_streams <= 1) return all;
    for (size_t i = 0; i < d->out->n_taps; i++) {
        cria_value sum = cria_add_parts(b->g, cria_part(b, all, i * d_tap, d_tap), n_streams);
        sums = i ? cria_concat(b->g, sums, sum) : sum;
    }
    return cria_scale(b, sums, 1 / (float)n_streams);
}

cria_value cria_draft_import_taps(cria_draft_builder *d, const int64_t *usual, size_t n_usual) {
    cria_builder *b = &d->own;
    const cria_meta_entry *listed = cria_setting(b, "target_layers");
    size_t n_taps = listed ? listed->len : n_usual, d_target = d->target.d_model;
    if (n_taps == 0 || n_taps > CRIA_MAX_TAPS)
        return cria_graph_fail(b->g, CRIA_ERR_LIMIT, "it has %zu taps; give from 1 to %d", n_taps, CRIA_MAX_TAPS);

    cria_draft_expect_size(d, "width", cria_count_or(b, "target_hidden_size", b->d_model), d_target);
    size_t depth = cria_depth(&d->target);
    cria_draft_expect_size(d, "number of layers", cria_count_or(b, "target_block_count", depth), depth);
    for (size_t i = 0; i < n_taps; i++) {
        int64_t boundary = listed ? 0 : usual[i];
        if (listed && !cria_meta_entry_integer(listed, i, &boundary))
            cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s must list whole numbers", listed->key);
        tap_boundary(d, boundary);
    }
    const cria_tensor *fc = cria_weight(b, "fc", ".weight");
    if (fc && fc->shape[0] != n_taps * d_target)
        cria_graph_fail(b->g, CRIA_ERR_INVALID, "tensor fc takes %zu features, but it has %zu taps of width %zu",
                        fc->shape[0], n_taps, d_target);
    return import_means(d);
}

static cria_value import_tap(cria_draft_builder *d, cria_value tap) {
    d->out->taps[d->out->n_taps++] = tap;
    return cria_import(d->own.g, cria_width(d->target_graph, tap));
}

cria_value cria_draft_import_hidden(cria_draft_builder *d) {
    return import_tap(d, d->target_graph->outputs[CRIA_OUTPUT_HIDDEN]);
}

cria_value cria_draft_import_residual(cria_draft_builder *d) {
    return import_tap(d, d->target_graph->boundaries.data[cria_depth(&d->target)]);
}

/* ---- The two ends ---- */

/* The target's builder, adding to the drafter's graph. */
static cria_builder *lender(cria_draft_builder *d) {
    d->target.g = d->own.g;
    return &d->target;
}

cria_value cria_draft_embed_unscaled(cria_draft_builder *d) {
    return cria_look_up(lender(d), "token_embd");
}

cria_value cria_draft_embed_as_target(cria_draft_builder *d) {
    cria_value x = cria_draft_embed_unscaled(d);
    const cria_node *entering = cria_graph_node(d->target_graph, d->target_graph->boundaries.data[0]);
    return entering->op == CRIA_OP_AFFINE ? cria_scale(&d->own, x, entering->affine.scale) : x;
}

cria_value cria_draft_embed(cria_draft_builder *d) {
    const cria_tensor *own = cria_optional_shared_weight(&d->own, "token_embd.weight");
    if (!own) return cria_draft_embed_as_target(d);
    cria_draft_expect_size(d, "vocabulary", own->shape[1], d->target.n_vocab);
    return cria_embed(d->own.g, own, CRIA_BY_TOKEN);
}

/* Repeats the scalings and the cap that end at a value of the target's graph. */
static cria_value scale_like(cria_draft_builder *d, cria_value logits, cria_value last) {
    const cria_node *node = cria_graph_node(d->target_graph, last);
    if (node->op != CRIA_OP_AFFINE && node->op != CRIA_OP_ACTIVATE) return logits;
    logits = scale_like(d, logits, node->inputs[0]);
    return node->op == CRIA_OP_AFFINE ? cria_scale(&d->own, logits, node->affine.scale)
                                      : cria_activate(d->own.g, logits, node->activation);
}

cria_value cria_draft_scale_as_target(cria_draft_builder *d, cria_value logits) {
    return scale_like(d, logits, d->target_graph->outputs[CRIA_OUTPUT_LOGITS]);
}

cria_value cria_draft_logits(cria_draft_builder *d, cria_value hidden) {
    cria_value logits = cria_draft_logits_unscaled(d, hidden);
    return cria_has_weight(&d->own, "output", ".weight") ? logits : cria_draft_scale_as_target(d, logits);
}

cria_value cria_draft_logits_unscaled(cria_draft_builder *d, cria_value hidden) {
    cria_builder *owner = cria_has_weight(&d->own, "output", ".weight") ? &d->own : lender(d);
    return cria_dense(owner, hidden, cria_has_weight(owner, "output", ".weight") ? "output" : "token_embd");
}

static cria_value spread_by(cria_builder *b, cria_value logits, const cria_tensor *d2t, size_t n_vocab) {
    cria_graph *g = b->g;
    size_t len = cria_width(g, logits);
    if (d2t->shape[0] != len || cria_type_describe(d2t->type)->block_len != 1)
        return cria_graph_fail(g, CRIA_ERR_CORRUPT, "tensor d2t must have a token for each of the head's %zu", len);
    uint32_t *tokens = cria_arena_alloc(&g->arena, len, sizeof *tokens);
    bool *is_taken = cria_arena_alloc(&g->arena, n_vocab, sizeof *is_taken);
    float *listed = cria_arena_alloc(&g->arena, len, sizeof *listed);
    if (!tokens || !is_taken || !listed) return cria_graph_fail(g, CRIA_ERR_NO_MEMORY, "out of memory");
    cria_read_vector(b, d2t, listed);
    for (size_t i = 0; i < len; i++) {
        float token = listed[i];
        if (!(token >= 0 && token < (float)n_vocab))
            return cria_graph_fail(g, CRIA_ERR_INVALID, "tensor d2t gives token %.0f, and the target has %zu tokens",
                                   token, n_vocab);
        tokens[i] = (uint32_t)token;
        if (is_taken[tokens[i]])
            return cria_graph_fail(g, CRIA_ERR_CORRUPT, "tensor d2t gives token %.0f twice", token);
        is_taken[tokens[i]] = true;
    }
    return cria_spread(g, logits, tokens, n_vocab);
}

void cria_draft_declare_logits(cria_draft_builder *d, cria_value logits) {
    cria_graph *g = d->own.g;
    const cria_tensor *d2t = cria_optional_shared_weight(&d->own, "d2t");
    if (d2t) logits = spread_by(&d->own, logits, d2t, d->target.n_vocab);
    cria_draft_expect_size(d, "vocabulary", cria_width(g, logits), d->target.n_vocab);
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, logits);
}

cria_qkv cria_draft_place_qk(cria_builder *b, cria_qkv p, cria_heads heads) {
    bool pairs_neighbours = cria_flag_or(b, "rope.pairs_neighbours", false);
    cria_rotary rotary = cria_read_rotary(b, heads, pairs_neighbours ? CRIA_ROPE_ADJACENT : CRIA_ROPE_HALVES);
    if (cria_has_weight(b, "attn_q_norm", ".weight")) {
        p.q = cria_norm_heads(b, p.q, heads.width, "attn_q_norm");
        p.k = cria_norm_heads(b, p.k, heads.width, "attn_k_norm");
    }
    return cria_rotate_qk(b, p, &rotary);
}

/* ---- From Hugging Face ---- */

bool cria_import_taps(cria_importer *im, const char *key, int offset) {
    const json_t *list = cria_config_find(im, key);
    if (!list) return false;
    int32_t boundaries[CRIA_MAX_TAPS];
    size_t len = json_array_size(list);
    bool is_valid = len > 0 && len <= CRIA_MAX_TAPS;
    for (size_t i = 0; is_valid && i < len; i++) {
        const json_t *layer = json_array_get(list, i);
        is_valid = json_is_integer(layer) && json_integer_value(layer) >= -offset &&
                   json_integer_value(layer) <= CRIA_MAX_LAYERS;
        boundaries[i] = is_valid ? (int32_t)json_integer_value(layer) + offset : 0;
    }
    if (is_valid)
        cria_set_array(im, "target_layers", CRIA_META_I32, boundaries, len);
    else
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: %s must list from 1 to %d layers", key, CRIA_MAX_TAPS);
    return true;
}

/* There d2t holds each token's distance from its index; in GGUF it holds the token. */
static void import_vocabulary(cria_importer *im) {
    cria_import_ignore(im, "t2d");
    const cria_tensor *offsets = cria_stored_weight(im, "d2t") ? cria_import_claim(im, "d2t") : NULL;
    if (offsets && (offsets->type != CRIA_TYPE_I64 || offsets->rank != 1))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor d2t must be a list of 64-bit integers");
    uint64_t *tokens = offsets ? cria_import_alloc(im, offsets->shape[0], sizeof *tokens) : NULL;
    if (!tokens) return;
    cria_tensor_read(offsets, 0, 0, offsets->shape[0], tokens);
    im->error.status = cria_tensor_check(offsets, &im->error);
    if (cria_import_failed(im)) return;
    for (size_t i = 0; i < offsets->shape[0]; i++) tokens[i] += i;
    cria_tensor d2t = {"d2t", CRIA_TYPE_I64, 1, {offsets->shape[0], 1, 1, 1}, .data = (const uint8_t *)tokens};
    im->error.status = cria_checkpoint_add(im->out, d2t, &im->error);
}

void cria_import_drafter(cria_importer *im) {
    static const cria_weight_name names[] = {{"fc", "fc", NULL}, {0}};
    cria_config_expect(im, "hidden_act", "silu|swish");
    cria_set_flag(im, "rope.pairs_neighbours", !cria_config_flag_or(im, "is_neox_style", true));
    if (cria_config_find(im, "target_hidden_size"))
        cria_set_count(im, "target_hidden_size", cria_config_count(im, "target_hidden_size"));
    if (cria_config_find(im, "num_target_layers"))
        cria_set_count(im, "target_block_count", cria_config_count(im, "num_target_layers"));
    cria_import_weights(im, names);
    cria_import_weights(im, cria_decoder_names);
    import_vocabulary(im);
}
