"""No client can use up the server's memory, connections or log, or hold up its end."""

import contextlib
import fcntl
import json
import os
import re
import resource
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from costs import capped, peak_bytes_of
from harness import CRIA
from serving import Server, serve, wait_for

SHORT = {"prompt": "abc", "n_predict": 1}
ENDLESS = {"prompt": "abc", "ignore_eos": True}
MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 16)


def in_a_gigabyte(model, *flags):
    return serve("-m", model, "-t", 1, *flags, command=(*capped("unlimited"), "serve"))


def connect(server, stack, text=""):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
    connection.sendall(text.encode())
    return connection


def head_of_upload(size_bytes):
    return f"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size_bytes}\r\n\r\n"


def connect_first(server, stack, text):
    """The wait for a body begins when its own thread has read the head, so later heads must not overtake it."""
    if not text.endswith("\r\n\r\n"):
        return connect(server, stack, text)
    connection = connect(server, stack, text.removesuffix("\r\n") + "Expect: 100-continue\r\n\r\n")
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return connection


def is_closed(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


# ---- Memory ----


def test_ten_each_of_two_costly_bodies_stay_under_500_mb(model):
    """All are taken on and stay open, since their replies have no end."""
    enum = {"type": "array", "minItems": 10000, "items": {"enum": [f"value {i:03} of the longest" for i in range(900)]}}
    choices = {"prompt": "a", "n": 128, "json_schema": enum, "n_predict": 4000}
    metadata = json.dumps(ENDLESS | {"metadata": [{}] * 500000, "stream": True}, separators=",:").encode()
    with serve("-m", model, "-t", 1) as server, contextlib.ExitStack() as stack, ThreadPoolExecutor(20) as pool:
        for connection in pool.map(
            lambda body: server.send("/completion", body), [choices | {"stream": True}, metadata] * 10
        ):
            assert stack.enter_context(contextlib.closing(connection)).getresponse().status == 200
        peak_bytes = peak_bytes_of(server.process)
    print(f"{peak_bytes / 1e6:.0f} MB")
    assert peak_bytes < 500e6


def test_past_the_quota_large_requests_get_429_and_small_ones_an_answer(model):
    large = ENDLESS | {"grammar": 'root ::= "a"* "' + "ab" * 150000 + '"', "ignore_eos": False, "stream": True}
    with in_a_gigabyte(model, "-np", 1) as server:
        with contextlib.ExitStack() as stack:
            for n_taken in range(100):  # noqa: B007
                connection = stack.enter_context(contextlib.closing(server.send("/completion", large)))
                if (response := connection.getresponse()).status != 200:
                    break
            assert n_taken > 1 and response.status == 429 and response.headers["Retry-After"] == "1"
            assert b"memory" in response.read()
            server.json("/completion", SHORT)
        wait_for(lambda: server.call("/completion", large | {"n_predict": 1}).status == 200)


def test_the_scores_that_a_stream_may_come_to_hold_count_from_its_start(model):
    body = ENDLESS | {"n": 128, "n_probs": 256, "stream": True}
    with in_a_gigabyte(model, "-c", 8192) as server:
        assert "lower n or max_tokens" in server.json("/completion", body, status=413)["error"]["message"]
        assert server.call("/completion", body | {"n_predict": 2}).status == 200


def test_a_request_that_alone_is_past_the_quota_gets_413(model):
    with in_a_gigabyte(model) as server:
        hello = {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": {"a": [{}] * 500000}}
        refusal = server.json("/v1/chat/completions", hello | {"metadata": "a" * 20 * MIB}, status=413)
        assert "more memory than the limit" in refusal["error"]["message"]
        server.json("/completion", SHORT)


@pytest.mark.parametrize("is_memory_short", [False, True])
def test_stalled_uploads_keep_nobody_out(model, is_memory_short):
    start = in_a_gigabyte(model) if is_memory_short else serve("-m", model, "-t", 1)
    with start as server, contextlib.ExitStack() as stack:
        for _ in range(8):
            connect(server, stack, head_of_upload(32 * MIB) + " " * (32 * MIB - 1))
        server.json("/completion", SHORT)
        wait_for(lambda: server.call("/tokenize", b" " * 31 * MIB + b'{"content": "a"}').status == 200)
        if is_memory_short:
            wait_for(lambda: "stalled upload" in server.log())


@pytest.mark.parametrize(("method", "path"), [("GET", "/health"), ("OPTIONS", "/tokenize"), ("POST", "/tokenize")])
def test_a_client_without_a_key_gets_no_memory_for_its_body(model, method, path):
    with serve("-m", model, "-t", 1, "--api-key", "k") as server:
        before = peak_bytes_of(server.process)
        assert server.call(path, b" " * 31 * MIB, method=method).status == (401 if method == "POST" else 200)
        assert peak_bytes_of(server.process) < before + 8 * MIB


@pytest.mark.parametrize("command", [(CRIA,), capped("unlimited")], ids=["written", "reserved"])
def test_the_cache_counts_once_against_the_quota(model, command):
    """The system counts memory when it is written, and a limit on data when it is reserved."""

    def planned_bytes(n_ctx):
        with serve("-m", model, "-t", 1, "-c", n_ctx, command=(*command, "serve")) as server:
            found = re.findall(r"(?:cache up to|may hold) ([\d.]+) ([kMG])B", server.log())
        return [float(number) * 1000 ** ("kMG".index(unit) + 1) for number, unit in found]

    small_cache, quota = planned_bytes(4096)
    large_cache, smaller_quota = planned_bytes(min(int(quota / small_cache * 4096), 1 << 24))
    _, later_quota = planned_bytes(4096)  # Other programs may have taken or freed memory meanwhile.
    assert pytest.approx(large_cache / 2, rel=0.5) in (quota - smaller_quota, later_quota - smaller_quota)


# ---- Connections ----


@pytest.mark.parametrize(
    ("limit", "n_idle"), [("--data=1000000000", 300), ("--nofile=256", 300), ("--nofile=256:4096", 1010)]
)
@pytest.mark.parametrize("sent", ["", "GET /health HTTP/1.1\r\nHo", head_of_upload(9)], ids=["idle", "head", "body"])
def test_idle_connections_make_room_for_new_clients(model, limit, n_idle, sent):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    with serve("-m", model, "-t", 1, command=("prlimit", limit, CRIA, "serve")) as server:
        with contextlib.ExitStack() as stack:
            working = stack.enter_context(
                contextlib.closing(server.send("/completion", ENDLESS | {"stream": True}))
            ).getresponse()
            oldest = connect_first(server, stack, sent)
            for _ in range(n_idle - 1):
                connect(server, stack, sent)
            server.json("/completion", SHORT)
            assert is_closed(oldest) and re.search(r"limit of \d+ connections is reached", server.log())
            assert "cut short" not in server.log() and working.readline()
        wait_for(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 30)


def test_waiting_requests_leave_connections_to_refuse_on(model):
    command = ("prlimit", "--nofile=64", CRIA, "serve")
    with serve("-m", model, "-t", 1, command=command) as server, contextlib.ExitStack() as stack:
        asked = [server.send("/completion", ENDLESS | {"stream": True}) for _ in range(40)]
        statuses = [stack.enter_context(contextlib.closing(connection)).getresponse().status for connection in asked]
        assert set(statuses) == {200, 429}
        server.json("/health")


@pytest.mark.sanitized
def test_the_deepest_requests_fit_a_connections_stack(model):
    def deep_schema(depth, inner):
        return inner if depth == 0 else {"type": "array", "minItems": 1, "items": deep_schema(depth - 1, inner)}

    links = {str(i): deep_schema(100, {"$ref": f"#/$defs/{i + 1}"}) for i in range(20)} | {"20": {}}
    branches = {str(i): {"anyOf": [{"$ref": f"#/$defs/{i + 1}"}, {"const": i}]} for i in range(600)} | {"600": {}}
    rules = "root ::= r0" + "".join(f'\nr{i} ::= r{i + 1} "a"' for i in range(1001)) + '\nr1001 ::= "a"'
    template = "{% macro down(n) %}{% for i in [1] %}{{ down(n + 1) | trim }}{% endfor %}{% endmacro %}{{ down(0) }}"
    with serve("-m", model, "-t", 1, "--chat-template", template) as server:
        assert "deep" in server.call("/apply-template", {"messages": [{"role": "user", "content": "Hi"}]}).text
        for fields in (
            *({"json_schema": {"$ref": "#/$defs/0", "$defs": definitions}} for definitions in (links, branches)),
            {"json_schema": deep_schema(120, {"pattern": "(" * 99 + "a" + ")" * 99})},
            {"grammar": "root ::= " + "(" * 199 + '"a"' + ")" * 199},
            {"grammar": rules},
        ):
            assert server.call("/completion", SHORT | fields).status in (200, 400)


@contextlib.contextmanager
def dripping(server, start):
    """A client that sends one more byte five times a second."""
    with contextlib.ExitStack() as stack:
        connection, is_over = connect(server, stack, start), threading.Event()

        def drip():
            with contextlib.suppress(OSError):
                while not is_over.wait(0.2):
                    connection.send(b" ")

        threading.Thread(target=drip, daemon=True).start()
        stack.callback(is_over.set)
        yield connection


@pytest.mark.parametrize("start", ["GET /health HTTP/1.1\r\nPadding:", head_of_upload(MIB)], ids=["head", "body"])
def test_dripping_does_not_put_off_the_time_out(model, start):
    with serve("-m", model, "--timeout", 1) as server, dripping(server, start) as connection:
        assert is_closed(connection)


def test_a_dripped_body_does_not_hold_up_the_end(model):
    with serve("-m", model) as server, dripping(server, head_of_upload(MIB)):
        server.json("/health")
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0


# ---- The log ----


def test_an_unread_log_holds_nothing_up(model):
    command = [str(part) for part in (CRIA, "serve", "-m", model, "--port", 0)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            server = Server(process, None)
            server.port = int(next(line for line in process.stderr if b"listening on" in line).split(b":")[-1])

            def fill_the_log():
                for _ in range(300):
                    server.json("/" + "x" * 200, {}, status=404)

            fill_the_log()
            server.json("/completion", SHORT)
            assert any(b"lines were dropped" in line for line in process.stderr)
            fill_the_log()
            process.terminate()
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
