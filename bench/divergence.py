#!/usr/bin/env python3
"""Print how far several engines' predictions on the same GGUF files are from those in floats, as KL divergence.

    divergence.py -f text.txt -e 'cria=build/cria logits -m {model} -o {out}' [--base FOLDER] *.gguf

An engine is NAME=COMMAND. The command writes float32 logits for every token to {out}, after any header. It gets the
tokens on standard input as JSON, and in place of {ids} as arguments.
The base is a model that cria runs in F32. Without --base it is each file itself, which leaves only the engine's error.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.float32]


def run(command: str, model: str, ids: list[int], out: Path) -> None:
    words: list[str] = []
    for word in shlex.split(command):
        words += map(str, ids) if word == "{ids}" else [word.format(model=model, out=out)]
    done = subprocess.run(words, input=json.dumps(ids), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{command} failed on {model}: {done.stderr.strip()[-200:]}")


def log_softmax(logits: Rows) -> Rows:
    shifted: Rows = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True, dtype=np.float64))
    return shifted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("-e", "--engine", action="append", required=True, metavar="NAME=COMMAND")
    parser.add_argument("-f", "--file", type=Path, required=True)
    parser.add_argument("--base")
    parser.add_argument("--cria", default="build/cria")
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--passage-len", type=int, default=512)
    args = parser.parse_args()
    engines = dict(engine.split("=", 1) for engine in args.engine)
    in_floats = f"{shlex.quote(args.cria)} logits -m {{model}} -o {{out}} --quant F32 -ctk f32 -ctv f32"

    tokenize = [args.cria, "tokenize", "-m", args.models[0]]
    ids = json.loads(subprocess.run(tokenize, input=args.file.read_bytes(), stdout=subprocess.PIPE, check=True).stdout)
    if len(ids) < args.passages * args.passage_len:
        parser.error(f"the text has only {len(ids)} tokens")

    divergences = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "logits")
        for first in range(0, args.passages * args.passage_len, args.passage_len):
            passage = ids[first : first + args.passage_len]
            for model in args.models:
                if not args.base or model == args.models[0]:
                    run(in_floats, args.base or model, passage, out)
                    want = log_softmax(np.load(out))
                for name, command in engines.items():
                    run(command, model, passage, out)
                    got = np.fromfile(out, np.float32, offset=out.stat().st_size - want.nbytes).reshape(want.shape)
                    divergences[model, name].append((np.exp(want) * (want - log_softmax(got))).sum(axis=1))

    print("| file |", " | ".join(f"{name}: mean | median" for name in engines), "|")
    print("|---" * (2 * len(engines) + 1) + "|")
    for model in args.models:
        cells = [f"{of(divergences[model, name]):.3g}" for name in engines for of in (np.mean, np.median)]
        print(f"| {Path(model).stem} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
