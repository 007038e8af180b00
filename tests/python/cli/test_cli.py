"""The commands that run a model, used as a person or a script would."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys

import gguf
import jsonschema
import numpy as np
import pytest
from engine.test_sampling import write_vocabulary
from harness import CRIA, ROOT, cria, run
from sampling_reference import log_softmax
from tiny_models import TOKENS, write_folder
from tokenizers import Tokenizer

COMMANDS = ["run", "embed", "bench", "perplexity", "tokenize", "logits"]
TEXT = "A cria is a young llama, alpaca, vicuña or guanaco. " * 12


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("cli"))


@pytest.fixture(scope="module")
def llama_gguf(llama):
    cria("convert", llama, llama.parent / "llama.gguf", "--quant", "Q8_0")
    return llama.parent / "llama.gguf"


def reply(model, *flags, **options):
    return cria("run", "-m", model, "-t", 1, "-n", 24, "--seed", 1, *flags, **options).stdout


def ids_of(model, text):
    return json.loads(cria("tokenize", "-m", model, stdin=text.encode()).stdout)


def logits_of(model, tokens, folder, *flags):
    cria("logits", "-m", model, "-t", 1, "--tokens", ",".join(map(str, tokens)), "-o", folder / "out.npy", *flags)
    return np.load(folder / "out.npy")


def check_fails(done, *words):
    lines = done.stderr.decode().splitlines()
    assert done.returncode == 1 and not done.stdout and len(lines) == 1, done
    assert lines[0].startswith("cria: ") and all(word in lines[0] for word in words), lines[0]


# ---- Flags and help ----


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_a_terminal(command):
    assert f"\n  {command} " in cria("--help").stdout.decode()
    text = cria(command, "--help").stdout.decode()
    assert text == cria("help", command).stdout.decode()
    assert re.search(rf"\n  .*cria {command} -", text) and max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["chat"], '"chat" is not a command'),
        (["run", "-p", "x"], "give -m PATH"),
        (["run", "--tmp", "1"], "--tmp is not a flag"),
        (["run", "--temp"], "--temp needs a value"),
        (["run", "--temp", "warm"], '--temp: "warm"'),
        (["run", "-c", "99999999999999999999"], "-c: "),
        (["run", "-n", "-2"], "-n: "),
        (["run", "-l", "15043"], "15043+1"),
        (["run", "model.gguf", "Hello"], '"Hello" belongs to no flag'),
        (["run", "--model-url", "x"], "--model-url is not supported"),
        (["run", "--bad\nflag\033[2J"], "is not a flag"),
        (["run", "-p", "x", "--quant", "Q9"], "Q8_0"),
        (["run", "-p", "x", "-f", "y"], "only one"),
        (["run", "-p", "x", "--raw", "-sys", "y"], "--raw has no use for -sys"),
        (["run", "-p", "x", "--grammar", "a", "-j", "{}"], "only one"),
        (["run", "-p", "x", "--chat-template", "vicuna"], "is not Jinja"),
        (["run", "-f", "/no/such/file"], "/no/such/file"),
        (["run"], "the prompt is empty"),
        (["logits", "--tokens", "1"], "give -o"),
        (["logits", "--tokens", "1,,2", "-o", "x"], "--tokens: "),
        (["embed", "--pooling", "max"], "none, mean, cls"),
        (["bench", "-p", "8-4"], "-p: "),
        (["bench", "-p", "0-8*2"], "-p: "),
        (["bench", "-pg", "8"], "two numbers"),
    ],
)
def test_a_wrong_command_line_is_explained(arguments, words):
    check_fails(cria(*arguments, check=False), words)


def test_the_version_is_printed():
    assert re.fullmatch(rb"cria \d+\.\d+\.\d+\n", cria("--version").stdout)


def test_flags_override_the_environment(llama):
    expected = reply(llama, "-p", "x", "--top-k", 2, "--temp", 9)
    variables = {"LLAMA_ARG_MODEL": str(llama), "LLAMA_ARG_TOP_K": "2", "LLAMA_ARG_N_PREDICT": "3"}
    assert cria("run", "-p", "x", "-s", 1, "--temp=9", "--n_predict", 24, env=variables).stdout == expected
    assert reply(llama, "-p", "x", "--temp", 9, env={"LLAMA_ARG_HF_REPO": "no/such"}) != expected
    check_fails(cria("run", "-p", "x", env={"LLAMA_ARG_THREADS": "many"}, check=False), "LLAMA_ARG_THREADS")


def test_a_flag_without_effect_gets_a_note(llama):
    assert b"-b has no effect" in cria("run", "-m", llama, "-p", "x", "-n", 1, "-b", 64).stderr
    assert b"has no effect" in cria("run", "-m", llama, "-p", "x", "-n", 1, "--adaptive-target", 0.3).stderr
    assert b"--quant has no effect" in cria("tokenize", "-m", llama, "--quant", "Q8_0", stdin=b"x").stderr


# ---- run ----


def test_a_real_model_answers(smol):
    done = cria("run", "-m", smol, "-t", 1, "--temp", 0, "-n", 12, "-p", "What is the capital of France?")
    assert b"Paris" in done.stdout and b"tokens" not in done.stdout and b"seed" in done.stderr


def test_every_source_of_a_prompt_gives_one_reply(llama, tmp_path):
    (tmp_path / "saved.txt").write_bytes("\ufeffvicuña\r\nllama\r\n".encode())
    expected = reply(llama, "-p", "vicuña\nllama")
    assert reply(llama, "-f", tmp_path / "saved.txt") == expected
    assert reply(llama, stdin="vicuña\nllama\n".encode()) == expected
    assert reply(llama, "-p", "vicuña llama") != expected


def test_a_chat_is_the_template_continued(llama):
    prompt = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    letters = ["--grammar", "root ::= [a-z]{20}"]
    assert reply(llama, "-sys", "Be brief.", "-p", "Hi", *letters) == reply(llama, "--raw", "-p", prompt, *letters)


def test_greedy_text_follows_the_logits(llama, tmp_path):
    tokens = ids_of(llama, "Once")
    n_prompt = len(tokens)
    for _ in range(6):
        tokens.append(int(logits_of(llama, tokens, tmp_path)[-1].argmax()))
    expected = Tokenizer.from_file(str(llama / "tokenizer.json")).decode(tokens[n_prompt:])
    assert reply(llama, "--raw", "-p", "Once", "--temp", 0, "-n", 6).decode() == expected + "\n"


def test_the_reported_seed_repeats_a_reply(llama):
    flags = ["-p", "x", "--temp", 5, "--ignore-eos"]  # Two replies that end at once would be alike.
    done = cria("run", "-m", llama, "-n", 24, *flags)
    seed = int(re.search(rb"seed (\d+)", done.stderr)[1])
    assert reply(llama, *flags, "--seed", seed) == done.stdout != reply(llama, *flags, "--seed", seed + 1)


def test_biases_stops_and_schemas(llama):
    [z] = ids_of(llama, "z")
    assert reply(llama, "--raw", "-p", "x", "-l", f"{z}+100", "-n", 5) == b"zzzzz\n"
    assert reply(llama, "-p", "x", "--grammar", 'root ::= "one, two"', "--stop", ", t") == b"one\n"
    schema = {"type": "array", "items": {"enum": ["a", 7]}, "minItems": 2, "maxItems": 3}
    for mode in ([], ["--raw"]):
        jsonschema.validate(json.loads(reply(llama, "-p", "x", "-n", 200, "-j", json.dumps(schema), *mode)), schema)


def test_a_bad_constraint_is_reported_under_its_flag(llama):
    for flag, text in [("--grammar", "root ::= root"), ("--json-schema", "{bad")]:
        check_fails(cria("run", "-m", llama, "-p", "x", flag, text, check=False), flag[2:].replace("-", "_") + ": ")


def test_reasoning_goes_to_stderr(llama, outside_data):
    template = ["--chat-template-file", outside_data / "templates" / "Qwen3.5-4B.jinja"]
    [z] = ids_of(llama, "z")
    flags = ["-p", "x", "-l", f"{z}+100", "-n", 60, "--reasoning-budget", 9, "--grammar", 'root ::= "done"']
    done = cria("run", "-m", llama, "--seed", 1, *template, *flags)
    assert done.stdout == b"done\n" and done.stderr.startswith(b"zzzz")


def test_drafting_leaves_the_text_alone(llama):
    flags = ["-p", "x", "--ignore-eos", "--repeat-penalty", 1.3, "--dry-multiplier", 1]
    drafting = [
        "-md",
        llama,
        "--spec-draft-quant",
        "none",
        "--spec-type",
        "draft-simple",
        "--draft-min",
        3,
        "--draft",
        3,
    ]
    done = cria("run", "-m", llama, "-t", 1, "-n", 24, "--seed", 1, *flags, *drafting)
    assert done.stdout == reply(llama, *flags, "--spec-type", "none")
    assert int(re.search(rb"(\d+) of \d+ drafted", done.stderr)[1]) > 0


def test_a_full_context_is_reported(llama):
    done = cria("run", "-m", llama, "-c", 64, "--raw", "-p", "x", "--ignore-eos")
    assert b"context of 64 tokens is full" in done.stderr and b"reply 63 tokens" in done.stderr


def test_suppressed_tokens_are_never_drawn_and_leave_the_logits_alone(llama, tmp_path):
    [z] = ids_of(llama, "z")
    folder = shutil.copytree(llama, tmp_path / "suppressing")
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [z, 10**6, -1]}))
    cria("convert", folder, tmp_path / "converted.gguf", "--quant", "F16")
    assert z in gguf.GGUFReader(tmp_path / "converted.gguf").fields["tokenizer.ggml.suppress_tokens"].contents()
    insisting = ["--raw", "-p", "x", "-l", f"{z}+100", "--grammar", "root ::= [yz]{9}"]
    assert reply(llama, *insisting) == b"z" * 9 + b"\n"
    assert reply(folder, *insisting) == reply(tmp_path / "converted.gguf", *insisting) == b"y" * 9 + b"\n"
    assert logits_of(folder, TOKENS, tmp_path).tobytes() == logits_of(llama, TOKENS, tmp_path).tobytes()
    check_fails(cria("run", "-m", folder, "-p", "x", "--grammar", 'root ::= "z"', check=False), "banned")


def test_suppressed_tokens_of_the_wrong_type_are_refused(tmp_path):
    key = "tokenizer.ggml.suppress_tokens"
    path = write_vocabulary(tmp_path / "v.gguf", 20, lambda writer: writer.add_array(key, [1.0, 2.0]))
    check_fails(cria("tokenize", "-m", path, check=False), key)


def test_generation_config_sets_the_defaults(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "recommending")
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "temperature": 7.0, "top_k": 3}))
    assert reply(folder, "-p", "x") == reply(llama, "-p", "x", "--temp", 7, "--top-k", 3) != reply(llama, "-p", "x")
    assert reply(folder, "-p", "x", "--temp", 0.8, "--top-k", 40) == reply(llama, "-p", "x")


# ---- Failures ----

USES = {
    "run": ["-p", "x"],
    "embed": ["-p", "x", "--pooling", "mean", "-o", "out.npy"],
    "logits": ["--tokens", "1,2", "-o", "out.npy"],
    "perplexity": ["-c", 8],
    "bench": ["-p", 8, "-n", 0],
}


@pytest.mark.parametrize("command", USES)
def test_a_bad_model_gives_one_line_and_no_file(llama, llama_gguf, tmp_path, monkeypatch, command):
    whole = llama_gguf.read_bytes()
    type_offset = whole.index(b"token_embd.weight") + len(b"token_embd.weight") + 4 + 2 * 8
    damaged = {
        "cut.gguf": (whole[:-1000], "bytes"),
        "page.gguf": (b"<!DOCTYPE html>" + b" " * 100, "GGUF"),
        "other.gguf": (whole.replace(b"llama", b"lemur"), "lemur"),
        "type.gguf": (whole[:type_offset] + b"\xc8" + whole[type_offset + 1 :], "200"),
    }
    monkeypatch.chdir(tmp_path)
    for name, (content, _) in damaged.items():
        (tmp_path / name).write_bytes(content)
    for name, (_, words) in (damaged | {"absent.gguf": (None, "absent.gguf")}).items():
        check_fails(cria(command, "-m", name, *USES[command], stdin=b"1,2", check=False), words)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    check_fails(cria(command, "-hf", "no/such", *USES[command], stdin=b"1", env=offline, check=False), "no/such")
    assert {path.name for path in tmp_path.iterdir() if path.is_file()} == set(damaged)


def test_a_prompt_longer_than_the_context_is_refused(llama, tmp_path):
    n_tokens = str(len(ids_of(llama, TEXT[:200])))
    for command in (["run", "--raw"], ["embed", "--pooling", "mean"]):
        check_fails(cria(*command, "-m", llama, "-c", 64, "-p", TEXT[:200], check=False), n_tokens, "64", "-c")
    ids = json.dumps(TOKENS).encode()
    check_fails(cria("logits", "-m", llama, "-c", 64, "-o", tmp_path / "o", stdin=ids, check=False), "150", "64")
    check_fails(cria("logits", "-m", llama, "--tokens", "1,300", "-o", tmp_path / "o", check=False), "300")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_file(llama, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    (tmp_path / "out.npy").write_bytes(b"old")
    for command in ("logits", "embed"):
        arguments = [CRIA, command, "-m", llama, *USES[command]]
        check_fails(subprocess.run(arguments, cwd=tmp_path, capture_output=True, preexec_fn=limit_files), "out.npy")
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    with open("/dev/full", "wb") as full:
        for arguments in (["run", "-p", "x", "-n", "9", "--ignore-eos"], ["tokenize"], ["embed", "--pooling=mean"]):
            done = subprocess.run([CRIA, *arguments, "-m", llama], input=b"x", stdout=full, stderr=subprocess.PIPE)
            check_fails(done, "standard output", "space")


# ---- tokenize and embed ----


def test_tokenize_takes_its_input_byte_for_byte(llama, tmp_path):
    shutil.copy(llama / "tokenizer.json", tmp_path)
    tokenizer = Tokenizer.from_file(str(llama / "tokenizer.json"))
    for text in ("", "\ufeff a\r\n\0b\n", "<|im_end|>"):
        assert ids_of(tmp_path, text) == tokenizer.encode(text, add_special_tokens=False).ids
    assert len(json.loads(cria("tokenize", "-m", tmp_path, "--no-parse-special", stdin=b"<|im_end|>").stdout)) > 1


def embed(model, *flags, **options):
    return json.loads(cria("embed", "-m", model, "-t", 1, *flags, **options).stdout)


def test_pooling_and_normalisation(llama):
    [rows] = np.array(embed(llama, "-p", "a llama", "--pooling", "none", "--embd-normalize", -1))
    assert rows.shape == (len(ids_of(llama, "a llama")), 128)
    mean = rows.mean(0)
    expected = {
        ("cls", -1): rows[0],
        ("last", 1): rows[-1] / np.abs(rows[-1]).sum(),
        ("mean", 2): mean / np.linalg.norm(mean),
        ("mean", 3): mean / np.linalg.norm(mean, 3),
        ("mean", 0): mean / np.abs(mean).max() * 32760,
    }
    for (pooling, norm), vector in expected.items():
        [got] = embed(llama, "-p", "a llama", "--pooling", pooling, "--embd-normalize", norm)
        np.testing.assert_allclose(got, vector, atol=1e-6 * np.abs(vector).max())


def test_each_line_gets_the_vector_that_it_gets_alone(tmp_path):
    bert = write_folder("bert", tmp_path)
    lines = [TEXT[: n % 70] for n in range(150)]
    cria("embed", "-m", bert, "-t", 1, "-o", tmp_path / "all.npy", stdin="\r\n".join(lines).encode())
    vectors = np.load(tmp_path / "all.npy")
    assert vectors.shape == (150, 128)
    for n in (1, 66, 149):
        assert np.array(embed(bert, "-p", lines[n]), np.float32).tobytes() == vectors[n].tobytes()
    assert len(embed(bert, "-p", "a\nb", "--embd-separator", "")) == 1
    check_fails(cria("embed", "-m", bert, "-p", "short\n" + TEXT, check=False), "text 2", "256")
    check_fails(cria("run", "-m", bert, "-p", "x", check=False), "cria embed")


def test_a_reranker_needs_a_query(tmp_path):
    reranker = write_folder("bert-reranker", tmp_path)
    [[first], [second]] = embed(reranker, "--query", "young llama", "-p", "a cria\na calf")
    assert first != second and embed(reranker, "--query", "young llama", "-p", "a calf") == [[second]]
    check_fails(cria("embed", "-m", reranker, "-p", "a cria", check=False), "--query")


# ---- perplexity and bench ----


def figure(output, label):
    return [float(number) for number in re.search(label + r" (\S+) \+/- (\S+)", output.decode()).groups()]


def test_perplexity_and_divergence_follow_from_the_logits(llama, tmp_path):
    tokens, scored = ids_of(llama, TEXT), {"Q4_0": [], None: []}
    chunks = np.reshape(tokens[: 3 * 64], (3, 64))
    for chunk in chunks:
        for quant, rows in scored.items():
            logits = logits_of(llama, chunk, tmp_path, *(["--quant", quant] if quant else []))
            rows += [log_softmax(row) for row in logits[32:63]]
    ours, base = np.array(scored["Q4_0"]), np.array(scored[None])
    surprise = -ours[np.arange(93), chunks[:, 33:].ravel()]
    perplexity, divergence = np.exp(surprise.mean()), (np.exp(base) * (base - ours)).sum(1)

    flags = ["-t", 1, "-c", 64, "--chunks", 3, "--quant", "Q4_0", "--kl-model", llama]
    output = cria("perplexity", "-m", llama, *flags, stdin=TEXT.encode()).stdout
    error = perplexity * surprise.std() / np.sqrt(92)
    assert figure(output, "Final estimate: PPL =") == pytest.approx([perplexity, error], rel=1e-4)
    assert figure(output, "Mean KLD:")[0] == pytest.approx(divergence.mean(), rel=1e-3)
    assert figure(output, "Same top p:")[0] == pytest.approx(100 * (ours.argmax(1) == base.argmax(1)).mean(), abs=1e-2)
    check_fails(cria("perplexity", "-m", llama, stdin=b"too short", check=False), "512", "-c")


@pytest.mark.full
def test_perplexity_matches_llama_cpp(llama_cpp, smol, tmp_path):
    cria("convert", smol, tmp_path / "smol.gguf", "--quant", "F16")
    flags = ["-m", tmp_path / "smol.gguf", "-f", "/usr/share/common-licenses/GPL-3", "--chunks", 3, "-t", 1]
    theirs = run(llama_cpp / "build" / "bin" / "llama-perplexity", *flags)
    expected = figure(theirs.stdout + theirs.stderr, "Final estimate: PPL =")
    assert figure(cria("perplexity", *flags).stdout, "Final estimate: PPL =") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen35"])
def test_bench_runs_every_combination(tmp_path, name):
    flags = ["-p", "8-32*4", "-n", 4, "-pg", "5,3", "-d", "0,100", "-np", "1,3", "-r", 2, "-t", 1]
    results = json.loads(cria("bench", "-m", write_folder(name, tmp_path), *flags, "-o", "json").stdout)
    assert [(r["n_parallel"], r["n_depth"], r["n_prompt"], r["n_gen"]) for r in results] == [
        (n, depth, *test) for n in (1, 3) for depth in (0, 100) for test in [(8, 0), (32, 0), (0, 4), (5, 3)]
    ]
    for result in results:
        rates = result["n_parallel"] * (result["n_prompt"] + result["n_gen"]) * 1e9 / np.array(result["samples_ns"])
        assert result["samples_ts"] == pytest.approx(rates, rel=1e-3)
        assert result["avg_ts"] == pytest.approx(rates.mean(), rel=1e-3)
        assert result["stddev_ts"] == pytest.approx(rates.std(ddof=1), abs=1e-3 * rates.mean())


def test_bench_profiles_the_work_of_the_timed_rounds(llama_gguf):
    flags = ["bench", "-m", llama_gguf, "-p", 0, "-n", 8, "-r", 2, "-t", 1, "--profile"]
    (result,) = json.loads(cria(*flags, "-o", "json").stdout)
    lines = {line["operator"]: line for line in result["profile"]}
    assert {"attention", "sampling"} < set(lines)
    assert sum(line["time_share"] for line in lines.values()) == pytest.approx(1)
    assert sum(line["ms"] for line in lines.values()) * 1e6 <= sum(result["samples_ns"])
    matrices = [t for t in gguf.GGUFReader(llama_gguf).tensors if len(t.shape) == 2]
    is_tied = all(t.name != "output.weight" for t in matrices)
    n_weights = sum(t.n_elements for t in matrices if is_tied or t.name != "token_embd.weight")
    n_products = sum(line["gmacs"] * line["ms"] * 1e6 for name, line in lines.items() if name.startswith("products"))
    assert n_products == pytest.approx(2 * 8 * n_weights, rel=1e-4)


def test_bench_prints_a_table_and_versus_drives_it(llama_gguf):
    table = cria("bench", "-m", llama_gguf, "-p", 16, "-n", 4, "-d", 8, "-r", 1, "-t", 1).stdout.decode().splitlines()
    assert "GB/s" in table[0] and "pp16 @ d8" in table[2] and "tg4 @ d8" in table[3]
    assert len({len(row) for row in table[:2]}) == 1
    engines = [flag for name in "ab" for flag in ("-e", f"{name}={os.fspath(CRIA)} bench")]
    done = run(sys.executable, ROOT / "bench" / "versus.py", *engines, "--tests", "pp8,tg4@8", "-t", 1, llama_gguf)
    assert b"| tg4@8 |" in done.stdout
