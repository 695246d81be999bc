"""What is typed into the sandbox form, and the request that it stands for."""

import math
import os
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Capability
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import CreateSandbox, Network, SandboxSpec, Volume
from runwatch.core.model.units import parse_duration, parse_size
from runwatch.tui import form_input
from runwatch.tui.access import rights
from runwatch.tui.option_text import secrets_named

Value = TypeVar("Value")

NEEDS = {
    "snapshot": Capability.SNAPSHOTS,
    "image": Capability.IMAGES,
    "flavor": Capability.LIMITS,
    "cpus": Capability.LIMITS,
    "memory_bytes": Capability.LIMITS,
    "network": Capability.NETWORK_OFF,
    "volumes": Capability.VOLUMES,
}
GIVES_WAY_TO = {"image": "snapshot", "cpus": "flavor", "memory_bytes": "flavor"}


class SandboxDraft(NamedTuple):
    """Its fields are named as a SandboxSpec's are, so that an error's `field` is one of them."""

    name: str = ""
    host: str = ""
    snapshot: str = ""
    image: str = ""
    ttl_ms: str = ""
    flavor: str = ""
    cpus: str = ""
    memory_bytes: str = ""
    network: str = ""
    volumes: str = ""
    env: str = ""
    secret_names: str = ""

    def applying(self, capabilities: Collection[Capability]) -> list[str]:
        """The fields that the host can honour, but for those that another has replaced."""
        allowed = [name for name in self._fields if name not in NEEDS or NEEDS[name] in capabilities]
        replacing = {name for name in allowed if getattr(self, name)}
        return [name for name in allowed if GIVES_WAY_TO.get(name) not in replacing]

    def only(self, fields: Collection[str]) -> "SandboxDraft":
        return SandboxDraft(**{name: getattr(self, name) for name in fields})

    def request(self) -> CreateSandbox:
        spec = SandboxSpec(
            name=self.name or None,
            host=self.host or None,
            image=self.image or None,
            snapshot=self.snapshot or None,
            ttl_ms=self._read("ttl_ms", parse_duration),
            flavor=self.flavor or None,
            cpus=self._read("cpus", _cpus),
            memory_bytes=self._read("memory_bytes", parse_size),
            network=Network(self.network) if self.network else None,
            volumes=self._read("volumes", _volumes) or (),
            env=self._read("env", form_input.parse_variables) or {},
            secret_names=form_input.parse_names(self.secret_names),
        )
        with form_input.field_errors("secret_names"):
            return CreateSandbox(spec, Launch(secrets=secrets_named(spec.secret_names)))

    def _read(self, field: str, parse: Callable[[str], Value]) -> Value | None:
        with form_input.field_errors(field):
            return parse(text) if (text := getattr(self, field)) else None


def _cpus(text: str) -> float:
    try:
        cpus = float(text)
    except ValueError:
        cpus = math.nan
    if not 0 < cpus < math.inf:
        raise InvalidInput(f"{text[:40]!r} is not a number of CPUs; write one such as 2 or 0.5")
    return cpus


def _volumes(text: str) -> tuple[Volume, ...]:
    volumes = map(Volume.parse, form_input.shell_words(text, "the list of volumes"))
    return tuple(Volume(_source(each.source), each.path, each.read_only) for each in volumes)


def _source(text: str) -> str:
    """No shell has expanded it, and the supervisor has a directory of its own."""
    if rights().workspace and text.startswith((".", "~", "/")):
        raise InvalidInput("only the owner can mount a path; name a volume, as cache:/cache")
    return os.path.normpath(form_input.absolute_path(text)) if text.startswith((".", "~")) else text
