#!/usr/bin/env python3
"""Time a batch of prompts through the Python package, against the same through the C library.

    cmake --install build --component python --prefix build/site
    PYTHONPATH=build/site python bench/python_speed.py model.gguf

The two take turns, each with a new engine and without drafting, and the figure is the median of the rounds' ratios.
It fails unless both give the same tokens, and Python's log-probabilities are those of each prompt alone.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import cria

PROMPTS = [f"{index}. A short story about the number {index * 37}:" for index in range(64)]


def in_c(args: argparse.Namespace) -> tuple[float, list[list[int]]]:
    line = [args.program, args.model, str(args.sequences), str(args.tokens), *PROMPTS]
    seconds, *replies = subprocess.check_output(line, text=True).splitlines()
    return float(seconds), [[int(token) for token in reply.split()] for reply in replies]


def in_python(args: argparse.Namespace) -> tuple[float, list[list[int]]]:
    with cria.Model(args.model, n_sequences=args.sequences, spec_type="none") as model:
        begin = time.perf_counter()
        replies = model.complete(PROMPTS, max_tokens=args.tokens, seed=1, ignore_eos=True)
        return time.perf_counter() - begin, [reply.tokens.tolist() for reply in replies]


def has_solo_bits(args: argparse.Namespace) -> bool:
    def run(prompts: list[str]) -> list[bytes]:
        replies = model.complete(prompts, max_tokens=args.tokens, seed=1, logprobs=True, reuse_prefix=False)
        return [reply.tokens.tobytes() + reply.logprobs.tobytes() for reply in replies]

    with cria.Model(args.model, n_sequences=args.sequences) as model:
        return run(PROMPTS) == [run([prompt])[0] for prompt in PROMPTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--program", default=Path(__file__).parents[1] / "build/tests/batch_speed")
    parser.add_argument("--sequences", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    ratios = []
    for _ in range(args.rounds):
        (c_seconds, c_tokens), (python_seconds, python_tokens) = in_c(args), in_python(args)
        if c_tokens != python_tokens:
            sys.exit("C and Python gave different tokens")
        n_tokens = len(PROMPTS) * args.tokens
        print(f"C {n_tokens / c_seconds:.0f} tokens/s, Python {n_tokens / python_seconds:.0f}")
        ratios.append(c_seconds / python_seconds)
    print(f"Python has {statistics.median(ratios):.3f} of C's rate ({min(ratios):.3f} to {max(ratios):.3f})")
    if not has_solo_bits(args):
        sys.exit("the batch differs from the prompts alone")


if __name__ == "__main__":
    main()
