from tiny_configs import WIDE, decoder, sizes, stretched
from tiny_weights import attention, norms

PUBLISHED = {"attention_chunk_size": 8192, "floor_scale": 8192, "attn_scale": 0.1}

# A chunk is no multiple of a page.
CONFIGS = {
    "llama4": decoder(
        "llama4_text",
        "Llama4ForCausalLM",
        num_hidden_layers=4,
        head_dim=32,
        intermediate_size=64,
        intermediate_size_mlp=160,
        num_local_experts=4,
        num_experts_per_tok=2,
        interleave_moe_layer_step=2,
        no_rope_layers=[],
        attention_chunk_size=40,
        floor_scale=32,
        attn_scale=0.3,
        **stretched("llama3", low_freq_factor=1.0, high_freq_factor=4.0),
    )
}
REAL_HEADS = {"llama4": WIDE | PUBLISHED | {"head_dim": 128, "intermediate_size_mlp": 512, "num_experts_per_tok": 1}}
TIMING = {  # Of Maverick's width, half.
    "llama4": sizes(4, 2560, 4096, 20, 4, 128, intermediate_size_mlp=8192, num_experts_per_tok=1) | PUBLISHED
}
AS_LLAMA_CPP_RUNS = AS_ITS_CONVERTER_WRITES = {"llama4": PUBLISHED}


def add_experts(w, c, at):
    n_experts, d_model, width = c["num_local_experts"], c["hidden_size"], c["intermediate_size"]
    w.linear(f"{at}.router", n_experts, d_model)
    w.add(f"{at}.experts.gate_up_proj", (n_experts, d_model, 2 * width), d_model**-0.5)
    w.add(f"{at}.experts.down_proj", (n_experts, width, d_model), width**-0.5)
    w.mlp(f"{at}.shared_expert", width)


def add_weights(w, c):
    w.linear("model.embed_tokens", c["vocab_size"], c["hidden_size"])
    w.linear("lm_head", c["vocab_size"], c["hidden_size"])
    norms(w, "model", "norm")
    for layer in range(c["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        norms(w, at, "input_layernorm", "post_attention_layernorm")
        attention(w, c, f"{at}.self_attn")
        if (layer + 1) % c["interleave_moe_layer_step"]:
            w.mlp(f"{at}.feed_forward", c["intermediate_size_mlp"])
        else:
            add_experts(w, c, f"{at}.feed_forward")


WEIGHTS = {"llama4_text": add_weights}
