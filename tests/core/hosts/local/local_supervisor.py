"""Stands in for a supervisor that can be killed: runs each line of stdin in local/scratch, and answers."""

import asyncio
import json
import os
import resource
import signal
import sys
from pathlib import Path

from runwatch.core.hosts.local.host import LocalHost
from runwatch.core.paths import Paths
from tests.core.hosts.helpers import shell


async def main(folder, uid):
    host = LocalHost(Paths(folder / "config", folder / "state"))
    if uid != os.getuid():  # after the imports, as that user may not read the checkout
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.umask(0o077)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    print(json.dumps(host.describe().warnings), flush=True)
    for line in sys.stdin:
        result = await shell(host, "scratch", json.loads(line))
        print(json.dumps((result.stdout + result.stderr).decode()), flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
