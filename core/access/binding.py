"""Checks a workspace that the owner describes, and binds its hosts to what their names mean now."""

import re
import secrets
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.access import AGENT, Workspace, check_rule, fixed_words
from runwatch.core.model.errors import InvalidInput, NotFound, TooLarge
from runwatch.core.model.hosts import Ambient, Endpoint
from runwatch.core.model.settings import Settings
from runwatch.core.store.workspaces import Bound

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
RESERVED = ("sandbox", "owner")  # they would pass for the owner's, in a sandbox's name or in the settings
MOST_ITEMS, LONGEST_ITEM = 1000, 4096


async def bind(
    workspace: Workspace, before: Bound | None, registry: HostRegistry, ambient: Ambient, settings: Settings
) -> Bound:
    """What an edit leaves alone stays bound as it was, whatever `docker` means in the editor's shell."""
    _check(workspace)
    globs = tuple(dict.fromkeys(glob if "/" in glob else f"*/{glob}" for glob in workspace.targets))
    images = workspace.images or ((settings.sandboxes.image,) if workspace.sandbox_host else ())
    workspace = replace(workspace, targets=globs, images=tuple(dict.fromkeys(images)))
    known = dict(before.endpoints) if before else {}
    saved = registry.saved_endpoints()
    endpoints: dict[str, Endpoint] = {}
    for glob in globs:
        pattern = glob.partition("/")[0]
        if before and glob in before.workspace.targets and (pattern == "docker" or pattern not in saved):
            endpoints |= {name: known[name] for name in before.target_hosts if fnmatchcase(name, pattern)}
        else:
            endpoints |= {
                host.name: host.endpoint
                for host in await _hosts(pattern, "targets", registry, ambient, known)
            }
    target_hosts = tuple(sorted(endpoints))
    if (name := workspace.sandbox_host) is not None:
        if re.search(r"[*?[]", name):
            raise InvalidInput("sandboxes are on one host; name it, with no glob", field="sandbox_host")
        [host] = await _hosts(name, "sandbox_host", registry, ambient, known)
        endpoints[name] = host.endpoint
    return Bound(
        workspace=workspace,
        id=before.id if before else secrets.token_hex(3),
        endpoints=endpoints,
        target_hosts=target_hosts,
        ambient=ambient,
        first_seq=before.first_seq if before else 0,
    )


async def agents_workspace(registry: HostRegistry, ambient: Ambient, settings: Settings) -> Bound:
    """Only sandboxes, on the engine that the caller's `docker` would reach."""
    endpoint = (await registry.get("docker", ambient)).endpoint
    return Bound(
        workspace=Workspace(
            name=AGENT, sandbox_host="docker", images=(settings.sandboxes.image,), previews=True
        ),
        id="built-in",
        endpoints={"docker": endpoint} if endpoint.url else {},
        target_hosts=(),
        ambient=ambient,
        first_seq=0,
        any_image=True,
    )


async def _hosts(
    pattern: str, field: str, registry: HostRegistry, ambient: Ambient, known: dict[str, Endpoint]
) -> list[Host]:
    if pattern == "local":
        raise InvalidInput(
            "'local' is the server itself, and the owner's alone; name another host", field=field
        )
    hosts = {
        host.name: host
        for host in await registry.visible(ambient)
        if host.name != "local" and host.endpoint.url
    }
    if "docker" in known:
        hosts["docker"] = registry.at("docker", known["docker"])
    if not (found := [host for name, host in hosts.items() if fnmatchcase(name, pattern)]):
        raise NotFound(f"no host matches '{one_line(pattern)}'; see `runwatch host ls`", field=field)
    return found


def _check(workspace: Workspace) -> None:
    if not NAME.fullmatch(workspace.name) or workspace.name in RESERVED:
        raise InvalidInput(
            f"{workspace.name[:50]!r} can't be a workspace's name; use 1 to 40 letters, digits, _ and -,"
            f" other than {' or '.join(RESERVED)}",
            field="name",
        )
    for rule in workspace.allow:
        check_rule(rule)
    lists = {
        "targets": workspace.targets,
        "images": workspace.images,
        "allow": ["".join(fixed_words(rule)) for rule in workspace.allow],
    }
    for field, items in lists.items():
        if len(items) > MOST_ITEMS or any(len(item) > LONGEST_ITEM for item in items):
            raise TooLarge(
                f"{field} has at most {MOST_ITEMS:,} items of {LONGEST_ITEM:,} characters; give less",
                field=field,
            )
        if not all(items):
            raise InvalidInput(f"one of its {field} is empty; leave it out", field=field)
    for glob in workspace.targets:
        if not re.fullmatch(r"([^/\s,]+/)?[^/\s,]+", glob):
            raise InvalidInput(
                f"'{one_line(glob)}' is not one glob of targets; write it as 'prod/shop-*'", field="targets"
            )
    if workspace.images and workspace.sandbox_host is None:
        raise InvalidInput("images are for sandboxes; give it a host for those too", field="images")
    for field in ("max_sandboxes", "max_snapshots", "max_ttl_ms"):
        if (value := getattr(workspace, field)) is not None and value < (field == "max_ttl_ms"):
            raise InvalidInput(f"{field.removesuffix('_ms')} can't be {value}; give more", field=field)
