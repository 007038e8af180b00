"""Drafting shows in nothing that a request yields, and a sequence's drafts depend on nothing but that sequence."""

import functools
import json
import re

import pytest
import tiny_drafters
from drafting import JOB, drafts_of, trace
from harness import cria, tool
from serving import serve
from tiny_models import N_VOCAB, TOKENS, write_folder

K = JOB["n_guesses"]
GRAMMAR = "root ::= ([a-z]{1,6} [0-9]?){40,}"
NEURAL = ["eagle3", "dflash", "dspark", "mtp", "assistant"]
NEURAL += [pytest.param(name, marks=pytest.mark.full) for name in ("dflash-2", "mtp-qwen4exp")]
# A target and a draft model. Between them they have every kind of cache, on either side.
MODEL_PAIRS = ["llama+qwen3", "gemma3+qwen35", "qwen35+gemma4-e2b"]
PROMPTS = [TOKENS[:37], TOKENS[60:140]]


@pytest.fixture(scope="module")
def setup_of(tmp_path_factory):
    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp("pair")
        if name == "ngram":
            return {"target": write_folder("llama", folder), "spec_type": "ngram"}
        if "+" not in name:
            return tiny_drafters.write_pair(name, folder)
        target, drafter = (write_folder(part, folder) for part in name.split("+"))
        return {"target": target, "drafter": drafter, "spec_type": "draft-simple"}

    return write


def without_drafter(setup):
    return {"target": setup["target"], "spec_type": "none"}


def nearly(text):
    """Guesses whose mistakes lie 1, 2, 3, 4 and then 6 apart."""
    return [(token + (position % 16 in (0, 1, 3, 6, 10))) % N_VOCAB for position, token in enumerate(text)]


def acceptance_lengths(result, text):
    right = ([guess == text[anchor + 1 + i] for i, guess in enumerate(draft)] for anchor, draft in drafts_of(result))
    return {[*marks, False].index(False) for marks in right}


# ---- The text ----


@pytest.mark.parametrize("grammar", [None, GRAMMAR], ids=["free", "grammar"])
@pytest.mark.parametrize("temperature", [0, 0.8])
@pytest.mark.parametrize("name", ["ngram", *MODEL_PAIRS, *NEURAL])
def test_tokens_and_logprobs_are_those_without_a_drafter(name, temperature, grammar, setup_of):
    """A random drafter is almost never right, so a script also stands in for its draws."""
    setup, prompts = setup_of(name), [TOKENS[:150] if name == "ngram" else PROMPTS[0]]
    options = {"temperature": temperature, "grammar": grammar}
    (plain,) = trace(without_drafter(setup), prompts, **options)
    (drafted,) = trace(setup, prompts, **options)
    assert drafted["events"] == plain["events"] and len(plain["tokens"]) == JOB["max_tokens"]
    assert drafted["rounds"] and not plain["rounds"]
    if name == "ngram":
        return
    text = prompts[0] + plain["tokens"]
    (scripted,) = trace(setup, prompts, guesses=nearly(text), **options)
    assert scripted["events"] == plain["events"]
    assert acceptance_lengths(scripted, text) == set(range(K + 1))
    assert scripted["steps"] + scripted["accepted"] == JOB["max_tokens"]


@pytest.mark.parametrize("variant", tiny_drafters.WITH_A_HEAD)
def test_a_familys_own_head_drafts_unasked_and_changes_no_bit(variant, setup_of):
    setup = setup_of(f"mtp-{variant}")
    (plain,) = trace(without_drafter(setup), PROMPTS[:1], temperature=0.8)
    text = PROMPTS[0] + plain["tokens"]
    (drafted,) = trace(setup, PROMPTS[:1], temperature=0.8, guesses=nearly(text), spec_type=None)
    assert drafted["events"] == plain["events"]
    assert acceptance_lengths(drafted, text) == set(range(K + 1))


@pytest.mark.parametrize("temperature", [0, 0.8, 2])
@pytest.mark.parametrize("name", ["llama", "gemma4-e2b", "qwen35"])
def test_a_model_that_drafts_for_itself_is_always_right(name, temperature, setup_of):
    for result in trace(setup_of(f"{name}+{name}"), PROMPTS, temperature=temperature, draft_quant="none", at_once=2):
        assert result["accepted"] == result["drafted"] == 44
        assert result["steps"] == 16


@pytest.mark.sanitized
@pytest.mark.parametrize("n_seeds", [1, pytest.param(20, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["llama+llama", *MODEL_PAIRS, *NEURAL])
def test_requests_in_a_mix_get_the_bits_they_get_without_a_drafter(name, n_seeds, setup_of):
    """With stop strings, reasoning budgets, several choices, reuse, pre-emption and cancelling."""
    setup = setup_of(name)
    done = tool("request_mixes", setup["target"], n_seeds, setup["spec_type"], *filter(None, [setup.get("drafter")]))
    seen = json.loads(done.stdout.splitlines()[-1])
    assert min(seen["drafts"], seen["cached_tokens"]) > 0


@pytest.mark.parametrize("name", ["gemma3+qwen35", "eagle3", "dspark", "assistant"])
def test_drafting_allocates_nothing_and_builds_no_graph(name, setup_of):
    counts = json.loads(tool("step_allocations", setup_of(name)["target"], setup_of(name)["drafter"]).stdout)
    assert min(counts["submitting"], counts["drafted"]) > 0 and (counts["allocations"], counts["graphs"]) == (0, 0)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["llama+qwen3", "eagle3", "dflash", "dspark", "assistant"])
def test_failures_do_no_harm(name, setup_of):
    tool("draft_failures", setup_of(name)["target"], setup_of(name)["drafter"])


# ---- The drafts ----


def outcome(result):
    return drafts_of(result), result["drafted"], result["accepted"], result["events"]


@pytest.mark.parametrize("unified", [True, False], ids=["unified", "split"])
@pytest.mark.parametrize("temperature", [0, 0.8])
@pytest.mark.parametrize("name", ["llama+qwen3", *NEURAL])
def test_two_prompts_at_once_get_the_drafts_that_they_get_alone(name, temperature, unified, setup_of):
    alone = trace(setup_of(name), PROMPTS, temperature=temperature)
    together = trace(setup_of(name), PROMPTS, temperature=temperature, at_once=2, unified=unified)
    assert list(map(outcome, together)) == list(map(outcome, alone))
    assert all(sum(draft["together"] == 2 for draft in result["rounds"]) >= 10 for result in together)


@pytest.mark.parametrize("name", ["eagle3", "dflash", "dspark"])
def test_sequences_that_accept_different_amounts_get_the_drafts_that_they_get_alone(name, setup_of):
    """The script holds for the request with seed 0, whose guesses it makes right. The other's are its drafter's."""
    setup = setup_of(name)
    (plain,) = trace(without_drafter(setup), PROMPTS[:1])
    script = {"guesses": nearly(PROMPTS[0] + plain["tokens"])}
    alone, together = (trace(setup, PROMPTS, at_once=at_once, **script) for at_once in (1, 2))
    assert list(map(outcome, together)) == list(map(outcome, alone))
    assert [draft["logits"] for draft in together[0]["rounds"]] == [draft["logits"] for draft in alone[0]["rounds"]]
    assert together[0]["accepted"] > 20 > together[1]["accepted"]


@pytest.mark.parametrize("name", [*MODEL_PAIRS, *NEURAL])
def test_drafts_do_not_depend_on_chunks_reuse_or_preemption(name, setup_of):
    setup, options = setup_of(name), {"max_tokens": 40, "seeds": [1] * 4}
    prompts = [TOKENS[:100], TOKENS[:100], TOKENS[:64] + TOKENS[:36], TOKENS[:70] + TOKENS[:30]]
    alone = [trace(setup, [prompt], **options)[0] for prompt in prompts]

    reused = trace(setup, prompts, n_ubatch=23, **options)
    assert list(map(outcome, reused)) == list(map(outcome, alone))
    assert reused[1]["cached"] >= 98

    # A sequence drafts nothing while the pool is short of room, or while it is recomputed.
    crowded = trace(setup, prompts[2:], at_once=2, n_ctx=256, **options)
    assert crowded[0]["preemptions"] > 0
    for got, want, prompt in zip(crowded, alone[2:], prompts[2:], strict=True):
        expected = dict(drafts_of(want))
        for at, _ in drafts_of(got):
            if at not in expected:  # Its steps fell elsewhere.
                longer = prompt + want["tokens"][: at - len(prompt)]
                expected |= drafts_of(trace(setup, [longer], **options | {"max_tokens": 140 - len(longer)})[0])
        assert max(dict(drafts_of(got))) > 128 and all(expected[at] == draft for at, draft in drafts_of(got))


# ---- What users see ----

FIXED = ("--spec-draft-n-min", K, "--spec-draft-n-max", K, "--spec-draft-quant", "none", "-t", 1)


def test_the_summary_of_a_run_gives_the_acceptance(setup_of):
    model = setup_of("llama+llama")["target"]
    flags = ("run", "-m", model, "-p", "hello", "-n", 21, "--seed", 1, "--ignore-eos")
    drafted, plain = cria(*flags, "-md", model, *FIXED), cria(*flags, "--spec-type", "none")
    assert drafted.stdout == plain.stdout
    assert b"15 of 15 drafted kept" in drafted.stderr and b"drafted" not in plain.stderr


def test_a_server_reports_acceptance(setup_of):
    model = setup_of("llama+llama")["target"]
    with serve("-m", model, "-md", model, *FIXED, "--metrics") as server:
        timings = server.json("/completion", {"prompt": "hello", "n_predict": 21, "ignore_eos": True})["timings"]
        assert (timings["draft_n"], timings["draft_n_accepted"]) == (15, 15)
        counts = [server.metric(f"spec_decode_num_{name}_total") for name in ("drafts", "accepted_tokens")]
        assert counts == [5, 15]


@pytest.mark.parametrize("name", ["eagle3", "dflash-deepspec", "dspark", "assistant", "llama+qwen3"])
def test_the_kind_of_drafter_is_read_from_its_file(name, setup_of):
    setup = setup_of(name)
    with serve("-m", setup["target"], "-md", setup["drafter"], "-t", 1) as server:
        assert re.search(r"drafting: (\S+)", server.log())[1] == f"ngram,{setup['spec_type']}"
