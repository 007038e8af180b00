"""Models at their full size build a graph: each class of transformers with its config's defaults, and each published
config.json that there is a copy of. The weights have the names and shapes that save_pretrained gives them, in a file
that is one hole after its header."""

import json
import struct

import pytest
from harness import OUTSIDE_DATA, tool
from tiny_models import CONFIGS, make_tokenizer

pytestmark = pytest.mark.full

CLASSES = sorted({config["architectures"][0] for config in CONFIGS.values()})
INDEXER = {"n_heads": 4, "kv_heads": 1, "head_dim": 128, "budget": 2048, "compress_ratio": 4}
QWEN4_EXP = {"partial_rotary_factor": 0.25, "output_gate_type": "sigmoid"}  # cria refuses its default gate, SiLU.
# Where the defaults alone describe no model.
SETTINGS = {
    "Lfm2MoeForCausalLM": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "Qwen4ExpForCausalLM": {f"indexer_{key}": value for key, value in INDEXER.items()} | QWEN4_EXP,
}
PUBLISHED = OUTSIDE_DATA / "configs"
NO_COPIES = pytest.param(None, marks=pytest.mark.skip(reason=f"{PUBLISHED} holds no published configs"))
# Where a checkpoint names a class of its own code.
CLASS_IN_TRANSFORMERS = {
    "BailingMoeV3ForCausalLM": "BailingHybridForCausalLM",
    "KimiK25ForConditionalGeneration": "Kimi_K25ForConditionalGeneration",
    "Step3p5ForCausalLM": "Step3p7ForConditionalGeneration",
}
DTYPES = {"torch.float32": ("BF16", 2), "torch.bfloat16": ("BF16", 2), "torch.int64": ("I64", 8)}


def write_hollow(path, tensors):
    header, end = {}, 0
    for name, tensor in tensors.items():
        dtype, size = DTYPES[str(tensor.dtype)]
        begin, end = end, end + tensor.numel() * size
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        start = file.tell()
        file.truncate(start + end)
        for name, tensor in tensors.items():
            if not tensor.is_meta:
                file.seek(start + header[name]["data_offsets"][0])
                file.write(tensor.numpy().tobytes())


def saved_tensors(model):
    """transformers is slow to split thousands of experts, so it gets two of each layer, and the rest are alike."""
    from transformers.core_model_loading import revert_weight_conversion

    tensors = {key: tensor for key, tensor in model.state_dict().items() if key not in model.all_tied_weights_keys}
    stacks = {key: tensors.pop(key) for key in list(tensors) if ".experts." in key and tensors[key].ndim == 3}
    saved = revert_weight_conversion(model, tensors)
    for n_experts in {len(stack) for stack in stacks.values()}:
        firsts = {key: stack[:2] for key, stack in stacks.items() if len(stack) == n_experts}
        for key, tensor in revert_weight_conversion(model, firsts).items():
            if ".experts.0." in key:
                saved |= {key.replace(".experts.0.", f".experts.{index}."): tensor for index in range(n_experts)}
            elif ".experts.1." not in key:
                saved[key] = tensor.new_empty(n_experts, *tensor.shape[1:])
    # Undoing a rule for Kimi K2.5's tower, transformers also renames the language model's layers.
    return {key.replace("language_model.model.blocks.", "language_model.model.layers."): saved[key] for key in saved}


def check_graph(kind, config, folder):
    import torch

    with torch.device("meta"):
        model = kind(config)
    for module in model.modules():
        if hasattr(module, "ngram_heads_offsets"):  # These integers are sizes, which cria checks against the table's.
            model._init_weights(module.to_empty(device="cpu", recurse=False))
    make_tokenizer().save(str(folder / "tokenizer.json"))
    write_hollow(folder / "model.safetensors", saved_tensors(model))
    assert int(tool("build_graph", folder).stdout) > 10**7


@pytest.mark.parametrize("name", CLASSES)
def test_the_default_config_builds_a_graph(name, tmp_path):
    import transformers

    kind = getattr(transformers, name)
    config = kind.config_class(architectures=[name], **SETTINGS.get(name, {}))
    config.save_pretrained(tmp_path)
    check_graph(kind, config, tmp_path)


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem) for path in sorted(PUBLISHED.glob("*.json"))] or [NO_COPIES]
)
def test_a_published_config_builds_a_graph(path, tmp_path):
    """cria reads the published keys, and not what transformers would save. The hollow weights are not quantised."""
    import transformers

    settings = json.loads(path.read_text())
    settings.pop("quantization_config", None)
    settings.get("text_config", {}).pop("quantization_config", None)
    (tmp_path / "config.json").write_text(json.dumps(settings))
    name = settings["architectures"][0]
    kind = getattr(transformers, CLASS_IN_TRANSFORMERS.get(name, name))
    if settings["model_type"] == "step3p5":  # transformers has it only as the language model of Step 3.7.
        settings = {"text_config": settings}
    check_graph(kind, kind.config_class.from_dict(settings), tmp_path)
