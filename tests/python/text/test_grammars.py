"""GBNF, lazy grammars and the matcher."""

import itertools
import random

import pytest
from grammar_client import Driver, driver_fixture  # noqa: F401

END_OF_TEXT, IM_START, IM_END = 0, 1, 2  # SmolLM2's; the first and the last end generation.
TOKEN, WORD, PATTERN, FULL_PATTERN = range(4)


@pytest.mark.parametrize(
    ("gbnf", "good", "bad"),
    [
        ('root ::= "yes" | "no" |', ["yes", "no", ""], ["y", "yesno"]),
        ('root ::= ("a" "b")+ "c"? "de"*', ["ab", "ababcdede"], ["", "abd", "abcc"]),
        ('root ::= "ab"{2} "c"{ 1 , } "d"{0,2}', ["ababc", "ababcccdd"], ["abc", "abab", "ababcddd"]),
        ('root ::= "ab"{3000,3001}', ["ab" * 3000, "ab" * 3001], ["ab" * 2999, "ab" * 3002]),
        (r"root ::= [a-cé-ë] [^a\n] [-\]] [x-] .", ["aé-x\n", "ê🦙]-中"], ["db-x.", "aa-x.", "ab-x"]),
        (r'root ::= "\x41\u00e9\U0001F999\t\"\\" [\u0800-\U00010000]', ['Aé🦙\t"\\中'], ['Aé🦙\t"\\é']),
        ('# A list.\nroot ::=\n  item ( # More.\n "," item\n )* |\n "-"\n\nitem ::= [0-9]', ["1,2", "-"], ["1,"]),
        ('\ufeffroot ::= a-1 b_2\r\na-1 ::= "a"\r\nb_2 ::= "x"\r\nb_2 ::= "b"', ["ab"], ["ax"]),
        ('root ::= "(" root ")" root | ""', ["", "(()())()"], ["(()", ")("]),
        ('root ::= ("a"?)* ("b"*)+ "c"', ["c", "aabbc"], ["bac"]),
        ('root ::= "a" | "b" never\nnever ::= "c" never', ["a"], ["b", "bc"]),
        ("root ::= <|im_start|> [a-z]+ <[3]>", ["<|im_start|>abc<repo_name>"], ["abc", "<|im_start|>abc"]),
        (
            "root ::= !<[3]>* <[3]>",
            ["a <|im_start|> b<repo_name>"],
            ["<repo_name><repo_name>", "<|im_end|><repo_name>"],
        ),
        ('root ::= "a<|im_start|>b"', ["a<|im_start|>b"], ["ab"]),
        ("root ::= .*", ["<|im_", ""], ["<|im_start|>"]),
    ],
)
def test_notation(driver, gbnf, good, bad):
    assert driver.matches(good + bad, gbnf=gbnf, audit=1000) == good


@pytest.mark.parametrize(
    ("gbnf", "message"),
    [
        ("", "there is no rule named root"),
        ('root ::= "a"\n  "b"', "line 2, column 3: expected a rule"),
        ("root ::= a\n\na ::= b", "line 3, column 7: the rule b is not defined"),
        ('root ::= "é', "line 1, column 10: the literal has no closing quote"),
        (r"root ::= [\d]", r"unknown escape \d"),
        ("root ::= [z-a]", "runs backwards"),
        ('root ::= ("a"', "expected a closing parenthesis"),
        ('root ::= "a")', "expected a rule"),
        ('root ::= "a"{,2}', "expected a count"),
        ('root ::= "a"{3,2}', "in the wrong order"),
        (r'root ::= "\ud800"', "U+D800 is not a character"),
        ("root ::= <[49152]>", "<[49152]> is not a token of this model"),
        ("root ::= <no-such-token>", "<no-such-token> is not a token of this model"),
        ('root ::= sum\nsum ::= sum "+" [0-9] | [0-9]', "the rule sum is left-recursive"),
        ('root ::= "a" b\nb ::= "c"? ("d"* b)? "e"', "the rule b is left-recursive"),
        ('root ::= "a" root', "it is unsatisfiable"),
        ("root ::= []", "it is unsatisfiable"),
        ("%llguidance {}", "not supported"),
        pytest.param("root ::= " + "(" * 10_000, "nest more than 200 deep", id="deep"),
    ],
)
@pytest.mark.sanitized
def test_bad_grammars_are_refused(driver, gbnf, message):
    error = driver.attempt(gbnf=gbnf)["error"]
    assert error.startswith("grammar: ") and message in error


@pytest.mark.sanitized
def test_damaged_grammars_are_refused_or_followed(driver):
    gbnf = 'root ::= ("a\\x41" | [^b-é\\n]{1, 3} x)* # Note.\nx ::= <[1]> | !<|im_start|>? . root "z"'
    rng = random.Random(0)
    for _ in range(500):
        begin, end = sorted(rng.choices(range(len(gbnf) + 1), k=2))
        damaged = rng.choice([gbnf[:begin] + gbnf[end:], gbnf[:end] + gbnf[begin:], gbnf[:end]])
        error = driver.attempt(gbnf=damaged, inputs=["aA."])["error"]
        assert not error or error.startswith("grammar: ") or "too much work" in error


def words_up_to(rules, max_len):
    """The root's language by brute force: each rule's set of words grows until none does."""
    words = {name: set() for name in rules} | {'"a"': {"a"}, '"b"': {"b"}}
    while True:
        before = sum(map(len, words.values()))
        for name, alternatives in rules.items():
            for symbols in alternatives:
                heads = {""}
                for symbol in symbols:
                    heads = {head + tail for head in heads for tail in words[symbol] if len(head + tail) <= max_len}
                words[name] |= heads
        if sum(map(len, words.values())) == before:
            return words["root"]


def test_random_grammars_accept_exactly_their_language(driver):
    texts = ["".join(letters) for n in range(6) for letters in itertools.product("ab", repeat=n)]
    names, n_compared = ["root", "x", "y"], 0
    for seed in range(200):
        rng = random.Random(seed)
        symbols = names + ['"a"', '"b"'] * 3
        rules = {name: [rng.choices(symbols, k=rng.randrange(4)) for _ in range(rng.randint(1, 3))] for name in names}
        gbnf = "\n".join(f"{name} ::= ({' | '.join(map(' '.join, choice))})" for name, choice in rules.items())
        error, language = driver.attempt(gbnf=gbnf)["error"], words_up_to(rules, 5)
        if error:
            assert "left-recursive" in error or ("unsatisfiable" in error and not language), gbnf
            continue
        assert set(driver.matches(texts, gbnf=gbnf, walks=2, seed=seed)) == language, gbnf
        n_compared += 1
    assert n_compared > 80


def test_ambiguity_does_not_double_with_depth(driver):
    gbnf = 'root ::= left "+" root | right\nleft ::= "(" root ")" | "1"\nright ::= "(" root ")" | [0-9]'
    text = "(" * 500 + "1+2" + ")" * 500
    assert driver.matches([text, text + ")"], gbnf=gbnf) == [text]


def test_counts_within_counts(driver):
    gbnf = r'root ::= ([^\n]{1,100} "\n"?){3,20}'
    good, bad = ["the " * 500, "abc", "line\n" * 20], ["the " * 500 + ".", "ab", "line\n" * 21]
    assert driver.matches(good + bad, gbnf=gbnf) == good


def test_a_pathological_grammar_meets_a_limit(driver):
    doubling = "".join(f'r{i + 1} ::= r{i} "x" | r{i} "y" | (r{i})?\n' for i in range(40))
    assert "too much work" in driver.attempt(gbnf=f'root ::= r40\nr0 ::= "a"\n{doubling}', inputs=["a"])["error"]
    chain = "".join(f'r{i + 1} ::= r{i} "x"\n' for i in range(50_000))
    assert "nests more than" in driver.attempt(gbnf=f'root ::= r50000\nr0 ::= "a"\n{chain}', inputs=["a"])["error"]


def test_rollback_survives_forgetting(driver):
    """The counter makes new states at each token, so the matcher starts afresh several times."""
    text = "the cat sat " * 8000
    assert driver.matches([text, text + "."], gbnf="root ::= .{96000}", audit=10**6) == [text]


@pytest.mark.parametrize("marker", ["</think>", "<|im_start|>"])
def test_free_reasoning_and_then_a_bound_answer(driver, marker):
    texts = [f"Is 1 < 2? </thin YES.\n{marker}{answer}" for answer in ("yes", "Yes", "", f"a{marker}b")]
    assert driver.matches(texts, gbnf="root ::= [a-z]+", after=marker, audit=10) == texts[:1]


def test_end_tokens(driver):
    inputs = [[IM_END], [IM_START, IM_END], [IM_START, END_OF_TEXT], [IM_START, IM_END, IM_START]]
    assert driver.run(gbnf="root ::= <[1]>", inputs=inputs)["results"] == ["no", "yes", "yes", "no"]
    assert driver.run(gbnf="root ::= <[1]> <[2]>", inputs=inputs, audit=1)["results"] == ["no", "yes", "no", "no"]


@pytest.mark.parametrize(
    ("trigger", "start"),
    [
        ([TOKEN, IM_START], "<|im_start|>"),
        ([WORD, "<|im_start|>"], "<|im_start|>"),
        ([WORD, "all(number:"], "all(number:"),
        ([PATTERN, r"[Cc]all\(\w+:"], "Call(number:"),
        ([PATTERN, r"(x?)C(all\(\w+:)"], "all(number:"),
        ([FULL_PATTERN, r"[\s\S]*?(Call\(\w+:)[\s\S]*"], "Call(number:"),
    ],
)
@pytest.mark.sanitized
def test_lazy_grammars(driver, trigger, start):
    opening = "Call(number:" if "(" in start else start
    inputs = [f"Free call (text).\n{rest}" for rest in ("", opening, opening + "42)", opening + "x", opening + "4) ")]
    reply = driver.run(gbnf=f'root ::= "{start}" [0-9]+ ")"', triggers=[trigger], inputs=inputs, audit=100)
    assert reply["results"] == ["yes", "so far", "yes", "no", "no"]


@pytest.mark.parametrize(
    ("triggers", "message"),
    [
        ([], "grammar_triggers: a lazy grammar needs 1 to 64"),
        ([[WORD, "a"], [TOKEN, 49152]], "grammar_triggers[1]: token 49152 is outside"),
        ([[WORD, ""]], "grammar_triggers[0]: the text is empty"),
        ([[PATTERN, "(a"]], "grammar_triggers[0]: missing closing parenthesis"),
        ([[PATTERN, "^(a+)+[bc]"]], "grammar_triggers[0]: the pattern takes too much work"),
        ([[WORD, "aa"]], 'a trigger fired, but the grammar cannot start with "aa'),
    ],
)
def test_bad_triggers(driver, triggers, message):
    assert message in driver.attempt(gbnf='root ::= "x"', triggers=triggers, inputs=["a" * 60])["error"]


@pytest.mark.sanitized
def test_any_allocation_may_fail(driver):
    gbnf = 'root ::= "go" item+\nitem ::= [^a-c] | <|im_start|> | "(" root ")"'
    assert driver.matches(["so go(go1)"], gbnf=gbnf, triggers=[[PATTERN, "go"]], starve=True)


def test_a_sentencepiece_vocabulary(outside_data):
    driver = Driver(outside_data / "vocab" / "ggml-vocab-llama-spm.gguf")
    texts = ["é🦙 two\n", "é🦙 two"]
    assert driver.matches(texts, gbnf=r'root ::= " " [^ ]{2} " two\n"', audit=1, walks=2) == texts[:1]
    driver.close()


@pytest.mark.full
def test_llama_cpp_example_grammars(driver, llama_cpp):
    paths = sorted((llama_cpp / "grammars").glob("*.gbnf"))
    assert paths
    for path in paths:
        assert driver.run(gbnf=path.read_text(), walks=20, audit=500)["outputs"], path
