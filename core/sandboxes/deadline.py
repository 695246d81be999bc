"""A sandbox's first process keeps its deadline. The supervisor only asks, so every machine hears the same."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.sandboxes import Sandbox
from runwatch.core.runs.link.orders import assignments
from runwatch.core.runs.link.pool import ShellPool
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import NoShell, Place

ORDER = script(__package__, "deadline.sh")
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


async def ask(pool: ShellPool, host: Host, target_id: str, *, more_ms: int = 0, hold_ms: int = 0) -> Reading:
    """Adds `more_ms` to the deadline, and keeps the sandbox for `hold_ms` from now whatever that is."""
    place = Place(host, target_id, None, sandbox=True)
    values = assignments(
        journal=place.journal_dirs[0], more=-(-more_ms // 10), hold=hold_ms // 10, ours=pool.journal_prefix
    )
    try:
        async with asyncio.timeout(ANSWER_SECONDS), pool.borrow(place) as shell:
            if "sleep" not in shell.tools:
                raise LacksTools("it has no `sleep`")
            await shell.order(f"{values}\n{ORDER}")
            left, most, others = map(int, (await shell.line()).split())
            now = datetime.now(UTC)
        return Reading(now + timedelta(seconds=left / 100), now + timedelta(seconds=most / 100), bool(others))
    except (HostUnreachable, NoAnswer):
        raise
    except TimeoutError:
        raise NoAnswer(f"a command gave no answer in {ANSWER_SECONDS} s") from None
    except NoShell:
        raise LacksTools("it has no shell") from None
    except (ValueError, OverflowError):
        raise NoAnswer("a command could not be run, or its deadline could not be read") from None
    except (HostFailed, LinkBroken) as error:
        raise NoAnswer(f"a command could not be started ({error})") from None
