"""What transformers computes for the MTP heads that llama.cpp lacks, or runs otherwise than their authors do."""

import json
from unittest import mock

import numpy as np
import tiny_reference
from drafting import ANCHORS, GUESSES, JOB, TEXT
from safetensors.numpy import load_file, save_file
from tiny_models import write_json

K = JOB["n_guesses"]


def by_mtp_model(target, folder, settings):
    """transformers has a general head. It must be told where the block lies, and takes its classes from the last
    layer, which must have attention."""
    from transformers.modeling_layers import MtpModel

    target.config.update({"num_mtp_layers": 1} | settings)
    target._keys_to_ignore_on_load_unexpected = [rf"layers\.{target.config.num_hidden_layers}\.", r"^mtp\."]
    with_attention = [layer for layer in target.model.layers if hasattr(layer, "self_attn")]
    with mock.patch.dict(target.model._modules, layers=with_attention):
        head = MtpModel.from_pretrained(target).eval()
    return lambda tokens, states: head.forward_layer(0, states, positions_of(tokens), None, input_ids=tokens), head


def positions_of(tokens):
    import torch

    return torch.arange(tokens.shape[1])[None]


def write_block_as_model(folder, settings):
    """A model whose layers are the head's, and whose final norm is too. Returns the tensors that join its inputs."""
    stored, config = load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    block = f".layers.{text['num_hidden_layers']}."
    own = {key.replace(block, ".layers.0."): value for key, value in stored.items() if block in key}
    own |= {key.replace("mtp.", "backbone."): value for key, value in stored.items() if key.startswith("mtp.")}
    own |= {key: value for key, value in stored.items() if ".layers." not in key or ".layers.0.hc_" in key}

    def find(*endings):
        return next(key for key in own if key.endswith(tuple(f"{ending}.weight" for ending in endings)))

    own[find("model.norm", "norm_f")] = own.pop(find("shared_head.norm", "final_layernorm"))
    joiners = [own.pop(find(name)) for name in (".enorm", ".hnorm", ".eh_proj")]
    text |= {"num_hidden_layers": 1, "num_nextn_predict_layers": 0} | settings
    write_json(folder / "head" / "config.json", config)
    save_file(own, folder / "head" / "model.safetensors", metadata={"format": "pt"})
    return joiners


def as_one_stream(_, inputs, __):
    """In place of a mixer of residual streams: each stream is the same, and gets all of a sublayer's output."""
    import torch

    (streams,) = inputs
    return torch.ones_like(streams[..., 0]), torch.eye(streams.shape[-2]), streams[..., 0, :]


def by_block_as_model(_, folder, settings):
    import torch

    enorm, hnorm, eh_proj = map(torch.from_numpy, write_block_as_model(folder, settings))
    head = tiny_reference.load(folder / "head")
    for name, module in head.named_modules():
        if name.endswith(("attn_hc", "ffn_hc")):
            module.register_forward_hook(as_one_stream)
    config = head.config.get_text_config()
    epsilon = getattr(config, "rms_norm_eps", None) or config.layer_norm_epsilon

    def run(tokens, states):
        pairs = ((head.get_input_embeddings()(tokens), enorm), (states, hnorm))
        x = torch.cat([torch.rms_norm(part, weight.shape, weight, epsilon) for part, weight in pairs], dim=-1)
        return head.get_decoder()(inputs_embeds=x @ eh_proj.T, use_cache=False).last_hidden_state

    return run, head


SPARSE = {"first_k_dense_replace": 0, "mlp_layer_types": ["sparse"]}
BLOCKS = {
    "glm4moe": (by_mtp_model, {}),
    "qwen4exp": (by_mtp_model, {"mtp_layer_types": ["indexed_attention"]}),
    "glm-ocr": (by_block_as_model, {}),
    "glm5": (by_block_as_model, SPARSE | {"indexer_types": ["full"]}),  # llama.cpp leaves its indexer out.
    "glm53-flash": (by_block_as_model, SPARSE | {"layer_types": ["deepseek_sparse_attention"]}),
    # llama.cpp ends it with a layer norm, where vLLM and SGLang have an RMS norm.
    "nemotron-moe": (by_block_as_model, {"hybrid_override_pattern": "*E", "num_hidden_layers": 2}),
}


def watch_streams(model, seen):
    """A model with several residual streams hands them on as they are before it merges them."""
    for name, module in model.named_modules():
        if name.endswith("hyper_connection_mixer"):
            module.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))


def compute(variant, folder):
    """[anchors, guesses, vocabulary]. Every guess is a pass over the whole text, so no cache is needed."""
    import torch

    target, (load_head, settings), streams = tiny_reference.load(folder), BLOCKS[variant], []
    run, head = load_head(target, folder, settings)
    watch_streams(target, streams)
    watch_streams(head, streams)
    with torch.no_grad():
        hidden = target(torch.tensor([TEXT]), output_hidden_states=True).hidden_states[-1]
        known, logits = streams.pop() if streams else hidden, []
        for anchor in ANCHORS:
            tokens, states = torch.tensor([TEXT[1 : anchor + 1] + GUESSES[anchor + 1 :]]), known[:, :anchor]
            for end in range(anchor, anchor + K):
                hidden = run(tokens[:, :end], states)
                states = torch.cat([states, (streams.pop() if streams else hidden)[:, -1:]], dim=1)
                logits.append(target.lm_head(hidden[0, -1]).numpy())
    return np.reshape(logits, (len(ANCHORS), K, -1))
