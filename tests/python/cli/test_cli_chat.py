"""The chat of `cria run`, on a pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import select
import subprocess
import termios
import time
from pathlib import Path

import pictures
import pytest
import tiny_towers
from harness import CRIA
from serving import wait_for
from tiny_models import write_folder

UP, LEFT, CTRL_C, CTRL_D = "\033[A", "\033[D", "\x03", "\x04"
PROMPT = r"\033\[\?2004h> "
TIMINGS = r"\[prompt (\d+) tokens.*reply (\d+) tokens.*\]"


class Terminal:
    def __init__(self, *arguments, stdout=None):
        self.fd, far_end = pty.openpty()
        self.process = subprocess.Popen(
            [CRIA, "run", "-t", "1", *map(str, arguments)],
            stdin=far_end,
            stdout=stdout or far_end,
            stderr=far_end,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.far_end, self.unread = far_end, b""

    def __enter__(self):
        self.expect(PROMPT)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        os.close(self.far_end)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + 60
        while not (match := re.search(pattern.encode(), self.unread)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.unread[-2000:]!r}"
            if select.select([self.fd], [], [], 0.1)[0]:
                self.unread += os.read(self.fd, 65536)
        self.unread = self.unread[match.end() :]
        return match

    def wait_until_blocked_on(self, descriptor):
        """The file has the number of the call in which the main thread sleeps, and then its arguments."""
        call = Path(f"/proc/{self.process.pid}/syscall")
        wait_for(lambda: call.read_text().split()[1:2] == [hex(descriptor)])

    def command(self, line, answer):
        self.type(line + "\r")
        self.expect(answer)
        self.expect(PROMPT)

    def say(self, keys):
        """How many tokens the model had to read, and how many it wrote."""
        self.type(keys + "\r")
        counts = [int(number) for number in self.expect(TIMINGS).groups()]
        self.expect(PROMPT)
        return counts


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("chat"), max_position_embeddings=100_000)


def once(model, prompt, *flags):
    return subprocess.run([CRIA, "run", "-m", model, "-p", prompt, *flags], capture_output=True, check=True).stdout


LETTERS = ["--seed", "1", "--grammar", "root ::= [a-z]{30}"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f"vicua{LEFT}ñ", "vicuña"),
        ("one\\\rtwo", "one\ntwo"),
        ("\033[200~if x:\r\treturn\\\r\033[201~ok", "if x:\n\treturn\\\nok"),
    ],
    ids=["edited", "continued", "pasted"],
)
def test_what_is_typed_reaches_the_model_and_only_the_reply_reaches_stdout(model, tmp_path, keys, message):
    with open(tmp_path / "out", "wb") as out, Terminal("-m", model, *LETTERS, stdout=out) as chat:
        chat.say(keys)
        chat.type(CTRL_D)
        assert chat.process.wait(60) == 0
        assert termios.tcgetattr(chat.far_end)[3] & termios.ICANON, "the terminal was left raw"
    assert (tmp_path / "out").read_bytes() == once(model, message, *LETTERS)


def test_history_and_clear(model, tmp_path):
    with open(tmp_path / "out", "wb") as out, Terminal("-m", model, *LETTERS, stdout=out) as chat:
        chat.say("hello " * 20)
        n_read, _ = chat.say("again")
        assert n_read < 80, "the first turn was read again"
        chat.type("/clear\r")
        chat.expect(PROMPT)
        chat.say(UP * 2)
        chat.type("/exit\r")
        assert chat.process.wait(60) == 0
    _, in_context, afresh = (tmp_path / "out").read_bytes().splitlines(keepends=True)
    assert afresh == once(model, "again", *LETTERS) != in_context


def test_an_unknown_command_is_not_sent_but_a_path_is(model, tmp_path):
    with open(tmp_path / "out", "wb") as out, Terminal("-m", model, *LETTERS, stdout=out) as chat:
        chat.command("/help", "/regen +Replace")
        for line in "/bye", "/save2 it", "/löschen":
            chat.command(line, "no command")
        chat.command("/save", "takes a file")
        chat.command("/clear it", "nothing more")
        chat.command("/regen", "no reply yet")
        chat.command(f"/save {tmp_path}/absent/chat", "cannot write")
        chat.say("/etc/hosts is what?")
    assert (tmp_path / "out").read_bytes() == once(model, "/etc/hosts is what?", *LETTERS)


def test_a_picture_goes_with_the_next_message(tmp_path):
    model, picture = tiny_towers.write_folder("qwen3vl", tmp_path), tmp_path / "my picture.jpg"
    picture.write_bytes(pictures.saved(pictures.noise(200, 150), "JPEG"))
    (tmp_path / "cut.png").write_bytes(pictures.saved(pictures.noise())[:-40])
    with open(tmp_path / "out", "wb") as out, Terminal("-m", model, *LETTERS, stdout=out) as chat:
        chat.command(f"/image {tmp_path}/cut.png", "cut.png: the PNG file is damaged")
        chat.command(f"/image '{picture}'", "goes with")
        n_first, _ = chat.say("One")
        n_second, _ = chat.say("Two")
    assert n_second < n_first - 20
    first = (tmp_path / "out").read_bytes().splitlines(keepends=True)[0]
    assert first == once(model, "One", "--image", picture, *LETTERS) != once(model, "One", *LETTERS)


def test_files_that_fit_only_apart_do_not_block_the_chat(model, tmp_path):
    (tmp_path / "half.txt").write_text("x" * 300)
    with Terminal("-m", model, "-c", 512, *LETTERS) as chat:
        chat.command(f"/read {tmp_path}/half.txt", "goes with")
        chat.command(f"/read {tmp_path}/half.txt", "half.txt: .*the context has 512")
        assert 300 < chat.say("One")[0] < 512


@pytest.mark.full
def test_a_chat_that_could_not_be_loaded_is_not_saved(tmp_path):
    (tmp_path / "large.png").write_bytes(pictures.saved(pictures.noise()) + bytes(97 << 20))
    with Terminal("-m", tiny_towers.write_folder("qwen3vl", tmp_path), *LETTERS) as chat:
        chat.command(f"/image {tmp_path}/large.png", "goes with")
        chat.say("One")
        chat.command(f"/save {tmp_path}/chat.json", "nothing was saved: .* 128 MiB")
    assert not (tmp_path / "chat.json").exists()


def test_a_saved_chat_goes_on_where_it_was(model, tmp_path):
    notes, saved = tmp_path / "my notes.txt", tmp_path / "chat.json"
    notes.write_text("é\r\nb\r\n", encoding="utf-8-sig")
    (tmp_path / "long.txt").write_text("x" * 600)
    flags = ["-m", model, "-c", 512, *LETTERS]
    with open(tmp_path / "first", "wb") as out, Terminal(*flags, "-sys", "Be brief.", stdout=out) as chat:
        chat.command(f"/read {tmp_path}/long.txt", "the context has 512")
        chat.command(f"/read '{notes}' ", "goes with")
        chat.say("One")
        chat.say("/regen")
        chat.command(f"/save {saved}", "saved: 1")
        chat.say("Two")
        chat.type(f"/save {saved}\r")
        chat.expect(r"\[y/N\] ")
        chat.command("", "nothing was saved")
    replaced, kept, second = (tmp_path / "first").read_text().splitlines()
    system, asked, reply = json.loads(saved.read_text())["messages"]
    assert [part["text"] for part in asked["content"]] == ["my notes.txt:\n\né\nb\n", "One"]
    assert system["content"] == "Be brief." and reply["content"] == kept != replaced

    with open(tmp_path / "second", "wb") as out, Terminal(*flags, stdout=out) as chat:
        chat.command(f"/load {saved}", "loaded: 1")
        for version, messages, cause in [
            (2, [], "newer"),
            (1, [asked], "turn 1"),
            (1, [asked | {"content": 7}, reply], "content"),
        ]:
            saved.write_text(json.dumps({"version": version, "messages": messages}))
            chat.command(f"/load {saved}", f"cria: .*chat.json: .*{cause}")
        chat.say("Two")
    assert (tmp_path / "second").read_text() == second + "\n"


def test_ctrl_c_stops_the_reply_and_not_the_program(model):
    with Terminal("-m", model, "--grammar", 'root ::= "z"+', "--ignore-eos") as chat:
        for _ in range(2):
            chat.type("go\r")
            chat.expect("z{50}")
            chat.type(CTRL_C)
            assert 50 <= int(chat.expect(TIMINGS)[2]) < 40_000
            chat.expect(PROMPT)
        chat.type("half a line")
        chat.expect("half a line")
        chat.wait_until_blocked_on(0)
        chat.type(CTRL_C)
        chat.expect("Ctrl-D")
        chat.expect(PROMPT)
        chat.type("/exit\r")
        assert chat.process.wait(60) == 0


def test_ctrl_c_during_a_write_that_waits_is_no_failure(model):
    reader, writer = os.pipe()
    size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with Terminal("-m", model, "--grammar", 'root ::= "z"+', "--ignore-eos", stdout=writer) as chat:
        os.write(writer, bytes(size))
        chat.type("go\r")
        chat.wait_until_blocked_on(1)
        chat.type(CTRL_C)
        time.sleep(0.2)  # Room that came before the signal would only let the write succeed.
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 1 << 20)
        chat.expect(TIMINGS)
        chat.expect(PROMPT)
    os.close(reader)
    os.close(writer)


def test_a_full_context_offers_to_drop_the_oldest_turns(model):
    with Terminal("-m", model, "-c", 256, *LETTERS) as chat:
        chat.say("1" * 100)
        chat.say("2" * 5)
        chat.type("3" * 40 + "\r")
        chat.expect(r"context is full(.|\n)*Drop the oldest turns \(1 of 2\).*\[Y/n\] ")
        chat.type("n\r")
        chat.expect("not sent(.|\n)*" + PROMPT)
        chat.type(UP + "\r")
        chat.expect(r"\[Y/n\] ")
        assert chat.say("y")[1] > 0

        chat.type("4" * 300 + "\r")
        assert b"Drop" not in chat.expect("(?s).*not sent.*" + PROMPT)[0], "no dropping could make it fit"
        chat.type("5" * 80 + "\r")
        chat.expect(r"cut short(.|\n)*\[Y/n\] ")
        chat.type("\r")
        chat.expect(PROMPT)
        assert chat.say("6")[1] > 0
