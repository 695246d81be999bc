"""Reads a caller's Docker configuration: their engine, their proxies and their registry logins.

The `docker` SDK does the reading, in a short-lived process (sdk.py). In the supervisor it would use the wrong
environment, be slow to load, and wait for ever for a credential helper.
"""

import asyncio
import shutil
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
from runwatch.core.hosts.subprocesses import fallback_variables, run_python
from runwatch.core.model.errors import HostFailed, InvalidInput
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment

SDK_SECONDS = 30
MAX_CACHED_REPLIES = 32
TLS_VARIABLES = ("DOCKER_TLS", "DOCKER_TLS_VERIFY")
ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", *TLS_VARIABLES)


class _Engine(Struct):
    url: str
    source: str
    tls_dir: str | None = None
    verify: bool = True


class _Reply(Struct):
    """What sdk.py answers."""

    problem: str | None = None  # why there is no engine, or no login
    engine: _Engine | None = None  # None if the configuration names no engine
    proxies: dict[str, dict[str, str]] = {}
    helpers: list[str] = []
    warnings: list[str] = []
    login: dict[str, str] = {}
    states: dict[str, str] | None = None  # of each file that was read; None if it must not be cached


class DockerConfig:
    """Caches each of the SDK's replies until a variable or a file that it depends on changes."""

    def __init__(self) -> None:
        self._cache: dict[_Request, _CacheEntry] = {}

    async def endpoint(self, caller_env: CallerEnvironment) -> Endpoint:
        """Return the engine that the caller's `docker` would reach. Raises HostFailed if that is broken."""
        url = caller_env.env.get("DOCKER_HOST", "").strip()
        if url and not any(map(caller_env.env.get, TLS_VARIABLES)):  # an address, with nothing to look up
            return _endpoint(_Engine(url, "DOCKER_HOST"), caller_env)
        if any(map(caller_env.env.get, ENGINE_VARIABLES)) or _has_file(caller_env):
            if (reply := await self._settings(caller_env)).problem:
                raise HostFailed(reply.problem)
            if reply.engine:
                return _endpoint(reply.engine, caller_env)
        return Endpoint(url=f"unix://{discovery.default_socket(caller_env)}")

    async def proxies(self, endpoint: Endpoint, caller_env: CallerEnvironment) -> dict[str, str]:
        """Return the variables that `docker run` would give a container on an engine."""
        if not _has_file(caller_env):
            return {}
        if (reply := await self._settings(caller_env)).states is None:
            raise HostFailed(reply.problem or "")
        return reply.proxies.get(_proxies_key(endpoint), reply.proxies.get("default", {}))

    async def warnings(self, caller_env: CallerEnvironment) -> list[str]:
        """Return what will keep a login or a proxy from being used. No helper is run for it."""
        if not _has_file(caller_env):
            return []
        reply, file = await self._settings(caller_env), config_folder(caller_env) / "config.json"
        programs = (f"docker-credential-{name}" for name in reply.helpers)
        return reply.warnings + [
            f"pulls get no login from {one_line(program)}, as it is not on your PATH;"
            f" install it, or take it out of {file}"
            for program in programs
            if not shutil.which(program, path=caller_env.env.get("PATH"))
        ]

    async def close(self) -> None:
        await asyncio.gather(*(one.ask.cancel() for one in self._cache.values()))

    async def _settings(self, caller_env: CallerEnvironment) -> _Reply:
        """Return the SDK's reply for a caller, from the cache if no file has changed."""
        request = _request(caller_env, {name: caller_env.env.get(name, "") for name in ENGINE_VARIABLES})
        if request not in self._cache:
            self._cache[request] = _CacheEntry(SharedCall(partial(_ask_sdk, request)))
            if len(self._cache) > MAX_CACHED_REPLIES:
                del self._cache[next(iter(self._cache))]
        ask, reply = self._cache[request]
        if not (
            reply and reply.states and all(file_state(file) == was for file, was in reply.states.items())
        ):
            self._cache[request] = _CacheEntry(ask, reply := await ask())
        return reply


async def login_for(image: str, caller_env: CallerEnvironment) -> dict[str, str]:
    """Return the registry login for an image, in the engine's format, or {} if there is none."""
    env = fallback_variables() | caller_env.env
    if (reply := await _ask_sdk(_request(caller_env, env, image))).problem:
        raise LoginFailed(f"no login was sent, as {reply.problem}")
    return reply.login


class LoginFailed(Exception):
    """A registry login could not be read. The message gives the cause and the remedy."""


class _Request(Struct, frozen=True):
    """What sdk.py is asked."""

    folder: str
    certificates: str
    env: tuple[tuple[str, str], ...]
    image: str | None = None  # if set, the login for this image is wanted instead of the settings


class _CacheEntry(NamedTuple):
    ask: SharedCall[_Reply]
    reply: _Reply | None = None


def certificate_folder(caller_env: CallerEnvironment) -> Path:
    """Return the folder in which the caller's `docker` looks for TLS files."""
    return Path(caller_env.cwd, caller_env.env.get("DOCKER_CERT_PATH") or config_folder(caller_env))


def config_folder(caller_env: CallerEnvironment) -> Path:
    """Return the folder of the caller's config.json."""
    env = caller_env.env
    return Path(caller_env.cwd, env.get("DOCKER_CONFIG") or Path(env.get("HOME") or Path.home(), ".docker"))


def _has_file(caller_env: CallerEnvironment) -> bool:
    """Return whether there may be a config.json. If its folder can't be entered, sdk.py reports that."""
    try:
        (config_folder(caller_env) / "config.json").stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _request(caller_env: CallerEnvironment, env: dict[str, str], image: str | None = None) -> _Request:
    return _Request(
        str(config_folder(caller_env)), str(certificate_folder(caller_env)), tuple(env.items()), image
    )


async def _ask_sdk(request: _Request) -> _Reply:
    """Run sdk.py and return its reply. Any failure becomes the reply's `problem`."""
    file, arguments = f"{request.folder}/config.json", ("-X", "utf8", "-m", f"{__package__}.sdk")
    try:
        question = msgspec.structs.asdict(request)
        reply, stderr = await run_python(*arguments, request=question, seconds=SDK_SECONDS)
        return msgspec.json.decode(reply, type=_Reply)
    except TimeoutError:
        slow = "your credential helper gave no answer" if request.image else f"{file} could not be read"
        return _Reply(problem=f"{slow} in {SDK_SECONDS} s; see whether `docker` hangs too")
    except msgspec.DecodeError as error:
        why = one_line(stderr.strip().rpartition(b"\n")[2]) or cause(error)
        return _Reply(
            problem=f"the `docker` SDK failed to read {file} ({why}); check that, and your installation"
        )
    except OSError as error:
        return _Reply(problem=f"the process that reads {file} can't be started ({cause(error)})")


def _endpoint(engine: _Engine, caller_env: CallerEnvironment) -> Endpoint:
    """Return an engine's endpoint, spelling out the short forms of address that `docker` takes.

    The SDK's `parse_host` refuses several of them.
    """
    url = engine.url
    if url.startswith("unix://"):
        url = f"unix://{Path(caller_env.cwd, url.removeprefix('unix://') or SYSTEM_SOCKET)}"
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
    if not address.port and engine.source == "DOCKER_HOST":  # there, TLS does not change the default port
        url = f"{url.rstrip(':/')}:2375"
    return Endpoint(url=url, tls_dir=engine.tls_dir, tls_verify=engine.verify)


def _proxies_key(endpoint: Endpoint) -> str:
    """Return the name under which `docker` looks for an engine's own proxies. Over SSH it finds none."""
    address = parse_url(endpoint.url)
    if address.scheme == "tcp" and not address.port:
        return f"{endpoint.url.rstrip(':/')}:{2376 if endpoint.tls else 2375}"
    return "default" if address.scheme == "ssh" else endpoint.url
