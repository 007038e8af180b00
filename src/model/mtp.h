/* mtp.h: a family's head for multi-token prediction (DeepSeek-V3, section 2.2), which is trained and shipped with it.
 * GGUF keeps it as blocks after the layers. drafters/mtp.c runs the first of them:
 *
 *     x = layer(join(E[token i + 1], state i));    logits for token i + 2 = W_head finish(x)
 */
#pragma once

#include "model/builder.h"
#include "model/import/importer.h"

/* The functions are called with b->layer at the block. */
struct cria_mtp {
    cria_value (*layer)(cria_builder *b, cria_value x);
    /* The state is the residual stream after the last layer, and then x. Otherwise it is what the heads read. */
    bool reads_residual;
    /* NULL: nextn.eh_proj of the two, side by side, after the RMS norms nextn.enorm and nextn.hnorm. */
    cria_value (*join)(cria_builder *b, cria_value embedding, cria_value state);
    /* NULL: an RMS norm, the block's if it has one and else the model's. */
    cria_value (*finish)(cria_builder *b, cria_value x);
};

/* If the folder has such blocks, adds them to im->n_blocks and translates the tensors that a layer lacks. The family's
 * own tables then find the rest as those of layers.N. So it goes after the block count is set, and before those tables
 * and any setting that lists the layers. `norm_transform` is what the family's norms need, or NULL. */
void cria_import_mtp(cria_importer *im, const cria_tensor *(*norm_transform)(cria_importer *, const cria_tensor *));
/* For other spellings, before cria_import_mtp: the tensors whose names begin with `from` are the first block's `to`. */
void cria_import_mtp_alias(cria_importer *im, const char *from, const char *to);
