"""--override-kv and the flags for the rope. Each makes one variant of a tiny model out of another's file."""

import json

import numpy as np
import pytest
from files import assert_refused, rewrite
from forward import F32_CACHE, convert, logits, relative_error
from harness import cria
from llama_cpp_peer import Peer
from serving import serve
from tiny_configs import rope
from tiny_drafters import write_drafter
from tiny_models import TOKENS, write_folder
from tiny_reference import recording, sample

YARN = ["--rope-scaling", "yarn", "--rope-scale", 8, "--yarn-orig-ctx", 64]
USUAL_MAGNITUDE = 1 + 0.1 * np.log(8)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The weights of the variants that scale their rope."""
    return write_folder("llama-yarn", tmp_path_factory.mktemp("plain"), **rope("default"))


@pytest.fixture(scope="module")
def plain_gguf(plain):
    return convert(plain, plain.parent / "model.gguf", "F32")


def assert_gives(variant, model, *flags, **options):
    got = logits(model, *F32_CACHE, *flags, **options)
    assert relative_error(sample(got), np.load(recording(variant))["logits"]) < 1e-4


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        ("llama-yarn", YARN),
        ("llama-yarn", [*YARN, "--yarn-ext-factor", -1, "--yarn-attn-factor", 1, "--rope-freq-base", 0]),
        (
            "llama-yarn-tuned",
            [*YARN, "--yarn-beta-fast", 4, "--yarn-beta-slow", 0.5, "--yarn-attn-factor", 0.9 / USUAL_MAGNITUDE],
        ),
        ("llama-linear", ["--rope-freq-base", 5e4, "--rope-scale", 2, "--rope-freq-scale", 0.25]),
        ("llama-linear", [*YARN, "--yarn-ext-factor", 0, "--rope-scale", 4, "--rope-freq-base", "5e4"]),
        ("llama-linear", ["--override-kv", "llama.rope.freq_base=float:5e4,*.rope.scaling.factor=int:4"]),
    ],
)
def test_flags_give_what_transformers_gives_for_such_a_config(variant, flags, plain, plain_gguf):
    assert_gives(variant, plain, *flags)
    assert_gives(variant, plain_gguf, *flags)


def test_variables_count_and_flags_beat_them(plain):
    variables = {"LLAMA_ARG_ROPE_SCALING_TYPE": "yarn", "LLAMA_ARG_ROPE_SCALE": "3", "LLAMA_ARG_YARN_ORIG_CTX": "64"}
    assert_gives("llama-yarn", plain, "--rope-scale", 8, env=variables)


def test_an_override_gives_the_bits_of_a_file_that_has_the_value(plain, tmp_path):
    assert logits(write_folder("llama-yarn", tmp_path), "--rope-scaling", "none").tobytes() == logits(plain).tobytes()
    want = logits(write_folder("mixtral", tmp_path / "three", num_experts_per_tok=3), "--quant", "Q8_0")
    flags = ["--quant", "Q8_0", "--override-kv", "llama.expert_used_count=int:3"]
    assert logits(write_folder("mixtral", tmp_path), *flags).tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("flags", "n_ctx"),
    [
        (["--rope-scaling", "yarn", "--rope-scale", 4], 2048),
        (["--rope-scale", 4, "--yarn-orig-ctx", 256], 1024),
        (YARN, 512),
        (["--rope-scale", 4, "--rope-scaling", "none"], 512),
        (["--rope-scale", 4, "--override-kv", "llama.context_length=int:700"], 700),
    ],
)
def test_stretching_the_rope_lengthens_the_context(flags, n_ctx, plain):
    done = cria("run", "-m", plain, "--raw", "-p", "~" * 3000, *flags, check=False)
    assert f"the context holds {n_ctx};".encode() in done.stderr


def test_the_tokenizer_the_name_and_the_sampling_follow(plain, plain_gguf, tmp_path):
    foreign = rewrite(plain_gguf, tmp_path / "foreign.gguf", {"tokenizer.cria.pipeline": None})
    keys = "general.name=str:a, b,general.sampling.temp=float:0.25, tokenizer.ggml.add_bos_token=bool:true"
    for model in (plain, foreign):
        with serve("-m", model, "--override-kv", keys, "--override-kv", "tokenizer.ggml.add_eos_token=bool:true") as s:
            text, framed = (s.json("/tokenize", {"content": "abc", "add_special": adds}) for adds in (False, True))
            assert framed["tokens"] == [0, *text["tokens"], 2]
            assert s.json("/props")["default_generation_settings"]["params"]["temperature"] == 0.25
            assert "a, b" in s.log() and "no effect" not in s.log()


def test_what_nothing_reads_gets_a_warning(plain, tmp_path):
    def unread(model, *flags):
        lines = cria("logits", "-m", model, "--tokens", 3, "-o", tmp_path / "out", *flags).stderr.decode().splitlines()
        return [line.split("overriding ")[1].split()[0] for line in lines if "has no effect" in line]

    assert unread(plain, *YARN, "--yarn-beta-fast", 8) == []
    assert unread(plain, "--yarn-beta-fast", 8) == ["llama.rope.scaling.yarn_beta_fast"]
    assert unread(plain, "--override-kv", "qwen3.context_length=int:9") == ["qwen3.context_length"]
    assert unread(plain, "--override-kv", "tokenizer.ggml.pre=str:qwen2") == ["tokenizer.ggml.pre"]
    assert unread(write_folder("gpt2", tmp_path), "--rope-freq-base", 9) == ["gpt2.rope.freq_base"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--override-kv", "a=1"], "KEY=TYPE:VALUE"),
        (["--override-kv", "=int:1"], "KEY=TYPE:VALUE"),
        (["--override-kv", "a=int:1,b"], "not a whole number"),
        (["--override-kv", "a=float:nan"], "not a number"),
        (["--override-kv", "a=bool:1"], "neither true nor false"),
        (["--override-kv", "a=list:1"], "not int, float, bool or str"),
        (["--override-kv", "llama.block_count=str:2"], "llama.block_count must be a whole number"),
        (["--rope-scaling", "ntk"], "none, linear, yarn"),
        (["--rope-scale", -2], "negative"),
        (["--rope-freq-base", 0.5], "must be above 1"),
    ],
)
def test_what_means_nothing_is_refused(flags, words, plain):
    assert_refused(cria("run", "-m", plain, "-p", "a", *flags, check=False), words)


def test_bench_takes_them_too(plain):
    flags = ["-m", plain, "-p", 600, "-n", 0, "-r", 1, "--no-warmup", "-t", 1, "-o", "json"]
    assert cria("bench", *flags, check=False).returncode == 1
    assert json.loads(cria("bench", *flags, "--rope-scale", 2).stdout)[0]["n_prompt"] == 600


def test_a_drafter_of_the_same_architecture_gets_the_rope_and_another_keeps_its_own(plain, tmp_path):
    def drafted(model, drafter, *flags):
        fixed = ["--draft-min", 3, "--draft-max", 3, "--spec-draft-quant", "none", "--temp", 0, "--ignore-eos"]
        done = cria("run", "-m", model, "-md", drafter, "--raw", "-p", "abc def " * 9, "-n", 41, *fixed, *flags)
        return done.stdout, done.stderr.split(b" drafted kept")[0].split()[-3:]

    assert drafted(plain, plain, *YARN)[1] == [b"30", b"of", b"30"]
    target = write_folder("llama-yarn", tmp_path, num_hidden_layers=8)
    unscaled = write_folder("llama-yarn", tmp_path / "plain", num_hidden_layers=8, **rope("default"))
    eagle = write_drafter("eagle3", tmp_path)
    assert drafted(unscaled, eagle, *YARN) == drafted(target, eagle)


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([*YARN, "--yarn-ext-factor", 0.4], "2 0 0.125 0.4 -1 -1 -1 64"),
        ([*YARN, "--yarn-beta-fast", 4, "--yarn-beta-slow", 0.5], "2 0 0.125 -1 -1 4 0.5 64"),
        (["--rope-scaling", "yarn", "--rope-scale", 4], "2 0 0.25 -1 -1 -1 -1 0"),
        (["--rope-scale", 2, "--yarn-attn-factor", 1.2, "--rope-freq-base", 777], "-1 777 0.5 -1 1.2 -1 -1 0"),
    ],
)
def test_they_mean_what_they_mean_in_llama_cpp(flags, settings, plain_gguf, llama_cpp, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ROPE", settings)
    want = Peer(llama_cpp, tmp_path_factory.getbasetemp()).forward(plain_gguf, "logits", TOKENS)
    assert relative_error(logits(plain_gguf, *F32_CACHE, *flags), want) < 1e-4
