"""A loopback port of this machine that leads to a server in a target."""

from datetime import datetime

from msgspec import Struct

HIGHEST_PORT = 65535


class Preview(Struct, frozen=True, kw_only=True):
    id: str
    url: str
    target: str  # HOST/NAME
    port: int  # in the target
    relay: str  # how it is carried: "runner" or "address"
    all_accounts: bool = False  # whether the machine's other accounts may connect
    principal: str
    workspace: str | None = None
    created_at: datetime
    listening: bool | None = None  # whether a server was there; known only in the reply to opening it
