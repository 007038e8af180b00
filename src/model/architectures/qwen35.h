/* qwen35.h: what Qwen's later models keep of Qwen3.5. */
#pragma once

#include "model/blocks.h"

/* With normed queries and keys, a rope on part of each head, and a gate on the output. */
cria_value cria_qwen35_attention(cria_builder *b, cria_value x, cria_heads heads);

void cria_qwen35_import(cria_importer *im);
extern const cria_default cria_qwen35_defaults[];
