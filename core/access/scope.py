"""What a workspace's users can see: only their own hosts and targets, and nothing of the server's setup."""

import re
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import parse_url, same_address
from runwatch.core.hosts.lookup import HostScope
from runwatch.core.hosts.messages import without_connection_detail
from runwatch.core.hosts.registry import HostRegistry, no_such_host
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.errors import HostUnreachable, InvalidSettings, RunwatchError
from runwatch.core.model.hosts import Endpoint, HostInfo, HostListing, Target, Usage
from runwatch.core.model.settings import Settings
from runwatch.core.store.workspaces import ResolvedWorkspace


class WorkspaceScope(HostScope):
    """A workspace's view of the hosts. What is outside it looks exactly like what does not exist."""

    def __init__(
        self, registry: HostRegistry, resolved: ResolvedWorkspace, has_sandbox: Callable[[str], bool]
    ) -> None:
        super().__init__(registry)
        self._resolved, self._has_sandbox = resolved, has_sandbox

    async def visible(self) -> list[Host]:
        return self._hosts()

    async def get(self, name: str) -> Host:
        hosts = {host.name: host for host in self._hosts()}
        if name not in hosts:
            raise no_such_host(name, list(hosts))
        return hosts[name]

    def describe(self, host: Host) -> HostInfo:
        return self._redact(self._registry.with_options(host.describe()))

    def includes(self, name: str, endpoint: Endpoint) -> bool:
        """Return whether a host still belongs to the workspace, at that address."""
        return any(host.name == name and same_address(host.endpoint, endpoint) for host in self._hosts())

    def could_have(self, host: str, name: str) -> bool:
        name = name.partition("/")[0]  # a pod's containers go with it
        if name.endswith(f".{self._resolved.workspace.name}") or re.fullmatch("[0-9a-f]{4,64}", name):
            return True  # one of its sandboxes, or an id
        # Compose names a project's containers PROJECT-SERVICE-1, or with underscores.
        starts = [re.split(r"[*?[]", glob)[0] for glob in self._globs(host)]
        in_project = any(start.startswith((f"{name}-", f"{name}_")) for start in starts)
        return in_project or any(
            fnmatchcase(name, glob) or name.startswith(f"{glob}-") for glob in self._globs(host)
        )

    def admits(self, target: Target) -> bool:
        if target.sandbox:
            return self._has_sandbox(target.sandbox)
        names = filter(None, (target.name, target.project))
        return any(fnmatchcase(name, glob) for name in names for glob in self._globs(target.host))

    def narrow(self, listing: HostListing) -> HostListing:
        return HostListing(self._redact(listing.host), list(filter(self.admits, listing.targets)))

    async def watch(self) -> AsyncGenerator[HostListing]:
        sent: dict[str, HostListing] = {}
        async with aclosing(self._registry.watch(self.visible)) as listings:
            async for whole in listings:
                # A change outside the workspace must not show, even as a repeated listing.
                if (listing := self.narrow(whole)) != sent.get(whole.host.name):
                    sent[whole.host.name] = listing
                    yield listing

    async def usage(self, targets: tuple[str, ...]) -> AsyncGenerator[dict[str, Usage]]:
        inside = {target.target async for listing in self.listings(None) for target in listing.targets}
        wanted = tuple(name for name in targets if name in inside)
        async with aclosing(self._registry.usage(wanted, self.visible)) as reports:
            async for report in reports:
                yield report

    def _hosts(self) -> list[Host]:
        """Return the workspace's hosts.

        One that was removed, or moved to another engine, no longer counts.
        """
        saved, hosts = self._registry.saved_endpoints(), []
        for name, granted in sorted(self._resolved.endpoints.items()):
            now = granted if name == "docker" else saved.get(name)
            if now and same_address(now, granted):
                hosts.append(self._registry.at(name, now))
        return hosts

    def _globs(self, host: str) -> list[str]:
        """Return the patterns for the names of the workspace's targets on a host."""
        parts = (glob.partition("/") for glob in self._resolved.workspace.targets)
        return [
            name
            for hosts, _, name in parts
            if fnmatchcase(host, hosts) and host in self._resolved.target_hosts
        ]

    def _redact(self, info: HostInfo) -> HostInfo:
        problem = info.problem and redact_message(info.problem, self._resolved)
        return replace(info, url="", endpoint=None, problem=problem, problem_details={}, warnings=())


BROKEN_SETTINGS = "the server's settings have a mistake; ask its owner to run `runwatch doctor`"
_OTHER_NAME = re.compile(r", being the same engine as '[\w.-]+'")


def redact_message(message: str, resolved: ResolvedWorkspace, folders: Iterable[Path] = ()) -> str:
    """Return a message with no address of a host, no path of the server and no other workspace's host."""
    message = _OTHER_NAME.sub("", without_connection_detail(message))
    private = {str(folder) for folder in folders} | {resolved.caller_env.env.get("HOME", "")}
    servers = set()
    for endpoint in resolved.endpoints.values():
        private |= {endpoint.url, endpoint.url.partition("://")[2]}
        private |= {path for path in (endpoint.ssh_config, endpoint.identity, endpoint.tls_dir) if path}
        private |= set((endpoint.kubeconfig or "").split(":"))
        if endpoint.url.startswith(("tcp://", "ssh://")):
            servers.add(parse_url(endpoint.url).host)
    for text in sorted((text for text in private if "/" in text[1:] or "@" in text), key=len, reverse=True):
        message = message.replace(text, "…")
    for server in servers - resolved.endpoints.keys():
        if "." in server or ":" in server:  # a single word could as well be a container's name
            message = re.sub(rf"(?<![\w.]){re.escape(server)}(:\d+)?(?!\w)", "…", message)
    return message


def redact_reply(reply: Any, resolved: ResolvedWorkspace, folders: Iterable[Path]) -> Any:
    """Return a reply in which every description of a failure is redacted, at any depth."""
    if isinstance(reply, list | tuple):
        return type(reply)(redact_reply(item, resolved, folders) for item in reply)
    if not isinstance(reply, Struct):
        return reply
    changes: dict[str, object] = {}
    for name in reply.__struct_fields__:
        if not (value := getattr(reply, name)):
            continue
        if name == "unreached":
            changes[name] = {host: redact_message(why, resolved, folders) for host, why in value.items()}
        elif isinstance(value, str) and _describes_failure(reply, name):
            changes[name] = redact_message(value, resolved, folders)
        elif isinstance(value, Struct | list | tuple):
            changes[name] = redact_reply(value, resolved, folders)
    return replace(reply, **changes) if changes else reply


def _describes_failure(record: Struct, field: str) -> bool:
    if isinstance(record, AuditEntry):  # the detail of what was allowed is the user's own text
        return field == "detail" and record.outcome not in ("accepted", "waiting", "done")
    return field in ("reason", "no_runner", "ended")


def redact_error(error: RunwatchError, resolved: ResolvedWorkspace, folders: Iterable[Path]) -> RunwatchError:
    """Return an error as a workspace's user may see it."""
    if isinstance(error, InvalidSettings):
        return InvalidSettings(BROKEN_SETTINGS)
    # The base class drops any offer to trust a key.
    kind = HostUnreachable if isinstance(error, HostUnreachable) else type(error)
    details = {name: value for name, value in error.details.items() if name in ("field", "state")}
    return kind(redact_message(error.message, resolved, folders), **details)


def redact_settings(settings: Settings, resolved: ResolvedWorkspace | None) -> Settings:
    """Return the settings that a client may see.

    Nobody is sent a secret's value, and a workspace gets only what its dashboard and its forms need.
    """
    if not resolved:
        hidden = {
            name: replace(grants, secrets=dict.fromkeys(grants.secrets, ""))
            for name, grants in settings.workspaces.items()
        }
        tools = {
            name: replace(tool, env=dict.fromkeys(tool.env, "")) for name, tool in settings.tools.items()
        }
        return replace(settings, workspaces=hidden, tools=tools)
    own = workspace_settings(settings, resolved)
    return Settings(
        sandboxes=own.sandboxes, flavors=own.flavors, gateway=own.gateway, dashboard=own.dashboard
    )


def workspace_settings(settings: Settings, resolved: ResolvedWorkspace) -> Settings:
    """Return the settings with a workspace's defaults and limits for sandboxes in place of the server's."""
    workspace, defaults = resolved.workspace, settings.sandboxes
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
