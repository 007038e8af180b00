"""Random weights for a config, under the names and in the shapes that published checkpoints have.

Every tensor is random, norms and biases too, and scaled so that each one visibly moves the output. A tensor's numbers
depend only on its name and shape, through the one NumPy generator whose stream never changes.
"""

import zlib

import numpy as np
from families import gathered


class Weights:
    def __init__(self, config):
        self.config = config
        self.tensors = {}

    def random(self, name):
        return np.random.RandomState(zlib.crc32(name.encode()))

    def add(self, name, shape, scale=0.3, mean=0.0):
        self.tensors[name] = (mean + scale * self.random(name).standard_normal(shape)).astype(np.float32)

    def linear(self, name, n_out, n_in, bias=False):
        self.add(f"{name}.weight", (n_out, n_in), n_in**-0.5)
        if bias:
            self.add(f"{name}.bias", n_out)

    def norm(self, name, width, bias=False, gain=1.0):
        stores_difference = self.config["model_type"].startswith(("gemma3", "qwen3_5"))
        self.add(f"{name}.weight", width, 0.2 * gain, gain - stores_difference)
        if bias:
            self.add(f"{name}.bias", width)

    def mlp(self, name, width, bias=False, parts=("gate_proj", "up_proj", "down_proj")):
        d_model = self.config["hidden_size"]
        self.linear(f"{name}.{parts[0]}", width, d_model, bias)
        self.linear(f"{name}.{parts[1]}", width, d_model, bias)
        self.linear(f"{name}.{parts[2]}", d_model, width, bias)

    def move(self, old_prefix, new_prefix):
        self.tensors = {
            new_prefix + name.removeprefix(old_prefix) if name.startswith(old_prefix) else name: tensor
            for name, tensor in self.tensors.items()
        }

    def fused_experts(self, name):
        n_experts, d_model, width = (self.config[k] for k in ("num_experts", "hidden_size", "moe_intermediate_size"))
        self.add(f"{name}.gate_up_proj", (n_experts, 2 * width, d_model), d_model**-0.5)
        self.add(f"{name}.down_proj", (n_experts, d_model, width), width**-0.5)


def head_sizes(c):
    n_heads = c["num_attention_heads"]
    return n_heads, c["num_key_value_heads"], c.get("head_dim", c["hidden_size"] // n_heads)


def attention(w, c, at):
    kind, d_model, (n_heads, n_kv, d) = c["model_type"], c["hidden_size"], head_sizes(c)
    bias = c.get("attention_bias", kind == "gpt_oss")
    w.linear(f"{at}.o_proj", d_model, n_heads * d, bias)
    if kind == "phi3":
        w.linear(f"{at}.qkv_proj", (n_heads + 2 * n_kv) * d, d_model)
        return
    for part, count in (("q", n_heads * (2 if kind.startswith("qwen3_5") else 1)), ("k", n_kv), ("v", n_kv)):
        w.linear(f"{at}.{part}_proj", count * d, d_model, bias or kind == "qwen2")
    if kind.startswith(("qwen3", "gemma")):
        w.norm(f"{at}.q_norm", d)
        w.norm(f"{at}.k_norm", d)
    if kind == "gpt_oss":
        w.add(f"{at}.sinks", n_heads, 1.0, 2.0)


def delta_net(w, c, at):
    d_model, n_heads, d_value = c["hidden_size"], c["linear_num_value_heads"], c["linear_value_head_dim"]
    n_channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + n_heads * d_value
    for part, width in (("qkv", n_channels), ("z", n_heads * d_value), ("a", n_heads), ("b", n_heads)):
        w.linear(f"{at}.in_proj_{part}", width, d_model)
    w.add(f"{at}.conv1d.weight", (n_channels, 1, c["linear_conv_kernel_dim"]), 0.5)
    w.add(f"{at}.dt_bias", n_heads)
    w.add(f"{at}.A_log", n_heads, 1.0, -3.0)  # Slow enough to remember across a page.
    w.add(f"{at}.norm.weight", d_value, 0.2, 1.0)
    w.linear(f"{at}.out_proj", d_model, n_heads * d_value)


def gpt_oss_experts(w, c, at):
    n_experts, d_model, width = c["num_local_experts"], c["hidden_size"], c["intermediate_size"]
    w.linear(f"{at}.router", n_experts, d_model, bias=True)
    # The first gain takes some values past the clamp at 7, and the second makes up for it.
    for part, n_out, n_in, gain in (("gate_up_proj", 2 * width, d_model, 4), ("down_proj", d_model, width, 1 / 8)):
        name, scale = f"{at}.experts.{part}", gain * n_in**-0.5
        w.add(f"{name}_bias", (n_experts, n_out))
        if "quantization_config" not in c:
            w.add(name, (n_experts, n_in, n_out), scale)
            continue
        random, shape, exponent = w.random(name), (n_experts, n_out, n_in // 32), 127 + round(np.log2(scale / 3))
        w.tensors[f"{name}_blocks"] = random.randint(0, 256, (*shape, 16)).astype(np.uint8)
        w.tensors[f"{name}_scales"] = random.randint(exponent - 1, exponent + 1, shape).astype(np.uint8)


def feed_forward(w, c, at, layer):
    kind, d_model, width = c["model_type"], c["hidden_size"], c["intermediate_size"]
    if kind == "gpt_oss":
        gpt_oss_experts(w, c, f"{at}.mlp")
    elif kind == "mixtral":
        w.linear(f"{at}.block_sparse_moe.gate", c["num_local_experts"], d_model)
        for expert in range(c["num_local_experts"]):
            w.mlp(f"{at}.block_sparse_moe.experts.{expert}", width, parts=("w1", "w3", "w2"))
    elif kind == "qwen3_moe" and layer not in c.get("mlp_only_layers", ()):
        w.linear(f"{at}.mlp.gate", c["num_experts"], d_model)
        for expert in range(c["num_experts"]):
            w.mlp(f"{at}.mlp.experts.{expert}", c["moe_intermediate_size"])
    elif kind == "qwen3_5_moe_text":
        w.linear(f"{at}.mlp.gate", c["num_experts"], d_model)
        w.fused_experts(f"{at}.mlp.experts")
        w.mlp(f"{at}.mlp.shared_expert", c["shared_expert_intermediate_size"])
        w.linear(f"{at}.mlp.shared_expert_gate", 1, d_model)
    elif kind == "phi3":
        w.linear(f"{at}.mlp.gate_up_proj", 2 * width, d_model)
        w.linear(f"{at}.mlp.down_proj", d_model, width)
    else:
        w.mlp(f"{at}.mlp", width, c.get("mlp_bias", False))


def norms(w, at, *names):
    for name in names:
        w.norm(f"{at}.{name}", w.config["hidden_size"])


def decoder_layer(w, c, at, layer):
    norms(w, at, "input_layernorm", "post_attention_layernorm")
    if c["model_type"] == "gemma3_text":
        norms(w, at, "pre_feedforward_layernorm", "post_feedforward_layernorm")
    if c.get("layer_types", [])[layer : layer + 1] == ["linear_attention"]:
        delta_net(w, c, f"{at}.linear_attn")
    else:
        attention(w, c, f"{at}.self_attn")
    feed_forward(w, c, at, layer)


def gemma4_attention(w, c, at, layer, shares_cache):
    d_model, (n_heads, n_kv, d) = c["hidden_size"], head_sizes(c)
    is_global = c["layer_types"][layer] == "full_attention"
    if is_global:
        own = c.get("per_layer_config", {}).get(str(layer), {})
        d = own.get("head_dim", c.get("global_head_dim"))
        n_kv = own.get("num_key_value_heads", c.get("num_global_key_value_heads", n_kv))
    w.linear(f"{at}.q_proj", n_heads * d, d_model)
    w.linear(f"{at}.o_proj", d_model, n_heads * d)
    w.norm(f"{at}.q_norm", d, gain=d**-0.25)  # This model leaves scaling the scores to these weights.
    if shares_cache:
        return
    w.linear(f"{at}.k_proj", n_kv * d, d_model)
    w.norm(f"{at}.k_norm", d, gain=d**-0.25)
    if not (is_global and c.get("attention_k_eq_v")):
        w.linear(f"{at}.v_proj", n_kv * d, d_model)


def gemma4_layer(w, c, at, layer):
    d_model, d_embedding = c["hidden_size"], c["hidden_size_per_layer_input"]
    shares_cache = layer >= c["num_hidden_layers"] - c["num_kv_shared_layers"]
    norms(w, at, "input_layernorm", "post_attention_layernorm")
    norms(w, at, "pre_feedforward_layernorm", "post_feedforward_layernorm")
    gemma4_attention(w, c, f"{at}.self_attn", layer, shares_cache)
    w.mlp(f"{at}.mlp", c["intermediate_size"] * (2 if shares_cache and c.get("use_double_wide_mlp") else 1))
    w.add(f"{at}.layer_scalar", 1, 0.1, 0.7)
    if c.get("enable_moe_block"):
        norms(w, at, "pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
        w.add(f"{at}.router.proj.weight", (c["num_experts"], d_model), 1.0)
        w.add(f"{at}.router.scale", d_model, 0.2, 1.0)
        w.add(f"{at}.router.per_expert_scale", c["num_experts"], 0.3, 1.0)
        w.fused_experts(f"{at}.experts")
    if d_embedding:
        norms(w, at, "post_per_layer_input_norm")
        w.linear(f"{at}.per_layer_input_gate", d_embedding, d_model)
        w.linear(f"{at}.per_layer_projection", d_model, d_embedding)


def decoder(w, c):
    d_model, n_layers, n_vocab = c["hidden_size"], c["num_hidden_layers"], c["vocab_size"]
    w.linear("model.embed_tokens", n_vocab, d_model)
    add_layer = gemma4_layer if c["model_type"].startswith("gemma4") else decoder_layer
    for layer in range(n_layers):
        add_layer(w, c, f"model.layers.{layer}", layer)
    norms(w, "model", "norm")
    if "id2label" in c:
        w.linear("score", len(c["id2label"]), d_model)
    elif not c["tie_word_embeddings"]:
        w.linear("lm_head", n_vocab, d_model)
    if d_embedding := c.get("hidden_size_per_layer_input"):
        w.linear("model.embed_tokens_per_layer", n_vocab, n_layers * d_embedding)
        w.linear("model.per_layer_model_projection", n_layers * d_embedding, d_model)
        w.norm("model.per_layer_projection_norm", d_embedding)
    if c.get("mtp_num_hidden_layers"):
        decoder_layer(w, c, "mtp.layers.0", n_layers)
        norms(w, "mtp", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
        w.linear("mtp.fc", d_model, 2 * d_model)


def decoder_as(model_type, w, c):
    """For a family whose tensors are those of another."""
    w.config = c | {"model_type": model_type}
    decoder(w, w.config)


def norms_on_both_sides(w, c):
    for layer in range(c["num_hidden_layers"]):
        norms(w, f"model.layers.{layer}", "pre_feedforward_layernorm", "post_feedforward_layernorm")


def gpt2(w, c):
    d = c["n_embd"]
    w.linear("transformer.wte", c["vocab_size"], d)
    w.linear("transformer.wpe", c["n_positions"], d)
    w.norm("transformer.ln_f", d, bias=True)
    shapes = {"attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d), "mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
    for layer in range(c["n_layer"]):
        at = f"transformer.h.{layer}"
        w.norm(f"{at}.ln_1", d, bias=True)
        w.norm(f"{at}.ln_2", d, bias=True)
        for name, (n_in, n_out) in shapes.items():
            w.add(f"{at}.{name}.weight", (n_in, n_out), n_in**-0.5)
            w.add(f"{at}.{name}.bias", n_out)


def encoder_embeddings(w, c, at, d):
    w.linear(f"{at}.word_embeddings", c["vocab_size"], d)
    w.linear(f"{at}.position_embeddings", c["max_position_embeddings"], d)
    w.norm(f"{at}.LayerNorm", d, bias=True)
    if "type_vocab_size" in c:
        w.linear(f"{at}.token_type_embeddings", c["type_vocab_size"], d)


def bert(w, c):
    d, width, ranks, is_bert = c["hidden_size"], c["intermediate_size"], "id2label" in c, c["model_type"] == "bert"
    root = "" if not ranks else "bert." if is_bert else "roberta."
    encoder_embeddings(w, c, f"{root}embeddings", d)
    for layer in range(c["num_hidden_layers"]):
        at = f"{root}encoder.layer.{layer}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            w.linear(f"{at}.attention.{name}", d, d, bias=True)
        w.linear(f"{at}.intermediate.dense", width, d, bias=True)
        w.linear(f"{at}.output.dense", d, width, bias=True)
        w.norm(f"{at}.attention.output.LayerNorm", d, bias=True)
        w.norm(f"{at}.output.LayerNorm", d, bias=True)
    w.linear(f"{root}pooler.dense" if is_bert else "classifier.dense", d, d, bias=True)
    if ranks:
        w.linear("classifier" if is_bert else "classifier.out_proj", 1, d, bias=True)


def distilbert(w, c):
    d, width = c["dim"], c["hidden_dim"]
    encoder_embeddings(w, c, "distilbert.embeddings", d)
    for layer in range(c["n_layers"]):
        at = f"distilbert.transformer.layer.{layer}"
        for name in ("q_lin", "k_lin", "v_lin", "out_lin"):
            w.linear(f"{at}.attention.{name}", d, d, bias=True)
        w.linear(f"{at}.ffn.lin1", width, d, bias=True)
        w.linear(f"{at}.ffn.lin2", d, width, bias=True)
        w.norm(f"{at}.sa_layer_norm", d, bias=True)
        w.norm(f"{at}.output_layer_norm", d, bias=True)
    w.linear("pre_classifier", d, d, bias=True)
    w.linear("classifier", 1, d, bias=True)


def make_weights(config, maker=Weights):
    weights = maker(config)
    families = {"gpt2": gpt2, "bert": bert, "xlm-roberta": bert, "distilbert": distilbert} | gathered("WEIGHTS")
    families.get(config["model_type"], decoder)(weights, config)
    return weights.tensors
