"""SmolVLM's real weights, against its processor and transformers in F32."""

import json
import sys

import numpy as np
import pytest
from forward import mean_kl
from harness import download, run, tool
from pictures import sign
from PIL import Image, ImageDraw

pytestmark = pytest.mark.full

QUESTION = "What is in this picture?"
PROMPT = f"<|im_start|>User:<image>{QUESTION}<end_of_utterance>\nAssistant:"
TILE, PATCH, CELL, N_GENERATED = 512, 16, 4, 12

# A tile takes a core about two seconds in each of the two, so the logits of most are compared with the longer side at
# one or two tiles. Token ids and pixels are compared at the full four.
ONE_TILE = [(1, 1), (17, 5), (64, 64), (100, 333), (320, 240), (511, 513), (512, 512), (640, 488), (451, 1003)]
ONE_TILE += [(1024, 768), (1366, 768), (1080, 2400), (2048, 2048), (4032, 3024)]
EDGES = dict.fromkeys(ONE_TILE, 1) | dict.fromkeys([(480, 240), (300, 900), (2560, 1080), (777, 2001)], 2)
EDGES |= {(1920, 1080): 2, (1500, 97): 4}


@pytest.fixture(scope="module")
def smolvlm():
    return download("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="module")
def processor(smolvlm):
    return pytest.importorskip("transformers").AutoProcessor.from_pretrained(smolvlm)


@pytest.fixture(scope="module")
def processor_in_pillow(smolvlm):
    return pytest.importorskip("transformers").AutoProcessor.from_pretrained(smolvlm, backend="pil")


def scene(width, height):
    """A soft background, shapes with hard edges, and a word."""
    random = np.random.RandomState(width + height)
    image = Image.fromarray(random.randint(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    draw = ImageDraw.Draw(image)
    for shape in (draw.ellipse, draw.rectangle) * 3:
        corners = np.sort(random.rand(2, 2) * (width, height), axis=0)
        shape(corners.ravel().tolist(), fill=tuple(random.randint(0, 256, 3).tolist()))
    if min(width, height) >= 96:
        image.paste(sign(random.choice(["STOP", "EXIT", "OPEN"]), width // 2, height // 3), (width // 4, height // 3))
    return image


def process(processor, picture, **options):
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    assert text == PROMPT
    return processor(text=text, images=[picture], return_tensors="pt", **options)


def ask(model, picture, folder, **settings):
    picture.save(folder / "picture.png", compress_level=1)
    request = {"model": model, "prompt": PROMPT, "pictures": [folder / "picture.png"], "cache_type": "i16"} | settings
    answer = json.loads(tool("image_logits", stdin=json.dumps(request, default=str).encode()).stdout)
    assert answer["status"] == 0, answer["error"]
    return answer


def as_rows(tiles):
    side = TILE // PATCH // CELL
    return tiles.reshape(-1, 3, side, CELL, PATCH, side, CELL, PATCH).transpose(0, 2, 5, 3, 6, 1, 4, 7).ravel()


@pytest.fixture
def width_first(monkeypatch):
    """Pillow 13 resizes the height first for some upright pictures. torchvision and cria never do."""
    resize = Image.Image.resize

    def in_two_passes(image, size, *arguments, **options):
        return resize(resize(image, (size[0], image.height), *arguments, **options), size, *arguments, **options)

    monkeypatch.setattr(Image.Image, "resize", in_two_passes)


@pytest.mark.usefixtures("width_first")
@pytest.mark.parametrize("size", EDGES, ids=str)
def test_token_ids_and_pixels_are_the_processors(size, smolvlm, processor, processor_in_pillow, tmp_path):
    """The processor's own two back ends differ, by more than 2/255 in a rare value after its three resizings."""
    answer = ask(smolvlm, scene(*size), tmp_path, pixels=tmp_path / "pixels")
    pixels = np.fromfile(tmp_path / "pixels", np.float32)

    def errors_beside(reference):
        expected = process(reference, scene(*size))
        assert answer["tokens"] == expected["input_ids"][0].tolist()
        return np.rint(np.abs(pixels - as_rows(expected["pixel_values"].numpy())) * 255 / 2)

    assert errors_beside(processor_in_pillow).max() == 0
    errors = errors_beside(processor)
    assert errors.max() <= 3 and np.count_nonzero(errors > 2) <= 1


def divergences(folder, processor, edges, scratch):
    """For each picture, the mean over the prompt's last tokens and a reply."""
    import torch
    import transformers

    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    for size, n_tiles in edges.items():
        inputs = process(processor, scene(*size), size={"longest_edge": n_tiles * TILE})
        ids = inputs["input_ids"][0].tolist()
        wanted = {"logits": scratch / "logits", "logits_from": -8, "n_generated": N_GENERATED}
        answer = ask(folder, scene(*size), scratch, max_tokens=ids.count(processor.image_token_id), **wanted)
        assert answer["tokens"] == ids
        ours = torch.from_numpy(np.fromfile(scratch / "logits", np.float32)).reshape(7 + len(answer["generated"]), -1)
        with torch.no_grad():
            text = torch.tensor([ids + answer["generated"][:-1]])
            theirs = model(text, pixel_values=inputs["pixel_values"], logits_to_keep=len(ours)).logits[0]
        p, q = theirs.double().log_softmax(-1), ours.double().log_softmax(-1)
        yield (p.exp() * (p - q)).sum(-1).mean().item()


def test_the_mean_divergence_over_twenty_pictures(smolvlm, processor, tmp_path):
    found = list(divergences(smolvlm, processor, EDGES, tmp_path))
    print(f"mean {np.mean(found):.1e}, largest {max(found):.1e}")
    assert len(found) == 20 and np.mean(found) < 1e-3


def test_smolvlm2(processor, tmp_path):
    """It has the same tokens and tiles. Its own processor would need one more package, for videos."""
    folder = download("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    (found,) = divergences(folder, processor, {(640, 488): 1}, tmp_path)
    print(f"{found:.1e}")
    assert found < 1e-3


def test_llama_cpps_files_agree_with_the_folder(smolvlm, llama_cpp, tmp_path):
    converter = (sys.executable, llama_cpp / "convert_hf_to_gguf.py", smolvlm, "--outtype", "f16", "--outfile")
    run(*converter, tmp_path / "model.gguf")
    run(*converter, tmp_path / "mmproj.gguf", "--mmproj")

    def last_logits(model, **settings):
        ask(model, sign("LLAMA"), tmp_path, logits=tmp_path / "logits", max_tokens=64, logits_from=-8, **settings)
        return np.fromfile(tmp_path / "logits", np.float32).reshape(8, -1)

    theirs = last_logits(tmp_path / "model.gguf", projector=tmp_path / "mmproj.gguf")
    assert mean_kl(last_logits(smolvlm), theirs) < 1e-4
