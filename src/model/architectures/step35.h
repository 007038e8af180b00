/* step35.h: Step 3.5's clamped MLPs, which Ling 3 has too. */
#pragma once

#include "model/builder.h"
#include "model/import/importer.h"

/* One MLP, or routed experts and a shared one. swiglu_clamp_exp limits the routed ones, and _shexp the others. */
cria_value cria_step35_feed_forward(cria_builder *b, cria_value x);
/* A limit for each block, with 0 for none. */
void cria_step35_import_limits(cria_importer *im, const char *key, const char *gguf_key);
