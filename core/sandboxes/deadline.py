"""Reads and moves a sandbox's deadline, by running deadline.sh in it.

The sandbox's first process holds the deadline, so every machine gets the same answer.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.hosts.base import Host, ProgramNotFound
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.sandboxes import Sandbox
from runwatch.core.runner.link import ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import LinkBroken
from runwatch.core.runs.processes import run_script

SCRIPT = script(__package__, "deadline.sh")
ANSWER_SECONDS = 10
JITTER = timedelta(seconds=1)


class Deadline(NamedTuple):
    """A sandbox's times as its first process holds them, and whether another supervisor has a run there."""

    expires_at: datetime
    max_expires_at: datetime
    others_running: bool

    def apply_to(self, sandbox: Sandbox) -> Sandbox:
        """Return the record with these times, ignoring a difference that is only the delay of the answer."""
        times = {name: getattr(self, name) for name in ("expires_at", "max_expires_at")}
        return replace(
            sandbox, **{n: time for n, time in times.items() if abs(time - getattr(sandbox, n)) > JITTER}
        )


class NoAnswer(HostFailed):
    """The script could not run in the sandbox, although its host may be well."""


class LacksTools(NoAnswer):
    """The sandbox has no shell, or no `sleep`."""


async def query_deadline(
    pool: RunnerPool,
    host: Host,
    target_id: str,
    *,
    more_ms: int = 0,
    hold_ms: int = 0,
    restore: Sandbox | None = None,
) -> Deadline:
    """Return a sandbox's deadline, after adding `more_ms` to it.

    With `hold_ms`, the sandbox stays for that long from now, whatever its deadline. With `restore`, its first
    process is first given that record's times, which it loses when it is restarted.
    """
    # The script counts in hundredths of a second.
    arguments = [
        host.sandboxes.private_folder(target_id),
        math.ceil(more_ms / 10),
        hold_ms // 10,
        pool.prefix,
    ]
    for moment in (restore.expires_at, restore.max_expires_at) if restore else ():
        arguments.append(max(0, round((moment - datetime.now(UTC)).total_seconds() * 100)))
    try:
        answer = (await run_script(ExecTarget(host, target_id), SCRIPT, arguments, ANSWER_SECONDS)).split()
        if answer == [b"sleepless"]:
            raise LacksTools("it has no `sleep`")
        left, most, others = map(int, answer)
        now = datetime.now(UTC)
        return Deadline(
            now + timedelta(seconds=left / 100), now + timedelta(seconds=most / 100), bool(others)
        )
    except (HostUnreachable, NoAnswer):
        raise
    except ProgramNotFound:
        raise LacksTools("it has no shell") from None
    except (ValueError, OverflowError):
        raise NoAnswer("a command could not be run, or its deadline could not be read") from None
    except (HostFailed, LinkBroken) as error:
        raise NoAnswer(f"a command could not be started ({error})") from None
