"""What a tool is, and what one call of it has to work with."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from runwatch.core.client.aio import AsyncClient
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.feeding import Feeder
from runwatch.gateway.operations.waiting import Patience


class Call(NamedTuple):
    client: AsyncClient
    patience: Patience
    feeder: Feeder


class Tool(NamedTuple):
    title: str
    description: str
    takes: type[Arguments]
    returns: object
    perform: Callable[[Call, Any], Awaitable[Struct]]
    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = False  # what it runs may reach the network
    shapes: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # schemas of arguments whose types say too little
