"""What a workspace may ask of a sandbox, and the names that keep its own apart."""

import re

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.model.errors import NotAllowed, TooMany
from runwatch.core.model.sandboxes import Sandbox, SandboxSpec
from runwatch.core.model.units import format_size
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.store.workspaces import Bound


def check_request(spec: SandboxSpec, bound: Bound) -> None:
    if paths := [volume.source for volume in spec.volumes if volume.is_host_path]:
        raise NotAllowed(
            f"a path of the host, as {paths[0][:100]}, is the owner's alone; use a named volume",
            field="volumes",
        )
    if spec.image is not None:
        _check_image(spec.image, bound, "image")


def confined(sandbox: Sandbox, bound: Bound) -> Sandbox:
    workspace = bound.workspace
    _check_image(sandbox.image or "", bound, "snapshot" if sandbox.snapshot else "image")
    if workspace.cpus and (sandbox.cpus or 0) > workspace.cpus:
        raise NotAllowed(
            f"a sandbox of '{workspace.name}' has at most {workspace.cpus:g} CPUs; ask for less", field="cpus"
        )
    if workspace.memory_bytes and (sandbox.memory_bytes or 0) > workspace.memory_bytes:
        most = format_size(workspace.memory_bytes)
        raise NotAllowed(
            f"a sandbox of '{workspace.name}' has at most {most}; ask for less", field="memory_bytes"
        )
    own = f"runwatch-{workspace.name}-{bound.id}"
    return replace(
        sandbox,
        cpus=sandbox.cpus or workspace.cpus,
        memory_bytes=sandbox.memory_bytes or workspace.memory_bytes,
        network_name=own if sandbox.network else None,
        volumes=tuple(replace(volume, source=f"{own}.{volume.source}") for volume in sandbox.volumes),
    )


def fits(sandbox: Sandbox, bound: Bound) -> bool:
    """Whether one that was confined earlier could still be asked for."""
    workspace = bound.workspace
    longest_ms = round((sandbox.max_expires_at - sandbox.created_at).total_seconds() * 1000)
    limits = (
        (sandbox.cpus, workspace.cpus),
        (sandbox.memory_bytes, workspace.memory_bytes),
        (longest_ms, workspace.max_ttl_ms),
    )
    return (
        is_listed(sandbox.image or "", bound)
        and sandbox.network_mode.narrowed_to(workspace.network_mode) is sandbox.network_mode
        and all(not most or (own and own <= most) for own, most in limits)
    )


def check_count(manager: SandboxManager, caller: Caller) -> None:
    """With the new one admitted, so that two at once can't both be the last."""
    if not caller.membership:
        return
    workspace = caller.membership.bound.workspace
    own = [
        kept
        for kept in manager.kept.values()
        if kept.sandbox.workspace == workspace.name and not kept.state.gone
    ]
    if len(own) > workspace.max_sandboxes:
        raise TooMany(
            f"'{workspace.name}' has its limit of {workspace.max_sandboxes} sandboxes; remove one, or wait"
        )


def is_listed(image: str, bound: Bound) -> bool:
    if bound.any_image:  # by name: a snapshot's tag, or an id, could be another workspace's
        return not re.search(r"runwatch-snapshot|^(sha256:)?[0-9a-f]+$", image)
    return image.removesuffix(":latest") in [one.removesuffix(":latest") for one in bound.workspace.images]


def _check_image(image: str, bound: Bound, field: str) -> None:
    workspace = bound.workspace
    if not is_listed(image, bound):
        raise NotAllowed(
            f"the image '{image[:200]}' is not listed for '{workspace.name}';"
            f" use {', '.join(workspace.images[:10])}",
            field=field,
        )
