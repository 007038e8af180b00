"""Every architecture and variant against transformers itself, llama.cpp and llama.cpp's converter."""

import numpy as np
import pytest
from families import gathered
from files import assert_refused
from forward import convert, outputs, relative_error
from gguf import GGUFReader, dequantize
from harness import cria
from llama_cpp_peer import Peer
from tiny_configs import N_VOCAB, WIDE, stretched
from tiny_models import CONFIGS, TOKENS, VARIANTS, make_tokenizer, write_folder
from tiny_reference import compute, recording, sample
from tiny_weights import make_weights

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def peer(llama_cpp, tmp_path_factory):
    return Peer(llama_cpp, tmp_path_factory.mktemp("peer"))


@pytest.mark.parametrize("name", VARIANTS)
def test_every_number_matches_transformers_and_the_recording_is_current(name, tmp_path):
    folder = write_folder(name, tmp_path)
    got, recorded = outputs(name, convert(folder, tmp_path / "model.gguf", "F32")), np.load(recording(name))
    for kind, want in compute(name, folder).items():
        print(name, kind, relative_error(got[kind], want))
        assert relative_error(got[kind], want) < 1e-4
        assert relative_error(recorded[kind], sample(want)) < 1e-5


# ---- llama.cpp, in both directions ----

# llama.cpp ignores some settings, and its converter drops some. It then runs the model that has these values instead.
NO_WINDOW = {"sliding_window": None}
ROUNDED_RAMP = stretched("yarn", truncate=True)
AS_LLAMA_CPP_RUNS = {
    "llama-yarn-tuned": stretched("yarn", attention_factor=0.9),
    "mistral": NO_WINDOW,
    "qwen2-window": NO_WINDOW,
    "phi3-window": NO_WINDOW,
    "gemma3-rescaled": {"query_pre_attn_scalar": 64},
    "gpt-oss": ROUNDED_RAMP,
    "gpt-oss-mxfp4": ROUNDED_RAMP,
} | gathered("AS_LLAMA_CPP_RUNS")
AS_ITS_CONVERTER_WRITES = {
    "mistral": NO_WINDOW,
    "qwen2-window": NO_WINDOW,
    "gemma3-rescaled": {"query_pre_attn_scalar": 64, "sliding_window_pattern": 6},
} | gathered("AS_ITS_CONVERTER_WRITES")
NOT_IN_LLAMA_CPP = {"qwen3moe-mixed": "it has no dense layers"} | gathered("NOT_IN_LLAMA_CPP")
IN_LLAMA_CPP = [name for name in VARIANTS if name not in NOT_IN_LLAMA_CPP]


def has_gelu(name):
    """llama.cpp looks it up in a table of halves."""
    return name.startswith(("gemma", "gpt2")) or ("bert" in name and name != "nomic-bert")


def as_gguf(name, scratch, **settings):
    return convert(write_folder(name, scratch, **settings), scratch / "model.gguf", "F32")


@pytest.mark.parametrize("name", IN_LLAMA_CPP)
def test_llama_cpp_runs_what_cria_converts(name, peer, tmp_path):
    model = as_gguf(name, tmp_path)
    expected = outputs(name, as_gguf(name, tmp_path / "seen", **AS_LLAMA_CPP_RUNS.get(name, {})), second_segment=0)
    # It applies a softmax to one, and tanh for the other's ReLU.
    if name in ("qwen3-classifier", "distilbert-reranker"):
        del expected["scores"]
    for kind, want in expected.items():
        error = relative_error(peer.forward(model, kind, TOKENS), want)
        print(name, kind, error)
        assert error < (1e-3 if has_gelu(name) else 1e-4)


CONVERTIBLE = [name for name in IN_LLAMA_CPP if name != "qwen3-classifier"]


@pytest.fixture(scope="module")
def converted(request, peer, tmp_path_factory):
    wanted = [item.callspec.params["name"] for item in request.session.items if "converted" in item.fixturenames]
    scratch = tmp_path_factory.mktemp("converted")
    published_as = {"gemma4-12b": {"architectures": ["Gemma4UnifiedForConditionalGeneration"]}}
    published_as |= gathered("PUBLISHED_AS")
    folders = {
        name: write_folder(name, scratch, make_weights(CONFIGS[name]), **published_as.get(name, {})) for name in wanted
    }
    filled = make_tokenizer()  # It cuts Gemma's embedding down to the tokenizer.
    filled.add_special_tokens([f"<unused{index}>" for index in range(filled.get_vocab_size(), N_VOCAB)])
    for folder in scratch.glob("gemma*"):
        filled.save(str(folder / "tokenizer.json"))
    files = {name: scratch / f"{name}.gguf" for name in wanted}
    peer.convert({folders[name]: files[name] for name in wanted}, tiny=True)
    return files


def tensor_shapes(path):
    return {tensor.name: tensor.shape.tolist() for tensor in GGUFReader(path).tensors}


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_the_converter_of_llama_cpp_writes_the_same_model(name, converted, tmp_path):
    ours = convert(write_folder(name, tmp_path, **AS_ITS_CONVERTER_WRITES.get(name, {})), tmp_path / "ours.gguf", "F32")
    theirs = convert(converted[name], tmp_path / "theirs.gguf", "F32") if name.endswith("mxfp4") else converted[name]
    if name == "bert-reranker":
        assert_refused(cria("embed", "-m", theirs, "--query", "a", "-p", "b", check=False), "pooler")
        return
    got, expected, shapes = outputs(name, theirs), outputs(name, ours), tensor_shapes(ours)
    assert tensor_shapes(theirs) == shapes
    for kind, want in expected.items():
        print(name, kind, relative_error(got[kind], want))
        assert relative_error(got[kind], want) < 1e-5


# ---- Quantised, with real head sizes ----

WIDE_EXPERTS = {"moe_intermediate_size": 256}
WIDE_QWEN35 = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 4}
WIDE_GEMMA4 = {"head_dim": 256, "global_head_dim": 512}
REAL_HEADS = {
    "llama3": WIDE,
    "mixtral": WIDE,
    "mistral3": WIDE | {"head_dim": 128},
    "qwen2": WIDE | {"num_attention_heads": 4},
    "qwen3": WIDE | {"head_dim": 128},
    "qwen3moe": WIDE | WIDE_EXPERTS | {"head_dim": 128},
    "qwen35": WIDE | WIDE_QWEN35,
    "qwen35moe": WIDE | WIDE_QWEN35 | WIDE_EXPERTS | {"shared_expert_intermediate_size": 256},
    "gemma3": WIDE | {"head_dim": 256, "query_pre_attn_scalar": 256},
    "gemma4-e2b": WIDE | WIDE_GEMMA4 | {"hidden_size_per_layer_input": 256},
    "gemma4-12b": WIDE | WIDE_GEMMA4,
    "gemma4-26b": WIDE | WIDE_GEMMA4 | WIDE_EXPERTS,
    "gpt-oss-mxfp4": WIDE | {"head_dim": 64, "num_attention_heads": 8, "intermediate_size": 256} | ROUNDED_RAMP,
    "phi3": WIDE | {"hidden_size": 768, "num_attention_heads": 8, "num_key_value_heads": 8},  # Heads of 96.
    "gpt2": {"n_embd": 256},
    "bert": WIDE | {"num_attention_heads": 8},
} | gathered("REAL_HEADS")


def dequantised_weights(name, quantised, scratch):
    """The quantised file's values, under the folder's names. Converting a model whose weights are their own serial
    numbers shows where each one goes."""
    weights = make_weights(CONFIGS[name] | REAL_HEADS[name])
    # Vectors are never quantised, and some are logarithms, whose serial numbers would overflow.
    floats = {key: tensor for key, tensor in weights.items() if tensor.dtype == np.float32 and tensor.ndim > 1}
    values = np.concatenate([tensor.ravel() for tensor in floats.values()])
    assert len(values) < 2**24
    starts = np.cumsum([tensor.size for tensor in floats.values()])[:-1]

    def as_weights(flat):
        return weights | {
            k: part.reshape(floats[k].shape) for k, part in zip(floats, np.split(flat, starts), strict=True)
        }

    logarithms = {key: tensor for key, tensor in floats.items() if key.endswith("A_log")}  # Those would overflow.
    numbers = as_weights(np.arange(len(values), dtype=np.float32)) | logarithms
    numbered = write_folder(name, scratch, numbers, **REAL_HEADS[name])
    serial = {t.name: t.data for t in GGUFReader(convert(numbered, scratch / "numbered.gguf", "F32")).tensors}
    for tensor in GGUFReader(quantised).tensors:
        if tensor.tensor_type.name not in ("F32", "MXFP4"):
            values[serial[tensor.name].astype(int).ravel()] = dequantize(tensor.data, tensor.tensor_type).ravel()
    return as_weights(values)


def typical_error(got, want):
    """A median, since rounding sends a few tokens to other experts."""
    return np.median(np.abs(got - want)) / want.std()


@pytest.fixture(scope="module", params=REAL_HEADS)
def quantised(request, tmp_path_factory):
    """A variant's name, its quantised file, a folder with that file's values, and what transformers makes of those."""
    name, scratch = request.param, tmp_path_factory.mktemp("quantised")
    model = convert(write_folder(name, scratch, **REAL_HEADS[name]), scratch / "model.gguf", "Q4_K_M")
    types = {tensor.tensor_type.name for tensor in GGUFReader(model).tensors}
    assert {"Q4_K", "Q6_K"} <= types and ("MXFP4" in types) == (name == "gpt-oss-mxfp4")
    exact = write_folder(name, scratch / "exact", dequantised_weights(name, model, scratch / "s"), **REAL_HEADS[name])
    return name, model, exact, *compute(name, exact).popitem()


def test_a_quantised_model_matches_transformers_on_the_same_values(quantised, tmp_path):
    name, model, exact, kind, want = quantised
    assert relative_error(outputs(name, convert(exact, tmp_path / "exact.gguf", "F32"))[kind], want) < 1e-4
    got = outputs(name, model)[kind]
    assert typical_error(got, want) < 0.06  # This much comes from rounding activations to 8 bits.
    in_chunks = outputs(name, model, n_ubatch=7, n_threads=2, env={"CRIA_CPU": "avx2"})[kind]
    assert in_chunks.tobytes() == got.tobytes()


def test_rounding_activations_costs_no_more_than_in_llama_cpp(quantised, peer):
    name, model, _, kind, want = quantised
    if name in NOT_IN_LLAMA_CPP:
        pytest.skip(f"llama.cpp cannot run it: {NOT_IN_LLAMA_CPP[name]}")
    ours = typical_error(outputs(name, model)[kind], want)
    theirs = typical_error(peer.forward(model, kind, TOKENS), want)
    print(f"{name}: {ours:.4f} of the standard deviation, llama.cpp {theirs:.4f}")
    assert ours < 1.15 * theirs
