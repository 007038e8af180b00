"""What follows an embedder's transformer: pooling and sentence-transformers' Dense modules."""

import json

import numpy as np
import pytest
from families.nomic_bert import NOMICS_KEY_FOR
from files import assert_refused, read_tensors, rewrite
from forward import F32_CACHE, convert, embedding, outputs, relative_error
from harness import cria, tool
from llama_cpp_peer import Peer
from robustness.test_out_of_memory import sweep
from safetensors.numpy import save_file
from serving import serve
from tiny_configs import N_VOCAB
from tiny_models import CONFIGS, TOKENS, make_tokenizer, write_folder, write_json
from tiny_weights import Weights

TANH, IDENTITY = "torch.nn.modules.activation.Tanh", "torch.nn.modules.linear.Identity"
TEXT = "A cria is a young llama."


def add_module(folder, kind, config=None):
    modules = json.loads((folder / "modules.json").read_text())
    path = f"{len(modules)}_{kind}"
    write_json(folder / "modules.json", [*modules, {"path": path, "type": f"sentence_transformers.models.{kind}"}])
    write_json(folder / path / "config.json", config or {})
    return folder / path


def add_dense(folder, n_in, n_out, activation, bias, dtype=np.float32, **settings):
    """Returns what the module computes."""
    config = {"in_features": n_in, "out_features": n_out, "bias": bias, "activation_function": activation}
    w = Weights({})
    w.linear("linear", n_out, n_in, bias)
    tensors = {name: tensor.astype(dtype) for name, tensor in w.tensors.items()}
    save_file(tensors, add_module(folder, "Dense", config | settings) / "model.safetensors")
    activate = np.tanh if activation == TANH else np.positive
    return lambda x: activate(x.astype(np.float64) @ tensors["linear.weight"].T + tensors.get("linear.bias", 0))


def embed(model, *flags, **options):
    return cria("embed", "-m", model, "-p", TEXT, *flags, *F32_CACHE, **options)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "pool"), [("bert", lambda rows: rows.mean(0)), ("qwen3-embedding", lambda rows: rows[-1])]
)
def test_dense_modules_follow_pooling(name, pool, tmp_path):
    folder = write_folder(name, tmp_path)
    hidden = embedding(folder, "hidden", make_tokenizer(is_encoder=name == "bert").encode(TEXT).ids)
    first, second = add_dense(folder, 128, 96, TANH, True, np.float16), add_dense(folder, 96, 200, IDENTITY, False)
    add_module(folder, "Normalize")
    want, got = second(first(pool(hidden))), embed(folder).stdout
    assert relative_error(np.array(json.loads(got)[0]), want / np.linalg.norm(want)) < 1e-5
    assert embed(convert(folder, tmp_path / "model.gguf", "F32")).stdout == got


def test_without_pooling_every_token_passes_the_dense_modules(tmp_path):
    folder = write_folder("bert", tmp_path)
    hidden = embedding(folder, "hidden")
    dense = add_dense(folder, 128, 96, TANH, True)
    assert relative_error(embedding(folder, "hidden"), dense(hidden)) < 1e-5


@pytest.mark.parametrize("stages", [{}, {"TEST_SPLIT": "2"}])
def test_dense_modules_keep_their_bits_in_a_mix_of_requests(stages, tmp_path):
    folder = write_folder("bert", tmp_path)
    add_dense(folder, 128, 96, TANH, True)
    tool("request_mixes", convert(folder, tmp_path / "model.gguf", "Q8_0"), 1, env=stages)


def test_the_server_gives_all_of_an_embedding_that_is_wider_than_its_model(tmp_path):
    folder = write_folder("bert", tmp_path)
    add_dense(folder, 128, 200, IDENTITY, False)
    with serve("-m", folder) as server:
        for asked, width in (({}, 200), ({"dimensions": 150}, 150)):
            assert len(server.json("/v1/embeddings", {"input": TEXT} | asked)["data"][0]["embedding"]) == width


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"activation": "torch.nn.modules.activation.ReLU"}, "2_Dense: config.json: activation_function is"),
        ({"use_residual": True}, "use_residual is true"),
        ({"module_input_name": "token_embeddings"}, "module_input_name is token_embeddings"),
        ({"n_in": 100}, "dense_2.weight is 100 x 96"),
    ],
)
def test_a_dense_module_that_cannot_be_honoured_is_named(settings, words, tmp_path):
    folder = write_folder("bert", tmp_path)
    add_dense(folder, **{"n_in": 128, "n_out": 96, "activation": TANH, "bias": True} | settings)
    assert_refused(embed(folder, check=False), words)


def test_a_dense_module_needs_its_weights_and_its_place(tmp_path):
    folder = write_folder("bert", tmp_path / "bare")
    add_module(folder, "Dense", {"in_features": 128, "out_features": 96})
    assert_refused(embed(folder, check=False), "2_Dense", "model.safetensors")
    folder = write_folder("bert", tmp_path / "late")
    add_module(folder, "Normalize")
    add_dense(folder, 128, 96, TANH, True)
    assert_refused(embed(folder, check=False), "3_Dense", "in that order")


def test_a_dense_module_that_gives_nan_fails_the_request(tmp_path):
    model = convert(write_folder("bert", tmp_path), tmp_path / "model.gguf", "F32")
    damaged = rewrite(model, tmp_path / "damaged.gguf", {}, {"dense_2.weight": np.full((8, 128), np.nan, np.float32)})
    assert_refused(embed(damaged, check=False), "NaN")


def test_nomics_own_keys_are_enough(tmp_path):
    folder = write_folder("nomic-bert", tmp_path)
    want = outputs("nomic-bert", folder)["hidden"]
    config = {NOMICS_KEY_FOR.get(key, key): value for key, value in CONFIGS["nomic-bert"].items()}
    write_json(folder / "config.json", config)
    assert outputs("nomic-bert", folder)["hidden"].tobytes() == want.tobytes()


@pytest.mark.full
@pytest.mark.parametrize("phase", ["load", "engine", "request"])
def test_dense_modules_when_memory_runs_out(phase, tmp_path):
    folder = write_folder("bert", tmp_path)
    add_dense(folder, 128, 96, TANH, True)
    sweep(phase, "quick", folder)


@pytest.mark.full
def test_dense_modules_pass_to_and_from_llama_cpp(llama_cpp, tmp_path):
    peer, folder = Peer(llama_cpp, tmp_path), write_folder("gemma-embedding", tmp_path)
    filled = make_tokenizer()  # Its converter cuts Gemma's embedding down to the tokenizer.
    filled.add_special_tokens([f"<unused{index}>" for index in range(filled.get_vocab_size(), N_VOCAB)])
    filled.save(str(folder / "tokenizer.json"))
    add_dense(folder, 128, 192, IDENTITY, False)
    add_dense(folder, 192, 128, IDENTITY, False)
    ours, theirs = convert(folder, tmp_path / "ours.gguf", "F32"), tmp_path / "theirs.gguf"
    peer.convert({folder: theirs}, tiny=True)
    want = embedding(ours, "hidden")
    assert "dense_3.weight" in read_tensors(theirs) and embedding(theirs, "hidden").tobytes() == want.tobytes()
    assert relative_error(peer.forward(ours, "hidden", TOKENS), want) < 1e-3
