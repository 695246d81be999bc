"""From what a user typed to one target."""

import re
from contextlib import aclosing

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import nearest, one_line, some
from runwatch.core.hosts.reach import Reach
from runwatch.core.model.errors import HostUnreachable, InvalidInput, NotFound
from runwatch.core.model.hosts import SERVER, HostState, Target, TargetState

# Any shorter, and a mistyped name such as `db` would too often be the start of some container's id.
SHORTEST_ID_PREFIX = 4
KUBECTL_KINDS = {
    *("pod", "pods", "po", "deployment", "deployments", "deploy", "service", "services", "svc"),
    *("statefulset", "sts", "daemonset", "ds", "replicaset", "rs", "job", "jobs"),
}


async def find_target(reach: Reach, text: str, service: str | None) -> tuple[Host, Target]:
    """The target may be stopped."""
    host_name, slash, name = text.partition("/")
    if not host_name or (slash and not name):
        raise InvalidInput(f"'{one_line(text)}' is not a target; write HOST/NAME, as `runwatch ps` lists it")
    if not slash:
        target = _choose(await _everywhere(reach, text), text, text, service)
        host = await reach.get(target.host)
        return host, await in_container(host, target, service)
    try:
        host = await reach.get(host_name)
    except NotFound:
        if host_name not in KUBECTL_KINDS:
            raise
        raise NotFound(
            f"there is no host '{host_name}'; write HOST/POD, as `runwatch ps` lists it,"
            " where kubectl takes TYPE/NAME"
        ) from None
    if not reach.could_have(host_name, name):
        raise _not_found([], text, name)
    if name == SERVER and service is None and reach.includes_servers:
        if (server := host.for_target(SERVER)) is host:
            raise NotFound(
                f"only an ssh:// host has {SERVER}, and '{host.name}' is none; see `runwatch host ls`"
            )
        return server, (await server.targets())[0]
    if service is None and (found := await host.find(name)) and reach.admits(found):
        return host, found
    targets = list(filter(reach.admits, await host.targets()))
    pod, _, container = name.partition("/")
    if container and service is None and any(target.name == pod and target.service for target in targets):
        name, service = pod, container
    return host, await in_container(host, _choose(targets, text, name, service), service)


async def in_container(host: Host, target: Target, service: str | None) -> Target:
    """The target itself, unless it is a pod and `service` is another of its containers."""
    if service in (None, target.service):
        return target
    if not (found := await host.find(f"{target.name}/{service}")):
        raise NotFound(f"there is no target '{target.target}' any more; see `runwatch ps`")
    return found


async def _everywhere(reach: Reach, name: str) -> list[Target]:
    targets: list[Target] = []
    if not any(reach.could_have(host.name, name) for host in await reach.visible()):
        return targets
    async with aclosing(reach.listings(None)) as listings:
        async for listing in listings:
            if listing.host.state is not HostState.UP:
                raise HostUnreachable(
                    f"write HOST/{one_line(name)}, as the bare name could be on '{listing.host.name}',"
                    f" which can't be reached: {listing.host.problem}"
                )
            targets += listing.targets
    return targets


def _choose(targets: list[Target], text: str, name: str, service: str | None) -> Target:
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
        raise InvalidInput(f"'{one_line(text)}' could be any of {some(meanings)}; write one of those")
    if members:
        return _in_project(members, one_line(text), service)
    (target, *_) = named
    if service in (None, target.service, *target.containers):
        return target
    if target.service and not target.project:
        choices = some(target.containers or [target.service])
        raise NotFound(
            f"the pod {target.target} has no container '{one_line(service or '')}'; it has {choices}"
        )
    raise InvalidInput(
        f"{target.target} is not a Compose project or a pod, so it has no '{one_line(service or '')}'"
        " to pick; leave out --service, or -c NAME"
    )


def _in_project(members: list[Target], project: str, service: str | None) -> Target:
    services = {member.service for member in members if member.service}
    if service is None and len(services) > 1:
        raise InvalidInput(
            f"the Compose project '{project}' has several services;"
            f" choose one with --service: {some(services)}"
        )
    if service is not None and service not in services:
        raise NotFound(
            f"the Compose project '{project}' has no service '{one_line(service)}'; it has {some(services)}"
        )
    replicas = [member for member in members if service in (None, member.service)]
    # The first that runs. Length before spelling puts web-2 before web-10.
    return min(replicas, key=lambda one: (one.state is not TargetState.RUNNING, len(one.name), one.name))


def _not_found(targets: list[Target], text: str, name: str) -> NotFound:
    known = {target.project: f"{target.host}/{target.project}" for target in targets if target.project}
    known |= {target.name: target.target for target in targets}
    if on_that_host := [target.target for target in targets if target.host == text]:
        advice = f"that is a host, with {some(on_that_host, 5)}"
    elif guess := nearest(name, known):
        advice = f"did you mean {one_line(known[guess])}?"
    else:
        advice = "see `runwatch ps`"
    return NotFound(f"there is no target '{one_line(text)}'; {advice}")
