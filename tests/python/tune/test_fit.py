"""What tuning computes, against NumPy, and what the engine makes of it."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from drafting import drafts_of, trace
from forward import log_softmax
from harness import tool
from safetensors.numpy import load_file
from tuning import HELD_OUT, LAYERS, N_REPLIES, Drafter, dense, next_state, path_in, read_replies, tune, write_model


def test_the_network_and_its_gradients():
    dump = json.loads(tool("network_gradients").stdout)
    layers = {name: list(map(np.array, layer["values"])) for name, layer in zip(LAYERS, dump["layers"], strict=True)}

    def run():
        states = [dense(layers, "encoder", np.array(dump["features"]))]
        for embeddings in np.split(np.array(dump["embeddings"]), [5, 8]):
            states.append(next_state(layers, states[-1][: len(embeddings)], embeddings))
        return np.concatenate(states[1:])

    np.testing.assert_allclose(dump["states"], run(), atol=1e-5)
    for name, layer in zip(LAYERS, dump["layers"], strict=True):
        for values, gradient in zip(layers[name], layer["gradients"], strict=True):
            measured, before = np.zeros_like(values), run()
            for place in np.ndindex(values.shape):
                values[place] += 1e-7
                measured[place] = ((run() - before) * dump["slopes"]).sum() / 1e-7
                values[place] -= 1e-7
            assert np.abs(measured).max() > 0.01
            np.testing.assert_allclose(gradient, measured, atol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A drafter with the replies that it was fitted to, which are kept if it cannot be written."""
    folder = tmp_path_factory.mktemp("tuned")
    model = write_model("qwen2", folder)
    done = tune(folder, "-m", model)
    path = path_in(done).rename(folder / "drafter.gguf")
    path_in(done).mkdir()
    assert tune(folder, "-m", model, check=False).returncode == 1
    weights = load_file(model / "model.safetensors")
    return SimpleNamespace(
        setup={"target": model, "drafter": path},
        drafter=Drafter(path),
        replies=read_replies(path_in(done).with_suffix(".replies")),
        embedding=weights["model.embed_tokens.weight"],
        head=weights["lm_head.weight"],
        share_right=int(re.search(rb"(\d+)% of first guesses", done.stderr)[1]) / 100,
    )


def test_each_token_is_kept_with_the_state_that_it_was_drawn_from(tuned):
    assert [reply.index for reply in tuned.replies] == list(range(N_REPLIES))
    assert len({reply.tokens[: reply.n_prompt].tobytes() for reply in tuned.replies}) == N_REPLIES
    for reply in tuned.replies:
        logprobs = log_softmax(reply.features[:, -1] @ tuned.head.T)
        np.testing.assert_allclose(np.take_along_axis(logprobs, reply.likeliest, 1), reply.logprobs, atol=0.05)


def test_the_features_are_standardised(tuned):
    features = tuned.drafter.standardise("feature_norm", np.concatenate([reply.features for reply in tuned.replies]))
    assert np.abs(features.mean(0)).max() < 0.01 and np.abs(features.std(0) - 1).max() < 0.02


def test_the_small_head_gives_the_models_logits(tuned):
    """Its rows are in the order of their tokens' mass, and its columns are the logits' principal directions."""
    likeliest = np.concatenate([reply.likeliest for reply in tuned.replies]).ravel()
    chances = np.exp(np.concatenate([reply.logprobs for reply in tuned.replies])).ravel()
    tokens = tuned.drafter.head_tokens
    masses = np.bincount(likeliest, chances, len(tuned.head))[tokens] + 300 / (300 + tokens)
    assert np.diff(masses).max() < 0.01

    shares = np.sqrt(masses) / np.sqrt(masses).sum()
    logits = np.concatenate([reply.features[:, -1] for reply in tuned.replies]) @ tuned.head[tokens].T
    logits -= logits @ shares[:, None]
    weights, biases = tuned.drafter.layers["output"]
    np.testing.assert_allclose(biases, logits.mean(0), atol=0.02)
    _, _, directions = np.linalg.svd((logits - biases) * np.sqrt(shares), full_matrices=False)
    leading = weights[:, ::-1][:, :3].T * np.sqrt(shares)
    assert np.abs((leading * directions[:3]).sum(1) / np.linalg.norm(leading, axis=1)).min() > 0.98
    states = np.linalg.lstsq(weights, (logits - biases).T)[0]
    assert states.var() == pytest.approx(1, abs=0.05)


def first_guesses(tuned, indices):
    """The features, embeddings and right answers of some replies."""
    replies = [tuned.replies[index] for index in indices]
    features = np.concatenate([reply.features[:-1] for reply in replies])
    embeddings = tuned.embedding[np.concatenate([reply.tokens[reply.n_prompt : -1] for reply in replies])]
    return features, embeddings, np.concatenate([reply.likeliest[1:, 0] for reply in replies])


def test_the_network_has_learned_and_the_judge_improves_on_it(tuned):
    features, embeddings, answers = first_guesses(tuned, HELD_OUT)
    guesses = tuned.drafter.head_tokens[tuned.drafter.logits(features, embeddings[None])[0].argmax(1)]
    share_right = (guesses == answers).mean()
    assert 0.5 < share_right < tuned.share_right + 0.01
    assert np.bincount(answers).max() / len(answers) < 0.2


def test_the_file_lists_the_replies_and_only_the_ends_of_their_prompts(tuned):
    listed = np.split(tuned.drafter.replies, np.flatnonzero(np.array(tuned.drafter.replies) == 2**32 - 1) + 1)[:-1]
    expected = [reply.tokens[reply.n_prompt - 8 :].tolist() for reply in tuned.replies]
    assert sorted(reply[:-1].tolist() for reply in listed) == sorted(expected)


def test_the_engine_computes_the_same_network(tuned):
    reply = max(tuned.replies, key=lambda reply: len(reply.features))
    prompt = reply.tokens[: reply.n_prompt + 20].tolist()
    (result,) = trace(tuned.setup, [prompt], max_tokens=5)
    tokens = [result["tokens"][0], *result["rounds"][0]["guesses"][:2]]
    want = tuned.drafter.logits(reply.features[20:21], tuned.embedding[tokens][:, None])[:, 0]
    assert np.abs(np.array(result["scores"][:3]) - want).max() < 0.02 * np.ptp(want)


PROMPTS = [np.random.RandomState(seed).randint(3, 260, 30).tolist() for seed in range(4)]


@pytest.mark.parametrize(("temperature", "least_gain"), [(0, 2.0), (0.8, 1.1)])
def test_its_guesses_are_accepted_and_change_no_bit(tuned, temperature, least_gain):
    drafted = trace(tuned.setup, PROMPTS, temperature=temperature, max_tokens=24)
    plain = trace(
        {"target": tuned.setup["target"], "spec_type": "none"}, PROMPTS, temperature=temperature, max_tokens=24
    )
    assert [result["events"] for result in drafted] == [result["events"] for result in plain]
    assert sum(result["steps"] for result in plain) > least_gain * sum(result["steps"] for result in drafted)


def test_a_sequences_drafts_do_not_depend_on_its_neighbours(tuned):
    alone, together = trace(tuned.setup, PROMPTS), trace(tuned.setup, PROMPTS, at_once=4)
    assert [drafts_of(result) for result in alone] == [drafts_of(result) for result in together]
    assert max(draft["together"] for result in together for draft in result["rounds"]) == 4
