#!/usr/bin/env python3
"""Time generation with LoRA adapters mixed in a batch, against a server that has none.

    adapter_speed.py model.gguf

It makes random adapters for every matrix of the model's layers, and deals them out among the requests. The two servers
take turns, and figures are medians. The CPU time of a token is given too, which other programs disturb less.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
from server_versus import free_port, post_completion, wait_for_first_token


def write_adapters(model: Path, folder: Path, n_adapters: int, rank: int) -> list[Path]:
    reader = gguf.GGUFReader(model)
    matrices = [t for t in reader.tensors if t.name.startswith("blk.") and len(t.shape) == 2]
    paths = [folder / f"adapter{i}.gguf" for i in range(n_adapters)]
    for seed, path in enumerate(paths):
        random = np.random.default_rng(seed)
        writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        for tensor in matrices:
            n_in, n_out = map(int, tensor.shape)
            for suffix, shape in (("lora_a", (rank, n_in)), ("lora_b", (n_out, rank))):
                writer.add_tensor(f"{tensor.name}.{suffix}", random.standard_normal(shape, np.float32) / 100)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return paths


@contextlib.contextmanager
def serve(args: argparse.Namespace, adapters: list[Path]) -> Iterator[tuple[int, int]]:
    """Gives the port and the process id."""
    port, quiet = free_port(), subprocess.DEVNULL
    flags = ["-np", args.requests, "-c", 512 * args.requests, "-t", args.threads, "--spec-type", "none"]
    lora = [part for path in adapters for part in ("--lora", path)] + ["--lora-init-without-apply"]
    line = [str(part) for part in (args.cria, "serve", "-m", args.model, "--port", port, *flags, *lora)]
    with subprocess.Popen(line, stdout=quiet, stderr=quiet) as server:
        try:
            wait_for_first_token(server, port)
            yield port, server.pid
        finally:
            server.terminate()


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(server: tuple[int, int], n_adapters: int, args: argparse.Namespace) -> tuple[float, float]:
    """Tokens a second, and milliseconds of CPU for each."""
    port, pid = server

    def generate(i: int) -> int:
        lora = [{"id": i % n_adapters, "scale": 1}] if n_adapters else []
        body = {"prompt": [1000 + i], "n_predict": args.tokens, "ignore_eos": True, "temperature": 0, "lora": lora}
        with post_completion(port, body) as response:
            return int(json.load(response)["tokens_predicted"])

    start, cpu_start = time.monotonic(), cpu_seconds(pid)
    with ThreadPoolExecutor(args.requests) as pool:
        n_tokens = sum(pool.map(generate, range(args.requests)))
    return n_tokens / (time.monotonic() - start), 1000 * (cpu_seconds(pid) - cpu_start) / n_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cria", default="build/cria")
    for name, default in {"requests": 8, "adapters": 4, "rank": 16, "tokens": 64, "rounds": 5, "threads": -1}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        adapters = write_adapters(args.model, Path(folder), args.adapters, args.rank)
        with serve(args, []) as plain, serve(args, adapters) as adapted:
            rows = {"plain": (plain, 0), "loaded, off": (adapted, 0), "adapters": (adapted, args.adapters)}
            rounds = [{name: measure(*row, args) for name, row in rows.items()} for _ in range(args.rounds)]
    print("| Requests | Tokens a second | Of plain | CPU ms a token |\n|---|---|---|---|")
    for name in rows:
        rate, cpu_ms = (statistics.median(figures[name][i] for figures in rounds) for i in (0, 1))
        share = statistics.median(figures[name][0] / figures["plain"][0] for figures in rounds)
        print(f"| {name} | {rate:.1f} | {share:.0%} | {cpu_ms:.2f} |")


if __name__ == "__main__":
    main()
