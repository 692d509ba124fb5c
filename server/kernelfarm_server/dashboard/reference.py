"""The API's OpenAPI document, laid out for reading."""

import json
from collections import defaultdict
from dataclasses import dataclass

from kernelfarm_shared.canonical import Json

_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "maxLength": "at most {} characters",
    "maxItems": "at most {} items",
    "pattern": "matches {}",
}
# Bounds from here on only keep a number within what the database holds.
_NO_REAL_BOUND = 1 << 52
# FastAPI lists its own body for status 422 on every route, but the farm's errors are all of one other form.
_UNUSED_SCHEMAS = ("HTTPValidationError", "ValidationError")

# The words of a type, each with the name of the schema that it links to, if it does.
TypeText = list[tuple[str, str | None]]


@dataclass(frozen=True)
class Field:
    name: str
    type: TypeText
    required: bool
    description: str
    # Its default, limits and examples.
    facts: list[str]
    # For a parameter: path, query or header.
    place: str = ""


@dataclass(frozen=True)
class Operation:
    anchor: str
    method: str
    path: str
    summary: str
    description: str
    parameters: list[Field]
    # By media type.
    body: dict[str, TypeText]
    # By status.
    answers: dict[str, TypeText]


@dataclass(frozen=True)
class Schema:
    name: str
    description: str
    fields: list[Field]
    # For one that has no fields, such as an enum.
    type: TypeText


def reference(document: Json) -> Json:
    sections = defaultdict(list)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            sections[operation.get("tags", ["other"])[0]].append(_operation(method, path, operation))
    schemas = document["components"]["schemas"]
    return {
        "version": document["info"]["version"],
        # Users begin with jobs, and never call the workers' routes themselves.
        "sections": dict(sorted(sections.items(), key=lambda each: {"jobs": -1, "workers": 1}.get(each[0], 0))),
        "schemas": [_schema(name, schemas[name]) for name in sorted(schemas) if name not in _UNUSED_SCHEMAS],
    }


def _operation(method: str, path: str, operation: Json) -> Operation:
    parameters = [
        _field(each["name"], each["schema"], each.get("required", False), each["in"])
        for each in operation.get("parameters", ())
    ]
    bodies = operation.get("requestBody", {}).get("content", {})
    answers = {
        status: next((_type(each["schema"]) for each in answer.get("content", {}).values() if each.get("schema")), [])
        for status, answer in operation["responses"].items()
        if status != "422"
    }
    return Operation(
        anchor=operation["operationId"],
        method=method.upper(),
        path=path,
        summary=operation["summary"].capitalize(),
        description=operation.get("description", ""),
        parameters=parameters,
        body={media_type: _type(each.get("schema", {})) for media_type, each in bodies.items()},
        answers=answers,
    )


def _schema(name: str, schema: Json) -> Schema:
    required = schema.get("required", ())
    fields = [_field(key, each, key in required) for key, each in schema.get("properties", {}).items()]
    return Schema(name, schema.get("description", ""), fields, _type(schema))


def _field(name: str, schema: Json, required: bool, place: str = "") -> Field:
    facts = [f"default {json.dumps(schema['default'])}"] if schema.get("default") not in (None, [], {}, "") else []
    for part in (schema, *schema.get("anyOf", ())):
        limits = ((words, part[key]) for key, words in _LIMITS.items() if key in part)
        facts += [words.format(_limit(value)) for words, value in limits if _limit(value)]
        facts += [f"such as {json.dumps(each)}" for each in part.get("examples", ())]
    # An address cannot spell null. A parameter that may be null is one that may be left out.
    if place and "anyOf" in schema:
        schema = schema | {"anyOf": [each for each in schema["anyOf"] if each.get("type") != "null"]}
    return Field(name, _type(schema), required, schema.get("description", ""), facts, place)


def _limit(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if value >= _NO_REAL_BOUND else f"{value:,.12g}"


def _type(schema: Json) -> TypeText:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [(name, name)]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [word for each in choices for word in [("or", None), *_type(each)]][1:]
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        return [(" | ".join(map(json.dumps, values)), None)]
    if schema.get("items"):
        return [("list of", None), *_type(schema["items"])]
    if isinstance(schema.get("additionalProperties"), dict):
        return [("map to", None), *_type(schema["additionalProperties"])]
    return [(schema.get("format") or schema.get("type", "anything"), None)]
