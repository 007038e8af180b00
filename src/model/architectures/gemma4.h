/* gemma4.h: the parts of Gemma 4 that EmbeddingGemma 2 has too. */
#pragma once

#include "model/builder.h"
#include "model/import/importer.h"

/* An embedding of `width` numbers for every layer, side by side. */
cria_value cria_gemma4_project_layer_embeddings(cria_builder *b, cria_value x, size_t width);
/* x plus the current layer's, as far as a gate lets it in. */
cria_value cria_gemma4_add_layer_embedding(cria_builder *b, cria_value x, cria_value embeddings, size_t width);

/* Settings and weights. `has_global_kv_heads` says whether num_global_key_value_heads counts. */
void cria_import_gemma4(cria_importer *im, bool has_global_kv_heads);
