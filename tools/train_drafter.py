"""Trains EAGLE-3, DFlash or DSpark drafters for a model, on its own answers to your prompts.

Each is saved as OUT/KIND, for `cria run -m TARGET -md OUT/KIND`. Every tenth prompt is held out, and
OUT/KIND/held_out.json has the tokens per step that greedy drafting reaches on those."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import torch
from drafter_training import corpus, training
from drafter_training.drafters import KINDS, Drafter, Shape
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

HELD_OUT_EVERY = 10


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("target", help="a Hugging Face folder or name, with a chat template")
    add("prompts", type=Path, help="a text file with one user's message on each line")
    add("out", type=Path, help="a folder")
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="the drafters to train")
    add("--answer-tokens", type=int, default=80, help="the longest answer")
    add("--steps", type=int, default=600, help="of the optimiser")
    add("--rate", type=float, default=1.5e-3, help="the highest learning rate")
    add("--guesses", type=int, default=4, help="the length of a draft")
    add("--vocabulary", type=int, default=2048, help="how many of the commonest tokens can be guessed")
    add("--mlp-width", type=int, default=1024, help="of each layer")
    add("--heads", type=int, help="of attention, if not as many as the target's")
    add("--layers", type=int, default=1, help="of DFlash and DSpark")
    add("--markov-rank", type=int, default=32, help="of DSpark")
    add("--device", default="cpu", help="as PyTorch names it")
    return parser.parse_args()


def choose_shape(target: Any, taps: list[int], mask_token: int, args: argparse.Namespace) -> Shape:
    config = target.config.get_text_config()
    return Shape(
        hidden_size=config.hidden_size,
        intermediate_size=args.mlp_width,
        num_attention_heads=args.heads or config.num_attention_heads,
        num_key_value_heads=args.heads or config.num_key_value_heads,
        head_dim=getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        num_hidden_layers=args.layers,
        vocab_size=config.vocab_size,
        rms_norm_eps=1e-6,
        rope_theta=10000.0,
        taps=taps,
        n_guesses=args.guesses,
        mask_token=mask_token,
        markov_rank=args.markov_rank,
    )


def save(drafter: Drafter, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(drafter.config(), indent=2) + "\n")
    save_file(drafter.state_dict(), folder / "model.safetensors", {"format": "pt"})


def main() -> None:
    args = read_arguments()
    prompts = list(dict.fromkeys(filter(str.strip, args.prompts.read_text("utf-8-sig").splitlines())))
    if len(prompts) < HELD_OUT_EVERY:
        raise SystemExit(f"{args.prompts} has {len(prompts)} different prompts; give at least {HELD_OUT_EVERY}")
    random.seed(0)
    torch.manual_seed(0)

    precision = training.precision_on(torch.device(args.device))
    target = AutoModelForCausalLM.from_pretrained(args.target, dtype=precision).to(args.device)
    n_layers = target.config.get_text_config().num_hidden_layers
    taps = [2, n_layers // 2, n_layers - 3]
    examples = corpus.answer(target, AutoTokenizer.from_pretrained(args.target), prompts, taps, args.answer_tokens)
    held_out = examples[::HELD_OUT_EVERY]
    del examples[::HELD_OUT_EVERY]

    head = target.get_output_embeddings().weight.detach().cpu()
    embedding = target.get_input_embeddings()(torch.arange(len(head), device=target.device)).detach().cpu()
    counts = torch.cat([example.tokens[example.n_prompt :] for example in examples]).bincount(minlength=len(head))
    vocabulary = counts.argsort(descending=True, stable=True)[: args.vocabulary].sort().values
    shape = choose_shape(target, taps, int(counts.argmin()), args)
    for kind in args.kinds:
        drafter = KINDS[kind](shape, embedding, head, vocabulary).to(args.device)
        training.train(drafter, examples, args.steps, args.rate)
        save(drafter, args.out / kind)
        result = {
            "tokens_per_step": training.tokens_per_step(drafter, held_out),
            "guesses": args.guesses,
            "answer_tokens": args.answer_tokens,
            "prompts": [example.tokens[: example.n_prompt].tolist() for example in held_out],
        }
        (args.out / kind / "held_out.json").write_text(json.dumps(result) + "\n")
        print(f"{kind}: {result['tokens_per_step']:.2f} tokens a step on {len(held_out)} held-out prompts", flush=True)


if __name__ == "__main__":
    main()
