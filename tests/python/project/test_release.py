"""What was built or written with the last release works with today's code. The release comes from git's history."""

import re
import sys

import numpy as np
import pytest
from forward import convert, logits, outputs
from harness import BUILD, ROOT, cria, run
from tiny_models import write_greedy_folder

RELEASE = "08d3b05"
WRITE_ITS_MODELS = "import sys, tiny_models as t; [t.write_folder(name, sys.argv[1]) for name in t.VARIANTS]"


def export(folder, *paths):
    archive = run("git", "-C", ROOT, "archive", RELEASE, *paths, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release, {RELEASE}")
    folder.mkdir(exist_ok=True)
    run("tar", "-x", "-C", folder, stdin=archive.stdout)
    return folder


def test_the_example_built_against_its_header_runs_on_todays_library(tmp_path):
    export(tmp_path, "include", "examples")
    library = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lcria"]
    run("cc", f"-I{tmp_path}/include", tmp_path / "examples/two_requests.c", *library, "-o", tmp_path / "example")
    model = write_greedy_folder(tmp_path)
    assert set(re.findall(rb"^(\d): ", run(tmp_path / "example", model).stdout, re.MULTILINE)) == {b"0", b"1"}


@pytest.fixture(scope="module")
def release():
    """Its source and its program, which are kept for the next run."""
    folder = export(BUILD / f"release-{RELEASE}")
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", "-DCRIA_CUDA=OFF", "-DCRIA_MPI=OFF")
    run("cmake", "--build", folder / "build", "--target", "cria", timeout=3000)
    return folder


def converted_by_both(release, model, mix, folder):
    run(release / "build/cria", "convert", model, folder / "old.gguf", "--quant", mix)
    return folder / "old.gguf", convert(model, folder / "new.gguf", mix)


@pytest.mark.full
def test_its_files_of_each_family_give_the_bits_of_todays(release, tmp_path):
    run(sys.executable, "-c", WRITE_ITS_MODELS, tmp_path, env={"PYTHONPATH": str(release / "tests/python")})
    folders, differing = sorted(tmp_path.iterdir()), []
    for folder in folders:
        got, want = (outputs(folder.name, file) for file in converted_by_both(release, folder, "F32", tmp_path))
        differing += [folder.name for kind in want if not np.array_equal(got[kind], want[kind])]
    assert len(folders) > 30 and differing == []


@pytest.mark.full
def test_its_file_of_a_real_model_has_the_weights_the_tokenizer_and_the_template(release, smol, tmp_path):
    old, new = converted_by_both(release, smol, "Q8_0", tmp_path)
    assert np.array_equal(logits(old), logits(new))
    question = ["-p", "What is the capital of France? Dis-le très vite 🙂", "--temp", 0, "-n", 24]
    got, want = (cria("run", "-m", model, *question) for model in (old, new))
    assert b"Paris" in got.stdout and got.stdout == want.stdout
    assert got.stderr.partition(b",")[0] == want.stderr.partition(b",")[0]  # No note, and as many tokens.
