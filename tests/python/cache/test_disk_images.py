"""The cache on disk with images: their rows are read back only for the same pixels, tower and adapters."""

import json
import shutil

import pytest
from forward import convert
from harness import tool
from pictures import image_part, saved
from safetensors.numpy import load_file, save_file
from serving import serve
from tiny_adapters import write_adapter
from tiny_sight import VARIANTS, write_folder, write_pictures
from tiny_towers import draw

PICTURE = draw((100, 70))


def describe(model, folder, *flags, picture=PICTURE):
    """In a new server. Gives the reply, and how many of the prompt's tokens were evaluated and how many not."""
    content = [image_part(saved(picture)), {"type": "text", "text": "What is it? " * 7}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 4, "temperature": 0, "logprobs": True}
    with serve("-m", model, "-t", 1, "--cache-dir", folder, *flags) as server:
        reply = server.json("/v1/chat/completions", body)
    return reply["choices"], reply["timings"]["prompt_n"], reply["timings"]["cache_n"]


def test_an_image_resumes_only_with_the_same_pixels_size_and_adapters(tmp_path):
    model, folder = write_folder("qwen3vl", tmp_path), tmp_path / "cache"
    reply, n_tokens, _ = describe(model, folder)
    assert describe(shutil.copytree(model, tmp_path / "moved"), folder) == (reply, 1, n_tokens - 1)
    assert describe(model, folder, picture=draw((100, 70), 1))[1:] == (n_tokens, 0)
    assert describe(model, folder, "--image-max-tokens", 4)[2] == 0
    adapter = write_adapter(tmp_path / "adapter", model, r"language_model.*q_proj")
    adapted = describe(model, folder, "--lora", adapter)
    assert adapted[0] != reply and adapted[2] == 0
    assert describe(model, folder, "--lora", adapter) == (adapted[0], 1, n_tokens - 1)


def test_projectors_that_differ_in_one_number_or_one_setting_share_nothing(tmp_path):
    source, folder = write_folder("qwen3vl", tmp_path), tmp_path / "cache"
    model = convert(source, tmp_path / "model.gguf", "F32")
    first = tmp_path / "mmproj-model.gguf"
    reply, n_tokens, _ = describe(model, folder, "--mmproj", first)
    assert describe(model, folder, "--mmproj", shutil.copy(first, tmp_path / "copy.gguf")) == (reply, 1, n_tokens - 1)

    weights = load_file(source / "model.safetensors")
    weights["model.visual.blocks.0.attn.proj.weight"][1, 1] += 0.5
    save_file(weights, source / "model.safetensors")
    convert(source, tmp_path / "tuned.gguf", "F32")
    assert describe(model, folder, "--mmproj", tmp_path / "mmproj-tuned.gguf")[2] == 0

    describe(source, folder)
    settings = source / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": [0.4] * 3}))
    assert describe(source, folder)[2] == 0


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_requests_with_images_and_adapters_get_the_bits_they_get_alone(name, tmp_path):
    """In gemma4-26b images are spans under a window, and a page may end within one."""
    model = write_folder(name, tmp_path)
    adapters = [write_adapter(tmp_path / str(seed), model, r"^(?!.*vis).*\.o_proj", seed=seed) for seed in range(2)]
    lists = {"TEST_PICTURES": write_pictures(tmp_path), "TEST_ADAPTERS": adapters, "TEST_CACHE_DIR": [tmp_path / "kv"]}
    env = {variable: ",".join(map(str, paths)) for variable, paths in lists.items()}
    assert json.loads(tool("request_mixes", model, 2, env=env).stdout.splitlines()[-1])["resumed"] > 0
