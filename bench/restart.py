#!/usr/bin/env python3
"""Time a long prompt's first token from cold, and after a restart with a cache on disk.

    restart.py model.gguf

Each round has a new folder. Before the restart its files are dropped from the system's page cache, so they come from
the disk. The two replies must be the same. Figures are medians.
"""

import argparse
import json
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from server_versus import free_port, post_completion, wait_for_first_token


def first_token(command: list[str], prompt: list[int]) -> tuple[float, float, object]:
    """The seconds that the start took, those that the prompt took, and the token with its log-probabilities."""
    port, quiet, launched = free_port(), subprocess.DEVNULL, time.monotonic()
    with subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet) as server:
        try:
            wait_for_first_token(server, port)
            start = time.monotonic()
            with post_completion(port, {"prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": 5}) as response:
                return start - launched, time.monotonic() - start, json.load(response)["completion_probabilities"]
        finally:
            server.terminate()


def drop_from_memory(file: Path) -> int:
    with file.open("rb") as opened:
        os.fdatasync(opened)
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return file.stat().st_size


def measure(args: argparse.Namespace, seed: int) -> list[float]:
    rng = random.Random(seed)
    prompt = [rng.randrange(300, 30000) for _ in range(args.prompt)]
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        command = [*shlex.split(args.command), "-m", args.model, "--cache-dir", folder]
        cold_start, cold, token = first_token(command, prompt)
        size = sum(map(drop_from_memory, Path(folder).glob("*/*.kv")))
        restart, resumed, again = first_token(command, prompt)
    if again != token:
        raise SystemExit(f"the resumed reply differs: {again} is not {token}")
    return [cold, resumed, cold / resumed, size / 1e6, cold_start, restart]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--command", default="build/cria serve -c 8192")
    parser.add_argument("--folder", default=".", help="on the disk that is to be measured")
    parser.add_argument("--prompt", type=int, default=6000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    rounds = [measure(args, seed) for seed in range(args.rounds)]
    print("| cold, s | after a restart, s | times sooner | on disk, MB | first start, s | restart, s |")
    print("|---|---|---|---|---|---|")
    print("|", *(f"{statistics.median(column):.2f} |" for column in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main()
