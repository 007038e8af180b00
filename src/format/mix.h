/* mix.h: quantising a checkpoint. A mix such as Q4_K_M gives each tensor a type by its role, as llama-quantize does. */
#pragma once

#include "format/checkpoint.h"

/* Fills `out`, which is empty, with a copy of the source's metadata and with tensors that encode the source's when they
 * are read. The source is in GGUF's terms and must outlive `out`. `mix` may be in any case; an unknown one is
 * CRIA_ERR_INVALID, with the known ones in the message. */
cria_status cria_checkpoint_quantise(cria_checkpoint *out, const cria_checkpoint *source, const char *mix,
                                     cria_error *err);

/* One such tensor. If the type's blocks do not divide its rows, it gets a type that is at least as precise. */
cria_tensor cria_tensor_encoded(const cria_tensor *original, cria_type type);

/* Gives the same error for an unknown mix, before any file is opened or downloaded. */
cria_status cria_mix_check(const char *mix, cria_error *err);

/* The mix for the tower of a model that has this one, which is known. Towers are small, and lose much below 8 bits. */
const char *cria_mix_for_tower(const char *mix);

/* True for the tensors that stay in F32 whatever their shape: too small to matter for size, or too sensitive to round.
 * llama.cpp's operators rely on it. */
bool cria_mix_spares(const char *name);

/* What to call a checkpoint's precision: the mix that its general.file_type stands for, else its commonest type. */
const char *cria_checkpoint_mix(const cria_checkpoint *checkpoint);
