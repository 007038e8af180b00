"""Running requests with a drafter, at a fixed draft length, and seeing each draft."""

import json

import numpy as np
from harness import tool
from tiny_models import N_VOCAB, TOKENS

ABSENT = -100  # Stands for the logit of a token outside a draft vocabulary.

JOB = {
    "n_guesses": 3,
    "max_tokens": 60,
    "temperature": 0,
    "ignore_eos": True,
    "grammar": None,
    "at_once": 1,  # Requests run in groups of this many, and a later group may reuse an earlier one's cache.
    "unified": True,
    "n_ctx": 512,
    "n_ubatch": 512,
    "cache_type": "i16",
    "draft_quant": None,
    "n_gpu_layers": 0,
}

# A script decides what the target draws and what the drafter guesses at each position, so that a reference needs no
# sampler. The gaps between wrong guesses give every acceptance length, and the text crosses two pages' ends.
N_PROMPT, TEXT = 50, [max(token, 3) for token in TOKENS[:140]]  # Without the control tokens, which could end it.
WRONG = {*range(51, 140, 13), *range(53, 140, 13), *range(56, 140, 13), 60, 86}
GUESSES = [(token + (position in WRONG)) % N_VOCAB for position, token in enumerate(TEXT)]
ANCHORS = range(N_PROMPT, len(TEXT) - JOB["n_guesses"] - 1)


def trace(setup, prompts, seeds=None, **options):
    """For each prompt: tokens, events (tokens, text and logprobs, in hex), steps, drafted, accepted, cached, the
    engine's preemptions, and rounds with each draft's anchor, guesses, logits and how many were made together. The
    first also has scores: all of a tuned drafter's logits."""
    requests = [{"prompt": prompt, "seed": seed} for prompt, seed in zip(prompts, seeds or range(64), strict=False)]
    job = json.dumps(JOB | setup | options | {"requests": requests}, default=str)
    return json.loads(tool("draft_trace", stdin=job.encode()).stdout.splitlines()[-1])


def drafts_of(result):
    return [(draft["anchor"], draft["guesses"]) for draft in result["rounds"]]


def scripted_outputs(setup, **options):
    """For each of the script's drafts, by anchor: [guesses, vocabulary], and DSpark's confidence as one more column."""
    script = {"text": TEXT, "guesses": GUESSES, "max_tokens": len(TEXT) - N_PROMPT}
    exact = {"cache_type": "f32", "draft_quant": "none"}
    (result,) = trace(setup, [TEXT[:N_PROMPT]], **script | exact | options)
    assert result["tokens"] == TEXT[N_PROMPT:]
    rounds = (draft for draft in result["rounds"] if draft["anchor"] in ANCHORS)
    outputs = {draft["anchor"]: np.maximum(draft["logits"], ABSENT) for draft in rounds}
    assert len(outputs) > 15
    return outputs


def error_against(reference, outputs):
    """The largest difference, as a share of the range. The reference has every anchor."""
    want = reference[[ANCHORS.index(anchor) for anchor in outputs]]
    return np.abs(np.stack(list(outputs.values())) - want).max() / np.ptp(want[want > ABSENT])
