"""What `cmake --install` and the Debian package deliver, used from outside the checkout."""

import os
import pty
import re
import select
import subprocess

import pytest
from harness import BUILD, ROOT, cria, run
from tiny_models import write_greedy_folder

pytestmark = pytest.mark.install

COMMANDS = re.findall(r"^command (\w+)", (ROOT / "tests/surface.txt").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_greedy_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return {file.name.split("_")[0]: file for file in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def unpacked(packages, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for file in packages.values():
        run("dpkg-deb", "--extract", file, root)
    return root / "usr"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Moved afterwards, since nothing may depend on where it was put."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.getfixturevalue(request.param)


def test_the_program_runs_a_model_alone_and_through_its_plug_in(prefix, model):
    arguments = ["run", "-m", model, "--raw", "-p", "Hello", "-n", "8", "--seed", "1", "-t", "1"]
    expected = cria(*arguments).stdout
    assert expected.strip() and run(prefix / "bin/cria", *arguments).stdout == expected
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    assert run(*mpirun, prefix / "bin/cria", *arguments).stdout == expected


def assert_example_runs(program, model, env=None):
    assert "[libcria.so.0]" in run("readelf", "--dynamic", program).stdout.decode()
    assert set(re.findall(rb"^(\d): ", run(program, model, env=env).stdout, re.MULTILINE)) == {b"0", b"1"}


def test_the_example_builds_with_pkg_config(prefix, model):
    folder = next(prefix.rglob("cria.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", "cria", env={"PKG_CONFIG_LIBDIR": str(folder)}).stdout.decode()
    run("cc", "-Wall", "-Werror", prefix / "share/doc/cria/examples/two_requests.c", *flags.split(), "-o", "example")
    assert_example_runs("./example", model, {"LD_LIBRARY_PATH": str(folder.parent)})


def test_the_example_builds_with_find_package(prefix, model, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(example C)
        find_package(cria 0.1 REQUIRED PATHS {prefix} NO_DEFAULT_PATH)
        add_executable(example {prefix}/share/doc/cria/examples/two_requests.c)
        target_link_libraries(example cria::cria)
    """)
    run("cmake", "-B", "build", "-G", "Ninja")
    run("cmake", "--build", "build")
    assert_example_runs("build/example", model)


def test_the_header_is_strict_c_and_cpp(installed):
    for language, standard in (("c", "c99"), ("c++", "c++11")):
        strictly = [f"-std={standard}", "-Wall", "-Wextra", "-pedantic-errors", "-Werror"]
        run("cc", "-x", language, *strictly, "-fsyntax-only", installed / "include/cria.h")


def test_the_main_package_needs_no_mpi_or_cuda(packages):
    def needs(name):
        return run("dpkg-deb", "--field", packages[name], "Depends", "Recommends").stdout.decode()

    assert "libcurl" in needs("cria") and not re.search("mpi|cuda|nvidia", needs("cria"))
    assert "cria (= " in needs("cria-mpi") and "openmpi" in needs("cria-mpi")


def test_the_package_puts_things_where_debian_looks(unpacked):
    for path in ("zsh/vendor-completions/_cria", "doc/cria/copyright", "doc/cria/LICENSE", "man/man1/cria.1.gz"):
        assert (unpacked / "share" / path).is_file()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_man_page_says_what_the_help_does(installed, command):
    def page(*name):
        done = run("man", "--warnings", "-M", installed / "share/man", *name, env={"MANWIDTH": "200"})
        assert not done.stderr
        return " ".join(done.stdout.decode().split())

    assert f"cria-{command}(1)" in page("cria")
    text = page("cria", command)
    for line in cria(command, "--help").stdout.decode().splitlines():
        assert " ".join(line.removeprefix("Usage:").removesuffix(":").split()) in text


def type_into(shell, keys):
    """Returns what the function `cria` was given. The terminal is real, so the shell completes as it does for users."""
    terminal, device = pty.openpty()
    env = os.environ | {"TERM": "dumb", "HOME": os.getcwd(), "XDG_CONFIG_HOME": "", "XDG_DATA_HOME": ""}
    with subprocess.Popen(["setsid", "--ctty", *shell], stdin=device, stdout=device, stderr=device, env=env) as process:
        try:
            for line, awaited in (("", rb"ready>"), *((f"{line}\r", rb"<<(.*)>>(?s:.*)ready>") for line in keys)):
                os.write(terminal, line.encode())
                shown = b""
                while not (found := re.search(awaited, shown)):
                    assert select.select([terminal], [], [], 60)[0], shown
                    shown += os.read(terminal, 4096)
                if line:
                    yield found[1].decode()
        finally:
            process.kill()
            os.close(terminal)
            os.close(device)


def start_shell(name, share, folder):
    if name == "fish":
        setup = f"""set fish_complete_path {share}/fish/vendor_completions.d; set fish_autosuggestion_enabled 0
            function fish_prompt; printf 'ready>'; end; function cria; echo "<<$argv>>"; end"""
        return ["fish", "--no-config", "--interactive", "--init-command", setup]
    load = {
        "bash": f". {share}/bash-completion/completions/cria",
        "zsh": f"fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -D -u",
    }
    (folder / f".{name}rc").write_text(f"""{load[name]}\nPS1='ready>'\ncria() {{ echo "<<$*>>"; }}\n""")
    return [name, "-i"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shells_complete_commands_flags_and_paths(installed, tmp_path, monkeypatch, shell):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights of mine.gguf").touch()
    expected = {
        "cria perp\t": "perplexity",
        "cria help conv\t": "help convert",
        "cria run --ctx-s\t": "run --ctx-size",
        "cria run -m x -ncm\t": "run -m x -ncmoe",
        "cria serve --api-pre\t": "serve --api-prefix",
        "cria run --api-pre\t": "run --api-pre",
        "cria run --model-u\t": "run --model-u",
        "cria run -m wei\t": "run -m weights of mine.gguf",
        "cria run --temp wei\t": "run --temp wei",
        "cria convert wei\t --qu\t": "convert weights of mine.gguf --quant",
    }
    assert list(type_into(start_shell(shell, installed / "share", tmp_path), expected)) == list(expected.values())
