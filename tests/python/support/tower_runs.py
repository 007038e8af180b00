"""The tiny models that see, run in cria."""

import json
import tempfile
from pathlib import Path

import jinja2
import numpy as np
from harness import tool
from tiny_configs import N_VOCAB
from tiny_sight import VARIANTS
from tiny_towers import CHAT_TEMPLATE, chat, draw

IMAGE = {"type": "image"}


def ask(name, model, messages, pictures, wanted=("logits",), runner=tool, **settings):
    """The answer of image_logits, with the floats that it wrote for each of `wanted`."""
    template = jinja2.Template(CHAT_TEMPLATE.replace("MARKER", VARIANTS[name].marker))
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{i}.png") for i in range(len(pictures))]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file, compress_level=0)
        outputs = {kind: Path(scratch, kind) for kind in wanted}
        prompt = template.render(messages=messages, add_generation_prompt=True)
        request = {"model": model, "prompt": prompt, "pictures": files} | outputs | settings
        answer = json.loads(runner("image_logits", stdin=json.dumps(request, default=str).encode()).stdout)
        return answer | {kind: np.fromfile(file, np.float32) for kind, file in outputs.items() if file.exists()}


def two_images(name):
    """The chat of tower_reference.py, and its pictures, which need no resizing."""
    return chat(IMAGE, IMAGE), [draw(size, seed) for seed, size in enumerate(VARIANTS[name].exact_sizes)]


def chat_logits(name, model, **settings):
    answer = ask(name, model, *two_images(name), **settings)
    assert not answer.get("error"), answer["error"]
    return answer["logits"].reshape(-1, N_VOCAB)


def show(name, model, picture, **settings):
    """The tokens, layouts and pixels for a chat that has only the picture."""
    return ask(name, model, [{"role": "user", "content": [IMAGE]}], [picture], wanted=["pixels"], **settings)
