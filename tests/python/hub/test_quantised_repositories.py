"""A repository with a quantised folder is previewed, downloaded and run like any other."""

# ruff: noqa: F401, F811 (fixtures are imported)

import pytest
from harness import cria
from hub.test_hub import content_of, hub
from mock_hub import REPO
from quantised_folders import write_twins

ASK = ("--raw", "-p", "a", "-n", 8, "--temp", 0, "-t", 1)


@pytest.mark.parametrize(
    "format", ["gptq4-order", *(pytest.param(f, marks=pytest.mark.full) for f in ("fp8-block", "packed4", "nvfp4"))]
)
def test_it_answers_as_its_folder_does(hub, format, tmp_path):
    """The preview reads zeros in place of the groups, shapes and scales."""
    folder, _ = write_twins("llama", tmp_path, format, intermediate_size=2048)
    hub.files = content_of(folder)
    assert cria("run", "-hf", REPO, *ASK).stdout == cria("run", "-m", folder, *ASK).stdout
    assert len(hub.ranges()) == 2 and hub.ranges()[-1] is None
