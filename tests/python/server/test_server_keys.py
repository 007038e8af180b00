"""API keys: a mistake in giving them never opens the server, and no key learns anything of another's text."""

import contextlib

import pytest
import tiny_models
from files import assert_refused
from harness import cria
from serving import serve, wait_for

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 16)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LLAMA_API_KEY", ""),
        ("LLAMA_API_KEY", " , "),
        ("LLAMA_ARG_API_KEY_FILE", ""),
        ("LLAMA_ARG_API_KEY", "misspelt"),
        ("LLAMA_API_KEY_FILE", "misspelt"),
    ],
)
def test_a_variable_that_gives_no_key_stops_the_start(model, name, value):
    assert_refused(cria("serve", "-m", model, "--port", 0, env={name: value}, check=False, timeout=30), name)


def test_an_empty_variable_is_harmless_beside_a_key(model):
    with serve("-m", model, "--api-key", "k", env={"LLAMA_API_KEY": ""}) as server:
        server.json("/props", status=401)
        server.json("/props", headers=bearer("k"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_key_file_has_one_key_on_a_line(model, tmp_path, end):
    lines = ["# ours, theirs", "k3y # laptop, phone", "", "  se#cond\t#", "with,comma ", "\ufeff# joined"]
    (tmp_path / "keys").write_bytes(end.join(lines).encode())
    with serve("-m", model, "--api-key-file", tmp_path / "keys") as server:
        for key in ("k3y", "se#cond", "with,comma"):
            server.json("/props", headers=bearer(key))
        for other in ("phone", "theirs", "k3y # laptop", "se", "with", "comma", "#", ""):
            server.json("/props", headers=bearer(other), status=401)


# ---- What one key can learn of another ----

SECRET = "The vault's code, which nobody else may learn, and which is long enough to fill a page, is "


@pytest.fixture(scope="module")
def server(model):
    with serve("-m", model, "-t", 1, "--pooling", "last", "--api-key", "ann,bob,annx") as running:
        yield running


def n_cached(server, key, text, **fields):
    reply = server.json("/v1/completions", {"prompt": text, "max_tokens": 1} | fields, headers=bearer(key))
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def guess_pin(server, key, start):
    """Forty requests: the digit that is cached the furthest is the right one."""
    pin = ""
    for _ in range(4):
        pin += max("0123456789", key=lambda digit: n_cached(server, key, f"{start}{pin}{digit}?"))
    return pin


def test_a_pin_can_be_probed_with_its_own_key_and_no_other(server):
    n_cached(server, "ann", f"{SECRET}4711.")
    assert n_cached(server, "bob", f"{SECRET}?") == 0
    assert n_cached(server, "ann", f"{SECRET}?") > 64
    assert guess_pin(server, "bob", SECRET) == "0000"
    assert guess_pin(server, "ann", SECRET) == "4711"


@pytest.mark.parametrize(
    ("path", "ask", "read"),
    [
        ("/completion", lambda text: {"prompt": text}, lambda reply: reply["timings"]["cache_n"]),
        (
            "/v1/chat/completions",
            lambda text: {"messages": [{"role": "user", "content": text}]},
            lambda reply: reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        ),
        (
            "/v1/messages",
            lambda text: {"messages": [{"role": "user", "content": text}]},
            lambda reply: reply["usage"]["cache_read_input_tokens"],
        ),
        (
            "/v1/responses",
            lambda text: {"input": text},
            lambda reply: reply["usage"]["input_tokens_details"]["cached_tokens"],
        ),
    ],
)
def test_only_the_same_key_and_salt_share_a_prefix(server, path, ask, read):
    def is_cached(headers, **fields):
        body = ask(f"{path * 3} {SECRET}") | {"max_tokens": 1} | fields
        return read(server.json(path, body, headers=headers)) > 64

    assert not is_cached(bearer("ann"), cache_prompt=False)
    audiences = [
        ("ann", ""),
        ("bob", ""),
        ("ann", "x"),
        ("annx", ""),
        ("bob", "x"),
        ("ann", "x\0"),
        ("ann", "y" * 5000),
    ]
    assert not any(is_cached(bearer(key), cache_salt=salt) for key, salt in audiences)
    assert all(is_cached({"X-Api-Key": key}, cache_salt=salt) for key, salt in audiences)
    assert not is_cached(bearer("ann"), cache_prompt=False)
    assert "cache_salt" not in server.log()


def test_what_is_embedded_stays_with_its_key(server):
    server.json("/v1/embeddings", {"input": f"Embed: {SECRET}"}, headers=bearer("ann"))
    server.json("/v1/embeddings", {"input": f"Embed: {SECRET}", "cache_prompt": False}, headers=bearer("bob"))
    assert n_cached(server, "bob", f"Embed: {SECRET}") == 0


def test_a_key_sees_of_anothers_request_only_that_it_runs(server):
    def seen_by(key):
        return [server.call(path, headers=bearer(key)).text for path in ("/slots", "/metrics", "/props", "/v1/models")]

    views = []
    for prompt in ("Short", SECRET * 3):
        with contextlib.closing(server.send("/completion", {"prompt": prompt, "ignore_eos": True}, bearer("ann"))):
            wait_for(lambda: "n_prompt_tokens" in seen_by("ann")[0])
            views.append(seen_by("bob"))
        wait_for(lambda: "true" not in seen_by("bob")[0].replace('"speculative":true', ""))
    assert views[0] == views[1] and '"is_processing":true' in views[0][0] and "requests_processing 1" in views[0][1]


def test_a_flag_shares_the_metrics(model):
    with serve("-m", model, "--api-key", "ann,bob", "--metrics") as server:
        n_cached(server, "ann", "abc")
        assert "llamacpp:prompt_tokens_total 3" in server.call("/metrics", headers=bearer("bob")).text


def test_only_the_same_key_and_salt_draft_from_a_reply(model):
    def accepted(key, **fields):
        body = {"prompt": "Once", "n_predict": 100, "ignore_eos": True, "seed": 1, "temperature": 2} | fields
        reply = fixed.json("/completion", body, headers=bearer(key))
        texts.add(reply["content"])
        return reply["timings"].get("draft_n", 0), reply["timings"].get("draft_n_accepted", 0)

    texts = set()
    with serve("-m", model, "--api-key", "ann,bob", "--draft-min", 3, "--draft-max", 3) as fixed:
        unaided = accepted("ann", cache_prompt=False)
        assert accepted("ann") == accepted("bob") == accepted("ann", cache_salt="x") == unaided
        assert accepted("ann", cache_prompt=False) == unaided
        assert accepted("ann")[1] > 60 > unaided[1] and len(texts) == 1
