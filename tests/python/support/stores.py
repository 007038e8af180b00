"""Places that hold models by name, made for one test: the hub's cache with a mock hub, and Ollama's store."""

import hashlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from harness import CRIA, cria
from mock_hub import MockHub


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "à home" / "hub"


@pytest.fixture
def empty_hub(cache, monkeypatch):
    hub = MockHub()
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint + "/")
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    yield hub
    hub.close()


def content_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listed(**options):
    """What `cria list` prints, by name."""
    head, *rows = (re.split(r"  +", line) for line in cria("list", **options).stdout.decode().splitlines())
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def remove_on_terminal(name, answer):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(answer)
        return subprocess.run([CRIA, "rm", name], stdin=terminal, capture_output=True, timeout=60)


def add_to_ollama(store, name, *more, **layers):
    """`name` is HOST/NAMESPACE/MODEL/TAG. A layer is a file, a text or JSON; `more` are pairs of kind and layer."""

    def add(kind, value):
        text = value if isinstance(value, str | Path) else json.dumps(value)
        content = text.read_bytes() if isinstance(text, Path) else text.encode()
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    manifest = store / "manifests" / name
    for folder in manifest.parent, store / "blobs":
        folder.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": [add(*layer) for layer in (*layers.items(), *more)]}))
    return manifest
