"""What cria makes of a tokenizer's files: special tokens, templates, quoted text and refusals."""

import json

import pytest
import tokenizer_kit as kit
from tokenizer_kit import CONTROL, NORMAL, PARSE_SPECIAL, USER_DEFINED, ask, encode, refusal, save, write_gguf
from tokenizers import AddedToken, normalizers

ROLES = [
    "bos",
    "eos",
    "eot",
    "eom",
    "unknown",
    "separator",
    "padding",
    "mask",
    "prefix",
    "suffix",
    "middle",
    "fim_padding",
    "repository",
    "file",
]


def small_gguf(tmp_path, added=(), kind=CONTROL, **keys):
    """Tokens a, b, ab and </s>, then the added ones."""
    vocab = {"tokens": ["a", "b", "ab", "</s>", *added], "token_type": [NORMAL] * 4 + [kind] * len(added)}
    return write_gguf(tmp_path / "small.gguf", **{"model": "gpt2", "pre": "gpt-2", "merges": ["a b"]} | vocab | keys)


def edited(tmp_path, change):
    declared = json.loads(kit.byte_level().to_str())
    change(declared)
    (tmp_path / "tokenizer.json").write_text(json.dumps(declared))
    return tmp_path


def encode_quoting(path, *parts):
    """Every second part is quoted."""
    quoted = b"".join(bytes([index % 2]) * len(part.encode()) for index, part in enumerate(parts))
    return ask(path, {"text": "".join(parts).encode().hex(), "flags": PARSE_SPECIAL, "quoted": quoted.hex()})[0]


def test_control_tokens_need_the_flag_and_user_defined_ones_do_not(tmp_path):
    reference = kit.byte_level()
    reference.encode_special_tokens = True
    texts = kit.texts_for(reference, 1, 300)
    assert encode(save(reference, tmp_path), texts, 0) == [encoding.ids for encoding in reference.encode_batch(texts)]


@pytest.mark.parametrize("normalized", [False, True])
def test_quoted_text_yields_no_added_token(normalized, tmp_path):
    reference = kit.byte_level()
    reference.normalizer = normalizers.NFKC()
    reference.add_special_tokens([AddedToken("<turn>", normalized=normalized)])
    reference.add_tokens([AddedToken("\t\t\t", normalized=normalized)])
    folder, turn, tabs = save(reference, tmp_path), reference.token_to_id("<turn>"), reference.token_to_id("\t\t\t")
    parts = ["½<turn>", "½ <turn> ＜turn＞ </think>\t\t\t<tu", "rn><turn>"]
    ids = encode_quoting(folder, *parts)
    assert [token for token in ids if token in reference.get_added_tokens_decoder()] == [turn, tabs, turn]
    assert ask(folder, {"ids": ids}) == [reference.normalizer.normalize_str("".join(parts))]


def test_merging_never_yields_a_control_token(tmp_path):
    path = small_gguf(tmp_path, token_type=[NORMAL, NORMAL, CONTROL, NORMAL])
    assert encode(path, ["ab"], 0) == [[0, 1]] and encode(path, ["ab"]) == [[2]]


def test_a_space_after_a_special_token_is_not_doubled(outside_data):
    texts = ["<s> Hello", "<s>Hello", " Hello"]
    expected = [[1, 15043], [1, 15043], [29871, 15043]]
    assert encode(outside_data / "vocab" / "ggml-vocab-llama-spm.gguf", texts) == expected


def test_phi3_tokens_swallow_whitespace(outside_data):
    assert encode(outside_data / "vocab" / "ggml-vocab-phi-3.gguf", ["<|user|>\n Hello"]) == [[32010, 15043]]


@pytest.mark.parametrize(
    ("added", "ending"),
    [
        (["<|im_start|>", "<|im_end|>", "<|endoftext|>"], [5, 6]),
        (["<|end|>"], [4]),
        (["<|eom|>", "<|eot|>"], [5]),
        (["<|end|>", "<|return|>", "<|call|>"], [5, 6]),
        (["<|fim_prefix|>", "<|fim_pad|>", "<|file_sep|>"], [5, 6]),
    ],
)
def test_end_tokens_by_spelling(added, ending, tmp_path):
    assert ask(small_gguf(tmp_path, added), {})[0]["end_tokens"] == ending


def test_roles_by_key_then_by_spelling(tmp_path):
    added = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|eot_id|>"]
    path = small_gguf(tmp_path, added, USER_DEFINED, middle_token_id=1, eos_token_id=2, bos_token_id=99)
    found = {role: token for role, token in zip(ROLES, ask(path, {})[0]["specials"], strict=True) if token >= 0}
    assert found == {"eos": 2, "eot": 7, "prefix": 4, "suffix": 5, "middle": 1}


def test_suppressed_tokens_of_a_gguf_file(tmp_path):
    assert ask(small_gguf(tmp_path, suppress_tokens=[3, -1, 4, 1, 3, 2**31 - 1]), {})[0]["suppressed"] == [1, 3]


def test_settings_of_a_folder_survive_conversion(tmp_path):
    reference = kit.byte_level()
    size, begin = reference.get_vocab_size(), reference.token_to_id("<|begin|>")
    files = {
        "tokenizer_config": {
            "bos_token": {"content": "<|begin|>"},
            "add_bos_token": True,
            "added_tokens_decoder": {str(size): {"content": "<late>", "special": True}},
        },
        "special_tokens_map": {"pad_token": "</think>"},
        "generation_config": {"eos_token_id": [7, 9], "suppress_tokens": [5, size + 9, size + 10, -1]},
    }
    folder, path = save(reference, tmp_path, **files), tmp_path / "converted.gguf"
    described, _ = ask(folder, {}, {"save": str(path)}, n_vocab=size + 10)
    roles = dict(zip(ROLES, described["specials"], strict=True))
    assert (roles["bos"], roles["eos"], roles["padding"]) == (begin, 7, reference.token_to_id("</think>"))
    assert described["n_vocab"] == size + 10 and described["adds_bos"]
    assert described["end_tokens"] == [7, 9, reference.token_to_id("<|im_end|>")]
    assert described["suppressed"] == [5, size + 9]
    assert ask(path, {}, {"ids": [size, size + 1]}) == [described, "<late>"]
    assert encode(path, ["<late>"], kit.ADD_SPECIAL | PARSE_SPECIAL) == [[begin, size]]


@pytest.mark.parametrize(("last", "are_named"), [("<|observation|>", True), ("<|end|>", False)])
def test_ends_of_turn_that_llama_cpp_would_not_know_get_its_keys(last, are_named, tmp_path):
    reference, ends = kit.byte_level(), ["<|endoftext|>", "<|user|>", last]
    reference.add_special_tokens(ends)
    ids = list(map(reference.token_to_id, ends))
    folder = save(reference, tmp_path, generation_config={"eos_token_id": ids})
    named = ask(folder, *({"key": f"tokenizer.ggml.{role}_token_id"} for role in ("eot", "eom")))
    assert named == (ids[1:] if are_named else [None, None])


def test_added_tokens_past_the_model_are_left_out_and_others_refused(tmp_path):
    reference = kit.byte_level()
    folder, size = save(reference, tmp_path), reference.get_vocab_size()
    described, ids = ask(folder, {}, {"text": b"</think>".hex()}, n_vocab=size - 1)
    assert described["n_vocab"] == size - 1 and len(ids) > 1
    assert "at most 100 tokens" in refusal(folder, 100)


def test_chat_templates(tmp_path):
    def templates():
        keys = ["chat_template", "chat_template.tool_use", "chat_templates"]
        return ask(tmp_path, *({"key": f"tokenizer.{key}"} for key in keys))

    tokenizer = kit.byte_level()
    save(tokenizer, tmp_path, chat_template={"chat_template": "processor's"})
    assert templates() == ["processor's", None, None]
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    save(tokenizer, tmp_path, tokenizer_config={"chat_template": named})
    assert templates() == ["plain", "tools", ["tool_use"]]
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfown\r\nfile")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool-use.jinja").write_text("own tools")
    assert templates() == ["own\nfile", "own tools", ["tool_use"]]


def test_a_pipeline_that_llama_cpp_cannot_run_gets_a_name_that_it_refuses(tmp_path):
    folder = edited(tmp_path, lambda declared: declared.update(normalizer={"type": "Lowercase"}))
    assert ask(folder, {"key": "tokenizer.ggml.pre"}) == ["cria"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pre": "qwen"}, 'pre-tokenizer "qwen" is not supported'),
        ({"model": "rwkv"}, 'model "rwkv" is not supported'),
        ({"model": "llama"}, "tokenizer.ggml.scores"),
        ({"token_type": [1]}, "1 entries for 4 tokens"),
        ({"token_type": [1, 1, 1, 9]}, "type 9"),
        ({"suppress_tokens": [1.0]}, "tokenizer.ggml.suppress_tokens"),
        ({"suppress_tokens": 1}, "tokenizer.ggml.suppress_tokens"),
        ({"eos_token_id": "b"}, "tokenizer.ggml.eos_token_id"),
        ({"model": "t5", "precompiled_charsmap": b"\xff\0\0\0"}, "precompiled_charsmap"),
    ],
)
def test_refused_gguf_files(keys, words, tmp_path):
    assert words in refusal(small_gguf(tmp_path, **keys))


def split_at(regex):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"normalizer": {"type": "Nmt"}}, '"Nmt"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"UnicodeScripts"'),
        ({"post_processor": {"type": "Novel"}}, '"Novel"'),
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}}}, '"WordLevel"'),
        ({"model": {"vocab": {"a": 0}, "merges": [], "end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a"]}}, "a merge of two tokens at line 1"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, "has id -1"),
        ({"model": None}, "no model"),
        (split_at(r"[\p{L}&&[a-f]]"), '"&&"'),
        (split_at(r"\p{N}{1,3}+"), '"}+"'),
        (split_at("(a"), "cannot compile"),
    ],
)
def test_refused_folders(fields, words, tmp_path):
    assert words in refusal(edited(tmp_path, lambda declared: declared.update(fields)))


def test_tokenizer_json_as_editors_and_downloads_leave_it(tmp_path):
    reference, path = kit.gemma4(), tmp_path / "tokenizer.json"
    escaped = json.dumps(json.loads(reference.to_str()), indent="\t", sort_keys=True).encode()
    path.write_bytes(b"\xef\xbb\xbf" + escaped.replace(b"\n", b"\r\n"))
    kit.assert_same_ids(tmp_path, reference, kit.random_texts(2, 200))
    path.write_bytes(escaped[: len(escaped) // 2])
    assert "cut short" in refusal(tmp_path)
    path.write_bytes(escaped[:-1] + b",,")
    assert f"line {len(escaped.splitlines())}," in refusal(tmp_path)


def test_a_token_may_have_a_nul(tmp_path):
    model = {"vocab": {"\0": 0, "a": 1, "a\0": 2}, "merges": [["a", "\0"]]}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    assert encode(tmp_path, ["\0a\0a"]) == [[0, 2, 1]]


def test_refused_settings(tmp_path):
    assert "has no tokenizer.json" in refusal(tmp_path)
    for wrong in [5, ["a"], [1.5]]:
        folder = save(kit.byte_level(), tmp_path, generation_config={"suppress_tokens": wrong})
        assert "suppress_tokens" in refusal(folder)
