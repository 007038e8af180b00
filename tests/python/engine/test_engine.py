"""The engine through the library: many requests at once, reuse, pre-emption and rollback, for every architecture."""

import json

import pytest
import tiny_models
from forward import convert
from harness import tool

ONE_OF_EACH_CACHE = ["llama", "gemma4-e2b", "qwen35"]


def mixes(*arguments):
    return json.loads(tool("request_mixes", *arguments).stdout.splitlines()[-1])


@pytest.mark.parametrize("name", tiny_models.VARIANTS)
def test_requests_in_a_mix_get_the_bits_they_get_alone(name, tmp_path):
    seen = mixes(tiny_models.write_folder(name, tmp_path), 1)
    assert name not in tiny_models.GENERATORS or min(seen["cached_tokens"], seen["drafts"]) > 0


@pytest.mark.full
@pytest.mark.parametrize("name", tiny_models.VARIANTS)
def test_mixes_with_quantised_weights_and_every_cache_type(name, tmp_path):
    mixes(convert(tiny_models.write_folder(name, tmp_path), tmp_path / "model.gguf", "Q4_K_M"), 4)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ONE_OF_EACH_CACHE)
def test_mixes_meet_every_hard_case(name, tmp_path):
    assert min(mixes(tiny_models.write_folder(name, tmp_path), 5).values()) > 0


@pytest.mark.full
@pytest.mark.parametrize("name", ONE_OF_EACH_CACHE)
def test_many_more_mixes(name, tmp_path):
    assert min(mixes(tiny_models.write_folder(name, tmp_path), 150).values()) > 0


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ONE_OF_EACH_CACHE)
def test_the_librarys_promises(name, tmp_path):
    tool("library_checks", tiny_models.write_folder(name, tmp_path))


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ONE_OF_EACH_CACHE)
def test_requests_get_fair_shares(name, tmp_path):
    tool("fair_shares", tiny_models.write_folder(name, tmp_path, max_position_embeddings=32768))


def test_the_librarys_promises_on_a_real_model(smol):
    tool("library_checks", smol)


@pytest.mark.parametrize("name", [*ONE_OF_EACH_CACHE, "gpt-oss"])
def test_steps_allocate_nothing_and_build_no_graph(name, tmp_path):
    counts = json.loads(tool("step_allocations", tiny_models.write_folder(name, tmp_path)).stdout)
    assert counts["submitting"] > 0, "the counter does not work"
    assert (counts["allocations"], counts["graphs"], counts["tokens"]) == (0, 0, sum(range(40, 48)))


def test_the_example_streams_two_answers(smol):
    lines = tool("two_requests", smol).stdout.decode().splitlines()
    assert sum(line.startswith("0: ") for line in lines) > 0 and sum(line.startswith("1: ") for line in lines) > 0
