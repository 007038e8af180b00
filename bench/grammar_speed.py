"""Times JSON Schema masks in cria and in llguidance, on the same schemas, tokens and vocabulary.

    python bench/grammar_speed.py TOKENIZER

TOKENIZER is a Hugging Face folder, or a tiktoken file such as Llama 3's tokenizer.model. Each instance gets a fresh
matcher, as each request does, so nothing is cached beforehand. Figures are CPU time, the best of three rounds.
"""

import argparse
import base64
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python" / "support"))
from grammar_client import Driver  # noqa: E402
from schema_cases import CASES, INTEGER, STRING, array, record  # noqa: E402

ROUNDS = 3


def convert_tiktoken(path: Path, folder: Path) -> None:
    """Writes a byte-level BPE tokenizer, with a merge for each way to cut a token into two others."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    letters = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    texts = [base64.b64decode(line.split()[0]) for line in path.read_text().splitlines()]
    vocab = {"".join(letters[byte] for byte in text): rank for rank, text in enumerate(texts)}
    merges = [(t[:i], t[i:]) for t in vocab for i in range(1, len(t)) if t[:i] in vocab and t[i:] in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end_of_text|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end_of_text|>"}))


def llguidance_ms(tokenizer: LLTokenizer, schema: Any, inputs: list[list[int]]) -> float | None:
    """None if it refuses the schema or an instance."""
    grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema))
    seconds = 0.0
    for tokens in inputs:
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        for token in [*tokens, tokenizer.eos_token]:
            start = time.thread_time()
            matcher.compute_bitmask()
            seconds += time.thread_time() - start
            if not matcher.consume_token(token):
                return None
    return 1000 * seconds


def compare_masks(driver: Driver, tokenizer: LLTokenizer) -> None:
    rows = []
    for name, (schema, instances) in CASES.items():
        inputs = [tokenizer.tokenize_str(json.dumps(instance, ensure_ascii=False)) for instance in instances]
        theirs = [ms for _ in range(ROUNDS) if (ms := llguidance_ms(tokenizer, schema, inputs))]
        if theirs:
            replies = [driver.run(schema=schema, inputs=inputs) for _ in range(ROUNDS)]
            assert set(replies[0]["results"]) == {"yes"}
            n_masks = sum(len(tokens) + 1 for tokens in inputs)
            rows.append((name, n_masks, min(reply["mask_ms"] for reply in replies), min(theirs)))
    _, counts, our_times, their_times = zip(*rows, strict=True)
    total = (f"all {len(rows)} that both accept", sum(counts), sum(our_times), sum(their_times))
    print(f"{'schema':28} {'masks':>6} {'cria µs':>9} {'llguidance µs':>14}")
    for name, n_masks, our_ms, their_ms in [*rows, total]:
        print(f"{name:28} {n_masks:6} {1000 * our_ms / n_masks:9.1f} {1000 * their_ms / n_masks:14.1f}")


def many_tools(size_bytes: int) -> dict[str, Any]:
    """No two are alike, and they have no descriptions, so every byte has to be compiled."""
    tools: list[Any] = []
    while len(json.dumps(tools)) < size_bytes:
        n = len(tools)
        arguments = {
            f"path_{n}": STRING | {"maxLength": 1000 + n},
            f"code_{n}": STRING | {"pattern": f"^[A-Z]{{2}}-{n}-[0-9]+$"},
            f"limit_{n}": INTEGER | {"minimum": n, "maximum": 1000 * n},
            f"modes_{n}": array({"enum": [f"{mode}_{n}" for mode in ("read", "write", "append")]}),
            f"since_{n}": STRING | {"format": "date-time"},
        }
        tools.append(record(name={"const": f"tool_{n}"}, arguments=record([f"path_{n}"], **arguments)))
    return {"anyOf": tools}


def time_compiling(driver: Driver) -> None:
    schemas = {"maxLength 100000": STRING | {"maxLength": 100_000}, "200 KB of tools": many_tools(200_000)}
    for name, schema in schemas.items():
        print(f"compiling {name}: {min(driver.run(schema=schema)['compile_ms'] for _ in range(ROUNDS)):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer", type=Path)
    path = parser.parse_args().tokenizer
    with tempfile.TemporaryDirectory() as scratch:
        folder = path if path.is_dir() else Path(scratch)
        if not path.is_dir():
            convert_tiktoken(path, folder)
        tokenizer = LLTokenizer((folder / "tokenizer.json").read_text(), slices=LLTokenizer.json_slices())
        driver = Driver(folder)
        print(f"{tokenizer.vocab_size} tokens")
        compare_masks(driver, tokenizer)
        time_compiling(driver)
        driver.close()


if __name__ == "__main__":
    main()
