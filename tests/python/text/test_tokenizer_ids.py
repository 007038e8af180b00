"""The ids that cria gives, against the `tokenizers` package, SentencePiece and llama.cpp."""

import functools
import io
import json
import random
import re

import pytest
import tokenizer_kit as kit
from harness import SMOL, cria, download, run
from llama_cpp_peer import build_program
from tokenizer_kit import ask, assert_same_ids, encode, random_texts, save, texts_for
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors

BERT, XLM, T5 = "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
GPT2 = "openai-community/gpt2"
PUBLISHED = [SMOL, GPT2, BERT, T5, pytest.param(XLM, marks=pytest.mark.full)]
FAMILIES = {name: functools.partial(kit.byte_level, name) for name in kit.PATTERNS}
FAMILIES |= {"gemma4": kit.gemma4, "llama2": kit.llama2, "mistral": kit.mistral}


@functools.cache
def published(repository):
    folder = download(repository, ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"])
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    return folder, reference


def converted(folder, tmp_path):
    ask(folder, {"save": str(tmp_path / "converted.gguf")})
    return tmp_path / "converted.gguf"


@pytest.mark.parametrize("repository", PUBLISHED)
def test_published_tokenizers_as_folder_and_converted(repository, tmp_path):
    folder, reference = published(repository)
    assert_same_ids(folder, reference, [*texts_for(reference, 1, 1500), kit.ENGLISH])
    assert_same_ids(converted(folder, tmp_path), reference, texts_for(reference, 2, 500))


@pytest.mark.full
@pytest.mark.parametrize("repository", [SMOL, BERT, XLM])
def test_every_character_and_much_text(repository):
    folder, reference = published(repository)
    characters = [character for category in kit.assigned_characters().values() for character in category]
    texts = ["".join(f"a{c}b {c}" for c in characters[at : at + 8]) for at in range(0, len(characters), 8)]
    assert_same_ids(folder, reference, texts + texts_for(reference, 3, 30000))


@pytest.mark.full
@pytest.mark.parametrize(
    ("repository", "name"),
    [
        ("ibm-granite/granite-4.0-350m", "dbrx"),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "gpt-2"),  # llama.cpp's converter says refact, which cuts digits.
        ("HuggingFaceTB/SmolLM3-3B", "smaug-bpe"),
    ],
)
def test_published_tokenizers_from_a_folder_and_by_name(repository, name, tmp_path):
    folder, reference = published(repository)
    every_token = reference.decode_batch([[token] for token in range(reference.get_vocab_size())])
    texts = texts_for(reference, 15, 1000) + ["\n".join(every_token[at::64]) for at in range(64)]
    assert_same_ids(folder, reference, texts)
    assert ask(folder, {"key": "tokenizer.ggml.pre"}) != ["cria"]
    keys = kit.standard_keys(reference) | {"model": "gpt2", "pre": name}
    assert_same_ids(kit.write_gguf(tmp_path / "vocab.gguf", **keys), reference, texts)


@pytest.mark.parametrize("family", FAMILIES)
def test_families_as_folder_and_converted(family, tmp_path):
    reference = FAMILIES[family]()
    folder = save(reference, tmp_path)
    assert_same_ids(folder, reference, texts_for(reference, 4, 1000))
    assert_same_ids(converted(folder, tmp_path), reference, texts_for(reference, 5, 300))
    if family in kit.PATTERNS:
        assert ask(folder, {"key": "tokenizer.ggml.pre"}) == [family]


@pytest.mark.parametrize("family", [*kit.PATTERNS, "gemma4"])
def test_families_from_standard_gguf_keys(family, tmp_path):
    reference = FAMILIES[family]()
    model, bos = ("gemma4", "<bos>") if family == "gemma4" else ("gpt2", "<|begin|>")
    keys = kit.standard_keys(reference) | {"model": model, "pre": family, "bos_token_id": reference.token_to_id(bos)}
    assert_same_ids(kit.write_gguf(tmp_path / "vocab.gguf", **keys), reference, texts_for(reference, 6, 1000))


@pytest.mark.parametrize("name", kit.NEWER)
def test_newer_families_from_a_folder_and_by_name(name, tmp_path):
    reference, model_type = kit.newer(name), kit.NEWER[name][0]
    extras = [
        "1234567",
        "12345678 ",
        "1234567a",
        "1234_",
        "١٢٣٤٥",
        "日本語、の。々",
        "〆",
        "\r\n\r\n",
        "\n \r",
        "。The",
    ]
    texts = random_texts(13, 400, extras) + [unit * 9001 for unit in ("a", "A", "\n", "7")]
    folder = save(reference, tmp_path, config={"model_type": model_type})
    assert_same_ids(folder, reference, texts)
    assert ask(folder, {"key": "tokenizer.ggml.pre"}) == [name if model_type else "cria"]
    keys = kit.standard_keys(reference) | {"model": "gpt2", "pre": name, "add_bos_token": False}
    assert_same_ids(kit.write_gguf(tmp_path / "vocab.gguf", **keys), reference, texts)


@pytest.mark.parametrize("name", ["granite-embed-multi-311m", "mmbert"])
def test_merges_of_characters_under_a_name(name, tmp_path):
    reference = kit.gemma4()
    if name == "mmbert":
        reference.pre_tokenizer = pre_tokenizers.Metaspace()
    keys = kit.standard_keys(reference) | {"model": "gpt2", "pre": name, "add_bos_token": True, "bos_token_id": 1}
    assert_same_ids(kit.write_gguf(tmp_path / "vocab.gguf", **keys), reference, texts_for(reference, 14, 300))


@pytest.mark.parametrize("name", ["tiny_aya", "superbpe", "deepseek-llm"])
def test_a_run_is_not_scanned_from_each_of_its_characters(name, tmp_path):
    """That would take minutes."""
    path = kit.write_gguf(tmp_path / "vocab.gguf", model="gpt2", pre=name, **kit.standard_keys(kit.byte_level()))
    cria("tokenize", "-m", path, stdin=b"7" * 500_000 + b" " * 500_000 + b"7" * 500_000 + b"a", timeout=30)


@pytest.mark.parametrize(("repository", "model"), [(BERT, "bert"), (T5, "t5")])
def test_encoders_from_standard_gguf_keys(repository, model, tmp_path):
    folder, reference = published(repository)
    names = ["tokens", "token_type", "precompiled_charsmap", "add_space_prefix", "remove_extra_whitespaces"]
    values = ask(folder, *({"key": f"tokenizer.ggml.{name}"} for name in names))
    keys = {name: value for name, value in zip(names, values, strict=True) if value is not None}
    if model == "t5":
        keys["precompiled_charsmap"] = bytes(keys["precompiled_charsmap"])
        keys["scores"] = [float(score) for _, score in json.loads(reference.to_str())["model"]["vocab"]]
    path = kit.write_gguf(tmp_path / "vocab.gguf", model=model, **keys)
    assert_same_ids(path, reference, texts_for(reference, 7, 500))


@pytest.mark.parametrize("name", ["deepseek-v3", "seed-coder", "bloom", "viking", "default", ""])
def test_presets_without_a_reference_lose_no_text(name, tmp_path):
    keys = kit.standard_keys(kit.byte_level()) | ({"pre": name} if name else {})
    path, texts = kit.write_gguf(tmp_path / "vocab.gguf", model="gpt2", **keys), random_texts(12, 100)
    assert ask(path, *({"ids": ids} for ids in encode(path, texts))) == texts


def test_the_program_tokenizes_its_input(smol):
    text = "Größe <|im_end|> 12\r\n"
    assert json.loads(cria("tokenize", "-m", smol, stdin=text.encode()).stdout) == published(SMOL)[1].encode(text).ids


def recorded_cases(path):
    texts = path.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    return texts, [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]


@pytest.mark.parametrize("name", ["bert-bge", "gpt-2", "llama-spm", "phi-3"])
def test_recorded_ids(name, outside_data):
    path = outside_data / "vocab" / f"ggml-vocab-{name}.gguf"
    texts, expected = recorded_cases(path)
    assert len(texts) > 40 and encode(path, texts, 0) == expected


@pytest.mark.full
@pytest.mark.parametrize("name", ["deepseek-coder", "deepseek-llm", "falcon", "mpt", "refact", "starcoder"])
def test_more_recorded_ids(name, llama_cpp):
    path = llama_cpp / "models" / f"ggml-vocab-{name}.gguf"
    texts, expected = recorded_cases(path)
    assert len(texts) > 40 and encode(path, texts, 0) == expected


NORMALIZERS = [
    normalizers.NFC(),
    normalizers.NFD(),
    normalizers.NFKC(),
    normalizers.NFKD(),
    normalizers.Lowercase(),
    normalizers.StripAccents(),
    normalizers.Strip(),
    normalizers.Strip(left=False),
    normalizers.Replace(Regex(r"\s{2,}|[[a-c]\d]"), "_"),
    normalizers.BertNormalizer(lowercase=False),
    normalizers.BertNormalizer(clean_text=False, strip_accents=False),
]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SPLITTERS = [
    *(pre_tokenizers.Split(Regex(r"[aeiou]|\s"), how, invert) for how in BEHAVIORS for invert in (False, True)),
    pre_tokenizers.Split(Regex(r"(?=t)|e*"), "isolated"),
    pre_tokenizers.Split(Regex(r" ?[^(\s|[.,!?…])]+"), "isolated"),
    pre_tokenizers.Split(Regex(r"[\p{L}\s&&[^a-f\p{Han}]]+|\p{Hiragana}"), "isolated"),
    pre_tokenizers.Split(Regex(r"\s+$"), "isolated"),
    pre_tokenizers.Split(".", "merged_with_next"),
    pre_tokenizers.Punctuation("contiguous"),
    pre_tokenizers.Digits(individual_digits=False),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.CharDelimiterSplit("e"),
    *(pre_tokenizers.Metaspace(prepend_scheme=scheme) for scheme in ("always", "first", "never")),
]


@pytest.mark.parametrize("index", range(len(NORMALIZERS)))
def test_each_normalizer(index, tmp_path):
    reference = kit.byte_level()
    reference.normalizer = NORMALIZERS[index]
    assert_same_ids(save(reference, tmp_path), reference, texts_for(reference, index, 400))


@pytest.mark.full
@pytest.mark.parametrize("index", range(6))
def test_each_normalizer_on_every_character(index, tmp_path):
    reference = kit.byte_level()
    reference.normalizer = NORMALIZERS[index]
    characters = [character for category in kit.assigned_characters().values() for character in category]
    decomposed = normalizers.NFD().normalize_str
    cases = [f"a{character}\u0323{decomposed(character)}" for character in characters]
    texts = ["".join(cases[at : at + 16]) for at in range(0, len(cases), 16)]
    assert_same_ids(save(reference, tmp_path), reference, texts)


@pytest.mark.parametrize("index", range(len(SPLITTERS)))
def test_each_pre_tokenizer(index, tmp_path):
    reference = kit.byte_level()
    spell = pre_tokenizers.ByteLevel(add_prefix_space=index % 2 == 1, use_regex=False)
    reference.pre_tokenizer = pre_tokenizers.Sequence([SPLITTERS[index], spell])
    reference.normalizer = None
    assert_same_ids(save(reference, tmp_path), reference, texts_for(reference, index, 200))


@pytest.mark.parametrize("seed", range(6))
def test_flags_of_added_tokens(seed, tmp_path):
    rng = random.Random(seed)
    reference = [kit.byte_level, kit.llama2, kit.mistral][seed % 3]()
    for text in ["<a>", "<a>b", "a>b>", "zork", "[é]", "q q"]:
        flags = {name: rng.random() < 0.4 for name in ["lstrip", "rstrip", "single_word", "normalized"]}
        (reference.add_special_tokens if rng.random() < 0.5 else reference.add_tokens)([AddedToken(text, **flags)])
    extras = ["<a>", "<a>b>", " <a> ", "a>b>", "zork", " zork ", "[e\u0301]", "[é]", "q q q"]
    assert_same_ids(save(reference, tmp_path), reference, random_texts(seed, 600, extras))


@pytest.mark.parametrize("fuses", [False, True])
def test_bpe_without_byte_fallback(fuses, tmp_path):
    reference = kit.llama2()
    reference.model.byte_fallback, reference.model.fuse_unk = False, fuses
    assert_same_ids(save(reference, tmp_path), reference, random_texts(8, 300))


@pytest.mark.parametrize("processor", [None, processors.BertProcessing, processors.RobertaProcessing])
def test_pairs(processor, tmp_path):
    reference = Tokenizer.from_str(published(BERT)[1].to_str())
    if processor:
        reference.post_processor = processor(("[SEP]", 102), ("[CLS]", 101))
    expected = reference.encode("Which one?", "This one.")
    answer = ask(save(reference, tmp_path), {"text": b"Which one?".hex(), "second": b"This one.".hex()})
    assert answer == [[expected.ids, expected.ids.index(reference.token_to_id("this"))]]


@pytest.mark.parametrize("family", ["gpt-4o", "llama-bpe", "gemma4", "llama2"])
def test_decoding_gives_the_text_back(family, tmp_path):
    reference = FAMILIES[family]()
    folder = save(reference, tmp_path)
    texts = [text.replace("▁", "") for text in texts_for(reference, 9, 300)]
    assert ask(folder, *({"ids": ids} for ids in encode(folder, texts))) == texts


@pytest.mark.parametrize("family", ["gpt-4o", "gemma4", "llama2"])
def test_bytes_that_are_not_utf8_decode_as_in_python(family, tmp_path):
    folder, rng = save(FAMILIES[family](), tmp_path), random.Random(10)
    texts = [b"a" + rng.randbytes(rng.randrange(30)) for _ in range(300)]
    decoded = ask(folder, *({"ids": ids} for ids in encode(folder, texts)))
    assert decoded == [text.decode(errors="replace") for text in texts]


@pytest.mark.parametrize("family", ["qwen2", "gpt-4o", "gemma4"])
def test_long_runs(family, tmp_path):
    reference = FAMILIES[family]()
    texts = [unit * 30011 for unit in ["a", "A", " ", "\n", " \n", "\u0307\u0323"]] + ["Z" * 130_000]
    assert_same_ids(save(reference, tmp_path), reference, texts)


@pytest.mark.full
def test_scores_against_sentencepiece(tmp_path):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(kit.corpus()),
        model_writer=model,
        model_type="bpe",
        vocab_size=3000,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(reference.vocab_size())
    kinds = [kit.UNKNOWN, kit.CONTROL, kit.CONTROL] + [kit.BYTE] * 256 + [kit.NORMAL] * (len(ids) - 259)
    keys = {"tokens": list(map(reference.id_to_piece, ids)), "scores": list(map(reference.get_score, ids))}
    path = kit.write_gguf(tmp_path / "vocab.gguf", model="llama", token_type=kinds, **keys)
    texts = random_texts(11, 5000)
    assert encode(path, texts, 0) == reference.encode(texts)


@pytest.mark.full
@pytest.mark.parametrize("name", [*FAMILIES, SMOL, GPT2, BERT, T5, XLM])
def test_llama_cpp_reads_converted_files_to_the_same_ids(name, llama_cpp, tmp_path):
    config = {"model_type": name}
    folder = save(FAMILIES[name](), tmp_path, config=config) if name in FAMILIES else published(name)[0]
    text = " ".join(kit.ENGLISH.split()) + " Größe 12345 日本語 🦙"
    (tmp_path / "text").write_text(text)
    command = [llama_cpp / "build/bin/llama-tokenize", "-m", converted(folder, tmp_path), "-f", tmp_path / "text"]
    theirs = json.loads(run(*command, "--ids", "--log-disable").stdout)
    # llama-tokenize adds the special tokens only for a model that has BOS among them.
    assert [theirs] == encode(folder, [text], kit.ADD_SPECIAL if ask(folder, {})[0]["adds_bos"] else 0)


@pytest.mark.full
def test_every_name_of_llama_cpp_cuts_as_there(llama_cpp, tmp_path):
    names = set(re.findall(r'tokenizer_pre == "(.+?)"', (llama_cpp / "src/llama-vocab.cpp").read_text()))
    names -= {"afmoe", "chameleon", "whitespace"}  # For architectures that cria lacks.
    names -= {"pixtral"}  # It is Tekken, as later commits have it.
    names -= {"gemma4", "granite-embed-multi-311m", "sarvam-moe"}  # Not byte-level.
    keys = kit.standard_keys(kit.byte_level())
    paths = {name: kit.write_gguf(tmp_path / f"{name}.gguf", model="gpt2", pre=name, **keys) for name in sorted(names)}
    # No word changes case within: llama.cpp does not cut there for Cohere, Kimi and Youtu, whose patterns do.
    text = kit.ENGLISH[:3000] + " It's 1234567 or 3.14, x=y+2; CASE 日本語の、한글 Größe  \n\n\t//a/b end   "
    program = build_program(llama_cpp, "llama_cpp_tokenize", tmp_path)
    theirs = [list(map(int, line.split())) for line in run(program, text, *paths.values()).stdout.splitlines()]
    differing = [name for name, ids in zip(paths, theirs, strict=True) if encode(paths[name], [text], 0) != [ids]]
    assert len(names) >= 80 and differing == []
