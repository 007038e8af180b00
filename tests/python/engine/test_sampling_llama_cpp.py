"""Each sampler's survivors and probabilities against llama.cpp's own, called through its C interface."""

import ctypes
import itertools
import random
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np
import pytest
from engine.test_sampling import SAMPLERS, case, repetitive, sample, shapes, write_vocabulary
from sampling_reference import DEFAULTS, softmax

N_VOCAB = 203
CANDIDATE = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])


class Candidates(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool)]


class ModelParams(ctypes.Structure):
    _fields_ = [("before", c_int64 * 8), ("vocab_only", c_bool), ("after", c_bool * 63)]


class Llama:
    def __init__(self, checkout, vocabulary):
        self.library = ctypes.CDLL(str(checkout / "build" / "bin" / "libllama.so"))
        params = self.call("model_default_params", result=ModelParams)
        params.vocab_only = True
        model = self.call("model_load_from_file", bytes(vocabulary), params)
        assert model
        self.vocab = c_void_p(self.call("model_get_vocab", c_void_p(model)))

    def call(self, name, *arguments, result=c_void_p):
        function = getattr(self.library, "llama_" + name)
        function.restype = result
        return function(*arguments)

    def sampler(self, letter, settings):
        s = DEFAULTS | settings
        real = {name: c_float(value) for name, value in s.items() if isinstance(value, int | float)}
        least = c_size_t(s["min_keep"])
        last_n, dry_last_n = (c_int32(s[name] % 4096) for name in ("repeat_last_n", "dry_penalty_last_n"))
        penalties = [real[name + "_penalty"] for name in ("repeat", "frequency", "presence")]
        texts = [text.encode() for text in s["dry_sequence_breaker"] if text != "none"]
        dry = [real["dry_multiplier"], real["dry_base"], s["dry_allowed_length"], dry_last_n]
        name, *arguments = {
            "e": ("penalties", N_VOCAB, last_n, *penalties),
            "d": ("dry", self.vocab, *dry, (c_char_p * len(texts))(*texts), c_size_t(len(texts))),
            "s": ("top_n_sigma", real["top_n_sigma"]),
            "k": ("top_k", s["top_k"]),
            "y": ("typical", real["typical"], least),
            "p": ("top_p", real["top_p"], least),
            "m": ("min_p", real["min_p"], least),
            "x": ("xtc", real["xtc_probability"], real["xtc_threshold"], least, c_uint32(1)),
            "t": ("temp_ext", real["temp"], real["dynatemp_range"], real["dynatemp_exp"]),
            "i": ("infill", self.vocab),
            "a": ("adaptive_p", real["adaptive_target"], real["adaptive_decay"], c_uint32(1)),
        }[letter]
        return c_void_p(self.call("sampler_init_" + name, *arguments))

    def logits_after(self, letter, settings, logits, history):
        sampler = self.sampler(letter, settings)
        for token in history if letter in "ed" else []:
            self.call("sampler_accept", sampler, token)
        data = np.array([(token, logit, 0) for token, logit in enumerate(logits)], CANDIDATE)
        candidates = Candidates(data.ctypes.data, N_VOCAB, -1, False)
        self.call("sampler_apply", sampler, ctypes.byref(candidates))
        self.call("sampler_free", sampler)
        left = np.frombuffer(ctypes.string_at(candidates.data, candidates.size * CANDIDATE.itemsize), CANDIDATE)
        after = np.full(N_VOCAB, -np.inf)
        after[left["id"]] = left["logit"]
        return after


def is_comparable(settings):
    """Not XTC's coin, biases (which are another sampler there), or breakers that span tokens (docs/sampling.md)."""
    spans_tokens = "bca" in settings.get("dry_sequence_breaker", [])
    return not (spans_tokens or settings.get("xtc_probability") == 0.5 or {"ignore_eos", "logit_bias"} & set(settings))


@pytest.mark.full
@pytest.mark.parametrize("letter", "edskypmxtia")
def test_a_sampler_matches_llama_cpp(llama_cpp, tmp_path, letter):
    vocabulary = write_vocabulary(tmp_path / "vocabulary.gguf", N_VOCAB)
    llama, rng, cases = Llama(llama_cpp, vocabulary), random.Random(letter), []
    for settings, seed, shape in itertools.product(SAMPLERS[letter], range(20), ["normal", "peaked"]):
        if is_comparable(settings):
            cases.append(case({"sampler_seq": letter} | settings, shapes(N_VOCAB, seed)[shape], repetitive(rng)))
    for one, [[_, _, top]] in zip(cases, sample(vocabulary, cases), strict=True):
        theirs = llama.logits_after(letter, one["settings"], one["logits"], one["history"])
        assert {token for token, _ in top} == set(np.flatnonzero(theirs > -np.inf).tolist()), one["settings"]
        ours = [logprob for _, logprob in top]
        np.testing.assert_allclose(np.exp(ours), softmax(theirs)[[token for token, _ in top]], rtol=1e-4, atol=1e-12)
