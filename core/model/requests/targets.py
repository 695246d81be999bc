"""Requests about targets."""

from msgspec import Struct

from runwatch.core.model.hosts import HostListing
from runwatch.core.model.output import Event
from runwatch.core.model.requests.base import Call, Feed

ALL_LINES = 2**31 - 1
EARLIER_LINES = b"earlier output is left out\n"


class ListTargets(Feed[HostListing], frozen=True):
    """One listing for each host, as soon as it answers or fails."""

    host: str | None = None


class WatchTargets(Feed[HostListing], frozen=True):
    """A listing for each host, and again whenever it or its targets change. A removed host is `absent`.

    So is `docker` while there is no engine. A host that is slow to answer is first listed as `unknown`.
    """


class Usage(Struct, frozen=True):
    cpu_percent: float | None  # of one core; None until there are two samples
    memory_bytes: int
    memory_limit: int | None = None


class WatchUsage(Feed[dict[str, Usage]], frozen=True):
    """Every few seconds, for those of the named targets (HOST/NAME) that are running."""

    targets: tuple[str, ...]


class TailTarget(Feed[list[Event]], frozen=True):
    """The container's own output. When following, what befalls the container comes as SYSTEM events."""

    repeatable = False
    target: str
    service: str | None = None
    lines: int = 200
    follow: bool = False
    mark_earlier: bool = False  # begin with the SYSTEM event EARLIER_LINES, if there are any


class Spool(Struct, frozen=True):
    log: str  # stands for a run in requests for lines, while the feed is open
    last_seq: int
    ended: str | None = None  # why no more will come
    partial: bool = False  # it lacks the container's earlier output
    loading: bool = False  # what the container had already printed is still coming


class SpoolTarget(Feed[Spool], frozen=True):
    """The container's own output as a temporary log, told of as it grows. `log` may change."""

    target: str
    lines: int = 5000  # for ALL_LINES the log may grow larger before it starts anew


class ShellOutput(Struct, frozen=True):
    shell: str  # for WriteShell
    data: bytes = b""
    ended: bool = False
    exit_code: int | None = None


class OpenShell(Feed[ShellOutput], frozen=True):
    """An interactive shell on a terminal, which lasts as long as this feed."""

    repeatable = False
    target: str
    rows: int
    columns: int
    term: str = "xterm"
    service: str | None = None
    user: str | None = None
    workdir: str | None = None


class WriteShell(Call[None], frozen=True):
    """Waits while the shell does not read. A repeat is harmless, as a shell ends with its supervisor."""

    shell: str
    data: bytes = b""
    size: tuple[int, int] | None = None  # rows, columns
