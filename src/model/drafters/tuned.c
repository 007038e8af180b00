/* The network of a tuned drafter: a small recurrent cell, whose state starts from two of the target's and takes in one
 * token for each guess. It has no attention and so no cache; n-grams see the text for it (engine/draft/picker.h).
 * tune/network.c has the same equations with their gradients. */
#include "model/drafters/tuned.h"

#include "model/drafters/kit.h"

#include <float.h>

/* The last state is mostly about the token that was just drawn. An earlier one says more about what follows that,
 * but where it has several residual streams it is too wide to keep for every token of the tuning text. */
void cria_tuned_taps(const cria_graph *target, cria_value taps[CRIA_N_TUNED_TAPS]) {
    cria_value earlier = target->boundaries.data[(target->boundaries.len - 1) * 3 / 4];
    taps[1] = target->outputs[CRIA_OUTPUT_HIDDEN];
    taps[0] = cria_width(target, earlier) == cria_width(target, taps[1]) ? earlier : taps[1];
}

/* ---- Equations ---- */

static cria_value normalise(cria_builder *b, cria_value x, size_t group_width) {
    return cria_rms_norm(b->g, x, (cria_norm_options){group_width, .epsilon = CRIA_TUNED_EPSILON});
}

/* Gives each number mean 0 and variance 1 over the tuning text. */
static cria_value standardise(cria_draft_builder *d, cria_value x, const char *name) {
    cria_builder *b = &d->own;
    x = cria_scale_by(b, normalise(b, x, d->target.d_model), name, ".weight");
    return cria_add(b->g, x, cria_constant(b->g, cria_weight(b, name, ".bias")));
}

static void build_encoder(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    cria_tuned_taps(d->target_graph, d->out->taps);
    d->out->n_taps = CRIA_N_TUNED_TAPS;
    cria_value features = standardise(d, cria_import(b->g, CRIA_N_TUNED_TAPS * d->target.d_model), "feature_norm");
    cria_graph_export(b->g, cria_project(b, features, "encoder", 1, b->d_model), CRIA_ROWS_ALL);
}

static cria_value build_cell(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    cria_value token = cria_dense(b, standardise(d, cria_draft_embed_unscaled(d), "token_norm"), "embedder");
    cria_value both = cria_concat(b->g, normalise(b, cria_import(b->g, b->d_model), b->d_model), token);
    cria_value gate = cria_clamp(b->g, cria_dense(b, both, "gate"), 0, FLT_MAX);
    cria_value hidden = cria_mul(b->g, gate, cria_dense(b, both, "up"));
    cria_value state = cria_add(b->g, cria_project(b, both, "carry", 1, b->d_model), cria_dense(b, hidden, "down"));
    cria_graph_export(b->g, state, CRIA_ROWS_OUTPUT);
    return cria_dense(b, state, "output");
}

/* ---- The host's tables ---- */

/* Empty, with an error in the graph, if it is missing. */
static cria_meta_entry read_list(cria_builder *b, const char *key, cria_meta_type type) {
    const cria_meta_entry *entry = NULL;
    if (cria_metadata_array(&b->checkpoint->metadata, key, type, &entry, NULL) == CRIA_OK && entry) return *entry;
    cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "the list %s is missing", key);
    return (cria_meta_entry){0};
}

static cria_token_span read_tokens(cria_builder *b, const char *key, bool has_ends) {
    cria_meta_entry list = read_list(b, key, CRIA_META_U32);
    cria_token_span tokens = {list.data, list.len};
    for (size_t i = 0; i < tokens.len; i++)
        if (tokens.data[i] >= b->n_vocab && !(has_ends && tokens.data[i] == CRIA_NO_TOKEN))
            cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s has token %u, outside the vocabulary", key, tokens.data[i]);
    return tokens;
}

static void read_tables(cria_builder *b, size_t n_logits, cria_tuned_tables *out) {
    cria_token_span head = read_tokens(b, CRIA_KEY_TUNED_HEAD, false);
    cria_token_span replies = read_tokens(b, CRIA_KEY_TUNED_REPLIES, true);
    cria_meta_entry judge = read_list(b, CRIA_KEY_TUNED_JUDGE, CRIA_META_F32);
    if (head.len != n_logits)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "its head has %zu rows for %zu tokens", n_logits, head.len);
    if (cria_graph_failed(b->g)) return;
    uint32_t *places = cria_arena_alloc(&b->g->arena, b->n_vocab, sizeof *places);
    if (!places) {
        cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
        return;
    }
    for (size_t token = 0; token < b->n_vocab; token++) places[token] = (uint32_t)head.len;
    for (uint32_t place = 0; place < head.len; place++) places[head.data[place]] = place;
    *out = (cria_tuned_tables){head, places, replies, {judge.data, judge.len}};
}

static void build(cria_draft_builder *d) {
    *d->out = (cria_draft_graphs){.type = "draft-tuned", .method = CRIA_DRAFT_BY_PROBING};
    build_encoder(d);
    cria_draft_next_graph(d, CRIA_DRAFT_ENCODER);
    cria_value logits = build_cell(d);
    cria_graph_declare(d->own.g, CRIA_OUTPUT_SCORES, logits); /* As logits they would be sampled. */
    read_tables(&d->own, cria_width(d->own.g, logits), &d->out->tuned);
}

static const cria_default DEFAULTS[] = {{0}};

const cria_drafter_kind cria_tuned = {{CRIA_TUNED_ARCHITECTURE, .defaults = DEFAULTS}, .build = build};
