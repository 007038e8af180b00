"""Real agents and libraries, set up by the recipes of docs/clients.md with only the port changed."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import time

import pytest
from harness import download
from recipes import LIBRARIES, PROGRAMS, User, relay
from scripted_model import call, write_scripted_model
from serving import serve

pytestmark = pytest.mark.full

NOTE, ANSWER = "Buy 17 lemons.", "The note asks for lemons."
NOTES_SERVER = f"""
from mcp.server import MCPServer

server = MCPServer("notes")

@server.tool(annotations={{"readOnlyHint": True}})
def find_note(title: str) -> str:
    return {{"shopping": {NOTE!r}}}[title]

server.run()
"""


def needs(program):
    return pytest.mark.skipif(not program.exists(), reason=f"{program} is absent; make clients installs it")


@pytest.fixture
def user(tmp_path):
    made = User(tmp_path / "home")
    (made.project / "notes.txt").write_text(NOTE + "\n")
    return made


def serve_script(folder, script, *flags):
    return serve("-m", write_scripted_model(folder, script), "-t", 1, "--spec-type", "none", *flags)


# ---- Coding agents, on a scripted model ----


@pytest.mark.parametrize(
    "source",
    [pytest.param("conda", marks=needs(PROGRAMS / "codex")), pytest.param("pip", marks=needs(LIBRARIES / "python"))],
)
def test_codex_calls_an_mcp_tool_and_applies_a_patch(user, tmp_path, source):
    """The release from conda-forge sends MCP tools as plain functions, and the later one from pip in a namespace."""
    if source == "pip":
        user.path[:0] = LIBRARIES.parent.glob("lib/*/site-packages/codex_cli_bin/bin")
    patch = f"*** Begin Patch\n*** Add File: todo.txt\n+{NOTE}\n*** End Patch\n"
    script = {
        "shopping note": call("mcp__notes__find_note", title="shopping"),
        NOTE: call("apply_patch", input=patch),
        "A todo.txt": ANSWER,
    }
    (user.project / "notes_server.py").write_text(NOTES_SERVER)
    subprocess.run(["git", "init", "--quiet", user.project], check=True)
    received = bytearray()
    with serve_script(tmp_path, script) as server, relay(server.port, received.extend) as port:
        assert user.follow("Codex", port).strip() == ANSWER
    assert b'"custom_tool_call"' in received and (b'"namespace"' in received) == (source == "pip")
    assert (user.project / "todo.txt").read_text() == NOTE + "\n"
    assert user.hosts_asked_for == set()


@needs(PROGRAMS / "crush")
def test_crush_reads_a_file_through_keep_alives(user, tmp_path):
    script = {"notes.txt": call("view", file_path="notes.txt"), NOTE: ANSWER}
    received = bytearray()

    def stall_each_stream(data):
        """A prompt that takes longer than the interval, however fast the machine is."""
        received.extend(data)
        if b"text/event-stream" in data:
            os.kill(server.process.pid, signal.SIGSTOP)
            time.sleep(1.1)
            os.kill(server.process.pid, signal.SIGCONT)

    with (
        serve_script(tmp_path, script, "--sse-ping-interval", 1) as server,
        relay(server.port, stall_each_stream) as port,
    ):
        user.follow("Crush", port)
    # Crush may exit before it has printed the end of so quick a reply, so that is read from its history.
    with contextlib.closing(sqlite3.connect(user.project / ".crush/crush.db")) as history:
        (last,) = history.execute("SELECT parts FROM messages ORDER BY rowid DESC").fetchone()
    text, finish = (part["data"] for part in json.loads(last))
    assert (text["text"], finish["reason"]) == (ANSWER, "end_turn")
    assert b"\n:\n" in received
    assert user.hosts_asked_for <= {"api.github.com:443"}  # Its check for updates, which has no switch.


@needs(LIBRARIES / "python")
def test_claude_code_reads_a_file(user, tmp_path):
    script = {"notes.txt": call("Read", file_path=str(user.project / "notes.txt")), NOTE: ANSWER}
    with serve_script(tmp_path, script) as server:
        assert user.follow("Claude Code", server.port).strip() == ANSWER
    assert user.hosts_asked_for == set()


# ---- Libraries, on real models ----


@pytest.fixture(scope="module")
def granite():
    folder = download("ibm-granite/granite-4.0-350m", ("*.json", "*.jinja", "model*.safetensors"))
    with serve("-m", folder, "--quant", "Q8_0", "--temp", 0, "-c", 4096) as server:
        yield server


@needs(LIBRARIES / "python")
@pytest.mark.parametrize("library", ["LangChain", "Pydantic AI"])
def test_an_agent_chooses_a_tool_and_answers_from_its_result(user, granite, library):
    called, answer = user.follow(library, granite.port).split("\n", 1)
    assert called == "Looking up Bern"
    assert "17" in answer and "fog" in answer.lower() and "tool_" not in answer
    assert user.hosts_asked_for == set()


@needs(LIBRARIES / "python")
def test_langchain_gets_the_embedding_of_its_text(user):
    with serve("-m", download("sentence-transformers/all-MiniLM-L6-v2")) as server:
        vector = json.loads(user.follow("Embeddings", server.port))
        expected = server.json("/v1/embeddings", {"input": "A llama's young"})["data"][0]["embedding"]
    assert vector == pytest.approx(expected, abs=1e-7)
    assert user.hosts_asked_for == set()


@needs(LIBRARIES / "python")
def test_llama_index_embeds_reranks_and_chats_through_one_port(user):
    others = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
    download("ibm-granite/granite-4.0-350m", ("*.json", "*.jinja", "model*.safetensors"))
    for repository in others:
        download(repository)
    with serve() as server:
        source, answer = user.follow("LlamaIndex", server.port).split("\n", 1)
        loaded = {model["id"] for model in server.json("/models")["data"] if model["status"]["value"] == "loaded"}
    assert source == "The llamas are fed at 7 o'clock." and "7" in answer
    assert loaded == {"ibm-granite/granite-4.0-350m", *others} and user.hosts_asked_for == set()
