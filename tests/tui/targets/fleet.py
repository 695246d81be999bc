"""Hosts and targets for the stage."""

import asyncio

from msgspec.structs import replace

from runwatch.core.model.hosts import (
    Capability,
    Endpoint,
    HostInfo,
    HostListing,
    HostState,
    Target,
    TargetState,
    Usage,
    WatchUsage,
)
from runwatch.tui.targets.usage import SAMPLES

REFUSED = "edge refused the connection; check that sshd runs there"


def container(host, name, **fields):
    project, _, rest = name.partition("-")
    compose = {"project": project, "service": rest.partition("-")[0]} if project == "shop" else {}
    image = "postgres:16" if "db" in name else "shop:2.4"
    usual = {"state": TargetState.RUNNING, "status": "Up 2 hours", "image": image, "id": "3f9c2a71d0be55"}
    return Target(target=f"{host}/{name}", host=host, name=name, **(usual | compose | fields))


def host(name, *targets, **fields):
    url = fields.pop("url", f"ssh://deploy@{name}")
    usual = {"kind": "ssh", "state": HostState.UP, "capabilities": tuple(Capability)}
    info = HostInfo(name=name, url=url, endpoint=Endpoint(url=url), **(usual | fields))
    return HostListing(info, [container(name, each) if isinstance(each, str) else each for each in targets])


def changed(listing, **fields):
    return HostListing(replace(listing.host, **fields), listing.targets)


def fleet(stage):
    """Twelve web containers on three hosts, and one of everything else."""
    shop = ["shop-db-1", *(f"shop-web-{n}" for n in range(1, 5))]
    scratch = container("local", "scratch", image=None, status="", isolated=False, id="scratch")
    stopped = container("prod", "backup", state=TargetState.STOPPED, status="Exited (1) 3 hours ago")
    stage.listings = [
        host("local", scratch, url="local", kind="local", builtin=True, capabilities=(Capability.TERMINAL,)),
        host("edge", state=HostState.DOWN, problem=REFUSED),
        host("eu", *shop),
        host("prod", *shop, stopped, color="red"),
        host("us", *shop),
        host("vault", "ledger", read_only=True),
    ]
    stage.watched = []  # the targets of each WatchUsage that is open

    async def usage(request):
        stage.watched.append(request.targets)
        try:
            for share in (0.25, 1, 0.5) * SAMPLES:  # the same history, however often it is asked
                yield {
                    name: Usage(share * (170 if "db" in name else 25), len(name) * 9_000_000, 512 << 20)
                    for name in request.targets
                }
            await asyncio.Event().wait()
        finally:
            stage.watched.remove(request.targets)

    stage.answers[WatchUsage] = usage
    return stage
