"""Starts a runner in a target, by the first of three methods that works there.

1. The target's shell writes the program to a folder and becomes it: see boot.sh.
2. If the run's user can write nowhere, root's shell writes it.
3. If there is no usable shell, the engine writes it.
"""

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

BOOT_SCRIPT = script(__package__, "boot.sh")
ROOT = "0"
# The runner's own exit statuses: its file is incomplete, or the target can't support it.
CUT_SHORT = 65
UNFIT_TARGET = {
    66: "the target has no /proc; mount that",
    67: "the target's kernel does not let a process adopt orphans; use a newer runtime",
}
MOUNT_ADVICE = (
    "give it a writable mount that allows running programs, such as an emptyDir or a tmpfs with `exec`"
)

Handshake = Callable[[RunnerLink], Awaitable[None]]

_write_locks: WeakValueDictionary[tuple[Host, str], asyncio.Lock] = WeakValueDictionary()


class NoRunner(Exception):
    """The target can't have a runner. The message says why, and then the remedy."""


class _MethodFailed(NoRunner):
    """One method of starting a runner has failed, but another may still work."""


class _FolderUnusable(_MethodFailed):
    """The program could not be written to a folder, or not be run from it."""

    def __init__(self, folder: str) -> None:
        super().__init__(
            f"the target's {one_line(folder)} is full, or allows no program to run; {MOUNT_ADVICE}"
        )
        self.folder = folder


async def start_runner(target: ExecTarget, prefix: str, handshake: Handshake) -> RunnerLink:
    """Return a link to a new runner, after `handshake` with it. Its file's name begins with `prefix`."""
    try:
        machine = await target.host.machine()
    except Unsupported as error:
        raise NoRunner(error.message) from None
    try:
        link = await _start_through_shell(target, machine, prefix + secrets.token_hex(6))
    except _MethodFailed as problem:
        if not machine:
            raise
        try:
            return await _start_through_engine(target, _program_for(machine), f"{prefix}runner", handshake)
        except Unsupported as error:
            raise NoRunner(str(problem).replace(";", f", and {error.message};", 1)) from None
    return await _finish_start(link, handshake)


async def _start_through_shell(target: ExecTarget, machine: str | None, name: str) -> RunnerLink:
    """Start the runner through the shell of the run's user, or failing that, root's."""
    try:
        return await _try_folders(
            target, machine, name, "serve", target.host.scratch_folders(target.target_id)
        )
    except ProgramNotFound:
        raise _MethodFailed("the target has no shell; add busybox to its image") from None
    except _MethodFailed:
        if Capability.USER in target.host.capabilities:
            with suppress(_MethodFailed, StartFailed):
                return await _start_through_root(target, machine, name)
        raise


async def _try_folders(
    target: ExecTarget, machine: str | None, name: str, mode: str, folders: Sequence[str]
) -> RunnerLink:
    """Run boot.sh, and if a folder turns out to be unusable, run it again with those after that one."""
    try:
        try:
            return await _boot(target, machine, ["/bin/sh", "-c", BOOT_SCRIPT, "sh", name, mode], folders)
        except ProgramNotFound:
            return await _boot(target, machine, ["sh", "-c", BOOT_SCRIPT, "sh", name, mode], folders)
    except _FolderUnusable as error:
        if error.folder not in folders:
            raise
        return await _try_folders(target, machine, name, mode, folders[folders.index(error.folder) + 1 :])


async def _boot(
    target: ExecTarget, machine: str | None, argv: list[str], folders: Sequence[str]
) -> RunnerLink:
    """Run boot.sh once, send it the program, and wait until that is in place."""
    # Only a cluster does not know its processor, and a hardened pod there may need any writable mount.
    link = await _spawn(target, [*argv, "" if machine else "mounts", *folders])
    try:
        while not machine and (machine := _reported(link, "machine")) is None:
            await link.read_more()
        program = _program_for(machine)
        link.send(b"%d\n" % len(program), program)
        while _reported(link, "placed") is None:
            await link.read_more()
        return link
    except BaseException as error:
        with closing(link):
            raise await _explain_failure(link, error) if isinstance(error, LinkBroken) else error from None


async def _start_through_root(target: ExecTarget, machine: str | None, name: str) -> RunnerLink:
    """Have root put the program in /dev, which is writable even in a read-only container, and remove it."""
    holder = await _try_folders(target._replace(user=ROOT), machine, name, "hold", ["/dev"])
    with closing(holder):
        link = await _spawn(target, [f"/dev/{name}", "serve"])
        try:
            await _read_environment(link)
            holder.send(b"\n")
            await holder.wait_closed()
        except BaseException:
            link.close()
            raise
    return link


async def _start_through_engine(
    target: ExecTarget, program: bytes, name: str, handshake: Handshake
) -> RunnerLink:
    """Have the engine write the program.

    Such starts take turns and all use one file name, so that each clears any file that a break left.
    """
    async with _write_locks.setdefault((target.host, target.target_id), asyncio.Lock()):
        for last_try in (False, True):
            path = await target.host.put_program(target.target_id, name, program)
            try:
                link = await _finish_start(await _spawn(target, [path, "serve"]), handshake)
                break
            except (StartFailed, NoRunner) as error:
                # A runner that was started before a break may have removed the file of this one.
                if last_try or not isinstance(error, ProgramNotFound):
                    await _remove_as_root(target, path)
                    if isinstance(error, NoRunner):
                        raise
                    raise Unsupported("a program that is put into it can't be run") from None
        with ExitStack() as undo:
            undo.callback(link.close)
            if link.ready.left_file:
                await _remove_as_root(target, path)
            undo.pop_all()
        return link


async def _remove_as_root(target: ExecTarget, path: str) -> None:
    """Run the program as root, which makes it delete its own file."""
    with suppress(HostFailed):  # the next start clears it
        process = await target.host.spawn(
            target.target_id, [path, "hold"], user=ROOT, workdir="/", stdin=False
        )
        with closing(process):
            await process.close_stdin()
            while await process.read():
                pass


def _program_for(machine: str) -> bytes:
    """Return the runner's build for a processor."""
    try:
        return read_build(machine)
    except Unsupported as error:
        raise NoRunner(error.message) from None


async def _spawn(target: ExecTarget, argv: list[str]) -> RunnerLink:
    return RunnerLink(
        target, await target.host.spawn(target.target_id, argv, user=target.user, workdir=target.workdir)
    )


async def _finish_start(link: RunnerLink, handshake: Handshake) -> RunnerLink:
    try:
        await _read_environment(link)
        await handshake(link)
    except BaseException:
        link.close()
        raise
    return link


async def _read_environment(link: RunnerLink) -> None:
    """Read the target's environment, if that has not been done.

    The first one that is sent counts. After boot.sh, that is the shell's own from before it changed anything.
    """
    if link.environment is None:
        try:
            entries = protocol.decode((await link.expect(Kind.ENVIRONMENT)).payload).split("\0")
        except LinkBroken as error:
            raise await _explain_failure(link, error) from None
        pairs = (entry.partition("=") for entry in entries)
        link.environment = {name: value for name, equals, value in pairs if equals}


def _reported(link: RunnerLink, word: str) -> str | None:
    """Return the rest of the line that boot.sh began with this word, or None if it has printed none."""
    found = re.search(rf"^runwatch: {word} ?(.*)\n", protocol.decode(link.stderr), re.MULTILINE)
    return found[1] if found else None


async def _explain_failure(link: RunnerLink, broken: LinkBroken) -> Exception:
    """Return the error for a start whose link ended.

    A runner that can't start has to be told from a mere break, which is no reason to do without one.
    """
    await link.process.confirm_started()
    if tool := _reported(link, "lacks"):
        return _MethodFailed(f"the target has no `{tool}`; add that to its image")
    if folder := _reported(link, "unusable"):
        return _FolderUnusable(folder)
    if re.search(rb"fork", link.stderr):
        return _MethodFailed("the target is at its limit of processes; raise that")
    if _reported(link, "nowhere") is not None:
        return _MethodFailed(f"its user can write nowhere that allows running a program; {MOUNT_ADVICE}")
    unfit = _reported(link, "unfit")
    code = int(unfit) if unfit and unfit.isdecimal() else await link.process.exit_code()
    if code in UNFIT_TARGET:
        return NoRunner(UNFIT_TARGET[code])
    if code and (code > 128 or (unfit and code != CUT_SHORT)):
        return NoRunner(
            f"the runner ended with {code} as it started, as when a security monitor stops it;"
            " allow it there, or set `runner = false` for the host"
        )
    return broken
