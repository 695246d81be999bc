"""What config.toml can say, and the requests about saved commands.

Sizes are in bytes and durations in milliseconds, however they were written.
"""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from runwatch.core.model.options import (
    DURATION,
    SIZE,
    SIZE_LIMIT,
    TIME_LIMIT,
    Option,
    options_of,
    with_fields,
)
from runwatch.core.model.request import Call
from runwatch.core.model.runs import RunSpec

PREVIEW_TOOL = "expose_preview"

Size = Annotated[int, Meta(gt=0, extra={"unit": "size"})]
Duration = Annotated[int, Meta(gt=0, extra={"unit": "duration"})]
Pause = Annotated[int, Meta(ge=0, extra={"unit": "duration"})]
Count = Annotated[int, Meta(gt=0, le=(1 << 63) - 1)]


class Limits(Struct, frozen=True):
    """The [limits] table: how much output and how many runs the supervisor takes on."""

    log_size: Size = 1 << 30
    journal_size: Size = 256 << 20  # how much of a stream a runner may keep in a file while disconnected
    runs_per_host: Count = 256
    queued_per_host: Count = 10_000


class Retention(Struct, frozen=True):
    """The [retention] table: when the logs of finished runs are pruned. By default they never are."""

    max_age: Duration | None = None
    max_size: Size | None = None


class SupervisorSettings(Struct, frozen=True):
    """The [supervisor] table."""

    idle_exit: Duration = 600_000


class Flavor(Struct, frozen=True):
    """A [flavors.NAME] table: a named size of sandbox."""

    cpus: Annotated[float, Meta(gt=0, le=1 << 63)] | None = None
    memory: Size | None = None


class Exemption(NamedTuple):
    """A private address or range that a sandbox may reach although its network is `public`."""

    addresses: IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Exemption":
        """Parse an address, an address with a port, or a range. Raise ValueError if it is none of them."""
        with_port = re.fullmatch(r"\[(.+)\]:(\d{1,5})|([^:]+):(\d{1,5})", text)
        address, port = filter(None, with_port.groups()) if with_port else (text, None)
        try:
            if port is None or 0 < int(port) < 65536:
                return cls(ip_network(address), int(port) if port else None)
        except ValueError:
            pass
        raise ValueError(
            f"{text[:100]!r} is not an address; write one as 10.0.5.7, 10.0.5.7:3128 or 10.0.5.0/24"
        )


class SandboxSettings(Struct, frozen=True):
    """The [sandboxes] table: the defaults and limits of new sandboxes."""

    host: str | None = None  # `docker` where there is one, else `local`
    image: str = "python:3.12"
    ttl: Duration = 3_600_000
    max_ttl: Duration = 86_400_000
    flavor: str | None = None
    processes: Count = 1024
    keep_snapshots: Count = 3  # how many automatic snapshots of each image stay
    exempt: Annotated[tuple[str, ...], Meta(max_length=50)] = ()  # each is parsed as an `Exemption`

    def __post_init__(self) -> None:
        for text in self.exempt:
            Exemption.parse(text)


class ApprovalSettings(Struct, frozen=True):
    """The [approvals] table."""

    expiry: Duration = 3_600_000


class Grants(Struct, frozen=True):
    """A [workspaces.NAME] table: the secrets and tools that its users may name. They never see the values."""

    secrets: dict[str, str] = {}
    secret_files: dict[str, str] = {}  # each is read at every use
    tools: tuple[str, ...] = ()  # the tools that its runs can call through the bridge


class Tool(Struct, frozen=True):
    """A [tools.NAME] table: a command on this machine, which gets a call's arguments as JSON on stdin."""

    command: str | tuple[str, ...]  # shell text, or a program and its arguments
    description: str = ""
    input_schema: dict[str, Any] = {}
    env: dict[str, str] = {}
    timeout: Duration = 60_000

    def __post_init__(self) -> None:
        if not "".join(self.command[:1] if isinstance(self.command, tuple) else self.command).strip():
            raise ValueError("its command is empty")


class GatewaySettings(Struct, frozen=True):
    """The [gateway] table, for MCP and HTTP."""

    wait: Duration = 50_000  # how long an MCP tool waits for a run before it answers `running`
    requests_per_second: Count = 100  # for each token


class DashboardSettings(Struct, frozen=True):
    """The [dashboard] table."""

    theme: str = "dark"
    keys: dict[str, str] = {}  # an action's id, and its keys with commas between


# In a file, an amount is written with its unit.
_AMOUNTS = {
    DURATION: Pause,
    TIME_LIMIT: Duration,
    SIZE: Annotated[int, Meta(ge=0, extra={"unit": "size"})],
    SIZE_LIMIT: Size,
}


def _setting(option: Option) -> tuple[str, Any, Any]:
    """Return the key, type and default that an option of a run has in a saved command."""
    kind: Any = _AMOUNTS.get(option.kind, option.type)
    return option.name, kind | None if option.default is None else kind, option.default


@with_fields(map(_setting, options_of(RunSpec).values()))
class CommandSettings(Struct, frozen=True, omit_defaults=True):
    """A [commands.NAME] table: a saved command. It has a further key for each option of a run."""

    command: str | tuple[str, ...]  # shell text, or a program and its arguments
    target: str = ""

    def __post_init__(self) -> None:
        if not "".join(self.command[:1] if isinstance(self.command, tuple) else self.command).strip():
            raise ValueError("its command is empty")
        if any("=" in name for name in self.secrets):  # type: ignore[attr-defined]
            raise ValueError("secrets takes only names, whose values come from your environment")


class Settings(Struct, frozen=True):
    """The whole of config.toml."""

    limits: Limits = Limits()
    retention: Retention = Retention()
    supervisor: SupervisorSettings = SupervisorSettings()
    sandboxes: SandboxSettings = SandboxSettings()
    flavors: dict[str, Flavor] = {}
    approvals: ApprovalSettings = ApprovalSettings()
    workspaces: dict[str, Grants] = {}
    tools: dict[str, Tool] = {}
    gateway: GatewaySettings = GatewaySettings()
    dashboard: DashboardSettings = DashboardSettings()
    commands: dict[str, CommandSettings] = {}

    def __post_init__(self) -> None:
        for name in self.tools:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) or name == PREVIEW_TOOL:
                raise ValueError(
                    f"{name!r} is not a name for a tool: use letters, digits, _ and -, but not {PREVIEW_TOOL}"
                )
        for workspace, grants in self.workspaces.items():
            if unknown := set(grants.tools) - set(self.tools):
                raise ValueError(
                    f"workspaces.{workspace}.tools names {min(unknown)!r}, which is not under [tools]"
                )


class SavedCommand(Struct, frozen=True):
    """A command that is saved under a name, with its target and options."""

    name: str
    spec: RunSpec  # its target may be "", for one to be chosen
    editable: bool = True  # false for one that is written in config.toml


class ListSaved(Call[list[SavedCommand]], frozen=True):
    """List the saved commands, in the order of their names."""


class SaveCommand(Call[None], frozen=True):
    """Save a command, in the place of any that has this name."""

    name: str
    spec: RunSpec


class RemoveSaved(Call[None], frozen=True):
    """Remove a saved command, unless it is written in config.toml."""

    repeatable = False
    name: str
