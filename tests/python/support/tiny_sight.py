"""Tiny models and pictures for the engine's tests. SmolVLM joins the others here, since only it has several tiles."""

import numpy as np
import tiny_towers
from safetensors.numpy import load_file, save_file
from tiny_drafters import N_TARGET_LAYERS
from tiny_sparse import nested
from tiny_towers import D_TEXT, FIRST_MARKER, HALVES, SCALING, SIZES, D, Variant, draw


def add_smolvlm(w, c):
    tiny_towers.add_text(w, c["text_config"], "model.text_model.")
    tiny_towers.add_siglip(w, c["vision_config"], "model.vision_model")
    w.linear("model.connector.modality_projection.proj", D_TEXT, c["scale_factor"] ** 2 * D)


def smolvlm():
    text = tiny_towers.text_config("llama", num_hidden_layers=N_TARGET_LAYERS)  # So that the tiny drafters fit it.
    tower = SIZES | {"image_size": 72, "patch_size": 8}
    own = {"vision_config": tower, "scale_factor": 3, "image_token_id": FIRST_MARKER, "tie_word_embeddings": True}
    config = nested("idefics3", "Idefics3ForConditionalGeneration", text, **own)
    files = {"preprocessor_config.json": SCALING | HALVES | {"resample": 1, "size": {"longest_edge": 144}}}
    tokens = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    return Variant(config, add_smolvlm, files, tokens, "<image>", [(144, 72), (72, 144)], (8, 3, 0))


VARIANTS = tiny_towers.VARIANTS | {"smolvlm": smolvlm()}


def write_folder(name, parent):
    return tiny_towers.write_variant(VARIANTS[name], parent / name)


def in_halves(folder):
    file = folder / "model.safetensors"
    save_file({name: tensor.astype(np.float16) for name, tensor in load_file(file).items()}, file)
    return folder


def write_pictures(folder):
    """For TEST_PICTURES: two pairs of twins. The first two differ in one bit of one pixel."""
    pictures = [draw((100, 70)), draw((100, 70)), draw((333, 251), 1), draw((333, 251), 2)]
    red, green, blue = pictures[1].getpixel((50, 30))
    pictures[1].putpixel((50, 30), (red, green ^ 128, blue))
    paths = [folder / f"{i}.png" for i in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path, compress_level=0)
    return paths
