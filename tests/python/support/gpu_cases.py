"""The models and settings that tests/cuda/gpu_agreement.c runs, on the emulation and on a real GPU."""

import tiny_drafters
import tiny_models
import tiny_sight
from tiny_adapters import write_adapter
from tiny_towers import draw

# Products of 8-bit inputs turn a difference in the last bit into a step of 1/127.
EIGHT_BITS = {"tolerance": 0.08}

ARCHITECTURES = {
    "llama": {"quant": "Q4_K_M"} | EIGHT_BITS,
    "mixtral": {"quant": "Q8_0"} | EIGHT_BITS,
    "mistral3": {"quant": "BF16"},
    "qwen2-window": {"cache": "f32", "tolerance": 1e-4},
    "qwen3": {"quant": "F16", "cache": "q8_0", "tolerance": 0.02},
    "qwen3moe": {"quant": "F16"},
    "qwen35": {},
    "qwen35moe": {},
    "gemma3": {},
    "gemma4-e2b": {},
    "gemma4-26b": {},
    "gpt-oss-mxfp4": EIGHT_BITS,
    "phi3": {"quant": "Q4_0"} | EIGHT_BITS,
    "phi3-longrope": {},
    "deepseek-v3": {},
    "minimax-m3": {},
    "mimo2": {},
    "modernbert": {},
    "gpt2": {},
    "bert": {},
    "qwen3-embedding": {},
    "xlm-roberta-reranker": {},
    "distilbert-reranker": {},
}
# The CPU reads a reply as a prompt, so no reply may grow from short to long. With this, one text is of each kind.
CHANGES = {"phi3-longrope": {"original_max_position_embeddings": 32}}
DRAFTERS = ["eagle3", "dflash", "dflash-2", "dspark", "mtp", "mtp-qwen4exp", "assistant"]
SPLITS = {
    "llama": {"ngl": 2},
    "qwen35": {"ngl": 3},
    "gemma4-e2b": {"ngl": 5},
    "bert": {"ngl": 2},
    "qwen3moe": {"ncmoe": 2},
    "eagle3": {"ngl": 4},
    "mtp": {"ngl": 3},
}
# A picture of this size gives Qwen's towers more patches than one span of attention has.
PICTURE = {"picture": (333, 251)}
TOWERS = {"qwen3vl": PICTURE, "gemma4-26b": PICTURE | {"ngl": 3}}
ADAPTED = {"mixtral": {"adapter": True}}


def write_case(name, parent, settings):
    """The arguments for a model, or for a drafter and its target."""
    if name in DRAFTERS:
        settings = tiny_drafters.write_pair(name, parent) | settings
        model = settings.pop("target")
    elif "picture" in settings:
        model = tiny_sight.write_folder(name, parent / "towers")
        draw(settings["picture"]).save(model / "picture.png")
        settings = settings | {"picture": model / "picture.png"}
    else:
        model = tiny_models.write_folder(name, parent, **CHANGES.get(name, {}))
    if "adapter" in settings:
        settings = settings | {"adapter": write_adapter(parent / f"{name}-adapter", model)}
    return [str(model), *(f"{key}={value}" for key, value in settings.items())]
