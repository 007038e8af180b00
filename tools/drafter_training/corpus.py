"""The target's greedy answers to some prompts, with the hidden states that a drafter reads and learns from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

PROMPTS_AT_ONCE = 128


@dataclass
class Example:
    """A prompt and its answer. The last token was never evaluated, so it has no states."""

    tokens: Tensor  # [T]
    n_prompt: int
    features: Tensor  # [T - 1, taps * D]: the residual stream as it enters each tapped layer.
    hidden: Tensor  # [T - 1, D]: after the final norm.


@contextmanager
def record_states(target: Any, taps: list[int]) -> Iterator[list[list[Tensor]]]:
    """For each tap and then for the final norm, a list that gains a [batch, rows, D] with every forward pass."""
    decoder = target.get_decoder()
    records: list[list[Tensor]] = [[] for _ in range(len(taps) + 1)]
    readers = [*decoder.layers, decoder.norm]
    hooks = [
        readers[tap].register_forward_pre_hook(lambda _, inputs, record=record: record.append(inputs[0]))
        for tap, record in zip(taps, records, strict=False)
    ]
    hooks.append(decoder.norm.register_forward_hook(lambda _, __, output: records[-1].append(output)))
    try:
        yield records
    finally:
        for hook in hooks:
            hook.remove()


def answer_batch(target: Any, prompts: list[list[int]], taps: list[int], max_tokens: int) -> Iterator[Example]:
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts], device=target.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=target.device)
    with record_states(target, taps) as records:
        texts = target.generate(
            ids, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False, repetition_penalty=1.0, pad_token_id=0
        ).cpu()
    *tapped, hidden = (torch.cat(record, dim=1).bfloat16().cpu() for record in records)
    features = torch.cat(tapped, dim=-1)
    end_tokens = torch.tensor(target.generation_config.eos_token_id)
    for i, prompt in enumerate(prompts):
        ends = torch.isin(texts[i, width:], end_tokens).nonzero()
        begin, end = width - len(prompt), width + int(ends[0]) + 1 if len(ends) else texts.shape[1]
        states = (whole[i, begin : end - 1].clone() for whole in (features, hidden))
        yield Example(texts[i, begin:end].clone(), len(prompt), *states)


def answer(target: Any, tokenizer: Any, prompts: list[str], taps: list[int], max_tokens: int) -> list[Example]:
    """Each prompt is a user's message. An answer of one token leaves nothing to guess, and is dropped."""
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    ids = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    examples: list[Example] = []
    for first in range(0, len(ids), PROMPTS_AT_ONCE):
        examples += answer_batch(target, ids[first : first + PROMPTS_AT_ONCE], taps, max_tokens)
        print(f"answered {len(examples)} of {len(ids)} prompts", flush=True)
    return [example for example in examples if len(example.tokens) > example.n_prompt + 1]
