"""Towers as GGUF: from `cria convert`, from llama.cpp's converter, and inside Ollama's files."""

import re

import gguf
import numpy as np
import pytest
from files import read_keys, read_tensors, rewrite, stored, values_of, write_gguf
from forward import convert, relative_error
from harness import cria, download, run
from llama_cpp_peer import run_converter
from model.test_ollama_files import NOT_FROM_CRIA
from pictures import sign
from safetensors.numpy import load_file
from tiny_towers import FIRST_MARKER, VARIANTS, draw, write_folder
from tower_runs import chat_logits, show

ONE_OF_EACH = ["gemma3", "gemma4-e2b", "gemma4-12b", "qwen25vl", "qwen3vl", "mistral3"]
LINE_BREAK = "v.token_embd.img_break"
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert_both(folder, mix="F32"):
    return convert(folder, folder / f"{mix}.gguf", mix), folder / f"mmproj-{mix}.gguf"


# ---- cria convert ----


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_two_files_give_the_folders_bits(name, tmp_path):
    folder = write_folder(name, tmp_path)
    model, projector = convert_both(folder)
    assert chat_logits(name, model, projector=projector).tobytes() == chat_logits(name, folder).tobytes()


def test_a_quantised_models_tower_has_eight_bits(tmp_path):
    folder = write_folder("qwen3vl", tmp_path)
    model, projector = convert_both(folder, "Q4_K_M")
    types = {name: tensor.tensor_type.name for name, tensor in read_tensors(projector).items()}
    assert (types["mm.0.weight"], types["v.patch_embd.weight"], types["v.position_embd.weight"]) == (
        "Q8_0",
        "F32",
        "F32",
    )
    exact = chat_logits("qwen3vl", model, projector=convert_both(folder)[1])
    assert 0 < relative_error(chat_logits("qwen3vl", model, projector=projector), exact) < 0.05


def test_pixtrals_projector_has_the_embedding_of_a_line_break(tmp_path):
    folder = write_folder("mistral3", tmp_path)
    table = load_file(folder / "model.safetensors")["language_model.model.embed_tokens.weight"]
    assert np.array_equal(read_tensors(convert_both(folder, "Q8_0")[1])[LINE_BREAK].data, table[FIRST_MARKER + 1])


def test_no_file_is_replaced_that_was_not_named(tmp_path):
    folder, other = write_folder("gemma3", tmp_path), tmp_path / "mmproj-model.gguf"
    cria("convert", folder, tmp_path / "model.gguf", "--no-mmproj")
    assert not other.exists()
    other.write_text("another model's")
    assert b"mmproj-model.gguf is left as it was" in cria("convert", folder, tmp_path / "model.gguf").stderr
    assert other.read_text() == "another model's"


def test_converting_again_leaves_no_stale_projector(tmp_path):
    for name in "qwen3vl", "mistral3":
        convert(write_folder(name, tmp_path), tmp_path / "model.gguf", "F16")
    assert read_keys(tmp_path / "mmproj-model.gguf")["clip.projector_type"][1] == "pixtral"


def test_a_projector_can_be_quantised_alone(tmp_path):
    folder = write_folder("qwen3vl", tmp_path)
    done = cria("convert", convert_both(folder)[1], tmp_path / "alone.gguf", "--quant", "Q8_0")
    assert b"left out" not in done.stderr
    assert stored(tmp_path / "alone.gguf") == stored(convert_both(folder, "Q8_0")[1])


def test_a_tower_that_cannot_run_is_left_out_with_the_reason(tmp_path):
    folder = write_folder("gemma3", tmp_path)
    (folder / "preprocessor_config.json").unlink()
    assert b"preprocessor_config.json" in cria("convert", folder, tmp_path / "model.gguf").stderr
    assert [file.name for file in tmp_path.glob("*.gguf")] == ["model.gguf"]


def in_bfloat16(name, parent):
    """As checkpoints are published. Also gives a folder with the same values in F32."""
    import torch
    from safetensors import torch as files

    folders = write_folder(name, parent / "bf16"), write_folder(name, parent / "f32")
    for folder, dtype in zip(folders, (torch.bfloat16, torch.float32), strict=True):
        weights = files.load_file(folder / "model.safetensors")
        files.save_file({key: t.bfloat16().to(dtype) for key, t in weights.items()}, folder / "model.safetensors")
    return folders


@pytest.mark.full
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_folder_in_bfloat16_keeps_its_precision(name, tmp_path):
    folder, floats = in_bfloat16(name, tmp_path)
    got = chat_logits(name, folder)
    assert relative_error(got, chat_logits(name, floats)) < 1e-4
    cria("convert", folder, tmp_path / "model.gguf")
    converted = chat_logits(name, tmp_path / "model.gguf", projector=tmp_path / "mmproj-model.gguf")
    assert converted.tobytes() == got.tobytes()


# ---- llama.cpp's files ----


@pytest.mark.parametrize("name", ["gemma3", pytest.param("qwen25vl", marks=pytest.mark.full)])
def test_an_old_projector_with_up_and_down_swapped(name, tmp_path):
    model, projector = convert_both(write_folder(name, tmp_path))
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    tensors = {re.sub("ffn_(up|down)", lambda m: other[m[0]], n): t.data for n, t in read_tensors(projector).items()}
    old = rewrite(projector, tmp_path / "old.gguf", {"clip.vision.feed_forward_length": 0}, tensors)
    assert chat_logits(name, model, projector=old).tobytes() == chat_logits(name, model, projector=projector).tobytes()


@pytest.mark.full
def test_an_old_gemma3_without_a_token_for_rows(tmp_path):
    model, projector = convert_both(write_folder("gemma3", tmp_path))
    tokens = [token.replace("<image_soft_token>", "<pad>") for token in read_keys(model)["tokenizer.ggml.tokens"][1]]
    old = rewrite(
        model, tmp_path / "old.gguf", {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.pre": "gpt-2"} | NOT_FROM_CRIA
    )
    want = chat_logits("gemma3", model, projector=projector)
    assert chat_logits("gemma3", old, projector=projector).tobytes() == want.tobytes()


@pytest.mark.full
@pytest.mark.parametrize("name", ["gemma4-e2b", "gemma4-26b"])
def test_a_gemma4_that_does_not_say_how_images_attend_and_whose_projector_also_hears(name, tmp_path):
    model, projector = convert_both(write_folder(name, tmp_path))
    theirs = rewrite(model, tmp_path / "theirs.gguf", {"gemma4.attention.bidirectional_images": None})
    keys = {"clip.projector_type": None, "clip.vision.projector_type": "gemma4v", "clip.has_audio_encoder": True}
    sound = dict.fromkeys(["a.blk.0.attn_q.weight", "mm.a.input_projection.weight"], np.ones((2, 32), np.float32))
    both = rewrite(projector, tmp_path / "both.gguf", keys, sound)
    assert (
        chat_logits(name, theirs, projector=both).tobytes() == chat_logits(name, model, projector=projector).tobytes()
    )


@pytest.fixture(scope="module")
def converted_by_both(llama_cpp, tmp_path_factory):
    """Each tiny folder, which also has cria's files and llama.cpp's projector."""
    folders = {name: write_folder(name, tmp_path_factory.mktemp("both")) for name in VARIANTS}
    run_converter(llama_cpp, "towers", {folder: folder / "theirs.gguf" for folder in folders.values()})
    for folder in folders.values():
        convert_both(folder)
    return folders


def assert_same_projector(ours, theirs):
    """But for sound, and for what llama.cpp's converter leaves out, which includes a tensor that llama.cpp needs."""
    wanted = {name: tensor for name, tensor in read_tensors(theirs).items() if not name.startswith("mm.a.")}
    written = {name: tensor for name, tensor in read_tensors(ours).items() if name in wanted or name != LINE_BREAK}
    assert set(written) == set(wanted)
    for name, tensor in written.items():
        assert list(tensor.shape) == list(wanted[name].shape), name
        rounded = values_of(tensor).astype(wanted[name].data.dtype)  # It keeps a few in F16.
        assert np.array_equal(rounded, wanted[name].data), name
    keys = {key: value for key, (_, value) in read_keys(ours).items()}
    for key, (_, value) in read_keys(theirs).items():
        if key.startswith("clip.") and "audio" not in key:
            assert keys.get(key.replace("vision.projector_type", "projector_type")) == value, key


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_llama_cpps_converter_writes_the_same_projector(name, converted_by_both):
    folder = converted_by_both[name]
    assert_same_projector(folder / "mmproj-F32.gguf", folder / "theirs.gguf")
    # Its files do not have the processor's bounds, which are lower here than in published models.
    bounds = {"max_tokens": 70, "min_tokens": 4}
    got = chat_logits(name, folder / "F32.gguf", projector=folder / "theirs.gguf", **bounds)
    # It rounds some of Gemma 3's to F16, and leaves out the epsilon of Mistral's last norm, which is smaller in 4.
    assert relative_error(got, chat_logits(name, folder)) <= {"gemma3": 1e-3, "mistral4": 1e-5}.get(name, 0)


def llama_cpps_reply(llama_cpp, model, projector, picture, question, n_tokens):
    picture.save(model.with_name("picture.png"))
    files = ("-m", model, "--mmproj", projector, "--image", model.with_name("picture.png"))
    settings = ("-p", question, "-n", n_tokens, "--temp", 0, "-t", 1, "-c", 2048, "--no-warmup")
    return run(llama_cpp / "build/bin/llama-mtmd-cli", *files, *settings).stdout


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_llama_cpp_runs_crias_files(name, llama_cpp, tmp_path):
    """Only its exit status counts, since it may end before its log has printed so short a reply."""
    llama_cpps_reply(llama_cpp, *convert_both(write_folder(name, tmp_path), "Q8_0"), draw((100, 70)), "what?", 2)


@pytest.mark.full
def test_smolvlm_in_both_directions(llama_cpp, tmp_path):
    folder = download("HuggingFaceTB/SmolVLM-256M-Instruct")
    run_converter(llama_cpp, "towers", {folder: tmp_path / "theirs.gguf"})
    model, projector = convert(folder, tmp_path / "model.gguf", "F32"), tmp_path / "mmproj-model.gguf"
    assert_same_projector(projector, tmp_path / "theirs.gguf")
    # One tile is quicker. The change is made in place, since llama.cpp insists on each key's type.
    gguf.GGUFReader(projector, "r+").fields["clip.vision.preproc_image_size"].parts[-1][0] = 512
    reply = llama_cpps_reply(llama_cpp, model, projector, sign("HELLO"), "What word is written here?", 12)
    assert b"hello" in reply.lower()


# ---- Ollama's files, made from the folder by its converter's rules. None from its registry is among them. ----

ATTENTION = {f"{part}_proj": f"attn_{part}" for part in "qkv"}
MLP = {f"{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
QWEN = {"model.visual": "v", "visual": "v", "blocks": "blk", "attn.proj": "attn_out", "attn.qkv": "attn_qkv"}
OLLAMAS_NAMES = {
    "gemma3": {"vision_tower.vision_model": "v", "embeddings.": "", "encoder.layers": "blk", "self_attn.": ""}
    | ATTENTION
    | {"out_proj": "attn_output", "projection_weight": "projection.weight", "multi_modal_projector": "mm"},
    "gemma4": {"model.vision_tower": "v", "encoder.layers": "blk", "self_attn.": "", "mlp.": "", ".linear.": "."}
    | ATTENTION
    | MLP
    | {"o_proj": "attn_out", "q_norm": "attn_q_norm", "k_norm": "attn_k_norm", "input_layernorm": "ln1"}
    | {"post_attention_layernorm": "attn_post_norm", "pre_feedforward_layernorm": "ln2"}
    | {"post_feedforward_layernorm": "ffn_post_norm", "patch_embedder.input_proj": "patch_embd"}
    | {"patch_embedder.position_embedding_table": "position_embd.weight"}
    | {"model.embed_vision.embedding_projection": "mm.input_projection"},
    "mistral3": {"vision_tower": "v", "transformer.layers": "blk", "attention.": "", "feed_forward.": ""}
    | ATTENTION
    | MLP
    | {"o_proj": "attn_output", "attention_norm": "attn_norm", "ln_pre": "encoder_norm", "multi_modal_projector": "mm"},
    "qwen25vl": QWEN | {f"mlp.{old}": new for old, new in MLP.items()} | {"norm1": "ln1", "norm2": "ln2"},
    "qwen3": QWEN | {"patch_embed.proj": "patch_embed", "deepstack_merger_list": "deepstack_merger"},
}


def ollamas_tensors(family, weights):
    for name, tensor in weights.items():
        for old, new in OLLAMAS_NAMES[family].items():
            name = name.replace(old, new)
        if not name.startswith(("v.", "mm.")):
            continue
        if "attn_qkv" in name:
            yield from zip((name.replace("qkv", part) for part in "qkv"), np.split(tensor, 3), strict=True)
        elif name == "v.patch_embed.proj.weight":
            yield from ((f"v.patch_embd_{frame}.weight", tensor[:, :, frame]) for frame in range(2))
        elif name == "v.patch_embed.weight":
            yield name, tensor.reshape(-1, *tensor.shape[2:])
        elif name == "v.patch_embd.weight":
            yield name, tensor.reshape(-1, 16, 16, 3).transpose(0, 3, 1, 2)
        else:
            yield name, np.atleast_1d(tensor + ("soft_emb_norm" in name))
    if family == "gemma4":
        yield "v.clamp_data", np.zeros(88, np.float32)


def ollamas_keys(family, config):
    v = config["vision_config"]
    keys = {
        "vision.block_count": v.get("depth") or v["num_hidden_layers"],
        "vision.embedding_length": v["hidden_size"],
        "vision.attention.head_count": v.get("num_heads") or v["num_attention_heads"],
        "vision.patch_size": v["patch_size"],
        "vision.image_size": v.get("image_size"),
        "vision.fullatt_block_indexes": v.get("fullatt_block_indexes"),
        "vision.deepstack_visual_indexes": v.get("deepstack_visual_indexes"),
        "spatial_merge_size": config.get("spatial_merge_size"),
        "mm.tokens_per_image": config.get("mm_tokens_per_image"),
    }
    return keys | ({"vision.shortest_edge": 6 * 32**2, "vision.longest_edge": 80 * 32**2} if family == "qwen3" else {})


def ollamas_file(name, folder):
    family = next(family for family in OLLAMAS_NAMES if name.startswith(family))
    own, _ = convert_both(folder)
    keys = {key: value for key, (_, value) in read_keys(own).items()}
    ours = keys["general.architecture"]
    theirs = "qwen25vl" if family == "qwen25vl" else ours
    settings = {key.removeprefix(f"{ours}."): value for key, value in keys.items() if key.startswith(f"{ours}.")}
    changed = {f"{ours}.{key}": None for key in settings} | {"general.architecture": theirs}
    if "rope.dimension_sections" in settings:
        settings["rope.mrope_section"] = settings.pop("rope.dimension_sections")[:3]
    settings |= ollamas_keys(family, VARIANTS[name].config) | {"n_deepstack_layers": None}
    changed |= {f"{theirs}.{key}": value for key, value in settings.items()} | {"tokenizer.ggml.pre": "gpt-2"}
    tensors = dict(ollamas_tensors(family, load_file(folder / "model.safetensors")))
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return rewrite(own, folder / "sha256-0", changed | NOT_FROM_CRIA, contiguous)


@pytest.mark.parametrize(
    "name",
    [
        "gemma3",
        "qwen3vl",
        "mistral3",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("gemma4-e2b", "qwen25vl", "qwen35")),
    ],
)
def test_a_tower_inside_ollamas_file(name, tmp_path):
    folder = write_folder(name, tmp_path)
    blob = ollamas_file(name, folder)
    assert chat_logits(name, blob, max_tokens=70).tobytes() == chat_logits(name, folder).tobytes()
    convert(blob, tmp_path / "again.gguf", "F32")
    assert stored(tmp_path / "mmproj-again.gguf") == stored(folder / "mmproj-F32.gguf")


def with_quantised(path, out, names):
    """A copy of a file of floats, and the values that some of its tensors then have."""
    reader = gguf.GGUFReader(path)

    def fill(writer):
        for key, field in reader.fields.items():
            if not key.startswith("GGUF.") and key != "general.architecture":
                writer.add_key_value(key, field.contents(), field.types[0], sub_type=field.types[-1])

    tensors = {t.name: (gguf.quantize(t.data, Q8_0), Q8_0) if t.name in names else t.data for t in reader.tensors}
    return write_gguf(out, tensors, fill, reader.fields["general.architecture"].contents())


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "tensor"),
    [("gemma3", "mm.mm_input_projection.weight"), ("mistral3", "mm.patch_merger.merging_layer.weight")],
)
def test_a_matrix_that_is_turned_or_reordered_may_be_quantised(name, tensor, tmp_path):
    blob = ollamas_file(name, write_folder(name, tmp_path))
    got = chat_logits(name, with_quantised(blob, tmp_path / "sha256-1", [tensor]))
    assert 0 < relative_error(got, chat_logits(name, blob)) < 0.02


@pytest.mark.full
def test_values_of_another_type_than_queries_and_keys(tmp_path):
    blob, name = ollamas_file("qwen3vl", write_folder("qwen3vl", tmp_path)), "v.blk.1.attn_v.weight"
    halves = read_tensors(blob)[name].data.astype(np.float16)
    mixed = rewrite(blob, tmp_path / "sha256-1", tensors={name: halves})
    alike = rewrite(blob, tmp_path / "sha256-2", tensors={name: halves.astype(np.float32)})
    assert chat_logits("qwen3vl", mixed).tobytes() == chat_logits("qwen3vl", alike).tobytes()


@pytest.mark.full
def test_a_tower_that_lacks_a_tensor_is_refused_by_its_name(tmp_path):
    blob = ollamas_file("gemma3", write_folder("gemma3", tmp_path))
    damaged = rewrite(blob, tmp_path / "sha256-1", tensors={"v.post_layernorm.weight": None})
    assert "v.post_ln.weight" in show("gemma3", damaged, draw((50, 50)), max_tokens=70)["error"]
