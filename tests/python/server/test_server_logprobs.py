"""A chat's streamed log-probabilities come in the chunk of their text."""

import tiny_models
from serving import serve


def test_a_chunk_has_the_scores_of_its_own_text(tmp_path):
    request = {
        "messages": [{"role": "user", "content": "Hi"}],
        "grammar": 'root ::= "añ€b"',
        "logprobs": True,
        "seed": 1,
    }
    with serve("-m", tiny_models.write_folder("llama", tmp_path), "-t", 1) as server:
        whole = server.json("/v1/chat/completions", request)["choices"][0]["logprobs"]["content"]
        choices = [chunk["choices"][0] for chunk in server.events("/v1/chat/completions", request)]
    scores = [(choice["logprobs"] or {"content": []})["content"] for choice in choices]
    spelled = [b"".join(bytes(score["bytes"]) for score in some).decode() for some in scores]
    assert spelled[:-1] == [choice["delta"]["content"] for choice in choices[:-1]] == ["", "a", "ñ", "€", "b"]
    assert [score for some in scores for score in some] == whole
