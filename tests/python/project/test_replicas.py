"""deploy/kubernetes and the Dockerfile, as far as they can be checked without a cluster: against Kubernetes' schemas,
and with the router's own settings in a real HAProxy before two servers on loopback."""

import contextlib
import http.client
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import kubernetes_validate
import pytest
import tiny_models
import yaml
from harness import CRIA, ROOT, run
from serving import Server, events_of, serve, wait_for

HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
needs_haproxy = pytest.mark.skipif(not HAPROXY, reason="HAProxy is not installed")


def manifests():
    files = sorted((ROOT / "deploy/kubernetes").iterdir())
    documents = (document for file in files for document in yaml.safe_load_all(file.read_text()))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


MANIFESTS = manifests()
ROUTER_SETTINGS = MANIFESTS["ConfigMap", "cria-router"]["data"]["haproxy.cfg"]
CONTAINER = MANIFESTS["Deployment", "cria"]["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("replicas"), max_position_embeddings=2048)


# ---- The files ----


@pytest.mark.parametrize("version", ["1.34", pytest.param("1.27", marks=pytest.mark.full)])
def test_the_manifests_fit_the_schemas(version):
    for document in MANIFESTS.values():
        kubernetes_validate.validate(document, version, strict=True)
    service = MANIFESTS["Service", "cria"]
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(service | {"spec": {"selectors": {}}}, version, strict=True)


def test_the_server_offers_what_the_manifests_use(model):
    command, *flags = (model if word == "/models/model.gguf" else word for word in CONTAINER["args"])
    secrets = {variable["name"]: "secret" for variable in CONTAINER["env"]}
    with serve(*flags, "-t", 1, command=(CRIA, command), env=secrets) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.call(CONTAINER[probe]["httpGet"]["path"]).status == 200
        assert server.call("/metrics").status == 401
        metrics = server.call("/metrics", headers={"Authorization": "Bearer secret"}).text
    for metric in MANIFESTS["HorizontalPodAutoscaler", "cria"]["spec"]["metrics"]:
        assert f"\n{metric['pods']['metric']['name']} 0\n" in metrics


def test_the_image_installs_the_libraries_that_the_program_needs():
    if not shutil.which("dpkg-query") or b"bookworm" not in run("cat", "/etc/os-release").stdout:
        pytest.skip("the image's packages are those of Debian 12")
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", CRIA).stdout.decode())
    owners = run("dpkg-query", "--search", *(f"*-gnu/{library}" for library in needed)).stdout.decode()
    packages = {line.split(":")[0] for line in owners.splitlines() if "-cross" not in line}
    assert {"libc6", "libcurl4"} < packages <= {"libc6", *(ROOT / "Dockerfile").read_text().split()}


@needs_haproxy
def test_haproxy_takes_the_routers_settings(tmp_path):
    (tmp_path / "haproxy.cfg").write_text(ROUTER_SETTINGS)
    run(HAPROXY, "-c", "-f", tmp_path / "haproxy.cfg", env={"NAMESPACE": "default"})


# ---- Two replicas behind the router ----


def on_loopback(descriptor, replicas):
    """Only the addresses change, and replies say which replica they are from."""
    servers = [f"server {number} 127.0.0.1:{replica.port}" for number, replica in enumerate(replicas)]
    changes = {
        r"resolvers cluster\n(  .*\n)+": "",
        r"bind :8080": f"bind fd@{descriptor}",
        r"server-template .*": "\n  ".join([*servers, "http-response set-header X-Replica %s"]),
    }
    settings = ROUTER_SETTINGS
    for pattern, replacement in changes.items():
        settings, n_changed = re.subn(pattern, replacement, settings)
        assert n_changed == 1, pattern
    return settings


@contextlib.contextmanager
def cluster(model, folder, first_status=0):
    flags = ("-m", model, "-t", 1, "-np", 2)
    with (
        serve(*flags, status=first_status) as first,
        serve(*flags) as second,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        (folder / "haproxy.cfg").write_text(on_loopback(listener.fileno(), [first, second]))
        router = Server(subprocess.Popen([HAPROXY, "-f", folder / "haproxy.cfg"], pass_fds=[listener.fileno()]), None)
        router.port = listener.getsockname()[1]
        try:
            yield router, [first, second]
        finally:
            router.process.kill()
            router.process.wait()


def chat(messages, **options):
    return {"messages": messages, "max_tokens": 4, "seed": 1} | options


def says(role, text, in_parts=False):
    return {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}


@needs_haproxy
def test_a_conversation_stays_on_the_replica_that_holds_it(model, tmp_path):
    with cluster(model, tmp_path) as (router, _):

        def replica_of(body, headers=None):
            response = router.call("/v1/chat/completions", body, headers)
            assert response.status == 200, response.text
            return response.getheader("X-Replica"), response.text

        for opening, in_parts in [([], False), ([], True), ([says("system", "Be brief.")], False)]:
            homes = set()
            for number in range(10):
                messages = [*opening, says("user", f"Question {number}, and no other.", in_parts)]
                home, _ = replica_of(chat(messages))
                messages += [says("assistant", "Answer."), says("user", "Why?")]
                again, reply = replica_of(chat(messages, padding="x" * 400_000 * (number == 0)))
                assert again == home and int(re.search(r'"cached_tokens": ?(\d+)', reply)[1]) > 15
                homes.add(home)
            assert homes == {"0", "1"}

        unrelated = [[says("user", str(number))] for number in range(10)]
        assert len({replica_of(chat(messages), {"X-Conversation-Id": "a"})[0] for messages in unrelated}) == 1
        assert len({replica_of(chat(messages, prompt_cache_key="a"))[0] for messages in unrelated}) == 1


def stream(server, number):
    """The replica and the text, which is None if the reply broke off."""
    body = {"prompt": f"Story {number % 8}", "seed": number % 8, "n_predict": 150, "ignore_eos": True, "stream": True}
    try:
        response = server.call("/completion", body)
    except (OSError, http.client.HTTPException):
        return None, None
    events = events_of(response.text)
    is_whole = response.status == 200 and events[-1].get("tokens_predicted") == 150
    return response.getheader("X-Replica"), "".join(event["content"] for event in events) if is_whole else None


def stop_one_under_load(router, replica, stop_signal):
    """Six clients go on asking until the replica has gone and each has asked twice more. Gives each request's number,
    replica and text."""
    has_gone = threading.Event()

    def keep_asking(client):
        results, n_more = [], 2
        while n_more:
            n_more -= has_gone.is_set()
            number = client + 6 * len(results)
            results.append((number, *stream(router, number)))
        return results

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking, client) for client in range(6)]
        try:
            wait_for(lambda: replica.metric("requests_deferred") > 0)
            replica.process.send_signal(stop_signal)
            replica.process.wait(timeout=120)
        finally:
            has_gone.set()
        return [result for client in clients for result in client.result()]


def check_stopping(model, folder):
    """Says whether the signal met any request."""
    with cluster(model, folder) as (router, replicas):
        want = [stream(replicas[0], number)[1] for number in range(8)]
        assert len(set(want)) == 8 and [stream(replicas[1], number)[1] for number in range(8)] == want
        results = stop_one_under_load(router, replicas[0], signal.SIGTERM)
        was_busy = re.search(r"finishing \d+ request", replicas[0].log())
    assert {replica for _, replica, _ in results} == {"0", "1"}
    assert all(text == want[number % 8] for number, _, text in results)
    return was_busy


@needs_haproxy
def test_stopping_a_replica_under_load_loses_no_request(model, tmp_path):
    """If this process is held up before it sends the signal, the replica may have run out of requests."""
    assert any(check_stopping(model, tmp_path) for _ in range(5))


@needs_haproxy
@pytest.mark.full
def test_that_check_notices_a_replica_that_does_not_drain(model, tmp_path):
    with cluster(model, tmp_path, first_status=-signal.SIGKILL) as (router, replicas):
        assert None in [text for _, _, text in stop_one_under_load(router, replicas[0], signal.SIGKILL)]
