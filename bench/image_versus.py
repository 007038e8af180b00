#!/usr/bin/env python3
"""Time several servers in turn on a 1920 x 1080 screenshot: the first token, a second turn, and their peak memory.

    image_versus.py -e 'cria=build/cria serve' -e 'llama.cpp=llama-server' model.gguf mmproj.gguf

A command takes llama-server's flags. Each round starts each server anew and sends it a short text first, so the time is
that of its first image, with any loading of the tower. Figures are medians. Compare times only where the prompts have
about the same number of tokens; --image-max-tokens in a command bounds them.
"""

import argparse
import base64
import contextlib
import io
import json
import os
import random
import shlex
import statistics
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from server_versus import free_port, peak_gb

COLUMNS = {"tokens": ".0f", "first token, s": ".2f", "its CPU time, s": ".2f", "second turn, s": ".2f"}
COLUMNS |= {"its new tokens": ".0f", "peak, GB": ".3f"}


def screenshot(width: int, height: int) -> str:
    """An editor full of text, as a data URL."""
    rng, image = random.Random(0), Image.new("RGB", (width, height), (30, 30, 36))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    draw.rectangle([0, 0, width // 6, height], fill=(46, 46, 56))
    for y in range(8, height, 22):
        words = ("".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(rng.randint(0, 24)))
        draw.text((width // 6 + 20, y), " ".join(words), tuple(rng.randint(140, 255) for _ in "rgb"), font)
    file = io.BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def first_token(port: int, messages: list[dict[str, Any]]) -> tuple[float, dict[str, Any]]:
    body = json.dumps({"messages": messages, "max_tokens": 1, "temperature": 0}).encode()
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Content-Type": "application/json"}
    start = time.monotonic()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        urllib.request.Request(url, body, headers)
    ) as response:
        reply = json.load(response)
    return time.monotonic() - start, reply


def wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with contextlib.suppress(OSError):
            first_token(port, [{"role": "user", "content": "Hello"}])
            return
        time.sleep(0.05)
    raise SystemExit(f"{server.args!r} exited with {server.returncode}")


def cpu_seconds(server: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(command: str, args: argparse.Namespace, url: str) -> tuple[float, ...]:
    port = free_port()
    flags = ["-m", args.model, "--mmproj", args.projector, "--port", port, "-t", args.threads, "-np", 1, "-c", args.ctx]
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is on the screen?"}]
    messages: list[dict[str, Any]] = [{"role": "user", "content": parts}]
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*shlex.split(command), *map(str, flags)], stdout=quiet, stderr=quiet) as server:
        try:
            wait_until_ready(server, port)
            cpu_before_s = cpu_seconds(server)
            first_s, first = first_token(port, messages)
            cpu_s = cpu_seconds(server) - cpu_before_s
            messages += [{"role": "assistant", "content": "An editor."}, {"role": "user", "content": "Is it dark?"}]
            second_s, second = first_token(port, messages)
            n_tokens, n_new = first["usage"]["prompt_tokens"], second["timings"]["prompt_n"]
            return n_tokens, first_s, cpu_s, second_s, n_new, peak_gb(server)
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("projector")
    parser.add_argument("-e", "--engine", action="append", required=True, metavar="NAME=COMMAND")
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-c", "--ctx", type=int, default=4096)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    engines, url = [engine.split("=", 1) for engine in args.engine], screenshot(*args.size)
    rounds = [[measure(command, args, url) for _, command in engines] for _ in range(args.rounds)]
    print("| server | " + " | ".join(COLUMNS) + " |\n|---|" + "---|" * len(COLUMNS))
    for (name, _), results in zip(engines, zip(*rounds, strict=True), strict=True):
        medians = (statistics.median(column) for column in zip(*results, strict=True))
        print(f"| {name} | " + " | ".join(map(format, medians, COLUMNS.values())) + " |")


if __name__ == "__main__":
    main()
