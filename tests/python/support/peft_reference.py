"""What PEFT computes for adapters that it has made. Run this file to record its folders' layout and some rows of its
results, so that the default tests need no PyTorch:

    python tests/python/support/peft_reference.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from harness import RECORDINGS
from safetensors.numpy import load_file, save_file
from tiny_adapters import PREFIX, seeded, write_peft
from tiny_models import TOKENS, write_folder
from tiny_reference import load

RECORDING = RECORDINGS / "peft_reference.npz"
PROMPT, ROWS = TOKENS[:70], [0, 33, 69]
ALL = {"target_modules": "all-linear"}
LLAMA = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"layers\.1\..*down_proj": 20, "^model.layers.0.mlp.up_proj": 1, "proj": 3},
    "alpha_pattern": {"1.self_attn.k_proj": 40, "k_proj": -3, "down_proj": 0.5},
}

# A tiny model, and the settings of a LoraConfig.
CASES = {
    "llama": ("llama3", ALL),
    "ends": ("llama3", {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}),
    "tied-ends": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied-table": ("llama", {"target_modules": ["embed_tokens"]}),
    "patterns": ("llama3", ALL | PATTERNS | {"use_rslora": True}),
    "some-layers": ("qwen2", {"target_modules": LLAMA, "layers_to_transform": [1], "exclude_modules": ["o_proj"]}),
    "dora": ("llama-biases", ALL | {"use_dora": True}),
    "lora-bias": ("llama-biases", ALL | {"lora_bias": True}),
    "biases": ("llama-biases", {"target_modules": ["q_proj", "down_proj"], "bias": "all"}),
    "saved": ("llama", {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "input_layernorm", "norm"]}),
    "saved-gemma": ("gemma3", {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "q_norm"]}),
    "mica": ("llama3", {"target_modules": ["k_proj"], "init_lora_weights": "mica"}),
    "gpt2": ("gpt2", {"target_modules": ["c_attn", "c_proj", "c_fc", "wpe", "lm_head"], "fan_in_fan_out": True}),
    "gpt2-dora": ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_dora": True}),
    "phi3": ("phi3", ALL),
    "qwen35": ("qwen35", ALL),
    "deepseek2": ("deepseek-v3", {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"]}),
    "experts": ("qwen3moe", ALL),
    "gates-of-experts": ("mixtral", {"target_modules": [], "target_parameters": ["mlp.experts.gate_up_proj"]}),
    "downs-of-experts": ("qwen3moe", {"target_modules": [], "target_parameters": ["mlp.experts.down_proj"]}),
}


def fill(layout, model):
    """Seeded tensors of the shapes that PEFT saved. Its copies of the embeddings are the model's own."""
    weights = load_file(model / "model.safetensors")
    table = next(weight for name, weight in weights.items() if name.endswith(("embed_tokens.weight", "wte.weight")))

    def value(name, shape):
        if not name.endswith("base_layer.weight"):
            return seeded(name, shape)
        own = name.removeprefix(PREFIX).replace(".base_layer", "")
        return weights.get(own, weights.get(own.removeprefix("transformer."), table))

    return {name: value(name, shape) for name, shape in layout.items()}


def save_with_peft(model, folder, **settings):
    """PEFT's own start is random too, so that nothing in it is zero."""
    import peft
    import torch

    torch.manual_seed(0)
    adapted = peft.get_peft_model(load(model), peft.LoraConfig(**{"r": 6, "lora_alpha": 9} | settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.02 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return folder


def run_with_peft(model, adapter, tokens=PROMPT):
    import peft
    import torch

    with torch.no_grad():
        return peft.PeftModel.from_pretrained(load(model), adapter).eval()(torch.tensor([tokens])).logits[0].numpy()


def record(case, parent):
    name, settings = CASES[case]
    model = write_folder(name, parent)
    adapter = save_with_peft(model, parent / "adapter", **settings)
    layout = {name: tensor.shape for name, tensor in load_file(adapter / "adapter_model.safetensors").items()}
    save_file(fill(layout, model), adapter / "adapter_model.safetensors")
    config = json.loads((adapter / "adapter_config.json").read_text()) | {"base_model_name_or_path": name}
    saved = json.dumps({"config": config, "layout": layout}, sort_keys=True)
    return {f"{case}.saved": np.frombuffer(saved.encode(), np.uint8), case: run_with_peft(model, adapter)[ROWS]}


def replay(case, parent):
    """The model's folder, the adapter's, and PEFT's logits for ROWS of PROMPT."""
    recorded = np.load(RECORDING)
    saved = json.loads(recorded[f"{case}.saved"].tobytes())
    model = write_folder(CASES[case][0], parent)
    return model, write_peft(parent / case, fill(saved["layout"], model), **saved["config"]), recorded[case]


if __name__ == "__main__":
    results = {}
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            results |= record(case, Path(folder))
    np.savez_compressed(RECORDING, **results)
