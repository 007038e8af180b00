#!/usr/bin/env python3
"""Time `cria list`, and the first and later starts of a downloaded model that is quantised from safetensors.

start_up.py build/cria HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M

The starts use a cache of their own, whose blobs are links to the real one's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE


def timed(title: str, command: list[str], variables: dict[str, str]) -> bytes:
    start = time.monotonic()
    done = subprocess.run(
        command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    print(f"{title:28}{time.monotonic() - start:6.2f} s")
    return done.stdout


def main(cria: str, name: str) -> None:
    repository, quant = name.split(":")
    folder = Path(HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    with tempfile.TemporaryDirectory() as scratch:
        for title in "list, the first time", "list":
            timed(title, [cria, "list"], {"CRIA_CACHE": scratch})
        copy = Path(scratch) / folder.name
        shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns("blobs", "cria"))
        (copy / "blobs").symlink_to(folder / "blobs")
        snapshot = copy / "snapshots" / (copy / "refs/main").read_text()
        run = [cria, "run", "--offline", "-p", "Hi", "-n", "4", "--temp", "0"]
        starts = {
            "quantising while loading": [*run, str(snapshot), "--quant", quant],
            "the first start": [*run, name],
            "a later start": [*run, name],
        }
        variables = {"CRIA_CACHE": scratch, "HF_HUB_CACHE": scratch}
        if len({timed(title, command, variables) for title, command in starts.items()}) != 1:
            sys.exit("the replies differ")


if __name__ == "__main__":
    main(*sys.argv[1:])
