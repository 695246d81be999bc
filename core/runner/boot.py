"""Gets a runner going in a target, by the first way that works there."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing, suppress
from weakref import WeakValueDictionary

from runwatch.core.hosts.base import Host, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import read_build, script
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import Capability
from runwatch.core.runner import protocol
from runwatch.core.runner.link import ExecTarget, RunnerLink
from runwatch.core.runner.protocol import Kind, LinkBroken

BOOT = script(__package__, "boot.sh")
ROOT = "0"
CUT_SHORT = 65
# The program's own exit statuses.
UNFIT = {
    66: "the target has no /proc; mount that",
    67: "the target's kernel does not let a process adopt orphans; use a newer runtime",
}
MOUNT_ONE = (
    "give it a writable mount that allows running programs, such as an emptyDir or a tmpfs with `exec`"
)

_turns: WeakValueDictionary[tuple[Host, str], asyncio.Lock] = WeakValueDictionary()


class NoRunner(Exception):
    """The runner can't be had in a target. The message says why, and then the remedy."""


class _NotThisWay(NoRunner):
    """Another way in may still work."""


class _FolderUnusable(_NotThisWay):
    def __init__(self, folder: str) -> None:
        super().__init__(f"the target's {one_line(folder)} is full, or allows no program to run; {MOUNT_ONE}")
        self.folder = folder


def program_for(machine: str) -> bytes:
    try:
        return read_build(machine)
    except Unsupported as error:
        raise NoRunner(error.message) from None


async def start_runner(
    place: ExecTarget, prefix: str, greet: Callable[[RunnerLink], Awaitable[None]]
) -> RunnerLink:
    """Returns a link to a new runner, which `greet` has greeted. Its file's name begins with `prefix`."""
    try:
        machine = await place.host.machine()
    except Unsupported as error:
        raise NoRunner(error.message) from None
    try:
        link = await _through_shell(place, machine, prefix + secrets.token_hex(6))
    except _NotThisWay as problem:
        if not machine:
            raise
        try:
            return await _from_outside(place, program_for(machine), f"{prefix}runner", greet)
        except Unsupported as error:
            raise NoRunner(str(problem).replace(";", f", and {error.message};", 1)) from None
    return await _greeted(link, greet)


async def _through_shell(place: ExecTarget, machine: str | None, name: str) -> RunnerLink:
    try:
        return await _by_shell(place, machine, name, "serve", place.host.scratch_folders(place.target_id))
    except ProgramNotFound:
        raise _NotThisWay("the target has no shell; add busybox to its image") from None
    except _NotThisWay:
        if Capability.USER in place.host.capabilities:
            with suppress(_NotThisWay, StartFailed):
                return await _by_root(place, machine, name)
        raise


async def _by_shell(
    place: ExecTarget, machine: str | None, name: str, mode: str, folders: Sequence[str]
) -> RunnerLink:
    try:
        try:
            return await _boot(place, machine, ["/bin/sh", "-c", BOOT, "sh", name, mode], folders)
        except ProgramNotFound:
            return await _boot(place, machine, ["sh", "-c", BOOT, "sh", name, mode], folders)
    except _FolderUnusable as error:
        if error.folder not in folders:
            raise
        return await _by_shell(place, machine, name, mode, folders[folders.index(error.folder) + 1 :])


async def _boot(
    place: ExecTarget, machine: str | None, argv: list[str], folders: Sequence[str]
) -> RunnerLink:
    # Where the host does not know its processor it is a cluster, and only a mount can help a hardened pod.
    link = await _spawn(place, [*argv, "" if machine else "mounts", *folders])
    try:
        while not machine and (machine := _news(link, "machine")) is None:
            await link.read_more()
        program = program_for(machine)
        link.send(b"%d\n" % len(program), program)
        while _news(link, "placed") is None:
            await link.read_more()
        return link
    except BaseException as error:
        with closing(link):
            raise await _explained(link, error) if isinstance(error, LinkBroken) else error from None


async def _by_root(place: ExecTarget, machine: str | None, name: str) -> RunnerLink:
    """Has root put it in /dev, which is writable even in a read-only container, and remove it again."""
    holder = await _by_shell(place._replace(user=ROOT), machine, name, "hold", ["/dev"])
    with closing(holder):
        link = await _spawn(place, [f"/dev/{name}", "serve"])
        try:
            await _read_environment(link)
            holder.send(b"\n")
            await holder.wait_closed()
        except BaseException:
            link.close()
            raise
    return link


async def _from_outside(
    place: ExecTarget, program: bytes, name: str, greet: Callable[[RunnerLink], Awaitable[None]]
) -> RunnerLink:
    """Has the engine write it. These take turns at one name, so each clears a file that a break left."""
    async with _turns.setdefault((place.host, place.target_id), asyncio.Lock()):
        for last_try in (False, True):
            path = await place.host.put_program(place.target_id, name, program)
            try:
                link = await _greeted(await _spawn(place, [path, "serve"]), greet)
                break
            except (StartFailed, NoRunner) as error:
                # A runner that was started before a break may have removed the file of this one.
                if last_try or not isinstance(error, ProgramNotFound):
                    await _remove_as_root(place, path)
                    if isinstance(error, NoRunner):
                        raise
                    raise Unsupported("a program that is put into it can't be run") from None
        with ExitStack() as undo:
            undo.callback(link.close)
            if link.ready.left_file:
                await _remove_as_root(place, path)
            undo.pop_all()
        return link


async def _remove_as_root(place: ExecTarget, path: str) -> None:
    with suppress(HostFailed):  # the next start clears it
        process = await place.host.spawn(place.target_id, [path, "hold"], user=ROOT, workdir="/", stdin=False)
        with closing(process):
            await process.close_stdin()
            while await process.read():
                pass


async def _greeted(link: RunnerLink, greet: Callable[[RunnerLink], Awaitable[None]]) -> RunnerLink:
    try:
        await _read_environment(link)
        await greet(link)
    except BaseException:
        link.close()
        raise
    return link


async def _spawn(place: ExecTarget, argv: list[str]) -> RunnerLink:
    return RunnerLink(
        place, await place.host.spawn(place.target_id, argv, user=place.user, workdir=place.workdir)
    )


async def _read_environment(link: RunnerLink) -> None:
    """Takes the first that is sent. After a shell that is the shell's own, from before it changed any."""
    if link.environment is None:
        try:
            entries = protocol.decode((await link.expect(Kind.ENVIRONMENT)).payload).split("\0")
        except LinkBroken as error:
            raise await _explained(link, error) from None
        pairs = (entry.partition("=") for entry in entries)
        link.environment = {name: value for name, equals, value in pairs if equals}


def _news(link: RunnerLink, word: str) -> str | None:
    """Returns the rest of the line that boot.sh began with that word."""
    found = re.search(rf"^runwatch: {word} ?(.*)\n", protocol.decode(link.said), re.MULTILINE)
    return found[1] if found else None


async def _explained(link: RunnerLink, broken: LinkBroken) -> Exception:
    """Tells a runner that could not start from a link that broke, which is no reason to do without it."""
    await link.process.confirm_started()
    if tool := _news(link, "lacks"):
        return _NotThisWay(f"the target has no `{tool}`; add that to its image")
    if folder := _news(link, "unusable"):
        return _FolderUnusable(folder)
    if re.search(rb"fork", link.said):
        return _NotThisWay("the target is at its limit of processes; raise that")
    if _news(link, "nowhere") is not None:
        return _NotThisWay(f"its user can write nowhere that allows running a program; {MOUNT_ONE}")
    unfit = _news(link, "unfit")
    code = int(unfit) if unfit and unfit.isdecimal() else await link.process.exit_code()
    if code in UNFIT:
        return NoRunner(UNFIT[code])
    if code and (code > 128 or (unfit and code != CUT_SHORT)):
        return NoRunner(
            f"the runner ended with {code} as it started, as when a security monitor stops it;"
            " allow it there, or set `runner = false` for the host"
        )
    return broken
