"""EAGLE-3, DFlash and DSpark, with the published names for their weights.
docs/contributing/drafters.md has the equations.

Each drafts from many anchors at once. An anchor n is the position of a token that has been drawn and not evaluated, so
its draft may read the features below n. A guess is made as if those before it had been right.
In shapes, B is the batch, T positions, A anchors, R rows per anchor, K guesses, H heads and e the size of a head."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Shape:
    """The fields up to the taps are config.json's."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    num_hidden_layers: int
    vocab_size: int
    rms_norm_eps: float
    rope_theta: float

    taps: list[int]
    n_guesses: int
    mask_token: int
    markov_rank: int

    def layer_config(self, model_type: str) -> dict[str, Any]:
        fields = list(vars(self).items())[: list(vars(self)).index("taps")]
        return {"model_type": model_type, "hidden_act": "silu", "max_position_embeddings": 131072, **dict(fields)}


@dataclass
class Guesses:
    logits: Tensor  # [B, A, K, draft vocabulary]
    confidence: Tensor | None = None  # [B, A, K], before the sigmoid.


class Norm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def linear(d_in: int, d_out: int) -> nn.Linear:
    return nn.Linear(d_in, d_out, bias=False)


def at(values: Tensor, positions: Tensor) -> Tensor:
    """values[b, positions[b, ...]]. Past the end stands the last."""
    batch = torch.arange(len(values), device=values.device).view(-1, *[1] * (positions.dim() - 1))
    return values[batch, positions.clamp(max=values.shape[1] - 1)]


def onwards(anchors: Tensor, n: int) -> Tensor:
    return anchors[..., None] + torch.arange(n, device=anchors.device)


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_proj = linear(shape.hidden_size, shape.intermediate_size)
        self.up_proj = linear(shape.hidden_size, shape.intermediate_size)
        self.down_proj = linear(shape.intermediate_size, shape.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Attention(nn.Module):
    """A draft's rows attend to the start of the context, which all drafts share, and to rows of their own draft."""

    def __init__(self, shape: Shape, d_in: int, norms_heads: bool) -> None:
        super().__init__()
        self.shape, e = shape, shape.head_dim
        self.q_proj = linear(d_in, shape.num_attention_heads * e)
        self.k_proj = linear(d_in, shape.num_key_value_heads * e)
        self.v_proj = linear(d_in, shape.num_key_value_heads * e)
        self.o_proj = linear(shape.num_attention_heads * e, shape.hidden_size)
        self.q_norm, self.k_norm = (Norm(e, shape.rms_norm_eps) if norms_heads else nn.Identity() for _ in "qk")

    def heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.shape.head_dim))

    def rope(self, x: Tensor, positions: Tensor) -> Tensor:
        e = self.shape.head_dim
        angles = positions[..., None, None] * self.shape.rope_theta ** (-torch.arange(0, e, 2, device=x.device) / e)
        (a, b), cos, sin = x.chunk(2, dim=-1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

    def keys_and_values(self, x: Tensor, positions: Tensor) -> Tensor:
        """[2, ..., key heads, e]"""
        keys = self.rope(self.k_norm(self.heads(self.k_proj(x))), positions)
        return torch.stack([keys, self.heads(self.v_proj(x)).float()])

    def forward(self, x: Tensor, positions: Tensor, context: Tensor, n_visible: Tensor, own: Tensor) -> Tensor:
        """x is [B, A, R, d_in], context [2, B, T, ...], n_visible [B, A] and own [2, B, A, any, ...]."""
        (_, n_anchors, n_rows, _), n_own = x.shape, own.shape[3]
        in_context = torch.arange(context.shape[2], device=x.device) < n_visible[..., None]
        in_draft = torch.eye(n_anchors, dtype=torch.bool, device=x.device).repeat_interleave(n_own, dim=1)
        visible = torch.cat([in_context, in_draft.expand(len(x), -1, -1)], dim=-1).repeat_interleave(n_rows, dim=1)

        queries = self.rope(self.q_norm(self.heads(self.q_proj(x))), positions).flatten(1, 2).transpose(1, 2)
        keys, values = torch.cat([context, own.flatten(2, 3)], dim=2).transpose(2, 3)
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, visible[:, None], enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).flatten(2).unflatten(1, (n_anchors, n_rows)))


class Layer(nn.Module):
    def __init__(self, shape: Shape, d_in: int, norms_heads: bool) -> None:
        super().__init__()
        self.input_layernorm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.self_attn = Attention(shape, d_in, norms_heads)
        self.post_attention_layernorm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.mlp = Mlp(shape)

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.post_attention_layernorm(x))


class Drafter(nn.Module):
    """The embedding is the target's, and the head is the target's rows for the tokens of `vocabulary`. Neither is
    trained. Calling it takes tokens [B, T], features [B, T - 1, taps * D] and anchors [B, A]."""

    def __init__(self, shape: Shape, embedding: Tensor, head: Tensor, vocabulary: Tensor) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Buffer(embedding, persistent=False)
        self.d2t = nn.Buffer(vocabulary - torch.arange(len(vocabulary)))
        self.t2d = nn.Buffer(torch.isin(torch.arange(shape.vocab_size), vocabulary))
        self.fc = linear(len(shape.taps) * shape.hidden_size, shape.hidden_size)
        self.norm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.lm_head = linear(shape.hidden_size, len(vocabulary))
        self.lm_head.weight = nn.Parameter(head[vocabulary].float(), requires_grad=False)

    def vocabulary(self) -> Tensor:
        return self.t2d.nonzero()[:, 0]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding[tokens].float()

    def config(self) -> dict[str, Any]:
        raise NotImplementedError


class Eagle3(Drafter):
    def __init__(self, shape: Shape, *borrowed: Tensor) -> None:
        super().__init__(shape, *borrowed)
        self.midlayer = Layer(shape, 2 * shape.hidden_size, norms_heads=False)
        self.midlayer.hidden_norm = Norm(shape.hidden_size, shape.rms_norm_eps)

    def pair(self, tokens: Tensor, states: Tensor) -> Tensor:
        return torch.cat([self.midlayer.input_layernorm(self.embed(tokens)), self.midlayer.hidden_norm(states)], dim=-1)

    def forward(self, tokens: Tensor, features: Tensor, anchors: Tensor) -> Guesses:
        attention, fused = self.midlayer.self_attn, self.fc(features)
        slots = torch.arange(features.shape[1], device=tokens.device)
        context = attention.keys_and_values(self.pair(tokens[:, 1:], fused), slots)
        slot = anchors[..., None] - 1
        state, own, states = at(fused, slot).float(), [], []
        for step in range(self.shape.n_guesses):
            x = self.pair(at(tokens, slot + step + 1), state)
            own.append(attention.keys_and_values(x, slot + step))
            state = state + attention(x, slot + step, context, anchors - 1, torch.cat(own, dim=3))
            state = self.midlayer.feed_forward(state)
            states.append(state)
        return Guesses(self.lm_head(self.norm(torch.cat(states, dim=2))))

    def config(self) -> dict[str, Any]:
        return self.shape.layer_config("llama") | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "num_hidden_layers": 1,
            "draft_vocab_size": len(self.d2t),
            "eagle_aux_hidden_state_layer_ids": self.shape.taps,
        }


class DFlash(Drafter):
    guesses_ahead = False  # Whether row r of a block guesses token n + r + 1, or token n + r.

    def __init__(self, shape: Shape, *borrowed: Tensor) -> None:
        super().__init__(shape, *borrowed)
        self.block_size = shape.n_guesses + (not self.guesses_ahead)
        self.hidden_norm = Norm(shape.hidden_size, shape.rms_norm_eps)
        self.layers = nn.ModuleList(
            Layer(shape, shape.hidden_size, norms_heads=True) for _ in range(shape.num_hidden_layers)
        )

    def guess_states(self, tokens: Tensor, features: Tensor, anchors: Tensor) -> Tensor:
        fused, positions = self.hidden_norm(self.fc(features)), onwards(anchors, self.block_size)
        x = self.embed(at(tokens, positions).where(positions == anchors[..., None], self.shape.mask_token))
        for layer in self.layers:
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            context = attention.keys_and_values(fused, torch.arange(fused.shape[1], device=x.device))
            own = attention.keys_and_values(normed, positions)
            x = layer.feed_forward(x + attention(normed, positions, context, anchors, own))
        return self.norm(x[:, :, -self.shape.n_guesses :])

    def forward(self, tokens: Tensor, features: Tensor, anchors: Tensor) -> Guesses:
        return Guesses(self.lm_head(self.guess_states(tokens, features, anchors)))

    def config(self) -> dict[str, Any]:
        return {
            "architectures": [f"{type(self).__name__}DraftModel"],
            "speculators_model_type": type(self).__name__.lower(),
            "transformer_layer_config": self.shape.layer_config("qwen3"),
            "aux_hidden_state_layer_ids": self.shape.taps,
            "block_size": self.block_size,
            "mask_token_id": self.shape.mask_token,
            "draft_vocab_size": len(self.d2t),
            "sample_from_anchor": self.guesses_ahead,
        }


class DSpark(DFlash):
    guesses_ahead = True

    def __init__(self, shape: Shape, *borrowed: Tensor) -> None:
        super().__init__(shape, *borrowed)
        self.markov_head, self.confidence_head = nn.Module(), nn.Module()
        self.markov_head.markov_w1 = nn.Embedding(shape.vocab_size, shape.markov_rank)
        self.markov_head.markov_w2 = linear(shape.markov_rank, len(self.d2t))
        nn.init.zeros_(self.markov_head.markov_w2.weight)
        self.confidence_head.proj = nn.Linear(shape.hidden_size + shape.markov_rank, 1)

    def forward(self, tokens: Tensor, features: Tensor, anchors: Tensor) -> Guesses:
        states = self.guess_states(tokens, features, anchors)
        previous = self.markov_head.markov_w1(at(tokens, onwards(anchors, self.shape.n_guesses)))
        confidence = self.confidence_head.proj(torch.cat([states, previous], dim=-1))
        return Guesses(self.lm_head(states) + self.markov_head.markov_w2(previous), confidence[..., 0])

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "markov_rank": self.shape.markov_rank,
            "markov_head_type": "vanilla",
            "enable_confidence_head": True,
            "confidence_head_with_markov": True,
        }


KINDS: dict[str, type[Drafter]] = {"eagle3": Eagle3, "dflash": DFlash, "dspark": DSpark}
