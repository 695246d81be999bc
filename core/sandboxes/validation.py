"""Refuses a sandbox that can't be made as requested, or that its workspace does not allow.

Each error's `field` names the option at fault, so that a form can point to it.
"""

import posixpath
import re

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import list_names, one_line
from runwatch.core.model.errors import InvalidInput, NotAllowed, RunwatchError, TooLarge, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.runs import Launch, RunSpec
from runwatch.core.model.sandboxes import SANDBOX_ID, SANDBOX_NAME, Sandbox, SandboxSpec, Volume
from runwatch.core.model.settings import Settings
from runwatch.core.model.units import LARGEST_SIZE, format_duration, format_size
from runwatch.core.runs.command import MAX_NAME_LENGTH, validate
from runwatch.core.store.workspaces import ResolvedWorkspace

IMAGE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]-]{0,511}", re.ASCII)
VOLUME_NAME = re.compile(r"[A-Za-z0-9][\w.-]{1,199}", re.ASCII)
MOST_VOLUMES = 100
FEWEST_CPUS, MOST_CPUS = 0.01, 4096
LEAST_MEMORY = 6 << 20


def check_spec(spec: SandboxSpec, launch: Launch, settings: Settings) -> None:
    """Check what can be checked of a request before its host is known."""
    if spec.name is not None and not SANDBOX_NAME.fullmatch(spec.name):
        raise InvalidInput(
            f"{spec.name[:70]!r} can't be a sandbox's name; use 1 to 63 letters, digits and hyphens,"
            " with no hyphen first",
            field="name",
        )
    if spec.name and SANDBOX_ID.fullmatch(spec.name):
        raise InvalidInput(f"'{spec.name}' would pass for a sandbox's id; choose another name", field="name")
    if spec.image is not None and spec.snapshot is not None:
        raise InvalidInput("there is both an image and a snapshot; give one of them", field="snapshot")
    longest = settings.sandboxes.max_ttl
    if spec.ttl_ms is not None and not 0 < spec.ttl_ms <= longest:
        raise InvalidInput(
            f"a sandbox's lifetime must be above zero and at most {format_duration(longest)};"
            " give another, or raise sandboxes.max_ttl",
            field="ttl_ms",
        )
    _check_volumes(spec.volumes)
    try:
        validate(RunSpec(target="", command=("sh",), env=spec.env, secret_names=spec.secret_names), launch)
    except RunwatchError as error:
        raise type(error)(
            error.message, field="secret_names" if "secret" in error.message else "env"
        ) from None


def _check_volumes(volumes: tuple[Volume, ...]) -> None:
    if len(volumes) > MOST_VOLUMES:
        raise TooLarge(f"a sandbox has at most {MOST_VOLUMES} volumes; give fewer", field="volumes")
    taken: set[str] = set()
    for volume in volumes:
        path, problem = "/" + posixpath.normpath(volume.path).lstrip("/"), None
        if "\0" in str(volume) or len(str(volume)) > MAX_NAME_LENGTH:
            problem = f"it has a NUL or over {MAX_NAME_LENGTH:,} characters; correct it"
        elif not volume.is_host_path and not VOLUME_NAME.fullmatch(volume.source):
            problem = "its source must be an absolute path, or a name of two or more letters, digits and _.-"
        elif not volume.path.startswith("/"):
            problem = "its place in the sandbox must be an absolute path, as /data"
        elif path.split("/")[1] in ("", "dev", "proc", "sys"):
            problem = "the sandbox needs that place itself; choose another, as /data"
        elif path in taken:
            problem = "another volume is at that place; choose a different one"
        if problem:
            raise InvalidInput(f"the volume '{one_line(str(volume))}' won't do: {problem}", field="volumes")
        taken.add(path)


def check_image(image: str) -> None:
    if not IMAGE.fullmatch(image) or ".." in image or "//" in image:
        raise InvalidInput(f"{image[:100]!r} is not an image's name; write one as python:3.12", field="image")


def check_flavor(flavor: str, settings: Settings) -> None:
    if flavor not in settings.flavors:
        known = f"choose from {list_names(settings.flavors)}" if settings.flavors else "add it to config.toml"
        raise InvalidInput(f"there is no flavor '{one_line(flavor)}'; {known}", field="flavor")


def check_limits(cpus: float | None, memory: int | None) -> None:
    if cpus is not None and not FEWEST_CPUS <= cpus <= MOST_CPUS:
        raise InvalidInput(f"{cpus:g} CPUs won't do; give a number from {FEWEST_CPUS} up", field="cpus")
    if memory is not None and not LEAST_MEMORY <= memory <= LARGEST_SIZE:
        raise InvalidInput(
            f"{format_size(memory)} of memory won't do; give 6 MiB or more, as 512MiB", field="memory_bytes"
        )


def check_host(host: Host, spec: SandboxSpec) -> None:
    """Refuse the options that the host can't honour."""
    needs = (
        ("image", spec.image is not None, Capability.IMAGES, "start from an image (--image)"),
        ("snapshot", spec.snapshot is not None, Capability.SNAPSHOTS, "start from a snapshot (--from)"),
        ("flavor", spec.flavor is not None, Capability.LIMITS, "limit CPU and memory (--flavor)"),
        ("cpus", spec.cpus is not None, Capability.LIMITS, "limit CPU (--cpus)"),
        ("memory_bytes", spec.memory_bytes is not None, Capability.LIMITS, "limit memory (--memory)"),
        ("volumes", bool(spec.volumes), Capability.VOLUMES, "mount a volume (-v)"),
    )
    for field, wanted, capability, what in needs:
        if wanted and capability not in host.capabilities:
            raise Unsupported(f"'{host.name}' can't {what}; leave that out, or use another host", field=field)


def check_workspace_request(spec: SandboxSpec, resolved: ResolvedWorkspace) -> None:
    """Refuse a path of the host, or an unlisted image, to a workspace's user."""
    if paths := [volume.source for volume in spec.volumes if volume.is_host_path]:
        raise NotAllowed(
            f"a path of the host, as {paths[0][:100]}, is the owner's alone; use a named volume",
            field="volumes",
        )
    if spec.image is not None:
        _require_allowed_image(spec.image, resolved, "image")


def confine(sandbox: Sandbox, resolved: ResolvedWorkspace) -> Sandbox:
    """Apply a workspace's limits to a sandbox, and give it the workspace's own network and volumes."""
    workspace = resolved.workspace
    _require_allowed_image(sandbox.image or "", resolved, "snapshot" if sandbox.snapshot else "image")
    if workspace.cpus and (sandbox.cpus or 0) > workspace.cpus:
        raise NotAllowed(
            f"a sandbox of '{workspace.name}' has at most {workspace.cpus:g} CPUs; ask for less", field="cpus"
        )
    if workspace.memory_bytes and (sandbox.memory_bytes or 0) > workspace.memory_bytes:
        most = format_size(workspace.memory_bytes)
        raise NotAllowed(
            f"a sandbox of '{workspace.name}' has at most {most}; ask for less", field="memory_bytes"
        )
    own = f"runwatch-{workspace.name}-{resolved.id}"
    return replace(
        sandbox,
        cpus=sandbox.cpus or workspace.cpus,
        memory_bytes=sandbox.memory_bytes or workspace.memory_bytes,
        network_name=own if sandbox.network else None,
        volumes=tuple(replace(volume, source=f"{own}.{volume.source}") for volume in sandbox.volumes),
    )


def is_allowed(sandbox: Sandbox, resolved: ResolvedWorkspace) -> bool:
    """Return whether a sandbox that was confined earlier is still within its workspace's limits."""
    workspace = resolved.workspace
    longest_ms = round((sandbox.max_expires_at - sandbox.created_at).total_seconds() * 1000)
    limits = (
        (sandbox.cpus, workspace.cpus),
        (sandbox.memory_bytes, workspace.memory_bytes),
        (longest_ms, workspace.max_ttl_ms),
    )
    return (
        is_image_allowed(sandbox.image or "", resolved)
        and sandbox.network_mode.narrowed_to(workspace.network_mode) is sandbox.network_mode
        and all(not most or (own and own <= most) for own, most in limits)
    )


def is_image_allowed(image: str, resolved: ResolvedWorkspace) -> bool:
    if resolved.any_image:  # but only by name: a snapshot's tag or an id could be another workspace's
        return not re.search(r"runwatch-snapshot|^(sha256:)?[0-9a-f]+$", image)
    return image.removesuffix(":latest") in [one.removesuffix(":latest") for one in resolved.workspace.images]


def _require_allowed_image(image: str, resolved: ResolvedWorkspace, field: str) -> None:
    workspace = resolved.workspace
    if not is_image_allowed(image, resolved):
        raise NotAllowed(
            f"the image '{image[:200]}' is not listed for '{workspace.name}';"
            f" use {', '.join(workspace.images[:10])}",
            field=field,
        )
