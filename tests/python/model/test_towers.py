"""The towers of Gemma, Qwen and Mistral against transformers, on tiny models with random weights."""

import dataclasses
import json

import numpy as np
import pytest
import tiny_sight
import tiny_towers
import tower_reference
from forward import logits, relative_error
from safetensors.numpy import load_file, save_file
from tiny_configs import WINDOW
from tiny_models import TOKENS
from tiny_reference import sample
from tiny_towers import VARIANTS, VARIED_SIZES, draw, write_folder
from tower_runs import ask, chat_logits, show, two_images

PROCESSORS = ["gemma3", "gemma4-e2b", "gemma4-12b", "qwen25vl", "qwen3vl", "mistral3", "pixtral"]  # One of each kind.
SMALL_STEP = 16


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    parent = tmp_path_factory.mktemp("towers")
    return lambda name: parent / name if (parent / name).exists() else write_folder(name, parent)


def change(path, **settings):
    """A key with two underscores is that of a nested object."""
    config = json.loads(path.read_text())
    for key, value in settings.items():
        outer, _, inner = key.rpartition("__")
        (config[outer] if outer else config)[inner] = value
    path.write_text(json.dumps(config))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_chat_with_two_images_matches_the_recording(name, folders):
    recorded = np.load(tower_reference.recording(name))
    answer = ask(name, folders(name), *two_images(name))
    assert answer["tokens"] == recorded["ids"].tolist()
    assert np.bincount(answer["tokens"]).max() > 2 * max(SMALL_STEP, WINDOW), "no image is longer than both"
    got = answer["logits"].reshape(len(answer["tokens"]), -1)
    assert relative_error(sample(got), recorded["logits"]) < 1e-4
    assert chat_logits(name, folders(name), n_ubatch=SMALL_STEP).tobytes() == got.tobytes()


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_all_its_logits_match_transformers(name, folders):
    _, want = tower_reference.run_chat(name, folders(name))
    error = relative_error(chat_logits(name, folders(name)), want)
    print(name, error)
    assert error < 1e-4


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "d_model", "d_mlp", "n_heads"),
    [
        ("gemma3", 1152, 4304, 16),
        ("gemma4-e2b", 768, 3072, 12),
        ("gemma4-26b", 1152, 4304, 16),
        ("qwen25vl", 1280, 3420, 16),
        ("qwen35", 1152, 4304, 16),
        ("mistral3", 1024, 4096, 16),
    ],
)
def test_two_layers_of_a_published_width(name, d_model, d_mlp, n_heads, tmp_path, monkeypatch):
    """Also with the default type of cache, under which a tower keeps its keys and values in 16 bits."""
    sizes = {"hidden_size": d_model, "intermediate_size": d_mlp, "head_dim": d_model // n_heads}
    sizes |= {"num_hidden_layers": 2, "depth": 2, "fullatt_block_indexes": [1]}
    sizes |= dict.fromkeys(["num_heads", "num_attention_heads", "num_key_value_heads"], n_heads)
    config = VARIANTS[name].config
    tower = {key: sizes.get(key, value) for key, value in config["vision_config"].items()}
    monkeypatch.setitem(VARIANTS, name, dataclasses.replace(VARIANTS[name], config=config | {"vision_config": tower}))
    monkeypatch.setattr(tiny_towers, "D", d_model)
    monkeypatch.setattr(tiny_towers, "D_MLP", d_mlp)
    folder = write_folder(name, tmp_path)
    _, want = tower_reference.run_chat(name, folder)
    errors = [relative_error(chat_logits(name, folder, cache_type=kind), want) for kind in ("f32", "f16")]
    print(name, errors)
    assert errors[0] < 1e-4 and errors[1] < 1e-2


@pytest.mark.parametrize("name", ["gemma4-26b", "qwen3vl", "qwen35"])
def test_a_tower_changes_no_bit_of_a_text(name, folders, tmp_path):
    blind = write_folder(name, tmp_path)
    weights = load_file(blind / "model.safetensors")
    save_file(
        {key: value for key, value in weights.items() if ".vis" not in key and "_vision" not in key},
        blind / "model.safetensors",
    )
    assert logits(folders(name), tokens=TOKENS[:70]).tobytes() == logits(blind, tokens=TOKENS[:70]).tobytes()


# ---- Processors ----


def picture_from(name, rows, size):
    """Puts the encoder's rows back in their places, as bytes."""
    variant = VARIANTS[name]
    patch, merge, window, (width, height) = *variant.grid, size
    cells = [(y, x) for y in range(height // patch // merge) for x in range(width // patch // merge)]
    cells.sort(key=lambda cell: (cell[0] // window, cell[1] // window) if window else ())
    side, pixels = patch * merge, np.zeros((height, width, 3))
    for (y, x), cell in zip(cells, rows.reshape(-1, merge, merge, 3, patch, patch), strict=True):
        pixels[y * side : (y + 1) * side, x * side : (x + 1) * side] = cell.transpose(0, 3, 1, 4, 2).reshape(
            side, side, 3
        )
    files = variant.processor_files
    settings = files.get("preprocessor_config.json") or files["processor_config.json"]["image_processor"]
    return np.rint(255 * (pixels * settings["image_std"] + settings["image_mean"]))


@pytest.mark.parametrize("name", PROCESSORS)
def test_sizes_tokens_and_pixels_match_the_recording(name, folders):
    recorded = np.load(tower_reference.recording(name))
    for i, size in enumerate(VARIED_SIZES):
        answer = show(name, folders(name), draw(size))
        assert answer["layouts"][0][0] == recorded["sizes"][i].tolist(), size
        assert tower_reference.digest(answer["tokens"]) == recorded["digests"][i], size
        pixels = picture_from(name, answer["pixels"], answer["layouts"][0][0])
        assert np.abs(tower_reference.sample_pixels(pixels) - recorded["pixels"][i]).max() <= 2, size


@pytest.mark.full
@pytest.mark.parametrize("name", PROCESSORS)
def test_random_sizes_match_the_processor(name, tmp_path):
    folder = write_folder(name, tmp_path)
    if name.startswith("qwen"):  # Bounds that are no whole number of cells.
        change(folder / "preprocessor_config.json", min_pixels=9_000, max_pixels=100_000)
    processor = tower_reference.load_processor(folder)
    for size in np.exp(np.random.RandomState(0).uniform(2.8, 7.2, (40, 2))).astype(int).tolist():
        ids, want = tower_reference.resize(processor, draw(size))
        answer = show(name, folder, draw(size))
        assert (answer["tokens"], answer["layouts"][0][0]) == (ids, list(want.shape[1::-1])), size
        assert np.abs(picture_from(name, answer["pixels"], answer["layouts"][0][0]) - want).max() <= 2, size


def count_rows(name, folder, size, **settings):
    (width, height), _ = show(name, folder, draw(size), **settings)["layouts"][0]
    patch, merge, _ = VARIANTS[name].grid
    return width * height // (patch * merge) ** 2


@pytest.mark.parametrize("name", ["gemma4-e2b", "qwen3vl", "mistral3"])
def test_the_users_bounds_hold_for_any_shape(name, folders):
    for size in [(1, 1), (300, 200), (3000, 2), (3, 2000)]:
        assert 4 <= count_rows(name, folders(name), size, min_tokens=9, max_tokens=9) <= 9, size
    assert 150 <= count_rows(name, folders(name), (300, 200), min_tokens=150, max_tokens=200) <= 200


@pytest.mark.parametrize(
    ("bounds", "warns"), [({"max_tokens": 35}, True), ({"min_tokens": 37}, True), ({"max_tokens": 36}, False)]
)
def test_a_bound_that_whole_tiles_cannot_keep_is_logged(bounds, warns, folders):
    logged = show("gemma3", folders("gemma3"), draw((9, 9)), **bounds)["logged"]
    assert any("whole tiles of 36 tokens" in line for line in logged) == warns


def test_a_bound_of_too_many_patches_is_refused(folders):
    assert "limit is 262144" in show("qwen3vl", folders("qwen3vl"), draw((9, 9)), max_tokens=65537)["error"]


def test_the_processors_filter_is_used(folders, tmp_path):
    folder = write_folder("qwen3vl", tmp_path)
    change(folder / "preprocessor_config.json", resample=1)
    picture = draw((333, 251))
    answer = show("qwen3vl", folder, picture)
    size = answer["layouts"][0][0]
    assert np.array_equal(picture_from("qwen3vl", answer["pixels"], size), picture.resize(size, 1))


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("smolvlm", "preprocessor_config.json", "max_image_size", {"longest_edge": 48}),
        ("gemma3", "preprocessor_config.json", "do_pan_and_scan", True),
        ("gemma3", "preprocessor_config.json", "size__width", 224),
        ("gemma3", "config.json", "vision_config__hidden_act", "relu"),
        ("gemma4-e2b", "processor_config.json", "image_processor__pooling_kernel_size", 2),
        ("qwen25vl", "config.json", "vision_config__fullatt_block_indexes", [1]),
        ("qwen3vl", "preprocessor_config.json", "do_resize", False),
        ("qwen3vl", "preprocessor_config.json", "resample", 0),
        ("qwen3vl", "preprocessor_config.json", "rescale_factor", 1),
        ("mistral3", "config.json", "vision_feature_layer", -2),
        ("pixtral", "config.json", "vision_config__model_type", "clip_vision_model"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(name, file, key, value, tmp_path):
    folder = tiny_sight.write_folder(name, tmp_path)
    change(folder / file, **{key: value})
    assert key.split("__")[-1] in show(name, folder, draw((50, 50)), max_tokens=70)["error"]


def test_a_tensor_that_the_tower_does_not_know_is_refused(tmp_path):
    folder = write_folder("qwen3vl", tmp_path)
    change(folder / "config.json", vision_config__deepstack_visual_indexes=[0])
    assert "deepstack_merger_list.1" in show("qwen3vl", folder, draw((50, 50)), max_tokens=70)["error"]


@pytest.mark.parametrize(
    ("name", "renamings"),
    [
        ("gemma3", {"vision_tower.vision_model.": "model.vision_tower."}),
        ("gemma4-12b", {"embed_vision.": "embed_vision.multimodal_embedder.", "vision_embedder.": "embed_vision."}),
        ("qwen25vl", {"visual.": "model.visual."}),
    ],
)
def test_the_names_that_transformers_holds_give_the_same_bits(name, renamings, folders, tmp_path):
    file = write_folder(name, tmp_path) / "model.safetensors"
    weights = load_file(file)
    for old, new in renamings.items():
        weights = {key.replace(old, new): value for key, value in weights.items()}
    save_file(weights, file)
    assert chat_logits(name, file.parent).tobytes() == chat_logits(name, folders(name)).tobytes()
