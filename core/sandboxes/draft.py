"""Turns a request into the record of a sandbox that is still to be created: its host, origin and name."""

import asyncio
import random
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.access.registry import AccessRegistry
from runwatch.core.access.scope import workspace_settings
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.lookup import HostScope
from runwatch.core.hosts.sandboxes import name_in_use
from runwatch.core.model.errors import HostFailed, InvalidInput, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.runs import Launch
from runwatch.core.model.sandboxes import Network, Sandbox, SandboxSpec, SandboxState, Snapshot, target_name
from runwatch.core.model.settings import Flavor, Settings
from runwatch.core.sandboxes import validation
from runwatch.core.sandboxes.lookup import scope_for
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.sandboxes.network import (
    choose_network,
    choose_proxies,
    require_enforceable,
    with_network,
    with_proxies,
)
from runwatch.core.store.sandboxes import SandboxInternals
from runwatch.core.store.workspaces import ResolvedWorkspace

CAPABILITY_SECONDS = 2  # how long a snapshot run waits to learn what its host can do
PLAIN_NAMES = 5  # how many random names are tried before a number is added
ADJECTIVES = """
    able airy amber bold brave brisk calm clear cool crisp deft eager early even fair fine fleet fond fresh
    glad grand hardy keen kind light lively lucid mellow merry mild neat nimble plain proud quick quiet
    rapid ready rosy sharp sleek snug solid spry steady sunny swift tidy vivid warm
"""
NOUNS = """
    acorn anchor arch aspen basin beacon birch bridge brook canyon cedar cliff cloud comet coral cove crane
    delta dune falcon fern field fjord forest glade grove heron island lagoon lantern maple meadow mesa
    moss oasis orbit otter pebble pine pond prairie reef ridge river spruce summit tide valley willow wren
"""


class Draft(NamedTuple):
    """A sandbox that has been checked, but is neither stored nor created yet."""

    sandbox: Sandbox
    internals: SandboxInternals
    host: Host
    secrets: dict[str, str]


class Drafter:
    """Drafts sandboxes for one caller, with the defaults and the limits of their workspace."""

    def __init__(
        self, manager: SandboxManager, access: AccessRegistry, caller: Caller, settings: Settings
    ) -> None:
        self._manager, self._access, self._caller = manager, access, caller
        self._resolved = caller.membership.resolved if caller.membership else None
        self._settings = workspace_settings(settings, self._resolved) if self._resolved else settings

    async def standalone(self, spec: SandboxSpec, launch: Launch, own_secrets: tuple[str, ...]) -> Draft:
        """Draft a sandbox that lives until its deadline. `launch` has the values of its secrets."""
        return await self._add_proxies(await self._draft(spec, launch, own_secrets, ask_host=True))

    async def for_run(
        self, spec: SandboxSpec, launch: Launch, own_secrets: tuple[str, ...], *, fresh: bool
    ) -> Draft:
        """Draft the sandbox of a snapshot run. Its snapshot is chosen only when its turn comes."""
        draft = await self._draft(spec, launch, own_secrets, ask_host=False)
        if Capability.SNAPSHOTS not in draft.host.capabilities:
            raise Unsupported(f"'{draft.host.name}' can't take snapshots; use another host", field="host")
        any_image = spec.image is None and await self._may_use_latest(draft.host)
        internals = replace(draft.internals, for_run=True, fresh=fresh, any_image=any_image)
        return await self._add_proxies(draft._replace(internals=internals))

    async def _draft(
        self, spec: SandboxSpec, launch: Launch, own_secrets: tuple[str, ...], *, ask_host: bool
    ) -> Draft:
        """Check a request and fill in its defaults. Without `ask_host`, the host need not be up."""
        resolved, settings = self._resolved, self._settings
        if resolved:
            validation.check_workspace_request(spec, resolved)
        validation.check_spec(spec, launch, settings)
        host, snapshot = await self._choose_origin(spec)
        await self._check_host(host, spec, ask_host=ask_host)
        if resolved and resolved.network_untried:
            resolved = await self._migrate_network(resolved, host)
        workspace = resolved.workspace if resolved else None
        network = choose_network(spec.network, workspace, snapshot)
        require_enforceable(network, host, self._manager.hosts, workspace)
        name = await self._unused_name(host, ask_host=ask_host) if spec.name is None else spec.name
        sandbox = with_network(
            _new_record(spec, name, host, snapshot, self._caller, settings), network, settings
        )
        if resolved:
            sandbox = validation.confine(sandbox, resolved)
        if spec.name:
            await self._require_free_name(host, sandbox)
        internals = SandboxInternals(
            endpoint=host.endpoint,
            caller_env=self._caller.caller_env,
            env=spec.env,
            secret_names=spec.secret_names,
            own_secrets=own_secrets,
            network_chosen=spec.network is not None,
        )
        return Draft(sandbox, internals, host, launch.secrets)

    async def _choose_origin(self, spec: SandboxSpec) -> tuple[Host, Snapshot | None]:
        """Return the host, and the snapshot to start from if the request names one."""
        caller, manager, default = self._caller, self._manager, self._settings.sandboxes.host
        scope, name = scope_for(manager, caller), spec.host
        if caller.membership:
            if name not in (None, default):
                raise NotAllowed(
                    f"the sandboxes of '{caller.workspace}' are on '{default}'; leave out --host",
                    field="host",
                )
            name = default
        if spec.snapshot not in (None, "latest"):
            snapshot, endpoint = await manager.snapshots.find(caller, spec.snapshot or "")
            if name is None:
                return manager.hosts.at(snapshot.host, endpoint), snapshot
            host = await _named_host(name, scope)
            if not same_address(host.endpoint, endpoint):
                raise InvalidInput(
                    f"the snapshot {snapshot.id} is on '{snapshot.host}', and can't move; leave out --host",
                    field="host",
                )
            return host, snapshot
        if name is None:
            name = await _default_host(scope) if default is None else default
        host = await _named_host(name, scope)
        if spec.snapshot is None:
            return host, None
        if not (latest := await manager.snapshots.latest(caller.workspace, host.endpoint)):
            raise NotFound(
                f"'{host.name}' has no snapshot yet; take one with `runwatch sandbox snapshot`",
                field="snapshot",
            )
        return host, latest

    async def _check_host(self, host: Host, spec: SandboxSpec, *, ask_host: bool) -> None:
        if problem := host.describe().problem:
            raise Unsupported(problem, field="host")
        await self._manager.hosts.require_writable(host)
        if ask_host:
            await host.learn_capabilities()
        else:  # if the host is down, the run will report that
            with suppress(HostFailed, TimeoutError):
                async with asyncio.timeout(CAPABILITY_SECONDS):
                    await host.learn_capabilities()
        validation.check_host(host, spec)

    async def _migrate_network(self, resolved: ResolvedWorkspace, host: Host) -> ResolvedWorkspace:
        """Settle the network of a workspace from before public networks: public if possible, else open."""
        public_only, detail = True, "its network is public"
        try:
            require_enforceable(Network.PUBLIC, host, self._manager.hosts, resolved.workspace)
            await host.sandboxes.check_public_network()
        except Unsupported as error:
            public_only, detail = False, f"its network stays open: {error.message.partition(';')[0]}"
        async with self._access.changing:
            current = self._access.workspace(resolved.workspace.name)
            if current.network_untried:
                workspace = replace(current.workspace, public_only=public_only)
                current = replace(current, workspace=workspace, network_untried=False)
                event = Caller(via="supervisor").event("workspace.edit", target=workspace.name, detail=detail)
                await self._access.put_workspace(current, event)
        return current

    async def _unused_name(self, host: Host, *, ask_host: bool) -> str:
        """Make up a name. If the host is not asked which are taken, a number makes a clash unlikely."""
        tries = 0
        while True:
            name = _random_name(numbered=not ask_host or tries >= PLAIN_NAMES)
            full_name = target_name(name, self._caller.workspace)
            if not (self._manager.find_by_name(host, full_name) or (ask_host and await host.find(full_name))):
                return name
            tries += 1

    async def _require_free_name(self, host: Host, sandbox: Sandbox) -> None:
        """Refuse a name that the host has, after waiting for a sandbox of that name that is being removed."""
        if holder := self._manager.find_by_name(host, sandbox.target_name):
            await holder.refresh()
            await holder.until(lambda: not holder.end_state or holder.settled)
        if await host.find(sandbox.target_name):
            raise name_in_use(sandbox)

    async def _may_use_latest(self, host: Host) -> bool:
        """Return whether the latest snapshot's image is still allowed. If not, the default image is."""
        if not self._resolved:
            return True
        latest = await self._manager.snapshots.latest(self._caller.workspace, host.endpoint)
        return not latest or validation.is_image_allowed(latest.image or "", self._resolved)

    async def _add_proxies(self, draft: Draft) -> Draft:
        """Add the proxies of the creator's Docker configuration that the sandbox can use."""
        sandbox, internals, host, _ = draft
        network = sandbox.network_mode
        if not host.sandboxes.takes_proxies or network is Network.NONE:
            return draft
        configured = await self._manager.hosts.docker_config.proxies(host.endpoint, internals.caller_env)
        if not configured:
            return draft
        if internals.for_run and not (internals.fresh or sandbox.snapshot or internals.network_chosen):
            image = None if internals.any_image else sandbox.image
            if latest := await self._manager.snapshots.latest(sandbox.workspace, host.endpoint, image):
                network = network.narrowed_to(latest.network_mode)  # as it will be when its turn comes
        exempt = self._settings.sandboxes.exempt
        choice = await choose_proxies(configured, network, exempt, owners=sandbox.workspace is None)
        internals, proxy_secrets = with_proxies(sandbox, internals, choice.given)
        return Draft(sandbox, internals, host, draft.secrets | proxy_secrets)


def _new_record(
    spec: SandboxSpec, name: str, host: Host, snapshot: Snapshot | None, caller: Caller, settings: Settings
) -> Sandbox:
    """Build a sandbox's record, with the settings' defaults wherever the request is silent."""
    defaults, limited = settings.sandboxes, Capability.LIMITS in host.capabilities
    image = snapshot.image if snapshot else spec.image
    if image is None and Capability.IMAGES in host.capabilities:
        image = defaults.image
    if image is not None:
        validation.check_image(image)
    flavor_name = defaults.flavor if spec.flavor is None and limited else spec.flavor
    if flavor_name is not None:
        validation.check_flavor(flavor_name, settings)
    flavor = settings.flavors.get(flavor_name or "", Flavor())
    cpus = flavor.cpus if spec.cpus is None else spec.cpus
    memory = flavor.memory if spec.memory_bytes is None else spec.memory_bytes
    validation.check_limits(cpus, memory)
    now = datetime.now(UTC)
    return Sandbox(
        id=f"sb-{secrets.token_hex(6)}",
        name=name,
        host=host.name,
        target=f"{host.name}/{target_name(name, caller.workspace)}",
        state=SandboxState.CREATING,
        image=image,
        snapshot=snapshot.id if snapshot else None,
        principal=caller.principal,
        workspace=caller.workspace,
        created_at=now,
        expires_at=now + timedelta(milliseconds=spec.ttl_ms or min(defaults.ttl, defaults.max_ttl)),
        max_expires_at=now + timedelta(milliseconds=defaults.max_ttl),
        flavor=flavor_name,
        cpus=cpus,
        memory_bytes=memory,
        processes=defaults.processes if Capability.PROCESS_LIMIT in host.capabilities else None,
        volumes=spec.volumes,
        env_names=(*spec.env, *dict.fromkeys(spec.secret_names)),
        isolated=Capability.ISOLATION in host.capabilities,
    )


async def _default_host(scope: HostScope) -> str:
    """Return `docker` if there is an engine, and otherwise `local` if that can isolate a sandbox."""
    if not (await scope.get("docker")).absence():
        return "docker"
    if Capability.ISOLATION not in (await scope.get("local")).capabilities:
        raise Unsupported(
            "there is no Docker engine here and no working bubblewrap, so nothing would isolate a sandbox;"
            " install one of them, or give --host local for a plain folder whose commands see all your files",
            field="host",
        )
    return "local"


async def _named_host(name: str, scope: HostScope) -> Host:
    try:
        return await scope.get(name)
    except NotFound as error:
        raise NotFound(error.message, field="host") from None


def _random_name(*, numbered: bool) -> str:
    name = f"{random.choice(ADJECTIVES.split())}-{random.choice(NOUNS.split())}"
    return f"{name}-{random.randrange(10_000)}" if numbered else name
