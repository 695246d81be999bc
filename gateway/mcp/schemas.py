"""JSON schemas in the plain form that every client takes: an object at the top, and no references."""

from typing import Any

import msgspec

Schema = dict[str, Any]


def output_schema(kind: object) -> Schema:
    schema = msgspec.json.schema(kind)
    return {"type": "object"} | _inlined(schema, schema.get("$defs", {}))


def input_schema(kind: object) -> Schema:
    """What may be left out is shown with its plain type, since some models stumble on a union with null."""
    schema = output_schema(kind)
    return schema | {"properties": {name: _not_null(field) for name, field in schema["properties"].items()}}


def _inlined(schema: Schema, definitions: Schema) -> Schema:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    plain = {key: value for key, value in schema.items() if key not in ("$ref", "$defs", "title")}
    if "properties" in plain:
        plain["properties"] = {name: _inlined(one, definitions) for name, one in plain["properties"].items()}
    if "anyOf" in plain:
        plain["anyOf"] = [_inlined(one, definitions) for one in plain["anyOf"]]
    if "items" in plain:
        plain["items"] = _inlined(plain["items"], definitions)
    if "enum" in plain:
        plain["type"] = "string"
    return plain


def _not_null(field: Schema) -> Schema:
    if field.get("default", "") is not None:
        return field
    first, *_ = (choice for choice in field["anyOf"] if choice.get("type") != "null")
    return {key: value for key, value in field.items() if key not in ("anyOf", "default")} | dict(first)
