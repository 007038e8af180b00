"""One forward pass of a model in cria, as arrays."""

import io

import numpy as np
from harness import cria, tool
from tiny_models import EMBEDDERS, RERANKERS, SECOND_SEGMENT, TOKENS

F32_CACHE = ("-ctk", "f32", "-ctv", "f32")
CPU_LEVELS = ("portable", "avx2", "avx-vnni", "avx512", "avx512-vnni")  # Each is a cap, so any can be asked for.


def logits(model, *flags, tokens=TOKENS, **options):
    done = cria("logits", "-m", model, "--tokens", ",".join(map(str, tokens)), "-o", "/dev/stdout", *flags, **options)
    return np.load(io.BytesIO(done.stdout))


def embedding(model, kind, tokens=TOKENS, second_segment=0, n_ubatch=512, n_threads=1, **options):
    """`kind` is "hidden", a row for each token, or "scores", one row."""
    done = tool("embed_ids", model, kind, second_segment, n_ubatch, n_threads, *tokens, **options)
    return np.frombuffer(done.stdout, np.float32).reshape(len(tokens) if kind == "hidden" else 1, -1)


def outputs(name, model, second_segment=SECOND_SEGMENT, n_ubatch=512, n_threads=1, **options):
    """The results of a tiny model that tiny_reference.compute gives, with an F32 cache."""
    if name not in EMBEDDERS and name not in RERANKERS:
        return {"logits": logits(model, "-ub", n_ubatch, "-t", n_threads, *F32_CACHE, **options)}
    kinds, segment = (("hidden", "scores"), second_segment) if name in RERANKERS else (("hidden",), 0)
    return {kind: embedding(model, kind, TOKENS, segment, n_ubatch, n_threads, **options) for kind in kinds}


def convert(model, path, mix):
    cria("convert", model, path, "--quant", mix)
    return path


def relative_error(got, want):
    """The largest difference as a share of the range; for a lone score, which has none, the difference itself."""
    assert got.shape == want.shape
    return np.abs(got - want).max() / (np.ptp(want) if len(want) > 1 else 1)


def log_softmax(rows):
    rows = rows.astype(np.float64) - rows.max(axis=1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))


def mean_kl(want, got):
    """Of two sets of logits."""
    p, q = log_softmax(want), log_softmax(got)
    return (np.exp(p) * (p - q)).sum(axis=1).mean()
