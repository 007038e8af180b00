"""What users install, in new environments outside the checkout. Each compiles the library anew."""

import re
import shutil
import sys
import zipfile

import pytest
from harness import BUILD, ROOT, cria, run

pytestmark = pytest.mark.full

NAME = "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0"
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())
QUESTION = ["run", "-hf", NAME, "-p", "Why is the sky blue?", "--temp", 0]
GIT_URL = f"git+file://{ROOT}"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def expected():
    reply = cria(*QUESTION).stdout.strip()
    assert b"light" in reply
    return reply


@pytest.fixture(scope="module")
def wheel():
    run("make", "-C", ROOT, "wheel", timeout=3000)
    [file] = (ROOT / "build-wheel").glob("*.whl")
    return file


def environment_with(folder, *requirements, python=sys.executable):
    run(python, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--no-compile", *requirements, timeout=3000)
    return folder / "env/bin"


def assert_answers(programs, expected):
    assert run(programs / "python", "-c", EXAMPLES[0]).stdout.strip() == expected
    assert run(programs / "cria", *QUESTION).stdout.strip() == expected


def test_the_wheel_brings_its_libraries_and_runs_the_manuals_examples(wheel, tmp_path, expected):
    assert re.search(r"-py3-none-manylinux_", wheel.name)
    assert "cria/py.typed" in zipfile.ZipFile(wheel).namelist()
    programs = environment_with(tmp_path, wheel, "pydantic", "mypy")
    assert_answers(programs, expected)
    for file in "cria", "libcria-python.so":
        [path] = tmp_path.glob(f"env/lib/*/site-packages/cria/{file}")
        outside = set(re.findall(r"(lib[\w+-]+)\.so\S* => /(?:usr/)?lib", run("ldd", path).stdout.decode()))
        assert "libc" in outside and outside <= {"libc", "libm", "libz", "libresolv", "libgcc_s", "libstdc++"}
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLES))
    assert b"is_capital=" in run(programs / "python", "examples.py").stdout
    run(programs / "mypy", "examples.py")


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_the_same_wheel_serves_other_pythons(wheel, tmp_path, expected, version):
    if not shutil.which("micromamba"):
        pytest.skip("there is no micromamba to install another Python with")
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", tmp_path / "python", *channel, f"python={version}")
    assert_answers(environment_with(tmp_path, wheel, python=tmp_path / "python/bin/python"), expected)


def test_a_git_url_builds(tmp_path, expected):
    assert_answers(environment_with(tmp_path, GIT_URL), expected)


def test_a_build_names_the_packages_that_are_missing(tmp_path):
    def failure(**env):
        done = run("env/bin/pip", "install", GIT_URL, env=env, check=False)
        assert done.returncode
        return (done.stdout + done.stderr).decode()

    for folder in run("pkg-config", "--variable", "pc_path", "pkg-config").stdout.decode().strip().split(":"):
        run("sh", "-c", 'mkdir -p modules && cp "$0"/*.pc modules', folder, check=False)
    for name in "jansson", "libedit", "libgif":  # The last is not missed, since only some systems have it.
        (tmp_path / f"modules/{name}.pc").unlink()
    run(sys.executable, "-m", "venv", "env")
    assert "sudo apt install libjansson-dev libedit-dev\n" in failure(PKG_CONFIG_LIBDIR=str(tmp_path / "modules"))
    assert "sudo apt install pkg-config libhwloc-dev libjansson-dev" in failure(PKG_CONFIG="/bin/false")
    assert "build-essential" in failure(CC="absent")


def test_the_debian_package_gives_the_same_reply(tmp_path, expected):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    run("dpkg-deb", "--extract", next(tmp_path.glob("cria_*.deb")), tmp_path / "root")
    assert run(tmp_path / "root/usr/bin/cria", *QUESTION).stdout.strip() == expected
