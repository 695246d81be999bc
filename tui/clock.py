"""The time, as the dashboard reads and shows it."""

from datetime import UTC, datetime


def now() -> datetime:
    """Return the current time. The dashboard reads it only here, so that tests can freeze it."""
    return datetime.now(UTC)


def moment(time: datetime) -> str:
    """Return a local time in eight cells at most: the time of day if it is today, or else the date."""
    local = time.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == now().astimezone().date() else f"{local:%b} {local.day}"


def brief(time: datetime) -> str:
    """Return a local time to the minute, with its weekday if that is not today. After a week, return the
    date.
    """
    local = time.astimezone()
    days = (now().astimezone().date() - local.date()).days
    if abs(days) >= 7:
        return f"{local:%b} {local.day}"
    return f"{local:%a %H:%M}" if days else f"{local:%H:%M}"


def stopwatch(ms: int) -> str:
    """Return a duration as `4:05`, `1:04:05` or `2d03h`."""
    minutes, seconds = divmod(max(ms, 0) // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
