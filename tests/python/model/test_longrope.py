"""LongRoPE's factors follow the length of a request's text. The tiny model's original context is 64 tokens."""

import numpy as np
import pytest
from forward import F32_CACHE, log_softmax, logits, relative_error
from serving import serve
from tiny_models import TOKENS, write_folder
from tiny_reference import load, recording, sample

GREEDY = {"temperature": 0, "n_probs": 3, "ignore_eos": True, "return_tokens": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder("phi3-longrope", tmp_path_factory.mktemp("longrope"))


def test_a_prompt_gets_the_factors_that_transformers_gives_it(model):
    recorded = np.load(recording("phi3-longrope"))
    short, long = (logits(model, *F32_CACHE, "-ub", 50, tokens=TOKENS[:n]) for n in (64, 65))
    assert relative_error(sample(short), recorded["short"]) < 1e-4
    assert relative_error(sample(long), recorded["logits"][:65]) < 1e-4
    assert logits(model, *F32_CACHE, "-c", 64, tokens=TOKENS[:64]).tobytes() == short.tobytes()


def complete(server, prompt, n_predict, **options):
    return server.json("/completion", GREEDY | {"prompt": prompt, "n_predict": n_predict} | options)


def test_each_token_of_a_reply_is_that_of_its_text_as_a_prompt(model):
    """The model drafts for itself, so every guess is right unless the drafter has the wrong factors."""
    with serve("-m", model, "-t", 1, "-md", model, "--spec-draft-quant", "none", "--draft-min", 5, "--draft", 5) as s:
        reply = complete(s, TOKENS[:55], 24)
        text = TOKENS[:55] + reply["tokens"]
        afresh = [complete(s, text[:n], 1, cache_prompt=False)["completion_probabilities"][0] for n in range(55, 79)]
        assert reply["completion_probabilities"] == afresh
        assert reply["timings"]["draft_n_accepted"] == reply["timings"]["draft_n"] > 15
        # The cache has the text under either set of factors.
        for n in (60, 70):
            again = complete(s, text[:n], 1)
            assert again["completion_probabilities"] == [afresh[n - 55]] and again["timings"]["cache_n"] >= n - 2


@pytest.mark.full
def test_a_reply_that_outgrows_the_original_context_is_that_of_transformers(model):
    import torch

    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    want = load(model).generate(torch.tensor([TOKENS[:58]]), max_new_tokens=14, **options)
    with serve("-m", model, *F32_CACHE) as server:
        reply = complete(server, TOKENS[:58], 14)
    assert reply["tokens"] == want.sequences[0, 58:].tolist()
    logprobs = [token["logprob"] for token in reply["completion_probabilities"]]
    assert np.allclose(logprobs, log_softmax(torch.cat(want.logits).numpy()).max(axis=1), atol=1e-4)
