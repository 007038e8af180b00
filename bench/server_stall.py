#!/usr/bin/env python3
"""Time how a long prompt and running replies hinder each other, on several servers in turn, with their default flags.

    server_stall.py -e 'cria=build/cria serve' model.gguf

The prompt is timed alone, and then beside streamed replies, whose gaps between tokens are noted. Figures are medians.
"""

import argparse
import itertools
import shlex
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from server_versus import complete, free_port, post_completion, wait_for_first_token


def token_times(port: int, seed: int, is_done: threading.Event) -> list[float]:
    body = {"prompt": [1000 + seed], "stream": True, "ignore_eos": True, "temperature": 100, "min_p": 0, "top_p": 1}
    with post_completion(port, body) as response:
        lines = itertools.takewhile(lambda _: not is_done.is_set(), response)
        return [time.monotonic() for line in lines if line.startswith(b"data:")]


def time_prompt(port: int, seed: int, n_prompt: int) -> float:
    start = time.monotonic()
    complete(port, seed, n_prompt, 1)
    return time.monotonic() - start


def measure(command: str, args: argparse.Namespace) -> tuple[float, float, float, float]:
    port, quiet, is_done = free_port(), subprocess.DEVNULL, threading.Event()
    line = [*shlex.split(command), "-m", args.model, "--port", str(port)]
    with subprocess.Popen(line, stdout=quiet, stderr=quiet) as server, ThreadPoolExecutor(args.replies) as pool:
        try:
            wait_for_first_token(server, port)
            alone = time_prompt(port, 1, args.prompt)
            streams = [pool.submit(token_times, port, seed, is_done) for seed in range(args.replies)]
            time.sleep(1)
            beside = time_prompt(port, 2, args.prompt)
            time.sleep(0.3)
            is_done.set()
            gaps = [[b - a for a, b in itertools.pairwise(stream.result())] for stream in streams]
            return statistics.median(gaps[0][:9]), max(map(max, gaps)), alone, beside
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("-e", "--engine", action="append", required=True, metavar="NAME=COMMAND")
    parser.add_argument("--replies", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    engines = [engine.split("=", 1) for engine in args.engine]
    rounds = [[measure(command, args) for _, command in engines] for _ in range(args.rounds)]
    print("| server | usual gap, s | longest gap, s | prompt alone, s | beside replies, s |\n|---|---|---|---|---|")
    for (name, _), results in zip(engines, zip(*rounds, strict=True), strict=True):
        print(f"| {name} |", *(f"{statistics.median(column):.3f} |" for column in zip(*results, strict=True)))


if __name__ == "__main__":
    main()
