/* The tables of weights that most decoders share. */
#include "model/import/derive.h"

const cria_weight_name cria_decoder_names[] = {
    {"token_embd", "embed_tokens", NULL},
    {"blk.#.attn_norm", "layers.#.input_layernorm", NULL},
    {"blk.#.attn_q", "layers.#.self_attn.q_proj", NULL},
    {"blk.#.attn_k", "layers.#.self_attn.k_proj", NULL},
    {"blk.#.attn_v", "layers.#.self_attn.v_proj", NULL},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", NULL},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", NULL},
    {"blk.#.attn_output", "layers.#.self_attn.o_proj", NULL},
    {"blk.#.ffn_norm", "layers.#.post_attention_layernorm", NULL},
    {"blk.#.ffn_gate", "layers.#.mlp.gate_proj", NULL},
    {"blk.#.ffn_up", "layers.#.mlp.up_proj", NULL},
    {"blk.#.ffn_down", "layers.#.mlp.down_proj", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.mlp.gate", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.mlp.experts.*.gate_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.mlp.experts.*.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.mlp.experts.*.down_proj", NULL},
    {"blk.#.ffn_gate_exps.weight", "layers.#.mlp.experts.gate_up_proj", cria_first_half},
    {"blk.#.ffn_up_exps.weight", "layers.#.mlp.experts.gate_up_proj", cria_second_half},
    {"blk.#.ffn_down_exps.weight", "layers.#.mlp.experts.down_proj", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.block_sparse_moe.gate", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.block_sparse_moe.experts.*.w1", NULL},
    {"blk.#.ffn_up_exps", "layers.#.block_sparse_moe.experts.*.w3", NULL},
    {"blk.#.ffn_down_exps", "layers.#.block_sparse_moe.experts.*.w2", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.mlp.shared_expert.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.mlp.shared_expert.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.mlp.shared_expert.down_proj", NULL},
    {"blk.#.ffn_gate_shexp", "layers.#.mlp.shared_experts.gate_proj", NULL},
    {"blk.#.ffn_up_shexp", "layers.#.mlp.shared_experts.up_proj", NULL},
    {"blk.#.ffn_down_shexp", "layers.#.mlp.shared_experts.down_proj", NULL},
    {"blk.#.ffn_gate_inp_shexp", "layers.#.mlp.shared_expert_gate", NULL},
    {"blk.#.exp_probs_b.bias", "layers.#.mlp.gate.e_score_correction_bias", NULL},
    {"output_norm", "norm", NULL},
    {"output", "lm_head", NULL},
    {0},
};

const cria_tensor *cria_pair_neighbours(cria_importer *im, const cria_tensor *tensor) {
    cria_interleaving halves = {.n_groups = 2, .group_len = cria_config_head_width(im) / 2, .item_len = 1};
    return cria_interleave(im, tensor, cria_output_axis(tensor), halves);
}

const cria_weight_name cria_paired_rope_names[] = {
    {"blk.#.attn_q", "layers.#.self_attn.q_proj", cria_pair_neighbours},
    {"blk.#.attn_k", "layers.#.self_attn.k_proj", cria_pair_neighbours},
    {0},
};

const cria_weight_name cria_gemma_names[] = {
    {"blk.#.attn_norm", "layers.#.input_layernorm", cria_plus_one},
    {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", cria_plus_one},
    {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", cria_plus_one},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", cria_plus_one},
    {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm", cria_plus_one},
    {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm", cria_plus_one},
    {"output_norm", "norm", cria_plus_one},
    {0},
};
