"""Each class of transformers at the full size of its config's defaults builds a graph. The weights have the names and
shapes that save_pretrained gives them, in a file that is one hole after its header."""

import json
import struct

import pytest
from harness import tool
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
        file.truncate(file.tell() + end)


@pytest.mark.parametrize("name", CLASSES)
def test_the_default_config_builds_a_graph(name, tmp_path):
    import torch
    import transformers
    from transformers.core_model_loading import revert_weight_conversion

    kind = getattr(transformers, name)
    config = kind.config_class(architectures=[name], **SETTINGS.get(name, {}))
    with torch.device("meta"):
        model = kind(config)
    tensors = {key: tensor for key, tensor in model.state_dict().items() if key not in model.all_tied_weights_keys}
    config.save_pretrained(tmp_path)
    make_tokenizer().save(str(tmp_path / "tokenizer.json"))
    write_hollow(tmp_path / "model.safetensors", revert_weight_conversion(model, tensors))
    assert int(tool("build_graph", tmp_path).stdout) > 10**7
