"""Scores cria on MaskBench: real JSON Schemas, each with valid and invalid instances.

    python bench/maskbench.py TOKENIZER DATA [--sample N] [--masks] [--permissive] [--failures]

TOKENIZER is a GGUF file or a Hugging Face folder. DATA is maskbench/data in a checkout of guidance-ai/jsonschemabench.
A schema passes if it compiles, all its valid instances are accepted, and no invalid one is. The exit status is 1 if an
invalid instance was accepted.
"""

import argparse
import json
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python" / "support"))
from grammar_client import Driver  # noqa: E402

PASSED, REFUSED, TOO_STRICT, TOO_LAX = "passed", "refused", "rejected a valid instance", "accepted an invalid instance"


def judge(reply: dict[str, Any], tests: list[dict[str, Any]]) -> tuple[str, str]:
    """The verdict and its reason."""
    if reply["error"]:
        return REFUSED, reply["error"]
    for verdict, is_valid in ((TOO_LAX, False), (TOO_STRICT, True)):
        for index, (test, result) in enumerate(zip(tests, reply["results"], strict=True)):
            if test["valid"] == is_valid and (result == "yes") != is_valid:
                return verdict, f"test {index}"
    return PASSED, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sample", type=int, metavar="N", help="only N schemas, the same ones each time")
    parser.add_argument("--masks", action="store_true", help="compute and time each token's mask, which is slower")
    parser.add_argument("--permissive", action="store_true", help='add "x-permissive": true to each schema')
    parser.add_argument("--failures", action="store_true", help="list the schemas that do not pass")
    args = parser.parse_args()
    paths = sorted(args.data.glob("*.json"))
    if not paths:
        parser.error(f"{args.data} has no schemas")
    if args.sample:
        paths = random.Random(0).sample(paths, min(args.sample, len(paths)))
    request = {} if args.masks else {"unmasked": True}

    driver = Driver(args.tokenizer)
    verdicts: Counter[str] = Counter()
    n_masks, mask_ms = 0, 0.0
    for path in paths:
        case = json.loads(path.read_bytes())
        if args.permissive and isinstance(case["schema"], dict):
            case["schema"]["x-permissive"] = True
        tests = case.get("tests", [])
        inputs = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
        reply = driver.attempt(schema=json.dumps(case["schema"]), inputs=inputs, **request)
        verdict, reason = judge(reply, tests)
        verdicts[verdict] += 1
        n_masks += reply["n_masks"]
        mask_ms += reply["mask_ms"]
        if args.failures and verdict != PASSED:
            print(f"{path.name}\t{verdict}\t{reason!r}")
    driver.close()

    for verdict in (PASSED, REFUSED, TOO_STRICT, TOO_LAX):
        print(f"{verdict:30} {verdicts[verdict]:6} {verdicts[verdict] / len(paths):7.1%}")
    if n_masks:
        print(f"{n_masks} masks, {1000 * mask_ms / n_masks:.1f} µs of CPU time each")
    return 1 if verdicts[TOO_LAX] else 0


if __name__ == "__main__":
    sys.exit(main())
