import os
from pathlib import Path

import pytest
from harness import OUTSIDE_DATA, SMOL, download

pytest_plugins = ["chats", "python_package", "stores"]

# Nothing can be found or made under this, so no test meets the user's own models or leaves a mark in their cache.
os.environ["CRIA_CACHE"] = os.environ["OLLAMA_MODELS"] = os.devnull


@pytest.fixture(scope="session")
def smol():
    """The folder of a real model."""
    return download(SMOL)


@pytest.fixture(scope="session")
def outside_data():
    """llama.cpp's vocabulary files (vocab/) and its collection of chat templates (templates/)."""
    if not OUTSIDE_DATA.is_dir():
        pytest.skip("llama.cpp's test files are absent; CRIA_TEST_DATA names their folder")
    return OUTSIDE_DATA


@pytest.fixture(scope="session")
def llama_cpp():
    """A checkout of llama.cpp, with its programs in build/bin."""
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("LLAMA_CPP does not name a built checkout of llama.cpp")
    return Path(os.environ["LLAMA_CPP"])
