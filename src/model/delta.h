/* delta.h: linear attention by the delta rule, which keeps a matrix for each head in place of a cache. */
#pragma once

#include "model/blocks.h"
#include "model/import/importer.h"

static inline bool cria_is_delta_layer(const cria_builder *b) {
    return cria_has_weight(b, "ssm_a", "");
}

/* Yang et al. 2024, as Qwen has it. A head forgets at one rate. */
cria_value cria_gated_delta_net(cria_builder *b, cria_value x, cria_activation output_gate);

/* Kimi Linear (2025), section 4. Each channel of a key forgets at its own rate, which is `sign` times ssm_a. */
cria_value cria_kimi_delta_attention(cria_builder *b, cria_value x, float sign);

/* ---- From Hugging Face (import/delta.c). Which layers are of these kinds shows in their tensors. ---- */

/* The tensors of layers.N.linear_attn: with four projections as in Qwen3.5, or with two as in Qwen3-Next. */
extern const cria_weight_name cria_delta_net_names[], cria_fused_delta_net_names[];
/* After either table. */
void cria_import_delta_net_settings(cria_importer *im);

/* How Kimi and Ling spell DeepSeek's settings. */
extern const cria_config_alias cria_kimi_aliases[];
/* The tensors of layers.N.self_attn, and the settings that they imply. The other layers have one head in the cache. */
void cria_import_kimi_delta_attention(cria_importer *im);
/* kda.gate_lower_bound. `key` is a negative number, or null or absent for the usual -5. */
void cria_import_decay_bound(cria_importer *im, const char *key);
