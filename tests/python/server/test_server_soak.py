"""Many clients at once against a small pool, some of them hanging up or sending nonsense."""

import contextlib
import copy
import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny_models
from serving import events_of, serve, wait_for

N_EARLIER_TOKENS = 262_144  # That n-gram drafting keeps.
JUNK = [None, True, -1, 0, 3, 1e30, "", "x", [], [[]], [None], {}, {"type": 5}]
VARYING = re.compile(
    r'"(id|item_id|call_id)": "\w+_\w+"|"(id)": "\w+-\w+"|"(created|\w+_at|\w*cache\w*|input_tokens)": \d+'
)


def make_requests(rng):
    tools = [{"name": "f", "input_schema": {"type": "object", "properties": {"a": {"type": "boolean"}}}}]
    for seed in range(40):
        text = "shared start " * rng.randrange(8) + "".join(rng.choices("abc ", k=rng.randrange(1, 90)))
        common = {"seed": seed, "max_tokens": rng.randrange(1, 120), "stream": rng.random() < 0.5}
        messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
        yield rng.choice(
            [
                ("/v1/chat/completions", common | {"messages": messages, "logprobs": True, "stop": ["zz"]}),
                ("/v1/chat/completions", common | {"messages": messages, "response_format": {"type": "json_object"}}),
                ("/v1/completions", common | {"prompt": text, "n": 2, "stream": False, "echo": True, "logprobs": 1}),
                ("/v1/messages", common | {"messages": messages, "tools": tools, "tool_choice": {"type": "any"}}),
                ("/v1/responses", common | {"input": messages, "instructions": "Be brief."}),
            ]
        )


def spoil(value, rng):
    """Replaces one value somewhere inside."""
    if not value or not isinstance(value, (dict, list)) or rng.random() < 0.15:
        return rng.choice(JUNK)
    value = copy.copy(value)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoil(value[key], rng)
    return value


def essence(response):
    """A reply without its ids, times and counts of cached tokens."""
    assert response.status == 200, response.text
    parts = events_of(response.text) or [json.loads(response.text)]
    return VARYING.sub("", json.dumps([part | {"timings": None} for part in parts]))


def act_as_client(server, requests, expected, seed, deadline, pause_s):
    rng, n_compared = random.Random(seed), 0
    while time.monotonic() < deadline:
        index, fate = rng.randrange(len(requests)), rng.random()
        path, body = requests[index]
        if fate < 0.2:
            with contextlib.closing(server.send(path, body)):
                time.sleep(rng.random() * 0.05)
        elif fate < 0.45:
            response = server.call(path, spoil(body, rng) or b"}")
            assert response.status in (200, 400), response.text
        else:
            assert essence(server.call(path, body)) == expected[index]
            n_compared += 1
        time.sleep(rng.random() * pause_s)
    return n_compared


def resident_mib(server):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def fill_earlier_replies(server):
    for seed in range(0, N_EARLIER_TOKENS, 16 * 48):
        body = {"prompt": "a", "n": 16, "max_tokens": 48, "ignore_eos": True, "seed": seed}
        assert server.json("/v1/completions", body)["usage"]["completion_tokens"] == 16 * 48


def soak(tmp_path, n_clients, n_rounds, round_s, pause_s, is_steady=False):
    """Gives the server's memory after each round. With `is_steady`, what it keeps on purpose does not grow."""
    requests, memory = list(make_requests(random.Random(0))), []
    if is_steady:
        requests = [(path, body | {"store": False} if path == "/v1/responses" else body) for path, body in requests]
    model = tiny_models.write_folder("llama", tmp_path, max_position_embeddings=1024)
    with serve("-m", model, "-c", 1024, "-np", 16, "-kvu", "-t", 2, "--sse-ping-interval", -1) as server:
        expected = [essence(server.call(path, body | {"cache_prompt": False})) for path, body in requests]
        if is_steady:
            fill_earlier_replies(server)
        for first_seed in range(0, n_rounds * n_clients, n_clients):
            arguments = (time.monotonic() + round_s, pause_s)
            with ThreadPoolExecutor(n_clients) as pool:
                seeds = range(first_seed, first_seed + n_clients)
                clients = [pool.submit(act_as_client, server, requests, expected, seed, *arguments) for seed in seeds]
            n_compared = sum(client.result() for client in clients)
            assert n_compared > 0
            wait_for(lambda: server.metric("kv_cache_tokens") + server.metric("requests_deferred") == 0)
            memory.append(resident_mib(server))
            print(
                f"{n_compared} replies equal, {server.metric('preemptions_total')} pre-emptions, {memory[-1]:.1f} MiB"
            )
    return memory


@pytest.mark.sanitized
def test_a_crowd_of_clients(tmp_path):
    soak(tmp_path, n_clients=24, n_rounds=1, round_s=4, pause_s=0)


@pytest.mark.full
def test_64_clients_for_five_minutes(tmp_path):
    memory = soak(tmp_path, n_clients=64, n_rounds=10, round_s=30, pause_s=3, is_steady=True)
    assert max(memory[5:]) <= 1.1 * max(memory[:5])
