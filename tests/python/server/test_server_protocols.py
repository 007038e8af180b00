"""What other servers' clients send or expect: keep-alives, cutting texts short, infill, and routes that describe."""

import contextlib
import json

import openai
import pytest
import tiny_models
from harness import download
from serving import serve

SENTENCE = "the cat sat on the mat . "  # Each word is one token of MiniLM's.
LONG = "dog " + SENTENCE * 100 + "bird"
ONE = {"documents": ["a dog"]}


def words(text, first, last):
    return " ".join(text.split()[first:last])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 17)
    with serve("-m", folder, "-t", 1, "-ub", 64, "--alias", "lab/tiny") as running:
        yield running


@pytest.fixture(scope="module")
def embedder():
    with serve("-m", download("sentence-transformers/all-MiniLM-L6-v2"), "-t", 1, "-c", 128) as running:
        yield running


@pytest.fixture(scope="module")
def reranker():
    with serve("-m", download("cross-encoder/ms-marco-MiniLM-L6-v2"), "-t", 1, "-c", 128) as running:
        yield running


def test_a_keep_alive_ends_no_event(server):
    request = {"prompt": [5 + i % 251 for i in range(130_000)], "stream": True, "sse_ping_interval": 1}
    with contextlib.closing(server.send("/v1/completions", request)) as slow:
        assert slow.getresponse().read(4) == b":\n:\n"


def test_a_model_is_found_by_its_id(server):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", _strict_response_validation=True)
    assert client.models.retrieve("lab/tiny") == client.models.list().data[0]
    assert server.json("/v1/models/lab/tiny")["id"] == "lab/tiny"
    assert "lab/tiny" in server.json("/v1/models/other", status=404)["error"]["message"]


def test_a_harness_can_borrow_the_tokenizer(server):
    info, props = server.json("/tokenizer_info"), server.json("/props")
    assert (info["eos_token"], info["chat_template"]) == (props["eos_token"], props["chat_template"])
    text = "Hi" + info["eos_token"]
    tokens = server.json("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
    assert tokens == server.json("/tokenize", {"content": text})["tokens"]
    assert server.json("/detokenize", {"tokens": tokens})["prompt"] == text


def test_a_suffix_makes_a_completion_an_infill(server, tmp_path):
    request = {"prompt": ["def add(", "x" * 999], "suffix": "):", "max_tokens": 3, "seed": 1, "logprobs": 0}
    assert "fill-in-the-middle" in server.json("/v1/completions", request, status=501)["error"]["message"]
    folder = tiny_models.write_folder("llama", tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    first = max(*tokenizer["model"]["vocab"].values(), *(token["id"] for token in added)) + 1
    for i, name in enumerate(["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]):
        added.append(added[0] | {"id": first + i, "content": name})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with serve("-m", folder, "-t", 1, "--temp", 0) as coder:
        choices = coder.json("/v1/completions", request)["choices"]
        for prefix, choice in zip(request["prompt"], choices, strict=True):
            infill = coder.json(
                "/infill", {"input_prefix": prefix, "input_suffix": "):", "n_predict": 3, "logprobs": 0}
            )
            assert choice["logprobs"]["content"] == infill["completion_probabilities"]
    assert choices[1]["truncated"]


def n_ctx(server):
    return server.json("/tokenizer_info")["model_max_length"]


@pytest.mark.parametrize(
    ("fields", "n_tokens", "keeps_end"),
    [
        ({"truncate": True}, None, False),
        ({"truncate": "END"}, None, False),
        ({"truncate": "START"}, None, True),
        ({"truncate": True, "truncation_direction": "Left"}, None, True),
        ({"truncate_prompt_tokens": -1}, None, False),
        ({"truncate_prompt_tokens": 9}, 9, False),
    ],
)
def test_an_embedding_is_cut_inside_its_special_tokens(embedder, fields, n_tokens, keeps_end):
    n_words = (n_tokens or n_ctx(embedder)) - 2
    kept = words(LONG, -n_words, None) if keeps_end else words(LONG, 0, n_words)
    cut = embedder.json("/v1/embeddings", {"input": [{"text": "a dog"}, LONG]} | fields)
    assert cut == embedder.json("/v1/embeddings", {"input": ["a dog", kept]})


@pytest.mark.parametrize("fields", [{}, {"truncate": False}, {"truncate": "NONE"}])
def test_the_text_that_is_too_long_is_named(embedder, reranker, fields):
    error = embedder.json("/v1/embeddings", {"input": ["a", "b", LONG]} | fields, status=400)["error"]
    assert error["message"].startswith("input[2]") and error["code"] == "context_length_exceeded"
    error = reranker.json("/v2/rerank", {"query": "a", "documents": ["b", LONG, "c"]} | fields, status=400)["error"]
    assert error["message"].startswith("documents[1]")
    assert reranker.json("/v2/rerank", ONE | {"query": LONG} | fields, status=400)["error"]["message"][:6] == "query:"


def test_a_pair_is_cut_in_its_longer_text(reranker):
    def ranked(query, document, **fields):
        return reranker.json("/v2/rerank", {"query": query, "documents": ["a dog", document]} | fields)

    room = n_ctx(reranker) - 3
    assert ranked("cat", LONG, max_tokens_per_doc=20) == ranked("cat", words(LONG, 0, 20))
    assert ranked("cat", LONG, max_tokens_per_doc=4096) == ranked("cat", words(LONG, 0, room - 1))
    assert ranked(LONG, "a cat", truncate=True) == ranked(words(LONG, 0, room - 2), "a cat")
    both = reranker.json("/rerank", {"query": LONG, "texts": [LONG], "truncate_prompt_tokens": 23})
    assert both == reranker.json("/rerank", {"query": words(LONG, 0, 10), "texts": [words(LONG, 0, 10)]})


def test_documents_are_returned_whole_when_asked_for(reranker):
    texts = ["Interest rates rose.", LONG]
    request = {"query": "Where did the cat sit?", "documents": [{"text": text} for text in texts], "truncate": True}
    results = reranker.json("/v1/rerank", request | {"return_documents": True})["results"]
    assert [(result["index"], result["document"]["text"]) for result in results] == [(1, LONG), (0, texts[0])]
    assert "document" not in reranker.json("/v1/rerank", request)["results"][0]


def test_a_lone_text_may_be_wrapped_too(embedder, reranker):
    for server, path, key, rest in [(embedder, "embeddings", "input", {}), (reranker, "rerank", "query", ONE)]:
        plain, wrapped = (server.json(f"/v1/{path}", rest | {key: text}) for text in ("a cat", {"text": "a cat"}))
        assert plain == wrapped


@pytest.mark.parametrize("item", [{"title": "b"}, {"text": "b", "image": "c"}, None, ["b", 1 << 30]])
def test_an_item_that_is_no_text_is_named(embedder, reranker, item):
    error = embedder.json("/v1/embeddings", {"input": ["a", item]}, status=400)["error"]
    assert error["message"].startswith("input[1] ")
    error = reranker.json("/v1/rerank", {"query": "a", "documents": ["a", item]}, status=400)["error"]
    assert error["message"].startswith("documents[1] ")
