"""What is typed into the sandbox form, and the request that it stands for."""

import os
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Capability
from runwatch.core.model.options import options_of
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import CreateSandbox, SandboxSpec, Volume
from runwatch.tui.access import rights
from runwatch.tui.form_input import absolute_path, field_errors
from runwatch.tui.option_text import blank_values, parse_option, secret_values

OPTIONS = options_of(SandboxSpec)

# What a host must be capable of for an option to be offered.
_NEEDS = {
    "snapshot": Capability.SNAPSHOTS,
    "image": Capability.IMAGES,
    "flavor": Capability.LIMITS,
    "cpus": Capability.LIMITS,
    "memory_bytes": Capability.LIMITS,
    "network": Capability.NETWORK_OFF,
    "volumes": Capability.VOLUMES,
}
_REPLACED_BY = {"image": "snapshot", "cpus": "flavor", "memory_bytes": "flavor"}


class SandboxDraft:
    """The text of each field, by its name in `SandboxSpec`, which is also what an error's `field` gives."""

    def __init__(self, **values: str | bool) -> None:
        self.values: dict[str, Any] = blank_values(SandboxSpec) | values

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def replace(self, **values: str | bool) -> "SandboxDraft":
        return SandboxDraft(**self.values | values)

    def applicable(self, capabilities: Collection[Capability]) -> list[str]:
        """Return the fields that a host supports, apart from those that another's value has replaced."""
        supported = [name for name in OPTIONS if name not in _NEEDS or _NEEDS[name] in capabilities]
        filled = {name for name in supported if self[name]}
        return [name for name in supported if _REPLACED_BY.get(name) not in filled]

    def only(self, fields: Collection[str]) -> "SandboxDraft":
        """Return the draft with all other fields emptied."""
        return SandboxDraft(**{name: self[name] for name in fields})

    def request(self) -> CreateSandbox:
        """Return the request that creates the sandbox. An error names the `field` at fault."""
        spec = SandboxSpec(**{name: parse_option(option, self[name]) for name, option in OPTIONS.items()})
        with field_errors("volumes"):
            spec = replace(spec, volumes=tuple(map(_with_absolute_source, spec.volumes)))
        return CreateSandbox(spec, Launch(secrets=secret_values(spec.secret_names)))


def _with_absolute_source(volume: Volume) -> Volume:
    """Resolve a source that is a path: no shell has expanded it, and the supervisor runs elsewhere."""
    if rights().workspace and volume.source.startswith((".", "~", "/")):
        raise InvalidInput("only the owner can mount a path; name a volume, as cache:/cache")
    if volume.source.startswith((".", "~")):
        return replace(volume, source=os.path.normpath(absolute_path(volume.source)))
    return volume
