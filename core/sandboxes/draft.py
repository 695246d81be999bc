"""From a request to the record of a sandbox that is still to be made."""

import random
import secrets
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.lookup import HostScope
from runwatch.core.hosts.sandboxes import name_in_use
from runwatch.core.model.errors import InvalidInput, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.model.sandboxes import Sandbox, SandboxSpec, SandboxState, Snapshot, target_name
from runwatch.core.model.settings import Flavor, Settings
from runwatch.core.sandboxes import validation
from runwatch.core.sandboxes.lifecycle import look
from runwatch.core.sandboxes.lookup import reach_of
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.store.sandboxes import SandboxInternals

PLAIN_NAMES = 5  # tries, before a number is added


async def choose_origin(
    spec: SandboxSpec, caller: Caller, settings: Settings, manager: SandboxManager
) -> tuple[Host, Snapshot | None]:
    reach, snapshots = reach_of(manager, caller), manager.snapshots
    if caller.membership:
        if spec.host not in (None, own := settings.sandboxes.host):
            raise NotAllowed(
                f"the sandboxes of '{caller.workspace}' are on '{own}'; leave out --host", field="host"
            )
        spec = replace(spec, host=own)
    if spec.snapshot not in (None, "latest"):
        snapshot, endpoint = await snapshots.find(caller, spec.snapshot or "")
        if spec.host is None:
            return manager.hosts.at(snapshot.host, endpoint), snapshot
        host = await _named_host(spec.host, reach)
        if not same_address(host.endpoint, endpoint):
            raise InvalidInput(
                f"the snapshot {snapshot.id} is on '{snapshot.host}', and can't move; leave out --host",
                field="host",
            )
        return host, snapshot
    if (name := settings.sandboxes.host if spec.host is None else spec.host) is None:
        name = await _default_host(reach)
    host = await _named_host(name, reach)
    if spec.snapshot is None:
        return host, None
    if not (latest := await snapshots.latest(caller.workspace, host.endpoint)):
        raise NotFound(
            f"'{host.name}' has no snapshot yet; take one with `runwatch sandbox snapshot`", field="snapshot"
        )
    return host, latest


async def choose_name(
    wanted: str | None, manager: SandboxManager, host: Host, caller: Caller, *, ask_host: bool
) -> str:
    """One that is wanted and taken is refused by whoever records it, or by its host."""
    tries = 0
    while wanted is None:
        name = random_name(numbered=not ask_host or tries >= PLAIN_NAMES)
        whole = target_name(name, caller.workspace)
        if not (manager.named(host, whole) or (ask_host and await host.find(whole))):
            return name
        tries += 1
    return wanted


async def free_name(manager: SandboxManager, host: Host, sandbox: Sandbox) -> None:
    """Waits for a sandbox of that name that is on its way out."""
    if holder := manager.named(host, sandbox.target_name):
        await look(holder)
        await holder.until(lambda: not holder.internals.end_state or holder.settled)
    if await host.find(sandbox.target_name):
        raise name_in_use(sandbox)


def _new_record(
    spec: SandboxSpec, name: str, host: Host, snapshot: Snapshot | None, caller: Caller, settings: Settings
) -> tuple[Sandbox, SandboxInternals]:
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
    sandbox = Sandbox(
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
    plan = SandboxInternals(
        endpoint=host.endpoint,
        ambient=caller.ambient,
        env=spec.env,
        secret_names=spec.secret_names,
        network_chosen=spec.network is not None,
    )
    return sandbox, plan


async def _default_host(reach: HostScope) -> str:
    if not (await reach.get("docker")).absence():
        return "docker"
    if Capability.ISOLATION not in (await reach.get("local")).capabilities:
        raise Unsupported(
            "there is no Docker engine here and no working bubblewrap, so nothing would isolate a sandbox;"
            " install one of them, or give --host local for a plain folder whose commands see all your files",
            field="host",
        )
    return "local"


async def _named_host(name: str, reach: HostScope) -> Host:
    try:
        return await reach.get(name)
    except NotFound as error:
        raise NotFound(error.message, field="host") from None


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


def random_name(*, numbered: bool = False) -> str:
    name = f"{random.choice(ADJECTIVES.split())}-{random.choice(NOUNS.split())}"
    return f"{name}-{random.randrange(10_000)}" if numbered else name
