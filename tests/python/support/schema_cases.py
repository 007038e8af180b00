"""JSON Schemas, each with some valid instances. The tests and bench/grammar_speed.py share them."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, HttpUrl

PROSE = (
    'The ferry left at dawn, and by noon the "Île de Ré" was only a line on the water.\nNobody spoke of turning back.'
)
STRING, INTEGER, NUMBER, BOOLEAN, NULL = ({"type": name} for name in ("string", "integer", "number", "boolean", "null"))


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def formatted(name, *instances):
    return STRING | {"format": name}, list(instances)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    colour: Colour | None = None


class Household(BaseModel):
    name: str = Field(min_length=1, max_length=40)
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)


class Section(BaseModel):
    title: str
    body: str | None = None
    sections: list["Section"] = []


class Order(BaseModel):
    id: uuid.UUID
    placed: datetime.datetime
    price: decimal.Decimal
    weight: float = Field(gt=0, lt=1000)
    shop: HttpUrl
    host: ipaddress.IPv4Address


class Report(BaseModel):
    point: tuple[int, float, str]
    counts: dict[str, int]
    by_colour: dict[Colour, bool]
    by_code: dict[Annotated[str, Field(pattern="^[A-Z]{2}$")], int]
    extra: Any


def from_model(value):
    return type(value).model_json_schema(), [value.model_dump(mode="json")]


AN_ID = "123e4567-e89b-42d3-a456-426614174000"
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
LINKED = record(["value"], value=INTEGER, next={"$ref": "#"})
TERM = {"anyOf": [INTEGER, record(op={"enum": ["+", "*"]}, args=array({"$ref": "#/$defs/term"}, maxItems=2))]}

CASES = {
    "anything": ({}, [None, 1.5, PROSE, [1, [True]], {"a": {"b": []}, "": PROSE}]),
    "true": (True, [0, {}]),
    "null": (NULL, [None]),
    "boolean": (BOOLEAN, [True, False]),
    "integer": (INTEGER, [0, -17, 2**64 - 1]),
    "number": (NUMBER, [0, -0.25, 1e-07, 6.02e23]),
    "string": (STRING, ["", PROSE, '\\ " \t \x01 \x7f', "日本語 🦙"]),
    "several types": ({"type": ["string", "null", "integer"], "maxLength": 3, "minimum": 5}, ["abc", None, 5]),
    "enum": ({"enum": ["red", "réd", 'a"b\n', 1, 2.5, None, True, [1, {"a": "b"}], {}]}, ["red", 'a"b\n', 2.5, {}]),
    "filtered enum": (STRING | {"enum": ["a", "bb", "cc1", 7], "minLength": 2, "pattern": "^[a-z]+$"}, ["bb"]),
    "bounded enum": ({"enum": [1, 2.0, 2.5, 3, 10], "minimum": 2, "exclusiveMaximum": 10}, [2, 2.0, 2.5, 3]),
    "const": ({"const": {"a": [1, 2], "b": None}}, [{"a": [1, 2], "b": None}]),
    "lengths": (STRING | {"minLength": 2, "maxLength": 5}, ["ab", "🦙🦙🦙🦙🦙", "\n\n"]),
    "long limit": (STRING | {"maxLength": 100_000}, [PROSE]),
    "middling limit": (STRING | {"minLength": 10, "maxLength": 120}, [PROSE]),
    "anchored pattern": (STRING | {"pattern": r"^\d{3}-[A-Z]{2,4}(\.\w+)?$"}, ["123-AB", "000-WXYZ.a_1"]),
    "unanchored pattern": (STRING | {"pattern": "[0-9]{2}"}, ["42", "room 101, upstairs"]),
    "half anchored": (STRING | {"pattern": "^a|,$"}, ["a cat", "and so,", ","]),
    "pattern with quotes": (STRING | {"pattern": r'^"[^"]*"\\\n.$'}, ['"a b"\\\n"']),
    "pattern and lengths": (STRING | {"pattern": "^[a-z]+@[a-z]+$", "minLength": 6, "maxLength": 8}, ["abc@de"]),
    "look-ahead": (STRING | {"pattern": r"^(?=.*[A-Z])(?=.*[0-9]).{6,12}$"}, ["hunter2A"]),
    "integer range": (INTEGER | {"minimum": -15, "maximum": 1234}, [-15, 0, 999, 1234]),
    "exclusive integers": (INTEGER | {"exclusiveMinimum": 9, "exclusiveMaximum": 100.5}, [10, 100]),
    "unsigned 64 bits": (INTEGER | {"minimum": 0, "maximum": 18446744073709551615}, [0, 2**63]),
    "number range": (NUMBER | {"minimum": -1.5, "maximum": 2.25}, [-1.5, 0, 2.25, 2.2499]),
    "open unit interval": (NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0.001, 0.999999]),
    "multiple": (INTEGER | {"multipleOf": 7, "minimum": 1, "maximum": 500}, [7, 497]),
    "fractional multiple": (NUMBER | {"multipleOf": 0.25, "minimum": -10, "maximum": 10}, [-0.75, 2.5, 3]),
    "date": formatted("date", "2024-02-29", "2000-02-29", "1999-12-31"),
    "time": formatted("time", "23:59:59Z", "08:30:00.5-07:00"),
    "date-time": formatted("date-time", "2026-01-31T12:00:00.123456+01:00"),
    "duration": formatted("duration", "P3DT4H", "PT30S", "P2W"),
    "email": formatted("email", "first.last+tag@mail.example.org"),
    "hostname": formatted("hostname", "localhost", "a-b.example.com"),
    "ipv4": formatted("ipv4", "192.0.2.255"),
    "ipv6": formatted("ipv6", "::", "::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8"),
    "uuid": formatted("uuid", AN_ID),
    "uri": formatted("uri", "https://example.com:8080/a/b%20c?q=1#top", "mailto:a@example.com", "file:///etc"),
    "uri-reference": formatted("uri-reference", "../a?b", "#top", "https://example.com"),
    "json-pointer": formatted("json-pointer", "", "/a~1b/0"),
    "regex": formatted("regex", r"^[a-z]+(\.\d{1,3}|x)*$"),
    "uri-template": formatted("uri-template", "https://example.com/{id}{?a,b}"),
    "relative-json-pointer": formatted("relative-json-pointer", "1/a", "0#"),
    "base64": formatted("base64", "Y3JpYQ=="),
    "list": (array(STRING), [[], ["one", PROSE]]),
    "counted list": (array(INTEGER, minItems=2, maxItems=4), [[1, 2], [1, 2, 3, 4]]),
    "list of anything": ({"type": "array", "maxItems": 2}, [[], [{}, "x"]]),
    "matrix": (array(array(NUMBER, minItems=2, maxItems=2), minItems=1), [[[1, 2.5], [3, 4]]]),
    "tuple": ({"type": "array", "prefixItems": [STRING, BOOLEAN]}, [["a", True]]),
    "tuple and rest": (array(NULL, prefixItems=[INTEGER, STRING], minItems=1), [[1], [1, "a"], [1, "a", None, None]]),
    "closed tuple": (array(False, prefixItems=[INTEGER, INTEGER]), [[], [1, 2]]),
    "any object": ({"type": "object"}, [{}, {"summary": PROSE, "n": [1]}]),
    "free-form object": (record(), [{}, {"a": 1}]),
    "optional properties": (record([], a=INTEGER, b=STRING, c=BOOLEAN), [{}, {"b": "x"}, {"a": 1, "c": True}]),
    "mixed properties": (record(["b"], a=NULL, b=STRING, c=NULL), [{"b": PROSE}, {"a": None, "b": "", "c": None}]),
    "odd names": (record(**{'a"b': NULL, "é\n": NULL, "": NULL}), []),
    "required but undescribed": (record(["a", "b"], a=INTEGER), [{"a": 1, "b": [None]}]),
    "extra properties": (record(a=INTEGER) | {"additionalProperties": STRING}, [{"a": 1, "ab": "x", "note": PROSE}]),
    "map": ({"type": "object", "additionalProperties": NUMBER, "minProperties": 1, "maxProperties": 2}, [{"x": 1}]),
    "key patterns": (
        {"type": "object", "patternProperties": {"^i": INTEGER, "s$": STRING}, "additionalProperties": NULL},
        [{"id": 1, "names": "x", "other": None}],
    ),
    "key names": ({"type": "object", "propertyNames": {"pattern": "^[a-z]+$", "maxLength": 3}}, [{"abc": 1}]),
    "forbidden property": (record([], a=False, b=NULL), [{"b": None}]),
    "anyOf": ({"anyOf": [STRING | {"maxLength": 2}, array(NULL), INTEGER]}, ["ab", [None], 3]),
    "anyOf with one start": ({"anyOf": [record(a=STRING, b=NULL), record(a=STRING)]}, [{"a": PROSE}]),
    "anyOf beside properties": (
        record([], a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 2}, {"a": 1, "b": 2}],
    ),
    "oneOf by type": ({"oneOf": [STRING, NUMBER, {"const": None}]}, ["a", 1, None]),
    "oneOf by property": ({"oneOf": [record(a=INTEGER), record(b=INTEGER)]}, [{"a": 1}, {"b": 1}]),
    "oneOf that overlaps": (
        record([], a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 2}],
    ),
    "oneOf by format": (STRING | {"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}, ["192.0.2.1", "::1"]),
    "conditions": (
        record([], a={"enum": [1, 2]}, b={"const": [1]}, c=array({"enum": [1, 2]}, uniqueItems=True))
        | {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"b": ["a"]}}
        | {"not": {"properties": {"b": {"const": [1]}}, "additionalProperties": False}},
        [{"a": 1, "b": [1]}, {"c": [2, 1]}],
    ),
    "allOf of objects": ({"allOf": [record(a=INTEGER), record(b=STRING, a={"minimum": 5})]}, [{"a": 5, "b": PROSE}]),
    "allOf of patterns": ({"allOf": [STRING | {"pattern": "^[a-c]+$"}, {"pattern": "b"}, {"maxLength": 3}]}, ["cab"]),
    "$ref with siblings": ({"$defs": {"a/b c": INTEGER}, "$ref": "#/$defs/a~1b%20c", "maximum": 3}, [3, -8]),
    "linked list": (LINKED, [{"value": 1, "next": {"value": 2, "next": {"value": 3}}}]),
    "expression": ({"$defs": {"term": TERM}, "$ref": "#/$defs/term"}, [1, {"op": "+", "args": [1, 2]}]),
    "pydantic union": from_model(Household(name="The Mill", pets=[Cat(lives=9), Dog(colour=Colour.RED)])),
    "pydantic recursion": from_model(Section(title="Voyage", body=PROSE, sections=[Section(title="Dawn", body=PROSE)])),
    "pydantic formats": from_model(
        Order(
            id=AN_ID, placed="2026-03-01T09:00:00Z", price="9.50", weight=0.4, shop="https://a.example", host="0.0.0.0"
        )
    ),
    "pydantic containers": from_model(
        Report(point=(1, 2.5, "x"), counts={"a": 1}, by_colour={"red": True}, by_code={"FR": 33}, extra=[PROSE])
    ),
    "zod object": (
        record(
            email=STRING | {"format": "email", "pattern": ZOD_EMAIL},
            age=INTEGER | {"minimum": -9007199254740991, "maximum": 9007199254740991},
            nickname={"anyOf": [{"not": {}}, STRING]},
            id=STRING | {"format": "cuid2", "pattern": "^[0-9a-z]+$"},
        )
        | {"$schema": "https://json-schema.org/draft/2020-12/schema", "additionalProperties": False},
        [{"email": "a.b@example.com", "age": 41, "nickname": "Captain", "id": "tz4a98xx"}],
    ),
    "zod draft 7 tuple": (
        array([STRING, {"$ref": "#/items/0"}], minItems=2, additionalItems=INTEGER)
        | {"$schema": "http://json-schema.org/draft-07/schema#"},
        [["a", "b"], ["a", "b", 3]],
    ),
    "draft 4 bounds": (
        INTEGER
        | {"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "$schema": "http://json-schema.org/draft-04/schema#"},
        [2, 3],
    ),
    "edit tool": (
        record(["path", "old", "new"], path=STRING, old=STRING, new=STRING | {"maxLength": 2000}, all=BOOLEAN),
        [{"path": "src/main.c", "old": 'if (n > 0) {\n\tputs("some");\n}', "new": PROSE, "all": False}],
    ),
}
