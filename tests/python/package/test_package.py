"""The package's results, against the server's and the command line's."""

import asyncio
import io
import json
import logging
import platform
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydantic
import pytest
import tiny_sight
from harness import cria
from pictures import image_part, noise, saved
from PIL import Image
from scripted_model import call, write_scripted_model
from serving import serve
from tiny_adapters import write_adapter
from tiny_models import CONFIGS, write_folder
from tiny_weights import make_weights

DRAW = {"max_tokens": 6, "seed": 3, "ignore_eos": True, "logprobs": True}
PROMPTS = [f"{'the ' * (index % 7)}prompt {index}" for index in range(40)]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("à model"))


@pytest.fixture(scope="module")
def model(package, folder):
    with package.Model(folder, n_threads=1, n_sequences=2, n_ctx=256) as model:  # A batch's window is then 32.
        yield model


def bits(reply):
    assert len(reply.logprobs) == len(reply.tokens) > 0
    return reply.content, reply.tokens.tobytes(), reply.logprobs.tobytes()


def served_logprobs(server, messages, **fields):
    answer = server.json("/v1/chat/completions", {"messages": messages} | DRAW | fields)["choices"][0]
    return answer["message"]["content"], np.float32([entry["logprob"] for entry in answer["logprobs"]["content"]])


def test_a_chat_is_the_servers(model, folder):
    settings = {"temperature": 1.5, "top_k": 9, "repeat_last_n": -1, "repeat_penalty": 1.3, "logit_bias": {70: 2}}
    with serve("-m", folder, "-t", 1) as server:
        for extra in {}, settings, {"samplers": ["min_p", "temperature"], "min_p": 0.5}:
            content, logprobs = served_logprobs(server, HELLO, **extra)
            reply = model.chat("Hello", **DRAW, **extra)
            assert (str(reply), reply.finish_reason, reply.seed) == (content, "length", 3)
            assert reply.logprobs.tobytes() == logprobs.tobytes()
            assert bits(model.chat(HELLO, **DRAW, **extra)) == bits(reply)
        begun = [*HELLO, {"role": "assistant", "content": "Well"}]
        assert model.chat(begun, **DRAW).logprobs.tobytes() == served_logprobs(server, begun)[1].tobytes()


def test_lists_threads_tasks_and_streams_give_the_bits_of_solo_runs(model):
    solo = [bits(model.chat(prompt, **DRAW, reuse_prefix=False)) for prompt in PROMPTS]
    assert len(set(solo)) == len(solo)
    assert [bits(reply) for reply in model.chat(np.array(PROMPTS), **DRAW)] == solo
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda prompt: bits(model.chat(prompt, **DRAW)), PROMPTS)) == solo

    async def streamed(prompt):
        stream = model.stream(prompt, **DRAW)
        assert "".join([delta.content async for delta in stream]) == stream.reply.content
        return stream.reply

    async def main():
        alone = await asyncio.gather(*(model.achat(prompt, **DRAW) for prompt in PROMPTS))
        return alone, await model.achat(PROMPTS, **DRAW), await asyncio.gather(*map(streamed, PROMPTS))

    for replies in asyncio.run(main()):
        assert [bits(reply) for reply in replies] == solo
    assert model.chat([]) == []


def test_a_completion_is_the_command_lines(model, folder):
    printed = cria("run", "-m", folder, "--raw", "-p", "yes no", "-n", 12, "--temp", 0, "-t", 1).stdout.decode()
    stream = model.stream_completion("yes no", max_tokens=12, temperature=0)
    assert "".join(delta.content for delta in stream).strip() == printed.strip() != ""
    tokens = model.tokenize("yes no")
    assert model.detokenize(tokens) == "yes no"
    for prompt in tokens, tokens.tolist(), [np.array(token) for token in tokens]:  # The last iterates as a tensor does.
        assert model.complete(prompt, max_tokens=12, temperature=0).content == stream.reply.content
    stop = re.findall(r"[!-~]", stream.reply.content)[-1]
    cut = asyncio.run(model.acomplete("yes no", max_tokens=12, temperature=0, stop=stop))
    assert (cut.content, cut.finish_reason) == (stream.reply.content.partition(stop)[0], "stop")


def test_scores_logits_and_logprobs_agree(model):
    reply = model.chat("Hello", **DRAW, n_top_logprobs=3)
    tokens = np.concatenate([reply.prompt_tokens, reply.tokens])
    scores, logits = model.score(tokens), model.logits(tokens)
    assert scores[-6:].tobytes() == reply.logprobs.tobytes()
    assert logits.shape == (len(tokens), model.info.n_vocab) and logits.dtype == np.float32
    logprobs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    np.testing.assert_allclose(logprobs[np.arange(len(scores)), tokens[1:]], scores, atol=1e-4)
    assert np.array_equal(reply.top_tokens, np.argsort(-logits[-7:-1])[:, :3])
    np.testing.assert_allclose(reply.top_logprobs, -np.sort(-logprobs[-7:-1])[:, :3], atol=1e-4)
    last, short = model.logits([tokens, tokens[:3]], -1)
    assert np.array_equal(last, logits[-1:]) and np.array_equal(short, logits[2:3])


def test_embeddings_and_ranks_are_the_servers(package, tmp_path):
    embedder, reranker = write_folder("bert", tmp_path), write_folder("bert-reranker", tmp_path)
    with package.Model(embedder, n_threads=1) as model, serve("-m", embedder, "-t", 1) as server:
        rows = np.float32([item["embedding"] for item in server.json("/v1/embeddings", {"input": PROMPTS})["data"]])
        assert np.array_equal(model.embed(PROMPTS), rows) and np.array_equal(model.embed(PROMPTS[1]), rows[1])
        assert np.array_equal(asyncio.run(model.aembed(PROMPTS)), rows)
        assert model.embed([]).shape == (0, rows.shape[1])
        assert np.linalg.norm(model.embed("yes", normalize=False)) > 2
        with pytest.raises(package.InvalidError, match="cannot generate"):
            model.complete("yes")
    with package.Model(reranker, n_threads=1) as model, serve("-m", reranker, "-t", 1) as server:
        results = server.json("/v1/rerank", {"query": "no", "documents": PROMPTS})["results"]
        scores = np.float32([item["relevance_score"] for item in sorted(results, key=lambda item: item["index"])])
        assert np.array_equal(model.rerank("no", PROMPTS), scores)
        assert np.array_equal(asyncio.run(model.arerank("no", PROMPTS)), scores)


class Verdict(pydantic.BaseModel):
    is_true: bool
    stars: int = pydantic.Field(ge=1, le=5)


def test_a_reply_follows_a_class_a_schema_or_a_grammar(package, model):
    assert isinstance(model.chat("Rate it", schema=Verdict, seed=1).parsed, Verdict)
    assert model.complete("Pick", schema={"enum": [["é"], 7]}, seed=1).parsed in (["é"], 7)
    assert model.chat("Pick", grammar='root ::= "a" | "b"').content in ("a", "b")
    with pytest.raises(package.Error, match="cut short"):
        _ = model.chat("Rate it", schema=Verdict, max_tokens=2).parsed


def test_a_tool_loop_with_a_function(package, tmp_path):
    def weather(city: str, days: int = 1):
        """Tells the weather."""
        return f"rain in {city}"

    folder = write_scripted_model(tmp_path, {"Hello": call("weather", city="Oslo"), "rain in Oslo": "Take a coat."})
    with package.Model(folder, n_threads=1, n_ctx=2048) as model:
        reply = model.chat(HELLO, tools=[weather], temperature=0)
        assert re.search(r'Tells the weather.*"city".*"days"', model.detokenize(reply.prompt_tokens))
        [wanted] = reply.tool_calls
        result = {"role": "tool", "tool_call_id": wanted.id, "content": weather(**wanted.arguments)}
        assert model.chat([*HELLO, reply.message, result], tools=[weather], temperature=0).content == "Take a coat."
        forced = model.chat("Bye", tools=[weather], tool_choice="weather", max_tokens=80, seed=1)
        assert forced.tool_calls[0].name == "weather"
        assert model.chat(HELLO, tools=[weather], tool_choice="none", max_tokens=8).tool_calls == []


def test_a_picture_in_any_form_is_the_servers(package, tmp_path):
    folder, file = tiny_sight.write_folder("smolvlm", tmp_path), saved(noise(), "JPEG", orientation=6)
    (tmp_path / "picture").write_bytes(file)
    messages = [{"role": "user", "content": [image_part(file), {"type": "text", "text": "Hello"}]}]
    with package.Model(folder, n_threads=1) as model, serve("-m", folder, "-t", 1) as server:
        expected = served_logprobs(server, messages)[1].tobytes()
        for image in file, tmp_path / "picture", [str(tmp_path / "picture")], Image.open(io.BytesIO(file)):
            assert model.chat(HELLO, images=image, **DRAW).logprobs.tobytes() == expected
        same, other = model.chat([[HELLO[0] | {"images": [each]}] for each in (file, noise())], **DRAW)
        assert same.logprobs.tobytes() == expected != other.logprobs.tobytes()
        assert model.info.sees and HELLO == [{"role": "user", "content": "Hello"}]


def test_each_request_picks_its_adapters(package, model, folder, tmp_path):
    first, second = (write_adapter(tmp_path / str(seed), folder, seed=seed) for seed in (1, 2))
    with (
        package.Model(folder, n_threads=1, adapters={first: 1, second: 0}) as adapted,
        serve("-m", folder, "-t", 1, "--lora", first, "--lora", second) as server,
    ):
        for adapters, scales in (None, (1, 0)), (str(second), (0, 1)), ({first: 0.5, second: 2}, (0.5, 2)):
            lora = [{"id": index, "scale": scale} for index, scale in enumerate(scales)]
            expected = served_logprobs(server, HELLO, lora=lora)[1]
            assert adapted.chat(HELLO, adapters=adapters, **DRAW).logprobs.tobytes() == expected.tobytes()
        assert bits(adapted.chat(HELLO, adapters=[], **DRAW)) == bits(model.chat(HELLO, **DRAW))


@pytest.mark.parametrize(
    ("attempt", "kind", "message"),
    [
        (lambda model: model.chat("a", temprature=0), "TypeError", "no option 'temprature'"),
        (lambda model: model.chat("a", top_k="many"), "TypeError", "top_k"),
        (lambda model: model.chat("a", max_tokens=-5), "InvalidError", "max_tokens is -5"),
        (lambda model: model.chat("a", samplers=["best"]), "InvalidError", "no sampler 'best'"),
        (lambda model: model.chat("a", samplers=["k"] * 17), "InvalidError", "the limit is 16"),
        (lambda model: model.chat("a", adapters="other"), "InvalidError", "other is not among"),
        (lambda model: model.chat("a", images=saved(noise())), "InvalidError", "image"),
        (lambda model: model.chat([{"content": "a"}]), "InvalidError", r"messages\[0\]"),
        (lambda model: model.chat("a", logit_bias={-1: 2}), "InvalidError", "negative"),
        (lambda model: model.stream(["a", "b"]), "TypeError", "not a string"),
        (lambda model: model.chat(7), "TypeError", "not int"),
        (lambda model: model.chat(["a", "a" * 300]), "ContextFullError", "item 1: the prompt has"),
        (lambda model: model.complete(""), "InvalidError", "the prompt is empty"),
        (lambda model: model.complete([1, -2]), "InvalidError", "negative"),
        (lambda model: model.complete([1.5]), "TypeError", "token ids"),
        (lambda model: model.score([1, 10**6]), "InvalidError", "1000000 at position 1"),
        (lambda model: model.complete("a", grammar="root ::= ("), "InvalidError", "line 1"),
        (lambda model: model.embed("a"), "InvalidError", "not trained to embed"),
        (lambda model: model.rerank("a", ["b"]), "InvalidError", "rerank"),
        (lambda model: type(model)("/absent/model.gguf"), "NotFoundError", "/absent/model.gguf"),
        (lambda model: type(model)("models/absent.gguf"), "NotFoundError", "models/absent.gguf"),
        (lambda model: type(model)("a\0b"), "InvalidError", "NUL"),
    ],
)
def test_a_mistake_is_an_exception_that_names_it(model, attempt, kind, message):
    with pytest.raises(Exception, match=message) as raised:
        attempt(model)
    assert raised.typename == kind
    assert len(model.chat("a", **DRAW).tokens) == 6


def test_the_librarys_warnings_reach_the_log(package, folder, caplog):
    package.Model(folder, n_threads=1, overrides=["no.such.key=int:1"]).close()
    assert [record.levelno for record in caplog.records if "no.such.key" in record.message] == [logging.WARNING]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets a register of x86")
def test_a_program_that_flushes_small_floats_to_zero_gets_the_same_bits(package, script, tmp_path):
    """PyTorch has a switch for it, and importing anything that was built with -ffast-math turns it on."""
    weights = make_weights(CONFIGS["llama"])
    weights["model.norm.weight"] *= np.float32(1e-39)
    folder = write_folder("llama", tmp_path, weights)
    flushing = """
        import ctypes, sys, cria
        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        environment[7] |= 0x8040
        libm.fesetenv(environment)
        sys.stdout.buffer.write(cria.Model(sys.argv[1], n_threads=2).logits("yes no"))
        assert sys.float_info.min / 2 == 0
    """
    with package.Model(folder, n_threads=1) as model:
        expected = model.logits("yes no")
    assert expected.any() and script(flushing, folder).stdout == expected.tobytes()


@pytest.mark.parametrize(("given", "used"), [("", "/"), ("mine.pem", "mine.pem")])
def test_the_command_runs_the_program_with_this_systems_certificates(script, given, used):
    starting = """
        import os, _cria_command as command
        command.CERTIFICATES[:] = "/absent", "/", "/tmp"
        os.execv = lambda *line, real=os.execv: print(os.environ["SSL_CERT_FILE"], flush=True) or real(*line)
        command.main()
    """
    printed = script(starting, "--version", env={"SSL_CERT_FILE": given}).stdout
    assert printed == f"{used}\n".encode() + cria("--version").stdout


def test_every_sampling_setting_is_an_option(package):
    fields = {name for name, _ in package._library.ffi.typeof("cria_sampling").fields}
    assert fields - set(package._options.CompletionOptions.__annotations__) == {"size", "n_samplers"}


def test_a_message_can_be_saved(model):
    reply = model.chat("a", **DRAW)
    assert json.loads(json.dumps(reply.message)) == {"role": "assistant", "content": reply.content}
