"""The other ways in which folders of Granite, Nemotron and LFM2 spell their settings and weights."""

import json

import numpy as np
import pytest
from files import assert_refused
from forward import convert, logits
from gguf import GGUFReader
from harness import cria
from safetensors.numpy import save_file
from tiny_models import CONFIGS, write_folder, write_json
from tiny_weights import make_weights


def renamed(weights, *pairs):
    for old, new in pairs:
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    return weights


def with_towers(weights, *names):
    return weights | dict.fromkeys(names, np.ones(3, np.float32))


def granite_as_in_memory(config, weights):
    experts = [
        ("moe.input_linear.weight", "moe.experts.gate_up_proj"),
        ("moe.output_linear.weight", "moe.experts.down_proj"),
    ]
    layers = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    limit = {"time_step_limit": [0.0, {"__float__": "Infinity"}]}
    return config | layers | limit, renamed(weights, ("router.layer.", "router."), *experts)


def granite_that_hears(config, weights):
    inside = {f"language_model.{name}": tensor for name, tensor in weights.items()}
    return {"text_config": config}, with_towers(inside, "encoder.out.bias", "projector.query", "image_newline")


def nemotron_as_in_memory(config, weights):
    for at in ("backbone.layers.1.mixer.experts", "backbone.layers.3.mixer.experts"):
        for part in ("up_proj", "down_proj"):
            weights[f"{at}.{part}"] = np.stack([weights.pop(f"{at}.{expert}.{part}.weight") for expert in range(6)])
    del config["num_hidden_layers"]
    return config, renamed(weights, ("backbone.", "model."))


def nemotron_that_sees(config, weights):
    inside = {f"language_model.{name}": tensor for name, tensor in weights.items()}
    return {"llm_config": config}, with_towers(inside, "vision_model.summary", "mlp1.0.weight", "sound_projection.norm")


def first_lfm2(config, weights):
    return config | {
        "layer_types": None,
        "full_attn_idxs": [1],
        "intermediate_size": None,
        "block_ff_dim": 160,
    }, weights


@pytest.mark.parametrize(
    ("name", "respell"),
    [
        ("granite4-hybrid", granite_as_in_memory),
        ("granite3", granite_that_hears),
        ("nemotron-latent", nemotron_as_in_memory),
        ("nemotron-h", nemotron_that_sees),
        ("lfm2-dense", first_lfm2),
    ],
)
def test_another_spelling_gives_the_same_bits(name, respell, tmp_path):
    folder = write_folder(name, tmp_path)
    want = logits(folder)
    config, weights = respell(json.loads((folder / "config.json").read_text()), make_weights(CONFIGS[name]))
    write_json(folder / "config.json", config)
    save_file(weights, folder / "model.safetensors")
    assert logits(folder).tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("name", "architecture"), [("granite4-dense", "granite"), ("nemotron-latent", "nemotron_h_moe")]
)
def test_the_layers_choose_the_name_in_gguf_and_the_pooling_follows_it(name, architecture, tmp_path):
    folder = write_folder(name, tmp_path)
    write_json(folder / "modules.json", [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "lasttoken"})
    fields = GGUFReader(convert(folder, tmp_path / "model.gguf", "F32")).fields
    assert fields["general.architecture"].contents() == architecture
    assert fields[f"{architecture}.pooling_type"].contents() == 3


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("granite4-hybrid", {"time_step_limit": [0.001, 100.0]}, "time_step_limit"),
        ("granite4-hybrid", {"layer_types": ["mamba", "conv", "mamba"]}, 'layer_types has "conv"'),
        ("granite4-hybrid", {"layer_types": ["mamba"]}, "layer_types must list 3 layers"),
        ("granite4-hybrid", {"mamba_n_groups": 3}, "norm.weight must be a vector of 3 equal parts"),
        ("granite3", {"residual_multiplier": 0}, "residual_multiplier must be above 0"),
        ("nemotron-h", {"hybrid_override_pattern": "M-?M"}, 'hybrid_override_pattern has "?"'),
        ("nemotron-h", {"hybrid_override_pattern": "M" * 600}, "the limit is 512"),
        ("nemotron-h", {"mlp_hidden_act": "gelu"}, "mlp_hidden_act is gelu"),
        ("lfm2-dense", {"is_causal": False}, "convolutions are only causal"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(name, settings, words, tmp_path):
    folder = write_folder(name, tmp_path)
    write_json(folder / "config.json", CONFIGS[name] | settings)
    assert_refused(cria("logits", "-m", folder, "--tokens", "3,4", "-o", "/dev/null", check=False), words)
