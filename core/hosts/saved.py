"""Reads and writes hosts.toml: the hosts that `host add` saved, and what `host edit` set."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from runwatch.core.disk import write_private
from runwatch.core.hosts.docker.config import certificate_folder
from runwatch.core.hosts.endpoints import LOCAL, kubeconfig_files, parse_url
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.model.errors import Conflict, InvalidInput, InvalidSettings
from runwatch.core.model.hosts import HOST_COLORS, Endpoint
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.text import decode_text
from runwatch.core.settings.loader import convert_table

FORMAT = 1
BUILT_IN = ("local", "docker")
HEADER = "# Written by `runwatch host add`, `edit` and `rm`, which keep no comments.\n"


class HostSettings(Struct):
    """The content of hosts.toml."""

    endpoints: dict[str, Endpoint] = {}  # by name, without the built-in hosts
    colors: dict[str, str] = {}
    # Each host that was made read-only, with the endpoint that its name meant at the time.
    read_only: list[tuple[str, Endpoint]] = []
    without_runner: set[str] = set()

    def copy(self) -> "HostSettings":
        return HostSettings(
            dict(self.endpoints), dict(self.colors), list(self.read_only), set(self.without_runner)
        )


class HostsFile:
    """The file hosts.toml. It is read at each use, so that an edit by hand counts at once."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._content = b""
        self._last_good = HostSettings()

    def read(self) -> HostSettings:
        """Return a copy of the content, or raise InvalidSettings if the file is broken."""
        try:
            content = self._file.read_bytes()
            if content != self._content:
                self._last_good, self._content = _parse(decode_text(content)), content
        except FileNotFoundError:
            return HostSettings()
        except (OSError, ValueError, InvalidInput, Conflict) as error:
            raise InvalidSettings(
                f"{self._file} can't be used: {cause(error)}; correct the file, or move it away"
            ) from None
        return self._last_good.copy()

    def read_last_good(self) -> HostSettings:
        """Return the content, or while the file is broken, the content that it last had."""
        try:
            return self.read()
        except InvalidSettings:
            return self._last_good.copy()

    def read_only_hosts(self) -> list[tuple[str, Endpoint]]:
        """Return the hosts that are read-only.

        A typing mistake must not make a host writable, so a broken file raises InvalidSettings if it may name
        such a host. Any other broken file stops no run.
        """
        try:
            return self.read().read_only
        except InvalidSettings as broken:
            try:
                if self._last_good.read_only or re.search(rb"read[_-]only", self._raw_text()):
                    raise
            except OSError:
                raise broken from None
            return []

    def read_for_runner(self) -> HostSettings | None:
        """Return the last good content, or None if a broken file may have an unread `runner = false`."""
        try:
            return self.read()
        except InvalidSettings:
            with suppress(OSError):
                if self._content or b"runner" not in self._raw_text():
                    return self._last_good.copy()
            return None

    def _raw_text(self) -> bytes:
        """Return the file's bytes without NULs, so that a key is found even if the file is in UTF-16."""
        return self._file.read_bytes().replace(b"\0", b"")

    def write(self, saved: HostSettings) -> None:
        """Replace the file, keeping it private to its owner."""
        import tomli_w

        write_private(self._file, (HEADER + tomli_w.dumps(_to_document(saved))).encode())


def check_name(name: str) -> None:
    """Raise unless a new host may have this name."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise InvalidInput(
            f"'{one_line(name)}' can't name a host; use up to 63 letters, digits, '.', '_' and '-',"
            " starting with a letter or digit",
            field="name",
        )
    if name in BUILT_IN:
        raise Conflict(f"'{name}' is a built-in host; choose another name", field="name")


def check_color(color: str) -> None:
    """Raise InvalidInput unless a host may have this colour."""
    if color not in HOST_COLORS:
        raise InvalidInput(f"'{one_line(color)}' is not a host's colour; use one of {', '.join(HOST_COLORS)}")


def pin_endpoint(endpoint: Endpoint, caller_env: CallerEnvironment) -> Endpoint:
    """Return an endpoint that means the same to every later caller, with absolute paths for its files.

    Raises InvalidInput if a file is missing, or if an option does not go with the URL's scheme.
    """
    scheme = parse_url(endpoint.url).scheme
    if scheme != "ssh" and (endpoint.ssh_config or endpoint.identity):
        raise InvalidInput("--ssh-config and --identity go with an ssh:// URL alone; leave them out")
    if scheme == "k8s":
        endpoint = replace(endpoint, kubeconfig=kubeconfig_files(endpoint.kubeconfig, caller_env))
    elif endpoint.kubeconfig:
        raise InvalidInput("--kubeconfig goes with a k8s:// URL alone; leave it out")
    if scheme == "tcp" and endpoint.tls and not endpoint.tls_dir:
        folder = certificate_folder(caller_env)
        if "DOCKER_CERT_PATH" in caller_env.env or folder.is_dir():
            endpoint = replace(endpoint, tls_dir=str(folder))
    for field in ("ssh_config", "identity", "tls_dir"):
        if value := getattr(endpoint, field):
            path = Path(caller_env.cwd, value)
            if not path.exists():
                raise InvalidInput(f"{one_line(str(path))} does not exist; check the path")
            endpoint = replace(endpoint, **{field: str(path)})
    return endpoint


class _HostTable(Endpoint, frozen=True, kw_only=True):
    """The table of a host that was added: its endpoint, and its settings."""

    color: str | None = None
    read_only: bool = False
    runner: bool = True


class _SettingsTable(Struct, frozen=True, omit_defaults=True):
    """The settings alone, which are all that the table of `local` has."""

    color: str | None = None
    read_only: bool = False
    runner: bool = True


class _DockerTable(Struct, frozen=True, omit_defaults=True):
    """`docker` can mean a different engine to each caller, so its table lists the read-only ones."""

    color: str | None = None
    read_only_at: list[Endpoint] = []
    runner: bool = True


class _BuiltInTables(Struct, frozen=True):
    local: _SettingsTable = _SettingsTable()
    docker: _DockerTable = _DockerTable()


class _Document(Struct):
    """The layout of hosts.toml, which is a stored format."""

    format: int = FORMAT
    hosts: dict[str, _HostTable] = {}
    builtin: _BuiltInTables = _BuiltInTables()


def _parse(text: str) -> HostSettings:
    """Check and convert the file's text. Raises ValueError, InvalidInput or Conflict for a mistake."""
    parsed = tomllib.loads(text)
    if (found := parsed.get("format", FORMAT)) != FORMAT:
        raise ValueError(f"its format is {found!r}, which takes a newer runwatch")
    document, saved = convert_table(parsed, _Document), HostSettings()

    def add(key: str, table: _HostTable | _SettingsTable | _DockerTable, endpoints: list[Endpoint]) -> None:
        try:
            for endpoint in endpoints:
                parse_url(endpoint.url)
            if table.color:
                check_color(table.color)
        except InvalidInput as error:
            raise ValueError(f"in {key}, {error}") from None
        name = key.partition(".")[2]
        if table.color:
            saved.colors[name] = table.color
        if not table.runner:
            saved.without_runner.add(name)

    for name, table in document.hosts.items():
        check_name(name)
        endpoint = saved.endpoints[name] = msgspec.convert(asdict(table), Endpoint)
        add(f"hosts.{name}", table, [endpoint])
        if table.read_only:
            saved.read_only.append((name, endpoint))
    local, docker = document.builtin.local, document.builtin.docker
    add("builtin.local", local, [])
    add("builtin.docker", docker, docker.read_only_at)
    if local.read_only:
        saved.read_only.append(("local", LOCAL))
    saved.read_only += (("docker", endpoint) for endpoint in docker.read_only_at)
    return saved


def _to_document(saved: HostSettings) -> dict[str, Any]:
    """Return the tables to write, without the keys that are at their defaults."""

    def table_of(name: str) -> Any:
        read_only_at = [endpoint for host, endpoint in saved.read_only if host == name]
        color, runner = saved.colors.get(name), name not in saved.without_runner
        if name == "docker":
            return msgspec.to_builtins(_DockerTable(color, read_only_at, runner))
        return msgspec.to_builtins(_SettingsTable(color, bool(read_only_at), runner))

    hosts = {name: msgspec.to_builtins(one) | table_of(name) for name, one in saved.endpoints.items()}
    built_in = {name: table for name in BUILT_IN if (table := table_of(name))}
    return {"format": FORMAT, "hosts": hosts} | ({"builtin": built_in} if built_in else {})
