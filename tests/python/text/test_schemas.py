"""JSON Schema as a grammar, against the jsonschema package, Python's re and exact arithmetic."""

import itertools
import json
import random
import re
from fractions import Fraction

import jsonschema
import pytest
from grammar_client import driver_fixture  # noqa: F401
from harness import cria
from schema_cases import BOOLEAN, CASES, INTEGER, NULL, NUMBER, PROSE, STRING, array, record


def validate(schema, text):
    checker = jsonschema.validators.validator_for(schema)
    checker(schema, format_checker=checker.FORMAT_CHECKER).validate(json.loads(text))


def spellings(instances):
    styles = [{}, {"separators": (",", ":")}, {"indent": 2}]
    return [json.dumps(instance, ensure_ascii=False, **style) for instance in instances for style in styles]


@pytest.mark.parametrize("name", CASES)
def test_outputs_validate_and_instances_are_accepted(driver, name):
    schema, instances = CASES[name]
    texts = spellings(instances)
    for text in texts:
        validate(schema, text)
    assert driver.matches(texts, schema=schema) == texts
    outputs = driver.run(schema=schema, walks=20, seed=1)["outputs"]
    assert len(outputs) >= 5
    for output in outputs:
        validate(schema, output)


def test_a_relaxed_one_of_is_exact_if_no_branch_shares_a_constant(driver):
    rng = random.Random(2)
    constants = ["a", "b", "", "0", 0, -0.0, 1, 1.0, 2.5, True, None]
    for case in range(100):
        lists = [rng.sample(constants, rng.randint(1, 2)) for _ in range(3)]
        branches = [{"enum": values} for values in lists]
        validators = [jsonschema.Draft202012Validator(branch) for branch in branches]
        is_exclusive = all(sum(each.is_valid(value) for each in validators) < 2 for value in constants)
        if case % 2:
            branches = [{"properties": {"kind": branch}, "required": ["other", "kind"]} for branch in branches]
        assert (not driver.run(schema={"oneOf": branches}, options={"relaxed": True})["logged"]) == is_exclusive


@pytest.mark.parametrize("name", ["lengths", "middling limit", "key patterns", "pydantic union", "look-ahead"])
def test_masks_agree_with_accept(driver, name):
    schema, instances = CASES[name]
    texts = spellings(instances)[:1]
    assert driver.matches(texts, schema=schema, audit=5) == texts


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_many_audited_walks(driver, name):
    for output in driver.run(schema=CASES[name][0], walks=200, seed=2, audit=500)["outputs"]:
        validate(CASES[name][0], output)


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    def some_names():
        return rng.sample("abc", rng.randrange(3))

    leaves = {
        "type": lambda: rng.sample(["null", "integer", "number", "string", "array", "object"], rng.randint(1, 4)),
        "enum": lambda: rng.sample([None, 1, 2.5, 7, "", "a", "ab", True, [1], {"a": 1}], 4),
        "minimum": lambda: rng.randint(-3, 3),
        "exclusiveMaximum": lambda: rng.randint(0, 9),
        "pattern": lambda: rng.choice(["a", "^[ab]*$", "b$"]),
        "required": some_names,
        "propertyNames": lambda: rng.choice([{"maxLength": 1}, {"anyOf": [{"const": "a"}, {"pattern": "b"}]}]),
        "multipleOf": lambda: rng.choice([2, 3]),
        "dependentRequired": lambda: {name: some_names() for name in some_names()},
        "uniqueItems": lambda: True,
    }
    for keyword in ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"):
        leaves[keyword] = lambda: rng.randrange(3)
    nested = {
        "items": lambda: rng.choice([child(), {"$ref": "#"}]),
        "properties": lambda: {name: child() for name in some_names()},
        "patternProperties": lambda: {pattern: child() for pattern in some_names()},
        "additionalProperties": lambda: rng.choice([False, child()]),
        "dependentSchemas": lambda: {name: child() for name in some_names()},
        "contains": child,
        "not": child,
        "if": child,
    }
    for keyword in ("prefixItems", "allOf", "anyOf", "oneOf"):
        nested[keyword] = lambda: [child(), child()]
    makers = leaves | nested if depth else leaves
    schema = {keyword: makers[keyword]() for keyword in rng.sample(list(makers), rng.randint(1, 4))}
    return schema | {keyword: child() for keyword in ("then", "else") if "if" in schema and rng.random() < 0.7}


@pytest.mark.parametrize("n_schemas", [200, pytest.param(5000, marks=pytest.mark.full)])
def test_random_schemas_are_enforced_or_refused(driver, n_schemas):
    n_outputs = 0
    for seed in range(n_schemas):
        schema = random_schema(random.Random(seed), 2)
        schema = ({"not": schema} if seed % 3 == 0 else schema) | {"x-permissive": seed % 5 == 0}
        options = {"any_order": True} if seed % 2 else {}
        reply = driver.attempt(schema=schema, options=options, walks=4, seed=seed)
        assert re.search("^$|cannot be enforced|unsatisfiable", reply["error"]), schema
        for output in reply["outputs"]:
            validate(schema, output)
        n_outputs += len(reply["outputs"])
    assert n_outputs > 2 * n_schemas


def random_pattern(rng, depth):
    def atom():
        if depth and rng.random() < 0.3:
            return f"({random_pattern(rng, depth - 1)})"
        return rng.choice(["a", "b", "é", '"', ".", "[^a]", "[a-b]", r"\x62", r"[\s\S]"])

    def branch():
        quantifiers = ["", "", "*", "+", "?", "{2}", "{0,2}", "{1,}?"]
        return "".join(atom() + rng.choice(quantifiers) for _ in range(rng.randint(1, 2)))

    return "|".join(branch() for _ in range(rng.randint(1, 2)))


@pytest.mark.parametrize("n_patterns", [12, pytest.param(150, marks=pytest.mark.full)])
def test_patterns_match_what_python_matches(driver, n_patterns):
    words = ["".join(letters) for n in range(4) for letters in itertools.product('abé"', repeat=n)]
    texts = [json.dumps(word, ensure_ascii=False) for word in words]
    rng = random.Random(0)
    for _ in range(n_patterns):
        ahead = rng.choice(["", f"(?={random_pattern(rng, 0)})", f"(?!({random_pattern(rng, 0)})$)"])
        pattern = rng.choice(["^", "^", ""]) + ahead + random_pattern(rng, 1) + rng.choice(["$", "$", ""])
        wanted = [text for text, word in zip(texts, words, strict=True) if word and re.search(pattern, word)]
        schema = {"anyOf": [NULL, STRING | {"pattern": pattern, "minLength": 1, "maxLength": 3}]}
        assert driver.matches(texts, schema=schema) == wanted, pattern


@pytest.mark.sanitized
def test_jumbled_patterns_are_refused_or_enforced(driver):
    pieces = [*"ab()[]^$|*+?{},-.\\12", "(?=", "(?!", "(?:", "(?<", r"\d", r"\u", r"\x4", "{2}", "é"]
    rng = random.Random(0)
    for _ in range(500):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
        error = driver.attempt(schema={"pattern": pattern}, inputs=['"ab"'])["error"]
        assert re.search("^$|cannot be enforced|unsatisfiable", error), pattern


def test_unicode_categories(driver):
    texts = ['"Éa"', '"Ж中"', '"aa"', '"A1"']
    assert driver.matches(texts, schema={"pattern": r"^\p{Lu}\p{L}$"}) == texts[:2]


def test_bounds_and_multiples_are_exact(driver):
    rng = random.Random(0)
    for _ in range(60):
        low, high = sorted(round(rng.uniform(-1, 1) * 10 ** rng.randrange(4), rng.randrange(3)) for _ in range(2))
        is_open, step = rng.random() < 0.5, rng.choice([None, 1, 3, 0.01, 0.4, 2.5])
        schema = {"exclusiveMinimum": low, "exclusiveMaximum": high} if is_open else {"minimum": low, "maximum": high}
        schema |= {"multipleOf": step} if step else {}
        near = [base + offset for base in (low, high, 0) for offset in (0, 0.01, -0.01, 0.4, -1, 1, 10, -100)]
        texts = sorted({f"{round(x, n) + 0:.{n}f}" for x in near for n in range(3 if step == 0.01 or not step else 1)})
        low, high = Fraction(str(low)), Fraction(str(high))
        wanted = [
            text
            for text, x in zip(texts, map(Fraction, texts), strict=True)
            if (low < x < high if is_open else low <= x <= high) and (not step or x % Fraction(str(step)) == 0)
        ]
        assert driver.matches(texts, schema={"anyOf": [NULL, NUMBER | schema]}) == wanted, schema


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING | {"maxLength": 1}, [r'"\ud83e\udd99"', r'"\u00E9"', r'"\/"'], [r'"\ud83e"', r'"\x"', '"\n"', '"ab"']),
        (STRING, ['"<|im"'], ['"<|im_start|>"', ' ""', '"" ']),
        (NUMBER, ["-0.0", "1E+5"], ["01", "1.", ".5", "+1", "1" * 21]),
        (NUMBER | {"exclusiveMaximum": 1}, ["0.9999999999999998"], ["0.99999999999999999999", "1.0"]),
        (INTEGER | {"maximum": 18446744073709551615}, [str(10**19)], [str(2**64)]),
        (STRING | {"format": "date"}, ['"2400-02-29"'], ['"2100-02-29"', '"2026-04-31"', '"0000-01-01"']),
        (array(NULL), ["[\n" + " " * 32 + "]"], ["[\n" + " " * 33 + "]", "[  ]", "[\n\n\n]", "[null,]"]),
        (record(), ["{}", '{"a":1}'], []),
        (record() | {"additionalProperties": False}, ["{}"], ['{"a":1}']),
        (STRING | {"nullable": True}, ["null", '"a"'], ["1"]),
        (STRING | {"nullable": False}, ['"a"'], ["null"]),
        (STRING | {"nullable": True, "enum": ["a"]}, ['"a"'], ["null"]),
        (STRING | {"format": "colour"}, ['"red"'], ["1"]),
        (STRING | {"not": {"const": "a"}}, ['"b"', '""'], ['"a"', r'"\u0061"']),
        (NUMBER | {"not": {"const": 1}}, ["1.5", "10"], ["1", "1.0", "1e0", "1.00000000000000000001"]),
        ({"oneOf": [INTEGER, NUMBER]}, ["1.5"], ["1", "1.0", "1.5e1"]),
        ({"minimum": 1, "not": NUMBER}, ["null"], ["1"]),
        (
            record(a=NULL, b=NULL) | {"x-permissive": True},
            ['{"b":null,"c":1,"a":null}'],
            ['{"a":null,"c":1}', '{"a":null,"b":null,"a":1}'],
        ),
        (record(a=NULL, b=NULL), [], ['{"b":null,"a":null}', '{"a":null}']),
        (record(["b"], a=NULL, b=NULL), ['{"b":null,"a":null}'], ['{"a":null}', '{"a":null,"b":null,"a":null}']),
        (record(["a", "c"], a=NULL, b=NULL, c=NULL), ['{"b":null,"a":null,"c":null}'], ['{"c":null,"a":null}']),
        (record(["b", "a"], a=NULL, b=NULL), ['{"b":null,"a":null}'], ['{"b":null}']),
        (record(["a", "b"], b=NULL, a=NULL), ['{"b":null,"a":null}'], ['{"a":null,"b":null}']),
        ({"allOf": [record(a=NULL), record(b=NULL)]}, ['{"b":null,"a":null}'], ['{"b":null}']),
        (record(a=NULL) | {"additionalProperties": True}, [], ['{"a":null,"a":1}', r'{"a":null,"\u0061":1}']),
    ],
)
@pytest.mark.sanitized
def test_edges(driver, schema, good, bad):
    assert driver.matches(good + bad, schema=schema) == good


def test_a_length_of_100000_is_enforced(driver):
    texts = ['"' + "the " * 25_000 + '"', '"' + "the " * 25_000 + 'x"']
    assert driver.matches(texts, schema=STRING | {"maxLength": 100_000}) == texts[:1]


def test_a_set_of_awkward_tools_compiles_and_is_enforced(driver):
    tools = [record(note=record(text=STRING | {"maxLength": 2000})), record(code={"pattern": "[0-9]"})]
    tools.append(record() | {"additionalProperties": False})
    good = [{"note": {"text": "x" * 2000}}, {"code": "a1b"}, {}]
    texts = [json.dumps(value) for value in [*good, {"note": {"text": "x" * 2001}}, {"code": "ab"}]]
    assert driver.matches(texts, schema={"anyOf": tools}) == texts[:3]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(tags=array(STRING, uniqueItems=True)), "$.properties.tags.uniqueItems cannot be enforced"),
        ({"anyOf": [NULL, {"unevaluatedItems": STRING}]}, "$.anyOf[1].unevaluatedItems cannot be enforced"),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"maxContains": 1}}}, "$.$defs.A.maxContains cannot be enforced"),
        (array({"pattern": r"(a)\1"}), "$.items.pattern cannot be enforced: back references"),
        ({"pattern": "(a"}, "$.pattern cannot be enforced: a group has no closing"),
        ({"not": {"pattern": r"(a)\1"}}, "$.not cannot be enforced: back references"),
        ({"multipleOf": 10007}, "$.multipleOf cannot be enforced"),
        ({"minProperties": 2}, "$.minProperties cannot be enforced"),
        ({"$ref": "other.json"}, "$.$ref is invalid"),
        ({"anyOf": [NULL, {"$ref": "#"}]}, "$.anyOf[1].$ref is invalid: it leads back to itself"),
        (record(a={"type": "str"}), "$.properties.a.type is invalid"),
        (record(a=STRING | {"required": True}), "$.properties.a.required is invalid"),
        (record(a=3), "$.properties.a is invalid"),
    ],
)
@pytest.mark.sanitized
def test_what_cannot_be_enforced_is_refused_or_logged(driver, schema, message):
    assert driver.attempt(schema=schema)["error"].startswith("json_schema: " + message)
    [line] = driver.run(schema=schema, options={"relaxed": True})["logged"]
    assert line.startswith(message.split()[0] + " ")


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        STRING | {"const": 1},
        INTEGER | {"minimum": 1.25, "maximum": 1.75},
        STRING | {"pattern": "^a{5}$", "maxLength": 4},
        STRING | {"pattern": "^(aa)*$", "minLength": 3, "maxLength": 3},
        array(NULL, minItems=2, maxItems=1),
        record(next={"$ref": "#"}),
    ],
)
def test_unsatisfiable_schemas_are_refused(driver, schema):
    assert driver.attempt(schema=schema)["error"].startswith("json_schema: it is unsatisfiable")


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (record(n=INTEGER | {"minimum": 2, "maximum": 1}, s=NULL), '{"n": 1, "s": null}', '{"n": "1", "s": null}'),
        (record([], s=array(STRING, enum=["red"])), '{"s": ["red"]}', '{"s": [1]}'),
        ({"allOf": [record(a=STRING), record(a=NULL)]}, '{"a": null}', "{}"),
        (record(["a", "b"], a=NULL) | {"additionalProperties": False}, '{"a": null, "b": 1}', '{"a": 1, "b": 1}'),
        (record(next={"$ref": "#"}), '{"next": {}}', "[]"),
    ],
)
def test_a_relaxed_contradiction_is_logged_and_leaves_a_value(driver, schema, good, bad):
    reply = driver.run(schema=schema, options={"relaxed": True}, inputs=[good, bad])
    assert reply["results"] == ["yes", "no"]
    assert " contradicts " in reply["logged"][0]


def test_too_many_conditions_are_refused_or_logged(driver):
    schema = {"type": "object", "dependentRequired": {f"a{i}": [f"b{i}"] for i in range(30)}}
    assert "too many alternatives" in driver.attempt(schema=schema)["error"]
    reply = driver.run(schema=schema, options={"relaxed": True}, inputs=['{"c": 1}'], unmasked=True)
    assert "too many alternatives" in reply["logged"][0]
    assert reply["results"] == ["yes"]


@pytest.mark.parametrize("n_properties", [33, 100])
def test_any_number_of_properties_can_have_any_order(driver, n_properties):
    names = [f"p{i}" for i in range(n_properties)]
    schema = record(names[-2:], **dict.fromkeys(names, INTEGER))
    shuffled = random.Random(0).sample(names, n_properties)
    lists = [shuffled, [names[-1], names[0], names[-2]], names[:-1], [*shuffled, shuffled[0]]]
    texts = ["{" + ",".join(f'"{name}":1' for name in keys) + "}" for keys in lists]
    assert driver.matches(texts, schema=schema, options={"any_order": True}, unmasked=True) == texts[:2]


SCALARS = [None, True, 0, 1, 2, 2.5, "", "a", "b", "ab"]
VALUES = [
    *SCALARS,
    *(list(items) for n in range(4) for items in itertools.product([1, "a", "b"], repeat=n)),
    *(
        {key: value for key, value in zip("abc", values, strict=True) if value}
        for values in itertools.product([None, 1, "a"], repeat=3)
    ),
]


@pytest.mark.parametrize(
    "schema",
    [
        {"not": {"type": ["integer", "array"]}},
        {"not": {"enum": [None, 1, "a", [1], {"a": 1}]}},
        {"not": {"minimum": 1, "multipleOf": 2, "pattern": "a", "maxItems": 1, "required": ["a", "b"]}},
        {"not": {"prefixItems": [STRING], "items": INTEGER}},
        {"not": {"properties": {"a": STRING}, "additionalProperties": INTEGER}},
        {"not": {"propertyNames": {"enum": ["a", "b"]}}},
        {"not": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}},
        {"oneOf": [{"required": ["a"]}, {"required": ["b", "c"]}, {"minLength": 2}]},
        {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}, "else": {"required": ["c"]}},
        {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": {"properties": {"b": STRING}}}},
        {"allOf": [{"contains": INTEGER}, {"contains": {"const": "a"}}], "minItems": 3},
        {"minProperties": 2, "maxProperties": 2, "required": ["b"]},
        {"not": {"minProperties": 2, "maxProperties": 2}},
        {"contains": STRING, "prefixItems": [INTEGER], "maxItems": 2},
        {"items": {"enum": ["a", 1, 1.0]}, "uniqueItems": True},
        {"enum": [[1], ["a"], {"a": 1}, {"b": 1}], "items": INTEGER, "required": ["a"]},
        {"$defs": {"tree": array({"$ref": "#/$defs/tree"})}, "not": {"$ref": "#/$defs/tree"}},
    ],
)
@pytest.mark.sanitized
def test_conditions_accept_just_what_a_validator_does(driver, schema):
    schema = schema | {"properties": dict.fromkeys("abc", True), "x-permissive": True}
    validator = jsonschema.Draft202012Validator(schema)
    wanted = [json.dumps(value) for value in VALUES if validator.is_valid(value)]
    assert 0 < len(wanted) < len(VALUES)
    assert driver.matches([json.dumps(value) for value in VALUES], schema=schema, unmasked=True) == wanted


FIVE = {"enum": [5, "a"]}
ONLY_FIVE = {"not": {"not": FIVE}}
HINTED = {"properties": {"a": {"minLength": 1}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"type": "object", "oneOf": [record(a=INTEGER), {"required": ["b"]}, {"properties": {"b": STRING}}]},
            [{"b": 1}],
            [{"a": 1, "b": 1}],
        ),
        ({"minLength": 1, "allOf": [{"not": NUMBER}, ONLY_FIVE]}, ["a"], [5]),
        ({"oneOf": [{"minLength": 1} | ONLY_FIVE, NUMBER]}, ["a", 6], [5]),
        ({"oneOf": [{"minLength": 1}, NUMBER, {"not": FIVE}]}, ["a"], [5]),
        (HINTED | {"allOf": [{"not": record(a=NUMBER)}, {"not": {"not": record(a=FIVE)}}]}, [{"a": "a"}], [{"a": 5}]),
        (
            HINTED | {"enum": [{"a": 5}, {"a": "a"}], "not": record(a=NUMBER), "type": "object"},
            [{"a": "a"}],
            [{"a": 5}],
        ),
        ({"type": "object", "oneOf": [HINTED | {"anyOf": [record(a=FIVE)]}, record(a=NUMBER)]}, [{"a": 6}], [{"a": 5}]),
    ],
)
def test_a_later_condition_cannot_bring_back_what_an_earlier_one_ruled_out(driver, schema, good, bad):
    assert list(filter(jsonschema.Draft202012Validator(schema).is_valid, good + bad)) == good
    texts = [json.dumps(value) for value in good + bad]
    assert driver.matches(texts, schema=schema) == texts[: len(good)]


def test_a_schema_that_explodes_is_refused(driver):
    schema = {"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": 100 + i}]} for i in range(40)]}
    assert "too much work" in driver.attempt(schema=schema)["error"]


def test_a_long_chain_of_definitions(driver):
    chain = {f"d{i}": array({"$ref": f"#/$defs/d{i + 1}"}) for i in range(5000)} | {"d5000": NULL}
    assert driver.matches(["[[[]]]", "[1]"], schema={"$defs": chain, "$ref": "#/$defs/d0"}) == ["[[[]]]"]


@pytest.mark.parametrize(
    ("schema", "options", "good", "bad"),
    [
        (
            record(["a"], a=NULL, b=BOOLEAN, c=INTEGER),
            {"any_order": True},
            ['{"c": 1, "a": null}', '{"a":null,"c":1,"b":true}'],
            ['{"b": true}', '{"a":null,"a":null}', "{}", '{"a":null,}'],
        ),
        (STRING, {"raw_string_until": "\n</p>"}, ["", "    007\n", PROSE, "\n</p"], ["a\n</p>b"]),
        ({"enum": ['a"b', 1, ["c"]]}, {"raw_string_until": "</p>"}, ['a"b', "1", '["c"]'], ['"a\\"b"', "[c]"]),
        (
            record(s=STRING, m={"type": "object"}),
            {"string_delimiter": "<|im_start|>", "bare_keys": True, "compact": True},
            ['{s:<|im_start|>a"\n<|im_start|>,m:{key:[1,<|im_start|><|im_start|>]}}'],
            ['{s:"a",m:{}}', "{s: <|im_start|><|im_start|>,m:{}}"],
        ),
    ],
)
@pytest.mark.sanitized
def test_dialects_for_tool_calls(driver, schema, options, good, bad):
    assert driver.matches(good + bad, schema=schema, options=options, audit=10) == good


@pytest.mark.parametrize(
    "name", ["key patterns", "fractional multiple", "enum", "linked list", "oneOf by property", "conditions"]
)
@pytest.mark.sanitized
def test_any_allocation_may_fail(driver, name):
    schema, instances = CASES[name]
    assert driver.matches([json.dumps(instances[0])], schema=schema, starve=True)


@pytest.mark.parametrize("name", ["pydantic union", "counted list"])
def test_a_real_model_writes_valid_json(smol, name):
    schema = CASES[name][0]
    prompt = "Describe a household and its pets as JSON."
    done = cria("run", "-m", smol, "-p", prompt, "-n", 300, "--temp", 0, "--json-schema", json.dumps(schema))
    validate(schema, done.stdout)
