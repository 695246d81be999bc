"""Every error that runwatch raises. A message is one line, which names the cause and the next step."""

from typing import ClassVar


class RunwatchError(Exception):
    """The base of all errors. `code` names the kind in JSON, and `details` is for programs."""

    code: ClassVar[str] = "internal"

    def __init__(self, message: str, **details: str) -> None:
        super().__init__(message)
        self.message = message
        self.details = details
        self.audited = False  # set once it is in the audit trail, so that it is not recorded twice


class InvalidInput(RunwatchError):
    """A value or a request is wrong. `details["field"]`, if it is there, names the option at fault."""

    code = "invalid_input"


class InvalidSettings(RunwatchError):
    """A file of settings can't be read, or has a wrong key or value."""

    code = "invalid_settings"


class TooLarge(RunwatchError):
    """Something is over a limit on its size."""

    code = "too_large"


class TooMany(RunwatchError):
    """A limit on a number or a rate has been reached. Trying again later may help."""

    code = "too_many"


class NotFound(RunwatchError):
    """What was named does not exist, or belongs to another workspace."""

    code = "not_found"


class NotAllowed(RunwatchError):
    """The caller's role or workspace does not allow it."""

    code = "not_allowed"


class NotAuthenticated(NotAllowed):
    """The token or key is unknown, has expired or was revoked."""

    code = "not_authenticated"


class Conflict(RunwatchError):
    """The request does not fit the present state, as when a name is taken."""

    code = "conflict"


class Unsupported(RunwatchError):
    """The host or the target is not capable of it."""

    code = "unsupported"


class StorageFailed(RunwatchError):
    """The state folder can't be read or written."""

    code = "storage_failed"


class LogDamaged(StorageFailed):
    """A part of a log is gone, or is not what was written. A feed first gives all that is intact."""

    code = "log_damaged"


class SupervisorUnavailable(RunwatchError):
    """The supervisor could not be started, or did not answer."""

    code = "supervisor_unavailable"


class HostFailed(RunwatchError):
    """A host could not do what it was asked."""

    code = "host_failed"


class HostUnreachable(HostFailed):
    """The connection to a host is down, or broke. Trying again may help."""

    code = "host_unreachable"


class NeedsSignIn(HostUnreachable):
    """A host can't be reached until a person signs in to it."""

    code = "needs_sign_in"


class UnknownHostKey(HostUnreachable):
    """An SSH server's key is not trusted yet.

    The details are its `fingerprint`, and the `line` that trusts it when added to the file `known_hosts`.
    """

    code = "unknown_host_key"


def error_from_code(code: str, message: str, details: dict[str, str]) -> RunwatchError:
    """Return the error that the supervisor sent as a code, a message and details."""
    kinds = [RunwatchError]
    for kind in kinds:  # the list grows as it is walked
        if kind.code == code:
            return kind(message, **details)
        kinds.extend(kind.__subclasses__())
    # A client does not import the hosts, which define these two.
    nearest = HostFailed if code in ("start_failed", "program_not_found") else RunwatchError
    return nearest(message, **details)
