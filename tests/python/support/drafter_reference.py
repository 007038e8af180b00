"""What other code computes for the tiny drafters, at each anchor of drafting.py's script. Run this file to record a
sample of it, so that the default tests need none of that code:

    python tests/python/support/drafter_reference.py [DRAFTER...]

Variables name the checkouts that it needs, which docs/contributing/drafters.md lists.
"""

import importlib.util
import os
import sys
import tempfile
from dataclasses import fields
from functools import partial
from pathlib import Path
from unittest import mock

import gguf
import mtp_reference
import numpy as np
import pytest
import tiny_drafters
import tiny_reference
from drafting import ABSENT, ANCHORS, GUESSES, JOB, TEXT
from forward import convert
from harness import RECORDINGS, ROOT, run
from llama_cpp_peer import build_program
from tiny_drafters import CONFIGS, DRAFTERS, MASK, VOCABULARY, flattened
from tiny_models import FULL, KEYS_ARE_VALUES, N_VOCAB, SLIDING, WINDOW

RECORDED = RECORDINGS / "drafter_reference.npz"
K = JOB["n_guesses"]
TRAINERS_OWN = {"max_position_embeddings", "hidden_act", "speculators_model_type", "transformer_layer_config"}


def sample(outputs, anchor):
    """A column that moves along within the draft vocabulary, and the last."""
    return outputs[:, [VOCABULARY[7 * anchor % len(VOCABULARY)], -1]]


def checkout(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name a checkout")
    return Path(os.environ[variable])


class Case:
    """A drafter's weights, and its target's states over the script's text."""

    def __init__(self, name, setup):
        import torch

        self.name, self.setup, self.config = name, setup, flattened(CONFIGS[name])
        self.weights = {key: torch.from_numpy(value) for key, value in tiny_drafters.make_weights(name).items()}
        self.target = tiny_reference.load(setup["target"])
        self.embed = self.target.get_input_embeddings()
        extra = {"return_shared_kv_states": True} if name == "assistant" else {}
        self.output = self.target(torch.tensor([TEXT]), output_hidden_states=True, **extra)
        streams = (-1, self.embed.embedding_dim)
        self.states = [state.unflatten(-1, streams).mean(-2) for state in self.output.hidden_states]

    def tokens(self, anchor):
        """The text up to the anchor, and then the guesses."""
        import torch

        return torch.tensor([TEXT[: anchor + 1] + GUESSES[anchor + 1 : anchor + 1 + K]])

    def authors_model(self, kind):
        config = kind.config_class(**CONFIGS[self.name], attn_implementation="eager")
        if "global_head_dim" in self.config:  # DeepSpec reads keys that transformers now keeps by layer.
            config.per_layer_config = None
            config.update(KEYS_ARE_VALUES | {"head_dim": self.config["global_head_dim"]})
        model = kind(config)
        model.load_state_dict(self.weights)
        return model.eval()


def with_confidence(logits, confidence):
    import torch

    return logits if confidence is None else torch.cat([logits, confidence.sigmoid()[..., None]], dim=-1)


def by_trainer(case):
    import torch

    sys.path.append(str(ROOT / "tools"))
    from drafter_training.drafters import KINDS, Shape

    taps = [2, 3, 4] if case.name == "eagle3-normed" else tiny_drafters.TAPS
    given = case.config | {"taps": taps, "n_guesses": K, "mask_token": MASK, "markov_rank": tiny_drafters.RANK}
    shape, table = Shape(**{field.name: given[field.name] for field in fields(Shape)}), case.embed.weight
    drafter = KINDS[case.name.split("-")[0]](shape, table, table, torch.from_numpy(VOCABULARY))
    features = torch.cat([case.states[tap] for tap in taps], dim=-1)
    if case.name == "eagle3-normed":
        features = torch.rms_norm(features, features.shape[-1:], case.weights.pop("input_norm.weight"), 1e-5)
        case.weights = {key.replace("layers.0", "midlayer"): value for key, value in case.weights.items()}
        norm_before_residual(drafter)
    else:
        saved = flattened(drafter.config())
        assert all(saved[key] == case.config[key] for key in saved.keys() - TRAINERS_OWN), "not the trainer's layout"
    drafter.load_state_dict(case.weights)
    for anchor in ANCHORS:
        guesses = drafter(case.tokens(anchor), features[:, : anchor + K], torch.tensor([[anchor]]))
        logits = torch.full((1, 1, K, N_VOCAB), float(ABSENT)).index_copy(-1, drafter.vocabulary(), guesses.logits)
        yield with_confidence(logits, guesses.confidence)[0, 0]


def norm_before_residual(drafter):
    """Adds, to what attention gives, the difference between the normed state and the state."""
    latest = []
    drafter.midlayer.hidden_norm.register_forward_hook(lambda _, inputs, normed: latest.append(normed - inputs[0]))
    drafter.midlayer.self_attn.register_forward_hook(lambda _, __, mixed: mixed + latest[-1])


def by_deepspec_eagle3(case):
    import torch
    from transformers import DynamicCache

    sys.path.append(str(checkout("DEEPSPEC")))
    from deepspec.modeling.eagle3.common import extract_eagle3_context_feature
    from deepspec.modeling.eagle3.qwen3 import Qwen3Eagle3Model

    model = case.authors_model(Qwen3Eagle3Model)
    features = extract_eagle3_context_feature(case.states, model.target_layer_ids)
    for anchor in ANCHORS:
        tokens, cache, positions = case.tokens(anchor), DynamicCache(), torch.arange(anchor + K)[None]
        context = {"input_ids": tokens[:, 1 : anchor + 1], "position_ids": positions[:, :anchor]}
        states = [model(features[:, :anchor], **context, past_key_values=cache, attention_mask=torch.ones(1, anchor))]
        for slot in range(anchor, anchor + K - 1):
            states.append(model(states[-1][:, -1:], tokens[:, slot + 1, None], positions[:, slot, None], cache))
        yield model.compute_logits(torch.cat(states, dim=1)[0, -K:])


def by_speculators(case):
    """That code trains, so each guess is a pass of its own, in which the guesses' states replace the features."""
    import torch

    sys.path.append(str(checkout("SPECULATORS") / "src"))
    sys.modules["speculators.train.data"] = mock.Mock()  # It needs many packages, and no model runs it.
    with mock.patch("importlib.metadata.version", return_value="0"):  # A checkout is not installed.
        from speculators import Eagle3DraftModel, Eagle3SpeculatorConfig

    config = Eagle3SpeculatorConfig(**CONFIGS[case.name])
    config.transformer_layer_config._attn_implementation = "eager"
    model = Eagle3DraftModel(config).eval()
    report = model.load_state_dict(case.weights | {"embed_tokens.weight": case.embed.weight}, strict=False)
    assert not report.unexpected_keys and all(key.startswith("verifier_") for key in report.missing_keys), report
    features, fed_back = torch.cat([case.states[tap] for tap in tiny_drafters.TAPS], dim=-1), []
    model.fc.register_forward_hook(lambda _, __, x: torch.cat([x[:, : x.shape[1] - len(fed_back)], *fed_back], dim=1))
    model.lm_head.register_forward_hook(lambda _, states, __: fed_back.append(states[0][:, -1:]))
    for anchor in ANCHORS:
        fed_back.clear()
        for end in range(anchor, anchor + K):
            model(features[:, :end], case.tokens(anchor)[:, 1 : end + 1], torch.zeros(1, end), ttt_steps=1)
        logits = torch.cat(fed_back, dim=1)[0] @ model.lm_head.weight.T
        yield torch.full((K, N_VOCAB), float(ABSENT)).index_copy(-1, torch.from_numpy(VOCABULARY), logits)


def block_inputs(case, embed, features, anchor, n_rows):
    import torch

    block = embed(torch.tensor([[TEXT[anchor]] + [MASK] * (n_rows - 1)]))
    return {"position_ids": torch.arange(anchor + n_rows)[None], "noise_embedding": block}, features[:, :anchor]


def by_deepspec_block(case):
    sys.path.append(str(checkout("DEEPSPEC")))
    from deepspec.modeling.dspark.common import extract_context_feature
    from deepspec.modeling.dspark.gemma4 import Gemma4DSparkModel
    from deepspec.modeling.dspark.qwen3 import Qwen3DSparkModel
    from transformers.models.gemma4.modeling_gemma4 import Gemma4TextRotaryEmbedding

    rope = "deepspec.modeling.dspark.gemma4.modeling.Gemma4TextRotaryEmbedding"  # It no longer takes a layer_type.
    with mock.patch(rope, lambda config, layer_type: Gemma4TextRotaryEmbedding(config)):
        model = case.authors_model(Gemma4DSparkModel if "gemma4" in case.name else Qwen3DSparkModel)
    features = extract_context_feature(case.states, model.target_layer_ids)
    for anchor in ANCHORS:
        inputs, context = block_inputs(case, model.embed_tokens, features, anchor, K)
        hidden, previous = model._forward_backbone(**inputs, target_hidden_states=context)[0], case.tokens(anchor)[0]
        step = {"prev_token_ids": previous[anchor:-1], "hidden_states": hidden}
        _, logits = model.sample_draft_token_step(model.compute_logits(hidden), **step)
        yield with_confidence(logits, model.predict_confidence_step(**step))


def by_z_lab(case):
    """That code has no window of its own, so it is given the mask that vLLM uses."""
    import torch

    sys.path.append(str(checkout("DFLASH")))
    from dflash.model import DFlashDraftModel, extract_context_feature

    model = case.authors_model(DFlashDraftModel)
    features = extract_context_feature(case.states, model.target_layer_ids)
    for anchor in ANCHORS:
        inputs, context = block_inputs(case, case.embed, features, anchor, K + 1)
        if "sliding_window" in case.config:
            distance = inputs["position_ids"][0, anchor:, None] - inputs["position_ids"]
            is_seen = (distance < WINDOW) & ((distance >= 0) | (not case.config.get("causal", True)))
            inputs["attention_mask"] = torch.where(is_seen, 0, -torch.inf)[None, None]
        yield case.target.lm_head(model(**inputs, target_hidden=context))[0, 1:]


def by_z_lab_2(case):
    """Its selector keeps its scores to itself, and hands them only to its sampler."""
    import torch

    spec = importlib.util.spec_from_file_location("dflash2", checkout("DFLASH2") / "dflash" / "model.py")
    code = sys.modules["dflash2"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    model = code.DFlash2DraftModel.from_pretrained(case.setup["drafter"]).eval()
    features = code.extract_context_feature(case.states, model.target_layer_ids)
    embed = partial(code._raw_input_embeddings, case.target, scale=case.config["input_embedding_scale"])
    for anchor in ANCHORS:
        inputs, context = block_inputs(case, embed, features, anchor, K + 1)
        hidden, logits = model(**inputs, target_hidden=context)[:, 1:], torch.full((K, N_VOCAB), float(ABSENT))
        for i, previous in enumerate(case.tokens(anchor)[0, anchor:-1]):
            with mock.patch.object(code, "_sampling_probs", wraps=code._sampling_probs) as sampler:
                _, candidates, _ = model.propose(hidden[:, i, None], previous[None], case.target.lm_head, 1)
            logits[i, candidates[0, 0]] = sampler.call_args.args[0][0, 0]
        yield logits


def by_transformers_block(case):
    """The embedding is not normed for it. Its logits are then scaled and capped as the target's are."""
    import torch

    model = tiny_reference.load(case.setup["drafter"])
    features = torch.cat([case.states[layer + 1] for layer in case.config["target_layer_ids"]], dim=-1)
    for anchor in ANCHORS:
        inputs, context = block_inputs(case, case.embed.weight.__getitem__, features, anchor, K + 1)
        distance = inputs["position_ids"][0, anchor:, None] - inputs["position_ids"]
        masks = {SLIDING: torch.where(distance < WINDOW, 0, -torch.inf)[None, None]}
        output = model(inputs["noise_embedding"], context, masks, inputs["position_ids"])
        logits, text = case.target.lm_head(output.last_hidden_state)[0, 1:], case.target.config.text_config
        yield text.final_logit_softcapping * torch.tanh(logits * text.output_multiplier / text.final_logit_softcapping)


def by_transformers(case):
    """It is given the keys that the target's own window shows to the anchor."""
    import torch

    model = tiny_reference.load(case.setup["drafter"])
    for anchor in ANCHORS:
        seen = {FULL: slice(0, anchor), SLIDING: slice(anchor - WINDOW + 1, anchor)}
        cache = {kind: [part[:, :, seen[kind]] for part in both] for kind, both in case.output.shared_kv_states.items()}
        state, logits = case.states[-1][:, anchor - 1, None], []
        for token in case.tokens(anchor)[0, anchor:-1]:
            pair = torch.cat([case.embed(token)[None, None], state], dim=-1)
            output = model(inputs_embeds=pair, position_ids=torch.tensor([[anchor]]), shared_kv_states=cache)
            state = output.last_hidden_state
            logits.append(output.logits[0])
        yield torch.cat(logits)


def with_fused_qkv(model, block):
    """llama.cpp runs MiMo's head only in this form."""
    reader, path = gguf.GGUFReader(model), model.with_name("fused.gguf")
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    fused = np.concatenate([tensors.pop(f"{block}.attn_{part}.weight") for part in "qkv"])
    for name, data in (tensors | {f"{block}.attn_qkv.weight": fused}).items():
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def by_llama_cpp(target):
    program = build_program(checkout("LLAMA_CPP"), "llama_cpp_mtp", target)
    model = convert(target, target / "model.gguf", "F32")
    if target.name == "mimo2":
        model = with_fused_qkv(model, "blk.2")
    done = run(program, model, ANCHORS.start, ANCHORS.stop, K, *TEXT, *GUESSES)
    return np.frombuffer(done.stdout, np.float32).reshape(len(ANCHORS), K, N_VOCAB)


# By a part of the drafter's name. The first that fits counts.
AUTHORS = {
    "eagle3-deepspec": by_deepspec_eagle3,
    "eagle3-speculators": by_speculators,
    "-deepspec": by_deepspec_block,
    "dspark-gemma4": by_deepspec_block,
    "-z-lab": by_z_lab,
    "dflash-2": by_z_lab_2,
    "dflash-muse": by_transformers_block,
    "assistant": by_transformers,
}


def compute(name, setup):
    """[anchors, guesses, outputs], as drafting.scripted_outputs arranges them."""
    variant = tiny_drafters.OWN_HEADS.get(name)
    if variant and variant not in mtp_reference.BLOCKS:
        return by_llama_cpp(setup["target"])
    if variant:
        return mtp_reference.compute(variant, setup["target"])
    import torch

    by_whom = next((by for mark, by in AUTHORS.items() if mark in name), by_trainer)
    with torch.no_grad():
        return torch.stack(list(by_whom(Case(name, setup)))).numpy()


def main():
    recorded = dict(np.load(RECORDED)) if sys.argv[1:] else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or DRAFTERS:
            outputs = compute(name, tiny_drafters.write_pair(name, Path(scratch)))
            recorded[name] = np.stack(list(map(sample, outputs, ANCHORS)))
    np.savez(RECORDED, **recorded)


if __name__ == "__main__":
    main()
