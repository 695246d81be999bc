"""The messages between the supervisor and a runner. `runner/protocol.h` defines and explains each one."""

import struct
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple, Self

VERSION = 1
LARGEST_FRAME = 8 << 20
MOST_CHANNELS, CHANNEL_WINDOW = 64, 256 << 10
RUN_ID_SIZE = 16

NUMBER = struct.Struct("<I")
_START = struct.Struct(f"<{RUN_ID_SIZE}s4QI2H4I")
_POSITIONS = struct.Struct("<2Q2I")
_OUTPUT, _OUTPUT_HEAD = struct.Struct("<QI"), struct.Struct("<IQI")
_READY = struct.Struct("<2IQ2I")
_STATUS = struct.Struct(f"<{RUN_ID_SIZE}s8Q8I200s")
_FIND = struct.Struct("<Q4I")
_FOUND = struct.Struct("<2I200s")


class LinkBroken(Exception):
    """The stream to a target is of no more use. The run is not affected, and another link can resume it."""


class Kind(IntEnum):
    """The type of a frame."""

    HELLO = 1
    START = 2
    ATTACH = 3
    ACK = 4
    INPUT = 5
    END_INPUT = 6
    RESIZE = 7
    STOP = 8
    RELEASE = 9
    QUIT = 10
    CONNECT = 11
    DISMISS = 12
    GREP = 13
    FIND = 14
    REMOVE = 15
    LISTEN = 16
    DIAL = 17
    DATA = 32
    SHUT = 33
    CLOSE = 34
    CREDIT = 35
    ENVIRONMENT = 64
    READY = 65
    STATUS = 66
    OUTPUT = 67
    ACK_WANTED = 68
    REFUSED = 69
    LINES = 70
    FOUND = 71
    OPENED = 72
    MESSAGE = 96


_KINDS = {kind.value: kind for kind in Kind}


class Errno(IntEnum):
    """The error numbers that a runner reports. They are Linux's, whatever this machine is."""

    EACCES = 13
    ECONNREFUSED = 111


class Option(IntFlag):
    """The flags of a START."""

    WITH_INPUT = 1
    ON_TERMINAL = 2
    ENDS_WITH_LINK = 4
    READER_WAITS = 8


class State(IntEnum):
    """The states that a runner's run goes through, in order."""

    IDLE = 0
    STARTING = 1
    RUNNING = 2
    STOPPING = 3
    FLUSHING = 4
    ENDED = 5


class Failure(IntEnum):
    """Why a command did not start."""

    NO_RESOURCES = 1
    NO_TERMINAL = 2
    NO_DIRECTORY = 3
    NO_PROGRAM = 4
    NOT_EXECUTABLE = 5
    BAD_PROGRAM = 6


class Frame(NamedTuple):
    """Any message but output, with its payload not yet parsed."""

    kind: Kind
    payload: bytes


class Output(NamedTuple):
    """A piece of one stream, and its position in that."""

    stream: int  # 0 for stdout, 1 for stderr
    offset: int
    data: bytes


class Ready(NamedTuple):
    """A runner's description of itself, which ends the handshake."""

    version: int
    pid: int
    birth: int
    left_file: bool
    directory: str

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        version, pid, birth, left_file, _ = _unpack(_READY, payload)
        return cls(version, pid, birth, bool(left_file), decode(payload[_READY.size :]))


class RunStatus(NamedTuple):
    """All that a runner knows of its run. Times are in milliseconds, by the target's clock."""

    run: bytes
    now: int
    started_at: int
    ended_at: int
    leader_birth: int
    stdout_end: int
    stderr_end: int
    input_received: int
    input_consumed: int
    state: int
    flags: int
    leader: int
    exit_status: int
    stop_cause: int
    failure: int
    error: int
    input_window: int
    survivor_names: bytes

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        return cls(*_unpack(_STATUS, payload))

    def is_of(self, run_id: str) -> bool:
        """Return whether this is about the given run, and not the last one that the runner had."""
        return self.run.rstrip(b"\0") == run_id.encode()

    @property
    def exit_code(self) -> int | None:
        return self.exit_status if self.flags & 1 else None

    @property
    def out_of_memory(self) -> bool:
        return bool(self.flags & 2)

    @property
    def left_open(self) -> bool:
        """Whether a process that the command left behind still has its stdout or stderr open."""
        return bool(self.flags & 4)

    @property
    def left_processes(self) -> bool:
        """Whether the runner still has processes to look after, so that it can't take another run."""
        return bool(self.flags & 8)

    @property
    def input_closed(self) -> bool:
        return bool(self.flags & 16)

    @property
    def survivors(self) -> str:
        """The names of the processes that a stop could not end."""
        return _decode_names(self.survivor_names)


class Found(NamedTuple):
    """The answer to a FIND."""

    how_many: int
    has_itself: bool
    names: str

    @classmethod
    def parse(cls, payload: bytes) -> Self:
        how_many, has_itself, names = _unpack(_FOUND, payload)
        return cls(how_many, bool(has_itself), _decode_names(names))


def frame(kind: Kind, *parts: bytes | memoryview) -> bytes:
    """Return a frame: the payload's size and the kind in one number, and then the payload."""
    return b"".join([NUMBER.pack(sum(map(len, parts)) << 8 | kind), *parts])


def strings(texts: Iterable[str]) -> bytes:
    """Encode texts for a payload, each with a NUL after it."""
    return "".join(f"{text}\0" for text in texts).encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    """Decode a text from the target so that encoding it again gives the same bytes."""
    return text.decode(errors="surrogateescape")


def number_in(payload: bytes) -> int:
    """Return the number that a payload starts with."""
    return int(_unpack(NUMBER, payload)[0])


def start(
    run_id: str,
    argv: Sequence[str],
    environment: Mapping[str, str],
    directory: str,
    options: Option,
    *,
    window: tuple[int, int] = (0, 0),
    timeout_ms: int = 0,
    idle_timeout_ms: int = 0,
    grace_ms: int = 0,
    spill_limit: int = 0,
    spill_folders: Sequence[str] = (),
    held_folder: str = "",
) -> bytes:
    """Return the order to start a command. A timeout of zero means none."""
    limits = timeout_ms, idle_timeout_ms, grace_ms, min(spill_limit, 1 << 62)
    counts = len(argv), len(environment), len(spill_folders), 0
    variables = (f"{name}={value}" for name, value in environment.items())
    return frame(
        Kind.START,
        _START.pack(run_id.encode(), *limits, options, *window, *counts),
        strings([directory, held_folder, *argv, *variables, *spill_folders]),
    )


def positions(kind: Kind, offsets: Iterable[int], *, reader_waits: bool = False) -> bytes:
    """Return an ATTACH or an ACK, with a position for stdout and one for stderr."""
    return frame(kind, _POSITIONS.pack(*offsets, reader_waits, 0))


def input_at(offset: int, data: bytes | memoryview) -> bytes:
    """Return a piece of stdin, with its position in that."""
    return frame(Kind.INPUT, offset.to_bytes(8, "little"), data)


def resize(rows: int, columns: int) -> bytes:
    return frame(Kind.RESIZE, struct.pack("<2H", rows, columns))


def find(pid: int, birth: int, *, includes_itself: bool, signal: int, entry: str) -> bytes:
    """Return the order to signal a process's descendants, and whatever has `entry` in its environment."""
    return frame(Kind.FIND, _FIND.pack(birth, pid, includes_itself, signal, 0), strings([entry]))


class Parser:
    """Splits a stream into messages. Output is passed on as it comes, with neighbouring frames joined."""

    def __init__(self) -> None:
        self.messages: deque[Frame | Output] = deque()
        self._partial = bytearray()  # a frame that is not yet whole, or the head of one of output
        self._stream = self._offset = 0  # where the next output belongs
        self._output_left = 0  # how many bytes of the current frame of output are still to come

    def feed(self, data: bytes) -> None:
        """Take the next bytes, and add whatever they complete to `messages`."""
        rest, pieces, end = memoryview(data), list[memoryview](), self._offset
        while rest:
            if self._output_left:
                pieces.append(piece := rest[: self._output_left])
                size = len(piece)
                rest, self._output_left, end = rest[size:], self._output_left - size, end + size
                continue
            if self._partial or len(rest) < (needed := _bytes_needed(rest)):
                missing = _bytes_needed(self._partial) - len(self._partial)
                self._partial += rest[:missing]
                rest = rest[missing:]
                if len(self._partial) < _bytes_needed(self._partial):
                    continue
                head, self._partial = memoryview(self._partial), bytearray()
            else:
                head, rest = rest[:needed], rest[needed:]
            if head[0] != Kind.OUTPUT:
                self._emit_output(pieces)
                self.messages.append(Frame(_KINDS[head[0]], bytes(head[NUMBER.size :])))
                continue
            header, offset, stream = _OUTPUT_HEAD.unpack(head)
            if stream > 1:
                raise LinkBroken("the runner named a stream that does not exist")
            if stream != self._stream or offset != end:
                self._emit_output(pieces)
                self._stream, self._offset, end = stream, offset, offset
            self._output_left = (header >> 8) - _OUTPUT.size
        self._emit_output(pieces)

    def _emit_output(self, pieces: list[memoryview]) -> None:
        if pieces:
            self.messages.append(output := Output(self._stream, self._offset, b"".join(pieces)))
            self._offset += len(output.data)
            pieces.clear()


def _bytes_needed(start: bytearray | memoryview) -> int:
    """Return how many bytes it takes to act on a frame: all of it, or for output just its head."""
    if len(start) < NUMBER.size:
        return NUMBER.size
    size, kind = divmod(NUMBER.unpack_from(start)[0], 256)
    if kind not in _KINDS or size > LARGEST_FRAME or (kind == Kind.OUTPUT and size < _OUTPUT.size):
        raise LinkBroken("what came from the target is not the runner's")
    return _OUTPUT_HEAD.size if kind == Kind.OUTPUT else NUMBER.size + int(size)


def _unpack(shape: struct.Struct, payload: bytes) -> tuple[Any, ...]:
    if len(payload) < shape.size:
        raise LinkBroken("a message from the runner is too short")
    return shape.unpack_from(payload)


def _decode_names(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
