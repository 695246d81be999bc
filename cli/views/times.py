"""Times, in the caller's zone."""

from datetime import UTC, datetime

from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND


def local_time(moment: datetime | None, *, year: bool = True) -> str | None:
    return moment.astimezone().strftime("%Y-" * year + "%m-%d %H:%M:%S") if moment else None


def ms_since(moment: datetime) -> int:
    return max(int((datetime.now(UTC) - moment).total_seconds() * 1000), 0)


def ago(moment: datetime) -> str:
    ms = ms_since(moment)
    unit, name = next(
        (pair for pair in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")) if ms >= pair[0]), (SECOND, "s")
    )
    return f"{ms // unit}{name} ago"
