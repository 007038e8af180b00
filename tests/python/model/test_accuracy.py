"""Rounding the activations costs no more accuracy than it does in llama.cpp, on the same file."""

import json
from pathlib import Path

import numpy as np
import pytest
from forward import convert, logits
from harness import SMOL, cria, download
from llama_cpp_peer import Peer

pytestmark = pytest.mark.full
N_PASSAGES, PASSAGE_LEN = 16, 512
LICENCES = ("GPL-3", "Apache-2.0", "GFDL-1.3")
GPT2 = "openai-community/gpt2"  # Its width, unlike SmolLM2-135M's, suits the K types.


def log_softmax(rows):
    """In float32, which is precise enough here and twice as quick."""
    rows = rows - rows.max(axis=1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("repository", "mixes"), [(SMOL, ["Q8_0", "Q4_0", "Q4_K_M"]), (GPT2, ["Q8_0", "Q6_K", "Q4_K_M", "IQ4_XS"])]
)
def test_divergence_from_float32(llama_cpp, tmp_path, repository, mixes):
    peer, exact = Peer(llama_cpp, tmp_path), convert(download(repository), tmp_path / "F32.gguf", "F32")
    files = {mix: peer.quantise(exact, tmp_path / f"{mix}.gguf", mix) for mix in mixes}
    text = b" ".join(b"".join((Path("/usr/share/common-licenses") / name).read_bytes() for name in LICENCES).split())
    ids = json.loads(cria("tokenize", "-m", exact, stdin=text).stdout)
    divergences = {mix: np.zeros(2) for mix in mixes}
    for passage in np.reshape(ids[: N_PASSAGES * PASSAGE_LEN], (N_PASSAGES, PASSAGE_LEN)):
        want = log_softmax(logits(exact, "-ctk", "f32", "-ctv", "f32", tokens=passage))
        weights = np.exp(want) / (N_PASSAGES * PASSAGE_LEN)
        for mix, file in files.items():
            both = logits(file, tokens=passage), peer.forward(file, "logits", passage, cache="f16")
            divergences[mix] += [(weights * (want - log_softmax(got))).sum() for got in both]
    for mix, (ours, theirs) in divergences.items():
        print(f"{repository} {mix}: {ours:.5f} against {theirs:.5f}, ratio {ours / theirs:.3f}")
    assert all(ours <= 1.05 * theirs for ours, theirs in divergences.values())
