"""Fits a drafter to a corpus, and simulates drafting with it."""

import math
import random

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from drafter_training.corpus import Example
from drafter_training.drafters import Drafter, at, onwards

EXAMPLES_PER_STEP, ANCHORS_PER_EXAMPLE = 6, 20
WARM_UP_SHARE = 0.04
GUESS_DECAY = 0.8  # A guess counts only if all before it were right.
# Labels mix the greedy token with the target's distribution, which a drafter needs at other temperatures.
DISTRIBUTION_SHARE = 0.5


def feature_scales(examples: list[Example]) -> Tensor:
    """The RMS of each feature, which differ by orders of magnitude. Prompts are left out for their first position."""
    answers = [example.features[example.n_prompt - 1 :] for example in examples]
    squares = torch.stack([answer.float().square().sum(dim=0) for answer in answers]).sum(dim=0)
    return (squares / sum(map(len, answers))).sqrt() + 1e-6


def loss_of(drafter: Drafter, examples: list[Example], scales: Tensor) -> Tensor:
    tokens, features, hidden = (
        pad_sequence([getattr(example, part) for example in examples], batch_first=True).to(scales.device)
        for part in ("tokens", "features", "hidden")
    )
    anchors = torch.stack([torch.randint(e.n_prompt, len(e.tokens) - 1, [ANCHORS_PER_EXAMPLE]) for e in examples])
    anchors, lengths = anchors.to(scales.device), torch.tensor([len(e.tokens) for e in examples], device=scales.device)
    guessed = onwards(anchors + 1, drafter.shape.n_guesses)
    weights = (guessed < lengths[:, None, None]) * GUESS_DECAY ** (guessed - guessed[..., :1])

    guesses, truth, vocabulary = drafter(tokens, features / scales, anchors), at(tokens, guessed), drafter.vocabulary()
    distribution = drafter.lm_head(at(hidden, guessed - 1).float()).float().softmax(dim=-1)
    labels = torch.lerp((truth[..., None] == vocabulary).float(), distribution, DISTRIBUTION_SHARE)
    losses = -(labels * guesses.logits.float().log_softmax(dim=-1)).sum(dim=-1) * drafter.t2d[truth]
    if guesses.confidence is not None:
        is_right = (vocabulary[guesses.logits.argmax(dim=-1)] == truth).float()
        losses += nn.functional.binary_cross_entropy_with_logits(guesses.confidence, is_right, reduction="none")
    return (losses * weights).sum() / weights.sum()


def precision_on(device: torch.device) -> torch.dtype:
    """Most CPUs have no instructions for BF16, and are then many times slower with it."""
    return torch.float32 if device.type == "cpu" else torch.bfloat16


def train(drafter: Drafter, examples: list[Example], n_steps: int, rate: float) -> None:
    device = drafter.fc.weight.device
    scales = feature_scales(examples).to(device)
    optimiser = torch.optim.AdamW(drafter.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
    for step in range(1, n_steps + 1):
        progress = step / n_steps
        optimiser.param_groups[0]["lr"] = rate * min(progress / WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)
        with torch.autocast(device.type, torch.bfloat16, enabled=precision_on(device) == torch.bfloat16):
            loss = loss_of(drafter, random.choices(examples, k=EXAMPLES_PER_STEP), scales)
        loss.backward()
        nn.utils.clip_grad_norm_(drafter.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if step % 50 == 0:
            print(f"step {step} of {n_steps}: loss {loss.item():.3f}", flush=True)
    drafter.fc.weight.data /= scales


@torch.no_grad()
def count_steps(drafter: Drafter, example: Example) -> int:
    """The target's passes for an answer after its first token, when every draft is greedy and of full length."""
    device = drafter.fc.weight.device
    tokens, last = example.tokens[None].to(device), len(example.tokens) - 1
    anchors = torch.arange(example.n_prompt, last, device=device)[None]
    logits = drafter(tokens, example.features[None].float().to(device), anchors).logits
    is_right = drafter.vocabulary()[logits.argmax(dim=-1)] == at(tokens, onwards(anchors + 1, logits.shape[2]))
    n_accepted = is_right[0].cumprod(dim=-1).sum(dim=-1).tolist()
    anchor, n_steps = example.n_prompt, 0
    while anchor < last:
        anchor += n_accepted[anchor - example.n_prompt] + 1
        n_steps += 1
    return n_steps


def tokens_per_step(drafter: Drafter, examples: list[Example]) -> float:
    n_tokens = sum(len(example.tokens) - example.n_prompt - 1 for example in examples)
    return n_tokens / sum(count_steps(drafter, example) for example in examples)
