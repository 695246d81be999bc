"""The time, as the dashboard reads and shows it."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def moment(time: datetime) -> str:
    """Local, in eight cells at most: the time of day if it is today, else the date."""
    local = time.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == now().astimezone().date() else f"{local:%b} {local.day}"


def brief(time: datetime) -> str:
    """Local: the minute, with the day if that is another within a week; else the date."""
    local = time.astimezone()
    days = (now().astimezone().date() - local.date()).days
    if abs(days) >= 7:
        return f"{local:%b} {local.day}"
    return f"{local:%a %H:%M}" if days else f"{local:%H:%M}"


def stopwatch(ms: int) -> str:
    minutes, seconds = divmod(max(ms, 0) // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
