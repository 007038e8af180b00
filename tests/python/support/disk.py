"""Running a model with a cache on disk, each time in a new process, and looking at what it leaves there."""

import numpy as np
from drafting import trace
from tiny_models import N_VOCAB

PAGE = 64
N_REPLY = 40


def text(seed, length):
    return np.random.RandomState(seed).randint(3, N_VOCAB, length).tolist()


PROMPT = text(1, 270)


def once(setup, prompt, **options):
    return trace(setup, [prompt], **{"max_tokens": N_REPLY, "temperature": 0.8} | options)[0]


def check_resuming(setup, folder, **options):
    """After a restart, the same prompt, a chat's next turn and a branch all get the bits and drafts of a cold start."""
    cold = once(setup, PROMPT, **options)
    assert once(setup, PROMPT, cache_dir=folder, **options) == cold
    turn, branch = PROMPT + cold["tokens"] + text(2, 70), PROMPT[:200] + text(3, 70)
    # A recurrent state goes back to before a step whose draft was not kept whole.
    for prompt, least in (PROMPT, len(PROMPT) - 1), (turn, len(PROMPT) + N_REPLY - 16), (branch, 0):
        resumed = once(setup, prompt, cache_dir=folder, **options)
        assert resumed["cached"] >= least
        assert resumed | {"cached": 0} == (cold if prompt is PROMPT else once(setup, prompt, **options))
    # Whatever the kind of cache, it can now resume where those two parted.
    assert once(setup, PROMPT[:200] + text(4, 70), cache_dir=folder, **options)["cached"] >= 3 * PAGE


def files_in(folder):
    return sorted(folder.glob("cria-cache/*.kv"))
