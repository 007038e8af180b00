"""Published models against transformers in float32.

Run this file to record the likeliest tokens of SmolLM2 again, which let the default tests do without PyTorch.
"""

from pathlib import Path

import numpy as np
import pytest
import tiny_reference
from forward import F32_CACHE, convert, embedding, log_softmax, logits, mean_kl, relative_error
from harness import SMOL, download
from llama_cpp_peer import Peer
from tokenizers import Tokenizer

GPL = Path("/usr/share/common-licenses/GPL-3")
RECORDED = Path(__file__).with_name("smollm2_reference.npz")


def gpl_tokens(folder, count=512):
    if not GPL.exists():
        pytest.skip(f"{GPL} is absent")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer.encode(GPL.read_text(), add_special_tokens=False).ids[:count]


def with_the_rest(logprobs):
    """One more column, for all the other tokens together."""
    return np.c_[logprobs, np.log(np.maximum(1 - np.exp(logprobs).sum(axis=1), 1e-7))]


def test_smollm2_matches_the_recorded_probabilities(smol):
    recorded = np.load(RECORDED)
    got = np.take_along_axis(log_softmax(logits(smol, tokens=gpl_tokens(smol))), recorded["ids"].astype(int), axis=1)
    assert mean_kl(with_the_rest(recorded["logprobs"].astype(float)), with_the_rest(got)) <= 2e-5


@pytest.fixture(scope="module")
def peer(llama_cpp, tmp_path_factory):
    return Peer(llama_cpp, tmp_path_factory.mktemp("peer"))


@pytest.fixture(scope="module")
def smol_logits(smol):
    return tiny_reference.run(smol, gpl_tokens(smol)).logits[0].numpy()


@pytest.fixture(scope="module")
def smol_gguf(smol, peer):
    path = peer.scratch / "smol.gguf"
    peer.convert({smol: path})
    yield path
    path.unlink()


@pytest.mark.full
def test_smollm2_at_its_own_precision(smol, smol_logits):
    divergence = mean_kl(smol_logits, logits(smol, tokens=gpl_tokens(smol)))
    print(f"mean KL divergence {divergence:.2e}")
    assert divergence <= 2e-5


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_smollm2_quantised_is_as_close_as_in_llama_cpp(mix, smol, smol_logits, smol_gguf, peer):
    model, tokens = peer.quantise(smol_gguf, peer.scratch / "quantised.gguf", mix), gpl_tokens(smol)
    ours = mean_kl(smol_logits, logits(model, tokens=tokens))
    theirs = mean_kl(smol_logits, peer.forward(model, "logits", tokens, cache="f16"))
    print(f"{mix}: mean KL divergence {ours:.2e}, llama.cpp {theirs:.2e}")
    assert ours <= 1.15 * theirs


def results(kind, model, tokens, second_segment=0):
    if kind == "logits":
        return logits(model, *F32_CACHE, tokens=tokens)
    return embedding(model, kind, tokens, second_segment)


def expected(kind, folder, tokens, second_segment=0):
    output = tiny_reference.run(folder, tokens, second_segment)
    return (
        (output.hidden_states[-1] if kind == "hidden" else output.logits)
        .numpy()
        .reshape(len(tokens) if kind != "scores" else 1, -1)
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("repository", "kind"),
    [
        (SMOL, "logits"),
        ("openai-community/gpt2", "logits"),
        ("sentence-transformers/all-MiniLM-L6-v2", "hidden"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "hidden"),
    ],
)
def test_a_real_model_matches_from_its_folder_and_from_both_converters(repository, kind, peer, tmp_path):
    folder = download(repository)
    tokens = gpl_tokens(folder, 150)
    ours, theirs = convert(folder, tmp_path / "ours.gguf", "F32"), tmp_path / "theirs.gguf"
    peer.convert({folder: theirs})
    want, got = expected(kind, folder, tokens), results(kind, folder, tokens)
    in_llama_cpp = peer.forward(ours, kind, tokens)
    print(repository, relative_error(got, want), "llama.cpp", relative_error(in_llama_cpp, want))
    assert relative_error(got, want) < 1e-4
    assert results(kind, ours, tokens).tobytes() == results(kind, theirs, tokens).tobytes() == got.tobytes()
    assert relative_error(in_llama_cpp, want) < (1e-4 if repository == SMOL else 1e-2)  # Its GELU is a table of halves.
    ours.unlink()
    theirs.unlink()


@pytest.mark.full
@pytest.mark.parametrize("document", ["Berlin has 3.5 million inhabitants.", "A cria is a young llama."])
def test_a_real_reranker_scores_a_pair(document):
    folder = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    pair = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("How many people live in Berlin?", document)
    inputs = (pair.ids, pair.type_ids.index(1))
    got, want = results("scores", folder, *inputs), expected("scores", folder, *inputs)
    print(got, want)
    assert relative_error(got, want) < 1e-4


def record(n_likeliest=8):
    folder = download(SMOL)
    logprobs = log_softmax(tiny_reference.run(folder, gpl_tokens(folder)).logits[0].numpy())
    ids = np.argsort(-logprobs, axis=1)[:, :n_likeliest]
    np.savez(RECORDED, ids=ids.astype(np.uint16), logprobs=np.take_along_axis(logprobs, ids, 1).astype(np.float32))


if __name__ == "__main__":
    record()
