"""What transformers computes in float32. Run this file to record a sample of its results for the tiny models, so that
the default tests need no PyTorch:

    python tests/python/support/tiny_reference.py [VARIANT...]
"""

import json
import sys
import tempfile

import numpy as np
from harness import RECORDINGS
from tiny_models import EMBEDDERS, RERANKERS, SECOND_SEGMENT, TOKENS, VARIANTS, make_tokenizer, write_folder

TOWERS = ("visual.", "vision_", "multi_modal_projector.")  # Text never reaches them, so tiny models leave them out.


def recording(name):
    return RECORDINGS / "tiny" / f"{name}.npz"


def sample(rows):
    """Three numbers of every row, from columns that move along, and so from every part of the result."""
    row = np.arange(len(rows))[:, None]
    return rows[row, (3 * row + np.arange(3)) % rows.shape[1]]


def load(folder, towers=TOWERS):
    """Fails unless the folder holds exactly the weights that the model has, but for those of `towers`."""
    import torch
    import transformers

    torch.set_num_threads(1)
    config = json.loads((folder / "config.json").read_text())
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    if "quantization_config" in config:
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model, report = getattr(transformers, config["architectures"][0]).from_pretrained(folder, **options)
    leftovers = ("position_ids", ".attn.bias", "pooler.dense.weight", "pooler.dense.bias")  # Published files have them.
    unexpected = [key for key in report["unexpected_keys"] if not key.endswith(leftovers)]
    text = config.get("text_config", config)
    n_layers, n_ahead = text.get("num_hidden_layers", 0), text.get("num_nextn_predict_layers", 0)
    drafts = [f".layers.{n_layers + block}." for block in range(n_ahead)]  # Only a drafter runs them.
    unexpected = [key for key in unexpected if not any(block in key for block in drafts)]
    missing = [key for key in report["missing_keys"] if not any(tower in key for tower in towers)]
    assert not missing and not unexpected and not report["mismatched_keys"], report
    return model.float().eval().requires_grad_(False)


def run(folder, tokens, second_segment=None):
    """The model's output, with its hidden states."""
    import torch

    model, inputs = load(folder), {"input_ids": torch.tensor([tokens])}
    if second_segment and getattr(model.config, "type_vocab_size", 1) > 1:
        inputs["token_type_ids"] = (torch.arange(len(tokens)) >= second_segment).long()[None]
    return model(**inputs, output_hidden_states=True)


def compute(name, folder, tokens=TOKENS):
    """Of a tiny model: a generator's logits, an embedder's hidden states, or those of a reranker and its scores."""
    output = run(folder, tokens, SECOND_SEGMENT if name in RERANKERS else None)
    hidden = output.hidden_states[-1][0].numpy()
    if name in EMBEDDERS:
        return {"hidden": hidden}
    if name == "qwen3-reranker":
        answers = [make_tokenizer().token_to_id(answer) for answer in ("yes", "no")]
        return {"hidden": hidden, "scores": output.logits[:, -1, answers].softmax(-1).numpy()}
    if name in RERANKERS:
        return {"hidden": hidden, "scores": output.logits.numpy()}
    return {"logits": output.logits[0].numpy()}


def record(name, folder):
    results = compute(name, folder)
    if name == "phi3-longrope":
        results["short"] = compute(name, folder, TOKENS[:64])["logits"]
    np.savez(recording(name), **{kind: sample(rows) for kind, rows in results.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for variant in sys.argv[1:] or VARIANTS:
            record(variant, write_folder(variant, scratch))
