"""Starting an exec, on pipes or on a terminal."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from runwatch.core.hosts.base import CTRL_D
from runwatch.core.hosts.docker.api import Api
from runwatch.core.hosts.docker.http import Response
from runwatch.core.hosts.docker.process import START_SECONDS, DockerProcess, start_failure
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostUnreachable

GATE = script(__package__, "gate.sh", keep_environment=True)
GATE_MARK = "\x06"
SIZES_AT_START = (1, 42)
# The engine can't be told to have none, and holds back the first key until it sees the second. Its own
# start with Ctrl-P, which shells use; these start with a key that seldom shows anything by itself.
DETACH_KEYS = ",".join(["ctrl-@", "ctrl-^", "ctrl-_", "ctrl-]"] * 4)
# Podman looks for them on a pipe too, in any byte that comes by itself. NUL is too likely there.
PIPE_DETACH_KEYS = ",".join(["ctrl-_", "ctrl-^", "ctrl-]", "ctrl-@"] * 4)


async def start_exec(
    api: Api,
    container: str,
    argv: Sequence[str],
    user: str | None,
    workdir: str | None,
    env: Mapping[str, str],
    terminal: tuple[int, int] | None,
    *,
    stdin: bool,
) -> DockerProcess:
    config = {
        "AttachStdin": stdin or bool(terminal),
        "AttachStdout": True,
        "AttachStderr": True,
        "User": user or "",
        "WorkingDir": workdir or "",
        "Env": [f"{name}={value}" for name, value in env.items()],
    }
    screen: dict[str, object] = {"Tty": True, "ConsoleSize": terminal} if terminal else {"Tty": False}
    config["DetachKeys"] = DETACH_KEYS if terminal else PIPE_DETACH_KEYS
    if terminal:
        screen |= {"h": terminal[0], "w": terminal[1]}  # Podman's spelling

    async def start(*command: str) -> DockerProcess:
        started = await api.start_exec(container, config | screen | {"Cmd": command}, screen)
        if isinstance(started, Response):
            raise start_failure(started.message, argv[0])
        return DockerProcess(api, *started, argv[0], terminal=bool(terminal), stdin=stdin)

    # Podman can drop all that a program prints on a terminal if that ends at once, so it gets the gate too.
    if not terminal or (await api.version() >= SIZES_AT_START and not api.podman):
        return await start(*argv)
    if all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in env):  # `sh` would drop any other
        gated = await start("sh", "-c", GATE, "sh", GATE_MARK, *argv)
        if await _open_gate(gated, terminal):
            return gated
    process = await start(*argv)
    try:
        await process.confirm_started()
        await process.resize(*terminal)
    except BaseException:
        process.close()
        raise
    return process


async def _open_gate(process: DockerProcess, size: tuple[int, int]) -> bool:
    """False if the program was not started, for want of `sh` or for a fault of its own."""
    opened = False
    try:
        async with asyncio.timeout(START_SECONDS):
            while (piece := await process.read()) and not piece[1].endswith(GATE_MARK.encode()):
                pass  # bash may first complain of the locale, or show a line of the script
        if piece:
            await process.resize(*size)
            await process.write(CTRL_D)
            opened = True
        return opened
    except TimeoutError:
        raise HostUnreachable(
            f"the engine started nothing in {START_SECONDS} s; see the engine's log"
        ) from None
    finally:
        if not opened:
            process.close()
