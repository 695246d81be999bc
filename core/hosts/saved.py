"""hosts.toml: the hosts that `host add` saved, and what `host edit` set."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.disk import write_private
from runwatch.core.hosts.docker.config import certificate_folder
from runwatch.core.hosts.endpoints import LOCAL, kubeconfig_files, parse_url
from runwatch.core.hosts.messages import cause, closest_match, one_line
from runwatch.core.model.errors import Conflict, InvalidInput, InvalidSettings
from runwatch.core.model.hosts import HOST_COLORS, Endpoint
from runwatch.core.model.request import CallerEnvironment

FORMAT = 1
BUILT_IN = ("local", "docker")
HEADER = "# Written by `runwatch host add`, `edit` and `rm`, which keep no comments.\n"
Shape = TypeVar("Shape", bound=Struct)


class HostSettings(Struct):
    endpoints: dict[str, Endpoint] = {}  # of the hosts that were added
    colors: dict[str, str] = {}
    # Each switch that is on: the host that it was set for, and what that name meant then.
    read_only: list[tuple[str, Endpoint]] = []
    without_runner: set[str] = set()

    def copy(self) -> "HostSettings":
        return HostSettings(
            dict(self.endpoints), dict(self.colors), list(self.read_only), set(self.without_runner)
        )


class _Options(Struct, omit_defaults=True):
    color: str | None = None
    read_only: bool = False
    runner: bool = True


class _DockerOptions(Struct, omit_defaults=True):
    color: str | None = None
    read_only_at: list[Endpoint] = []
    runner: bool = True


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise InvalidInput(
            f"'{one_line(name)}' can't name a host; use up to 63 letters, digits, '.', '_' and '-',"
            " starting with a letter or digit",
            field="name",
        )
    if name in BUILT_IN:
        raise Conflict(f"'{name}' is a built-in host; choose another name", field="name")


def check_color(color: str) -> None:
    if color not in HOST_COLORS:
        raise InvalidInput(f"'{one_line(color)}' is not a host's colour; use one of {', '.join(HOST_COLORS)}")


def pin_endpoint(endpoint: Endpoint, ambient: CallerEnvironment) -> Endpoint:
    """The endpoint, made to mean the same whoever asks later."""
    scheme = parse_url(endpoint.url).scheme
    if scheme != "ssh" and (endpoint.ssh_config or endpoint.identity):
        raise InvalidInput("--ssh-config and --identity go with an ssh:// URL alone; leave them out")
    if scheme == "k8s":
        endpoint = replace(endpoint, kubeconfig=kubeconfig_files(endpoint.kubeconfig, ambient))
    elif endpoint.kubeconfig:
        raise InvalidInput("--kubeconfig goes with a k8s:// URL alone; leave it out")
    if scheme == "tcp" and endpoint.tls and not endpoint.tls_dir:
        folder = certificate_folder(ambient)
        if "DOCKER_CERT_PATH" in ambient.env or folder.is_dir():
            endpoint = replace(endpoint, tls_dir=str(folder))
    for field in ("ssh_config", "identity", "tls_dir"):
        if value := getattr(endpoint, field):
            path = Path(ambient.cwd, value)
            if not path.exists():
                raise InvalidInput(f"{one_line(str(path))} does not exist; check the path")
            endpoint = replace(endpoint, **{field: str(path)})
    return endpoint


class HostsFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._content = b""
        self._saved = HostSettings()

    def read(self) -> HostSettings:
        try:
            content = self._file.read_bytes()
            if content != self._content:
                self._saved, self._content = _parse(content.decode("utf-8-sig")), content
        except FileNotFoundError:
            return HostSettings()
        except (OSError, ValueError, InvalidInput, Conflict) as error:
            raise InvalidSettings(
                f"{self._file} can't be used: {cause(error)}; correct the file, or move it away"
            ) from None
        return self._saved.copy()

    def read_or_recall(self) -> HostSettings:
        """While the file is broken, what it last said."""
        try:
            return self.read()
        except InvalidSettings:
            return self._saved.copy()

    def switches(self) -> list[tuple[str, Endpoint]]:
        """A broken file is an error only if it may hold one: a slip of the pen must not lift a switch."""
        try:
            return self.read().read_only
        except InvalidSettings as broken:
            try:
                if self._saved.read_only or b"read_only" in self._raw_text():
                    raise
            except OSError:
                raise broken from None
            return []

    def read_for_runner(self) -> HostSettings | None:
        """Returns None while a broken file may hold a `runner = false` that has never been read."""
        try:
            return self.read()
        except InvalidSettings:
            with suppress(OSError):
                if self._content or b"runner" not in self._raw_text():
                    return self._saved.copy()
            return None

    def _raw_text(self) -> bytes:
        return self._file.read_bytes().replace(b"\0", b"")

    def write(self, saved: HostSettings) -> None:
        import tomli_w

        write_private(self._file, (HEADER + tomli_w.dumps(_to_document(saved))).encode())


def _to_document(saved: HostSettings) -> dict[str, Any]:
    def options(name: str) -> Any:
        bound = [endpoint for host, endpoint in saved.read_only if host == name]
        color, runner = saved.colors.get(name), name not in saved.without_runner
        return msgspec.to_builtins(
            _DockerOptions(color, bound, runner) if name == "docker" else _Options(color, bool(bound), runner)
        )

    hosts = {name: msgspec.to_builtins(one) | options(name) for name, one in saved.endpoints.items()}
    built_in = {name: table for name in BUILT_IN if (table := options(name))}
    return {"format": FORMAT, "hosts": hosts} | ({"builtin": built_in} if built_in else {})


def _parse(text: str) -> HostSettings:
    document = tomllib.loads(text)
    if (found := document.get("format", FORMAT)) != FORMAT:
        raise ValueError(f"its format is {found!r}, which takes a newer runwatch")
    _check_keys(document, ("format", "hosts", "builtin"), "")
    hosts, built_in = (_table(document, key, "") for key in ("hosts", "builtin"))
    _check_keys(built_in, BUILT_IN, "builtin.")
    saved = HostSettings()
    for name in hosts:
        check_name(name)
        table, where = _table(hosts, name, "hosts."), f"hosts.{name}"
        _check_keys(table, (*Endpoint.__struct_fields__, *_Options.__struct_fields__), f"{where}.")
        saved.endpoints[name] = _convert(table, Endpoint, where)
        _add_options(saved, name, _convert(table, _Options, where), saved.endpoints[name])
    for name in built_in:
        table, where = _table(built_in, name, "builtin."), f"builtin.{name}"
        shape = _DockerOptions if name == "docker" else _Options
        _check_keys(table, shape.__struct_fields__, f"{where}.")
        _add_options(saved, name, _convert(table, _Options, where), LOCAL)
        for endpoint in _convert(table, _DockerOptions, where).read_only_at:
            saved.read_only.append((name, _convert(msgspec.to_builtins(endpoint), Endpoint, where)))
    return saved


def _add_options(saved: HostSettings, name: str, options: _Options, endpoint: Endpoint) -> None:
    if options.color:
        saved.colors[name] = options.color
    if not options.runner:
        saved.without_runner.add(name)
    if options.read_only:
        saved.read_only.append((name, endpoint))


def _table(parent: dict[str, Any], key: str, prefix: str) -> dict[str, Any]:
    if not isinstance(table := parent.get(key, {}), dict):
        raise ValueError(f"'{prefix}{key}' must be a table")
    return table


def _convert(table: dict[str, Any], shape: type[Shape], where: str) -> Shape:
    try:
        value = msgspec.convert(table, shape)
        if isinstance(value, Endpoint):
            parse_url(value.url)
        elif isinstance(value, _Options) and value.color:
            check_color(value.color)
    except (msgspec.ValidationError, InvalidInput) as error:
        raise ValueError(f"in {where}, {error}") from None
    return value


def _check_keys(table: dict[str, object], known: tuple[str, ...], prefix: str) -> None:
    for key in table:
        if key not in known:
            guess = closest_match(key, known)
            raise ValueError(f"'{prefix}{key}' is not a key" + (f" (is it '{guess}'?)" if guess else ""))
