"""A tiny model that plays a script of tool calls, so that an agent's long prompts cost almost nothing.

Its layer adds nothing, so each token depends on the one before it alone. A reply is a chain of such tokens, and the
template starts the chain by ending the prompt with a cue. It does so only if the text that the step waits for is there:
in a user's message for the first step, and in the latest result for the others. Any other prompt gets OFF_SCRIPT.
"""

import itertools
import json

import tiny_models
from tiny_weights import make_weights
from tokenizers import AddedToken

OFF_SCRIPT = "That is not in my script."
SIZES = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2}

TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>tools\n' ~ tools | tojson ~ '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' ~ call.function.name ~ '", "arguments": ' }}
        {{- call.function.arguments | tojson ~ '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- set asked = messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join %}
    {%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | list %}
    {%- set step = results | length %}
    {%- if tools and step < awaited | length and awaited[step] in (results[-1] if results else asked) %}
        {{- cues[step] }}
    {%- endif %}
{%- endif %}"""


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def write_scripted_model(parent, script):
    """`script` maps the text that each step waits for to its reply, in order. Gives the model's folder."""
    cues = [f"<|step {index}|>" for index in range(len(script))]
    halves = [(reply[: len(reply) // 2], reply[len(reply) // 2 :]) for reply in script.values()]
    tokenizer = tiny_models.make_tokenizer()
    tokenizer.add_special_tokens(cues)
    pieces = [OFF_SCRIPT, *itertools.chain(*halves)]
    assert tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in pieces]) == len(pieces)
    chains = [(OFF_SCRIPT,), *((cue, *reply) for cue, reply in zip(cues, halves, strict=True))]
    links = [link for chain in chains for link in itertools.pairwise((*chain, "<|im_end|>"))]

    weights = make_weights(tiny_models.CONFIGS["mistral"] | SIZES)
    for name, tensor in weights.items():
        tensor[...] = "norm" in name
    # A token of the script has an axis of its own, and all others share the first.
    table, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    table[:, 0] = head[tokenizer.token_to_id(OFF_SCRIPT), 0] = 10
    for axis, (piece, following) in enumerate(links, start=1):
        table[tokenizer.token_to_id(piece), [0, axis]] = 0, 10
        head[tokenizer.token_to_id(following), axis] = 10

    folder = tiny_models.write_folder("mistral", parent, weights, max_position_embeddings=1 << 18, **SIZES)
    tokenizer.save(str(folder / "tokenizer.json"))
    variables = f"{{% set awaited = {json.dumps(list(script))} %}}{{% set cues = {json.dumps(cues)} %}}"
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    tiny_models.write_json(folder / "tokenizer_config.json", settings | {"chat_template": variables + TEMPLATE})
    return folder
