"""Driving cria's tokenizer, seeded texts to try it on, and small tokenizers with the pipelines of real families."""

import functools
import json
import random
import struct
import unicodedata
from pathlib import Path

import gguf
from harness import run, tool
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

ADD_SPECIAL, PARSE_SPECIAL = 1, 2
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
ENGLISH = Path("/usr/share/common-licenses/GPL-3").read_text()
# A trie that turns "1" into "the", in the layout of SentencePiece.
CHARSMAP = struct.pack("<5I", 16, 0x30 << 10, 3 << 10 | 0x131, 1 << 31, 0) + b"the\0"


def ask(path, *requests, n_vocab=0):
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    return [json.loads(line) for line in tool("tokenizer_driver", path, n_vocab, stdin=lines).stdout.splitlines()]


def refusal(path, n_vocab=0):
    done = tool("tokenizer_driver", path, n_vocab, check=False)
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1, done
    return done.stderr.decode()


def encode(path, texts, flags=PARSE_SPECIAL):
    as_bytes = [text.encode() if isinstance(text, str) else text for text in texts]
    return ask(path, *({"text": text.hex(), "flags": flags} for text in as_bytes))


def assert_same_ids(path, reference, texts):
    expected = reference.encode_batch_fast(texts)
    pairs = zip(texts, encode(path, texts, ADD_SPECIAL | PARSE_SPECIAL), expected, strict=True)
    wrong = [(text, ids, encoding.ids) for text, ids, encoding in pairs if ids != encoding.ids]
    assert not wrong, f"{len(wrong)} of {len(texts)} differ, such as {min(wrong, key=lambda case: len(case[0]))!a}"


@functools.cache
def assigned_characters():
    """By category, those that both Python and the system's PCRE2 know: Unicode 14 on Debian 12."""
    points = [*range(0xE002), *range(0xF900, 0x32000), *range(0xE0000, 0xE0200), 0xF0000]
    known = [chr(point) for point in points if unicodedata.category(chr(point)) not in ("Cn", "Cs")]
    unknown = run("grep", "-aoP", r"\p{Cn}", stdin="".join(known).encode(), env={"LC_ALL": "C.UTF-8"}, check=False)
    by_category = {}
    for character in sorted(set(known) - set(unknown.stdout.decode().split())):
        by_category.setdefault(unicodedata.category(character), []).append(character)
    return by_category


SNIPPETS = [
    *[" ", "  ", "   ", "\n", "\n\n", "\r\n", "\t", " \n ", "\x00", "\x85", "\xa0", "\u180e", "\u200d", "\u3000", "▁"],
    *["'s", "'T", "'ſ", "'ll", "1234567", "3.14", "½", "İ", "ΟΔΟΣ", "ǅ", "e\u0301", "\u0323\u0307", "\ufb01", "\ufffd"],
    *[
        "\u1112\u1161\u11ab",
        "하\u11a7",
        "日本語の",
        "👩‍👩‍👧",
        "🇳🇴",
        "//",
        "...",
        "##",
        "<",
        "|>",
        "CamelCASE",
        "aaaaa",
        "x",
    ],
]


def random_texts(seed, count, extras=()):
    rng = random.Random(seed)
    categories, words = list(assigned_characters().values()), ENGLISH.split()
    makers = [
        lambda: "".join(rng.choices(rng.choice(categories), k=rng.randint(1, 3))),
        lambda: rng.choice(["", " "]) + " ".join(rng.choices(words, k=rng.randint(1, 3))),
        lambda: rng.choice(SNIPPETS),
        lambda: rng.choice(extras or SNIPPETS),
    ]
    lengths = rng.choices(range(14), k=count)
    return ["".join(make() for make in rng.choices(makers, [4, 3, 4, 1], k=length)) for length in lengths]


def texts_for(reference, seed, count):
    return random_texts(seed, count, [token.content for token in reference.get_added_tokens_decoder().values()])


def save(tokenizer, folder, **files):
    """Keyword arguments are further JSON files."""
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_gguf(path, **keys):
    """Keyword arguments are the keys under tokenizer.ggml, written by the gguf package."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in keys.items():
        kind = gguf.GGUFValueType.ARRAY if isinstance(value, bytes) else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{name}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def standard_keys(tokenizer):
    """A BPE vocabulary as llama.cpp's converter stores it."""
    vocab, added = tokenizer.get_vocab(), tokenizer.get_added_tokens_decoder()
    tokens = sorted(vocab, key=vocab.get)
    kinds = [BYTE if token in BYTE_TOKENS else NORMAL for token in tokens]
    for index, token in added.items():
        kinds[index] = CONTROL if token.special else USER_DEFINED
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    return {"tokens": tokens, "token_type": kinds, "merges": merges}


# ---- Families. Each function returns a new tokenizer, which a test may change. ----

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
WORD = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]%s[\p{Ll}\p{Lm}\p{Lo}\p{M}]%s"
CASED_WORDS = [WORD % ("*", "+"), WORD % ("+", "*")]
PATTERNS = {
    "llama-bpe": [CONTRACTIONS, r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"],
    "qwen2": [CONTRACTIONS, r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"],
    "qwen35": [CONTRACTIONS, r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"],
    "gpt-4o": [*(f"{word}{CONTRACTIONS}?" for word in CASED_WORDS), r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"],
    "tekken": [*CASED_WORDS, r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"],
}


LLAMA3, QWEN2, O200K = ("|".join([*PATTERNS[name], SPACES]) for name in ("llama-bpe", "qwen2", "gpt-4o"))
BUT_HAN = [f"{word}{CONTRACTIONS}?".replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]") for word in CASED_WORDS]
KIMI = "|".join([r"[\p{Han}]+", *BUT_HAN, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])
BAILING = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
LFM25 = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s"
NUMBERS_FROM_THE_END = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"
# For each name: a model type, the patterns, and whether it has NFC and ignore_merges.
NEWER = {
    "bailingmoe": ("bailing_hybrid", [BAILING], True, False),
    "glm4": ("glm4_moe", [LLAMA3], False, True),
    "inkling2": ("inkling2_loop", [O200K], False, True),
    "kimi-k2": ("kimi_linear", [KIMI], False, True),
    "laguna": ("laguna", [r"(?:\r?\n)+(?!\r?\n)", QWEN2], False, False),
    "lfm2": ("lfm2_moe", [LFM25], False, True),
    "minicpm5": ("llama", [r"\p{N}{1,3}", LLAMA3.replace("{1,3}", "+")], False, True),
    "minimax-m2": ("minimax_m2", [O200K], True, False),
    "tekken-num3": (
        None,
        ["|".join([*PATTERNS["tekken"], SPACES]).replace(r"\p{N}| ", f"{NUMBERS_FROM_THE_END}| ")],
        False,
        True,
    ),
    "tiny_aya": ("cohere2", [r"\d{1,3}(?=(?:\d{3})*\b)", O200K], False, False),
}


def corpus():
    return ENGLISH.splitlines(keepends=True) + random_texts(0, 1500)


def put_bos_first(tokenizer, bos):
    special = [(bos, tokenizer.token_to_id(bos))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", f"{bos} $A {bos} $B", special)


@functools.cache
def byte_level_model():
    """Trained on whole lines, so that its merges cross every kind of boundary and a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer.to_str()


def byte_level(name="qwen2"):
    tokenizer = Tokenizer.from_str(byte_level_model())
    split = pre_tokenizers.Split(Regex("|".join([*PATTERNS[name], SPACES])), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, tokenizer.pre_tokenizer])
    tokenizer.add_special_tokens(["<|begin|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["<think>", "</think>"]])
    if name.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    if name in ("llama-bpe", "tekken"):
        tokenizer.model.ignore_merges = True
        put_bos_first(tokenizer, "<|begin|>")
    return tokenizer


def newer(name):
    _, patterns, composes, ignores_merges = NEWER[name]
    tokenizer = Tokenizer.from_str(byte_level_model())
    behaviors = ["merged_with_next" if name == "laguna" else "isolated", "isolated"]
    splits = [pre_tokenizers.Split(Regex(pattern), how) for pattern, how in zip(patterns, behaviors, strict=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, tokenizer.pre_tokenizer])
    tokenizer.normalizer = normalizers.NFC() if composes else None
    tokenizer.model.ignore_merges = ignores_merges
    return tokenizer


@functools.cache
def byte_fallback_model():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("▁+[^▁]*"), "isolated")
    reserved = ["<unk>", "<bos>", "<eos>", *BYTE_TOKENS]
    trainer = trainers.BpeTrainer(vocab_size=3000, limit_alphabet=300, special_tokens=reserved, show_progress=False)
    # llama.cpp cannot read a token that has a NUL.
    tokenizer.train_from_iterator((text.replace("\0", "") for text in corpus()), trainer)
    declared = json.loads(tokenizer.to_str())
    return json.dumps(declared | {"added_tokens": declared["added_tokens"][:3], "pre_tokenizer": None})


def gemma4():
    tokenizer = Tokenizer.from_str(byte_fallback_model())
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(["<|turn>", "<turn|>"])
    put_bos_first(tokenizer, "<bos>")
    return tokenizer


def llama2():
    tokenizer = Tokenizer.from_str(byte_fallback_model())
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), tokenizer.normalizer])
    put_bos_first(tokenizer, "<bos>")
    return tokenizer


def mistral():
    tokenizer = llama2()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer
