"""API keys: a mistake in giving them never opens the server, and no key learns anything of another's text."""

import pytest
import tiny_models
from files import assert_refused
from harness import cria
from serving import serve

pytestmark = pytest.mark.sanitized


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 16)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LLAMA_API_KEY", ""),
        ("LLAMA_API_KEY", " , "),
        ("LLAMA_ARG_API_KEY_FILE", ""),
        ("LLAMA_ARG_API_KEY", "misspelt"),
        ("LLAMA_API_KEY_FILE", "misspelt"),
    ],
)
def test_a_variable_that_gives_no_key_stops_the_start(model, name, value):
    assert_refused(cria("serve", "-m", model, "--port", 0, env={name: value}, check=False, timeout=30), name)


def test_an_empty_variable_is_harmless_beside_a_key(model):
    with serve("-m", model, "--api-key", "k", env={"LLAMA_API_KEY": ""}) as server:
        server.json("/props", status=401)
        server.json("/props", headers=bearer("k"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_key_file_has_one_key_on_a_line(model, tmp_path, end):
    lines = ["# ours, theirs", "k3y # laptop, phone", "", "  se#cond\t#", "with,comma ", "\ufeff# joined"]
    (tmp_path / "keys").write_bytes(end.join(lines).encode())
    with serve("-m", model, "--api-key-file", tmp_path / "keys") as server:
        for key in ("k3y", "se#cond", "with,comma"):
            server.json("/props", headers=bearer(key))
        for other in ("phone", "theirs", "k3y # laptop", "se", "with", "comma", "#", ""):
            server.json("/props", headers=bearer(other), status=401)
