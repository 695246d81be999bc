"""Runs that wait for approval, and how they are shown to whoever approves them.

Nothing of a run may be hidden from the approver, and no two values may read the same. So a character that
can't be seen is named in a mark, as ‹TAB›, ‹U+200B›, ‹0xFF› or ‹SP×3›, and a newline is shown as ↵. Those
signs are named too where the value itself has them, and so is any character that could pass for ASCII.
"""  # noqa: RUF002

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import groupby
from string import ascii_letters
from typing import NamedTuple

from msgspec import Struct

from runwatch.core.model.options import SWITCH, options_of
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.runs import Run, RunSpec
from runwatch.core.model.sandboxes import Volume

LARGEST_INPUT = 1 << 20  # the limit on a waiting run's stdin, since all of it is shown to the approver
# The options that `PendingApproval`, or its run, has a field for. Any other goes into its `options`.
OWN_FIELDS = ("stdin", "tty", "user", "workdir", "env", "secret_names", "bridge")


class PendingApproval(Struct, frozen=True, kw_only=True):
    """Exactly what a waiting run will do. Its record has the command, target, user and directory."""

    run: Run
    target_id: str | None  # the very container that it will run in; None for a sandbox still to be made
    image: str | None = None  # its sandbox's image; None if that is whichever the latest snapshot has
    snapshot: str | None = None  # the snapshot that its sandbox is made from: an id, or `latest`
    volumes: tuple[Volume, ...] = ()  # its sandbox's volumes
    env: dict[str, str] = {}  # including its sandbox's variables
    secret_names: tuple[str, ...] = ()
    tty: bool = False
    bridge: bool = False
    prefers_bash: bool = False  # bash takes the place of sh, where the target has it
    stdin_bytes: int | None = None  # None: it has no stdin
    stdin: bytes | None = None  # set only in the reply to GetPending
    expires_at: datetime
    options: dict[str, str] = {}  # see `other_options`


class ListPending(Call[list[PendingApproval]], frozen=True):
    """List the runs that wait for approval, oldest first, including the caller's own.

    A run with stdin is listed only once all of its stdin has arrived.
    """


class WatchPending(Feed[list[PendingApproval]], frozen=True):
    """Get what ListPending would, and again at each change."""


class GetPending(Call[PendingApproval], frozen=True):
    """Get one waiting run, with its stdin."""

    run: str


class ApproveRun(Call[Run], frozen=True):
    """Let a waiting run start."""

    repeatable = False
    run: str
    reason: str | None = None


class DenyRun(Call[Run], frozen=True):
    """End a waiting run as denied."""

    repeatable = False
    run: str
    reason: str | None = None


OPEN, CLOSE, TIMES, NEWLINE = "\u2039", "\u203a", "\u00d7", "\u21b5"

_NAMES = {" ": "SP", "\n": "LF", "\r": "CR", "\t": "TAB", "\x1b": "ESC", "\0": "NUL", "\x7f": "DEL"}
# Unicode calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)
# Blanks at either end of the value or at the end of a line, enough of them or of empty lines to push the
# rest out of sight, and whatever is not plain ASCII.
_DOUBTFUL = re.compile(r"\A +| {33,}| +(?=[\r\n]|\Z)|\n{4,}|\n|[^ -~\n]+")
_WORD = re.compile(r"[^\0-@\[-`{-\x7f]+")  # ASCII letters, and all that is not ASCII
_OTHER_LATIN = "ßæÆœŒøØðÐłŁđĐ"  # Latin letters that neither are nor look like an ASCII letter with an accent
# A word of another script is shown as it is if it has one of these, which no ASCII word could be taken for.
_UNLIKE_ASCII = re.compile(
    "[джзийлфцчшщъыэюяєїґДЖИЙЛПФЦЧШЩЪЫЭЮЯδζθλξπςφψωάέήώΓΔΘΛΞΠΣΦΨΩ]"
    "|[\u05d0-\u05ea\u0620-\u064a\u0900-\u0eff\u10d0-\u10fa\u1200-\u135a]{3}"
)


class VisibleSpan(NamedTuple):
    """A stretch of a value as it is, or a mark that stands for some of its characters."""

    text: str
    marked: bool = False  # the text is runwatch's and not the value's, so it is to be coloured


VisibleLine = list[VisibleSpan]


class ReviewField(NamedTuple):
    """One thing that the approver is shown, such as an argument or a variable."""

    label: str
    lines: list[VisibleLine]


def other_options(spec: RunSpec) -> dict[str, str]:
    """Return each option that is set and has no field of its own, by its name and as a person types it.

    So an option that is added to `RunSpec` is shown to the approver with no change here.
    """
    typed = {}
    for field, option in options_of(RunSpec).items():
        if field in OWN_FIELDS or (value := getattr(spec, field)) == option.default:
            continue
        if option.kind is SWITCH:
            typed[option.name] = "yes"
        elif option.kind.repeats:
            typed[option.name] = shlex.join(map(option.kind.format, value))
        else:
            typed[option.name] = option.kind.format(value)
    return typed


def pending_fields(pending: PendingApproval) -> list[ReviewField]:
    """Return all that the approver is shown. Each argument is apart, so no quoting has to be read."""
    run, origin = pending.run, {"image": pending.image, "snapshot": pending.snapshot}
    fields = [
        ReviewField("target", visible_lines(run.target)),
        ReviewField("container", _value_or_remark(pending.target_id, "a new sandbox")),
        *(ReviewField(label, visible_lines(value)) for label, value in origin.items() if value),
        *(ReviewField("volume", visible_lines(str(volume))) for volume in pending.volumes),
        ReviewField("user", _value_or_remark(run.user, "the target's own")),
        ReviewField("directory", _value_or_remark(run.workdir, "the target's own")),
        *(ReviewField("variable", visible_lines(f"{name}={value}")) for name, value in pending.env.items()),
        *(ReviewField("secret", visible_lines(name)) for name in pending.secret_names),
        *(ReviewField(name.replace("_", " "), visible_lines(text)) for name, text in pending.options.items()),
    ]
    if pending.tty:
        fields.append(ReviewField("terminal", _remark("it gets one")))
    if pending.bridge:
        fields.append(
            ReviewField("bridge", _remark("it can call the workspace's tools, outside the container"))
        )
    if pending.prefers_bash:
        fields.append(ReviewField("shell", _remark("bash takes the place of sh, where the target has it")))
    for at, argument in enumerate(run.command):
        fields.append(ReviewField(f"argument {at}" if at else "program", visible_lines(argument)))
    if pending.stdin is not None:
        return [*fields, ReviewField("stdin", visible_lines(pending.stdin))]
    size = pending.stdin_bytes
    return [*fields, ReviewField("stdin", _remark("none" if size is None else f"{size} bytes, not shown"))]


def visible_lines(value: str | bytes) -> list[VisibleLine]:
    """Return a value as one or more lines, in which every character shows and none acts on a terminal."""
    text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
    lines: list[VisibleLine] = [[]]
    for span in _spans(text):
        lines[-1].append(span)
        if span.text == NEWLINE:
            lines.append([])
    return [line for line in lines if line] or _remark("empty")


def wrap_lines(
    lines: Iterable[VisibleLine], width: int, cell_len: Callable[[str], int]
) -> Iterator[VisibleLine]:
    """Break lines into rows of at most `width` cells, as `cell_len` measures text.

    They break at the edge and not between words, so that no blank is lost. A mark that fits a row is kept
    whole.
    """
    for line in lines:
        row: VisibleLine = []
        used = 0
        for text, marked in line:
            size = cell_len(text)
            if marked and size <= width < used + size:
                yield row
                row, used = [], 0
            start = 0
            if used + size <= width:
                used += size
            else:
                for at, cells in enumerate(map(cell_len, text)):
                    if used + cells > width:
                        yield [*row, VisibleSpan(text[start:at], marked)]
                        row, used, start = [], 0, at
                    used += cells
            row.append(VisibleSpan(text[start:], marked))
        yield row


def _spans(text: str) -> Iterator[VisibleSpan]:
    done, disguised = 0, _look_alikes(text)
    for found in _DOUBTFUL.finditer(text):
        if found.start() > done:
            yield VisibleSpan(text[done : found.start()])
        done = found.end()
        if found[0][0] != "\n":
            yield from _spelt_out(found[0], text[found.start() - 1 : found.start()], found.start(), disguised)
            continue
        if len(found[0]) > 1:
            yield _mark("\n", len(found[0]) - 1)
        yield VisibleSpan(NEWLINE, True)
    if done < len(text):
        yield VisibleSpan(text[done:])


def _look_alikes(text: str) -> set[int]:
    """Return the positions of the characters that could pass for ASCII. A doubtful one is included."""
    found: set[int] = set()
    for word in () if text.isascii() else _WORD.finditer(text):
        foreign = not re.search("[A-Za-z]", word[0]) and _UNLIKE_ASCII.search(word[0])
        found.update(
            at
            for at, character in enumerate(word[0], word.start())
            if not _is_unmistakable(character) and not (foreign and character.isalpha())
        )
    return found


@cache
def _is_unmistakable(character: str) -> bool:
    """Say whether a character is ASCII, an accent, an accented Latin letter, or double width."""
    parts = unicodedata.normalize("NFD", character)
    return (
        character.isascii()
        or character in _OTHER_LATIN
        or unicodedata.category(character).startswith("M")
        or (len(parts) > 1 and parts[0] in ascii_letters)
        or unicodedata.east_asian_width(character) == "W"
    )


def _spelt_out(text: str, after: str, at: int, disguised: set[int]) -> Iterator[VisibleSpan]:
    """Yield the spans for doubtful `text`, which is at position `at` and follows the character `after`."""
    on_letter = after.isalpha()
    for character, repeats in groupby(text):
        count = len(list(repeats))
        # An accent belongs on a letter. Anywhere else it could disguise a quote or a blank.
        is_accent = unicodedata.category(character).startswith("M")
        shown = _is_seen(character) and at not in disguised and (not is_accent or (on_letter and count == 1))
        at += count
        on_letter = shown and (is_accent or character.isalpha())
        yield VisibleSpan(character * count) if shown else _mark(character, count)


def _is_seen(character: str) -> bool:
    """Say whether a character draws something, other than a sign that the marks use."""
    reserved = character in (" ", OPEN, CLOSE, NEWLINE)
    return character.isprintable() and not reserved and not _BLANK.match(character)


def _mark(character: str, count: int) -> VisibleSpan:
    """Return the mark that names a character, or `count` of them in a row."""
    code = ord(character)
    is_invalid_byte = 0xDC80 <= code <= 0xDCFF
    name = f"0x{code - 0xDC00:X}" if is_invalid_byte else _NAMES.get(character, f"U+{code:04X}")
    return VisibleSpan(f"{OPEN}{name}{f'{TIMES}{count}' if count > 1 else ''}{CLOSE}", True)


def _remark(words: str) -> list[VisibleLine]:
    """Return words of ours that are shown in the place of a value."""
    return [[VisibleSpan(f"{OPEN}{words}{CLOSE}", True)]]


def _value_or_remark(value: str | None, words: str) -> list[VisibleLine]:
    return _remark(words) if value is None else visible_lines(value)
