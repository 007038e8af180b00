"""Running the built programs, and fetching the models that tests use."""

import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("CRIA_BUILD", ROOT / "build")).resolve()
CRIA = BUILD / "cria"
RECORDINGS = ROOT / "tests" / "python" / "recordings"
OUTSIDE_DATA = Path(os.environ.get("CRIA_TEST_DATA", ROOT.parent / "shared" / "data"))
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command, stdin=b"", env=None, check=True, timeout=600):
    """Output comes back as bytes. `env` adds to the environment."""
    command = [str(part) for part in command]
    done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | (env or {}), timeout=timeout)
    assert not check or done.returncode == 0, f"{command} exited with {done.returncode}: {done.stderr[-4000:]!r}"
    return done


def cria(*arguments, **options):
    return run(CRIA, *arguments, **options)


def tool(name, *arguments, **options):
    """Runs a program of tests/tools."""
    return run(BUILD / "tests" / name, *arguments, **options)


def download(repository, patterns=("*.json", "*.txt", "model*.safetensors", "1_Pooling/config.json")):
    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns), ignore_patterns=["[!0-9]*/*"]))
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
