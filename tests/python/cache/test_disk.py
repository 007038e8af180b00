"""The cache on disk: what is resumed has the bits of a cold start, and nothing that befalls the folder changes one."""

import contextlib
import fcntl
import http.client
import json
import os
import random
import shutil
import signal
import threading
import time

import pytest
import tiny_drafters
import tiny_models
from backend.test_cuda import gpu
from disk import PAGE, PROMPT, check_resuming, files_in, once, text
from drafting import trace
from files import assert_refused
from forward import convert
from harness import CRIA, cria, run, tool
from mpi import mpirun, needs_mpi
from safetensors.numpy import load_file, save_file
from serving import serve, wait_for
from tiny_adapters import write_adapter
from tiny_models import write_folder

full = pytest.mark.full
# Plain, windowed, recurrent, latent, sparse, and under LongRoPE's second root.
KINDS = ["llama", "gemma4-e2b", "qwen35", "deepseek-v3", "glm5", "phi3-longrope"]
DRAFTERS = ["eagle3", "llama+qwen35"]
MORE_DRAFTERS = ["mtp", "dflash", "dspark", "assistant", "mtp-qwen4exp", "gemma3+qwen35", "qwen35+gemma4-e2b"]


def slow(names):
    return [pytest.param(name, marks=full) for name in names]


def alone(model):
    return {"target": model, "spec_type": "none"}


def write_setup(name, folder):
    if name in tiny_models.GENERATORS:
        return alone(write_folder(name, folder))
    if "+" not in name:
        return tiny_drafters.write_pair(name, folder)
    target, drafter = (write_folder(part, folder) for part in name.split("+"))
    return {"target": target, "drafter": drafter, "spec_type": "draft-simple"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return write_folder("qwen35", tmp_path_factory.mktemp("hybrid"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def complete(server, prompt=PROMPT, key=None, **fields):
    """The reply's tokens with their likeliest alternatives, and how much of the prompt was cached."""
    body = {"prompt": prompt, "n_predict": 8, "temperature": 0, "n_probs": 3, "ignore_eos": True} | fields
    reply = server.json("/completion", body, headers={"Authorization": f"Bearer {key}"} if key else {})
    return reply["completion_probabilities"], reply["timings"]["cache_n"]


def served_once(model, folder, *flags, prompt=PROMPT, **options):
    with serve("-m", model, "-t", 1, *(["--cache-dir", folder] if folder else []), *flags, **options) as server:
        return complete(server, prompt)


# ---- The same bits ----


@pytest.mark.parametrize(
    "name", [*KINDS, *DRAFTERS, *slow(MORE_DRAFTERS), *slow(sorted({*tiny_models.GENERATORS} - {*KINDS}))]
)
def test_a_restart_changes_no_bit(name, tmp_path, folder):
    check_resuming(write_setup(name, tmp_path), folder)


@full
@pytest.mark.parametrize("cache_type", ["f32", "q8_0", "q4_0"])
def test_other_cache_types_and_a_window_of_several_pages(cache_type, tmp_path, folder):
    check_resuming(alone(write_folder("gemma4-e2b", tmp_path, sliding_window=150)), folder, cache_type=cache_type)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", [*KINDS[:3], *slow(KINDS[3:] + DRAFTERS)])
def test_what_is_evicted_comes_back(name, tmp_path, folder):
    setup, prompts = write_setup(name, tmp_path), [PROMPT, text(5, 470), text(6, 470), PROMPT]
    *_, evicted = trace(setup, prompts, max_tokens=20)
    *_, resumed = trace(setup, prompts, max_tokens=20, cache_dir=folder)
    assert (evicted["cached"], resumed["cached"]) == (0, len(PROMPT) - 1)
    assert resumed["events"] == evicted["events"]


def test_a_text_that_became_long_is_not_resumed_from_its_short_start(tmp_path, folder):
    setup = alone(write_folder("phi3-longrope", tmp_path, original_max_position_embeddings=256))
    short, long = PROMPT[:150], PROMPT
    for prompt, cached in (short, 0), (long, 0), (short, len(short) - 1), (long, len(long) - 1):
        assert once(setup, prompt, cache_dir=folder) == once(setup, prompt) | {"cached": cached}


@pytest.mark.sanitized
@pytest.mark.parametrize("n_seeds", [1, pytest.param(20, marks=full)])
@pytest.mark.parametrize(
    ("name", "split"),
    [("gemma4-e2b", "3"), ("qwen35", None), *(pytest.param(name, None, marks=full) for name in KINDS[:2] + DRAFTERS)],
)
def test_requests_in_a_mix_get_the_bits_they_get_alone(name, split, n_seeds, tmp_path, folder):
    """With pre-emption, cancelling, salts and drafts, in engines that come and go, also on several devices."""
    setup = write_setup(name, tmp_path)
    drafting = [setup["spec_type"], setup["drafter"]] if "drafter" in setup else []
    env = {"TEST_CACHE_DIR": str(folder)} | ({"TEST_SPLIT": split} if split else {})
    seen = json.loads(tool("request_mixes", setup["target"], n_seeds, *drafting, env=env).stdout.splitlines()[-1])
    assert seen["resumed"] > 0


@full
def test_a_model_that_has_slept_resumes(hybrid, folder):
    with serve("-m", hybrid, "-t", 1, "--cache-dir", folder, "--sleep-idle-seconds", 1) as server:
        reply, _ = complete(server)
        wait_for(lambda: server.json("/props")["is_sleeping"])
        assert complete(server) == (reply, len(PROMPT) - 1)


def serve_both(models, *flags):
    """One at a time is loaded."""
    presets = models[0].parent / "presets.ini"
    presets.write_text("".join(f"[{model.name}]\nmodel = {model}\n" for model in models))
    return serve("--models-preset", presets, "--models-max", 1, "-t", 1, *flags)


def test_models_that_make_room_for_each_other_resume(llama, hybrid, folder):
    with serve_both([llama, hybrid], "--cache-dir", folder) as server:
        cold = {model.name: complete(server, model=model.name) for model in (llama, hybrid)}
        for name, (reply, cached) in cold.items():
            assert cached == 0 and complete(server, model=name) == (reply, len(PROMPT) - 1)
        assert server.log().count("to make room") == 3


def test_the_command_line_resumes(llama, folder):
    command = ["run", "-m", llama, "-p", "word " * 60, "-n", 8, "--seed", 1, "-t", 1, "-v", "--cache-dir", folder]
    first, second = cria(*command), cria(*command)
    assert first.stdout == second.stdout
    assert b"resumes from the disk" not in first.stderr and b"resumes from the disk" in second.stderr


@needs_mpi
@full
def test_ranks_are_refused(llama, folder):
    done = run(*mpirun(2), CRIA, "run", "-m", llama, "-p", "a", "--cache-dir", folder, check=False)
    assert done.returncode != 0 and b"MPI ranks cannot keep its cache on disk; leave --cache-dir out" in done.stderr


# ---- What a file is named by ----


def test_only_what_would_compute_the_same_bytes_finds_them(llama, tmp_path, folder):
    kept, _ = served_once(llama, folder)
    moved = shutil.copytree(llama, tmp_path / "moved")
    same = served_once(moved, folder, "-np", 2, "-ub", 50, "-c", 800, env={"CRIA_CPU": "portable"})
    assert same == (kept, len(PROMPT) - 1)
    for flags in ["--quant", "Q8_0"], ["-ctk", "f16"], ["-ctv", "bf16"], ["--rope-freq-base", 500]:
        assert served_once(llama, folder, *flags)[1] == 0, flags


def test_two_fine_tunes_that_differ_in_one_number_share_nothing(llama, tmp_path, folder):
    served_once(llama, folder)
    tuned = shutil.copytree(llama, tmp_path / "tuned")
    weights = load_file(tuned / "model.safetensors")
    weights["model.layers.0.self_attn.k_proj.weight"][1, 1] += 0.5
    save_file(weights, tuned / "model.safetensors", metadata={"format": "pt"})
    assert served_once(tuned, folder)[1] == 0


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [("llama3", "rope_parameters", {"factor": 2.0}), ("phi3-longrope", "rope_scaling", {"long_factor": [3.0] * 12})],
)
def test_a_setting_that_becomes_a_tensor_and_no_key_counts(name, key, change, tmp_path, folder):
    model = write_folder(name, tmp_path)
    before = once(alone(model), PROMPT, cache_dir=folder)
    write_folder(name, tmp_path, **{key: tiny_models.CONFIGS[name][key] | change})
    assert once(alone(model), PROMPT, cache_dir=folder) == once(alone(model), PROMPT) != before


@pytest.mark.cuda
def test_a_split_model_goes_by_where_its_layers_and_experts_are(tmp_path, folder):
    model = write_folder("mixtral", tmp_path, num_hidden_layers=2)
    unused = ["--lora-scaled", f"{write_adapter(tmp_path / 'unused', model, 'q_proj')}:0"]

    def resumes(*flags):
        command = ["run", "-m", model, "--raw", "-p", "x" * 66, "-n", 1, "-t", 1, "-v", "--cache-dir", folder]
        return b"resumes from the disk" in cria(*command, *flags, env=gpu()).stderr

    assert not resumes("-ngl", 1)
    assert resumes("-ngl", 1, *unused)
    assert not resumes("-ngl", 3, "--n-cpu-moe", 1)
    assert resumes("-ngl", 3, "-ot", r"blk\.0\..*exps=CPU", "--device", "CUDA0")
    assert not resumes("-ngl", 3, "-ot", r"blk\.1\..*exps=CPU")


def test_adapters_go_by_their_content_and_scales(llama, tmp_path, folder):
    first, second = (write_adapter(tmp_path / str(seed), llama, seed=seed) for seed in range(2))
    flags, resumed = ["-m", llama, "-t", 1, "--cache-dir", folder], len(PROMPT) - 1
    plain, _ = served_once(llama, folder)
    adapted, cached = served_once(llama, folder, "--lora", first)
    assert cached == 0 and adapted != plain
    moved = first.rename(tmp_path / "moved")
    with serve(*flags, "--lora", f"{second.rename(first)},{moved}", "--lora-init-without-apply") as server:
        assert complete(server) == (plain, resumed)
        assert complete(server, lora=[{"id": 0, "scale": 1}])[1] == 0
        assert complete(server, lora=[{"id": 1, "scale": 0.5}])[1] == 0
        assert complete(server, lora=[{"id": 1, "scale": 1}]) == (adapted, resumed)


@full
def test_a_large_file_is_read_once_and_again_when_it_has_changed(tmp_path, folder):
    model = convert(write_folder("llama", tmp_path, intermediate_size=8192), tmp_path / "large.gguf", "F32")
    time.sleep(4.1)
    served_once(model, folder)
    assert [file.stat().st_size for file in files_in(folder)].count(64 + 32) == 1
    assert served_once(model, folder)[1] == len(PROMPT) - 1
    before = model.stat()
    with model.open("r+b") as file:
        file.seek(before.st_size // 2 // 4 * 4)
        file.write(bytes(4))
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(4.1)
    assert served_once(model, folder)[1] == 0


def test_another_build_of_the_same_version_shares_nothing(llama, tmp_path, folder):
    served_once(llama, folder)
    copy = shutil.copy(CRIA, tmp_path / "cria")
    assert served_once(llama, folder, command=(copy, "serve"))[1] == len(PROMPT) - 1
    copy.write_bytes(CRIA.read_bytes().replace(b"Keep evaluated prompts", b"KEEP evaluated prompts"))
    assert served_once(llama, folder, command=(copy, "serve"))[1] == 0


# ---- Privacy ----


def test_keys_and_salts_stay_apart_and_off_the_disk(llama, folder):
    flags = ["-m", llama, "-t", 1, "--cache-dir", folder, "--api-key", "first-secret,second-secret"]
    with serve(*flags) as server:
        complete(server, key="first-secret", cache_salt="third-secret")
    with serve(*flags) as server:
        assert complete(server, key="second-secret", cache_salt="third-secret")[1] == 0
        assert complete(server, key="first-secret")[1] == 0
        assert complete(server, key="first-secret", cache_salt="third-secret")[1] == len(PROMPT) - 1
    assert not any(b"secret" in file.read_bytes() for file in files_in(folder))


@pytest.mark.parametrize("name", ["gemma4-e2b", *slow(["qwen35"])])
def test_a_request_that_shares_nothing_leaves_nothing_even_in_the_pages_that_it_used(name, tmp_path):
    def left_after(secret, shared):
        folder = tmp_path / f"cache-{secret}-{shared}"
        with serve("-m", model, "-t", 1, "--spec-type", "none", "--cache-dir", folder) as server:
            complete(server, text(secret, 400), cache_prompt=False)
            if shared:
                complete(server, n_predict=1)
        return {file.name: file.read_bytes() for file in files_in(folder)}

    model = write_folder(name, tmp_path)
    assert left_after(7, shared=False) == {}
    assert left_after(7, shared=True) == left_after(8, shared=True) != {}


def test_files_are_private_in_a_folder_that_is_not(llama, folder):
    own = folder / "cria-cache"
    own.mkdir(parents=True)
    folder.chmod(0o777)
    own.chmod(0o755)
    served_once(llama, folder)
    assert (folder.stat().st_mode & 0o777, own.stat().st_mode & 0o777) == (0o777, 0o700)
    assert {file.stat().st_mode & 0o777 for file in own.iterdir()} == {0o600}


def test_a_folder_that_cannot_be_used_stops_the_start(llama, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "cria-cache").symlink_to(llama)
    for path, named in (
        (tmp_path / "file", str(tmp_path / "file")),
        (tmp_path, str(tmp_path)),
        ("", "--cache-dir is empty"),
    ):
        for command in ["run", "-m", llama, "-p", "a"], ["serve", "--models-dir", llama.parent, "--port", 0]:
            assert_refused(cria(*command, "--cache-dir", path, check=False), named)


# ---- Damage ----


def flip_a_bit(file, _other, rng):
    content = bytearray(file.read_bytes())
    content[rng.randrange(rng.choice([64, len(content)]))] ^= 1 << rng.randrange(8)
    file.write_bytes(content)


def replace_by_pipe(file, _other, _rng):
    file.unlink()
    os.mkfifo(file)


DAMAGES = {
    "flipped": flip_a_bit,
    "cut": lambda file, _, rng: os.truncate(file, rng.randrange(file.stat().st_size)),
    "zeroed": lambda file, *_: file.write_bytes(bytes(file.stat().st_size)),
    "swapped": lambda file, other, _: file.write_bytes(other),
    "removed": lambda file, *_: file.unlink(),
    "pipe": replace_by_pipe,
}


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["qwen35", *slow(["llama", "gemma4-e2b"])])
def test_damaged_files_are_dropped_and_recomputed(name, tmp_path, folder):
    setup, rng = alone(write_folder(name, tmp_path)), random.Random(1)
    cold = once(setup, PROMPT, cache_dir=folder)
    for damage in DAMAGES.values():
        contents = {file: file.read_bytes() for file in files_in(folder)}
        for file, own in contents.items():
            damage(file, next((c for c in contents.values() if len(c) == len(own) and c != own), b""), rng)
        assert once(setup, PROMPT, cache_dir=folder) == cold
    assert once(setup, PROMPT, cache_dir=folder) == cold | {"cached": len(PROMPT) - 1}


@pytest.mark.parametrize("name", ["gemma4-e2b", *slow(["llama", "qwen35"])])
def test_any_one_file_may_be_bad(name, tmp_path, folder):
    setup, rng, seen = alone(write_folder(name, tmp_path)), random.Random(2), set()
    cold = once(setup, PROMPT, cache_dir=folder)
    for file in files_in(folder):
        flip_a_bit(file, None, rng)
        resumed = once(setup, PROMPT, cache_dir=folder)
        assert resumed | {"cached": 0} == cold
        seen.add(resumed["cached"])
    assert min(seen) == 0 and max(seen) == len(PROMPT) - 1


def test_a_full_disk_harms_nothing(llama, folder):
    with serve("-m", llama, "-t", 1, "--cache-dir", folder, command=("prlimit", "--fsize=9000", CRIA, "serve")) as s:
        reply, _ = complete(s)
        wait_for(lambda: "File too large" in s.log())
        complete(s, text(9, 300))
        assert complete(s)[0] == reply
    assert files_in(folder) == []
    assert served_once(llama, folder) == (reply, 0)


def test_the_folder_may_be_removed_at_any_time(llama, folder):
    with serve("-m", llama, "-t", 1, "--cache-dir", folder) as server:
        reply, _ = complete(server)
        wait_for(lambda: len(files_in(folder)) == 6)  # Four pages, and the ends of the prompt and the reply.
        wait_for(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())
        complete(server)
    assert served_once(llama, folder) == (reply, len(PROMPT) - 1)


# ---- The limit, and other processes ----


def size_of(folder):
    return sum(file.stat().st_size for file in files_in(folder))


def test_two_processes_share_the_limit_and_remove_only_their_own_files(llama, hybrid, folder):
    (folder / "cria-cache").mkdir(parents=True)
    foreign = [folder / ("a" * 64 + ".kv"), folder / "cria-cache" / "notes.txt", folder / "cria-cache" / ("b" * 64)]
    for file in foreign:
        file.write_text("mine")
        os.utime(file, (1, 1))
    flags = ["-t", 1, "--cache-dir", folder, "--cache-dir-size", 1]
    with serve("-m", llama, *flags) as first, serve("-m", hybrid, *flags) as second:
        for seed in range(8):
            complete(second, text(seed, 300))
            reply, _ = complete(first, text(seed, 300))
    assert 1 << 19 < size_of(folder) <= 1 << 20
    assert [file.read_text() for file in foreign] == ["mine"] * 3
    assert served_once(llama, folder, prompt=text(7, 300)) == (reply, 299)
    assert served_once(llama, folder, prompt=text(0, 300))[1] == 0


def test_the_models_of_one_server_have_one_limit(llama, hybrid, tmp_path, folder):
    with serve_both([llama, hybrid], "--cache-dir", folder, "--cache-dir-size", 1) as server:
        for model in hybrid, llama:
            for seed in range(8):
                complete(server, text(seed, 300), model=model.name)
    assert 1 << 19 < size_of(folder) <= 1 << 20
    (tmp_path / "own.ini").write_text(f"[*]\ncache-dir-size = 2\n[a]\nmodel = {llama}\ncache-dir-size = 1\n")
    assert_refused(cria("serve", "--models-preset", tmp_path / "own.ini", "--port", 0, check=False), "line 5")


def test_of_a_text_past_the_limit_the_start_is_kept(tmp_path, folder):
    model, prompt = write_folder("llama", tmp_path, max_position_embeddings=4096), text(1, 1500)
    flags = ["-ctk", "f32", "-ctv", "f32", "--cache-dir-size"]
    reply, _ = served_once(model, folder, *flags, 2, prompt=prompt)
    assert size_of(folder) > 1 << 20
    for _ in range(2):
        again, cached = served_once(model, folder, *flags, 1, prompt=prompt)
        assert again == reply and cached >= 12 * PAGE and size_of(folder) <= 1 << 20


def test_a_writer_that_is_held_up_stalls_no_request_and_a_stop_waits_for_it(llama, folder):
    with serve("-m", llama, "-t", 1, "--cache-dir", folder) as server:
        wait_for((folder / "cria-cache" / "total").exists)
        with (folder / "cria-cache" / "total").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            reply, _ = complete(server)
            assert files_in(folder) == []
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.4)
            assert server.process.poll() is None
    assert served_once(llama, folder) == (reply, len(PROMPT) - 1)


@pytest.mark.parametrize("n_kills", [4, pytest.param(int(os.environ.get("N_KILLS", 300)), marks=full)])
def test_kills_at_random_moments_never_cause_a_wrong_reply(n_kills, tmp_path, folder):
    """Two servers at a time share a folder that is always full, and each is killed while it reads and writes."""
    rng, wrong, resumed = random.Random(n_kills), [], []
    prompts = [text(seed % 3, 150) + text(10 + seed, 100) for seed in range(6)]
    cases = []
    for name in KINDS[: 3 if n_kills > 4 else 1]:
        model = write_folder(name, tmp_path)
        with serve("-m", model, "-t", 1) as server:
            cases.append((model, [complete(server, prompt, cache_prompt=False)[0] for prompt in prompts]))

    def ask_until_killed(server, cold, order, has_answered):
        with contextlib.suppress(OSError, http.client.HTTPException, json.JSONDecodeError):
            while True:
                index = order.randrange(len(prompts))
                reply, cached = complete(server, prompts[index], cache_salt=str(order.randrange(2)))
                wrong.extend([index] if reply != cold[index] else [])
                resumed.append(cached)
                has_answered.set()

    flags = ["-t", 1, "-c", 320, "--cache-dir", folder, "--cache-dir-size", 1]
    for _ in range(n_kills // 2):
        model, cold = rng.choice(cases)
        with serve("-m", model, *flags, status=None) as first, serve("-m", model, *flags, status=None) as second:
            clients = []
            for server in first, second:
                arguments = (server, cold, random.Random(rng.random()), threading.Event())
                clients.append((threading.Thread(target=ask_until_killed, args=arguments), server, arguments[-1]))
                clients[-1][0].start()
            for client, server, has_answered in clients:
                assert has_answered.wait(60)
                time.sleep(rng.uniform(0, 0.1))
                assert server.process.poll() is None, server.log()
                server.process.kill()
                client.join()
        assert wrong == [] and size_of(folder) <= 1 << 20
    assert n_kills == 4 or max(resumed) == len(prompts[0]) - 1
