"""The one tree of errors. A message is one line that names the cause and the next step."""

from typing import ClassVar


class RunwatchError(Exception):
    code: ClassVar[str] = "internal"

    def __init__(self, message: str, **details: str) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.audited = False


class InvalidInput(RunwatchError):
    code = "invalid_input"


class InvalidSettings(RunwatchError):
    code = "invalid_settings"


class TooLarge(RunwatchError):
    code = "too_large"


class TooMany(RunwatchError):
    code = "too_many"


class NotFound(RunwatchError):
    code = "not_found"


class NotAllowed(RunwatchError):
    code = "not_allowed"


class NotAuthenticated(NotAllowed):
    """The token or key is unknown, has expired or was revoked."""

    code = "not_authenticated"


class Conflict(RunwatchError):
    code = "conflict"


class Unsupported(RunwatchError):
    """The host or the target lacks the capability."""

    code = "unsupported"


class StorageFailed(RunwatchError):
    """The state folder can't be read or written."""

    code = "storage_failed"


class LogDamaged(StorageFailed):
    """A part of a log is gone, or is not what was written. A feed first gives all that is sound."""

    code = "log_damaged"


class SupervisorUnavailable(RunwatchError):
    code = "supervisor_unavailable"


class HostFailed(RunwatchError):
    code = "host_failed"


class HostUnreachable(HostFailed):
    """The link is down or broke. Trying again may help."""

    code = "host_unreachable"


class NeedsSignIn(HostUnreachable):
    code = "needs_sign_in"


class UnknownHostKey(HostUnreachable):
    """Details: `fingerprint`, and the `line` that trusts the key when added to the file `known_hosts`."""

    code = "unknown_host_key"


def error_from_code(code: str, message: str, details: dict[str, str]) -> RunwatchError:
    kinds = [RunwatchError]
    for kind in kinds:
        if kind.code == code:
            return kind(message, **details)
        kinds.extend(kind.__subclasses__())
    # A client does not import the hosts, which define these two.
    nearest = HostFailed if code in ("start_failed", "program_not_found") else RunwatchError
    return nearest(message, **details)
