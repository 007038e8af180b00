"""Choosing adapters on the server: by a request's `lora`, by its `model`, and by /lora-adapters."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import serve
from tiny_adapters import write_adapter
from tiny_models import TOKENS, write_folder

FLAGS = ("-t", 1, "-c", 1024, "--alias", "base")
CHAT = {"messages": [{"role": "user", "content": "no"}], "max_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    model = write_folder("llama3", folder)
    cached = folder / "models--someone--poet" / "snapshots" / "1a2b"
    return model, write_adapter(folder / "sql", model), write_adapter(cached, model, rank=3, seed=1)


@pytest.fixture(scope="module")
def shared(files):
    model, sql, poet = files
    with serve(
        "-m", model, *FLAGS, "--lora", f"{sql}/", "--lora-scaled", f"{poet}:0.5", "--lora-init-without-apply"
    ) as s:
        yield s


@pytest.fixture
def server(shared):
    yield shared
    shared.json("/lora-adapters", [])


def scales(*values):
    return [{"id": id, "scale": value} for id, value in enumerate(values) if value is not None]


def complete(server, **fields):
    body = {"prompt": TOKENS[:80], "n_predict": 6, "temperature": 0, "n_probs": 2, "ignore_eos": True}
    return server.json("/completion", body | fields)


def reply(server, **fields):
    return complete(server, **fields)["completion_probabilities"]


def test_each_request_gets_what_a_server_with_only_its_adapter_gives(server, files):
    model, sql, poet = files
    choices = [{}, {"lora": scales(1)}, {"lora": scales(0, 0.5)}, {"model": "sql"}, {"model": "Poet:latest"}]
    with ThreadPoolExecutor(len(choices)) as pool:
        got = list(pool.map(lambda fields: reply(server, **fields), choices))
    want = []
    for flags in ((), ("--lora", sql), ("--lora-scaled", f"{poet}:0.5")):
        with serve("-m", model, *FLAGS, *flags) as alone:
            want.append(reply(alone))
    assert got == [*want, *want[1:]] and want[0] != want[1] != want[2]


def test_cached_work_is_shared_only_under_the_same_adapters_and_scales(server):
    def n_cached(*values):
        return complete(server, lora=scales(*values), cache_salt="fresh")["timings"]["cache_n"]

    assert [n_cached(*values) for values in ((0,), (1,), (0.5,), (None, 1), (1, 1))] == [0] * 5
    assert n_cached(1, 0) == n_cached(0, 0) == n_cached(None, 1) == 79


def test_the_route_lists_the_scales_and_sets_them(server):
    listed = [
        {"id": 0, "name": "sql", "path": "sql", "scale": 0},
        {"id": 1, "name": "poet", "path": "poet", "scale": 0},
    ]
    assert server.json("/lora-adapters") == listed
    plain, want = reply(server), reply(server, lora=scales(None, -1))
    assert server.json("/lora-adapters", scales(None, -1)) == {"success": True}
    assert [adapter["scale"] for adapter in server.json("/lora-adapters")] == [0, -1]
    assert reply(server) == reply(server, lora=[]) == reply(server, model="base") == want != plain
    assert reply(server, lora=scales(0)) == plain
    assert reply(server, model="sql") == reply(server, lora=scales(1))
    assert reply(server, model="sql", lora=scales(None, 2)) == reply(server, lora=scales(1, 2))


def test_adapters_are_listed_as_models(server):
    listed = [(model["id"], model.get("parent")) for model in server.json("/v1/models")["data"]]
    assert listed == [("base", None), ("sql", "base"), ("poet", "base")]
    assert server.json("/v1/models/poet")["parent"] == "base"


@pytest.mark.parametrize(
    ("path", "body", "result"),
    [
        ("/v1/chat/completions", CHAT, lambda r: r["choices"]),
        ("/v1/messages", CHAT, lambda r: r["content"]),
        (
            "/v1/responses",
            {"input": "no", "max_output_tokens": 16, "temperature": 0},
            lambda r: r["output"][0]["content"],
        ),
        ("/v1/embeddings", {"input": "no"}, lambda r: r["data"]),
    ],
)
def test_every_api_takes_both_ways_to_choose(files, path, body, result):
    model, sql, _ = files
    with serve("-m", model, *FLAGS, "--pooling", "mean", "--lora-scaled", f"{sql}:0") as server:
        plain, named, listed = (server.json(path, body | more) for more in ({}, {"model": "sql"}, {"lora": scales(1)}))
        assert result(named) == result(listed) != result(plain)
        assert (named["model"], listed["model"]) == ("sql", "base") and "lora" not in server.log()


@pytest.mark.parametrize(
    ("lora", "words"),
    [
        (scales(None, None, 1), "lora[0].id is 2"),
        ([{"id": 0}], "lora[0].scale is missing"),
        ([{"id": 0, "scale": 1}, {"scale": 1}], "lora[1].id is missing"),
        ([{"id": -1, "scale": 1}], "lora[0].id"),
        ([{"id": 0, "scale": "high"}], "lora[0].scale"),
        (["sql"], "array of objects"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(server, lora, words):
    for path, body in (("/lora-adapters", lora), ("/v1/chat/completions", CHAT | {"lora": lora})):
        assert words in server.json(path, body, status=400)["error"]["message"]
    assert [adapter["scale"] for adapter in server.json("/lora-adapters")] == [0, 0]


def test_a_models_own_names_pick_no_adapter(files):
    model, sql, poet = files
    with serve("-m", model, "-t", 1, "--alias", "poet,sql", "--lora-scaled", f"{sql}:0,{poet}:0") as server:
        assert reply(server, model="sql") == reply(server, model="Poet:latest") == reply(server)
        assert reply(server, lora=scales(1)) != reply(server)


def test_many_adapters_of_one_name_and_a_file_that_goes(files, tmp_path):
    model, sql, _ = files
    copy = shutil.copytree(sql, tmp_path / "sql")
    with serve("-m", model, *FLAGS, "--lora", ",".join([str(copy)] * 17), "--lora-init-without-apply") as server:
        shutil.rmtree(copy)
        assert [adapter["name"] for adapter in server.json("/lora-adapters")][:3] == ["sql", "sql-1", "sql-2"]
        assert "limit is 16" in server.json("/lora-adapters", scales(*[1] * 17), status=400)["error"]["message"]
        first, last = complete(server, model="sql"), complete(server, model="sql-16")
        assert first["completion_probabilities"] == last["completion_probabilities"]
        assert last["timings"]["cache_n"] == 79  # They have the same content.
