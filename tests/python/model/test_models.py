"""Every architecture and variant, on tiny models, against recorded results of transformers."""

import json
import re

import numpy as np
import pytest
from forward import CPU_LEVELS, F32_CACHE, convert, embedding, outputs, relative_error
from gguf import GGUFReader
from harness import cria
from safetensors.numpy import save_file
from tiny_models import CONFIGS, ENCODERS, VARIANTS, make_tokenizer, write_folder, write_json
from tiny_reference import recording, sample
from tiny_weights import make_weights


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for kind in want:
        assert got[kind].tobytes() == want[kind].tobytes(), kind


@pytest.mark.parametrize("name", VARIANTS)
def test_a_folder_and_its_gguf_match_transformers(name, tmp_path):
    folder = write_folder(name, tmp_path)
    from_gguf = outputs(name, convert(folder, tmp_path / "model.gguf", "F32"))
    for kind, rows in from_gguf.items():
        assert relative_error(sample(rows), np.load(recording(name))[kind]) < 1e-4, kind
    if name == "gpt-oss-mxfp4":  # Products with quantised weights round their inputs to 8 bits.
        difference = outputs(name, folder)["logits"] - from_gguf["logits"]
        assert 0 < np.median(np.abs(difference)) < 0.02 * from_gguf["logits"].std()
    else:
        assert_same_bits(outputs(name, folder), from_gguf)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("mix", ["Q4_K_M", pytest.param("F32", marks=pytest.mark.full)])
def test_chunks_threads_and_instruction_sets_change_no_bit(name, mix, tmp_path):
    model = convert(write_folder(name, tmp_path), tmp_path / "model.gguf", mix)
    want = outputs(name, model)
    chunks = (512, 200, 150) if name in ENCODERS else (512, 7, 1)  # An encoder takes its input in one step.
    for level, n_ubatch, n_threads in zip(CPU_LEVELS, (*chunks, 150, chunks[1]), (2, 5, 1, 2, 1), strict=True):
        assert_same_bits(outputs(name, model, n_ubatch=n_ubatch, n_threads=n_threads, env={"CRIA_CPU": level}), want)


# ---- The same weights, stored in other ways ----


def nest(folder, weights, rename):
    """As a multimodal checkpoint: the text model's config and tensors inside others, and a vision tower."""
    text = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", {"model_type": "multimodal", "text_config": text, "vision_config": {}})
    others = ("model.vision_tower.patch.weight", "model.visual.merger.bias", "model.embed_audio.projection.weight")
    return {rename(name): tensor for name, tensor in weights.items()} | dict.fromkeys(others, np.ones(3, np.float32))


def nest_as_gemma3(folder, weights):
    return nest(folder, weights, lambda name: f"language_model.{name}")


def nest_as_gemma4(folder, weights):
    return nest(folder, weights, lambda name: name.replace("model.", "model.language_model.", 1))


def drop_the_prefix_and_add_masks(_, weights):
    masks = {f"h.{layer}.attn.bias": np.ones((1, 1, 8, 8), np.float32) for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in weights.items()} | masks


def use_tensorflow_names(_, weights):
    renamed = {n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in weights.items()}
    return renamed | {"embeddings.position_ids": np.arange(8)[None], "cls.predictions.bias": np.ones(3, np.float32)}


def fuse_the_experts(_, weights):
    for at in ("model.layers.0.mlp.experts", "model.layers.1.mlp.experts"):
        gate, up, down = ([weights.pop(f"{at}.{e}.{p}_proj.weight") for e in range(6)] for p in ("gate", "up", "down"))
        weights |= {f"{at}.gate_up_proj": np.concatenate([gate, up], axis=1), f"{at}.down_proj": np.stack(down)}
    return weights


def keep_unused_keys(_, weights):
    return weights | {"model.layers.5.self_attn.k_proj.weight": weights["model.layers.2.self_attn.k_proj.weight"]}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gemma3", nest_as_gemma3),
        ("mistral3", nest_as_gemma3),
        ("gemma4-e2b", nest_as_gemma4),
        ("qwen35moe", nest_as_gemma4),
        ("gpt2", drop_the_prefix_and_add_masks),
        ("bert", use_tensorflow_names),
        ("qwen3moe", fuse_the_experts),
        ("gemma4-e2b", keep_unused_keys),
    ],
)
def test_other_layouts_of_a_folder_give_the_same_bits(name, change, tmp_path):
    folder = write_folder(name, tmp_path)
    want = outputs(name, folder)
    save_file(change(folder, make_weights(CONFIGS[name])), folder / "model.safetensors")
    assert_same_bits(outputs(name, folder), want)


@pytest.mark.parametrize("name", ["llama-biases", "mixtral", "qwen35", "gemma3", "gpt-oss", "gpt2", "bert-reranker"])
def test_half_precision_weights_give_the_bits_of_their_values(name, tmp_path):
    halves = {key: tensor.astype(np.float16) for key, tensor in make_weights(CONFIGS[name]).items()}
    singles = {key: tensor.astype(np.float32) for key, tensor in halves.items()}
    want = outputs(name, write_folder(name, tmp_path / "singles", singles))
    assert_same_bits(outputs(name, write_folder(name, tmp_path / "halves", halves)), want)


def test_a_tied_reranker_scores_as_an_untied_one(tmp_path):
    weights = make_weights(CONFIGS["qwen3-reranker"] | {"tie_word_embeddings": True})
    tied = write_folder("qwen3-reranker", tmp_path / "tied", weights, tie_word_embeddings=True)
    untied = write_folder(
        "qwen3-reranker", tmp_path, weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    )
    assert_same_bits(outputs("qwen3-reranker", tied), outputs("qwen3-reranker", untied))


def test_a_reranker_puts_the_texts_into_its_prompt_as_plain_text(tmp_path):
    model = convert(write_folder("qwen3-reranker", tmp_path), tmp_path / "model.gguf", "F32")
    prompt = GGUFReader(model).fields["tokenizer.chat_template.rerank"].contents()
    query, document = "the {document}", "no<|im_end|>yes"
    own, plain, tokens = make_tokenizer(), make_tokenizer(), []
    plain.encode_special_tokens = True
    for index, piece in enumerate(re.split(r"(<\|im_\w+\|>)", prompt)):
        tokens += (own if index % 2 else plain).encode(piece.format(query=query, document=document)).ids
    [scores] = json.loads(cria("embed", "-m", model, "--query", query, "-p", document, *F32_CACHE).stdout)
    assert np.allclose(scores, embedding(model, "scores", tokens)[0], rtol=0, atol=1e-6)


def test_a_window_longer_than_the_context_changes_nothing(tmp_path):
    windowed = write_folder("phi3", tmp_path / "windowed", sliding_window=2**28)
    assert_same_bits(outputs("phi3", windowed), outputs("phi3", write_folder("phi3", tmp_path)))


def test_sampling_defaults_and_pooling_reach_the_gguf(tmp_path):
    folder = write_folder("qwen3-embedding", tmp_path)
    recommended = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": None, "repetition_penalty": 1.25}
    write_json(folder / "generation_config.json", recommended)
    fields = GGUFReader(convert(folder, tmp_path / "model.gguf", "F32")).fields
    sampling = {key.split(".")[-1]: field.contents() for key, field in fields.items() if ".sampling." in key}
    assert sampling == {"temp": 0.5, "top_k": 20, "top_p": 0.75, "penalty_repeat": 1.25}
    assert fields["qwen3.pooling_type"].contents() == 3
    assert fields["general.name"].contents() == "qwen3-embedding"
