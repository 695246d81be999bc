"""Holds replies against an OpenAPI document."""

import re

from jsonschema import Draft202012Validator


class Contract:
    def __init__(self, document):
        self.document = document
        self.succeeded = set()
        for schema in self.document["components"]["schemas"].values():
            if "properties" in schema:  # the document leaves room for later fields; today's must all be in it
                schema["additionalProperties"] = False

    @property
    def operations(self):
        return {
            (method.upper(), path): operation
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }

    def check(self, reply):
        found = [
            operation
            for (method, path), operation in self.operations.items()
            if method == reply.request.method and re.fullmatch(_pattern(path), reply.url.path)
        ]
        if not found:
            assert reply.status_code >= 400 or reply.url.path == "/mcp" or reply.request.method != "GET"
            return
        [operation] = found
        described = operation["responses"][str(reply.status_code)]
        if reference := described.get("$ref"):
            described = self.document["components"]["responses"][reference.rpartition("/")[2]]
        content = described["content"][reply.headers["content-type"].partition(";")[0]]
        if "schema" in content:
            reply.read()
            self.validate(reply.json(), content["schema"])
        if reply.is_success:
            self.succeeded.add(operation["operationId"])

    def check_frame(self, frame):
        operation = self.operations["GET", "/api/runs/{id}/stream"]
        self.validate(frame, operation["responses"]["101"]["content"]["application/json"]["schema"])
        self.succeeded.add(operation["operationId"])

    def validate(self, value, schema):
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)


def _pattern(path):
    return re.sub(r"\{\w+\}", "[^/]+", path.replace("{app}", ".+"))
