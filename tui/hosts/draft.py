"""What is typed in the host form."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.hosts import Endpoint, HostInfo
from runwatch.tui.typed import absolute, blaming

# What each path goes with.
SCHEMES = {"ssh_config": "ssh://", "identity": "ssh://", "tls_dir": "tcp://", "kubeconfig": "k8s://"}


class HostDraft(NamedTuple):
    name: str = ""
    url: str = ""
    ssh_config: str = ""
    identity: str = ""
    tls_dir: str = ""
    kubeconfig: str = ""

    @classmethod
    def of(cls, host: HostInfo) -> "HostDraft":
        endpoint = host.endpoint or Endpoint(url=host.url)
        return cls(host.name, *(getattr(endpoint, field) or "" for field in cls._fields[1:]))

    def uses(self, field: str) -> bool:
        return self.url.startswith(SCHEMES.get(field, ""))

    def endpoint(self, before: Endpoint | None = None) -> Endpoint:
        """An error's `field` is the one to correct. What the form does not show is kept from `before`."""
        if not self.name:
            raise InvalidInput("the host has no name; give it one, such as prod", field="name")
        if not self.url:
            raise InvalidInput("the host has no URL; give it one, such as ssh://deploy@prod", field="url")
        url = self.url
        if url.startswith("unix://") and (socket := url.removeprefix("unix://")):
            url = f"unix://{_absolute(socket, 'url')}"
        paths = {field: self._existing(field) for field in SCHEMES}
        return replace(before if before and before.url == url else Endpoint(url=url), **paths)

    def _existing(self, field: str) -> str | None:
        if not (text := getattr(self, field)) or not self.uses(field):
            return None
        if field == "kubeconfig" and os.pathsep in text:  # a list, as in KUBECONFIG
            return os.pathsep.join(str(_absolute(name, field)) for name in text.split(os.pathsep) if name)
        path = _absolute(text, field)
        try:
            path.stat()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InvalidInput(f"can't find {text} ({cause}); check the path", field=field) from None
        return str(path)


def _absolute(path: str, field: str) -> Path:
    with blaming(field):
        return absolute(path)
