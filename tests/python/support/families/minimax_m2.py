"""MiniMax M2."""

from tiny_configs import WIDE, decoder, sizes
from tiny_sparse import add_attention, add_model, add_router

EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 32, "scoring_func": "sigmoid"}

CONFIGS = {
    "minimax-m2": decoder("minimax_m2", "MiniMaxM2ForCausalLM", head_dim=32, rotary_dim=16, rope_theta=5e6, **EXPERTS)
}
REAL_HEADS = {"minimax-m2": WIDE | {"head_dim": 128, "rotary_dim": 64, "intermediate_size": 256}}
TIMING = {"minimax-m2": sizes(2, 3072, 1536, 48, 8, 128, rotary_dim=64, num_local_experts=16, num_experts_per_tok=8)}


def add_experts(w, c, at):
    add_router(w, f"{at}.gate", f"{at}.e_score_correction_bias", c["num_local_experts"])
    for expert in range(c["num_local_experts"]):
        w.mlp(f"{at}.experts.{expert}", c["intermediate_size"], parts=("w1", "w3", "w2"))


def add_layer(w, c, at, _):
    add_attention(w, c, f"{at}.self_attn")
    w.norm(f"{at}.self_attn.q_norm", c["num_attention_heads"] * c["head_dim"])
    w.norm(f"{at}.self_attn.k_norm", c["num_key_value_heads"] * c["head_dim"])
    add_experts(w, c, f"{at}.block_sparse_moe")


WEIGHTS = {"minimax_m2": lambda w, c: add_model(w, c, add_layer)}
