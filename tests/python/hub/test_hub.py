"""Downloading, against a mock hub. `fetch` finds a model as -hf does."""

import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import huggingface_hub
import pytest
from files import assert_refused, limit_file_size, run_on_small_disk
from forward import convert
from harness import CRIA, SMOL, cria, tool
from mock_hub import REPO, STALE_TOKEN, Fault
from stores import content_of
from tiny_drafters import write_pair
from tiny_models import write_folder

WEIGHTS = random.Random(1).randbytes(300_000)
SETTINGS = {"config.json": b"{}", "tokenizer.json": b"{ }", "chat_template.jinja": b"", "1_Pooling/config.json": b"[]"}
QUANTS = ["m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m.q6_k.gguf", "m-Q6_K_L.gguf", "m-Q8_0.gguf"]


@pytest.fixture
def hub(empty_hub):
    empty_hub.files = {"m.gguf": WEIGHTS}
    return empty_hub


def fetch(name=REPO, *arguments, **options):
    return Path(tool("fetch", name, *arguments, **options).stdout.decode().splitlines()[0])


def pull(name=REPO):
    return Path(cria("pull", name).stdout.decode().strip())


def refused(*words, name=REPO, **options):
    assert_refused(cria("pull", name, check=False, **options), *words)


def blobs(cache):
    return sorted(cache.glob("*/blobs/*"))


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_stalled_pull(hub, cache):
    hub.faults = [Fault(pause_after=100_000)]
    process = subprocess.Popen([CRIA, "pull", REPO], stdout=subprocess.PIPE)
    wait_for(lambda: [path.stat().st_size for path in blobs(cache)] == [100_000])
    return process


def start_waiting_pull():
    process = subprocess.Popen([CRIA, "pull", "-v", REPO], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"waiting for another process" in process.stderr.readline()
    return process


# ---- Choosing files ----


def test_a_folder_gets_what_cria_reads_and_no_more(hub):
    shards = {"model-1.safetensors": WEIGHTS, "model-2.safetensors": WEIGHTS[::-1]}
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors", "c": "model-1.safetensors"}}
    wanted = SETTINGS | shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    hub.files = wanted | {"consolidated.safetensors": b"1", "onnx/config.json": b"2", "README.md": b"3"}
    assert content_of(fetch(REPO, "vocab")) == SETTINGS
    assert content_of(fetch()) == wanted
    assert tool("fetch", REPO + ":Q8_0").stdout.splitlines()[1] == b"Q8_0"
    refused("Q9", "Q4_K_M", name=REPO + ":Q9")


@pytest.mark.parametrize(
    "names, quant, chosen",
    [
        (QUANTS, "", "m-Q4_K_M.gguf"),
        (QUANTS, ":f16", "m-F16.gguf"),
        (QUANTS, ":Q6_K", "m.q6_k.gguf"),
        (["m-F16.gguf", "m-Q8_0.gguf"], "", "m-Q8_0.gguf"),
        (["mmproj-Q8_0.gguf", "eagle3-Q8_0.gguf", "z 100%#?é.gguf"], "", "z 100%#?é.gguf"),
        (["eagle3-Q8_0.gguf"], "", "eagle3-Q8_0.gguf"),
    ],
)
def test_choosing_a_gguf_file(hub, names, quant, chosen):
    hub.files = {name: name.encode() for name in names}
    assert content_of(fetch(REPO + quant).parent) == {chosen: chosen.encode()}


# Sizes are in proportion to published ones.
BESIDE = {"N-Q4_0.gguf": 700, "N-Q8_0.gguf": 1270, "MTP/N-Q8_0-MTP.gguf": 46, "MTP/N-Q4_K_M-MTP.gguf": 30}
WITHIN = {"N-mtp-IQ1_S.gguf": 350, "N-mtp-Q4_K_M.gguf": 740, "N-mtp-Q8_0.gguf": 1270}
IN_PARTS = {"N-MTP-Q8_0-00001-of-00002.gguf": 1, "N-MTP-Q8_0-00002-of-00002.gguf": 1270}


@pytest.mark.parametrize(
    "sizes, quant, model, drafter",
    [
        (BESIDE, "", "N-Q8_0.gguf", "N-Q4_K_M-MTP.gguf"),
        (BESIDE, ":Q8_0", "N-Q8_0.gguf", "N-Q8_0-MTP.gguf"),
        (BESIDE, ":Q8_0-MTP", "N-Q8_0-MTP.gguf", "N-Q8_0-MTP.gguf"),
        ({"N-Q4_0.gguf": 700, "N-Q8_0-MTP.gguf": 300}, "", "N-Q4_0.gguf", "N-Q8_0-MTP.gguf"),
        ({"N-Q8_0.gguf": 1270, "N-DFlash-Q8_0.gguf": 150}, "", "N-Q8_0.gguf", "N-DFlash-Q8_0.gguf"),
        (WITHIN | {"MTP/N-mtp-Q4_K_M.gguf": 30}, "", "N-mtp-Q4_K_M.gguf", "N-mtp-Q4_K_M.gguf"),
        (WITHIN | {"N-mtp-Q8_0-head.gguf": 300}, ":Q8_0", "N-mtp-Q8_0.gguf", "N-mtp-Q8_0-head.gguf"),
        ({"q-mtp-Q8_0.gguf": 1270, "mtp-q-mtp-Q8_0.gguf": 46}, "", "q-mtp-Q8_0.gguf", "mtp-q-mtp-Q8_0.gguf"),
        (IN_PARTS | {"N-Q4_0.gguf": 700}, ":Q8_0", min(IN_PARTS), min(IN_PARTS)),
        ({"N-MTP-Q8_0.gguf": 1300, "N-Q8_0.gguf": 1270}, "", "N-Q8_0.gguf", "N-Q8_0.gguf"),
        ({"N.imatrix.gguf": 2, "z-imatrix-Q2_K.gguf": 400}, "", "z-imatrix-Q2_K.gguf", "z-imatrix-Q2_K.gguf"),
    ],
)
def test_a_drafter_is_not_taken_for_the_model(hub, sizes, quant, model, drafter):
    hub.files = {name: bytes(size) for name, size in sizes.items()}
    path = fetch(REPO + quant)
    assert (path.name, fetch(REPO + quant, "drafter").name) == (model, drafter)
    assert path.stat().st_size == sizes.get(model, 46)


def test_nor_is_it_for_a_type_that_only_it_has_or_beside_a_folder(hub):
    hub.files = {name: bytes(size) for name, size in BESIDE.items()}
    refused("no Q4_K_M file", "Q4_0, Q8_0", name=REPO + ":Q4_K_M")
    hub.commit, hub.files = "b" * 40, SETTINGS | {"model.safetensors": WEIGHTS, "mtp-N-Q8_0.gguf": b"head"}
    assert pull().is_dir()


def test_all_parts_of_a_split_file(hub):
    parts = {f"Q5_K_M/m-Q5_K_M-0000{i}-of-00003.gguf": bytes([i]) for i in (3, 2, 1)}
    hub.files = parts | {"m-Q4_0.gguf": b"other"}
    path = fetch(REPO + ":Q5_K_M")
    assert path.name == "m-Q5_K_M-00001-of-00003.gguf" and content_of(path.parents[1]) == parts
    refused("no Q2_K file", "Q5_K_M, Q4_0", name=REPO + ":Q2_K")


def test_names_that_lead_nowhere(hub):
    refused("owner/other", "401", "HF_TOKEN", name="owner/other")
    hub.files = {"pytorch_model.bin": b"1", "config.json": b"{}"}
    refused("neither a GGUF file nor safetensors")
    hub.requests.clear()
    for name in ["", "model", "a/b/c", "../b", "a/..", "a--b/c", "a/b?c", "a/" + "b" * 300]:
        refused("owner/repo", name=name)
    assert not hub.requests


# ---- The cache ----


def test_a_cached_model_needs_no_network(hub):
    assert_refused(tool("fetch", REPO, env={"HF_HUB_OFFLINE": "1"}, check=False), REPO, "unset HF_HUB_OFFLINE")
    assert not hub.requests
    path = fetch()
    hub.requests.clear()
    assert fetch() == fetch(env={"HF_HUB_OFFLINE": "TRUE"}) == path and not hub.requests


def test_pull_updates_and_the_old_revision_serves_until_then(hub):
    old = pull()
    hub.commit, hub.files, hub.faults = "b" * 40, {"m.gguf": WEIGHTS[::-1]}, [Fault(status=404)]
    refused("m.gguf", "404")
    assert fetch() == old
    assert pull().read_bytes() == fetch().read_bytes() == WEIGHTS[::-1]


def test_damaged_files_are_replaced(hub):
    path = pull()
    path.write_bytes(WEIGHTS[:-1])
    assert fetch().read_bytes() == WEIGHTS
    path.write_bytes(WEIGHTS[::-1])
    assert pull().read_bytes() == WEIGHTS


def test_huggingface_hub_uses_what_cria_downloads(hub, cache):
    hub.files = SETTINGS | {"model.safetensors": WEIGHTS}
    path = pull()
    assert Path(huggingface_hub.snapshot_download(REPO, cache_dir=cache, local_files_only=True)) == path
    assert Path(huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.endpoint, token=False)) == path
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings and [repo.nb_files for repo in scan.repos] == [len(hub.files)]
    assert hub.ranges() == [None]


def test_cria_uses_what_huggingface_hub_downloads(hub, cache):
    hub.files = SETTINGS | {"model.safetensors": WEIGHTS}
    path = Path(huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.endpoint, token=False))
    assert fetch(env={"HF_HUB_OFFLINE": "1"}) == path
    # Older clients and llama.cpp record no tree, so only the hub knows that a file is missing.
    shutil.rmtree(path.parents[1] / "trees", ignore_errors=True)
    (path / "chat_template.jinja").unlink()
    assert fetch(env={"HF_HUB_OFFLINE": "1"}) == path
    assert content_of(fetch()) == hub.files and hub.ranges() == [None]
    shutil.rmtree(path.parents[1] / "trees")
    hub.close()
    assert fetch() == path
    refused(hub.endpoint, "check the network")


@pytest.mark.parametrize("variable, below", [("HF_HUB_CACHE", ""), ("XDG_CACHE_HOME", "huggingface/hub")])
def test_where_the_cache_is(hub, tmp_path, variable, below):
    path = fetch(env={"HF_HOME": "", "HOME": str(tmp_path), variable: "~/place"})
    assert path.parents[3] == tmp_path / "place" / below


# ---- Things that go wrong ----


def test_a_cut_connection_resumes(hub):
    hub.faults = [Fault(cut_after=40_000)] * 6
    assert pull().read_bytes() == WEIGHTS
    assert hub.ranges() == [None] + [f"bytes={40_000 * i}-" for i in range(1, 7)]


def test_the_listing_and_small_files_survive_a_cut_too(hub):
    hub.files = SETTINGS | {"model.safetensors": WEIGHTS}
    hub.cut_once = ["/revision/", "recursive", "cursor=3", "tokenizer.json"]
    assert content_of(pull()) == hub.files and not hub.cut_once


def test_a_cut_after_the_last_byte_loses_nothing(hub):
    hub.faults = [Fault(content=WEIGHTS + b"promised", cut_after=len(WEIGHTS))]
    assert pull().read_bytes() == WEIGHTS


def test_a_server_that_is_busy_and_ignores_ranges(hub):
    hub.faults = [Fault(cut_after=40_000), Fault(status=503), Fault(ignore_range=True)]
    assert pull().read_bytes() == WEIGHTS and len(hub.ranges()) == 3


@pytest.mark.parametrize(
    "status, headers",
    [
        (429, {"RateLimit": '"api";r=0;t=2'}),
        (429, {"ratelimit": '"pages";r=7;t=200, "api"; t=2; r=0', "RateLimit-Policy": '"api";q=500;w=300'}),
        (503, {"Retry-After": "2", "RateLimit": '"api";r=499;t=200'}),
    ],
)
def test_a_wait_that_the_hub_asks_for_is_kept_and_announced(hub, status, headers):
    hub.refusals, start = [(status, headers)], time.monotonic()
    done = cria("pull", REPO, timeout=60)
    assert time.monotonic() - start >= 2 and b"waiting 2 s" in done.stderr


def test_a_wait_past_the_limit_is_left_to_the_user(hub):
    hub.refusals = [(429, {"RateLimit": '"api";r=0;t=3590'})]
    refused("429", "try again in 60 minutes", timeout=60)
    assert len(hub.requests) == 1


def test_a_file_too_large_for_one_answer_comes_in_ranges(hub):
    hub.most_bytes, hub.faults = 120_000, [Fault(), Fault(cut_after=30_000), Fault(status=503)]
    assert fetch(REPO, 120_000).read_bytes() == WEIGHTS
    starts_and_ends = [(0, 119_999), (120_000, 239_999), (150_000, 269_999), (150_000, 269_999), (270_000, 299_999)]
    assert hub.ranges() == [f"bytes={start}-{end}" for start, end in starts_and_ends]


def test_or_whole_from_a_server_that_ignores_them(hub):
    hub.faults = [Fault(), Fault(ignore_range=True)]
    assert fetch(REPO, 120_000).read_bytes() == WEIGHTS and len(hub.ranges()) == 2


def test_a_range_is_a_gibibyte(hub):
    entry = hub.describe("m.gguf") | {"size": 2**30 + 1}
    hub.overrides[f"/api/models/{REPO}/tree/{hub.commit}"] = 200, json.dumps([entry]).encode(), {}
    hub.faults = [Fault(status=404)]
    assert_refused(cria("pull", REPO, "--force", check=False), "m.gguf", "404")
    assert hub.ranges() == [f"bytes=0-{2**30 - 1}"]


def test_a_stale_token_does_not_stand_in_the_way_of_a_public_model(hub, cache):
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text(STALE_TOKEN)
    done = cria("pull", REPO)
    assert Path(done.stdout.decode().strip()).read_bytes() == WEIGHTS
    assert done.stderr.count(b"refuses your access token") == 1 and STALE_TOKEN.encode() not in done.stderr
    assert sum("Authorization" in request.headers for request in hub.requests) == 1
    hub.token = "hf_secret"
    refused("401", "your token is valid")


def test_a_failed_download_leaves_no_model_and_continues_later(hub, cache):
    hub.faults = [Fault(cut_after=40_000)] + [Fault(cut_after=0)] * 4
    done = cria("pull", REPO, check=False)
    assert_refused(done, "m.gguf", "run it again")
    assert b"signed" not in done.stderr and not list(cache.rglob("*.gguf"))
    assert pull().read_bytes() == WEIGHTS and hub.ranges()[-1] == "bytes=40000-"


def test_a_killed_download_resumes(hub, cache):
    process = start_stalled_pull(hub, cache)
    process.kill()
    process.communicate()
    assert not list(cache.rglob("*.gguf"))
    assert pull().read_bytes() == WEIGHTS and hub.ranges() == [None, "bytes=100000-"] and len(blobs(cache)) == 1


@pytest.mark.parametrize("missing", [["refs"], ["refs", "trees"], ["refs", "trees", "snapshots"]], ids="+".join)
def test_a_kill_after_the_last_byte_costs_no_download(hub, missing):
    path = pull()
    for folder in missing:
        shutil.rmtree(path.parents[2] / folder)
    assert fetch() == fetch(env={"HF_HUB_OFFLINE": "1"}) == path and path.read_bytes() == WEIGHTS
    assert hub.ranges() == [None]


def test_a_waiting_process_takes_over_from_one_that_is_killed(hub, cache):
    first, second = start_stalled_pull(hub, cache), start_waiting_pull()
    first.kill()
    first.communicate()
    assert Path(second.communicate()[0].decode().strip()).read_bytes() == WEIGHTS
    assert hub.ranges() == [None, "bytes=100000-"]


def test_two_processes_download_once(hub, cache):
    first, second = start_stalled_pull(hub, cache), start_waiting_pull()
    hub.resume.set()
    paths = {process.communicate()[0].decode().strip() for process in (first, second)}
    assert first.returncode == second.returncode == 0 and hub.ranges() == [None]
    assert [Path(path).read_bytes() for path in paths] == [WEIGHTS]


@pytest.mark.parametrize("content, words", [(WEIGHTS[::-1], "hash"), (WEIGHTS + b"!", "longer")], ids=["hash", "size"])
def test_wrong_content_is_discarded(hub, cache, content, words):
    hub.faults = [Fault(content=content)]
    refused("m.gguf", words)
    assert not blobs(cache)


def test_a_small_file_is_checked_too(hub):
    hub.files = SETTINGS | {"model.safetensors": WEIGHTS}
    hub.overrides[f"/{REPO}/resolve/{hub.commit}/config.json"] = 200, b"[]", {}
    refused("config.json", "hash")


@pytest.mark.parametrize("left", [b"junk", WEIGHTS[::-1], WEIGHTS * 2], ids=["short", "whole", "long"])
def test_a_damaged_partial_file_starts_over(hub, cache, left):
    blob = pull().resolve()
    blob.rename(f"{blob}.incomplete").write_bytes(left)
    assert pull().read_bytes() == WEIGHTS and blobs(cache) == [blob]


def test_a_disk_that_fills_up(hub, cache):
    done = subprocess.run([CRIA, "pull", REPO], capture_output=True, preexec_fn=limit_file_size(100_000))
    assert_refused(done, "free some space")
    assert not blobs(cache) and pull().read_bytes() == WEIGHTS


def test_a_disk_that_fills_up_at_the_last_step_leaves_the_old_revision_in_use(hub):
    old = pull()
    hub.commit, hub.files = "b" * 40, {"m.gguf": b"new"}
    done = subprocess.run([CRIA, "pull", REPO], capture_output=True, preexec_fn=limit_file_size(50))
    assert_refused(done, "trees", "free some space")
    assert fetch(env={"HF_HUB_OFFLINE": "1"}) == old and pull().read_bytes() == b"new"


def test_a_message_does_not_show_the_endpoints_password(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint.replace("//", "//me:hunter2@"))
    done = cria("pull", "no/such", check=False)
    assert_refused(done, hub.endpoint.partition("//")[2], "answered HTTP")
    assert b"hunter2" not in done.stderr
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint.replace("http://", "me:hunter2@"))
    done = cria("pull", "no/such", check=False)
    assert_refused(done, "HF_ENDPOINT must begin")
    assert b"hunter2" not in done.stderr


def test_a_disk_that_is_too_small_is_refused_before_downloading(hub, cache):
    cache.mkdir(parents=True)
    done = run_on_small_disk(cache, "100k", CRIA, "pull", REPO)
    assert_refused(done, "0.3 MB", "0.1 MB free", "HF_HOME")
    assert b"blobs" not in done.stdout and not hub.ranges()


@pytest.mark.parametrize(
    "answer, words",
    [
        ((200, b"<html>Sign in to the network", {}), "does not come from a model hub"),
        ((200, b'{"sha": "../../../../../../../../../../../../../.."}', {}), "does not come from a model hub"),
        ((302, b"", {"Location": "main"}), "redirects"),
        ((302, b"", {"Location": "file:///dev/null"}), "not HTTPS"),
    ],
)
def test_answers_that_no_hub_gives(hub, cache, answer, words):
    hub.overrides[f"/api/models/{REPO}/revision/main"] = answer
    refused(words)
    assert not cache.exists()


# ---- What must stay where it belongs ----


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_token_goes_to_the_hub_alone(hub, host):
    hub.token, hub.storage_url = "hf_secret", hub.storage_url.replace("127.0.0.1", host)
    refused("set HF_TOKEN")
    refused("your token", env={"HF_TOKEN": "hf_wrong"})
    assert fetch("old/name", env={"HF_TOKEN": "hf_secret"}).read_bytes() == WEIGHTS
    at_storage = [request for request in hub.requests if request.at_storage]
    assert at_storage and all("hf_secret" not in repr(request) for request in at_storage)


@pytest.mark.parametrize("other", ["{storage}", "localhost:{port}", "127.0.0.1:{port}@{storage}"])
@pytest.mark.parametrize("route", ["revision", "next page", "small file"])
def test_no_route_carries_the_token_to_another_host(hub, other, route):
    """The hub under another name is another host, and so is an address that only begins like the hub's."""
    url = "http://" + other.format(port=hub.api.server_port, storage=f"127.0.0.1:{hub.storage.server_port}") + "/away"
    tree, redirection = f"/api/models/{REPO}/tree/{hub.commit}", (302, b"", {"Location": url})
    path, answer = {
        "revision": (f"/api/models/{REPO}/revision/main", redirection),
        "next page": (tree, (200, b"[]", {"Link": f'<{url}>; rel="next"'})),
        "small file": (f"/{REPO}/resolve/{hub.commit}/config.json", redirection),
    }[route]
    hub.token, hub.files, hub.overrides[path] = "hf_secret", SETTINGS | {"model.safetensors": WEIGHTS}, answer
    hub.links["/away"], hub.faults = "config.json", [Fault(status=404)]
    refused("HTTP 40", env={"HF_TOKEN": "hf_secret"})
    assert hub.requests[-1].path == "/away" and "hf_secret" not in repr(hub.requests[-1])


def test_the_token_file(hub, cache):
    hub.token = "hf_secret"
    cache.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    assert pull().read_bytes() == WEIGHTS
    refused("HF_TOKEN must hold one", env={"HF_TOKEN": "a\r\nHost: b"})


@pytest.mark.parametrize("name", ["../../../../x.gguf", "a/../../x.gguf", "{tmp}/x.gguf", "x\0.gguf", "a/" * 600 + "x"])
def test_file_names_cannot_leave_the_cache(hub, tmp_path, name):
    hub.files = {name.format(tmp=tmp_path): WEIGHTS}
    refused("cannot be kept inside the cache")
    assert not list(tmp_path.iterdir())


def test_neither_can_hashes_nor_shards(hub, tmp_path):
    entry = hub.describe("m.gguf") | {"lfs": {"oid": "../../../" + "a" * 55}}
    hub.overrides[f"/api/models/{REPO}/tree/{hub.commit}"] = 200, json.dumps([entry]).encode(), {}
    refused("no valid hash")
    assert not list(tmp_path.iterdir())
    hub.overrides.clear()
    hub.files = SETTINGS | {"model.safetensors.index.json": b'{"weight_map": {"a": "../../x.safetensors"}}'}
    refused("has no file ../../x.safetensors")


def test_a_file_cannot_serve_as_a_folder_that_leads_elsewhere(hub, cache):
    """The first name becomes a link that points out of the snapshot."""
    index = json.dumps({"weight_map": {"a": "config.json/x.safetensors"}}).encode()
    hub.files = SETTINGS | {"model.safetensors.index.json": index, "config.json/x.safetensors": WEIGHTS}
    refused("config.json/x.safetensors", "Not a directory")
    assert not list(cache.parent.rglob("x.safetensors"))


def test_a_tree_in_the_cache_is_trusted_no_more_than_a_listing(hub, tmp_path):
    (tree,) = pull().parents[2].glob("trees/*")
    tree.write_text(tree.read_text().replace("m.gguf", "../../../../m.gguf"))
    assert_refused(tool("fetch", REPO, env={"HF_HUB_OFFLINE": "1"}, check=False), "not wholly in the cache")
    assert [path.parent.name for path in tmp_path.rglob("m.gguf")] == [hub.commit]


@pytest.mark.full
def test_the_real_hub(smol, tmp_path):
    environment = {"HF_HUB_CACHE": str(tmp_path)}
    files = content_of(Path(cria("pull", SMOL, env=environment).stdout.decode().strip()))
    assert {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"} <= files.keys()
    assert all(content == (smol / name).read_bytes() for name, content in files.items())
    assert huggingface_hub.hf_hub_download(SMOL, "model.safetensors", cache_dir=tmp_path, local_files_only=True)


def test_a_drafter_comes_from_the_hub_too(hub, tmp_path):
    folder = write_folder("llama", tmp_path / "model")
    hub.files = {file.name: file.read_bytes() for file in folder.iterdir()}
    flags = ["run", "-m", folder, "--raw", "-p", "abc", "-n", 12, "--seed", 1, "--ignore-eos"]
    drafted = cria(*flags, "-hfd", REPO, "--spec-draft-n-min", 2, "--spec-draft-n-max", 2)
    assert drafted.stdout == cria(*flags, "--spec-type", "none").stdout and b"7 of 7 drafted" in drafted.stderr


def test_a_repository_gives_both_a_model_and_the_drafter_beside_it(hub, tmp_path):
    pair = write_pair("eagle3", tmp_path)
    names = {"target": "N-Q8_0.gguf", "drafter": "EAGLE3/N-Q8_0.gguf"}
    hub.files = {name: convert(pair[part], tmp_path / part, "Q8_0").read_bytes() for part, name in names.items()}
    flags = ["--raw", "-p", "abc", "-n", 8, "--ignore-eos", "--spec-draft-n-min", 2, "--spec-draft-n-max", 2]
    cria("run", "-hf", REPO, "-hfd", f"{REPO}:Q8_0", *flags)
    assert [
        name
        for name in names.values()
        if any(request.path.endswith(f"{hub.commit}/{name}") for request in hub.requests)
    ] == list(names.values())
