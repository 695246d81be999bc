"""From a request's query and body to typed fields, or to an error that names the one at fault."""

import codecs
from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct

from runwatch.core.model.errors import InvalidInput

NULL = msgspec.Raw(b"null")


class Input(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A body or a query. As it is, the query of a route that takes none."""


def fields_of(
    name: str, *kinds: type[Struct], without: Collection[str] = (), optional: Collection[str] = ()
) -> type[Struct]:
    """An input with the arguments of MCP tools, so that their defaults and limits are stated once.

    Where two of the kinds have a field of one name, the later one's counts.
    """
    fields = {
        one.name: (one.name, one.type | None, None)
        if one.name in optional
        else (one.name, one.type, one.default)
        for kind in kinds
        for one in msgspec.structs.fields(kind)
        if one.name not in without
    }
    return msgspec.defstruct(name, list(fields.values()), bases=(Input,), kw_only=True)


def parse_query(query: bytes, kind: type[Any]) -> Any:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:  # replacing the bytes would name another file
        raise InvalidInput("the query is not UTF-8; percent-encode the UTF-8 of each value") from None
    if len(dict(pairs)) < len(pairs):
        raise InvalidInput("the query gives a parameter twice; give each once, with commas in a list")
    try:
        return msgspec.convert(dict(pairs), kind, strict=False)
    except msgspec.ValidationError as error:
        raise _refusal("query", error, kind) from None


def parse_body(content: bytes, kind: type[Any]) -> Any:
    """Whatever its Content-Type, which `curl -d` gets wrong. A null counts as left out."""
    if kind is bytes:
        return content
    try:
        fields = msgspec.json.decode(
            content.removeprefix(codecs.BOM_UTF8) or b"{}", type=dict[str, msgspec.Raw]
        )
        for name in kind.__struct_fields__:
            if fields.get(name) == NULL:
                del fields[name]
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind)
    except msgspec.ValidationError as error:
        raise _refusal("body", error, kind) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON in UTF-8 ({str(error)[:200]}); send an object") from None


def _refusal(part: str, error: msgspec.ValidationError, kind: type[Any]) -> InvalidInput:
    takes = ", ".join(kind.__struct_fields__) or "nothing"
    return InvalidInput(f"the {part} is wrong ({str(error)[:200]}); it takes {takes}")
