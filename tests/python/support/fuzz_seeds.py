"""The first inputs of the fuzzers in tests/fuzz, made from the cases of the other tests.

Each function writes the fixed files of its fuzzer into the working folder, and yields inputs as lists of parts.
"""

import ast
import base64
import contextlib
import dataclasses
import importlib
import itertools
import json
import re
import shutil
import struct
from pathlib import Path
from unittest import mock

import chats
import files
import jinja2
import numpy as np
import pictures
import quantised_folders
import schema_cases
import tiny_adapters
import tiny_drafters
import tiny_models
import tiny_towers
import tokenizer_kit as kit
from harness import OUTSIDE_DATA, ROOT, cria
from model.test_tower_files import convert_both, ollamas_file
from safetensors.numpy import save
from server import test_server_clients, test_server_ollama, test_server_responses
from serving import THINKING_TEMPLATE
from text.test_chat_syntaxes import INVENTED, each_argument, each_call, invented
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from text import test_chat_reply, test_template, test_tokenizer_ids

# ---- The cases of other tests ----


def spelled_in(kind, *modules):
    """Each value of that type which the modules spell out from literals and their own constants."""
    for module in map(importlib.import_module, modules):
        for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
            is_value = isinstance(node, ast.Constant | ast.Dict | ast.BinOp)
            if is_value and not any(isinstance(inner, ast.Call) for inner in ast.walk(node)):
                with contextlib.suppress(AttributeError, NameError, TypeError):
                    value = eval(compile(ast.Expression(node), "", "eval"), vars(module))
                    if isinstance(value, kind) and len(as_bytes(value)) < 2000:
                        yield value


def published_templates():
    """None, if llama.cpp's files are absent."""
    return {path.name: path.read_text() for path in sorted((OUTSIDE_DATA / "templates").glob("*.jinja"))}


# ---- Templates and grammars ----


def template(folder):
    (folder / "variables.json").write_text(json.dumps(test_template.DATA))
    for line in test_template.EXPRESSIONS.strip().splitlines():
        yield from ([f"{{{{ {expression} }}}}"] for expression in line.split(" ;; "))
    yield from ([f"{{{{ s is {test} }}}}"] for test in test_template.TESTS.split())
    yield from (
        [text] for text in spelled_in(str, "text.test_template", "text.test_chat_prompt") if re.search("{[{%#]", text)
    )
    for source in [THINKING_TEMPLATE, *published_templates().values()]:
        yield [source, {"messages": chats.CONVERSATIONS["calls"]["messages"], "tools": chats.TOOLS[:1]}]


def write_vocabulary(folder):
    """Every byte, and tokens that are long, that cross JSON's punctuation or that end inside a character."""
    tokenizer = tiny_models.make_tokenizer()
    tokenizer.add_special_tokens(['<|"|>', "<repo_name>"])
    declared = json.loads(tokenizer.to_str())
    longer = ['":', '","', '"}', "\\n", "\\u0", "Ã©", "aÃ", "©b", "ab", "abab", "12", "1.5", "true", "ĠĠĠĠ", "x" * 40]
    vocab = declared["model"]["vocab"] | {token["content"]: token["id"] for token in declared["added_tokens"]}
    declared["model"]["vocab"] = vocab | {text: len(vocab) + index for index, text in enumerate(longer)}
    tiny_models.write_json(folder / "vocabulary" / "tokenizer.json", declared)
    tiny_models.write_json(folder / "vocabulary" / "tokenizer_config.json", {"eos_token": "<|im_end|>"})


def gbnf(folder):
    write_vocabulary(folder)
    yield from ([text, "ab(1+2)é,yes\n"] for text in spelled_in(str, "text.test_grammars") if "::=" in text)
    triggers = ["0C", "1Call(", r"2(x?)(Call\(\w+:)", r"3[\s\S]*?(Call\(\w+:)[\s\S]*"]
    yield from (['root ::= "Call(n:" [0-9]+ ")"', "Free. Call(n:42)", trigger] for trigger in triggers)


def schema(folder):
    write_vocabulary(folder)
    options = itertools.cycle(["-", "a", "r", "-", "cb", "u", "ra"])
    for case, instances in schema_cases.CASES.values():
        yield [case, json.dumps(instances[-1] if instances else {}, ensure_ascii=False)[:100], next(options)]
    yield from ([case, '{"a":[1,"b"]}', next(options)] for case in spelled_in(dict, "text.test_schemas"))


# ---- Replies ----


CHANNELS = (
    "{{ tools | tojson if tools else '' }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}<|start|>assistant to=functions.{{ f.name }}"
    "<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% else %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|return|>{% endif %}"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)


def reply_templates():
    """Eleven, as fuzz_reply.c expects: each style of arguments, gpt-oss's channels, and one that gets the fallback."""
    hermes = '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</tool_call>'
    bare = each_argument('{{ k }}:{% if v is string %}<|"|>{{ v }}<|"|>{% else %}{{ v | tojson }}{% endif %}', ",")
    gemma = each_call("<|tool_call>call:{{ f.name }}{{ '{' }}" + bare + "}<tool_call|>")
    return [
        invented("<think>\n...\n</think>\n\n", each_call(hermes)),
        "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}",
        invented("<|channel>thought\n...<channel|>", gemma),
        *INVENTED.values(),
        CHANNELS,
    ]


def reply(folder):
    templates = reply_templates()
    assert len(templates) == 11
    digits = "0123456789:"
    for (vocabulary, markup), index in itertools.product(enumerate(["control", "added", "text"]), range(11)):
        model = folder / f"{vocabulary}{digits[index]}"
        model.mkdir(exist_ok=True)
        chats.Vocabulary(model, markup)
        (model / "chat_template.jinja").write_text(templates[index] + "{{ opening }}")
    calls = [{"name": "get", "arguments": {"city": "Bern", "n": [1.5, {"é": None}]}}, {"name": "ping", "arguments": {}}]
    said = {"role": "assistant", "reasoning_content": "So.", "thinking": "So.", "content": "Wait."}
    said["tool_calls"] = [{"id": "call00001", "function": call} for call in calls]
    turns = [jinja2.Template(source).render(messages=[said]) for source in templates]
    turns = [turn.removeprefix("<|im_start|>assistant\n").removesuffix("<|im_end|>\n") for turn in turns]
    turns[1] = test_chat_reply.CALL
    turns[-1] = turns[-1].removeprefix("<|start|>assistant").removesuffix("<|call|>")
    properties = {"city": {"type": "string"}, "n": {"type": ["array", "string"]}, "b": {"type": "boolean"}}
    tools = [chats.function("get", properties, ["city"]), chats.function("ping")]
    letters = itertools.cycle(["g", "", "gr", "l", "i", "o", "gj", "n", "gs", "og"])
    for (index, turn), vocabulary in itertools.product(enumerate(turns), range(3)):
        yield [f"{vocabulary}{digits[index]}{next(letters)}", turn, tools]
    for text in spelled_in(str, "text.test_chat_reply"):
        for index, turn in enumerate(turns):
            if any(markup in text and markup in turn for markup in chats.MARKUP):
                yield [f"{len(text) % 3}{digits[index]}{next(letters)}", text, tools]
    yield ["05g", "⟦act get⟧⟦in n⟧[1]⟦/in⟧⟦in city⟧7⟦/in⟧⟦/act⟧", tools]
    yield ["20gr", f"<think>{test_chat_reply.SKETCH}{test_chat_reply.CALL}", tools]
    yield ["00c", "more</think>Yes.", tools, [chats.ASK, chats.say("assistant", "", **chats.thinking("So"))]]
    yield from (["100", "Hi", chats.TOOLS[::2], each["messages"]] for each in chats.CONVERSATIONS.values())


# ---- Models ----


def shrunk(config):
    if not isinstance(config, dict) or "longrope" in str(config):
        return config
    widths = ["hidden_size", "backbone_hidden_size", "n_embd", "dim", "intermediate_size", "hidden_dim"]
    return {key: 32 if key in widths else shrunk(value) for key, value in config.items()}


def write_small(name, parent, **settings):
    return tiny_models.write_folder(name, parent, **shrunk(tiny_models.CONFIGS[name]) | settings)


def replace_folder(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return source.rename(target)


def small_folders(folder):
    """Each architecture's and each drafter's, with the letters under which it runs."""
    replace_folder(write_small("llama", folder / "made", num_hidden_layers=7), folder / "llama")
    replace_folder(write_small("gemma4-e2b", folder / "made"), folder / "gemma")
    for index, name in enumerate(tiny_models.VARIANTS):
        yield "m" if name.startswith("qwen35") else "-q-"[index % 3], write_small(name, folder / "made")
    with mock.patch.dict(tiny_drafters.CONFIGS, shrunk(tiny_drafters.CONFIGS)):
        for name in tiny_drafters.CONFIGS:
            yield "g" if name == "assistant" else "lz", tiny_drafters.write_drafter(name, folder / "made")


def described(path):
    """A GGUF file, as fuzz_write_gguf takes it. The gguf package would need a second for each."""
    data, at = path.read_bytes(), 8

    def take(form):
        nonlocal at
        values = struct.unpack_from(f"<{form}", data, at)
        at += struct.calcsize(f"<{form}")
        return values

    def value(kind):
        if kind == 9:
            kind, count = take("IQ")
            values = [value(kind) for _ in range(count)]
            return values if kind in (5, 6, 8) else {"type": kind, "values": values}
        return take(f"{take('Q')[0]}s")[0].decode() if kind == 8 else take("BbHhIif?--Qqd"[kind])[0]

    n_tensors, n_keys = take("QQ")
    keys, tensors = {value(8): value(*take("I")) for _ in range(n_keys)}, {}
    for _ in range(n_tensors):
        name, (*shape, kind, _) = value(8), take(f"{take('I')[0]}QIQ")
        tensors[name] = [kind, *shape]
    return {"keys": keys, "tensors": tensors}


def gguf(folder):
    mixes = itertools.cycle(["F32", "F16", "Q8_0", "BF16", "Q4_0"])
    for letters, source in small_folders(folder):
        cria("convert", source, folder / "made.gguf", "--quant", next(mixes), "-t", 1)
        yield [letters, described(folder / "made.gguf")]

    def fill(writer):
        writer.add_array("strings", ["a", "é"])
        writer.add_float64("real", 0.5)
        writer.add_uint32("general.alignment", 32)

    tensors = {"a": np.ones((2, 3), "f4"), "b": np.ones(4, "f2")}
    yield ["-", files.write_gguf(folder / "made.gguf", tensors, fill).read_bytes()]
    files.write_gguf(folder / "split.gguf", tensors, split_max_tensors=1)
    yield ["-", *(path.read_bytes() for path in sorted(folder.glob("split-*.gguf")))]


def header_of(source):
    data = (source / "model.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return {name: {"dtype": t["dtype"], "shape": t["shape"]} for name, t in header.items() if "dtype" in t}


def quantised(folder):
    """Each format, dense and with experts in turn. The fuzzer's weights are one byte repeated, which is no order of
    columns and no shape, so those optional parts come only in a second seed."""
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}
    for format, name in zip(quantised_folders.FORMATS, itertools.cycle(["llama", "llama", "mixtral"]), strict=False):
        source, _ = quantised_folders.write_twins(name, folder / "made" / format, format, **sizes)
        config, header = json.loads((source / "config.json").read_text()), header_of(source)
        yield ["-", config, {key: tensor for key, tensor in header.items() if not key.endswith(("g_idx", "_shape"))}]
        if format.endswith("order"):
            yield ["z", config, header]


def safetensors(folder):
    yield from quantised(folder)
    for letters, source in small_folders(folder):
        header = header_of(source)
        config, *others = (source / name for name in ["config.json", "modules.json", "1_Pooling/config.json"])
        pooling = [json.loads(path.read_text()) for path in others if path.exists()]
        sampling = {"temperature": 0.7, "top_k": 5} if letters == "q" else ""
        yield [letters, json.loads(config.read_text()), header, sampling, *pooling]
        if source.name == "gpt2":
            yield ["-", config.read_text(), header, "", "", "", {"weight_map": dict.fromkeys(header, "shard")}]
            yield ["-", config.read_text(), save({"wte.weight": np.ones((2, 3), "f2"), "b": np.ones(1, "u1")})]
    (folder / "input" / "1_Pooling").mkdir(exist_ok=True)
    kit.save(small_tokenizer("bpe"), folder / "input")


def with_small_tower(variant):
    """A third as wide, and with 16 patches if their number is fixed."""
    tower = variant.config["vision_config"]
    sizes = {"hidden_size": 24, "mm_embed_dim": 24, "head_dim": 8, "num_hidden_layers": 1}
    config, processor = shrunk(variant.config), variant.processor_files
    if "mm_tokens_per_image" in config:
        sizes["image_size"], config["mm_tokens_per_image"] = 56, 4
        processor = {"preprocessor_config.json": tiny_towers.HALVES}
    config["vision_config"] = {key: sizes.get(key, value) for key, value in tower.items()}
    return dataclasses.replace(variant, config=config, processor_files=processor)


def tower(folder):
    tiny_towers.draw((70, 50)).save(folder / "plain.png")
    tiny_towers.draw((1, 90)).save(folder / "thin.png")
    names = ["gemma3", "gemma4-e2b", "gemma4-12b", "qwen25vl", "qwen3vl", "mistral3", "pixtral"]
    variants = {name: with_small_tower(tiny_towers.VARIANTS[name]) for name in names}
    markers = dict.fromkeys(token for variant in variants.values() for token in variant.tokens.values())
    kit.save(tiny_towers.make_tokenizer(list(markers)), folder / "input")
    shutil.rmtree(folder / "made", ignore_errors=True)
    with mock.patch.multiple(tiny_towers, D=24, D_TEXT=32), mock.patch.dict(tiny_towers.VARIANTS, variants):
        for name, variant in variants.items():
            source = tiny_towers.write_folder(name, folder / "made")
            processor = [
                variant.processor_files.get(f"{kind}_config.json", "") for kind in ("preprocessor", "processor")
            ]
            yield from ([letters, variant.config, header_of(source), *processor] for letters in ("fb", "fqt"))
            yield ["b", *map(described, convert_both(source, "Q8_0"))]
            if name not in ("gemma4-12b", "pixtral"):
                yield ["bt", described(ollamas_file(name, source))]


def adapter(folder):
    llama = replace_folder(write_small("llama3", folder / "made", num_hidden_layers=1), folder / "llama")
    replace_folder(write_small("qwen3moe", folder / "made", num_hidden_layers=1), folder / "experts")
    cria("convert", llama, folder / "llama.gguf", "--quant", "Q8_0", "-t", 1)
    config = {"peft_type": "LORA", "r": 6, "use_rslora": True, "rank_pattern": {"q.*": 6}, "alpha_pattern": {"proj": 2}}

    def header(shapes):
        return {name: {"dtype": "F32", "shape": list(shape)} for name, shape in shapes.items()}

    pairs = {name: t.shape for name, t in tiny_adapters.peft_tensors(tiny_adapters.pairs_for(llama)).items()}
    down = f"{tiny_adapters.PREFIX}model.layers.0.mlp.down_proj"
    whole = {"model.norm.weight": [32], "lm_head.base_layer.weight": [tiny_models.N_VOCAB, 32]}
    for letters in "-f":
        yield [letters, config, header(pairs | whole | {f"{down}.lora_magnitude_vector": [32]})]
        yield [letters, config, header(pairs | {f"{down}.lora_B.bias": [32]})]
    fused = {"layers.0.mlp.experts.lora_A.weight": [36, 32], "layers.0.mlp.experts.lora_B.weight": [32, 36]}
    yield ["e", config | {"target_parameters": ["down_proj"]}, header(fused)]
    keys = {
        "general.type": "adapter",
        "adapter.type": "lora",
        "general.architecture": "llama",
        "adapter.lora.alpha": 2.0,
    }
    tensors = {"token_embd.weight.lora_a": [1, 4, tiny_models.N_VOCAB], "token_embd.weight.lora_b": [0, 4, 32]}
    tensors |= {"blk.0.ffn_up.weight.lora_a": [8, 32, 3], "blk.0.ffn_up.weight.lora_b": [1, 3, 32]}
    yield ["f", {"keys": keys, "tensors": tensors | {"output_norm.weight": [0, 32]}}]
    stacked = {"blk.0.ffn_up_exps.weight.lora_a": [0, 32, 2, 1], "blk.0.ffn_up_exps.weight.lora_b": [0, 2, 32, 6]}
    yield ["e", {"keys": keys | {"general.architecture": "qwen3moe"}, "tensors": stacked}]


# ---- Tokenizers ----

PIECES = ["<unk>", "<s>", "</s>", *"▁Ġ the#Ã©é1.", "th", "he", "the", "▁the", "##e", "<0x0A>", "<0xC3>"]
MERGES = [("t", "h"), ("h", "e"), ("th", "e"), ("▁", "the")]
TEXT = "The the  <s>hé\n" + "".join(kit.SNIPPETS[10:34]) + " <a> 11."


def small_tokenizer(kind, **steps):
    vocab = {piece: index for index, piece in enumerate(PIECES)}
    model = {
        "bpe": lambda: models.BPE(vocab, MERGES),
        "fallback": lambda: models.BPE(vocab, MERGES, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        "unigram": lambda: models.Unigram([(piece, -1 / len(piece)) for piece in PIECES], 0, True),
        "wordpiece": lambda: models.WordPiece(vocab, unk_token="<unk>"),
    }
    tokenizer = Tokenizer(model[kind]())
    tokenizer.add_special_tokens(PIECES[:3])
    tokenizer.add_tokens([AddedToken("<a>", lstrip=True, rstrip=True, single_word=True)])
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    return tokenizer


def small_tokenizers():
    kinds = itertools.cycle(["bpe", "fallback", "unigram", "wordpiece"])
    ends = ("</s>", 2), ("<s>", 1)
    frames = [
        processors.TemplateProcessing("<s> $A", "<s> $A </s> $B:1", list(ends)),
        processors.BertProcessing(*ends),
        processors.Sequence([processors.ByteLevel(), processors.RobertaProcessing(*ends)]),
    ]
    prepend = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    for normalizer in [*test_tokenizer_ids.NORMALIZERS, prepend]:
        yield small_tokenizer(next(kinds), normalizer=normalizer)
    for splitter in [*test_tokenizer_ids.SPLITTERS, pre_tokenizers.BertPreTokenizer()]:
        yield small_tokenizer(next(kinds), pre_tokenizer=splitter)
    yield from (small_tokenizer(next(kinds), post_processor=frame) for frame in frames)
    yield small_tokenizer("bpe", pre_tokenizer=pre_tokenizers.ByteLevel(), decoder=decoders.ByteLevel())


def tokenizer(folder):
    named = [{"name": name, "template": "{{ messages[0].content }}"} for name in ["default", "tool_use"]]
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": True, "chat_template": named}
    config |= {"added_tokens_decoder": {str(len(PIECES) + 1): {"content": "<|im_end|>", "special": True}}}
    others = [{"pad_token": "<a>"}, {"eos_token_id": [2, 4], "suppress_tokens": [5]}, {"bos_token_id": 1}]
    others += [{"chat_template": "{{ bos_token }}"}, "{{ messages }}"]
    for index, reference in enumerate(small_tokenizers()):
        yield [TEXT, json.loads(reference.to_str()), *[config, *others][: index % 8 // 2 * 2]]
    precompiled = {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(kit.CHARSMAP).decode()}
    }
    for fields in [precompiled, *spelled_in(dict, "text.test_tokenizer_files")]:
        yield [TEXT, json.loads(small_tokenizer("bpe").to_str()) | fields]

    keys = {"tokens": PIECES, "token_type": [2, 3, 3] + [1] * (len(PIECES) - 5) + [6, 6], "eos_token_id": 2}
    keys |= {"merges": list(map(" ".join, MERGES)), "scores": [-1 / len(piece) for piece in PIECES]}
    variants = [{"model": "gpt2", "pre": name} for name in [*kit.PATTERNS, "deepseek-v3", "falcon", "default"]]
    variants += [{"model": name, "unknown_token_id": 0} for name in ["llama", "gemma4", "bert"]]
    variants += [
        {"model": "t5", "precompiled_charsmap": {"type": 0, "values": list(kit.CHARSMAP)}, "add_space_prefix": True}
    ]
    for variant in variants:
        stored = {f"tokenizer.ggml.{key}": value for key, value in (keys | variant).items()}
        yield [TEXT, {"keys": stored | {"tokenizer.chat_template": "chatml"}}]
    for index, reference in enumerate(itertools.islice(small_tokenizers(), 0, None, 5)):
        kit.ask(kit.save(reference, folder / "made"), {"save": str(folder / f"made{index}.gguf")})
        yield [TEXT, described(folder / f"made{index}.gguf")]


# ---- Requests ----

SAMPLING = "temperature dynatemp_range top_k top_p min_p typical_p top_n_sigma xtc_probability repeat_penalty"
SAMPLING += " frequency_penalty presence_penalty dry_multiplier dry_allowed_length mirostat min_keep"


def client_requests():
    """What the official clients send for the calls of test_server_clients."""
    ask, named = test_server_clients.ASK_WEATHER, {"type": "function", "name": "get_weather"}
    form = {"type": "json_schema", "schema": test_server_clients.WEATHER}
    chat = chats.CONVERSATIONS["calls"] | {"tools": test_server_clients.OPENAI_TOOLS, "reasoning_budget_tokens": 2}
    yield "/v1/chat/completions", chat | {"tool_choice": "required", "logprobs": True, "top_logprobs": 2}
    yield "/v1/chat/completions", chat | {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [named]}}
    yield "/v1/chat/completions", {"messages": ask, "response_format": form, "reasoning_budget_tokens": 0, "n": 2}
    items = [
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "So."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "1", "name": "get_weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "9°"},
    ]
    responses = {"instructions": "Be brief.", "input": ask + items, "reasoning_budget_tokens": 2}
    yield "/v1/responses", responses | {"tools": test_server_clients.RESPONSES_TOOLS, "tool_choice": named}
    yield "/v1/responses", responses | {"text": {"format": form}, "reasoning": {"effort": "low"}}
    recursive = 'start: "(" start ")" | N~1..2 /a./s\n%import common.INT -> N\n%ignore " "'
    for grammar in [test_server_responses.PATCH, recursive]:
        tools = [test_server_responses.notebook(test_server_responses.custom(grammar))]
        yield "/v1/responses", {"input": "Hi", "tools": tools, "tool_choice": {"type": "custom", "name": "edit"}}
    blocks = [{"type": "thinking", "thinking": "So."}, {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "9°"}]}
    messages = {"system": "Be brief.", "messages": [*ask, chats.say("assistant", blocks), chats.say("user", [result])]}
    messages |= {"thinking": {"type": "enabled", "budget_tokens": 2}, "stop_sequences": ["x"]}
    yield "/v1/messages", messages | {"tools": test_server_clients.ANTHROPIC_TOOLS, "tool_choice": {"type": "any"}}
    yield "/v1/messages", messages | {"output_config": {"format": form}}
    yield "/v1/completions", {"prompt": ["ab", [3, 4]], "echo": True, "logprobs": 2, "stop": ["a"]}
    yield "/completion", {"prompt": "abab", "adaptive_target": 0.5} | dict.fromkeys(SAMPLING.split(), 1)
    lazy = {"grammar": 'root ::= "a"+', "grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": "aa"}]}
    yield "/completion", {"prompt": "a", "n_probs": 2, "dry_sequence_breakers": ["a"]} | lazy
    yield "/infill", {"input_prefix": "P", "input_suffix": [5], "input_extra": [{"filename": "f", "text": "E"}]}
    yield "/v1/embeddings", {"input": ["a", [3]], "encoding_format": "base64", "dimensions": 8}
    yield "/embedding", {"content": "a", "embd_normalize": 1}
    yield "/rerank", {"query": "a", "documents": ["b", "c"], "top_n": 1, "return_documents": True}
    yield "/rerank", {"query": "a", "texts": ["b"], "return_text": True}


def ollama_requests():
    calls = [{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}]
    earlier = [{"role": "assistant", "thinking": "So.", "tool_calls": calls}, {"role": "tool", "tool_name": "weather"}]
    chat, generate = test_server_ollama.CHAT, test_server_ollama.GENERATE
    yield "/api/chat", chat | {"messages": [chats.ASK, *earlier], "tools": test_server_ollama.TOOLS, "think": False}
    yield "/api/chat", chat | {"format": "json", "think": "low", "keep_alive": "1h30m", "logprobs": True}
    yield "/api/generate", generate | {"system": "Hm", "context": [3, 4], "format": {"type": "array"}, "stream": False}
    yield from (("/api/generate", generate | more) for more in ({"suffix": "b"}, {"raw": True}, {"images": ["AAAA"]}))
    yield "/api/generate", {"keep_alive": 0}
    yield "/api/embed", {"input": ["a", "b"], "dimensions": 4, "truncate": False, "options": {"num_ctx": 9999}}
    yield "/api/embeddings", {"prompt": "a"}
    yield from ((f"/api/{route}", {"name": "hf.co/a/b"}) for route in ("show", "pull", "create", "copy"))


def request(folder):
    generator = write_small("llama", folder / "made", num_hidden_layers=1, max_position_embeddings=4096)
    with_infill = tiny_models.make_tokenizer()
    with_infill.add_special_tokens([f"<|{name}|>" for name in ["fim_prefix", "fim_suffix", "fim_middle", "file_sep"]])
    kit.save(with_infill, generator, chat_template={"chat_template": THINKING_TEMPLATE})
    replace_folder(generator, folder / "generator")
    for name, role in [("bert", "embedder"), ("bert-reranker", "reranker")]:
        replace_folder(write_small(name, folder / "made", num_hidden_layers=1), folder / role)

    stream = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
    for path, body in client_requests():
        yield from ([path, body], [path, body | stream])
    impossible = {"grammar": 'root ::= "a"', "ignore_eos": True, "reasoning_budget_tokens": 0} | stream
    yield from (["/v1/messages", impossible | {"messages": [chats.ASK]}], ["/responses", impossible | {"input": "a"}])
    chat_paths = ["/chat/completions", "/v1/messages", "/apply-template", "/v1/messages/count_tokens"]
    routes = {
        "messages": itertools.cycle(chat_paths),
        "input": itertools.cycle(["/responses", "/responses/input_tokens", "/v1/embeddings"]),
        "input_prefix": itertools.cycle(["/infill"]),
        "prompt": itertools.cycle(["/completion", "/v1/completions"]),
        "content": itertools.cycle(["/tokenize", "/embedding"]),
    }
    for body in spelled_in(dict, "server.test_server", "server.test_server_faults"):
        paths = next((paths for field, paths in routes.items() if field in body), None)
        yield [next(paths), body] if paths else ["/completion", {"prompt": "a"} | body]
    yield from ([path, body] for path, body in ollama_requests())
    yield ["/detokenize", {"tokens": [3, 200, 299]}]


def catalog(folder):
    def manifest(*kinds):
        return {
            "layers": [{"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{0:064}"} for k in kinds]
        }

    names = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf", "mmproj-F16.gguf", "mtp-m.gguf", "config.json"]
    tree = {"format_version": 1, "files": {name: {"size": 9} for name in names}}
    yield ["b:q8", manifest("model", "params", "system"), {"stop": ["a"], "top_k": 1}, tree, *names[:2]]
    yield ["tag", manifest("model", "messages", "adapter", "projector"), [chats.ASK], tree, "m.Q4_0.gguf", names[2]]
    yield ["a/b", manifest("tensor"), {"weight_map": {"a": "x"}}, "", "model.safetensors.index.json", "x"]


def picture(folder):
    (folder / "a b.png").write_bytes(file := pictures.saved(pictures.noise(2, 2)))
    urls = [pictures.data_url(file), pictures.in_base64(file), "file://a%20b.png", "file:seeds/../a b.png", "blob:a"]
    return ([file, urls[index % len(urls)]] for index, file in enumerate(pictures.every_kind().values()))


def preset(folder):
    yield ["version = 1\n; all\n[*]\nc = 8192\njinja = true\n\n[a/b:Q8_0]\nLLAMA_ARG_THREADS = 2 # two\n[c]\n"]
    yield ["\ufeff[a]\r\nmodel = a.gguf\r\nload-on-startup = on\r\nno-cache-prompt = false\r\nport = 1\r\n[a]"]


def disk(folder):
    held = bytes(range(200))
    yield [held]
    yield from ([held, bytes(at) + b"\1"] for at in (0, 4, 8, 40, 48, 64, 263))
    yield from ([held, b"", added, cut] for added, cut in ((b"x", b""), (b"", b"x"), (b"", bytes(230))))
    yield [held, b"", b"", b"", bytes(8) + b"\xff" * 8]


# ---- The working folder ----

# For each fuzzer: its seeds, its longest input, and the sources whose strings it may insert.
FUZZERS = {
    "gguf": (gguf, 32768, ["src/model/*.c", "src/model/[ad]*/*.c", "src/format/gguf_read.c"]),
    "safetensors": (safetensors, 32768, ["src/model/**/*.c", "src/format/safetensors.c"]),
    "adapter": (adapter, 8192, ["src/model/adapters/*.c"]),
    "tower": (tower, 32768, ["src/model/tower*.c", "src/model/towers/*.c", "src/model/ollama/tower.c"]),
    "tokenizer": (tokenizer, 4096, ["src/text/tokenizer/*.c"]),
    "template": (template, 4096, ["src/text/template/*.c"]),
    "disk": (disk, 1024, ["src/cache/disk/file.c"]),
    "gbnf": (gbnf, 1024, ["src/text/grammar/gbnf.c"]),
    "schema": (schema, 2048, ["src/text/grammar/schema/*.c", "src/text/grammar/regex.c"]),
    "catalog": (catalog, 2048, ["src/hub/*.c"]),
    "picture": (picture, 8192, ["src/picture/decode.c"]),
    "preset": (preset, 1024, ["app/cli/commands/serve/*.c"]),
    "reply": (reply, 2048, ["src/text/chat/*.[ch]", "src/text/grammar/schema/conjunction.c"]),
    "request": (request, 2048, ["app/server/*fields.c", "app/server/dialects/*.c", "src/text/chat/messages.c"]),
}
EDGES = [0, 1, -1, 2, 0.5, -0.0, 65536, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1, 2**32, 2**53, 2**63 - 1, -(2**63)]
EDGES += [2.0**64, 1e-30, 3e38, 1e308, -1e308, 5e-324, None, True, False, [], {}, "", "\0", "é🦙", [0], [[]], [""]]


def as_bytes(part):
    text = part if isinstance(part, str | bytes) else json.dumps(part, ensure_ascii=False, separators=(",", ":"))
    return text if isinstance(text, bytes) else text.encode(errors="surrogatepass")


def write_words(folder, patterns):
    """The same words for libFuzzer's mutations and for those of tests/fuzz/mutate.c."""
    source = "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    strings = sorted(set(re.findall(r'(?<!#include )"([^\s"\\%]{2,60})"', source)))
    (folder / "words.json").write_text(json.dumps({"strings": strings, "edges": EDGES}))
    escaped = ("".join(f"\\x{byte:02x}" for byte in as_bytes(word)) for word in strings + EDGES + chats.MARKUP if word)
    (folder / "words.txt").write_text("".join(f'"{word}"\n' for word in escaped))


def prepare(name, folder):
    """Fills the working folder, and returns the fuzzer's arguments."""
    make_seeds, max_len, sources = FUZZERS[name]
    for subfolder in ["seeds", "corpus", "input"]:
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    for index, parts in enumerate(make_seeds(folder)):
        (folder / "seeds" / f"{index:03}").write_bytes(b"\n--8<--\n".join(map(as_bytes, parts)))
    write_words(folder, sources)
    return ["-dict=words.txt", f"-max_len={max_len}", "-malloc_limit_mb=256", "-close_fd_mask=2", "corpus", "seeds"]
