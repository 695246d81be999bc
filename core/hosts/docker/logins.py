"""The caller's login for an image's registry, found as the `docker` command finds it."""

import asyncio
import base64
import re
import shutil

import msgspec
from msgspec import Struct

from runwatch.core.hosts.docker.discovery import config_folder
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.model.hosts import Ambient

HUB = "index.docker.io"
HUB_ADDRESS = f"https://{HUB}/v1/"  # the name under which `docker login` files it
HELPER_SECONDS = 30


class LoginFailed(Exception):
    """Says why, with the remedy."""


class _Auth(Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Config(Struct, rename="camel"):
    auths: dict[str, _Auth] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _Credentials(Struct):
    Username: str
    Secret: str


async def login_for(image: str, ambient: Ambient) -> dict[str, str]:
    """As the engine takes it; empty where there is none."""
    first, slash, _ = image.partition("/")
    named = slash and (re.search("[.:]", first) or first == "localhost") and first != "docker.io"
    registry = first if named else HUB
    address = HUB_ADDRESS if registry == HUB else registry
    config = _read_config(ambient)
    helpers = {_host_of(key): name for key, name in (config.cred_helpers or {}).items()}
    if helper := helpers.get(registry, config.creds_store):
        return await _ask_helper(f"docker-credential-{helper}", address, ambient)
    for key, entry in (config.auths or {}).items():
        if _host_of(key) == registry:
            return _from_entry(entry, address)
    return {}


def _host_of(address: str) -> str:
    return address.rpartition("://")[2].partition("/")[0]


def _read_config(ambient: Ambient) -> _Config:
    path = config_folder(ambient) / "config.json"
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text.strip() or "{}", type=_Config)
    except (FileNotFoundError, NotADirectoryError):
        return _Config()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise LoginFailed(f"no login was sent, as {path} can't be read ({cause(error)})") from None


def _from_entry(entry: _Auth, address: str) -> dict[str, str]:
    user, password = entry.username, entry.password
    if entry.auth:
        try:
            user, _, password = base64.b64decode(entry.auth).decode().partition(":")
        except ValueError:
            raise LoginFailed(f"your login for {address} is garbled; `docker login` again") from None
    token = entry.identitytoken
    return {"username": user, "password": password, "identitytoken": token, "serveraddress": address}


async def _ask_helper(name: str, address: str, ambient: Ambient) -> dict[str, str]:
    failure = f"no login was sent, as {one_line(name)}"
    if not (program := shutil.which(name, path=ambient.env.get("PATH"))):
        raise LoginFailed(f"{failure} is not on your PATH")
    pipe = asyncio.subprocess.PIPE
    try:
        helper = await asyncio.create_subprocess_exec(
            program, "get", stdin=pipe, stdout=pipe, stderr=pipe, env=ambient.env
        )
        try:
            async with asyncio.timeout(HELPER_SECONDS):
                answer, complaint = await helper.communicate(address.encode())
        finally:
            if helper.returncode is None:
                helper.kill()
                await helper.wait()
    except OSError as error:  # a timeout too
        raise LoginFailed(f"{failure} gave no answer ({cause(error)})") from None
    if helper.returncode and b"credentials not found" in answer:
        return {}
    if helper.returncode:
        raise LoginFailed(f"{failure} failed ({one_line(complaint or answer)})")
    try:
        found = msgspec.json.decode(answer, type=_Credentials)
    except msgspec.DecodeError:
        raise LoginFailed(f"{failure} did not answer with one") from None
    if found.Username == "<token>":
        return {"identitytoken": found.Secret, "serveraddress": address}
    return {"username": found.Username, "password": found.Secret, "serveraddress": address}
