"""Published models against transformers in float32.

Run this file, with PYTHONPATH=tests/python/support, to record the likeliest tokens of SmolLM2 again, which let the
default tests do without PyTorch.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny_reference
from files import assert_refused
from forward import F32_CACHE, convert, embedding, log_softmax, logits, mean_kl, relative_error
from harness import RECORDINGS, SMOL, cria, download
from llama_cpp_peer import Peer
from serving import serve
from tokenizers import Tokenizer

GPL = Path("/usr/share/common-licenses/GPL-3")
RECORDED = RECORDINGS / "smollm2_reference.npz"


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


def test_outliers_do_not_spoil_a_quantised_model(smol, tmp_path):
    """With its outliers rounded like the rest, this is 4.6e-3, and with them set aside 1.8e-3."""
    model, tokens = convert(smol, tmp_path / "model.gguf", "Q8_0"), gpl_tokens(smol, 128)
    divergence = mean_kl(logits(model, "--quant", "F32", tokens=tokens), logits(model, tokens=tokens))
    assert 0 < divergence < 3e-3


def test_each_cache_type_is_closer_than_the_next(smol):
    tokens = gpl_tokens(smol, 128)
    exact = logits(smol, *F32_CACHE, tokens=tokens)
    caches = [(), *(("-ctk", name, "-ctv", name) for name in ("f16", "bf16", "q8_0", "q4_0"))]
    divergences = np.array([mean_kl(exact, logits(smol, *cache, tokens=tokens)) for cache in caches])
    assert divergences[0] > 0
    assert (divergences[:-1] < divergences[1:] / 2).all()
    assert divergences[-1] < 0.5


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


GRANITE, SMOLLM3 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"
RECENT = [GRANITE, "ibm-granite/granite-3.1-1b-a400m-instruct", SMOLLM3, "allenai/OLMo-2-0425-1B-Instruct"]
CHAT_FILES = ("*.json", "*.jinja", "model*.safetensors")


@pytest.fixture(scope="module", params=RECENT, ids=lambda repository: repository.split("/")[1])
def recent(request):
    """A folder, some tokens, and their logits in transformers. SmolLM3 takes 13 GB there."""
    folder = download(request.param, CHAT_FILES)
    tokens = gpl_tokens(folder, 192)
    return folder, tokens, tiny_reference.run(folder, tokens).logits[0].numpy()


@pytest.mark.full
def test_a_recent_model_at_its_own_precision(recent):
    folder, tokens, want = recent
    got = logits(folder, tokens=tokens)
    divergence = mean_kl(want, got)
    median = np.median([mean_kl(want_row[None], got_row[None]) for want_row, got_row in zip(want, got, strict=True)])
    print(f"mean KL divergence {divergence:.2e}, median {median:.2e}")
    # Where two experts all but tie, the cache's rounding chooses the other one, and such tokens make most of the mean.
    if json.loads((folder / "config.json").read_text()).get("num_local_experts"):
        divergence = mean_kl(want, logits(folder, *F32_CACHE, tokens=tokens))
        print(f"with an F32 cache {divergence:.2e}")
    assert divergence <= 2e-5 and median <= 2e-6


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_a_recent_model_quantised_is_as_close_as_in_llama_cpp(mix, recent, peer, tmp_path):
    folder, tokens, want = recent
    model = convert(folder, tmp_path / "model.gguf", mix)
    ours = mean_kl(want, logits(model, tokens=tokens))
    theirs = mean_kl(want, peer.forward(model, "logits", tokens, cache="f16"))
    model.unlink()
    print(f"{mix}: mean KL divergence {ours:.2e}, llama.cpp {theirs:.2e}")
    assert ours <= 1.15 * theirs


@pytest.mark.full
@pytest.mark.parametrize("repository", RECENT)
def test_a_recent_model_tokenises_as_its_tokenizer_does(repository):
    folder = download(repository, CHAT_FILES)
    text = "I'LL pay 1234567.89€ — naïve 羊驼 🦙\r\n\n\tif (x->y) {  return;  }   \n" + Path(__file__).read_text()
    assert json.loads(cria("tokenize", "-m", folder, stdin=text.encode()).stdout) == encode(folder, text).ids


@pytest.mark.full
@pytest.mark.parametrize("repository", [GRANITE, SMOLLM3])
def test_a_recent_model_calls_a_tool_and_reads_its_result(repository):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    weather = {"name": "get_weather", "description": "Gives the current weather in a city.", "parameters": city}
    messages = [{"role": "user", "content": "What is the weather in Lima now?"}]
    body = {"messages": messages, "tools": [{"type": "function", "function": weather}], "temperature": 0}
    body |= {"max_tokens": 60, "chat_template_kwargs": {"enable_thinking": False}}
    with serve("-m", download(repository, CHAT_FILES), "--quant", "Q8_0", "-c", 2048) as server:
        asked = server.json("/v1/chat/completions", body)["choices"][0]["message"]
        [call] = asked["tool_calls"]
        assert call["function"]["name"] == "get_weather"
        assert json.loads(call["function"]["arguments"]) == {"city": "Lima"}
        messages += [asked, {"role": "tool", "tool_call_id": call["id"], "content": '{"celsius": 17}'}]
        assert "17" in server.json("/v1/chat/completions", body)["choices"][0]["message"]["content"]


MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
GENERATORS = [SMOL, "openai-community/gpt2"]
OTHER_ENCODERS = ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]


def results(repository, model, tokens):
    if repository in GENERATORS:
        return logits(model, "-t", 1, *F32_CACHE, tokens=tokens)
    return embedding(model, "hidden", tokens)


@pytest.mark.full
@pytest.mark.parametrize("repository", [*GENERATORS, MINILM, RERANKER, *OTHER_ENCODERS])
def test_a_real_model_matches_transformers_from_its_folder_and_its_gguf(repository, tmp_path):
    folder = download(repository)
    tokens, converted = gpl_tokens(folder, 150), convert(folder, tmp_path / "model.gguf", "F32")
    output, got = tiny_reference.run(folder, tokens), results(repository, folder, tokens)
    error = relative_error(got, (output.logits if repository in GENERATORS else output.hidden_states[-1])[0].numpy())
    print(repository, error)
    assert error < 1e-4
    assert results(repository, converted, tokens).tobytes() == got.tobytes()
    converted.unlink()


@pytest.mark.full
@pytest.mark.parametrize("repository", [*GENERATORS, MINILM, RERANKER])
def test_a_real_model_passes_to_and_from_llama_cpp(repository, peer, tmp_path):
    folder = download(repository)
    tokens = gpl_tokens(folder, 150)
    ours, theirs = convert(folder, tmp_path / "ours.gguf", "F32"), tmp_path / "theirs.gguf"
    peer.convert({folder: theirs})
    want = results(repository, ours, tokens)
    if repository == RERANKER:
        assert_refused(cria("embed", "-m", theirs, "--query", "a", "-p", "b", check=False), "pooler")
    else:
        assert results(repository, theirs, tokens).tobytes() == want.tobytes()
    error = relative_error(peer.forward(ours, "logits" if repository in GENERATORS else "hidden", tokens), want)
    print(repository, "in llama.cpp", error)
    assert error < (1e-4 if repository == SMOL else 1e-2)  # Its GELU is a table of halves.
    ours.unlink()
    theirs.unlink()


DOCUMENTS = ["Berlin has 3.5 million inhabitants.", "A cria is a young llama, or a vicuña's [CALF]."]


def embed_documents(folder, *flags):
    return np.array(json.loads(cria("embed", "-m", folder, "-p", "\n".join(DOCUMENTS), *flags, *F32_CACHE).stdout))


def encode(folder, *texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer.encode(*texts)


@pytest.mark.full
def test_a_real_embedder_turns_texts_into_unit_means():
    folder = download(MINILM)
    for document, got in zip(DOCUMENTS, embed_documents(folder), strict=True):
        mean = tiny_reference.run(folder, encode(folder, document).ids).hidden_states[-1][0].numpy().mean(axis=0)
        assert relative_error(got, mean / np.linalg.norm(mean)) < 1e-4


@pytest.mark.full
def test_a_real_reranker_scores_pairs_of_texts():
    folder, query = download(RERANKER), "How many people live in Berlin?"
    for document, got in zip(DOCUMENTS, embed_documents(folder, "--query", query), strict=True):
        pair = encode(folder, query, document)
        assert (
            relative_error(got, tiny_reference.run(folder, pair.ids, pair.type_ids.index(1)).logits[0].numpy()) < 1e-4
        )


def record(n_likeliest=8):
    folder = download(SMOL)
    logprobs = log_softmax(tiny_reference.run(folder, gpl_tokens(folder)).logits[0].numpy())
    ids = np.argsort(-logprobs, axis=1)[:, :n_likeliest]
    np.savez(RECORDED, ids=ids.astype(np.uint16), logprobs=np.take_along_axis(logprobs, ids, 1).astype(np.float32))


if __name__ == "__main__":
    record()
