/* deepseek2.h: what GLM-5 takes over from DeepSeek V3. */
#pragma once

#include "model/import/importer.h"
#include "model/latent.h"
#include "model/rotary.h"

/* Also gives the rope, for cria_attend_latent. */
cria_latent cria_deepseek_project(cria_builder *b, cria_value x, cria_rotary *rotary);
/* The settings and the weights. `names` goes before the usual tables. */
void cria_deepseek_import(cria_importer *im, const cria_weight_name *names);
