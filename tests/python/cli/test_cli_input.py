"""Nothing that a command is given may be dropped without a word."""

import json
import os
import socket
import subprocess

import pytest
from files import assert_refused
from harness import CRIA, cria, run
from tiny_models import write_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("input"))


@pytest.fixture(scope="module")
def answer(model):
    return [CRIA, "run", "-m", model, "-t", 1, "-n", 24, "--seed", 1]


def vectors(model, *flags, **options):
    return json.loads(cria("embed", "-m", model, "-t", 1, *flags, **options).stdout)


def test_piped_text_follows_the_prompt(answer, tmp_path):
    (tmp_path / "prompt").write_text("Sum up:\n")
    joined = run(*answer, "-p", "Sum up:\n\nA long story").stdout
    assert run(*answer, "-p", "Sum up:").stdout != joined
    assert run(*answer, "-p", "Sum up:", stdin=b"A long story\r\n").stdout == joined
    assert run(*answer, "-f", tmp_path / "prompt", stdin=b"A long story").stdout == joined


def test_standard_input_that_is_named_as_the_file_is_read_once(answer, tmp_path):
    (tmp_path / "prompt").write_text("Once")
    done = run("sh", "-c", '"$@" -f /dev/stdin < "$0"', tmp_path / "prompt", *answer)
    assert done.stdout == run(*answer, "-p", "Once").stdout


def test_a_slow_program_in_a_pipeline_is_waited_for(answer):
    done = run("sh", "-c", '(sleep 2; echo late) | "$@" -p Read', "sh", *answer)
    assert done.stdout == run(*answer, "-p", "Read\n\nlate").stdout


def test_an_idle_pipe_that_is_only_inherited_is_not(answer):
    idle, held_open = os.pipe()
    done = subprocess.run([*map(str, answer), "-p", "Read"], stdin=idle, capture_output=True, timeout=60)
    os.close(idle)
    os.close(held_open)
    assert done.stdout == run(*answer, "-p", "Read").stdout and b"left unread" in done.stderr


def test_nor_is_a_socket_that_the_shell_both_reads_and_prints_to(answer, tmp_path):
    client, shell = socket.socketpair()
    with client, shell:
        command = ["sh", "-c", '"$@" -p Read | cat > "$0"', tmp_path / "reply", *answer]
        subprocess.run([*map(str, command)], stdin=shell, stdout=shell, timeout=20, check=True)
    assert (tmp_path / "reply").read_bytes() == run(*answer, "-p", "Read").stdout


def test_piped_texts_are_embedded_after_the_flags(model):
    assert vectors(model, "-p", "one", stdin=b"two\nthree\n") == vectors(model, "-p", "one\ntwo\nthree")


@pytest.mark.parametrize("text", ["one\rtwo\rthree\r", "one\rtwo\r\nthree\n", "one\r\ntwo\r\nthree\r"])
def test_any_line_end_parts_a_list_of_texts(model, text):
    expected = vectors(model, "-p", "one\ntwo\nthree")
    assert len(expected) == 3
    assert vectors(model, stdin=text.encode()) == vectors(model, "-p", text.rstrip("\n")) == expected


def test_a_prompt_saved_with_lone_carriage_returns(answer):
    assert run(*answer, stdin=b"one\rtwo\r").stdout == run(*answer, "-p", "one\ntwo").stdout


def test_a_flag_without_its_value_does_not_swallow_the_next(answer):
    raw = run(*answer, "--raw", "-p", "Hi").stdout
    assert raw != run(*answer, "-p", "Hi").stdout
    for flags in (["-fa", "--raw"], ["-fa", "on", "--raw"], ["--raw", "-fa"], ["-b", -1, "--raw"]):
        assert run(*answer, "-p", "Hi", *flags).stdout == raw
    assert_refused(run(*answer, "-p", "Hi", "-fa", "--unheard-of", check=False), "--unheard-of")
    assert_refused(run(*answer, "-p", "Hi", "-sys", "--raw", check=False), "--system-prompt=--raw")
    run(*answer, "--prompt=--raw", "-sys", "--- a rule ---")
