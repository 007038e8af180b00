#!/usr/bin/env python3
"""Time drafters against plain generation, in one or more servers, and print a table of speed-ups.

    speculation.py model.gguf -e 'cria=build/cria serve' -e 'llama.cpp=llama-server' \\
        -d 'n-grams=--spec-type ngram-simple' -d 'small=--spec-type draft-simple -md small.gguf'

An engine is NAME=COMMAND, where the command takes llama-server's flags, and a drafter is NAME=FLAGS. Each round also
times a plain reply, and the speed-up is the median of the rounds' ratios. A server starts afresh for each reply: it has
no earlier one to copy from, and has yet to learn what drafts cost. For cria alone, draft_speed.c is more precise.
"""

import argparse
import json
import os
import shlex
import signal
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# "narrow" is a prompt of narrow_prompts.py that tools/train_drafter.py holds out.
WORKLOADS = {path.stem: path.read_text().strip() for path in sorted(Path(__file__).parent.glob("workloads/*.txt"))}
TEMPERATURES = {"story": 0.8}

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, body: dict[str, Any] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


def is_ready(url: str) -> bool:
    try:
        return bool(call(f"{url}/health"))
    except OSError:
        return False


@contextmanager
def serve(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log)
        try:
            while not is_ready(url):
                if server.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{shlex.join(command)} failed:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()
            server.wait()


def reply(command: list[str], workload: str, max_tokens: int) -> dict[str, Any]:
    """The server's timings, and its text."""
    settings = {"max_tokens": max_tokens, "temperature": TEMPERATURES.get(workload, 0), "seed": 1}
    messages = [{"role": "user", "content": WORKLOADS[workload]}]
    with serve(command) as url:
        answer = call(f"{url}/v1/chat/completions", settings | {"messages": messages})
    return dict(answer["timings"], text=answer["choices"][0]["message"]["content"])


def compare(command: list[str], drafters: dict[str, str], workload: str, args: argparse.Namespace) -> Iterator[str]:
    """The end of a table's row for each drafter."""
    rounds = []
    for number in range(args.rounds):
        turns = [("", "--spec-type none"), *drafters.items()]
        turns.insert(len(drafters) // 2, turns.pop(0))
        order = reversed(turns) if number % 2 else turns
        rounds.append({name: reply(command + shlex.split(flags), workload, args.tokens) for name, flags in order})
    speed = "predicted_per_second"
    plain = statistics.median(replies[""][speed] for replies in rounds)
    for name in drafters:
        ratios = [replies[name][speed] / replies[""][speed] for replies in rounds]
        drafted, accepted, tokens = (
            sum(replies[name].get(key, 0) for replies in rounds)
            for key in ("draft_n", "draft_n_accepted", "predicted_n")
        )
        is_same = all(replies[name]["text"] == replies[""]["text"] for replies in rounds)
        yield (
            f"{name} | {plain:.1f} | {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} | "
            f"{accepted} of {drafted} | {tokens / (tokens - accepted):.2f} | {'yes' if is_same else 'no'}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("-e", "--engine", action="append", required=True, metavar="NAME=COMMAND")
    parser.add_argument("-d", "--drafter", action="append", required=True, metavar="NAME=FLAGS")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--tokens", type=int, default=256, help="the longest reply")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a running server is stopped too.

    engines, drafters = (dict(item.split("=", 1) for item in items) for items in (args.engine, args.drafter))
    print("| workload | engine | drafter | plain t/s | speed-up | range | accepted | tokens a step | same text |")
    print("|---" * 9 + "|")
    for workload in args.workloads:
        for engine, command in engines.items():
            flags = ["-m", args.model, "-t", str(args.threads), "-c", "1024", "-np", "1"]
            for row in compare(shlex.split(command) + flags, drafters, workload, args):
                print(f"| {workload} | {engine} | {row} |", flush=True)


if __name__ == "__main__":
    main()
