"""Published embedders, from text to vector, against transformers."""

import json

import numpy as np
import pytest
import tiny_reference
from forward import F32_CACHE, convert, embedding, relative_error
from harness import cria, download
from llama_cpp_peer import Peer
from safetensors.numpy import load_file
from tokenizers import Tokenizer

pytestmark = pytest.mark.full

GRANITE = "ibm-granite/granite-embedding-small-english-r2"
DISTILUSE = "sentence-transformers/distiluse-base-multilingual-cased-v2"
# Longer than both sides of ModernBERT's window together.
TEXT = " ".join(f"Cria {n} was born in Perú, and weighs {n * 1.25} kg." for n in range(11))


def tokens_of(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer.encode(TEXT).ids


def hidden_states(folder):
    return tiny_reference.run(folder, tokens_of(folder)).hidden_states[-1][0].numpy()


def embed(model):
    return np.array(json.loads(cria("embed", "-m", model, "-p", TEXT, "-t", 1, *F32_CACHE).stdout)[0])


def assert_close(got, want):
    print(relative_error(got, want))
    assert relative_error(got, want) < 1e-4


def test_a_dense_module_follows_the_mean():
    folder = download(DISTILUSE, ("*.json", "model.safetensors", "2_Dense/model.safetensors"))
    dense = load_file(folder / "2_Dense" / "model.safetensors")
    want = np.tanh(dense["linear.weight"] @ hidden_states(folder).mean(axis=0) + dense["linear.bias"])
    assert_close(embed(folder), want / np.linalg.norm(want))


def test_modernbert_as_it_was_pretrained():
    """Against float64, since at one token transformers' own float32 is 1.6e-4 from that."""
    import torch

    folder = download("answerdotai/ModernBERT-base")
    tokens = tokens_of(folder)
    want = tiny_reference.load(folder).model.double()(torch.tensor([tokens])).last_hidden_state[0].numpy()
    assert len(tokens) > 150
    assert_close(embedding(folder, "hidden", tokens), want)


def test_an_embedder_made_from_modernbert():
    folder = download(GRANITE)
    first = hidden_states(folder)[0]
    assert_close(embed(folder), first / np.linalg.norm(first))


def test_an_embedder_made_from_modernbert_passes_to_and_from_llama_cpp(llama_cpp, tmp_path):
    peer, folder = Peer(llama_cpp, tmp_path), download(GRANITE)
    ours, theirs = convert(folder, tmp_path / "ours.gguf", "F32"), tmp_path / "theirs.gguf"
    peer.convert({folder: theirs})
    assert embed(theirs).tobytes() == embed(ours).tobytes() == embed(folder).tobytes()
    error = relative_error(
        peer.forward(ours, "hidden", tokens_of(folder)), embedding(ours, "hidden", tokens_of(folder))
    )
    print("in llama.cpp", error)
    assert error < 1e-2  # Its GELU is approximate, and a table of halves.
    ours.unlink()
    theirs.unlink()
