"""What the user's SSH config says about a server, as OpenSSH itself reads it."""

import asyncio
import os
import pwd
import re
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.urls import Address
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import AMBIENT_VARIABLES, Ambient


@dataclass(frozen=True)
class ServerConfig:
    alias: str
    options: dict[str, list[str]]  # as `ssh -G` prints them

    def get(self, option: str) -> str | None:
        value = self.options.get(option, ["none"])[0]
        return None if value == "none" else value

    def enabled(self, option: str) -> bool:
        return self.get(option) in ("yes", "true")

    @property
    def host(self) -> str:
        return self.options["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.options["port"][0])

    @property
    def user(self) -> str:
        return self.options["user"][0]

    def files(self, option: str) -> list[Path]:
        values = self.options.get(option, [])
        if option.endswith("knownhostsfile"):  # on one line, with no quotes around a name that has spaces
            values = [name for value in values for name in re.split(r" (?=[/~])", value)]
        names = [re.sub(r"^~(?=/)", "%d", value) for value in values if value != "none"]
        return [Path(self.expand(name)) for name in names]

    def expand(self, text: str) -> str:
        name, home = _account()
        tokens = {
            "%": "%",
            "d": home,
            "h": self.host,
            "i": str(os.getuid()),
            "k": self.get("hostkeyalias") or self.alias,
            "L": socket.gethostname().partition(".")[0],
            "l": socket.gethostname(),
            "n": self.alias,
            "p": str(self.port),
            "r": self.user,
            "u": name,
        }
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)


def callers_environment(ambient: Ambient) -> dict[str, str]:
    """For `ssh` and a ProxyCommand."""
    ours = {name: value for name, value in os.environ.items() if name not in AMBIENT_VARIABLES}
    return ours | {"PATH": os.environ.get("PATH", os.defpath), "HOME": _account()[1]} | ambient.env


async def resolve(
    address: Address, config_file: str | None, ambient: Ambient, jumps: str = ""
) -> ServerConfig:
    env = callers_environment(ambient)
    if not (ssh := shutil.which("ssh", path=env["PATH"]) or shutil.which("ssh")):
        raise HostFailed("there is no `ssh` command to read the SSH config with; install the OpenSSH client")
    argv = [ssh, "-G", "-T"]
    for flag, value in (("-F", config_file), ("-l", address.user), ("-p", address.port), ("-J", jumps)):
        argv += [flag, str(value)] if value else []
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, "--", address.host, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
        )
    except OSError as error:
        raise HostFailed(f"{ssh} can't be run: {cause(error)}; install the OpenSSH client again") from None
    try:
        output, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(output).splitlines():
        option, _, setting = line.partition(" ")
        options.setdefault(option, []).append(setting)
    if process.returncode or not options.keys() >= {"hostname", "port", "user"}:
        why = one_line(complaint)
        raise HostFailed(
            f"the SSH config can't be read: {why}; correct it until `ssh -G {address.host}` works"
        )
    return ServerConfig(address.host, options)


def _account() -> tuple[str, str]:
    """The user's name and home. `ssh` takes both from the account, not from the environment."""
    try:
        entry = pwd.getpwuid(os.getuid())
    except KeyError:
        return str(os.getuid()), os.environ.get("HOME", "/")
    return entry.pw_name, entry.pw_dir
