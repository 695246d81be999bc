"""Gives /sandbox, which an engine makes for root, to an image's own user."""

import re
import tarfile
from contextlib import closing

from runwatch.core.hosts.base import StartFailed
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.archive import put_entry
from runwatch.core.hosts.docker.execs import start_exec
from runwatch.core.hosts.scripts import prelude
from runwatch.core.model.sandboxes import WORKDIR

IDS_UNLESS_OWNER = f'[ -O {WORKDIR} ] || while read -r line; do echo "$line"; done </proc/self/status'


async def hand_over(api: Api, container: str) -> None:
    """Not by chown: under no-new-privileges, some engines leave root no capability in such a container."""
    status = b""
    try:
        argv = ("/bin/sh", "-c", f"{prelude()}\n{IDS_UNLESS_OWNER}")
        with closing(await start_exec(api, container, argv, None, None, {}, None, stdin=False)) as process:
            while piece := await process.read():
                status += piece[1]
    except StartFailed:
        return  # the first command finds that out, and says why
    if len(ids := re.findall(rb"^[UG]id:\s+(\d+)", status, re.MULTILINE)) != 2:
        return
    folder = tarfile.TarInfo(WORKDIR.lstrip("/"))
    folder.type, folder.mode, (folder.uid, folder.gid) = tarfile.DIRTYPE, 0o755, map(int, ids)
    if refusal := await put_entry(api, container, folder):
        raise api.refusal(refusal)
