"""The template language, against jinja2."""

import copy
import json
import random
import warnings
from datetime import datetime

import jinja2
import pytest
from chats import CONVERSATIONS, INVALID, LIMIT, OK, UNSUPPORTED, drive, reference

pytestmark = pytest.mark.sanitized

NOW = datetime(2026, 3, 1, 12, 0)
DATA = {
    "s": " Héllo, wörld\u2003\n",
    "odd": 'it\'s "q" \\ \t\x00\x1f\x7f\x85\xa0\u200b😀<&>',
    "n": 7,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "c", "a"],
    "d": {"b": 1, "A": [None, True, 1.5], "items": "own", "e": {}, "c": []},
    "people": [{"name": "b", "age": 3, "pet": {"kind": "cat"}}, {"name": "a", "age": 3}, {"name": "C", "age": 1}],
    "nothing": None,
}


def render(cases, **request):
    now = int(NOW.timestamp())
    return drive(
        {"render": source, "variables": json.dumps(variables), "now": now} | request for source, variables in cases
    )


def expected(template, variables):
    """The text, or None if jinja2 raises."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = reference(template, NOW) if isinstance(template, str) else template
            return compiled.render(copy.deepcopy(variables))
    except (jinja2.TemplateError, TypeError, ValueError, ZeroDivisionError, AttributeError, IndexError):
        return None


def assert_like_jinja2(sources, min_rendered):
    texts = [expected(source, DATA) for source in sources]
    answers = render((source, DATA) for source in sources)
    wrong = [
        (source, text, answer.get("text"), answer["error"])
        for source, text, answer in zip(sources, texts, answers, strict=True)
        if answer.get("text") != text
    ]
    assert not wrong, "\n".join(map(repr, wrong[:20]))
    assert sum(text is not None for text in texts) >= min_rendered


def assert_templates_like_jinja2(paths):
    """Where jinja2 raises, as for a system message that a template refuses, so must cria."""
    base = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
    conversations = [base | conversation for conversation in CONVERSATIONS.values()]
    conversations += [variables | {"tools": []} for variables in conversations[:4]]
    n_rendered = 0
    for path in paths:
        source = path.read_text()
        template = reference(source, NOW)
        texts = [expected(template, variables) for variables in conversations]
        for text, answer in zip(texts, render((source, variables) for variables in conversations), strict=True):
            assert answer.get("text") == text, f"{path.name}: {answer['error']}"
        n_rendered += sum(text is not None for text in texts)
    print(f"{len(paths)} templates, {n_rendered} of {len(paths) * len(conversations)} conversations rendered")
    assert n_rendered > 0.85 * len(paths) * len(conversations)


def test_published_templates(outside_data):
    assert_templates_like_jinja2(sorted((outside_data / "templates").glob("*.jinja")))


@pytest.mark.full
def test_all_of_llama_cpps_templates(llama_cpp):
    paths = sorted((llama_cpp / "models" / "templates").glob("*.jinja"))
    assert_templates_like_jinja2(paths)


@pytest.mark.full
def test_the_reference_is_that_of_transformers(outside_data):
    from transformers.utils.chat_template_utils import render_jinja_template

    n_compared = 0
    for path in (outside_data / "templates").glob("*.jinja"):
        template = reference(path.read_text())
        for conversation in CONVERSATIONS.values():
            variables = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"} | conversation
            text = expected(template, {"tools": None, "documents": None} | variables)
            if text is None or (".append(" in path.read_text() and "tools" in variables):
                continue
            messages = variables.pop("messages")
            assert render_jinja_template([messages], chat_template=path.read_text(), **variables)[0] == [text]
            n_compared += 1
    assert n_compared > 200


EXPRESSIONS = r"""
1 + 2 * 3 - 4 ;; 7 // 2, -7 // 2, 7 % -3, -7 % 3, 7 / 2, 2 ** 10, 2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2 ;; 1 / 0
1 < 2 < 3, 1 < 3 < 2, 'a' < 'b', [1, 2] < [1, 3], 1 == 1.0, true == 1, (1,) == [1], none == missing ;; 1 < 'a'
0 or '' or 'x', 1 and [] and 2, not not n, not n is odd, 'a' if n > 9 else 'b' if n else 'c' ;; 'a' if false
'a' ~ 1 ~ none ~ missing ~ [1] ;; 'a' + 1 ;; 'a' + missing ;; [1] + xs, (1,) + (2,), 'ab' * 2, 2 * [0], 'x' * -1
'é' in s, 4 not in xs, 'b' in d, 1 in missing, '' in '' ;; 1 in s ;; 1 in nothing ;; -n | abs, +n, --n
'a' "b" '\n\t\x41\u00e9\U0001F600\101\q\'' ;; [1, 'a', none, true, 1.0, (), (1,), {'k': {1: 2}}, missing,]
[odd], [s], ["it's"], d ;; 1e16, 1e15, 0.1, 1e-5, 0.0001, 123456.789e3, 1.5e300, -0.0, 5e-324, 1 / 3
s[1], s[-1], s[99], s[1:4], s[::-1], s[-3:], s[5:1:-2], xs[::2], xs[9:], xs[:-9], xs[-9::-1], xs.0, xs[true]
d.b, d['A'][2], d.x, nothing.x, n.x, d['items'], d.e['items'] is callable, d.items() | list ;; missing.x ;; d.x.y
d.get('b'), d.get('x'), d.get('x', 0), d.keys() | list, d.values() | list, dict(a=1), dict(d, b=2) ;; missing()
s.strip(), s.lstrip(), s.rstrip(' \n'), s.strip(' Hé'), s.split(), s.split(','), s.split('l', 1), s.split(none, 1)
''.split(), ''.split(','), 'a\r\nb\n\nc\x0bd'.splitlines(), s.startswith(' H'), s.endswith(('x', '\n')) ;; s.split('')
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), ''.replace('', '-'), s.find('w'), s.find('z')
s.upper(), s.lower(), "élan o'neil-x".title(), "élan o'neil-x" | title, 'hELLO'.capitalize(), s.count('l')
'-'.join(words), '{} {{}} {}{k}'.format(1, s, k=2), '{1}{0}'.format(1, 2), s.removeprefix(' H'), s.removesuffix('x')
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, range(1, 8, 3) | list ;; range(1, 2, 0) ;; range('a')
strftime_now('%d %b %Y, %H:%M') ;; raise_exception('no') ;; namespace(a=1).a, namespace({'a': 2}).a
d | tojson ;; d | tojson(indent=2) ;; d | tojson(indent=0) ;; d | tojson(indent='\t', sort_keys=true)
d | tojson(separators=(',', ':')) ;; odd | tojson ;; odd | tojson(ensure_ascii=true) ;; odd | tojson(true, 4)
{1: 2, none: 3, true: 4, 1.5: (5,)} | tojson ;; missing | tojson ;; d | tojson(spaces=2) ;; '\b\f' | tojson
s | length, xs | count, d | length, missing | length, s | trim, n | trim, missing | trim, n | upper ;; n | length
missing | default('x'), nothing | default('x'), '' | d('x', true), missing | default, 0 | default(1, boolean=true)
'12' | int, '1.9' | int, '007' | int, ' -3 ' | int, 'x' | int, 'x' | int(5), -2.7 | int, nothing | int, '1e2' | float
xs | first, xs | last, [] | first, s | first, xs | reverse | list, 'aé' | reverse, s | list, d | list, xs | sum
xs | sort, words | sort, words | sort(true), words | sort(case_sensitive=true), xs | min, words | max, [] | max
people | sort(attribute='age', reverse=true), people | max(attribute='age'), people | sum('age') ;; [1, 'a'] | sort
words | unique | list, d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
xs | join, xs | join(', '), people | join('/', attribute='name'), missing | join, missing | items | list
xs | items | list
words | map('upper') | list, people | map(attribute='pet', default=0) | list
people[:1] | map(attribute='pet.kind') | list
xs | select('odd') | list, xs | reject('equalto', 1) | list, [0, 1] | select | list, nothing | select | list
people | selectattr('age', '>', 1) | list, people | rejectattr('pet') | list
people | selectattr('pet', 'defined') | list
'yes' if [] | select else 'no', [] | select is sequence, words | map('replace', 'a', 'x') | list
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('>', first=true), n | replace(7, 8)
odd | e ;; odd + '<' | safe ;; '<' | safe + odd ;; '<' | safe ~ odd ;; odd | e | e ;; n | string, d | string
n is divisibleby 7, n is not even, n is in [7], n is ge 7, nothing is sameas none, 1 is sameas true, n is eq(7)
"""
TESTS = "defined undefined none string mapping sequence iterable callable number integer float boolean true false"

STATEMENTS = [
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length }}"
    "{{ loop.previtem }}|{{ loop.nextitem }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}{{ loop.last }}{% else %}none{% endfor %}"
    "{% for x in [] %}{% else %}e{% endfor %}",
    "{% for k, (a, b) in {'k': [1, 2]}.items() %}{{ k, a, b }}{% endfor %}{% for c in 'aé' %}{{ c }}.{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% set a = 1 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% for x in xs %}{% if loop.first %}{% set a = 1 %}{% endif %}[{{ a }}]{% endfor %}",
    "{% set ns = namespace(t='') %}{% for w in words %}{% set ns.t = ns.t + w %}{% endfor %}{{ ns.t }}",
    "{% set a = s + 'x' %}{% set b = a + 'y' %}{% set c = a + 'z' %}{{ a, b, c, a[:2] + '!', a }}",
    "{% set a, b = 1, 2 %}{% set t | upper | trim %} x{{ a }} {% set a = 5 %}{% endset %}{{ t, a, b }}",
    "{% filter upper %}a{{ s }}{% endfilter %}{% generation %}g{% endgeneration %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, late, x }}{% endmacro %}{% set late = 1 %}"
    "{% for x in [9] %}{{ m(1) }}{{ m(1, c=3) | length }}{% endfor %}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(20) }}"
    "{% macro g(a) %}[{{ a }}]{% endmacro %}{{ g() }}",
    "{% if 0 %}a{% else %}{% if 0 %}b{% endif %}c{% endif %}{% if 0 %}{% elif 0 %}{% else %}d{% endif %}",
    "{% set l = [1] %}{% set m = l[:] %}{{ l.append(2) }}{{ m.append(3) }}{{ l.pop(0), l, m, m.pop() }}",
    "{{ {'a': {'b': 1}} }}{{ '}}' }}{{ '%}' }}{ {%raw%}{{ x }}{% if %}{% endraw %}",
    "a\r\nb\rc\n\n",
    *["{% for a, b in xs %}{% endfor %}", "{% for x in n %}{% endfor %}", "{% set d.b = 1 %}", "{% set a, b = [1] %}"],
    *["{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}", "{% if 1 %}", "{% endif %}", "{{ 1 + }}", "{{ 'a }}", "{# a"],
    *["{% for x in xs %}{% endif %}", "{{ (1 }}", "{% raw %}x", "{{ a b }}", "{{ }}", "{% %}", "{{ '\\x4' }}"],
]


def test_expressions():
    sources = [f"{{{{ {part} }}}}" for line in EXPRESSIONS.strip().splitlines() for part in line.split(" ;; ")]
    values = ["missing", "nothing", "true", "false", "n", "1.5", "s", "xs", "d", "(1,)", "range"]
    sources += ["".join(f"{{{{ {value} is {test} }}}}" for value in values) for test in TESTS.split()]
    assert_like_jinja2(sources, min_rendered=65)


def test_statements():
    assert_like_jinja2(STATEMENTS, min_rendered=16)


def test_loops_that_fall_idle_and_ranges_that_share_their_items():
    rng = random.Random(5)
    conditions = ["ns.n < 2", "ns.n == 3", "l | length < 3", "i == 3", "loop.last", "ns.kept.index == 3", "0", "m()"]
    effects = ["{% set ns.n = ns.n + 1 %}", "{% set _ = l.append(0) %}", "{% set _ = l and l.pop() %}", ".", "{{ i }}"]
    effects += ["{% set ns.kept = loop %}", "{% set own = 1 %}", "{% set ns.n = 3 %}{% set _ = r.append(9) %}"]

    def source():
        body = [f"{{% if {rng.choice(conditions)} %}}{rng.choice(effects)}{{% endif %}}" for _ in range(3)]
        bounds = f"{rng.randrange(-1, 9)}, {rng.randrange(-2, 9)}, {rng.choice([1, -1])}"
        return (
            "{% set ns, l, r = namespace(n=0, kept={}), [], range(3) | list %}"
            "{% macro m() %}{{ 'x' if ns.n < 1 }}{% endmacro %}"
            f"{{% for i in range({bounds}) %}}{''.join(body)}{{% endfor %}}{{{{ ns.n, l, r, range(5) | list }}}}"
        )

    assert_like_jinja2([source() for _ in range(300)], min_rendered=300)


def test_whitespace_control():
    rng = random.Random(1)

    def tag(opener, body, closer):
        signs = ["", "", "-", "+"]
        return opener + rng.choice(signs) + body + rng.choice(signs[: 3 if opener == "{{" else 4]) + closer

    def space():
        return "".join(rng.choices([" ", "\t", "\n", "\n", "\r\n", "\u00a0", "x"], k=rng.randrange(4)))

    def part():
        block = rng.choice([["if 1", "endif"], ["for _ in [1, 2]", "endfor"]])
        return (
            space()
            + rng.choice(
                [
                    lambda: tag("{{", " 1 ", "}}"),
                    lambda: tag("{#", " c ", "#}"),
                    lambda: tag("{%", f" {block[0]} ", "%}") + part() + space() + tag("{%", f" {block[1]} ", "%}"),
                    lambda: "{% raw " + rng.choice(["", "-"]) + "%}" + space() + tag("{%", " endraw ", "%}"),
                ]
            )()
        )

    assert_like_jinja2([part() + part() + space() for _ in range(400)], min_rendered=400)


def test_floats_print_as_in_python():
    rng = random.Random(2)
    numbers = [rng.uniform(-1, 1) * 10 ** rng.randint(-25, 25) for _ in range(1000)]
    numbers += [round(rng.uniform(0, 100), rng.randrange(5)) for _ in range(1000)]
    assert render([("{{ xs | tojson }}", {"xs": numbers})])[0]["text"] == json.dumps(numbers)


def test_a_saved_files_byte_order_mark_and_line_ends_change_nothing():
    clean = "{% if n %}\na\n{% endif %}\n{{ 'b\nc' }}\n"
    answers = render((source, DATA) for source in [clean, "\ufeff" + clean.replace("\n", "\r\n"), clean[:-1]])
    assert [answer["text"] for answer in answers] == ["a\nb\nc"] * 3


def test_the_callers_bytes_are_known_through_every_operation():
    """The caller's text is made of Q and the template's of T, so each letter tells where it came from."""
    steps = ["(@ + 'T')", "('T' ~ @)", "@[1:]", "@[::-1]", "(@ * 2)", "(@ | trim)", "@.strip('T')", "(@ | upper)"]
    steps += [
        "@.lower()",
        "@.title()",
        "(@ | tojson)",
        "([@, 'T'] | tojson(true, 1))",
        "({@: 'T'} | string)",
        "(@ | e)",
    ]
    steps += ["@.replace(' ', 'T')", "'T T'.replace(' ', @)", "(@.split() | join('T'))", "@.join(['T', 'T'])"]
    steps += ["(@ | list | sort | join)", "(@ | indent('T'))", "'T{}'.format(@)", "m(@)", "('T' | safe + @)"]
    steps += ["([@] | map('trim') | first)", "(@ + (d | first))", "(@ | default('T'))", "(@.splitlines() | join)"]
    rng = random.Random(3)
    sources = []
    for _ in range(500):
        expression = "q"
        for step in rng.choices(steps, k=4):
            expression = step.replace("@", expression)
        sources.append("{% macro m(a) %}T{{ a }}{% endmacro %}{% set v %}{{ " + expression + " }}{% endset %}T{{ v }}")
    for source, answer in zip(sources, render((s, {"q": " QQ Q\nQ ", "d": {"Q": 1}}) for s in sources), strict=True):
        flags = set(zip(answer["text"].upper().encode(), answer["quoted"], strict=True))
        assert (ord("Q"), "0") not in flags, source
        assert (ord("T"), "1") not in flags, source


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", LIMIT, "deeper than the limit of 512"),
        ("{% set l = [] %}{{ l.append(l) }}{{ l }}", LIMIT, "deeper"),
        ("{% set l = [] %}{{ l.append(l) }}{{ l == l }}", LIMIT, "deeper"),
        ("{{ 1" + " + 1" * 50000 + " }}", LIMIT, "deeper"),
        ("{{ " + "not " * 50000 + "1 }}", LIMIT, "deeper"),
        ("{{ " + "(" * 50000 + " }}", LIMIT, "nest deeper than the limit of 64"),
        ("{% if 1 %}" * 50000, LIMIT, "nest deeper"),
        ("x" * (2**20 + 1), LIMIT, "1048577 bytes"),
        ("{{ range(10 ** 9) }}", LIMIT, "more than 100000 items"),
        ("{{ ('x' * 10 ** 6) * 10 ** 6 }}", LIMIT, "256 MiB"),
        (
            "{% set r = range(10 ** 5) %}{% for a in r %}{% for b in r[:] if a < 0 %}{% endfor %}{% endfor %}",
            LIMIT,
            "steps",
        ),
        ("{{ 2 ** 64 }}", INVALID, "64 bits"),
        ("\n\n{{ xs | wordwrap }}", UNSUPPORTED, "line 3: there is no filter named 'wordwrap'"),
        ("\n{{ user.name }}", INVALID, "line 2: expected an object, but 'user' is undefined"),
        ("{{ raise_exception(missing) }}", INVALID, "the template raised an exception"),
        ("{% include 'a' %}", INVALID, "found 'include'"),
        ("{% break %}", INVALID, "found 'break'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_limits_and_mistakes_are_named(source, status, words):
    answer = render([(source, DATA)])[0]
    assert answer["status"] == status
    assert words in answer["error"]


def test_text_built_piece_by_piece_stays_within_the_limits():
    source = "{% set ns = namespace(t='') %}{% for i in range(100000) %}{% set ns.t = ns.t + s + '.' %}{% endfor %}"
    assert render([(source + "{{ ns.t | length }}", DATA)])[0]["text"] == str(100000 * (len(DATA["s"]) + 1))


def test_damaged_templates_fail_cleanly():
    rng = random.Random(4)
    sources = STATEMENTS + [f"{{{{ {line.replace(';;', ',')} }}}}" for line in EXPRESSIONS.strip().splitlines()]
    damaged = []
    for _ in range(3000):
        source, other = rng.choices(sources, k=2)
        at, other_at = rng.randrange(len(source)), rng.randrange(len(other))
        damaged.append(source[:at] + other[other_at:][: rng.randrange(8)] + source[at + rng.randrange(8) :])
    statuses = {answer["status"] for answer in render((source, DATA) for source in damaged)}
    assert {OK, INVALID} <= statuses <= {OK, INVALID, UNSUPPORTED, LIMIT}


def test_any_allocation_may_fail():
    answer = render([("".join(STATEMENTS[:15]) * 8, DATA)], starve=True)[0]
    assert answer["text"] == expected("".join(STATEMENTS[:15]) * 8, DATA)
