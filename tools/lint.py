"""Runs the linters on the files named, or on all that git tracks. clang-tidy reads build/compile_commands.json."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def passes(command: list[str]) -> bool:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(done.stdout, flush=True)
    return done.returncode == 0


def write_one_command_per_file(folder: Path) -> None:
    """The kernels are compiled once per instruction set, and analysing each copy would multiply the time."""
    commands = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    last = {command["file"]: command for command in commands if "-DEMULATED" not in command["command"]}
    (folder / "compile_commands.json").write_text(json.dumps(list(last.values())))


def main() -> int:
    files = sys.argv[1:] or subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    c_files = [name for name in files if name.endswith((".c", ".h", ".inc", ".cu", ".cuh"))]
    python_files = [name for name in files if name.endswith(".py")]
    typed_files = [name for name in python_files if not name.startswith("tests/")]
    module = [sys.executable, "-m"]
    checks = [
        (["clang-format", "--dry-run", "--Werror"], c_files),
        ([*module, "ruff", "check"], python_files),
        ([*module, "ruff", "format", "--check"], python_files),
        ([*module, "mypy"], typed_files),
    ]
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        write_one_command_per_file(Path(database))
        # The fuzzers are not in that build, so clang-tidy borrows another file's flags for them.
        tidy = ["clang-tidy", "--quiet", "-p", database, f"--extra-arg=-I{ROOT / 'tests'}"]
        checks += [(tidy, [name]) for name in c_files if name.endswith(".c")]
        results = list(pool.map(passes, [command + names for command, names in checks if names]))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
