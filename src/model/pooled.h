/* pooled.h: what a model does to a text's vector once that is pooled. No operator mixes rows, so this is a small graph
 * of its own, which imports the vector. A model has at most one. */
#pragma once

#include "model/builder.h"

/* Declares x as the output that is pooled, and head(the pooled vector) as the result. For scores, pooling is a mean. */
void cria_declare_after_pooling(cria_builder *b, cria_output_kind kind, cria_value x,
                                cria_value (*head)(cria_builder *b, cria_value pooled));

/* sentence-transformers' Dense modules, which any embedder may have. GGUF numbers them from dense_2, by their places
 * after the transformer and the pooling. A key such as dense_2_tanh gives one an activation. */
enum { CRIA_FIRST_DENSE_MODULE = 2, CRIA_MAX_DENSE_MODULES = 8 };

/* Called after the architecture's equations. */
void cria_build_dense_modules(cria_builder *b);
