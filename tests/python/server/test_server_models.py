"""Models that come and go in one server."""

import pytest
import tiny_models
from serving import serve, wait_for

pytestmark = pytest.mark.sanitized

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "seed": 1, "logprobs": True}


def test_a_single_model_sleeps_and_wakes(tmp_path):
    with serve("-m", tiny_models.write_folder("llama", tmp_path), "-t", 1, "--sleep-idle-seconds", 1) as server:
        awake, reply = server.json("/props"), server.json("/v1/chat/completions", HELLO)
        wait_for(lambda: server.json("/props")["is_sleeping"], timeout=10)
        assert server.json("/health") and server.json("/v1/models")["data"][0]["meta"]["n_ctx"]
        assert server.metric("tokens_predicted_total") == 4
        assert server.json("/props") == awake | {"is_sleeping": True}
        assert server.json("/v1/chat/completions", HELLO | {"model": "any"})["choices"] == reply["choices"]
        assert server.metric("tokens_predicted_total") == 8 and server.log().count("memory   weights") == 2
