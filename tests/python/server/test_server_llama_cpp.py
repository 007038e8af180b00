"""What llama-server's clients and command lines count on, beyond the common routes."""

import time

import pytest
import tiny_models
from harness import cria
from serving import serve

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3, "ignore_eos": True}
SWITCHES = "{{ messages[0].content }} {{ enable_thinking }},{{ reasoning_effort }},{{ preserve_thinking }},"
SWITCHES += "{{ clear_thinking }}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    flags = ["--alias", "tiny, lab/code,,small", "--tags", "fim,chat", "--cors-origins", "localhost,https://a.example"]
    with serve("-m", model, "-t", 1, "-ub", 32, "--seed", 1, "--pooling", "mean", *flags) as running:
        yield running


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        *[(f"http://{host}", True) for host in ("localhost", "localhost:5173", "127.0.0.1:3000", "[::1]", "[::1]:3")],
        *[(f"http://{host}", False) for host in ("localhost.example", "mylocalhost", "127.0.0.1.example", "[::2]")],
        ("https://a.example", True),
        ("https://a.example/localhost", False),
        ("null", False),
    ],
)
def test_localhost_stands_for_the_pages_of_this_machine(server, origin, is_allowed):
    response = server.call("/completion", headers={"Origin": origin}, method="OPTIONS")
    allowed = response.getheader("Access-Control-Allow-Origin")
    assert (response.status, allowed) == ((200, origin) if is_allowed else (403, None))
    assert response.getheader("Access-Control-Allow-Credentials") is None


def test_cookies_are_allowed_on_request_and_other_local_pages_are_not(model):
    with serve("-m", model, "-t", 1, "--cors-origins", "https://a.example", "--cors-credentials") as server:
        listed, local = [
            server.call("/props", headers={"Origin": o}) for o in ("https://a.example", "http://localhost")
        ]
    assert listed.getheader("Access-Control-Allow-Credentials") == "true"
    assert local.status == 403 and local.getheader("Access-Control-Allow-Credentials") is None


def test_a_model_has_all_its_aliases(server):
    [listed] = server.json("/v1/models")["data"]
    assert (listed["aliases"], listed["tags"]) == (["lab/code", "small", "tiny"], ["chat", "fim"])
    assert listed["id"] == server.json("/v1/chat/completions", HELLO)["model"] == "lab/code"
    assert [server.json(f"/v1/models/{name}") for name in listed["aliases"]] == [listed] * 3
    server.json("/v1/models/chat", status=404)


def test_props_name_the_models_file_but_not_its_folders(model, tmp_path):
    cria("convert", model, tmp_path / "tiny-f16.gguf")
    with serve("-m", tmp_path / "tiny-f16.gguf", "-t", 1) as server:
        assert server.json("/props")["model_path"] == "tiny-f16.gguf"


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--reasoning-effort", "default"], ",,,"),
        (["--reasoning", "auto", "--reasoning-preserve"], "True,,True,False"),
        (["--reasoning", "auto", "--chat-template-kwargs", '{"enable_thinking": false}'], "False,,,"),
        (["--reasoning", "0", "--no-reasoning-preserve"], "False,,False,True"),
    ],
)
def test_the_reasoning_flags_reach_the_template(model, flags, shown):
    with serve("-m", model, "-t", 1, "--chat-template", SWITCHES, *flags) as server:
        assert server.json("/apply-template", HELLO)["prompt"] == f"Hello {shown}"
        assert server.json("/apply-template", HELLO | {"reasoning_effort": "none"})["prompt"].startswith("Hello False")


@pytest.mark.parametrize(
    ("path", "prompt"),
    [
        ("/completion", {"prompt": "abc " * 30}),
        ("/v1/completions", {"prompt": "abc " * 30}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "abc " * 30}]}),
        ("/v1/responses", {"input": "abc " * 30}),
    ],
)
def test_progress_rises_from_what_was_cached_to_the_whole_prompt(server, path, prompt):
    request = prompt | {"n_predict": 2, "return_progress": True, "timings_per_token": True, "cache_salt": path}
    for is_cached in (False, True):
        events = [event for event in server.events(path, request) if "prompt_progress" in event]
        first, done = events[0]["prompt_progress"], [event["prompt_progress"]["processed"] for event in events]
        assert done == sorted(set(done)) and (done[0], done[-1]) == (first["cache"], first["total"])
        assert (first["cache"] > 0) == is_cached
        assert [event["timings"]["prompt_n"] + first["cache"] for event in events] == done


def test_timings_come_with_each_delta(server):
    reply = {"grammar": 'root ::= "xz"', "timings_per_token": True}
    opening, *chunks = server.events("/v1/chat/completions", {"messages": HELLO["messages"]} | reply)
    assert "timings" not in opening and [chunk["timings"]["predicted_n"] for chunk in chunks[:2]] == [1, 2]
    events = server.events("/v1/responses", {"input": "Hello"} | reply)
    assert [event["timings"]["predicted_n"] for event in events if "delta" in event] == [1, 2]


def test_a_prompt_may_be_wrapped_in_an_object(server):
    wrapped, brief = {"prompt_string": "abc"}, {"n_predict": 4}
    results = server.json("/completion", brief | {"prompt": ["abc", wrapped]})
    results.append(server.json("/completion", brief | {"prompt": wrapped}))
    assert {(result["prompt"], result["content"]) for result in results} == {("abc", results[0]["content"])}
    plain, same = server.json("/embedding", {"content": ["abc", wrapped]})
    assert plain["embedding"] == same["embedding"]
    error = server.json("/completion", {"prompt": wrapped | {"multimodal_data": ["AAAA"]}}, status=400)["error"]
    assert error["message"].startswith("prompt.multimodal_data[0]: this model cannot see")


def test_a_verbose_reply_shows_its_prompt_and_settings(server):
    request = HELLO | {"logit_bias": [[7, 1.5], [8, False]], "top_logprobs": 2}
    assert "__verbose" not in server.json("/v1/chat/completions", request)
    shown = server.json("/v1/chat/completions", request | {"verbose": True})["__verbose"]
    assert shown["prompt"] == server.json("/apply-template", HELLO)["prompt"] and shown["stop_type"] == "limit"
    settings = shown["generation_settings"]
    assert settings["logit_bias"] == [{"token": 7, "bias": 1.5}, {"token": 8, "bias": None}]
    assert (settings["n_probs"], settings["stream"]) == (2, False)


def test_metrics_tell_the_longest_sequence_and_when_counting_began(server):
    for length in (300, 10):
        server.json("/completion", {"prompt": [5] * length, "n_predict": 3, "ignore_eos": True})
    assert server.metric("n_tokens_max") == 303
    assert 0 <= time.time() - int(server.call("/metrics").getheader("Process-Start-Time-Unix")) < 3600


def test_mistakes_are_refused_as_llama_server_refuses_them(server):
    both = {"add_generation_prompt": True, "continue_final_message": True}
    request = {"messages": [*HELLO["messages"], {"role": "assistant", "content": "Hi"}]} | both
    assert "cannot both" in server.json("/v1/chat/completions", request, status=400)["error"]["message"]
    assert "too large" in server.json("/v1/embeddings", {"input": [5] * 9999}, status=400)["error"]["message"]


def test_flags_that_have_nothing_to_act_on_get_a_note(model, tmp_path):
    switches = ["--no-kv-offload", "--no-op-offload", "--no-host", "--no-agent", "--no-models-autoload", "-cmoed"]
    valued = {"--cpu-strict": 0, "--tools": "none", "-devd": "CUDA0", "--main-gpu": 1}
    valued |= {"--prio-draft": 2, "--cpu-strict-draft": 0}
    valued |= {"--device": "CUDA0", "--split-mode": "row", "--override-tensor": "exps=CPU"}
    flags = [*switches, *(part for pair in valued.items() for part in pair)]
    with serve("-m", model, "-t", 1, "-ngl", 99, *flags, env={"CRIA_PLUGIN_DIR": str(tmp_path)}) as server:
        assert [flag for flag in [*switches, *valued] if f"{flag} has no effect" not in server.log()] == []


@pytest.mark.parametrize("flags", [["--cpu-strict", "1"], ["--tools", "all"], ["--ssl-key-file", ""]])
def test_a_flag_that_turns_on_what_cria_lacks_stops_the_start(model, flags):
    refused = cria("serve", "-m", model, "--port", 0, *flags, check=False, timeout=30)
    assert refused.returncode == 1 and f"{flags[0]} is not supported" in refused.stderr.decode()
