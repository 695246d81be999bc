"""Keeps the server's paths and settings out of what a workspace's people are told."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.messages import without_connection_detail
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.errors import HostUnreachable, InvalidSettings, RunwatchError
from runwatch.core.model.settings import Settings
from runwatch.core.store.workspaces import Bound

BROKEN_SETTINGS = "the server's settings have a mistake; ask its owner to run `runwatch doctor`"
_OTHER_NAME = re.compile(r", being the same engine as '[\w.-]+'")


def scrubbed(message: str, bound: Bound, folders: Iterable[Path] = ()) -> str:
    """Return a message with no address of a host, no path of the server and no host of another's."""
    message = _OTHER_NAME.sub("", without_connection_detail(message))
    private = {str(folder) for folder in folders} | {bound.ambient.env.get("HOME", "")}
    servers = set()
    for endpoint in bound.endpoints.values():
        private |= {endpoint.url, endpoint.url.partition("://")[2]}
        private |= {path for path in (endpoint.ssh_config, endpoint.identity, endpoint.tls_dir) if path}
        private |= set((endpoint.kubeconfig or "").split(":"))
        if endpoint.url.startswith(("tcp://", "ssh://")):
            servers.add(parse_url(endpoint.url).host)
    for text in sorted((text for text in private if "/" in text[1:] or "@" in text), key=len, reverse=True):
        message = message.replace(text, "…")
    for server in servers - bound.endpoints.keys():
        if "." in server or ":" in server:  # a single word could as well be a container's name
            message = re.sub(rf"(?<![\w.]){re.escape(server)}(:\d+)?(?!\w)", "…", message)
    return message


def plain_reply(reply: Any, bound: Bound, folders: Iterable[Path]) -> Any:
    """Return a reply whose accounts of failures are scrubbed, at any depth. The owner's stay whole."""
    if isinstance(reply, list | tuple):
        return type(reply)(plain_reply(item, bound, folders) for item in reply)
    if not isinstance(reply, Struct):
        return reply
    changes: dict[str, object] = {}
    for name in reply.__struct_fields__:
        if not (value := getattr(reply, name)):
            continue
        if name == "unreached":
            changes[name] = {host: scrubbed(why, bound, folders) for host, why in value.items()}
        elif isinstance(value, str) and _tells_of_failure(reply, name):
            changes[name] = scrubbed(value, bound, folders)
        elif isinstance(value, Struct | list | tuple):
            changes[name] = plain_reply(value, bound, folders)
    return replace(reply, **changes) if changes else reply


def _tells_of_failure(record: Struct, field: str) -> bool:
    if isinstance(record, AuditEntry):  # what was granted names a path or a reason of its user's
        return field == "detail" and record.outcome not in ("accepted", "waiting", "done")
    return field in ("reason", "no_runner", "ended")


def plain_error(error: RunwatchError, bound: Bound, folders: Iterable[Path]) -> RunwatchError:
    if isinstance(error, InvalidSettings):
        return InvalidSettings(BROKEN_SETTINGS)
    kind = HostUnreachable if isinstance(error, HostUnreachable) else type(error)  # none asks to trust a key
    details = {name: value for name, value in error.details.items() if name in ("field", "state")}
    return kind(scrubbed(error.message, bound, folders), **details)


def plain_settings(settings: Settings, bound: Bound | None) -> Settings:
    """Nobody is sent a secret's value. A workspace gets what its dashboard and its forms need."""
    if not bound:
        hidden = {
            name: replace(grants, secrets=dict.fromkeys(grants.secrets, ""))
            for name, grants in settings.workspaces.items()
        }
        tools = {
            name: replace(tool, env=dict.fromkeys(tool.env, "")) for name, tool in settings.tools.items()
        }
        return replace(settings, workspaces=hidden, tools=tools)
    own = for_workspace(settings, bound)
    return Settings(
        sandboxes=own.sandboxes, flavors=own.flavors, gateway=own.gateway, dashboard=own.dashboard
    )


def for_workspace(settings: Settings, bound: Bound) -> Settings:
    """With the workspace's defaults and limits for sandboxes in place of the server's."""
    workspace, defaults = bound.workspace, settings.sandboxes
    longest = min(workspace.max_ttl_ms or defaults.max_ttl, defaults.max_ttl)
    sandboxes = replace(
        defaults,
        host=workspace.sandbox_host,
        image=workspace.images[0] if workspace.images else "",
        ttl=min(defaults.ttl, longest),
        max_ttl=longest,
        flavor=None if workspace.cpus or workspace.memory_bytes else defaults.flavor,
    )
    return replace(settings, sandboxes=sandboxes)
