#!/usr/bin/env python3
"""Time several servers in turn on one GGUF file: their start, and their total rate with several clients.

    server_versus.py -e 'cria=build/cria serve' -e 'llama.cpp=llama-server' model.gguf

A command takes llama-server's flags. The start runs from launching it to the first token, with the file in the page
cache. Each client then sends its own prompt of random tokens and waits for the whole reply. Figures are medians.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shlex
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def post_completion(port: int, body: Mapping[str, object]) -> IO[bytes]:
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def complete(port: int, seed: int, n_prompt: int, n_predict: int) -> int:
    """Gives the number of tokens generated. The draws are too random to repeat, so no drafter can help."""
    rng = random.Random(seed)
    body = {"prompt": [rng.randrange(300, 30000) for _ in range(n_prompt)], "n_predict": n_predict, "seed": seed}
    body |= {"ignore_eos": True, "temperature": 100, "min_p": 0, "top_p": 1}
    body["logit_bias"] = [[byte, False] for byte in range(256)]  # llama-server fails on a reply that is not UTF-8.
    with post_completion(port, body) as response:
        return int(json.load(response)["tokens_predicted"])


def wait_for_first_token(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with contextlib.suppress(OSError):
            complete(port, 0, 8, 1)
            return
        time.sleep(0.01)
    raise SystemExit(f"{server.args!r} exited with {server.returncode}")


def peak_gb(server: subprocess.Popen[bytes]) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) * 1024 / 1e9


def measure(command: str, args: argparse.Namespace) -> tuple[float, float, float]:
    port = free_port()
    flags = ["-m", args.model, "--port", port, "-t", args.threads, "-np", args.clients, "-c", 512 * args.clients]
    launched = time.monotonic()
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*shlex.split(command), *map(str, flags)], stdout=quiet, stderr=quiet) as server:
        try:
            wait_for_first_token(server, port)
            ready = time.monotonic()
            with ThreadPoolExecutor(args.clients) as pool:
                counts = pool.map(lambda i: complete(port, i + 1, args.prompt, args.generate), range(args.clients))
            return ready - launched, sum(counts) / (time.monotonic() - ready), peak_gb(server)
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("-e", "--engine", action="append", required=True, metavar="NAME=COMMAND")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--prompt", type=int, default=64)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    engines = [engine.split("=", 1) for engine in args.engine]
    rounds = [[measure(command, args) for _, command in engines] for _ in range(args.rounds)]
    print("| server | start, s | generated tokens/s | peak memory, GB |\n|---|---|---|---|")
    for (name, _), results in zip(engines, zip(*rounds, strict=True), strict=True):
        start, rate, memory = (statistics.median(column) for column in zip(*results, strict=True))
        print(f"| {name} | {start:.2f} | {rate:.1f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
