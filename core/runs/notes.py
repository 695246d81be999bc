"""What the runner has noted about a run, in the order in which it happened."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from runwatch.core.store.runs import StopCause

FRESH_SECONDS = 0.25


@dataclass
class Notes:
    """Reading them all again, as each new attachment does, changes nothing."""

    leader: int | None = None  # the command's process id
    started_at: datetime | None = None
    unstarted: str | None = None  # "127", "126", "workdir" or "exec"
    exit_code: int | None = None
    ended_at: datetime | None = None
    out_of_memory: bool = False
    stop: StopCause | None = None  # only one that came before the exit
    stopped: bool = False
    survivors: str = ""
    ends: dict[str, int] = field(default_factory=dict)  # where each stream ended
    spoiled: set[str] = field(default_factory=set)  # streams that lost an unknown amount
    _began: int = 0
    _ended: int = 0
    _clock: tuple[int, datetime] | None = None

    @property
    def over(self) -> bool:
        """Whether an end mark may follow."""
        return self.stopped if self.stop else self.exit_code is not None

    @property
    def elapsed(self) -> timedelta | None:
        """By the target's clock, unless that seems to count whole seconds."""
        if self._began and self._ended >= self._began and (self._began % 100 or self._ended % 100):
            return timedelta(milliseconds=10 * min(self._ended - self._began, 10**11))
        return None

    def set_clock(self, hundredths: int) -> None:
        self._clock = hundredths, datetime.now(UTC)

    def take(self, note: str) -> None:
        """The command's user can write here too, so whatever makes no sense is passed over."""
        match note.split(" ", 2):
            case ["command", pid, time] if _numbers(pid, time) and self.started_at is None:
                self.leader, self._began, self.started_at = int(pid), int(time), self._when(int(time))
            case ["unstarted", why]:
                self.unstarted = why
            case ["exit", code, time] if _numbers(code, time) and self.exit_code is None:
                self.exit_code, self._ended, self.ended_at = int(code), int(time), self._when(int(time))
            case ["oom"]:
                self.out_of_memory = True
            case ["stop", why] if why in tuple(StopCause) and self.exit_code is None:
                self.stop = self.stop or StopCause(why)
            case ["stopped", time, *survivors] if _numbers(time) and self.stop:
                if not self.stopped:
                    self._ended, self.ended_at = int(time), self._when(int(time))
                self.stopped, self.survivors = True, "".join(survivors)
            case ["eof", stream, offset] if _numbers(offset):
                self.ends[stream] = int(offset)
            case ["spoiled", "o" | "e" as stream]:
                self.spoiled.add(stream)

    def _when(self, hundredths: int) -> datetime:
        """The target's clock is coarse, so it serves only for what happened while nobody was attached."""
        if self._clock and (ago := (self._clock[0] - hundredths) / 100) > FRESH_SECONDS:
            return self._clock[1] - timedelta(seconds=min(ago, 1e9))
        return datetime.now(UTC)


def _numbers(*texts: str) -> bool:
    return all(text.isascii() and text.isdecimal() and len(text) < 20 for text in texts)
