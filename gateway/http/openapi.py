"""Builds the OpenAPI document from the routes' own types and docstrings."""

import inspect
import re
from collections.abc import Sequence
from types import UnionType
from typing import Any, get_args

import msgspec

import runwatch
from runwatch.gateway.http.guard import HEALTH_PATH
from runwatch.gateway.http.replies import Failure
from runwatch.gateway.http.routes.runs import Frame
from runwatch.gateway.http.routing import BYTES, JSON, Input, Route

Schema = dict[str, Any]

ERRORS = {
    400: "Bad input",
    401: "No valid token",
    403: "Not allowed",
    404: "No such thing, or another workspace's",
    409: "A conflict",
    413: "Too large",
    429: "Too many",
    500: "The server's own fault",
    502: "The host failed",
    503: "The server is stopping, or the supervisor did not answer",
}


def document(routes: Sequence[Route]) -> Schema:
    """Return the document. It lists no `servers`, so each path is relative to where it was fetched."""
    schemas: Schema = {}
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path.replace(":path}", "}"), {})[route.method.lower()] = _operation(
            route, schemas
        )
    failure = {JSON: {"schema": _schema(Failure, schemas)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "runwatch", "version": runwatch.__version__, "description": "MCP is at /mcp."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                str(status): {"description": meaning, "content": failure}
                for status, meaning in ERRORS.items()
            },
            "schemas": dict(sorted(schemas.items())),
        },
    }


def _operation(route: Route, schemas: Schema) -> Schema:
    summary, _, description = (inspect.getdoc(route.handle) or "").partition("\n\n")
    operation: Schema = {
        "operationId": route.handle.__name__,
        "summary": summary,
        "parameters": _parameters(route),
        "responses": {str(route.status): {"description": summary, "content": _reply(route, schemas)}},
    }
    if description:
        operation["description"] = description
    if route.path == HEALTH_PATH:
        operation["security"] = []
    for status in (400, 403) if route.path == HEALTH_PATH else ERRORS:
        operation["responses"][str(status)] = {"$ref": f"#/components/responses/{status}"}
    if (body := route.types.get("body")) is bytes:
        operation["requestBody"] = {"content": {BYTES: {}}}
    elif body:
        operation["requestBody"] = {
            "required": any(field.required for field in msgspec.structs.fields(body)),
            "content": {JSON: {"schema": _schema(body, schemas)}},
        }
    return operation


def _parameters(route: Route) -> list[Schema]:
    text = {"type": "string"}
    kind = route.types.get("query", Input)
    query = msgspec.json.schema_components([kind])[1][kind.__name__]
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": text}
            for name in re.findall(r"\{(\w+)", route.path)
        ),
        *(
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ),
        *({"name": name, "in": "header", "schema": text} for name in route.headers),
    ]


def _reply(route: Route, schemas: Schema) -> Schema:
    if route.media_type != JSON:
        return {route.media_type: {}}
    found: Schema = {}
    schema = _schema(Frame if route.is_websocket else route.types["return"], found)
    for record in found.values():
        if "properties" in record:  # a reply leaves out no field, though its type has a default
            record["required"] = list(record["properties"])
    schemas.update(found)
    return {JSON: {"schema": schema}}


def _schema(kind: Any, schemas: Schema) -> Schema:
    """Return a type's schema, and add the named ones that it uses to `schemas`."""
    if isinstance(kind, UnionType):
        return {"anyOf": [_schema(choice, schemas) for choice in get_args(kind)]}
    (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    schemas.update(named)
    return schema
