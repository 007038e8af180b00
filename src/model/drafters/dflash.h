/* dflash.h: what the files of the DFlash family share. dflash.c has the layers, dflash2.c and dspark.c what those two
 * add, and dflash_import.c the dialects of their folders. */
#pragma once

#include "model/drafters/kit.h"

void cria_build_dflash(cria_draft_builder *d);

/* DFlash2 convolves a sublayer's input and its output along the block. In a file without that, both are left alone. */
typedef enum { CRIA_BEFORE_SUBLAYER, CRIA_AFTER_SUBLAYER } cria_dflash2_side;
/* Each row's kernels for both sides, from the sublayer's normed input. `sublayer` is "attn" or "ffn". */
cria_value cria_dflash2_kernels(cria_builder *b, cria_value x, const char *sublayer);
cria_value cria_dflash2_convolve(cria_builder *b, cria_value x, cria_value kernels, cria_dflash2_side side);

/* These end the decoder at its last state and logits, and describe a refiner. */
void cria_build_dflash2_selector(cria_draft_builder *d, cria_value hidden, cria_value logits);
void cria_build_dspark_heads(cria_draft_builder *d, cria_value hidden, cria_value logits);
