"""The server's own routes, guards, limits and life cycle, on a tiny model."""

import contextlib
import json
import os
import socket

import pytest
import tiny_models
from harness import CRIA, cria
from serving import events_of, serve, wait_for
from tokenizers.processors import TemplateProcessing

pytestmark = pytest.mark.sanitized

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
LONG_CONTEXT = 1 << 17
ENDLESS = {"prompt": "abc", "ignore_eos": True}
SLOW_PROMPT = {"prompt": [5 + i % 251 for i in range(LONG_CONTEXT - 1000)], "n_predict": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=LONG_CONTEXT)


@pytest.fixture(scope="module")
def server(model):
    with serve("-m", model, "-t", 1, "-ub", 64, "--seed", 1) as running:
        yield running


def spelling(text):
    """A request whose reply is this text."""
    return {"prompt": "a", "grammar": f"root ::= {json.dumps(text)}"}


def test_a_native_completion_whole_and_streamed(server):
    request = ENDLESS | {"n_predict": 9, "n_probs": 2, "return_tokens": True, "return_progress": True}
    whole, events = server.json("/completion", request), server.events("/completion", request)
    assert (whole["tokens_predicted"], whole["stop_type"], whole["timings"]["predicted_n"]) == (9, "limit", 9)
    assert "".join(event["content"] for event in events) == whole["content"]
    assert [token for event in events for token in event["tokens"]] == whole["tokens"]
    assert [p for event in events for p in event.get("completion_probabilities", [])] == whole[
        "completion_probabilities"
    ]
    assert events[1]["prompt_progress"]["processed"] == whole["tokens_evaluated"] and events[-1]["stop"]


def test_prompts_in_every_form(server):
    ids = server.json("/tokenize", {"content": "abc déf"})["tokens"]
    assert server.json("/detokenize", {"tokens": ids})["content"] == "abc déf"
    pieces = server.json("/tokenize", {"content": "aé", "with_pieces": True})["tokens"]
    assert [piece["piece"] for piece in pieces] == ["a", [0xC3], [0xA9]]
    results = server.json("/completion", {"prompt": ["abc déf", ids, [ids[0], "bc déf"]], "n_predict": 5, "n": 2})
    texts = [result["content"] for result in results]
    assert [result["index"] for result in results] == list(range(6)) and texts == texts[:2] * 3


def test_a_fresh_seed_is_reported(server):
    first = server.json("/v1/chat/completions", HELLO | {"seed": -1, "logprobs": True})
    again = server.json("/v1/chat/completions", HELLO | {"seed": first["seed"], "logprobs": True})
    assert first["choices"] == again["choices"] and first["seed"] != 1


def test_sampler_values_are_clamped_where_llama_server_clamps_them(server):
    given = {"temperature": -1, "top_k": -1, "top_p": -2, "min_p": 3, "xtc_probability": 2, "xtc_threshold": -1}
    given |= {"seed": 5.0, "samplers": ["top_k", "tfs_z", "temp"], "mirostat": 9, "adaptive_target": 4, "dry_base": 0}
    used = server.json("/completion", ENDLESS | given | {"n_predict": 1})["generation_settings"]
    assert [used[key] for key in given] == [0, 0, 0, 1, 1, 0, 5, ["top_k", "temperature"], 2, 1, 1.75]
    wait_for(lambda: 'sampler "tfs_z"' in server.log())


def test_empty_and_null_fields_ask_for_nothing(server):
    empty = {"stop": [""], "tools": [], "logit_bias": {}, "grammar": "", "lora": [], "chat_template_kwargs": {}}
    null = dict.fromkeys(["tool_choice", "response_format", "seed", "n", "logprobs", "stream_options", "top_p"])
    plain, padded = (server.json("/v1/chat/completions", HELLO | more)["choices"] for more in ({}, empty | null))
    assert plain == padded


def test_every_dialect_counts_the_tokens_that_it_would_evaluate(server):
    n_tokens = server.json("/v1/chat/completions", HELLO)["usage"]["prompt_tokens"]
    for path in ("/v1/chat/completions/input_tokens", "/v1/messages/count_tokens"):
        assert server.json(path, HELLO)["input_tokens"] == n_tokens
    assert server.json("/v1/responses/input_tokens", {"input": "Hello"})["input_tokens"] == n_tokens


def test_a_calls_numbers_keep_every_digit_in_messages(server):
    arguments = '{"a": 0.123456789012345}'
    schema = {"type": "object", "properties": {"a": {"const": 0.123456789012345}}, "required": ["a"]}
    request = HELLO | {"tools": [{"name": "f", "input_schema": schema}], "max_tokens": 400}
    request |= {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}, "logit_bias": [["\t\n\r", False]]}
    whole, events = server.call("/v1/messages", request).text, server.events("/v1/messages", request)
    streamed = "".join(event.get("delta", {}).get("partial_json", "") for event in events)
    assert f'"input":{streamed}' in whole and json.loads(whole)["content"][0]["input"] == json.loads(arguments)


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_billing_header_goes_and_the_text_after_it_stays(server, separator):
    system = {"role": "system", "content": f"x-anthropic-billing-header: v=2.1; cch=a1b2c;{separator}Be brief; x=1"}
    prompt = server.json("/apply-template", {"messages": [system]})["prompt"]
    assert prompt.split()[1:4] == ["Be", "brief;", "x=1<|im_end|>"]


def test_an_echo_is_the_callers_text_even_if_the_tokenizer_adds_bos(tmp_path):
    folder = tiny_models.write_folder("llama", tmp_path)
    tokenizer = tiny_models.make_tokenizer()
    tokenizer.post_processor = TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    with serve("-m", folder) as server:
        request = {"prompt": ["ab", [0, 70]], "echo": True, "logprobs": 0, "max_tokens": 0}
        text, ids = server.json("/v1/completions", request)["choices"]
    assert (text["text"], text["logprobs"]["text_offset"]) == ("ab", [0, 0, 1])
    assert ids["text"] == "".join(ids["logprobs"]["tokens"]) and ids["text"].startswith("<|im_start|>")


@pytest.mark.parametrize(("flags", "turned_on"), [([], "True"), (["--reasoning", "off"], "False")])
def test_asking_for_reasoning_turns_it_on_unless_a_flag_turns_it_off(model, flags, turned_on):
    with serve("-m", model, "--chat-template", "{{ messages[0].content }}{{ enable_thinking }}", *flags) as server:
        for asking in ({"reasoning_effort": "high"}, {"thinking_budget_tokens": 9}):
            assert server.json("/apply-template", HELLO | asking)["prompt"] == f"Hello{turned_on}"
        assert server.json("/apply-template", HELLO | {"reasoning_effort": "none"})["prompt"] == "HelloFalse"


def test_what_editors_send(server):
    assert server.json("/completion", spelling("a\n    b\n  c\n") | {"n_indent": 4})["content"] == "a\n    b\n  "
    request = spelling("xy") | {
        "samplers": ["top_k", "infill"],
        "response_fields": ["content", "timings/cache_n", "no"],
    }
    assert list(server.json("/completion", request)) == ["content", "timings/cache_n"]
    assert server.json("/completion", {"prompt": "a", "n_predict": 0, "samplers": [], "response_fields": [""]}) == {}
    request = ENDLESS | {"samplers": "kpt", "dry_penalty_last_n": -1, "n_predict": 2, "logit_bias": [["q", 100]]}
    assert '"content":"qq"' in server.call("/completion", request).text
    assert "fill-in-the-middle" in server.call("/infill", {"input_prefix": "", "input_suffix": ""}).text


def test_infill_orders_its_pieces_and_keeps_what_is_near_the_cursor(tmp_path):
    folder = tiny_models.write_folder("llama", tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    names = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    first = max(max(tokenizer["model"]["vocab"].values()), *(added["id"] for added in tokenizer["added_tokens"])) + 1
    tokenizer["added_tokens"] += [
        tokenizer["added_tokens"][0] | {"id": first + i, "content": n} for i, n in enumerate(names)
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    request = {"input_prefix": "P", "prompt": "L", "input_suffix": "S", "input_extra": [{"text": "E"}], "n_predict": 1}
    with serve("-m", folder) as server:
        short = server.json("/infill", request)
        long = server.json("/infill", request | {"input_prefix": "x" * 999 + "P"})
        textless = server.json("/infill", request | {"input_extra": [{"filename": "f", "content": "E"}]}, status=400)
    assert textless["error"]["message"] == "input_extra[0].text is required"
    assert short["prompt"].endswith("E<|fim_prefix|>PL<|fim_suffix|>S<|fim_middle|>") and not short["truncated"]
    assert long["prompt"].endswith("xPL<|fim_suffix|>S<|fim_middle|>") and long["truncated"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/completion", b"{", "invalid JSON"),
        ("/completion", b"[]", "JSON object"),
        ("/completion", b"[" * 1000, "nested"),
        ("/completion", {}, "prompt"),
        ("/completion", {"prompt": ""}, "empty"),
        ("/completion", {"prompt": [300]}, "prompt"),
        ("/completion", ENDLESS | {"temperature": "hot"}, "temperature"),
        ("/completion", ENDLESS | {"temperature": 1e300}, "temperature"),
        ("/completion", ENDLESS | {"logit_bias": {"999999": 1}}, "logit_bias"),
        ("/completion", ENDLESS | {"samplers": "k" * 17}, "samplers"),
        ("/completion", ENDLESS | {"samplers": "top_k"}, "one name in each item"),
        ("/completion", ENDLESS | {"samplers": ["top_k;temperature"]}, "one name in each item"),
        ("/completion", ENDLESS | {"n": 0}, "choices"),
        ("/completion", ENDLESS | {"n_probs": 1000}, "top_logprobs"),
        ("/completion", ENDLESS | {"grammar": "root ::= root"}, "grammar"),
        ("/completion", ENDLESS | {"grammar": 'root ::= "a"'}, "banned"),
        ("/completion", ENDLESS | {"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ("/completion", ENDLESS | {"lora": [{"id": 0}]}, "lora"),
        ("/v1/completions", ENDLESS | {"suffix": "x", "echo": True}, "suffix"),
        ("/v1/completions", {"prompt": "a" * 5000, "echo": True, "logprobs": 256}, "log-probabilities"),
        ("/embedding", {"content": ["a" * 100] * 2000}, "numbers"),
        ("/v1/messages", HELLO | {"top_logprobs": 2}, "top_logprobs"),
        ("/v1/messages", HELLO | {"n": 2}, "one choice"),
        ("/v1/chat/completions", HELLO | {"response_format": {"type": "json_object", "schema": "x"}}, "schema"),
        ("/v1/chat/completions", {"messages": [1]}, "messages"),
        ("/v1/chat/completions", HELLO | {"tools": [{"type": "function"}]}, "tools"),
        ("/v1/chat/completions", HELLO | {"tool_choice": "always"}, "tool_choice"),
        ("/v1/chat/completions", HELLO | {"response_format": {"type": "xml"}}, "response_format.type"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "content[0].text"),
        ("/v1/responses", {"input": "Hi", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("/v1/embeddings", {"input": "Hi"}, "--pooling"),
    ],
)
def test_mistakes_are_a_400_that_names_them(server, path, body, words):
    assert words in server.json(path, body, status=400)["error"]["message"]


@pytest.mark.parametrize(("path", "key"), [("/v1/messages", "messages"), ("/v1/responses", "input")])
def test_a_role_is_read_whole_in_every_dialect(server, path, key):
    messages = [{"role": "u\0\u00e9" * 9, "content": "Hi"}]
    expected = server.json("/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"]["prompt_tokens"]
    usage = server.json(path, {key: messages, "max_tokens": 1, "max_output_tokens": 1})["usage"]
    assert usage["input_tokens"] + usage.get("cache_read_input_tokens", 0) == expected


def test_odd_text_is_taken_and_an_unknown_field_is_logged_once(server):
    body = (
        b'\xef\xbb\xbf{"messages": [{"role": "user", "content": "\\ud800\\u0000"}], "max_tokens": 1, "new\\nfield": 1}'
    )
    assert "\ufffd\0" in server.json("/apply-template", body)["prompt"]
    for _ in range(2):
        server.json("/v1/chat/completions", body)
    server.json("/after-the-new-field", {}, status=404)
    wait_for(lambda: "/after-the-new-field" in server.log())
    assert server.log().count('"new field"') == 1


def test_an_error_in_a_stream_is_its_last_event(server):
    assert "banned" in server.events("/completion", spelling("ab") | {"ignore_eos": True})[-1]["error"]["message"]


def test_the_server_describes_itself(server):
    assert server.json("/health") == {"status": "ok"}
    props = server.json("/props")
    assert props["default_generation_settings"]["n_ctx"] == LONG_CONTEXT and "im_start" in props["chat_template"]
    assert len(server.json("/slots")) == props["total_slots"] == 4
    assert all(word in server.log() for word in ("weights", "cache up to"))
    server.json("/nowhere", status=404)
    server.json("/completion", status=405)


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_the_work_and_keeps_the_prefix(server, stream):
    request = SLOW_PROMPT | {"prompt": [stream + 3, *SLOW_PROMPT["prompt"]], "stream": stream}
    before = server.metric("prompt_tokens_total")
    with contextlib.closing(server.send("/completion", request)):
        wait_for(lambda: server.metric("prompt_tokens_total") > before + 200)
        wait_for(lambda: any(slot.get("n_prompt_tokens") for slot in server.json("/slots")))
    wait_for(lambda: server.metric("requests_processing") == 0)
    n_done = int(server.metric("prompt_tokens_total") - before)
    assert n_done < LONG_CONTEXT / 2
    retry = server.json("/completion", {"prompt": request["prompt"][: n_done + 5], "n_predict": 1})
    assert retry["timings"]["cache_n"] == n_done


def test_a_long_prompt_sends_keep_alives_and_lets_other_streams_advance_every_chunk(server):
    before = server.metric("prompt_tokens_total")
    with contextlib.closing(server.send("/completion", SLOW_PROMPT | {"stream": True, "sse_ping_interval": 1})) as slow:
        assert slow.getresponse().readline() == b":\n"
        n_steps = server.metric("n_decode_total")
        reply = server.json("/completion", ENDLESS | {"n_predict": 20})
        assert reply["tokens_predicted"] == 20 and server.metric("n_decode_total") >= n_steps + 1
        assert server.metric("prompt_tokens_total") - before < len(SLOW_PROMPT["prompt"])
    wait_for(lambda: server.metric("requests_processing") == 0)


def test_other_origins_and_host_names_are_refused_unless_allowed(server, model):
    page, name = {"Origin": "https://example.com"}, {"Host": "example.com:8080"}
    assert "--cors-origins" in server.json("/completion", ENDLESS, headers=page, status=403)["error"]["message"]
    for host in ("example.com:8080", "127.0.0.1.example.com", "localhost.example.com"):
        assert "--allowed-hosts" in server.json("/props", headers={"Host": host}, status=403)["error"]["message"]
    for own in ({"Origin": server.url}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}):
        assert server.call("/props", headers=own).getheader("Access-Control-Allow-Origin") is None
        server.json("/props", headers=own)
    with serve(
        "-m", model, "--cors-origins", page["Origin"], "--allowed-hosts", "example.com", "--api-key", "k"
    ) as other:
        asked = other.call("/props", method="OPTIONS", headers=page | name | {"Access-Control-Request-Headers": "a"})
        assert asked.status == 200 and asked.getheader("Access-Control-Allow-Origin") == page["Origin"]
        other.json("/props", headers={"Origin": "https://example.com.example.org"}, status=403)


def test_keys_guard_all_but_health_and_the_page(model, tmp_path):
    (tmp_path / "clés").write_bytes(b"\xef\xbb\xbfsecond\r\n# a comment\r\nthird")
    with serve("-m", model, "--api-key", "first", "--api-key-file", tmp_path / "clés") as server:
        server.json("/health")
        assert "default-src 'self'" in server.call("/").getheader("Content-Security-Policy")
        assert "export" in server.call("/api.js").text
        for path in ("/v1/models", "/props", "/slots", "/metrics"):
            server.json(path, status=401)
        for wrong in ("", "Bearer ", "Bearer firs", "Bearer firstx", "# a comment"):
            server.json("/v1/messages", HELLO, headers={"Authorization": wrong}, status=401)
        for right in ({"Authorization": "Bearer first"}, {"Authorization": "second"}, {"X-Api-Key": "third"}):
            server.json("/v1/messages", HELLO, headers=right)
    assert b"empty" in cria("serve", "-m", model, "--api-key", "", check=False).stderr


def test_limits_on_size(server):
    assert "32 MiB" in server.json("/completion", b" " * (33 << 20), status=413)["error"]["message"]
    server.json("/completion", b"", headers={"Content-Length": str(1 << 40)}, status=413)
    server.json("/tokenize", b" " * (30 << 20) + b'{"content": "abc"}')


def test_a_full_queue_refuses_and_keeps_its_own_alive(model):
    with serve("-m", model, "-np", 1, "-t", 1, "--max-waiting", 16, "--timeout", 1) as server:
        with contextlib.ExitStack() as taking_turns:
            for _ in range(13):
                taking_turns.enter_context(contextlib.closing(server.send("/completion", ENDLESS)))
            wait_for(lambda: server.metric("requests_deferred") == 12)
            waiting = [server.send("/completion", ENDLESS | {"n_predict": 1, "stream": s}) for s in (False, True)]
            pinged = {"stream": True, "sse_ping_interval": 1, "max_tokens": 1}
            messages = server.send("/v1/messages", HELLO | pinged)
            responses = server.send("/v1/responses", {"input": "Hi"} | pinged)
            wait_for(lambda: server.metric("requests_deferred") == 16)
            server.json("/completion", ENDLESS, status=429)
            server.json("/slots?fail_on_no_slot=1", status=503)
            for _ in range(2):
                with socket.create_connection(("127.0.0.1", server.port), timeout=120) as silent:
                    assert silent.recv(1) == b""
        for connection in waiting:
            assert b'"stop":true' in connection.getresponse().read(), "waiting for a turn is not idleness"
        assert b"event: ping" in messages.getresponse().read()
        assert responses.getresponse().read().count(b"event: response.in_progress") > 1


def test_health_is_503_until_the_model_has_loaded(tmp_path):
    with socket.socket() as probe, socket.create_server(("127.0.0.1", 0)) as silent_hub:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # It keeps the port for the server, from others.
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        with serve("-hf", "some/model", "--port", port, env=hub | {"no_proxy": "*"}, wait=False) as server:
            server.port = port
            with silent_hub.accept()[0]:
                assert server.json("/health", status=503)["error"]["message"] == "Loading model"
                server.json("/completion", ENDLESS, status=503)
                server.process.terminate()
                server.process.wait()


def test_a_signal_lets_requests_finish_and_a_second_cancels_them(model):
    with serve("-m", model, "-t", 1) as server:
        short = server.send("/completion", ENDLESS | {"n_predict": 600, "stream": True}).getresponse()
        endless = server.send("/completion", ENDLESS | {"stream": True}).getresponse()
        server.process.terminate()
        assert events_of(short.read().decode())[-1]["tokens_predicted"] == 600
        wait_for(lambda: "finishing" in server.log())
        with pytest.raises(ConnectionError):
            server.call("/health")
        server.process.terminate()
        assert "stopping" in events_of(endless.read().decode())[-1]["error"]["message"]


def test_a_llama_server_command_line_starts_it(model, tmp_path):
    os.symlink(CRIA, tmp_path / "llama-server")
    (tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbf{{ greeting }}\r\n{{ messages[0].content }}")
    flags = ["-ngl", 99, "--cache-reuse", 256, "--no-mmap", "--mlock", "--alias", "mine", "--jinja", "-fa", "on"]
    flags += ["--chat-template-file", tmp_path / "t.jinja", "--chat-template-kwargs", '{"greeting": "Hi"}']
    flags += ["--reasoning-format", "none", "--backend-sampling", "--cont-batching", "--metrics", "-b", 2048]
    flags += ["--no-webui", "--swa-full", "--fit", "on", "--numa", "distribute", "-dt", 0.1, "--no-context-shift"]
    environment = {"LLAMA_ARG_MODEL": str(model), "LLAMA_ARG_CTX_SIZE": "512", "LLAMA_ARG_N_PARALLEL": "2"}
    environment |= {"LLAMA_ARG_CONTEXT_SHIFT": "0", "LLAMA_ARG_DOCKER_REPO": "a"}
    with serve(*flags, command=[tmp_path / "llama-server"], env=environment) as server:
        assert server.json("/apply-template", HELLO)["prompt"] == "Hi\nHello"
        assert server.json("/v1/chat/completions", HELLO)["model"] == "mine"
        assert [slot["n_ctx"] for slot in server.json("/slots")] == [256, 256] and "--cache-reuse" in server.log()
        assert "LLAMA_ARG_DOCKER_REPO has no effect" in server.log() and "CTX_SIZE" not in server.log()
        server.json("/", status=404)
        taken = cria("serve", "-m", model, "--port", server.port, check=False)
        assert taken.returncode != 0 and b"--port" in taken.stderr
    refused = cria("serve", "-m", model, "--context-shift", check=False)
    assert refused.returncode != 0 and b"--context-shift" in refused.stderr
