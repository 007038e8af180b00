/* latent.h: multi-head latent attention (DeepSeek-AI 2024, section 2.1).
 *
 * Every head's key and value are linear in one small latent, so the cache holds only that, and the rope part that all
 * keys share. A head's key matrix then applies to its query instead, and its value matrix to its mean of latents. */
#pragma once

#include "model/import/importer.h"
#include "model/rotary.h"

typedef struct {
    cria_heads heads;        /* Its width is that of the rope part, which may be 0. */
    size_t d_plain;          /* The width of the rest of a query or key head, which comes first. */
    cria_value query_latent; /* "None" if the queries come straight from the input. */
    cria_value q;            /* [n_query * (d_plain + heads.width)] */
    cria_value latent, k;    /* The second is the rope part, not yet turned, or "none". */
} cria_latent;

/* `epsilon` is for the norms of the two latents. The scale starts as 1 over the root of a whole head's width. */
cria_latent cria_project_latent(cria_builder *b, cria_value x, float epsilon);
/* Caches the latent, and gives the heads' results side by side. Without a rotary the rope part stays as it is. */
cria_value cria_attend_latent(cria_builder *b, cria_latent l, const cria_rotary *rotary);

/* ---- From Hugging Face ---- */

/* The ranks and the widths. It comes after the other settings of the heads and the rope, some of which it replaces. */
void cria_import_latent_settings(cria_importer *im);
/* The weights that cria_decoder_names lacks, as DeepSeek names them. */
extern const cria_weight_name cria_latent_names[];
