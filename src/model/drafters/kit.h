/* kit.h: what the drafters' files share. A drafter is described as an architecture is, with a builder and an importer,
 * but in several graphs, and it reads from its target and borrows the target's embedding and head. */
#pragma once

#include "model/drafter.h"
#include "model/import/importer.h"
#include "model/rotary.h"

typedef struct {
    cria_builder own;    /* Its graph is the one being described. */
    cria_builder target; /* For the target's sizes, settings and weights. */
    const cria_graph *target_graph;
    cria_draft_graphs *out;
} cria_draft_builder;

typedef struct {
    cria_architecture architecture; /* Without model_type and build. */
    const char *classes[7];         /* As config.json's `architectures` names it. */
    void (*build)(cria_draft_builder *d);
} cria_drafter_kind;

extern const cria_drafter_kind cria_eagle3, cria_gemma4_assistant, cria_tuned;
extern const cria_drafter_kind cria_dflash, cria_gemma4_dspark, cria_muse_glimmer_assistant;
/* The head that a model keeps as a block after its layers. */
void cria_build_mtp(cria_draft_builder *d);

/* ---- Describing graphs ---- */

/* Finishes the current graph, and begins the next. The last is finished by the caller of `build`. */
void cria_draft_next_graph(cria_draft_builder *d, cria_draft_graph_role finished);

/* Refuses a size of the drafter's that is not the target's. `what` is such as "width". */
void cria_draft_expect_size(cria_draft_builder *d, const char *what, size_t expected, size_t targets);
/* Taps the boundaries that target_layers lists or, without that key, those given. Imports their features, which must
 * be as wide as the tensor `fc` expects. A boundary with several residual streams gives their mean. */
cria_value cria_draft_import_taps(cria_draft_builder *d, const int64_t *usual, size_t n_usual);
/* Taps the target's state after its final norm, and imports it. */
cria_value cria_draft_import_hidden(cria_draft_builder *d);
/* The same before that norm. */
cria_value cria_draft_import_residual(cria_draft_builder *d);

/* Each token's embedding in the target's table, and as the target scales it. */
cria_value cria_draft_embed_unscaled(cria_draft_builder *d);
cria_value cria_draft_embed_as_target(cria_draft_builder *d);
/* These two use the drafter's own weights if it has them, and else the target's. The logits are the draft vocabulary's.
 */
cria_value cria_draft_embed(cria_draft_builder *d);
cria_value cria_draft_logits(cria_draft_builder *d, cria_value hidden);
/* The same without what the target does to its logits. */
cria_value cria_draft_logits_unscaled(cria_draft_builder *d, cria_value hidden);
/* Does that, so that a guess is drawn at the temperature of the token that it is for. */
cria_value cria_draft_scale_as_target(cria_draft_builder *d, cria_value logits);
/* Maps logits to the target's vocabulary, and declares them. */
void cria_draft_declare_logits(cria_draft_builder *d, cria_value logits);

/* Rotated, after a norm of each head if the layer has one. */
cria_qkv cria_draft_place_qk(cria_builder *b, cria_qkv p, cria_heads heads);

/* ---- Importing ---- */

/* Sets target_layers from the list under a key, adding `offset` to each entry. False if there is no such key. */
bool cria_import_taps(cria_importer *im, const char *key, int offset);
/* The settings and weights that EAGLE-3 and DFlash spell alike, once the kind's own weights have been taken. */
void cria_import_drafter(cria_importer *im);
