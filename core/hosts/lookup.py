"""Finds the target that a user has typed, among the hosts that the user may see."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import closest_match, list_names, one_line
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import HostUnreachable, InvalidInput, NotFound
from runwatch.core.model.hosts import SERVER, HostInfo, HostListing, HostState, Target, TargetState, Usage
from runwatch.core.model.request import CallerEnvironment

# Any shorter, and a mistyped name such as `db` would too often be the start of some container's id.
SHORTEST_ID_PREFIX = 4
# What kubectl takes before the slash. Someone who writes one as a host gets a hint.
KUBECTL_KINDS = {
    *("pod", "pods", "po", "deployment", "deployments", "deploy", "service", "services", "svc"),
    *("statefulset", "sts", "daemonset", "ds", "replicaset", "rs", "job", "jobs"),
}


class HostScope(ABC):
    """The hosts and targets that one caller can name: `OwnerScope`, or a `WorkspaceScope`.

    Whatever decides what the caller sees is abstract. A scope that lacks one of these methods, say after a
    rename, then can't be created, where a default would quietly show it everything.
    """

    includes_servers = False  # whether the caller may use HOST/@host, an SSH server itself

    def __init__(self, registry: HostRegistry) -> None:
        self._registry = registry

    @abstractmethod
    async def visible(self) -> list[Host]:
        """Return the hosts to list, leaving out a built-in one that this machine lacks."""

    @abstractmethod
    async def get(self, name: str) -> Host:
        """Return the host of this name, or raise NotFound."""

    @abstractmethod
    def describe(self, host: Host) -> HostInfo:
        """Describe a host as the caller may see it, without contacting it."""

    @abstractmethod
    def could_have(self, host: str, name: str) -> bool:
        """Return False if the scope can't include such a target, so that the host need not be asked."""

    @abstractmethod
    def admits(self, target: Target) -> bool:
        """Return whether the caller may see a target."""

    @abstractmethod
    def narrow(self, listing: HostListing) -> HostListing:
        """Return a host's listing with only what the caller may see."""

    @abstractmethod
    def watch(self) -> AsyncGenerator[HostListing]:
        """Yield each host's listing, and again whenever it changes."""

    @abstractmethod
    def usage(self, targets: tuple[str, ...]) -> AsyncGenerator[dict[str, Usage]]:
        """Yield the CPU and memory use of some targets, every few seconds."""

    async def listings(self, name: str | None) -> AsyncGenerator[HostListing]:
        """Yield the targets of the named host, or of every host, as each host answers."""
        hosts = await self.visible() if name is None else [await self.get(name)]
        async with aclosing(self._registry.listings(hosts)) as listings:
            async for listing in listings:
                yield self.narrow(listing)


class OwnerScope(HostScope):
    """The owner's view of the hosts, which includes everything."""

    includes_servers = True

    def __init__(self, registry: HostRegistry, caller_env: CallerEnvironment) -> None:
        super().__init__(registry)
        self._caller_env = caller_env

    async def visible(self) -> list[Host]:
        return await self._registry.visible(self._caller_env)

    async def get(self, name: str) -> Host:
        return await self._registry.get(name, self._caller_env)

    def describe(self, host: Host) -> HostInfo:
        return self._registry.with_options(host.describe())

    def could_have(self, host: str, name: str) -> bool:
        return True

    def admits(self, target: Target) -> bool:
        return True

    def narrow(self, listing: HostListing) -> HostListing:
        return listing

    def watch(self) -> AsyncGenerator[HostListing]:
        # Set only once: a long-lived watcher must not bring back an SSH agent that a later caller replaced.
        self._registry.use_environment(self._caller_env)
        return self._registry.watch(self._all_hosts)

    def usage(self, targets: tuple[str, ...]) -> AsyncGenerator[dict[str, Usage]]:
        return self._registry.usage(targets, self._all_hosts)

    async def _all_hosts(self) -> list[Host]:
        return await self._registry.all_hosts(self._caller_env)


async def find_target(scope: HostScope, text: str, service: str | None) -> tuple[Host, Target]:
    """Return the target that `text` names, which may be stopped, and the host that runs its commands.

    `text` is HOST/NAME, or a bare NAME that is looked for on every host. NAME may be a target's name, its id
    or the start of that, a sandbox's id, or a Compose project. `service` picks a project's service or a pod's
    container.
    """
    host_name, slash, name = text.partition("/")
    if not host_name or (slash and not name):
        raise InvalidInput(f"'{one_line(text)}' is not a target; write HOST/NAME, as `runwatch ps` lists it")
    if not slash:
        target = _choose(await _targets_of_all_hosts(scope, text), text, text, service)
        host = await scope.get(target.host)
        return host, await in_container(host, target, service)
    try:
        host = await scope.get(host_name)
    except NotFound:
        if host_name not in KUBECTL_KINDS:
            raise
        raise NotFound(
            f"there is no host '{host_name}'; write HOST/POD, as `runwatch ps` lists it,"
            " where kubectl takes TYPE/NAME"
        ) from None
    if not scope.could_have(host_name, name):
        raise _not_found([], text, name)
    if name == SERVER and service is None and scope.includes_servers:
        if (server := host.for_target(SERVER)) is host:
            raise NotFound(
                f"only an ssh:// host has {SERVER}, and '{host.name}' is none; see `runwatch host ls`"
            )
        return server, (await server.targets())[0]
    if service is None and (found := await host.find(name)) and scope.admits(found):
        return host, found
    targets = list(filter(scope.admits, await host.targets()))
    pod, _, container = name.partition("/")
    if container and service is None and any(target.name == pod and target.service for target in targets):
        name, service = pod, container
    return host, await in_container(host, _choose(targets, text, name, service), service)


async def in_container(host: Host, target: Target, service: str | None) -> Target:
    """Return the target for a pod's container called `service`, or `target` itself if that is the one."""
    if service in (None, target.service):
        return target
    if not (found := await host.find(f"{target.name}/{service}")):
        raise NotFound(f"there is no target '{target.target}' any more; see `runwatch ps`")
    return found


async def _targets_of_all_hosts(scope: HostScope, name: str) -> list[Target]:
    """Return every target that a bare name could mean. Raises if a host is down, as it might be there."""
    targets: list[Target] = []
    if not any(scope.could_have(host.name, name) for host in await scope.visible()):
        return targets
    async with aclosing(scope.listings(None)) as listings:
        async for listing in listings:
            if listing.host.state is not HostState.UP:
                raise HostUnreachable(
                    f"write HOST/{one_line(name)}, as the bare name could be on '{listing.host.name}',"
                    f" which can't be reached: {listing.host.problem}"
                )
            targets += listing.targets
    return targets


def _choose(targets: list[Target], text: str, name: str, service: str | None) -> Target:
    """Return the one target that `name` means, or raise if there is none or there are several."""
    named = [target for target in targets if name in (target.name, target.id, target.sandbox)]
    members = [target for target in targets if target.project == name and target.service]
    # On one host a container's own name comes first, unless --service asks for the project.
    if service is None:
        members = [member for member in members if all(member.host != target.host for target in named)]
    elif members:
        named = []
    if not named and not members and len(name) >= SHORTEST_ID_PREFIX and re.fullmatch("[0-9a-f]+", name):
        named = [target for target in targets if target.id.startswith(name)]

    meanings = {target.target for target in named} | {f"{member.host}/{name}" for member in members}
    if not meanings:
        raise _not_found(targets, text, name)
    if len(meanings) > 1:
        raise InvalidInput(f"'{one_line(text)}' could be any of {list_names(meanings)}; write one of those")
    if members:
        return _in_project(members, one_line(text), service)
    (target, *_) = named
    if service in (None, target.service, *target.containers):
        return target
    if target.service and not target.project:
        choices = list_names(target.containers or [target.service])
        raise NotFound(
            f"the pod {target.target} has no container '{one_line(service or '')}'; it has {choices}"
        )
    raise InvalidInput(
        f"{target.target} is not a Compose project or a pod, so it has no '{one_line(service or '')}'"
        " to pick; leave out --service, or -c NAME"
    )


def _in_project(members: list[Target], project: str, service: str | None) -> Target:
    """Return the first replica of a Compose project's service, or of its only service."""
    services = {member.service for member in members if member.service}
    if service is None and len(services) > 1:
        raise InvalidInput(
            f"the Compose project '{project}' has several services;"
            f" choose one with --service: {list_names(services)}"
        )
    if service is not None and service not in services:
        raise NotFound(
            f"the Compose project '{project}' has no service '{one_line(service)}';"
            f" it has {list_names(services)}"
        )
    replicas = [member for member in members if service in (None, member.service)]
    # Prefer one that is running. Comparing lengths first puts web-2 before web-10.
    return min(replicas, key=lambda one: (one.state is not TargetState.RUNNING, len(one.name), one.name))


def _not_found(targets: list[Target], text: str, name: str) -> NotFound:
    """Return the error for an unknown target, with the likeliest thing that was meant."""
    known = {target.project: f"{target.host}/{target.project}" for target in targets if target.project}
    known |= {target.name: target.target for target in targets}
    if on_that_host := [target.target for target in targets if target.host == text]:
        advice = f"that is a host, with {list_names(on_that_host, 5)}"
    elif guess := closest_match(name, known):
        advice = f"did you mean {one_line(known[guess])}?"
    else:
        advice = "see `runwatch ps`"
    return NotFound(f"there is no target '{one_line(text)}'; {advice}")
