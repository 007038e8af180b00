"""The sampler, from its flags to the drawn token, against sampling_reference.py."""

import itertools
import json
import random

import gguf
import numpy as np
import pytest
from harness import tool
from sampling_reference import Reference, likeliest_first, log_softmax
from scipy import stats

ENDS = [1, 0]


def texts_of(n_vocab):
    """Short words over a few letters, so that many begin alike or hold a DRY breaker."""
    words = ("".join(word) for n in itertools.count(1) for word in itertools.product("abc:d", repeat=n))
    return [text.encode() for text in ["<|endoftext|>", "<|im_end|>", *itertools.islice(words, n_vocab - 2)]]


def write_vocabulary(path, n_vocab, add_keys=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(texts_of(n_vocab))
    writer.add_token_types([3, 3] + [1] * (n_vocab - 2))
    writer.add_token_merges(["a a"])
    writer.add_eos_token_id(0)
    writer.add_eot_token_id(1)
    if add_keys:
        add_keys(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def flags_of(settings):
    flags = []
    for name, value in ({"seed": 1} | settings).items():
        for item in value if isinstance(value, list) else [value]:
            flags.append(f"--{name}={item[0]}{item[1]:+}" if name == "logit_bias" else f"--{name}={item}".lower())
    return flags


def case(settings, logits, history=(), n_draws=1, **more):
    logits = np.asarray(logits, np.float32).tolist()
    own = {"settings": settings, "flags": flags_of(settings), "logits": logits, "history": list(history)}
    return own | {"n_draws": n_draws, "logprobs": "post"} | more


def sample(vocabulary, cases):
    sent = [{key: value for key, value in one.items() if key != "settings" and value is not None} for one in cases]
    return json.loads(tool("sample_rows", vocabulary, stdin=json.dumps(sent).encode()).stdout)


def check_against_reference(vocabulary, cases, recommended=None, suppressed=()):
    texts = texts_of(len(cases[0]["logits"]))
    for number, (one, draws) in enumerate(zip(cases, sample(vocabulary, cases), strict=True)):
        assert isinstance(draws, list), (draws, one["flags"])
        reference = Reference(texts, ENDS, (recommended or {}) | one["settings"], suppressed, one.get("choice", 0))
        history = list(one["history"])
        for draw in draws:
            where = f"case {number}, position {len(history)}: {one['settings']}"
            expected = reference.draw(one["logits"], history, one.get("allowed"))
            assert (draw is None) == (expected is None), where
            if draw is None:
                break
            (token, logprob, top), (wanted, log_p) = draw, expected
            ids, logprobs = (list(column) for column in zip(*top, strict=True))
            assert len(set(ids)) == min((log_p > -np.inf).sum(), 256), where
            assert logprobs == sorted(logprobs, reverse=True), where
            best = likeliest_first(log_p)[:256]
            np.testing.assert_allclose(logprobs, log_p[ids], rtol=2e-6, atol=2e-5, err_msg=where)
            np.testing.assert_allclose(logprobs, log_p[best], rtol=2e-6, atol=2e-5, err_msg=where)
            assert token == wanted and logprob == pytest.approx(log_p[token], rel=2e-6, abs=2e-5), where
            history.append(token)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """So few tokens that the top logprobs show every survivor."""
    return write_vocabulary(tmp_path_factory.mktemp("sampling") / "small.gguf", 203)


def shapes(n_vocab, seed):
    rng = np.random.default_rng(seed)
    peaked = rng.normal(0, 2, n_vocab)
    peaked[rng.integers(n_vocab, size=4)] += rng.uniform(6, 12, 4)
    return {
        "normal": rng.normal(0, 3, n_vocab),
        "peaked": peaked,
        "flat": rng.normal(0, 0.1, n_vocab),
        "ties": rng.integers(-3, 3, n_vocab) * 1.5,
        "equal": np.zeros(n_vocab) * rng.choice([-1, 1], n_vocab),
        "rising": np.linspace(-20, 5, n_vocab),
        "far apart": rng.normal(0, 300, n_vocab),
    }


def repetitive(rng):
    phrase = rng.choices(range(2, 40), k=rng.randint(1, 6))
    return [token for _ in range(rng.randint(0, 12)) for token in rng.choice([phrase, phrase, [rng.randrange(40)]])]


# Each letter of --sampler-seq with settings to try, its edges among them.
SAMPLERS = {
    "": [{}],
    "e": [
        {"repeat_penalty": 1.3},
        {"repeat_penalty": 0.7, "frequency_penalty": 0.4, "presence_penalty": -0.3, "repeat_last_n": 5},
        {"frequency_penalty": 1.1, "repeat_last_n": -1},
    ],
    "d": [
        {"dry_multiplier": 0.8},
        {"dry_multiplier": 2.0, "dry_base": 1.1, "dry_allowed_length": 0, "dry_penalty_last_n": -1},
        {"dry_multiplier": 1.0, "dry_allowed_length": 1, "dry_sequence_breaker": ["none"], "dry_penalty_last_n": 9},
        {"dry_multiplier": 1.0, "dry_allowed_length": 1, "dry_sequence_breaker": ["bca", "dd", "a:bb"]},
    ],
    "s": [{"top_n_sigma": 0.7}, {"top_n_sigma": 2.1}],
    "k": [{"top_k": k} for k in (1, 2, 40, 202, 203, 10**9)],
    "y": [{"typical": 0.0}, {"typical": 0.45}, {"typical": 0.9, "min_keep": 30}],
    "p": [{"top_p": 0.0}, {"top_p": 0.5}, {"top_p": 0.99}, {"top_p": 0.1, "min_keep": 7}, {"min_keep": 10**6}],
    "m": [{"min_p": 1.0}, {"min_p": 0.05}, {"min_p": 0.5, "min_keep": 12}],
    "x": [
        {"xtc_probability": 1.0, "xtc_threshold": 0.02},
        {"xtc_probability": 0.5, "xtc_threshold": 0.0},
        {"xtc_probability": 1.0, "xtc_threshold": 0.001, "min_keep": 150},
    ],
    "t": [
        {"temp": 0.0},
        {"temp": 0.3},
        {"temp": 5.0},
        {"temp": 1.0, "dynatemp_range": 0.5},
        {"temp": 1.5, "dynatemp_range": 1.0, "dynatemp_exp": 0.5},
    ],
    "i": [{}, {"ignore_eos": True}, {"logit_bias": [(0, -15.0), (1, -15.0)]}],
    "a": [{"adaptive_target": 0.3}, {"adaptive_target": 0.9, "adaptive_decay": 0.5}, {"adaptive_target": -1.0}],
    "mirostat": [
        {"mirostat": version, "mirostat_ent": tau, "mirostat_lr": 0.5} for version in (1, 2) for tau in (0.1, 3)
    ],
}


@pytest.mark.parametrize("letter", SAMPLERS)
def test_each_sampler_alone(small, letter):
    rng, cases = random.Random(letter), []
    order = {} if letter == "mirostat" else {"sampler_seq": letter}
    for settings, logits in itertools.product(SAMPLERS[letter], shapes(203, 1).values()):
        for allowed in (None, rng.sample(range(203), 60), [9, 10], [77]):
            cases.append(case(order | settings, logits, repetitive(rng), n_draws=3, allowed=allowed))
    check_against_reference(small, cases)


def random_settings(rng, n_vocab):
    letters = rng.choices("edskypmxtia", weights=[2, 2, 2, 3, 2, 3, 3, 2, 3, 1, 1], k=rng.randint(1, 7))
    settings = {"seed": rng.getrandbits(63), "sampler_seq": "".join(letters)}
    for letter in letters:
        # A dynamic temperature that can reach 0 magnifies the entropy's rounding without bound, here as in cria.
        settings |= ({"dynatemp_range": 0.0} if letter == "t" else {}) | rng.choice(SAMPLERS[letter])
    biases = [(rng.randrange(n_vocab), rng.choice([-np.inf, -2.5, 4.0])) for _ in range(rng.randint(0, 30))]
    return settings | {"logit_bias": biases}


def test_samplers_in_any_order(small):
    rng, cases = random.Random(2), []
    for seed in range(300):
        logits = shapes(203, seed)[rng.choice(["normal", "peaked", "ties"])]
        cases.append(case(random_settings(rng, 203), logits, repetitive(rng), n_draws=3, choice=rng.randrange(3)))
    check_against_reference(small, cases)


def test_temperature_0_with_a_range_is_not_greedy(small):
    check_against_reference(small, [case({"temp": 0.0, "dynatemp_range": 1.0}, shapes(203, 2)["normal"], n_draws=9)])


def test_a_large_vocabulary(tmp_path):
    n_vocab = 9001
    chains = [{}, {"top_k": 0, "min_p": 0.0}, {"top_k": 300, "top_p": 1.0}, {"top_k": 3000, "min_p": 0.0}]
    chains += [{"sampler_seq": "y", "typical": 0.7}, {"sampler_seq": "st", "top_n_sigma": 1.0}, {"mirostat": 1}]
    cases = [case(chain, logits, n_draws=3) for chain in chains for logits in shapes(n_vocab, 3).values()]
    check_against_reference(write_vocabulary(tmp_path / "large.gguf", n_vocab), cases)


def test_raw_logprobs_ignore_the_samplers(small):
    logits = shapes(203, 4)["ties"]
    settings = {"temp": 0.2, "logit_bias": [(5, 100.0)]}
    [[[token, logprob, top]]] = sample(small, [case(settings, logits, logprobs="raw", allowed=[5, 6])])
    expected = log_softmax(logits)
    assert token == 5 and logprob == pytest.approx(expected[5], abs=1e-6)
    assert [token for token, _ in top] == likeliest_first(logits).tolist()
    np.testing.assert_allclose([value for _, value in top], np.sort(expected)[::-1], atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"sampler_seq": ""}, {"sampler_seq": "pt", "temp": 1.7, "seed": 0}], ids=str)
def test_100000_draws_follow_the_distribution(small, settings):
    logits = np.random.default_rng(5).normal(0, 1, 203)
    [tokens] = sample(small, [case(settings, logits, n_draws=100_000, logprobs=None)])
    p = np.exp(Reference(texts_of(203), ENDS, settings).draw(logits, [])[1])
    counts = np.bincount(tokens, minlength=203)
    assert not counts[p == 0].any()
    assert stats.chisquare(counts[p > 0], 100_000 * p[p > 0]).pvalue > 0.001
    pairs = np.zeros((4, 4))
    np.add.at(pairs, (np.array(tokens[::2]) % 4, np.array(tokens[1::2]) % 4), 1)
    assert stats.chi2_contingency(pairs).pvalue > 0.001, "a draw depends on the one before"


def test_seeds_and_choices_give_unrelated_draws(small):
    variants = [({"seed": seed, "sampler_seq": ""}, choice) for seed in (1, 2, 2**32 + 1) for choice in (0, 1)]
    cases = [case(settings, np.zeros(203), n_draws=2000, logprobs=None, choice=choice) for settings, choice in variants]
    for a, b in itertools.combinations(np.array(sample(small, cases)), 2):
        assert max((a == b).sum(), (a[1:] == b[:-1]).sum(), (a[:-1] == b[1:]).sum()) < 30  # Chance gives about 10.


def test_a_suppressed_token_is_never_drawn(tmp_path):
    path = write_vocabulary(
        tmp_path / "v.gguf", 203, lambda w: w.add_array("tokenizer.ggml.suppress_tokens", [7, 1, 999])
    )
    logits, bias = shapes(203, 6)["flat"], {"logit_bias": [(7, 100.0), (1, 100.0)]}
    chains = [{}, {"temp": 0.0}, {"sampler_seq": ""}, {"sampler_seq": "i"}, {"mirostat": 2}]
    for tokens in sample(path, [case(chain | bias, logits, n_draws=300, logprobs=None) for chain in chains]):
        assert len(tokens) == 300 and not {1, 7} & set(tokens)
    check_against_reference(path, [case(chain | bias, logits) for chain in chains], suppressed=[1, 7])
    assert sample(path, [case(bias, logits, allowed=[7])]) == [[None]]


def test_the_model_recommends_and_flags_override(tmp_path):
    def add_keys(writer):
        writer.add_string("general.sampling.sequence", "Temp;penalties;top-k;nucleus;minp;xtc")
        writer.add_int32("general.sampling.top_k", 9)
        writer.add_int32("general.sampling.penalty_last_n", -1)
        numbers = {"top_p": 0.9, "min_p": 0.01, "temp": 2.0, "penalty_repeat": 1.5, "mirostat_tau": 2.0}
        for name, value in (numbers | {"xtc_probability": 0.5, "xtc_threshold": 0.15, "mirostat_eta": 0.7}).items():
            writer.add_float32(f"general.sampling.{name}", value)

    recommended = {"sampler_seq": "tekpmx", "top_k": 9, "top_p": 0.9, "min_p": 0.01, "temp": 2.0, "repeat_penalty": 1.5}
    recommended |= {"repeat_last_n": -1, "xtc_probability": 0.5, "xtc_threshold": 0.15}
    recommended |= {"mirostat_ent": 2.0, "mirostat_lr": 0.7}
    logits = shapes(203, 7)["normal"]
    cases = [case(given, logits, range(100), n_draws=6) for given in ({}, {"top_k": 40, "temp": 0.8}, {"mirostat": 2})]
    check_against_reference(write_vocabulary(tmp_path / "v.gguf", 203, add_keys), cases, recommended)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temp": "nan"}, "--temp"),
        ({"top_p": -0.5}, "top_p is -0.5"),
        ({"min_p": 2}, "min_p is 2"),
        ({"repeat_penalty": 0}, "repeat_penalty is 0"),
        ({"mirostat": 3}, "mirostat is 3"),
        ({"adaptive_decay": 1}, "adaptive_decay is 1"),
        ({"seed": -2}, "--seed"),
        ({"samplers": "top_k;top_q"}, '"top_q"'),
        ({"sampler_seq": "kz"}, '"z"; use penalties (e), dry (d),'),
        ({"sampler_seq": "k" * 17}, "at most 16"),
        ({"dry_sequence_breaker": [""]}, "dry_sequence_breakers[0]"),
        ({"logit_bias": [(203, 1.0)]}, "logit_bias names token 203"),
        ({"logit_bias": [(3, np.inf)]}, "logit_bias of token 3"),
        ({"logit_bias": [(3, np.nan)]}, "logit_bias of token 3"),
        ({"logit_bias": [(token, -np.inf) for token in range(2, 203)], "ignore_eos": True}, "logit_bias leaves no"),
    ],
)
def test_a_bad_setting_is_named(small, settings, words):
    [message] = sample(small, [case(settings, np.zeros(203))])
    assert words in message
