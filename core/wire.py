"""The codec of the supervisor's socket: frames of MessagePack, each behind its length and kind.

A connection opens with a `Hello`, answered by a `Welcome`. Then it carries one request at a time, answered
by one REPLY for a call, by any number of them and an END for a feed, or by an ERROR.
"""

import os
import re
import struct
from enum import IntEnum
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field

import runwatch
from runwatch.core.model.errors import InvalidInput, RunwatchError, error_from_code
from runwatch.core.model.request import CallerEnvironment, Request, reply_type

HEADER = struct.Struct(">IB")
PROTOCOL = 2  # raise it whenever a released supervisor would refuse or misread one of today's requests
LARGEST_REQUEST = 16 << 20


class Kind(IntEnum):
    REQUEST = 0
    REPLY = 1
    END = 2
    ERROR = 3


class Claim(Struct, frozen=True, kw_only=True):
    """Narrows a connection to a principal, for good."""

    token: str | None = None
    ssh_key: str | None = None  # its name: sshd has checked the key
    agent: bool = False  # the built-in principal, which anyone of the owner's account may be
    key_id: str | None = None  # tells it from an earlier key of that name


class Hello(Struct, frozen=True):
    """Every release reads this and `Welcome`, so that a newer client can replace an older supervisor."""

    build: tuple[int, ...]
    via: str
    caller_env: CallerEnvironment = field(name="ambient")
    claim: Claim | None = None
    environment: dict[bytes, bytes] = {}  # all of the caller's, for `ssh`; it is never stored


class Welcome(Struct, frozen=True):
    pid: int
    outdated: bool = False  # the supervisor is leaving, to make way for the client's own
    protocol: int = 1


class Failure(Struct, frozen=True):
    code: str
    message: str
    details: dict[str, str] = {}


@cache
def build() -> tuple[int, ...]:
    """Return what orders installations: the version's three numbers, then when the core last changed.

    The time orders pre-releases, and makes an edit in a checkout replace the running supervisor.
    """
    release = re.split(r"\.?[^\d.]", runwatch.__version__)[0]  # without an ending such as `rc1` or `.dev2`
    major, minor, patch, *_ = map(int, f"{release}.0.0".split("."))
    return (major, minor, patch, _last_change(os.path.dirname(__file__)))  # noqa: PTH120


def _last_change(folder: str) -> int:
    """Return the newest modification time of the source files in a folder, in nanoseconds."""
    with os.scandir(folder) as entries:
        sources = [entry for entry in entries if not entry.name.startswith((".", "__pycache__"))]
    times = (_last_change(entry.path) if entry.is_dir() else entry.stat().st_mtime_ns for entry in sources)
    return max(times, default=0)


_encoder = msgspec.msgpack.Encoder()


def encode(kind: Kind, message: object) -> bytearray:
    frame = bytearray(HEADER.size)
    try:
        _encoder.encode_into(message, frame, HEADER.size)
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{error.object[:60]!a} is not valid UTF-8; send such bytes on stdin") from None
    except OverflowError:
        raise InvalidInput("a number in the request is too large; use a smaller one") from None
    HEADER.pack_into(frame, 0, len(frame) - HEADER.size, kind)
    return frame


def encode_error(error: RunwatchError) -> bytearray:
    return encode(Kind.ERROR, Failure(error.code, error.message, error.details))


def decode_error(body: bytes) -> RunwatchError:
    failure = msgspec.msgpack.decode(body, type=Failure)
    return error_from_code(failure.code, failure.message, failure.details)


@cache
def reply_decoder(request: type[Request]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(reply_type(request))
