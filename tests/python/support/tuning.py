"""Running `cria tune` on a tiny model, reading its files, and its network in NumPy."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import tiny_models
from harness import cria
from tiny_weights import make_weights

N_REPLIES = 64
HELD_OUT = range(8, 16)  # Of the first 64.
HEADER_BYTES, N_LIKELIEST = 32, 8
LAYERS = ("encoder", "embedder", "carry", "gate", "up", "down")


def write_model(name, parent, **settings):
    """Random weights that attend little, so that what comes next can be learned from a few replies."""
    config = tiny_models.CONFIGS[name] | settings
    weights = make_weights(config)
    for key in weights:
        if key.endswith(("o_proj.weight", "out_proj.weight")):
            weights[key] = weights[key] / 30
    return tiny_models.write_folder(name, parent, weights, **settings)


def tune(cache, *flags, n_replies=N_REPLIES, **options):
    return cria("tune", *flags, "--replies", n_replies, "-t", 1, env={"CRIA_CACHE": str(cache)}, **options)


def path_in(done):
    return Path(done.stdout.decode().strip())


@dataclass
class Reply:
    index: int
    n_prompt: int
    tokens: np.ndarray
    likeliest: np.ndarray  # [generated, N_LIKELIEST]
    logprobs: np.ndarray
    features: np.ndarray  # [generated, taps, width]


def read_replies(path):
    replies = []
    with open(path, "rb") as file:
        d_features = int(np.fromfile(file, np.uint32, HEADER_BYTES // 4)[-1])
        while len(header := np.fromfile(file, np.uint32, 4)):
            index, n_prompt, n, _ = map(int, header)
            tokens = np.fromfile(file, np.uint32, n_prompt + n)
            top = np.fromfile(file, [("token", "u4"), ("logprob", "f4")], n * N_LIKELIEST).reshape(n, -1)
            features = (np.fromfile(file, np.uint16, n * d_features).astype(np.uint32) << 16).view(np.float32)
            replies.append(Reply(index, n_prompt, tokens, top["token"], top["logprob"], features.reshape(n, 2, -1)))
    return sorted(replies, key=lambda reply: reply.index)


def normalise(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def dense(layers, name, x):
    weights, biases = layers[name]
    return x @ weights.T + biases


def next_state(layers, state, embedding):
    both = np.concatenate([normalise(state), dense(layers, "embedder", embedding)], -1)
    hidden = np.maximum(dense(layers, "gate", both), 0) * dense(layers, "up", both)
    return dense(layers, "carry", both) + dense(layers, "down", hidden)


class Drafter:
    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        tensors = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
        names = {name.split(".")[0] for name in tensors}
        self.layers = {name: (tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names}
        self.head_tokens = np.array(reader.fields["cria-tuned.head_tokens"].contents())
        self.replies = reader.fields["cria-tuned.replies"].contents()

    def standardise(self, name, x):
        scales, shifts = self.layers[name]
        return normalise(x).reshape(len(x), -1) * scales + shifts

    def logits(self, features, embeddings):
        """[guesses, rows, head], from features [rows, taps, width] and embeddings [guesses, rows, width]."""
        states = [dense(self.layers, "encoder", self.standardise("feature_norm", features))]
        for embedding in embeddings:
            states.append(next_state(self.layers, states[-1], self.standardise("token_norm", embedding)))
        return dense(self.layers, "output", np.array(states[1:]))
