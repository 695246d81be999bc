"""Keeps the server's paths and settings out of what a workspace's people are told."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.model.errors import HostUnreachable, InvalidSettings, RunwatchError
from runwatch.core.model.settings import Settings
from runwatch.core.store.workspaces import Bound

BROKEN_SETTINGS = "the server's settings have a mistake; ask its owner to run `runwatch doctor`"


def scrubbed(message: str, bound: Bound, folders: Iterable[Path] = ()) -> str:
    private = {str(folder) for folder in folders} | {bound.ambient.env.get("HOME", "")}
    for endpoint in bound.endpoints.values():
        private |= {endpoint.url, endpoint.url.partition("://")[2]}
        private |= {path for path in (endpoint.ssh_config, endpoint.identity, endpoint.tls_dir) if path}
        private |= set((endpoint.kubeconfig or "").split(":"))
    for text in sorted((text for text in private if "/" in text[1:] or "@" in text), key=len, reverse=True):
        message = message.replace(text, "…")
    return message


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
