"""Reads and moves a sandbox's deadline. Its first process keeps that, so every machine hears the same."""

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


class Reading(NamedTuple):
    expires_at: datetime
    max_expires_at: datetime
    others_running: bool

    def applied(self, sandbox: Sandbox) -> Sandbox:
        """A time that differs only by the delay of the answer is left as it was."""
        times = {name: getattr(self, name) for name in ("expires_at", "max_expires_at")}
        return replace(
            sandbox, **{n: time for n, time in times.items() if abs(time - getattr(sandbox, n)) > JITTER}
        )


class NoAnswer(HostFailed):
    """The sandbox gave none, though its host may be well."""


class LacksTools(NoAnswer):
    pass


async def ask(
    pool: RunnerPool,
    host: Host,
    target_id: str,
    *,
    more_ms: int = 0,
    hold_ms: int = 0,
    restore: Sandbox | None = None,
) -> Reading:
    """Adds `more_ms` to the deadline, and keeps the sandbox for `hold_ms` from now whatever that is.

    A first process that was restarted has lost its times, and is given those of `restore`.
    """
    arguments = [host.sandboxes.private_folder(target_id), -(-more_ms // 10), hold_ms // 10, pool.prefix]
    for moment in (restore.expires_at, restore.max_expires_at) if restore else ():
        arguments.append(max(0, round((moment - datetime.now(UTC)).total_seconds() * 100)))
    try:
        answer = (await run_script(ExecTarget(host, target_id), SCRIPT, arguments, ANSWER_SECONDS)).split()
        if answer == [b"sleepless"]:
            raise LacksTools("it has no `sleep`")
        left, most, others = map(int, answer)
        now = datetime.now(UTC)
        return Reading(now + timedelta(seconds=left / 100), now + timedelta(seconds=most / 100), bool(others))
    except (HostUnreachable, NoAnswer):
        raise
    except ProgramNotFound:
        raise LacksTools("it has no shell") from None
    except (ValueError, OverflowError):
        raise NoAnswer("a command could not be run, or its deadline could not be read") from None
    except (HostFailed, LinkBroken) as error:
        raise NoAnswer(f"a command could not be started ({error})") from None
