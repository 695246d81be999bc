"""What a caller's Docker configuration says: their engine, their proxies and their logins.

The `docker` SDK reads it, in a short-lived process (sdk.py), since it takes the environment of the process
that it runs in, is slow to load, and would wait for a credential helper for ever.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from runwatch.core.hosts.docker import discovery
from runwatch.core.hosts.docker.file_state import file_state
from runwatch.core.hosts.endpoints import SYSTEM_SOCKET, parse_url
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, InvalidInput
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment

SDK_SECONDS = 30
MAX_CACHED_REPLIES = 32
TLS_VARIABLES = ("DOCKER_TLS", "DOCKER_TLS_VERIFY")
CHOOSING_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", *TLS_VARIABLES)


class LoginFailed(Exception):
    """Says why, with the remedy."""


class _Request(Struct, frozen=True):
    folder: str
    certificates: str
    env: tuple[tuple[str, str], ...]
    image: str | None = None  # whose login is wanted, instead of the settings


class _Engine(Struct):
    url: str
    source: str
    tls_dir: str | None = None
    verify: bool = True


class _Reply(Struct):
    problem: str | None = None  # why there is no engine, or no login
    engine: _Engine | None = None  # none where nothing names one
    proxies: dict[str, dict[str, str]] = {}
    helpers: list[str] = []
    warnings: list[str] = []
    login: dict[str, str] = {}
    states: dict[str, str] | None = None  # of the files that it rests on; none if it is not to be kept


class _CacheEntry(NamedTuple):
    ask: SharedCall[_Reply]
    reply: _Reply | None = None


class DockerConfig:
    """Keeps each of the SDK's answers until a variable or a file that it rests on changes."""

    def __init__(self) -> None:
        self._remembered: dict[_Request, _CacheEntry] = {}

    async def endpoint(self, ambient: CallerEnvironment) -> Endpoint:
        """Return the engine that the caller's `docker` would reach. Raises HostFailed if that is broken."""
        url = ambient.env.get("DOCKER_HOST", "").strip()
        if url and not any(map(ambient.env.get, TLS_VARIABLES)):  # an address, with nothing to look up
            return _endpoint(_Engine(url, "DOCKER_HOST"), ambient)
        if any(map(ambient.env.get, CHOOSING_VARIABLES)) or _has_file(ambient):
            if (reply := await self._settings(ambient)).problem:
                raise HostFailed(reply.problem)
            if reply.engine:
                return _endpoint(reply.engine, ambient)
        return Endpoint(url=f"unix://{discovery.default_socket(ambient)}")

    async def proxies(self, endpoint: Endpoint, ambient: CallerEnvironment) -> dict[str, str]:
        """Return the variables that `docker run` would give a container on an engine."""
        if not _has_file(ambient):
            return {}
        if (reply := await self._settings(ambient)).states is None:
            raise HostFailed(reply.problem or "")
        return reply.proxies.get(_proxies_key(endpoint), reply.proxies.get("default", {}))

    async def warnings(self, ambient: CallerEnvironment) -> list[str]:
        """Return what will keep a login or a proxy from being used. No helper is run for it."""
        if not _has_file(ambient):
            return []
        reply, file = await self._settings(ambient), config_folder(ambient) / "config.json"
        programs = (f"docker-credential-{name}" for name in reply.helpers)
        return reply.warnings + [
            f"pulls get no login from {one_line(program)}, as it is not on your PATH;"
            f" install it, or take it out of {file}"
            for program in programs
            if not shutil.which(program, path=ambient.env.get("PATH"))
        ]

    async def close(self) -> None:
        await asyncio.gather(*(one.ask.cancel() for one in self._remembered.values()))

    async def _settings(self, ambient: CallerEnvironment) -> _Reply:
        request = _request(ambient, {name: ambient.env.get(name, "") for name in CHOOSING_VARIABLES})
        if request not in self._remembered:
            self._remembered[request] = _CacheEntry(SharedCall(partial(_ask_sdk, request)))
            if len(self._remembered) > MAX_CACHED_REPLIES:
                del self._remembered[next(iter(self._remembered))]
        ask, reply = self._remembered[request]
        if not (
            reply and reply.states and all(file_state(file) == was for file, was in reply.states.items())
        ):
            self._remembered[request] = _CacheEntry(ask, reply := await ask())
        return reply


async def login_for(image: str, ambient: CallerEnvironment) -> dict[str, str]:
    """Return the login for an image's registry, as an engine takes it; an empty one where there is none."""
    # A server may have had no caller but its workspaces' people, who bring no variables.
    env = {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ} | ambient.env
    if (reply := await _ask_sdk(_request(ambient, env, image))).problem:
        raise LoginFailed(f"no login was sent, as {reply.problem}")
    return reply.login


def certificate_folder(ambient: CallerEnvironment) -> Path:
    return Path(ambient.cwd, ambient.env.get("DOCKER_CERT_PATH") or config_folder(ambient))


def config_folder(ambient: CallerEnvironment) -> Path:
    env = ambient.env
    return Path(ambient.cwd, env.get("DOCKER_CONFIG") or Path(env.get("HOME") or Path.home(), ".docker"))


def _has_file(ambient: CallerEnvironment) -> bool:
    """Return whether there may be a config.json. One in a closed folder is for sdk.py to report."""
    try:
        (config_folder(ambient) / "config.json").stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _request(ambient: CallerEnvironment, env: dict[str, str], image: str | None = None) -> _Request:
    return _Request(str(config_folder(ambient)), str(certificate_folder(ambient)), tuple(env.items()), image)


async def _ask_sdk(request: _Request) -> _Reply:
    pipe, file = asyncio.subprocess.PIPE, f"{request.folder}/config.json"
    question = json.dumps(msgspec.structs.asdict(request)).encode()  # which takes bytes that are not UTF-8
    try:
        reader = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-X", "utf8", "-m", f"{__package__}.sdk"),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except OSError as error:
        return _Reply(problem=f"the process that reads {file} can't be started ({cause(error)})")
    try:
        async with asyncio.timeout(SDK_SECONDS):
            reply, complaint = await reader.communicate(question)
        return msgspec.json.decode(reply, type=_Reply)
    except TimeoutError:
        slow = "your credential helper gave no answer" if request.image else f"{file} could not be read"
        return _Reply(problem=f"{slow} in {SDK_SECONDS} s; see whether `docker` hangs too")
    except msgspec.DecodeError as error:
        why = one_line(complaint.strip().rpartition(b"\n")[2]) or cause(error)
        return _Reply(
            problem=f"the `docker` SDK failed to read {file} ({why}); check that, and your installation"
        )
    finally:
        if reader.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)
            await reader.wait()


def _endpoint(engine: _Engine, ambient: CallerEnvironment) -> Endpoint:
    """Spell out the short forms that `docker` takes. The SDK's `parse_host` refuses several of them."""
    url = engine.url
    if url.startswith("unix://"):
        url = f"unix://{Path(ambient.cwd, url.removeprefix('unix://') or SYSTEM_SOCKET)}"
    elif "://" not in url:
        url = f"tcp://{url}"
    url = "tcp://localhost" if url == "tcp://" else url.replace("tcp://:", "tcp://localhost:")
    try:
        address = parse_url(url)
    except InvalidInput as error:
        raise HostFailed(f"in {engine.source}, {error}") from None
    if address.scheme != "tcp":
        return Endpoint(url=url)
    if not engine.tls_dir:
        return Endpoint(url=url, tls=False)
    if not address.port and engine.source == "DOCKER_HOST":  # where TLS does not change the usual port
        url = f"{url.rstrip(':/')}:2375"
    return Endpoint(url=url, tls_dir=engine.tls_dir, tls_verify=engine.verify)


def _proxies_key(endpoint: Endpoint) -> str:
    """Return the name under which `docker` looks for an engine's own proxies. Over SSH it finds none."""
    address = parse_url(endpoint.url)
    if address.scheme == "tcp" and not address.port:
        return f"{endpoint.url.rstrip(':/')}:{2376 if endpoint.tls else 2375}"
    return "default" if address.scheme == "ssh" else endpoint.url
