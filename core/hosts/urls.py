"""Host URLs."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import InvalidInput

FORMS = "unix:///PATH, tcp://HOST:PORT, ssh://[USER@]HOST[:PORT][/SOCKET] or k8s://CONTEXT/NAMESPACE"
# These reach `ssh` as arguments, and a ProxyCommand as shell words.
HOST = re.compile(r"[\w:][\w.:%+-]*")
USER = re.compile(r"\w[\w.@+-]*")
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class Address(NamedTuple):
    scheme: str
    host: str = ""  # or a context
    port: int | None = None
    user: str | None = None
    path: str = ""  # or a namespace


def parse_url(url: str) -> Address:
    def refusal(why: str) -> InvalidInput:
        shown = one_line(re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", url))
        return InvalidInput(f"'{shown}' is not a host URL: {why}; write {FORMS}", field="url")

    scheme, separator, rest = url.partition("://")
    if not url.isprintable():
        raise refusal("it has a control character")
    if not separator or scheme not in ("unix", "tcp", "ssh", "k8s"):
        raise refusal("its scheme is not known" if separator else "it has no scheme")
    if scheme == "k8s":
        context, _, namespace = rest.removesuffix("/").rpartition("/")  # a context may have slashes
        if not context:
            raise refusal("it needs both a context and a namespace")
        if not NAMESPACE.fullmatch(namespace):
            raise refusal("a namespace has only small letters, digits and hyphens")
        return Address(scheme, context, path=namespace)
    if scheme == "unix":
        if not rest.startswith("/"):
            raise refusal("the socket's path must be absolute")
        return Address(scheme, path=rest)
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal("its host or port is malformed") from None
    # Not parts.hostname, which is lowered: an SSH alias is case-sensitive.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    user = unquote(parts.username) if parts.username else None
    path = unquote(parts.path).rstrip("/")
    if parts.password is not None:
        raise refusal("it can't hold a password")
    if not HOST.fullmatch(host) or port == 0:
        raise refusal("its host or port is malformed")
    if user and (scheme == "tcp" or not USER.fullmatch(user)):
        raise refusal("it can't have that user")
    if parts.query or parts.fragment or (path and scheme == "tcp") or not path.isprintable():
        raise refusal("it has more than an address")
    return Address(scheme, host, port, user, path)
