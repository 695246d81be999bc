"""An API server's refusals, in words that say what to do."""

import re

import msgspec
from msgspec import Struct

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable

DENIAL = re.compile(r'User "(.*?)" cannot (\S+) resource "(.*?)".* in the namespace "(.*?)"')


class Cause(Struct):
    reason: str = ""
    message: str = ""


class _Details(Struct, frozen=True):
    causes: tuple[Cause, ...] = ()


class Status(Struct):
    """How the server tells of a failure, and of the end of an exec."""

    status: str = ""
    reason: str = ""
    message: str = ""
    code: int = 0
    details: _Details = _Details()


class Refused(HostFailed):
    status = 0
    words = ""  # the server's own


class Busy(HostUnreachable):
    """The server asks for the request again later."""

    wait_seconds = 1


def refusal(host: str, status: int, body: bytes, retry_after: str = "") -> HostFailed:
    try:
        words = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        words = body.decode(errors="replace")
    shown = one_line(words) or f"HTTP status {status}"
    asked = re.fullmatch(r"[0-9]{1,9}", retry_after)
    if status == 429 or (status >= 500 and asked):
        what = "is limiting requests" if status == 429 else "can't serve now"
        busy = Busy(f"the cluster of '{host}' {what} ({shown}); try again later")
        busy.wait_seconds = int(retry_after) if asked else Busy.wait_seconds
        return busy
    if status >= 500 and "not found" not in words:
        return HostUnreachable(f"the cluster of '{host}' can't serve now ({shown}); try again")
    if status == 403 and (denial := DENIAL.search(words)):
        user, verb, resource, namespace = map(one_line, denial.groups())
        refused = Refused(
            f"'{user}' lacks the permission to {verb} {resource} in the namespace '{namespace}';"
            " ask the cluster's admin to add it to your Role"
        )
    else:
        refused = Refused(f"the cluster of '{host}' refused: {shown}")
    refused.status, refused.words = status, words
    return refused
