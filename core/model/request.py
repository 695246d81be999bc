"""The base classes of requests to the supervisor, and the environment that comes with them.

Each operation is one request class, declared beside the records that it concerns.
"""

from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

Reply = TypeVar("Reply")


class Request(Struct, frozen=True, tag=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request, which is told from others on the wire by the name of its class."""

    repeatable: ClassVar[bool] = True  # safe to send again when the reply never came


class Call(Request, Generic[Reply], frozen=True):
    """A request that has one reply."""


class Feed(Request, Generic[Reply], frozen=True):
    """A request that has a stream of replies."""

    def resumed(self, last: Reply) -> "Feed[Reply]":
        """Return the request that carries on after the reply `last`, should the supervisor restart."""
        return self


def reply_type(request: type[Request]) -> Any:
    """Return the type of a request's replies, which is the parameter of its first base class."""
    return request.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]


class CallerEnvironment(Struct, frozen=True, kw_only=True):
    """What the caller's shell says about how to reach hosts.

    Each connection brings one, since the supervisor keeps no environment of its own.
    """

    env: dict[str, str] = {}  # those of CALLER_VARIABLES that are set
    cwd: str = "/"


CALLER_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "DOCKER_API_VERSION",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
    "KUBECONFIG",
    # Where an engine on a Mac has its socket.
    "COLIMA_HOME",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    # What helpers for registry logins and credential plugins read.
    "DBUS_SESSION_BUS_ADDRESS",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AZURE_CONFIG_DIR",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_CONFIG",
    "HOME",
    "PATH",
)
