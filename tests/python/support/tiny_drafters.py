"""Tiny drafters with seeded random weights, one for each kind and published dialect, and their targets.

write_pair("dspark", tmp_path) gives the settings with which drafting.trace runs them.
"""

import numpy as np
import tiny_models
from safetensors.numpy import save_file
from tiny_models import FULL, N_VOCAB, SLIDING, WINDOW, write_json
from tiny_weights import Weights, attention, gemma4_layer, norms

N_TARGET_LAYERS, TAPS, MASK, RANK = 7, [1, 3, 6], 299, 32
VOCABULARY = 3 * np.arange(96) + np.random.RandomState(1).randint(2, size=96)


def layers(model_type, n_layers, **settings):
    sizes = tiny_models.decoder(model_type, None, num_hidden_layers=n_layers, head_dim=32, rope_theta=5e3)
    return {key: value for key, value in sizes.items() if key != "architectures"} | settings


def speculators(kind, model_type, n_layers, **settings):
    nested = {"transformer_layer_config": layers(model_type, n_layers)}
    return {"architectures": [kind], "draft_vocab_size": len(VOCABULARY)} | nested | settings


def block(kind, **settings):
    return speculators(kind, "qwen3", 2, aux_hidden_state_layer_ids=TAPS, mask_token_id=MASK, **settings)


def deepspec(kind, n_layers, **settings):
    taps = {"target_layer_ids": [0, 1, 2, 4, 5], "num_target_layers": N_TARGET_LAYERS}
    return layers("qwen3", n_layers, architectures=[kind], **taps, **settings)


def deepspec_block(**settings):
    return deepspec("Qwen3DSparkModel", 2, block_size=3, mask_token_id=MASK, num_anchors=8, **settings)


def z_lab(own, kind="DFlashDraftModel", **settings):
    nested = {"dflash_config": {"mask_token_id": MASK} | own, "num_target_layers": N_TARGET_LAYERS}
    return layers("qwen3", 2, architectures=[kind], block_size=4, **nested, **settings)


def dspark_heads(with_markov=True):
    confidence = {"enable_confidence_head": True, "confidence_head_with_markov": with_markov}
    return {"markov_rank": RANK, "markov_head_type": "vanilla"} | confidence


ALL_SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW, "layer_types": [SLIDING] * 2}
ASSISTANT_LAYERS = tiny_models.gemma4(
    hidden_size=64,
    num_kv_shared_layers=3,
    global_head_dim=64,
    vocab_size_per_layer_input=0,
    final_logit_softcapping=None,
)
DFLASH2 = {"conv_kernel_size": 3, "conv_group_size": 16, "selector_rank": RANK, "selector_top_k": N_VOCAB // 2}
SCALED_ENDS = {"input_embedding_scale": 3.0, "output_multiplier": 1.5, "final_logit_softcapping": 4.0}
EAGLE_3_1 = {"fc_norm": True, "norm_output": True, "norm_before_residual": True}

# The first three are as tools/train_drafter.py saves them.
CONFIGS = {
    "eagle3": layers(
        "llama",
        1,
        architectures=["LlamaForCausalLMEagle3"],
        draft_vocab_size=len(VOCABULARY),
        eagle_aux_hidden_state_layer_ids=TAPS,
    ),
    "dflash": block("DFlashDraftModel", block_size=4, sample_from_anchor=False),
    "dspark": block("DSparkDraftModel", block_size=3, sample_from_anchor=True, **dspark_heads()),
    "eagle3-normed": speculators("Eagle3Speculator", "llama", 1, norm_before_residual=True, norm_before_fc=True),
    "eagle3-deepspec": deepspec("Qwen3Eagle3Model", 1, ttt_length=3, step_loss_decay=0.8),
    "dflash-deepspec": deepspec_block(markov_rank=0, enable_confidence_head=False),
    "dspark-deepspec": deepspec_block(**dspark_heads()),
    "dspark-deepspec-plain-confidence": deepspec_block(**dspark_heads(with_markov=False)),
    "dflash-z-lab": z_lab({"target_layer_ids": [0, 2, 5]}),
    "dflash-z-lab-streams": z_lab({"target_layer_ids": [0, 1]}) | {"num_target_layers": 3},
    "dflash-z-lab-sliding": z_lab({}, **ALL_SLIDING),
    "dflash-z-lab-sliding-non-causal": z_lab({"causal": False}, **ALL_SLIDING),
    "eagle3-speculators": speculators("Eagle3DraftModel", "qwen3", 2, eagle_aux_hidden_state_layer_ids=TAPS)
    | {"transformer_layer_config": layers("qwen3", 2, **ALL_SLIDING | {"layer_types": [SLIDING, FULL]})}
    | EAGLE_3_1,
    "dflash-2": z_lab(
        {"target_layer_ids": [0, 2, 5]} | DFLASH2 | SCALED_ENDS, "DFlash2DraftModel", is_causal=False, **ALL_SLIDING
    ),
    "dflash-muse": layers(
        "muse_glimmer_assistant",
        2,
        architectures=["MuseGlimmerAssistantModel"],
        target_layer_ids=[0, 1],
        block_size=4,
        mask_token_id=MASK,
        sliding_window=WINDOW,
    ),
    "dspark-gemma4": deepspec_block(**dspark_heads())
    | tiny_models.gemma4(
        kind="Gemma4DSparkModel",
        num_hidden_layers=2,
        layer_types=[FULL] * 2,
        tie_word_embeddings=False,
        **tiny_models.KEYS_ARE_VALUES,
    ),
    "assistant": {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": 128,
        "text_config": ASSISTANT_LAYERS | {"architectures": None},
    },
}
WITH_A_HEAD = [
    "qwen3next",
    "qwen4exp",
    "nemotron-moe",
    "glm47-flash",
    "glm4moe",
    "glm-ocr",
    "glm5",
    "mimo2",
    "step35",
    "ling3",
    "glm53-flash",
    "cohere2moe",
]
OWN_HEADS = {"mtp": "qwen35", "mtp-moe": "qwen35moe"} | {f"mtp-{name}": name for name in WITH_A_HEAD}
# Any other drafter's is a llama.
TARGETS = OWN_HEADS | {"assistant": "gemma4-e2b", "dflash-z-lab-streams": "qwen4exp", "dflash-muse": "muse-glimmer"}
DRAFTERS = [*CONFIGS, *OWN_HEADS]


def flattened(config):
    nests = ("transformer_layer_config", "text_config", "dflash_config")
    return config | {key: value for nest in nests for key, value in config.get(nest, {}).items()}


def is_muses(c):
    return c["model_type"] == "muse_glimmer_assistant"


def add_ends(w, c, n_taps):
    d = c["hidden_size"]
    w.linear("encoder.fc" if is_muses(c) else "fc", d, n_taps * d)
    w.norm("norm", d)
    if "draft_vocab_size" in c:
        w.linear("lm_head", len(VOCABULARY), d)
        w.tensors |= {"d2t": VOCABULARY - np.arange(len(VOCABULARY)), "t2d": np.isin(range(N_VOCAB), VOCABULARY)}
    elif "dflash_config" not in c and not is_muses(c):
        w.linear("embed_tokens", c["vocab_size"], d)
        w.linear("lm_head", c["vocab_size"], d)


def add_layer(w, c, at):
    attention(w, c | {"model_type": "qwen3"} if is_muses(c) else c, f"{at}.self_attn")
    norms(w, at, "input_layernorm", "post_attention_layernorm")
    w.mlp(f"{at}.mlp", c["intermediate_size"])


def eagle3(w, c):
    d, at = c["hidden_size"], "midlayer" if c["architectures"] == ["LlamaForCausalLMEagle3"] else "layers.0"
    add_ends(w, c, len(c.get("target_layer_ids", TAPS)))
    add_layer(w, c, at)
    norms(w, at, "hidden_norm")
    for part, n_heads in (("q", 4), ("k", 2), ("v", 2)):
        w.linear(f"{at}.self_attn.{part}_proj", n_heads * c["head_dim"], 2 * d)
    if c.get("norm_before_fc"):
        w.norm("input_norm", 3 * d)
    if c.get("fc_norm"):
        norms(w, "fc_norm", *map(str, range(len(TAPS))))
    for layer in range(1, c["num_hidden_layers"]):
        add_layer(w, c, f"layers.{layer}")


def add_dflash2(w, c):
    d, n_taps = c["hidden_size"], c["conv_kernel_size"]
    for at in (f"layers.{n}.{part}_conv" for n in range(c["num_hidden_layers"]) for part in ("attention", "mlp")):
        w.add(f"{at}.base_kernel", (2, n_taps, d), 0.4)
        w.add(f"{at}.kernel_projection.weight", (2 * n_taps * d // c["conv_group_size"], d), 0.4 * d**-0.5)
    w.linear("candidate_selector.hidden_projection", RANK, d)
    for part in ("predecessor", "successor"):
        w.add(f"candidate_selector.{part}_codebook", (c["vocab_size"], RANK), 0.4)


def dflash(w, c):
    d, n_layers = c["hidden_size"], c["num_hidden_layers"]
    add_ends(w, c, len(c.get("target_layer_ids", c.get("aux_hidden_state_layer_ids", range(n_layers)))))
    w.norm("encoder.output_norm_enc" if is_muses(c) else "hidden_norm", d)
    for layer in range(n_layers):
        if c["model_type"] == "gemma4_text":
            gemma4_layer(w, c, f"layers.{layer}", layer)
        else:
            add_layer(w, c, f"layers.{layer}")
    if "selector_rank" in c:
        add_dflash2(w, c)
    if c.get("markov_rank"):
        w.add("markov_head.markov_w1.weight", (c["vocab_size"], RANK), 1.0)
        w.linear("markov_head.markov_w2", c.get("draft_vocab_size", c["vocab_size"]), RANK)
        w.linear("confidence_head.proj", 1, d + RANK * c["confidence_head_with_markov"], bias=True)


def assistant(w, c):
    d, d_target = c["hidden_size"], c["backbone_hidden_size"]
    w.linear("pre_projection", d, 2 * d_target)
    w.linear("post_projection", d_target, d)
    w.linear("model.embed_tokens", c["vocab_size"], d)
    norms(w, "model", "norm")
    for layer in range(c["num_hidden_layers"]):
        gemma4_layer(w, c, f"model.layers.{layer}", layer)


def make_weights(name):
    config = flattened(CONFIGS[name])
    weights = Weights(config)
    {"eagle3": eagle3, "assistant": assistant}.get(name.split("-")[0], dflash)(weights, config)
    return weights.tensors


def write_drafter(name, parent, weights=None, **settings):
    """`settings` and `weights` replace entries of the config and of the tensors, and change nothing else."""
    folder = parent / f"drafter-{name}"
    write_json(folder / "config.json", CONFIGS[name] | settings)
    save_file(make_weights(name) | (weights or {}), folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def write_target(name, parent, **settings):
    if name in TARGETS:
        return tiny_models.write_folder(TARGETS[name], parent, **settings)
    return tiny_models.write_folder("llama", parent, **{"num_hidden_layers": N_TARGET_LAYERS} | settings)


def write_pair(name, parent, weights=None, **settings):
    target = write_target(name, parent)
    if name in OWN_HEADS:
        return {"target": target, "spec_type": "draft-mtp"}
    spec_type = "draft-mtp" if name == "assistant" else f"draft-{name.split('-')[0]}"
    return {"target": target, "drafter": write_drafter(name, parent, weights, **settings), "spec_type": spec_type}
