"""Reading LoRA adapters and applying them: against PEFT, against merged weights, and what is refused."""

import json
import shutil

import numpy as np
import pytest
import tiny_towers
from files import assert_refused
from forward import CPU_LEVELS, F32_CACHE, convert, logits, mean_kl, relative_error
from harness import cria
from peft_reference import CASES, PROMPT, ROWS, replay
from quantised_folders import write_twins
from safetensors.numpy import load_file
from tiny_adapters import (
    PREFIX,
    pairs_for,
    peft_tensors,
    seeded,
    write_adapter,
    write_gguf_adapter,
    write_merged,
    write_peft,
)
from tiny_models import GENERATORS, N_VOCAB, VARIANTS, write_folder
from tower_runs import ask, chat_logits, two_images

MOST_KL = 2e-5
LAYERS = r"^(?!.*(embed_tokens|word_embeddings|tok_embeddings|wte)$)"  # A merged table would change a tied head too.


def run(model, *flags):
    return logits(model, "-t", 1, *F32_CACHE, *flags, tokens=PROMPT)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder("llama3", tmp_path_factory.mktemp("adapters"))


@pytest.mark.parametrize("case", CASES)
def test_adapters_that_peft_saved_give_its_logits(case, tmp_path):
    model, adapter, want = replay(case, tmp_path)
    assert mean_kl(want, run(model, "--lora", adapter)[ROWS]) < MOST_KL
    assert mean_kl(want, run(model, "--lora-scaled", f"{adapter}:0.9")[ROWS]) > MOST_KL  # So the adapter matters.


# ---- Every architecture ----


def outputs(name, model, *flags):
    if name in GENERATORS:
        return run(model, *flags)
    kind = ("--query", "yes") if name.endswith(("-reranker", "-classifier")) else ()
    done = cria("embed", "-m", model, "-p", "the other note", *kind, *F32_CACHE, *flags)
    return np.array(json.loads(done.stdout), np.float32).ravel()


QUICK = ("qwen3next", "granite4-hybrid", "bert-reranker", "xlm-roberta-reranker", "mixtral")
# These are not found by a table of names, or are no product or table in the graph.
UNREACHABLE = {"ling3": "g_proj", "qwen3-reranker": "lm_head", "xlm-roberta-reranker": "token_type"}
OF_FLOATS = [name for name in VARIANTS if not name.endswith("mxfp4")]


@pytest.mark.parametrize("name", [pytest.param(v, marks=() if v in QUICK else pytest.mark.full) for v in OF_FLOATS])
def test_an_adapter_gives_what_merging_it_gives_from_a_folder_and_from_a_file(name, tmp_path):
    model = write_folder(name, tmp_path)
    pairs = pairs_for(model, LAYERS + f"(?!.*{UNREACHABLE.get(name, '^$')})")
    tensors = peft_tensors(pairs)
    adapter = write_peft(tmp_path / "adapter", tensors)
    want, got = (
        outputs(name, write_merged(tmp_path / "merged" / name, model, pairs)),
        outputs(name, model, "--lora", adapter),
    )
    assert relative_error(got, want) < 2e-4 < relative_error(outputs(name, model), want) / 10
    from_file = outputs(name, convert(model, tmp_path / "model.gguf", "F32"), "--lora", adapter)
    assert from_file.tobytes() == got.tobytes()


# ---- Scales, and several adapters ----


def test_scale_0_gives_the_bits_of_a_model_without_adapters(tmp_path):
    model, saved, _ = replay("saved", tmp_path)
    both = ("--lora", f"{saved},{write_adapter(tmp_path / 'all', model)}")
    for quant in ("F32", "Q4_0"):
        off = run(model, "--quant", quant, *both, "--lora-init-without-apply")
        assert off.tobytes() == run(model, "--quant", quant).tobytes() != run(model, "--quant", quant, *both).tobytes()


def test_adapters_add_up_with_their_scales(llama, tmp_path):
    first, second = pairs_for(llama, rank=5), pairs_for(llama, "proj", rank=16, seed=1)
    merged = write_merged(tmp_path / "2", write_merged(tmp_path / "1", llama, first, 0.5 * 2), second, -0.25 * 3)
    a = write_peft(tmp_path / "a,1", peft_tensors(first), r=5, lora_alpha=10)
    b = write_peft(tmp_path / "b", peft_tensors(second), r=16, lora_alpha=48)
    assert relative_error(run(llama, "--lora-scaled", f"{a}:0.5, {b}:-0.25"), run(merged)) < 2e-4


def test_the_bits_depend_on_neither_the_cpu_nor_the_adapters_that_are_off(tmp_path):
    model, dora, _ = replay("dora", tmp_path)
    want = run(model, "--lora", dora).tobytes()
    others = ("--lora-scaled", f"{write_adapter(tmp_path / 'off', model)}:0", "--lora", dora / "adapter_config.json")
    for level in CPU_LEVELS:
        got = logits(model, *others, "-t", 3, "-ub", 7, *F32_CACHE, tokens=PROMPT, env={"CRIA_CPU": level})
        assert got.tobytes() == want, level


def test_numbers_of_any_size_keep_their_precision(llama, tmp_path):
    pairs = pairs_for(llama)
    extreme = {module: (a * np.float32(2.0**-30), b * np.float32(2.0**30)) for module, (a, b) in pairs.items()}
    adapters = [write_peft(tmp_path / str(i), peft_tensors(p)) for i, p in enumerate((pairs, extreme))]
    assert run(llama, "--lora", adapters[0]).tobytes() == run(llama, "--lora", adapters[1]).tobytes()


def test_edited_embeddings_that_come_with_an_adapter_replace_the_models(tmp_path):
    model = write_folder("llama", tmp_path)
    weights = load_file(model / "model.safetensors")
    weights["model.embed_tokens.weight"][PROMPT[3]] *= -1
    tensors = peft_tensors(pairs_for(model, "embed_tokens"))
    copy = {f"{PREFIX}model.embed_tokens.base_layer.weight": weights["model.embed_tokens.weight"]}
    want = run(write_folder("llama", tmp_path / "edited", weights), "--lora", write_peft(tmp_path / "a", tensors))
    assert run(model, "--lora", write_peft(tmp_path / "b", tensors | copy)).tobytes() == want.tobytes()


@pytest.mark.full
@pytest.mark.parametrize("format", ["gptq4-order", "nvfp4"])
def test_a_quantised_folder_takes_an_adapter_as_its_twin_of_floats_does(format, tmp_path):
    """The first reorders a product's inputs, and the second scales its outputs."""
    quantised, twin = write_twins("llama3", tmp_path, format)
    adapter = write_adapter(tmp_path / "a", twin, "proj")
    want = run(twin, "--lora", adapter)
    assert mean_kl(want, run(quantised, "--lora", adapter)) < mean_kl(want, run(quantised)) / 50


def test_a_config_saved_by_an_editor_reads_the_same(llama, tmp_path):
    adapter = write_adapter(tmp_path / "a", llama)
    want, config = run(llama, "--lora", adapter), adapter / "adapter_config.json"
    config.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(json.loads(config.read_text()), indent=1).replace("\n", "\r\n").encode()
    )
    assert run(llama, "--lora", adapter).tobytes() == want.tobytes()


def test_every_command_that_runs_a_model_applies_them(llama, tmp_path):
    model = ("-m", llama, "-t", 1)
    (text := tmp_path / "text").write_text("the other note " * 20)
    adapter = write_adapter(tmp_path / "a", llama)
    for command in (("run", "--raw", "-p", "no", "-n", 20, "--temp", 0), ("perplexity", "-f", text, "-c", 32)):
        on, off = (cria(*command, *model, "--lora-scaled", f"{adapter}:{scale}").stdout for scale in (1, 0))
        assert on != off == cria(*command, *model).stdout
    timed = cria("bench", *model, "-p", 0, "-n", 2, "-r", 1, "--profile", "--lora", adapter)
    assert b"adapters' inputs" in timed.stdout + timed.stderr
    assert_refused(cria("tune", *model, "--lora", text, check=False), f"{text}")


# ---- Models that see ----


@pytest.mark.parametrize("name", ["qwen3vl", pytest.param("gemma3", marks=pytest.mark.full)])
def test_the_rows_of_images_are_adapted_and_an_untrained_tower_is_no_obstacle(name, tmp_path):
    model = tiny_towers.write_folder(name, tmp_path)
    pairs, weights = pairs_for(model, LAYERS), load_file(model / "model.safetensors")
    module = next(n for n in weights if n.endswith(("0.attn.qkv.weight", "q_proj.weight")) and "vis" in n)
    module, (n_out, n_in) = module.removesuffix(".weight"), weights[module].shape

    def with_tower(size):
        tower = {module: (seeded("a", (6, n_in)), np.float32(size) * seeded("b", (n_out, 6)))}
        return write_peft(tmp_path / f"adapter-{size}", peft_tensors(pairs | tower))

    want = chat_logits(name, write_merged(tmp_path / "merged", model, pairs))
    got, plain = chat_logits(name, model, adapter=with_tower(0)), chat_logits(name, model)
    assert relative_error(got, want) < 2e-4 < relative_error(plain, want) / 10
    assert module in ask(name, model, *two_images(name), adapter=with_tower(1))["error"]


# ---- GGUF ----

GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers.1.self_attn.v_proj": "blk.1.attn_v",
    "model.layers.0.mlp.down_proj": "blk.0.ffn_down",
    "lm_head": "output",
}


def gguf_tensors(pairs):
    tensors = {}
    for module, (a, b) in pairs.items():
        name = GGUF_NAMES[module]
        tensors[f"{name}.weight.lora_a"] = np.ascontiguousarray(a.T if name == "token_embd" else a, np.float16)
        tensors[f"{name}.weight.lora_b"] = b
    return tensors


def test_a_gguf_adapter_gives_the_bits_of_its_folder(llama, tmp_path):
    pairs = pairs_for(llama, "|".join(GGUF_NAMES))
    want = run(llama, "--lora", write_peft(tmp_path / "a", peft_tensors(pairs)))
    assert (
        run(llama, "--lora", write_gguf_adapter(tmp_path / "a.gguf", gguf_tensors(pairs))).tobytes() == want.tobytes()
    )
    without_alpha = write_gguf_adapter(tmp_path / "b.gguf", gguf_tensors(pairs), alpha=0)
    assert run(llama, "--lora-scaled", f"{without_alpha}:1.5").tobytes() == want.tobytes()


# ---- Refusals ----


def assert_adapter_refused(model, adapter, *words):
    done = cria("logits", "-m", model, "--lora", adapter, "--tokens", 1, "-o", "/dev/null", check=False)
    assert_refused(done, adapter.name, *words)


REFUSED_SETTINGS = {
    "peft_type": "IA3",
    "alora_invocation_tokens": [5],
    "layer_replication": [[0, 2], [1, 2]],
    "trainable_token_indices": [1],
    "use_qalora": True,
    "use_bdlora": {"nblocks": 2},
    "arrow_config": {"top_k": 2},
    "init_lora_weights": "pissa_niter_4",
    "a_setting_of_next_year": 0.5,
    "rank_pattern": {"(": 4},
    "alpha_pattern": {"q_proj": "high"},
    "use_rslora": "yes",
}


@pytest.mark.parametrize("key", REFUSED_SETTINGS)
def test_a_setting_that_is_not_honoured_is_refused_by_name(key, llama, tmp_path):
    adapter = write_peft(tmp_path / "odd", peft_tensors(pairs_for(llama, "q_proj")), **{key: REFUSED_SETTINGS[key]})
    assert_adapter_refused(llama, adapter, key)


def pair(module, n_in, n_out, rank=6):
    return peft_tensors({module: (seeded("a", (rank, n_in)), seeded("b", (n_out, rank)))})


V = "model.layers.0.self_attn.v_proj"
BAD_TENSORS = [
    (pair("model.layers.0.mlp.up_proj", 96, 96), ("blk.0.ffn_up.weight", "another model")),
    (pair("model.layers.9.mlp.up_proj", 128, 128), ("layers.9.mlp.up_proj", "another model")),
    (pair("transformer.h.0.attn.c_attn", 128, 384), ("h.0.attn.c_attn", "another model")),
    ({f"{PREFIX}lm_head.weight": seeded("head", (N_VOCAB + 2, 128))}, ("output.weight", "adds tokens")),
    (pair("lm_head", 128, N_VOCAB, rank=4), ("lm_head", "ranks 4")),
    ({f"{PREFIX}{V}.lora_A.weight": seeded("a", (6, 128))}, (V, "lora_B")),
    ({k: v * np.float32("nan") for k, v in pair("lm_head", 128, N_VOCAB).items()}, ("output.weight", "not finite")),
    ({}, ("changes none",)),
]


@pytest.mark.parametrize(("tensors", "words"), BAD_TENSORS, ids=[words[-1] for _, words in BAD_TENSORS])
def test_tensors_that_do_not_fit_are_refused(tensors, words, llama, tmp_path):
    assert_adapter_refused(llama, write_peft(tmp_path / "odd", tensors), *words)


@pytest.mark.parametrize("replaced", [0, 1])
def test_experts_that_are_partly_replaced_and_partly_adapted_are_refused(replaced, tmp_path):
    model, experts = write_folder("mixtral", tmp_path), "model.layers.0.block_sparse_moe.experts"
    name = f"{experts}.{replaced}.w1.weight"
    tensors = peft_tensors(pairs_for(model, rf"{experts}\.(?!{replaced})\d+\.w1"))
    tensors[PREFIX + name] = load_file(model / "model.safetensors")[name]
    assert_adapter_refused(model, write_peft(tmp_path / "odd", tensors), "some experts of blk.0.ffn_gate_exps")


def test_files_of_other_kinds_are_refused(llama, tmp_path):
    tensors = gguf_tensors(pairs_for(llama, "lm_head"))
    path = tmp_path / "odd.gguf"
    assert_adapter_refused(llama, write_gguf_adapter(path, tensors, architecture="qwen2"), "qwen2", "another model")
    assert_adapter_refused(llama, write_gguf_adapter(path, tensors, **{"adapter.type": "cvec"}), "adapter.type")
    activated = {"adapter.alora.invocation_tokens": [1, 2]}
    assert_adapter_refused(llama, write_gguf_adapter(path, tensors, **activated), *activated)
    assert_adapter_refused(llama, write_gguf_adapter(path, dict(list(tensors.items())[:1])), "lora_b", "missing")
    assert_adapter_refused(llama, convert(llama, path, "Q8_0"), "no adapter")
    assert_adapter_refused(llama, shutil.copytree(llama, tmp_path / "model"), "adapter_config.json")
    pickled = write_adapter(tmp_path / "old", llama)
    (pickled / "adapter_model.safetensors").rename(pickled / "adapter_model.bin")
    assert_adapter_refused(llama, pickled, "adapter_model.bin", "safetensors")
    assert_adapter_refused(llama, tmp_path / "absent", "--lora")


def test_an_adapter_in_the_models_place_says_where_it_belongs(llama, tmp_path):
    tensors = gguf_tensors(pairs_for(llama, "lm_head"))
    for adapter in (write_adapter(tmp_path / "a", llama), write_gguf_adapter(tmp_path / "a.gguf", tensors)):
        assert_refused(cria("run", "-m", adapter, "-p", "no", check=False), "is an adapter", "--lora")


def test_too_many_adapters_are_refused(llama, tmp_path):
    adapter = str(write_adapter(tmp_path / "a", llama, "lm_head"))
    for n, word in ((17, "limit is 16"), (257, "limit is 256")):
        done = cria(
            "logits", "-m", llama, "--lora", ",".join([adapter] * n), "--tokens", 1, "-o", "/dev/null", check=False
        )
        assert_refused(done, word)


def test_a_replacement_that_keeps_state_is_refused(tmp_path):
    model = write_folder("qwen35", tmp_path)
    kernels = {
        PREFIX + name: w for name, w in load_file(model / "model.safetensors").items() if "0.linear_attn.conv" in name
    }
    assert_adapter_refused(model, write_peft(tmp_path / "odd", kernels), "blk.0.ssm_conv1d.weight")
