/* tower_blocks.h: the parts that towers share. The builder is an ordinary one, so blocks.h and rotary.h work too. Its
 * keys are those under "clip.vision.", a layer's weights are under "v.blk.N.", and d_model is the encoder's width. */
#pragma once

#include "model/import/derive.h"
#include "model/rotary.h"
#include "model/tower.h"

/* ---- The encoder. A row's position is 0, and its y and x are its patch's. ---- */

/* A patch's normalised pixels: [channel][y][x]. Tensors named v.patch_embd.weight* are matrices that take them. */
cria_value cria_patch_pixels(cria_builder *b);
/* The sum of the rows of v.position_embd that the family's find_position names. */
cria_value cria_patch_position(cria_builder *b);
/* softmax(scale q . k) v over the whole tile, or over the row's window. All layers must have the same heads. */
cria_value cria_attend_tile(cria_builder *b, cria_qkv p, cria_heads heads, bool is_windowed);
/* Makes x an input of the projector. They are numbered in order. */
void cria_hand_over(cria_builder *b, cria_value x);
/* SigLIP (Zhai et al. 2023), from the pixels to the last norm, whose result it hands over. */
void cria_siglip(cria_builder *b);
/* Its table has a row for each patch of a tile, line by line. */
void cria_siglip_position(const cria_tower *tower, cria_extent patches, cria_point patch, cria_position_tap *taps);

/* ---- The projector ---- */

/* What was handed over for a cell's patches, side by side, line by line. */
cria_value cria_cell(cria_builder *b, size_t index);
/* Their mean. */
cria_value cria_cell_mean(cria_builder *b, size_t index);
/* W_down gelu(W_up x) */
cria_value cria_projector_mlp(cria_builder *b, cria_value x, const char *up, const char *down);
/* The first call gives the rows' embeddings, and call n + 1 what is added to them after layer n. */
void cria_give_rows(cria_builder *b, cria_value x);

/* ---- Prompts ---- */

void cria_spell_rows(cria_str placeholder, size_t n_rows, cria_buffer *out);
/* A placeholder for each of a tile's cells, between two texts. */
void cria_spell_tile(const char *before, cria_str placeholder, cria_extent cells, const char *after, cria_buffer *out);

/* ---- From Hugging Face (import/tower.c) ---- */

/* The keys that make a checkpoint a projector for images. `type` is its family's name. */
void cria_label_projector(cria_metadata *keys, const char *type);
/* The sizes, heads and norm of a vision_config that spells them as SigLIP does. */
void cria_import_tower_sizes(cria_importer *im);
/* `supported` is as for cria_config_expect, and the first of it is the default. */
void cria_import_tower_activation(cria_importer *im, const char *key, const char *supported);
/* From here on, the config's keys are the image processor's. Its filter is taken, and steps that cria lacks refused. */
void cria_turn_to_processor(cria_importer *im, const json_t *image_processor);
/* For a key that has to agree with the tower. */
void cria_config_expect_count(cria_importer *im, const char *key, size_t value);
/* From v.patch_embd to v.post_ln, for stored names that begin with "vision_model.". */
extern const cria_weight_name cria_siglip_names[];
