"""Hugging Face folders of tiny models that see, with seeded random weights under the names of published checkpoints.

    write_folder("qwen3vl", tmp_path)

They need only NumPy and Pillow. tower_reference.py runs the same folders in transformers.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tiny_models
from PIL import Image
from safetensors.numpy import save_file
from tiny_configs import FULL, SLIDING
from tiny_sparse import nested
from tiny_weights import Weights, make_weights
from tokenizers import Tokenizer

# As in published towers, neither a head nor the MLP is a whole number of vectors wide.
D, D_MLP, N_HEADS, D_TEXT = 72, 92, 3, 128
SIZES = {"hidden_size": D, "intermediate_size": D_MLP, "num_hidden_layers": 3, "num_attention_heads": N_HEADS}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
SCALING = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True, "resample": 3}
FIRST_MARKER = 267  # The id of the first of a family's tokens.


def text_config(name, **settings):
    """Of a tiny language model."""
    config = tiny_models.CONFIGS[name]
    return config.get("text_config", config) | {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2} | settings


def add_text(w, config, model="model.language_model.", head="lm_head."):
    for name, tensor in make_weights(config).items():
        renamed = name.replace("model.", model, 1) if name.startswith("model.") else name.replace("lm_head.", head)
        w.tensors[renamed] = tensor


def add_legacy_text(w, c):
    add_text(w, c["text_config"], "language_model.model.", "language_model.lm_head.")


def add_gated_mlp(w, at, bias=False):
    for part, shape in (("gate", (D_MLP, D)), ("up", (D_MLP, D)), ("down", (D, D_MLP))):
        w.linear(f"{at}.{part}_proj", *shape, bias)


def add_norm(w, name, width=None, bias=False, gain=1.0):
    width = width or D  # Read now, since some tests change it.
    w.add(f"{name}.weight", width, 0.2 * gain, gain)
    if bias:
        w.add(f"{name}.bias", width)


@dataclass
class Variant:
    config: dict
    add_weights: Callable
    processor_files: dict
    tokens: dict  # By role, in the order of their ids.
    marker: str  # What the chat template writes for an image.
    exact_sizes: list  # Widths and heights that the processor leaves as they are.
    grid: tuple  # A patch's side in pixels, a cell's in patches, and a window's in cells or 0.


# ---- Gemma 3 ----


def add_siglip(w, v, at):
    patch = v["patch_size"]
    w.add(f"{at}.embeddings.patch_embedding.weight", (D, 3, patch, patch), 1 / patch)
    w.add(f"{at}.embeddings.patch_embedding.bias", D)
    w.add(f"{at}.embeddings.position_embedding.weight", ((v["image_size"] // patch) ** 2, D), 0.7)
    for layer in (f"{at}.encoder.layers.{i}" for i in range(v["num_hidden_layers"])):
        for part in ("q", "k", "v", "out"):
            w.linear(f"{layer}.self_attn.{part}_proj", D, D, bias=True)
        w.linear(f"{layer}.mlp.fc1", D_MLP, D, bias=True)
        w.linear(f"{layer}.mlp.fc2", D, D_MLP, bias=True)
        add_norm(w, f"{layer}.layer_norm1", bias=True)
        add_norm(w, f"{layer}.layer_norm2", bias=True)
    add_norm(w, f"{at}.post_layernorm", bias=True)


def add_gemma3(w, c):
    add_legacy_text(w, c)
    add_siglip(w, c["vision_config"], "vision_tower.vision_model")
    w.add("multi_modal_projector.mm_soft_emb_norm.weight", D, 0.2)
    w.add("multi_modal_projector.mm_input_projection_weight", (D, D_TEXT), D**-0.5)


def gemma3():
    tower = SIZES | {"model_type": "siglip_vision_model", "image_size": 336, "patch_size": 14, "vision_use_head": False}
    ids = {"boi_token_index": FIRST_MARKER, "eoi_token_index": FIRST_MARKER + 1, "image_token_index": FIRST_MARKER + 2}
    text = text_config("gemma3", num_hidden_layers=3, sliding_window_pattern=2)
    config = nested("gemma3", "Gemma3ForConditionalGeneration", text, vision_config=tower, **ids)
    own = {"image_processor_type": "Gemma3ImageProcessor", "image_seq_length": 36, "do_pan_and_scan": None}
    files = {
        "preprocessor_config.json": SCALING | HALVES | own | {"resample": 2, "size": {"height": 336, "width": 336}},
        "processor_config.json": {"processor_class": "Gemma3Processor", "image_seq_length": 36},
    }
    tokens = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    config |= {"mm_tokens_per_image": 36, "tie_word_embeddings": True}
    return Variant(config, add_gemma3, files, tokens, "<start_of_image>", [(336, 336), (336, 336)], (14, 4, 0))


# ---- Gemma 4 ----


def add_clipped(w, v, name, n_out, n_in):
    w.linear(f"{name}.linear", n_out, n_in)
    if v["use_clipped_linears"]:
        for limit, mean in (("input_min", -1.2), ("input_max", 1.5), ("output_min", -1.6), ("output_max", 1.3)):
            w.tensors[f"{name}.{limit}"] = np.array(w.random(name + limit).normal(mean, 0.1), np.float32)


def add_gemma4(w, c):
    add_text(w, c["text_config"])
    v, at = c["vision_config"], "model.vision_tower"
    w.linear(f"{at}.patch_embedder.input_proj", D, 3 * v["patch_size"] ** 2)
    w.add(f"{at}.patch_embedder.position_embedding_table", (2, v["position_embedding_size"], D), 0.5)
    for layer in (f"{at}.encoder.layers.{i}" for i in range(v["num_hidden_layers"])):
        for part in "qkvo":
            add_clipped(w, v, f"{layer}.self_attn.{part}_proj", D, D)
        for part, shape in (("gate", (D_MLP, D)), ("up", (D_MLP, D)), ("down", (D, D_MLP))):
            add_clipped(w, v, f"{layer}.mlp.{part}_proj", *shape)
        for part in "qk":
            add_norm(w, f"{layer}.self_attn.{part}_norm", v["head_dim"], gain=0.7)
        for name in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
            add_norm(w, f"{layer}.{name}_layernorm")
    if v["standardize"]:
        w.add(f"{at}.std_bias", D, 5.0)
        w.add(f"{at}.std_scale", D, 0.02, 0.1)
    w.linear("model.embed_vision.embedding_projection", D_TEXT, D)


def add_gemma4_unified(w, c):
    add_text(w, c["text_config"])
    v, at = c["vision_config"], "model.vision_embedder"
    n_inputs = 3 * (v["patch_size"] * v["pooling_kernel_size"]) ** 2
    add_norm(w, f"{at}.patch_ln1", n_inputs, bias=True)
    w.linear(f"{at}.patch_dense", D, n_inputs, bias=True)
    add_norm(w, f"{at}.patch_ln2", bias=True)
    w.add(f"{at}.pos_embedding", (v["mm_posemb_size"], 2, D), 0.5)
    add_norm(w, f"{at}.pos_norm", bias=True)
    w.linear("model.embed_vision.embedding_projection", D_TEXT, D)
    w.linear("model.embed_audio.embedding_projection", D_TEXT, c["audio_config"]["audio_embed_dim"])


def gemma4_with(model_type, kind, text, add_weights, **towers):
    markers = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "video": "<|video|>"}
    markers |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}
    ids = {f"{role}_token_id": FIRST_MARKER + i for i, role in enumerate(markers)}
    config = nested(model_type, f"{kind}ForConditionalGeneration", text, tie_word_embeddings=True, **towers, **ids)
    own = {"patch_size": 16, "pooling_kernel_size": 3, "max_soft_tokens": 70, "do_normalize": False}
    images = SCALING | own | {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    processor = {
        "processor_class": f"{kind}Processor",
        "image_processor": images | {"image_processor_type": f"{kind}ImageProcessor"},
        "video_processor": {"video_processor_type": f"{kind}VideoProcessor"},
        "feature_extractor": {"feature_extractor_type": f"{kind}AudioFeatureExtractor"},
    }
    tokens = {f"{role}_token": marker for role, marker in markers.items()}
    files = {"processor_config.json": processor}
    grid = (48, 1, 0) if model_type == "gemma4_unified" else (16, 3, 0)
    return Variant(config, add_weights, files, tokens, "<|image|>", [(480, 336), (240, 672)], grid)


def gemma4(text, **settings):
    own = {"head_dim": D // N_HEADS, "num_key_value_heads": N_HEADS, "patch_size": 16, "pooling_kernel_size": 3}
    positions = {"position_embedding_size": 256, "rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}
    tower = SIZES | own | positions | {"model_type": "gemma4_vision"} | settings
    return gemma4_with("gemma4", "Gemma4", text, add_gemma4, vision_config=tower)


def gemma4_both_ways(name):
    """With a global layer before the last, where what an image's rows see there reaches the text."""
    layers = {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL, SLIDING, FULL]}
    return text_config(name, use_bidirectional_attention="vision", pad_token_id=0, **layers)


def gemma4_unified():
    text = gemma4_both_ways("gemma4-12b")
    own = {"patch_size": 16, "pooling_kernel_size": 3, "mm_embed_dim": D, "output_proj_dims": D, "mm_posemb_size": 80}
    towers = {"vision_config": own | {"model_type": "gemma4_unified_vision"}, "audio_config": {"audio_embed_dim": 32}}
    return gemma4_with("gemma4_unified", "Gemma4Unified", text, add_gemma4_unified, **towers)


# ---- Qwen ----


def add_qwen_blocks(w, v, at, has_biases):
    w.add(f"{at}.patch_embed.proj.weight", (D, 3, 2, v["patch_size"], v["patch_size"]), 0.5 / v["patch_size"])
    blocks = [f"{at}.blocks.{i}" for i in range(v["depth"])]
    for block in blocks:
        w.linear(f"{block}.attn.qkv", 3 * D, D, bias=True)
        w.linear(f"{block}.attn.proj", D, D, bias=True)
        add_norm(w, f"{block}.norm1", bias=has_biases)
        add_norm(w, f"{block}.norm2", bias=has_biases)
    return blocks


def add_qwen25(w, c):
    add_text(w, c | {"model_type": "qwen2"}, "model.")
    for block in add_qwen_blocks(w, c["vision_config"], "visual", has_biases=False):
        add_gated_mlp(w, f"{block}.mlp", bias=True)
    add_norm(w, "visual.merger.ln_q")
    w.linear("visual.merger.mlp.0", 4 * D, 4 * D, bias=True)
    w.linear("visual.merger.mlp.2", D_TEXT, 4 * D, bias=True)


def add_qwen3(w, c):
    if c["model_type"].startswith("qwen3_vl"):
        w.tensors |= make_weights(c)
    else:
        add_text(w, c["text_config"])
    v, at = c["vision_config"], "model.visual"
    w.add(f"{at}.patch_embed.proj.bias", D)
    w.add(f"{at}.pos_embed.weight", (v["num_position_embeddings"], D), 0.7)
    for block in add_qwen_blocks(w, v, at, has_biases=True):
        w.linear(f"{block}.mlp.linear_fc1", D_MLP, D, bias=True)
        w.linear(f"{block}.mlp.linear_fc2", D, D_MLP, bias=True)
    taps = {f"deepstack_merger_list.{i}": 4 * D for i in range(len(v["deepstack_visual_indexes"]))}
    for merger, d_norm in ({"merger": D} | taps).items():
        add_norm(w, f"{at}.{merger}.norm", d_norm, bias=True)
        w.linear(f"{at}.{merger}.linear_fc1", 4 * D, 4 * D, bias=True)
        w.linear(f"{at}.{merger}.linear_fc2", D_TEXT, 4 * D, bias=True)


QWEN_TOWER = {"hidden_size": D, "intermediate_size": D_MLP, "num_heads": N_HEADS, "out_hidden_size": D_TEXT}
QWEN_TOKENS = {
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
}


def qwen_with(config, add_weights, images):
    ids = {f"{role}_id": FIRST_MARKER + i for i, role in enumerate(QWEN_TOKENS)}
    patch = config["vision_config"]["patch_size"]
    own = {"patch_size": patch, "temporal_patch_size": 2, "merge_size": 2}
    files = {"preprocessor_config.json": own | images | {"image_processor_type": "Qwen2VLImageProcessor"}}
    sizes = [(2 * patch * columns, 2 * patch * rows) for columns, rows in ((9, 6), (3, 5))]
    grid = (patch, 2, config["vision_config"].get("window_size", 0) // (2 * patch))
    marker = "<|vision_start|><|image_pad|><|vision_end|>"
    return Variant(config | ids, add_weights, files, QWEN_TOKENS, marker, sizes, grid)


def qwen25():
    tower = QWEN_TOWER | {"depth": 4, "patch_size": 14, "window_size": 112, "fullatt_block_indexes": [1, 3]}
    images = CLIP | {"min_pixels": 4 * 28**2, "max_pixels": 80 * 28**2, "processor_class": "Qwen2_5_VLProcessor"}
    return qwen_with(text_config("qwen2vl", vision_config=tower, rms_norm_eps=1e-6), add_qwen25, images)


def qwen3(model_type, kind, text, taps):
    own = {"depth": 3, "patch_size": 16, "spatial_merge_size": 2, "num_position_embeddings": 64}
    tower = QWEN_TOWER | own | {"deepstack_visual_indexes": taps}
    text |= {"rms_norm_eps": 1e-6}  # As published. llama.cpp's converter takes it for the tower's.
    config = nested(model_type, f"{kind}ForConditionalGeneration", text, vision_config=tower)
    size = {"shortest_edge": 6 * 32**2, "longest_edge": 80 * 32**2}
    return qwen_with(config, add_qwen3, HALVES | {"size": size, "processor_class": "Qwen3VLProcessor"})


# ---- Mistral ----


def add_pixtral(w, c):
    add_legacy_text(w, c)
    v, is_mistral3 = c["vision_config"], c["model_type"] == "mistral3"
    w.add("vision_tower.patch_conv.weight", (D, 3, v["patch_size"], v["patch_size"]), 1 / v["patch_size"])
    add_norm(w, "vision_tower.ln_pre")
    for layer in (f"vision_tower.transformer.layers.{i}" for i in range(v["num_hidden_layers"])):
        for part in "qkvo":
            w.linear(f"{layer}.attention.{part}_proj", D, D)
        add_gated_mlp(w, f"{layer}.feed_forward")
        add_norm(w, f"{layer}.attention_norm")
        add_norm(w, f"{layer}.ffn_norm")
    if is_mistral3:
        add_norm(w, "multi_modal_projector.norm")
        w.linear("multi_modal_projector.patch_merger.merging_layer", D, 4 * D)
    w.linear("multi_modal_projector.linear_1", D_TEXT, D, bias=not is_mistral3)
    w.linear("multi_modal_projector.linear_2", D_TEXT, D_TEXT, bias=not is_mistral3)


def pixtral(model_type, kind, text, patch, merge, activation, **settings):
    cell = patch * merge
    own = {"model_type": "pixtral", "patch_size": patch, "image_size": 10 * cell, "hidden_act": activation}
    settings |= {"image_token_index": FIRST_MARKER, "vision_feature_layer": -1, "projector_hidden_act": "gelu"}
    config = nested(model_type, kind, text, vision_config=SIZES | own | {"rope_theta": 1e4}, **settings)
    images = {"image_processor_type": "PixtralImageProcessor", "patch_size": patch, "size": {"longest_edge": 10 * cell}}
    files = {
        "preprocessor_config.json": SCALING | CLIP | images,
        "processor_config.json": {
            "processor_class": "PixtralProcessor",
            "patch_size": patch,
            "spatial_merge_size": merge,
        },
    }
    tokens = {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"}
    return Variant(
        config, add_pixtral, files, tokens, "[IMG]", [(9 * cell, 6 * cell), (3 * cell, 5 * cell)], (patch, merge, 0)
    )


VARIANTS = {
    "gemma3": gemma3(),
    "gemma4-e2b": gemma4(text_config("gemma4-e2b", pad_token_id=0), use_clipped_linears=True, standardize=False),
    "gemma4-12b": gemma4_unified(),
    "gemma4-26b": gemma4(gemma4_both_ways("gemma4-26b"), use_clipped_linears=False, standardize=True),
    "qwen25vl": qwen25(),
    "qwen3vl": qwen3("qwen3_vl", "Qwen3VL", text_config("qwen3vl", num_hidden_layers=3), [0, 2]),
    "qwen3vlmoe": qwen3("qwen3_vl_moe", "Qwen3VLMoe", text_config("qwen3vlmoe"), [1]),
    "qwen35": qwen3("qwen3_5", "Qwen3_5", text_config("qwen35"), []),
    "qwen35moe": qwen3("qwen3_5_moe", "Qwen3_5Moe", text_config("qwen35moe"), []),
    "mistral3": pixtral(
        "mistral3", "Mistral3ForConditionalGeneration", text_config("mistral3"), 14, 2, "silu", spatial_merge_size=2
    ),
    "mistral4": pixtral(
        "mistral3", "Mistral3ForConditionalGeneration", text_config("mistral4"), 14, 2, "silu", spatial_merge_size=2
    ),
    "pixtral": pixtral(
        "llava",
        "LlavaForConditionalGeneration",
        text_config("mistral"),
        16,
        1,
        "gelu",
        vision_feature_select_strategy="full",
    ),
}

CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}MARKER{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer(markers):
    """The tiny models' own, where runs of newlines merge as Gemma's do."""
    spec = json.loads(tiny_models.make_tokenizer().to_str())
    for left, right in (("Ċ", "Ċ"), ("ĊĊ", "Ċ")):
        spec["model"]["vocab"][left + right] = len(spec["model"]["vocab"])
        spec["model"]["merges"].append([left, right])
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(markers)
    assert tokenizer.token_to_id(markers[0]) == FIRST_MARKER
    return tokenizer


def write_folder(name, parent):
    """Writes parent/name and returns its path."""
    return write_variant(VARIANTS[name], Path(parent) / name)


def write_variant(variant, folder):
    roles = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    loading = {"tokenizer_class": "PreTrainedTokenizerFast", "extra_special_tokens": variant.tokens}
    files = {"config.json": variant.config, "tokenizer_config.json": roles | loading} | variant.processor_files
    for file, content in files.items():
        tiny_models.write_json(folder / file, content)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace("MARKER", variant.marker))
    make_tokenizer(list(variant.tokens.values())).save(str(folder / "tokenizer.json"))
    weights = Weights(variant.config)
    variant.add_weights(weights, variant.config)
    save_file(weights.tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


# ---- What they are shown ----

# Tiny, a half that rounds to even, ordinary, large, and long either way.
VARIED_SIZES = [(1, 1), (9, 40), (70, 98), (80, 144), (333, 251), (640, 488), (451, 1003), (1500, 11), (13, 1400)]


def draw(size, seed=0):
    """Patches of flat colour under noise, so that cells differ and so do the pixels within one."""
    random, (width, height) = np.random.RandomState(seed), size
    colours = random.randint(0, 192, (height // 37 + 1, width // 23 + 1, 3), np.uint8)
    pixels = colours.repeat(37, axis=0).repeat(23, axis=1)[:height, :width]
    return Image.fromarray(pixels + random.randint(0, 64, pixels.shape, np.uint8))


def chat(first, second):
    """Two turns with an image each. The text after them is longer than a window."""

    def text(words):
        return {"type": "text", "text": words}

    return [
        {"role": "user", "content": [first, text("what is this?")]},
        {"role": "assistant", "content": [text("no idea")]},
        {"role": "user", "content": [text("and "), second, text("how do the two of them differ?")]},
    ]
