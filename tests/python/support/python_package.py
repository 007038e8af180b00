"""The Python package as the build installs it, for the tests of tests/python/package."""

import importlib
import sys
import textwrap

import pytest
from harness import BUILD, run


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run("cmake", "--install", BUILD, "--component", "python", "--prefix", folder)
    return folder


@pytest.fixture(scope="session")
def package(site):
    sys.path.insert(0, str(site))
    return importlib.import_module("cria")


@pytest.fixture(scope="session")
def script(site):
    """Runs a program in an interpreter of its own."""

    def run_script(text, *arguments, env=None, **options):
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(text), *arguments]
        return run(*command, env={"PYTHONPATH": str(site)} | (env or {}), timeout=120, **options)

    return run_script
