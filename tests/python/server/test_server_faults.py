"""Requests that other servers have got wrong, where the fault lay in the cache, the context or drafting."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from files import assert_refused
from harness import cria
from serving import serve

pytestmark = pytest.mark.sanitized

N_CTX = 1024
# As Qwen3's with thinking off, it gives an empty thought to the live turn alone.
TEMPLATE = tiny_models.CHAT_TEMPLATE.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n")


@pytest.fixture(scope="module", params=["llama", "gemma3-rescaled", "qwen35"])
def server(request, tmp_path_factory):
    """With full, windowed and recurrent layers in turn."""
    model = tiny_models.write_folder(request.param, tmp_path_factory.mktemp("model"), max_position_embeddings=4096)
    with serve("-m", model, "-t", 1, "-c", N_CTX, "--temp", 0, "--chat-template", TEMPLATE) as running:
        yield running


def complete(server, prompt, **options):
    request = {"prompt": prompt, "n_predict": 12, "n_probs": 2, "ignore_eos": True, "return_tokens": True}
    return server.json("/completion", request | options)


def essence(result):
    return [result[key] for key in ("content", "tokens", "completion_probabilities", "tokens_predicted", "stop_type")]


def test_one_prompt_sent_eight_times_at_once_gets_its_lone_reply(server):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: essence(complete(server, "Eight at once")), range(8)))
    assert results == [essence(complete(server, "Eight at once", cache_prompt=False))] * 8


def test_a_prefix_is_reused_whichever_slot_is_named(server):
    prompt = "A long prefix. " * 10
    cold, warm = (complete(server, prompt, id_slot=slot) for slot in (0, 1))
    assert warm["timings"]["prompt_n"] == 1 and essence(cold) == essence(warm)


def test_a_turn_that_is_no_prefix_of_the_next_is_reused_up_to_the_difference(server):
    first = [{"role": "user", "content": "Tell me more. " * 10}]
    second = [*first, {"role": "assistant", "content": "Why?"}, {"role": "user", "content": "Please."}]
    texts = [server.json("/apply-template", {"messages": messages})["prompt"] for messages in (first, second)]
    n_common = len(server.json("/tokenize", {"content": os.path.commonprefix(texts)})["tokens"])
    for messages in (first, second):
        reply = server.json("/v1/chat/completions", {"messages": messages, "max_tokens": 4})
    # A window or a recurrent state resumes where the last common message ended.
    assert n_common - len("\n<|im_start|>assistant\n") <= reply["timings"]["cache_n"] <= n_common


def test_requests_that_fit_only_one_at_a_time_all_finish(server):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda letter: complete(server, letter * 480, n_predict=60), "abcd")
    assert [result["tokens_predicted"] for result in results] == [60] * 4


def test_overflow_is_a_400_with_both_counts_and_a_full_context_ends_the_reply(server):
    error = server.json("/completion", {"prompt": "a" * 2000}, status=400)["error"]
    assert (error["code"], error["n_prompt_tokens"], error["n_ctx"]) == ("context_length_exceeded", 2000, N_CTX)
    filled = complete(server, "d" * (N_CTX - 3))
    assert (filled["truncated"], filled["tokens_predicted"]) == (True, 3)


def test_saving_a_slot_is_refused_and_not_pretended(server):
    server.json("/slots/0?action=save", {"filename": "slot"}, status=404)
    assert_refused(cria("serve", "--slot-save-path", ".", check=False), "--slot-save-path")


def test_drafting_changes_no_token_logprob_or_stop_on_a_k_quant(tmp_path):
    model = tiny_models.write_folder("llama", tmp_path, hidden_size=256, intermediate_size=256)
    repeats = {"grammar": 'root ::= "abcdefgh"{9}', "stop": "cdefghabcdefghabcd", "n_predict": 80, "ignore_eos": False}
    results = []
    for length in (0, 2, 7):
        flags = ["--quant", "Q4_K_M", "--temp", 0, "--spec-type", "ngram", "--draft-min", length, "--draft-max", length]
        with serve("-m", model, "-t", 1, *flags) as server:
            stopped = complete(server, "abcdefgh" * 4, **repeats)
            assert (stopped["timings"].get("draft_n_accepted", 0) > 0) == (length > 0)
            results.append([essence(stopped), essence(complete(server, "abc" * 9, n_predict=60))])
    assert results[0] == results[1] == results[2]
    assert (stopped["content"], stopped["tokens_predicted"], len(stopped["completion_probabilities"])) == ("ab", 20, 20)


def test_a_drafter_that_was_cut_short_stops_the_start(tmp_path):
    model, drafter = tiny_models.write_folder("llama", tmp_path), tmp_path / "drafter.gguf"
    cria("convert", model, drafter)
    size = drafter.stat().st_size
    os.truncate(drafter, size // 2)
    assert_refused(cria("serve", "--port", 0, "-m", model, "-md", drafter, check=False), drafter.name, str(size // 2))
