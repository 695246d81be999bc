"""Which engine the caller's own `docker` command would reach, or else their Podman.

The Docker SDK can't tell: it reads the environment of the process that it runs in.
"""

import hashlib
import os
import shutil
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from runwatch.core.hosts.docker import podman
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.urls import parse_url
from runwatch.core.model.errors import HostFailed, InvalidInput
from runwatch.core.model.hosts import Ambient, Endpoint

SYSTEM_SOCKET = "/var/run/docker.sock"
Shape = TypeVar("Shape")


class _Config(Struct, rename="camel"):
    current_context: str | None = None


class _ContextEndpoint(Struct):
    Host: str = ""
    SkipTLSVerify: bool = False


class _Context(Struct):
    Endpoints: dict[str, _ContextEndpoint] = {}


def callers_endpoint(ambient: Ambient) -> Endpoint:
    """Raises HostFailed if the caller's Docker settings are broken."""
    env = ambient.env
    if url := env.get("DOCKER_HOST", "").strip():
        url = _normalised(url, "DOCKER_HOST", ambient)
        verify = bool(env.get("DOCKER_TLS_VERIFY"))
        return _endpoint(url, verify or bool(env.get("DOCKER_TLS")), verify, certificate_folder(ambient))
    config = _read(config_folder(ambient) / "config.json", _Config) or _Config()
    context = env.get("DOCKER_CONTEXT") or config.current_context or "default"
    return _default(ambient) if context == "default" else _from_context(context, ambient)


def certificate_folder(ambient: Ambient) -> Path:
    return Path(ambient.cwd, ambient.env.get("DOCKER_CERT_PATH") or config_folder(ambient))


def config_folder(ambient: Ambient) -> Path:
    env = ambient.env
    return Path(ambient.cwd, env.get("DOCKER_CONFIG") or Path(env.get("HOME") or Path.home(), ".docker"))


def _default(ambient: Ambient) -> Endpoint:
    return Endpoint(url=f"unix://{_default_socket(ambient)}")


def _default_socket(ambient: Ambient) -> Path:
    system = Path(SYSTEM_SOCKET)
    if os.access(system, os.W_OK):
        return system
    runtime = Path(ambient.cwd, folder) if (folder := ambient.env.get("XDG_RUNTIME_DIR")) else None
    if runtime and os.access(runtime / "docker.sock", os.F_OK):
        return runtime / "docker.sock"
    podmans = podman.sockets(runtime)
    if usable := next((socket for socket in podmans if os.access(socket, os.W_OK)), None):
        return usable
    # With none to use, the one that is missed decides which advice is given.
    path = ambient.env.get("PATH", os.defpath)
    has_docker = os.access(system, os.F_OK) or shutil.which("docker", path=path)
    return podmans[0] if not has_docker and shutil.which("podman", path=path) else system


def _from_context(name: str, ambient: Ambient) -> Endpoint:
    contexts, key = config_folder(ambient) / "contexts", hashlib.sha256(name.encode()).hexdigest()
    source = f"the Docker context '{one_line(name)}'"
    context = _read(contexts / "meta" / key / "meta.json", _Context)
    if not context or not (engine := context.Endpoints.get("docker")):
        raise HostFailed(f"{source} does not exist; choose one from `docker context ls`")
    certificates = contexts / "tls" / key / "docker"
    tls = engine.SkipTLSVerify or os.access(certificates, os.F_OK)
    return _endpoint(_normalised(engine.Host, source, ambient), tls, not engine.SkipTLSVerify, certificates)


def _endpoint(url: str, tls: bool, verify: bool, certificates: Path) -> Endpoint:
    if not url.startswith("tcp://"):
        return Endpoint(url=url)
    return (
        Endpoint(url=url, tls_dir=str(certificates), tls_verify=verify)
        if tls
        else Endpoint(url=url, tls=False)
    )


def _normalised(url: str, source: str, ambient: Ambient) -> str:
    """With the short forms that `docker` takes spelt out."""
    if url.startswith("unix://"):
        url = f"unix://{Path(ambient.cwd, url.removeprefix('unix://') or SYSTEM_SOCKET)}"
    elif "://" not in url:
        url = f"tcp://{url}"
    url = url.replace("tcp://:", "tcp://localhost:")
    try:
        parse_url(url)
    except InvalidInput as error:
        raise HostFailed(f"in {source}, {error}") from None
    return url


def _read(file: Path, shape: type[Shape]) -> Shape | None:
    try:
        content = file.read_text(encoding="utf-8-sig").strip()
        return msgspec.json.decode(content, type=shape) if content else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise HostFailed(f"{file} can't be read: {cause(error)}; correct it, or set DOCKER_HOST") from None
