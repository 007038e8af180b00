"""What transformers makes of images in the tiny models that see. Run this file to record a sample of its results, so
that the default tests need no PyTorch:

    python tests/python/support/tower_reference.py [VARIANT...]
"""

import sys
import tempfile
import zlib

import numpy as np
import tiny_reference
from harness import RECORDINGS
from tiny_towers import VARIANTS, VARIED_SIZES, chat, draw, write_folder


def recording(name):
    return RECORDINGS / "towers" / f"{name}.npz"


def sample_pixels(pixels):
    """Some from all over a picture, its corners included."""
    flat = pixels.reshape(-1, 3)
    return flat[np.linspace(0, len(flat) - 1, 48).astype(int)]


def digest(ids):
    return zlib.crc32(np.asarray(ids, "<u4").tobytes())


def process(processor, messages):
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "add_generation_prompt": True}
    return processor.apply_chat_template(messages, **options)


def image_part(picture):
    return {"type": "image", "image": picture}


def resize(processor, picture):
    """The ids of a chat that has only the picture, and the pixels that the processor goes on to normalise."""
    images, seen = processor.image_processor, []
    normalise = type(images).rescale_and_normalize
    images.rescale_and_normalize = lambda pixels, *rest: seen.append(pixels) or normalise(images, pixels, *rest)
    ids = process(processor, [{"role": "user", "content": [image_part(picture)]}])["input_ids"][0].tolist()
    return ids, seen[0].reshape(seen[0].shape[-3:]).permute(1, 2, 0).numpy()


def load_processor(folder):
    import transformers

    return transformers.AutoProcessor.from_pretrained(folder)


def run_chat(name, folder):
    """The ids and the logits of the chat with two images, as generate would compute them."""
    pictures = [draw(size, seed) for seed, size in enumerate(VARIANTS[name].exact_sizes)]
    inputs = dict(process(load_processor(folder), chat(*map(image_part, pictures))))
    model = tiny_reference.load(folder, towers=())
    if name == "gemma4-12b":  # Its forward alone opens the global layers within an image too.
        ids, kinds = inputs["input_ids"], inputs["mm_token_type_ids"]
        rows = model.get_input_embeddings()(ids)
        inputs["attention_mask"] = model.create_masks_for_generate(model.config, rows, None, None, None, kinds)
    return inputs["input_ids"][0].numpy(), model(**inputs).logits[0].numpy()


def record(name, folder):
    ids, logits = run_chat(name, folder)
    processor = load_processor(folder)
    resized = [resize(processor, draw(size)) for size in VARIED_SIZES]
    np.savez_compressed(
        recording(name),
        ids=ids.astype(np.uint16),
        logits=tiny_reference.sample(logits),
        digests=np.array([digest(ids) for ids, _ in resized], np.uint32),
        sizes=np.array([pixels.shape[1::-1] for _, pixels in resized], np.uint16),
        pixels=np.array([sample_pixels(pixels) for _, pixels in resized], np.uint8),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for variant in sys.argv[1:] or VARIANTS:
            record(variant, write_folder(variant, scratch))
