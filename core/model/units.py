"""Parses and formats durations and sizes. In code a duration is in milliseconds, and a size in bytes."""

import re

from runwatch.core.model.errors import InvalidInput

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST_DURATION = 3650 * DAY
LARGEST_SIZE = 1 << 50

_DURATION_UNITS = {
    spelling: ms
    for spellings, ms in (
        ("ms msec millisecond milliseconds", 1),
        ("s sec secs second seconds", SECOND),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for spelling in spellings.split()
}
_SIZE_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_AMOUNT = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]*)\s*"
_LONGEST_TEXT = 64


def parse_duration(text: str) -> int:
    """Return the milliseconds in `90` (seconds), `1.5s`, `10m` or `1h30m`.

    It rounds up, so that only zero is read as zero.
    """
    amounts = _amounts(text)
    if len(amounts) == 1 and not amounts[0][1]:
        amounts = [(amounts[0][0], "s")]
    if not amounts or any(unit not in _DURATION_UNITS for _, unit in amounts):
        raise InvalidInput(f"{_quoted(text)} is not a duration; write one as 90, 1.5s, 10m or 1h30m")
    ms = sum(_scaled(number, _DURATION_UNITS[unit]) for number, unit in amounts)
    if ms > LONGEST_DURATION:
        raise InvalidInput(f"{_quoted(text)} is too long; use {format_duration(LONGEST_DURATION)} or less")
    return ms


def parse_size(text: str) -> int:
    """Return the bytes in `4096`, `5MB` (decimal), or `64k` or `1GiB` (binary)."""
    amounts = _amounts(text)
    if len(amounts) != 1 or amounts[0][1] not in _SIZE_UNITS or _is_part_of_a_byte(*amounts[0]):
        raise InvalidInput(f"{_quoted(text)} is not a size; write one as 4096, 64k, 5MB or 1GiB")
    size = _scaled(amounts[0][0], _SIZE_UNITS[amounts[0][1]])
    if size > LARGEST_SIZE:
        raise InvalidInput(f"{_quoted(text)} is too large; use {format_size(LARGEST_SIZE)} or less")
    return size


def format_duration(ms: int) -> str:
    """Return a duration in its two largest units, rounded down, as `250ms`, `1.5s` or `1h30m`."""
    if 0 < ms < SECOND:
        return f"{ms}ms"
    for large, large_name, small, small_name in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "m"),
        (MINUTE, "m", SECOND, "s"),
    ):
        if ms >= large:
            rest = ms % large // small
            return f"{ms // large}{large_name}" + (f"{rest}{small_name}" if rest else "")
    return f"{max(ms, 0) // 100 / 10:g}s"


def format_size(n: int) -> str:
    """Return a size in decimal units, as `14.9 MB`, or a power of two exactly, as `64 KiB`."""
    if 1024 <= n <= LARGEST_SIZE and n.bit_count() == 1:
        power = (n.bit_length() - 1) // 10
        return f"{n >> 10 * power} {'KMGTP'[power - 1]}iB"
    if n < 1000:
        return f"{n} B"
    power = next((power for power in range(1, 5) if round(n / 1000**power, 1) < 1000), 5)
    return f"{round(n / 1000**power, 1):g} {'kMGTP'[power - 1]}B"


def exact_duration(ms: int) -> str:
    """Return the most readable text that `parse_duration` reads back as exactly this duration."""
    text = format_duration(ms)
    return text if parse_duration(text) == ms else f"{ms}ms"


def exact_size(size: int) -> str:
    """Return the most readable text that `parse_size` reads back as exactly this size."""
    text = format_size(size)
    # Near the largest size, the rounded text can be more than `parse_size` takes.
    return text if size < LARGEST_SIZE // 2 and parse_size(text) == size else str(size)


def _amounts(text: str) -> list[tuple[str, str]]:
    """Return each number with its unit, or nothing unless they make up the whole text."""
    rest, amounts = text.strip().lower(), []
    while len(text) <= _LONGEST_TEXT and (amount := re.match(_AMOUNT, rest)):
        amounts.append((amount[1], amount[2]))
        rest = rest[amount.end() :]
    return [] if rest else amounts


def _scaled(number: str, unit: int) -> int:
    """Multiply a decimal number by a unit, rounding up, without the errors of floating point."""
    whole, _, fraction = number.partition(".")
    return -(-int(whole + fraction) * unit // int("1" + "0" * len(fraction)))


def _is_part_of_a_byte(number: str, unit: str) -> bool:
    # Some countries write a thousand as 1.000, so this is not taken for one byte.
    return _SIZE_UNITS[unit] == 1 and "." in number


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…")
