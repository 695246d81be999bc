"""Uses a local sandbox as a user other than root, whose namespaces are entered another way."""

import asyncio
import concurrent.futures.thread  # noqa: F401  # later, that user may not be able to read it
import json
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from runwatch.core.hosts.local.host import LocalHost
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.paths import Paths
from tests.core.hosts.helpers import shell


def _stand_in_a_closed_folder(path):
    """As after `sudo -u`, from a folder that the new user may not enter."""
    path.mkdir()
    os.chdir(path)
    path.chmod(0)
    path.rmdir()


async def main(folder, uid, network, commands):
    """Prints what the commands but the last printed in a sandbox, and the last in a copy of it."""
    if uid != os.getuid():
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    _stand_in_a_closed_folder(folder / "closed")
    host, now = LocalHost(Paths(folder / "config", folder / "state")), datetime.now(UTC)
    end = now + timedelta(minutes=1)
    names = {"name": "one", "host": "local", "target": "local/one", "principal": "owner"}
    times = {"created_at": now, "expires_at": end, "max_expires_at": end}
    first = Sandbox(id="sb-000000000001", state=SandboxState.CREATING, network=network, **names, **times)
    second = replace(first, id="sb-000000000002", snapshot="snap-000000000001")
    await host.sandboxes.create(first)
    results = [await shell(host, first.id, command) for command in commands[:-1]]
    await host.sandboxes.take_snapshot(first.id, second.snapshot)
    await host.sandboxes.create(second)
    results.append(await shell(host, second.id, commands[-1]))
    for sandbox in (first, second):
        await host.sandboxes.remove(sandbox)
    await host.sandboxes.remove_snapshot(second.snapshot)
    print(json.dumps([(result.stdout + result.stderr).decode().strip() for result in results]))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True", sys.argv[4:]))
