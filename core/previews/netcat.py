"""Most flavours of nc neither exit nor say so when the server closes, so their sockets are looked at."""

import re
from contextlib import suppress

from runwatch.core.model.errors import HostFailed
from runwatch.core.previews import sockets
from runwatch.core.previews.guard import Guard
from runwatch.core.previews.relay import Relay

# A close mostly follows data, so the looks are close together then, and ever rarer in silence.
FIRST_PAUSE, LONGEST_PAUSE = 0.03, 5
# A socket that was reset leaves the table, but one read of a busy table can miss a row.
MISSES = 4


async def notice_closing(guard: Guard, relay: Relay, port: int) -> None:
    """Ends nc's input once the server has closed. It then passes on what it holds, and exits."""
    inodes: set[int] = set()
    pause, misses = FIRST_PAUSE, 0
    with suppress(HostFailed):  # a broken link is the relay's to report
        while misses < MISSES:
            if await relay.stirs(pause):
                while await relay.stirs(FIRST_PAUSE):
                    pass
                pause = FIRST_PAUSE
            pause = min(pause * 2, LONGEST_PAUSE)
            if relay.nc_pid and not inodes:
                files = " ".join(await guard.ask("files", relay.nc_pid))
                inodes = set(map(int, re.findall(r"socket:\[(\d+)]", files)))
            if inodes:
                rows = await guard.sockets(sockets.connected_to(port))
                states = {row.state for row in rows if row.inode in inodes}
                if sockets.CLOSED_BY_PEER in states:
                    break
                misses, pause = (0, pause) if states else (misses + 1, FIRST_PAUSE * 4)
        await relay.end_input()
