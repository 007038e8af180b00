"""An output never replaces a file that the same command reads."""

import os
import subprocess

import pytest
from files import assert_refused, split
from forward import convert
from harness import CRIA, cria
from tiny_models import write_folder


@pytest.fixture
def place(tmp_path, monkeypatch):
    """The working directory, with a model in each form and a text."""
    split(convert(write_folder("llama", tmp_path), tmp_path / "model.gguf", "F32"))
    (tmp_path / "text").write_text("3,4")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("convert model.gguf", "model.gguf"),
        ("convert llama", "llama/model.safetensors"),
        ("convert llama", "llama/config.json"),
        ("convert llama", "llama/tokenizer_config.json"),
        ("convert model-00001-of-00003.gguf", "model-00002-of-00003.gguf"),
        ("embed -m model.gguf -p a -o", "model.gguf"),
        ("embed -m llama -p a -o", "llama/tokenizer.json"),
        ("embed -m model.gguf -f text -o", "text"),
        ("embed -m model.gguf -o", "text"),
        ("logits -m model-00001-of-00003.gguf -o", "model-00003-of-00003.gguf"),
        ("logits -m model.gguf -o", "text"),
    ],
)
def test_an_input_is_refused_as_the_output_under_any_name(place, command, victim):
    content = (place / victim).read_bytes()
    os.symlink(victim, "symbolic")
    os.link(victim, "hard")
    for output in victim, "symbolic", "hard":
        with open("text" if victim == "text" and "-f" not in command or "logits" in command else os.devnull) as stdin:
            done = subprocess.run([CRIA, *command.split(), output], stdin=stdin, capture_output=True)
        assert_refused(done, "would replace the input", "another name")
        assert (place / output).read_bytes() == content


def test_an_earlier_output_is_replaced_even_in_the_models_folder(place):
    for mix in "F16", "Q8_0":
        convert("llama", "llama/model.gguf", mix)
    assert b"Q8_0" in cria("inspect", "llama/model.gguf").stdout
