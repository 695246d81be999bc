"""hosts.toml: the hosts that `host add` saved."""

import os
import re
import tempfile
import tomllib
from pathlib import Path

import msgspec

from runwatch.core.hosts.messages import cause, nearest, one_line
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import Conflict, InvalidInput, InvalidSettings, StorageFailed
from runwatch.core.model.hosts import Endpoint

FORMAT = 1
BUILT_IN = ("local", "docker")
HEADER = "# Written by `runwatch host add` and `runwatch host rm`, which keep no comments.\n"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise InvalidInput(
            f"'{one_line(name)}' can't name a host; use up to 63 letters, digits, '.', '_' and '-',"
            " starting with a letter or digit"
        )
    if name in BUILT_IN:
        raise Conflict(f"'{name}' is a built-in host; choose another name")


class SavedHosts:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._content = b""
        self._hosts: dict[str, Endpoint] = {}

    def read(self) -> dict[str, Endpoint]:
        try:
            content = self._file.read_bytes()
            if content != self._content:
                self._hosts, self._content = _parse(content.decode("utf-8-sig")), content
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, InvalidInput, Conflict) as error:
            raise InvalidSettings(
                f"{self._file} can't be used: {cause(error)}; correct the file, or move it away"
            ) from None
        return dict(self._hosts)

    def write(self, hosts: dict[str, Endpoint]) -> None:
        import tomli_w

        text = HEADER + tomli_w.dumps({"format": FORMAT, "hosts": msgspec.to_builtins(hosts)})
        file = self._file.resolve()  # a link into someone's dotfiles stays a link
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
            try:
                with os.fdopen(descriptor, "wb") as stream:
                    stream.write(text.encode())
                    stream.flush()
                    os.fsync(descriptor)
                Path(draft).replace(file)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            raise StorageFailed(
                f"{file} can't be written: {cause(error)}; check its folder's permissions and free space"
            ) from None


def _parse(text: str) -> dict[str, Endpoint]:
    document = tomllib.loads(text)
    if (found := document.get("format", FORMAT)) != FORMAT:
        raise ValueError(f"its format is {found!r}, which takes a newer runwatch")
    _check_keys(document, ("format", "hosts"), "")
    tables = document.get("hosts", {})
    if not isinstance(tables, dict):
        raise ValueError("'hosts' must be a table")
    return {name: _parse_host(name, table) for name, table in tables.items()}


def _parse_host(name: str, table: object) -> Endpoint:
    check_name(name)
    if isinstance(table, dict):
        _check_keys(table, Endpoint.__struct_fields__, f"hosts.{name}.")
    try:
        endpoint = msgspec.convert(table, Endpoint)
        parse_url(endpoint.url)
    except (msgspec.ValidationError, InvalidInput) as error:
        raise ValueError(f"in hosts.{name}, {error}") from None
    return endpoint


def _check_keys(table: dict[str, object], known: tuple[str, ...], prefix: str) -> None:
    for key in table:
        if key not in known:
            guess = nearest(key, known)
            raise ValueError(f"'{prefix}{key}' is not a key" + (f" (is it '{guess}'?)" if guess else ""))
