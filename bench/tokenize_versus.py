"""Times cria's tokenizer beside the `tokenizers` package, each on one thread, on the licences that Debian ships."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "tests" / "tokenize_speed"


def time_cria(path: Path, text: str) -> dict[str, float]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text(text)
        return json.loads(subprocess.check_output([PROGRAM, path, file.name]))


def time_reference(folder: Path, text: str) -> dict[str, float]:
    """It is faster on paragraphs than on one long text, and without offsets, so it gets both."""
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    load_s = time.perf_counter() - start
    tokenizer.no_padding()
    tokenizer.no_truncation()
    paragraphs, rounds_s = text.split("\n\n"), []
    for _ in range(3):
        start = time.perf_counter()
        tokenizer.encode_batch_fast(paragraphs, add_special_tokens=False)
        rounds_s.append(time.perf_counter() - start)
    return {"load_ms": 1000 * load_s, "encode_ms": 1000 * min(rounds_s)}


def compare(folder: Path) -> None:
    text = "".join(path.read_text() for path in sorted(Path("/usr/share/common-licenses").iterdir()))
    ours, theirs = time_cria(folder, text), time_reference(folder, text)
    speeds = [len(text.encode()) / 1000 / timing["encode_ms"] for timing in (ours, theirs)]
    print(f"  load: {ours['load_ms']:.0f} ms against {theirs['load_ms']:.0f}")
    print(f"  English: {speeds[0]:.1f} MB/s against {speeds[1]:.1f}, {speeds[0] / speeds[1]:.1f} times as fast")


def time_runs(path: Path) -> None:
    for character in "a \n":
        times_ms = [time_cria(path, character * count)["encode_ms"] for count in (400_000, 4_000_000)]
        print(f"  {character!r}: {times_ms[0]:.0f} ms for 400,000, {times_ms[1]:.0f} ms for four million")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="+", type=Path, help="folders with a tokenizer.json; with --runs, GGUF files too"
    )
    parser.add_argument("--runs", action="store_true", help="time long runs of one character instead")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for path in arguments.paths:
        print(path)
        (time_runs if arguments.runs else compare)(path)


if __name__ == "__main__":
    main()
