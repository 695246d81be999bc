"""Reads what the user's SSH config says about a server, by asking OpenSSH itself with `ssh -G`."""

import asyncio
import os
import pwd
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from runwatch.core.hosts.endpoints import parse_url
from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.subprocesses import kill_unless_succeeded
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import Endpoint

READ_SECONDS = 60  # a `Match exec` may fetch a certificate
MAX_JUMPS = 8
FILE_OPTIONS = ("identityfile", "userknownhostsfile", "globalknownhostsfile")
# Only `ssh` can tell which file a name with a token, a variable or no folder means.
PLAIN_NAME = re.compile(r"none|~?/[^%$]*")
# The options that asyncssh is made to follow. If any other that matters is not at its default, `ssh` is used.
ASYNCSSH_OPTIONS = {
    *("host", "hostname", "user", "port", "hostkeyalias", "identitiesonly", *FILE_OPTIONS),
    *("stricthostkeychecking", "hashknownhosts", "gssapiauthentication"),
}
# The options that have no effect on signing in.
IRRELEVANT_OPTIONS = {
    *("sendenv", "forwardagent", "forwardx11", "localforward", "remoteforward", "dynamicforward"),
    *("requesttty", "remotecommand", "serveraliveinterval", "serveralivecountmax", "compression"),
    *("addkeystoagent", "updatehostkeys", "loglevel", "batchmode"),
}

Options = dict[str, list[str]]  # as `ssh -G` prints them


@dataclass(frozen=True)
class ServerConfig:
    """The SSH options for one server, and the environment in which they were read."""

    program: str  # the user's `ssh`
    arguments: list[str]  # those of `ssh` that name the server, with its alias last
    environment: Environment
    options: Options
    defaults: Options  # what the options would be with no config

    def get(self, option: str) -> str | None:
        """Return an option's first value, or None if it is unset."""
        value = self.options.get(option, ["none"])[0]
        return None if value == "none" else value

    def enabled(self, option: str) -> bool:
        """Return whether a yes-or-no option is on."""
        return self.get(option) in ("yes", "true")

    @property
    def alias(self) -> str:
        return self.arguments[-1]

    @property
    def host(self) -> str:
        return self.options["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.options["port"][0])

    @property
    def user(self) -> str:
        return self.options["user"][0]

    @property
    def proxy(self) -> str | None:
        return self.get("proxyjump") or self.get("proxycommand")

    def files(self, option: str) -> list[Path]:
        """Return the files that an option names, with `~` and variables expanded, but no tokens."""
        home, variables = _account_home(), self.environment.variables
        names = [re.sub(r"^~(?=/)", lambda _: home, name) for name in self._names(option) if name != "none"]
        names = [re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], ""), name) for name in names]
        return [Path(self.environment.folder, name) for name in names]

    def suits_asyncssh(self) -> bool:
        """Return whether asyncssh can follow every option that affects signing in."""
        changed = {
            option
            for option in self.options.keys() | self.defaults.keys()
            if self.options.get(option) != self.defaults.get(option)
        }
        return (
            changed <= ASYNCSSH_OPTIONS | IRRELEVANT_OPTIONS
            and self.get("stricthostkeychecking") in ("ask", "true", "accept-new")
            and all(PLAIN_NAME.fullmatch(name) for option in FILE_OPTIONS for name in self._names(option))
        )

    def _names(self, option: str) -> list[str]:
        values = self.options.get(option, [])
        if option.endswith("knownhostsfile"):  # on one line, with no quotes around a name that has spaces
            return [name for value in values for name in re.split(r" (?=[/~])", value)]
        return values


async def read_config(endpoint: Endpoint, environment: Environment) -> ServerConfig:
    """Return the options that `ssh` would use for an endpoint, in a caller's environment."""
    if not (ssh := shutil.which("ssh", path=environment.variables.get("PATH")) or shutil.which("ssh")):
        raise HostFailed("there is no `ssh` command; install the OpenSSH client")
    address = parse_url(endpoint.url)
    flags = {"-F": endpoint.ssh_config, "-l": address.user, "-p": address.port, "-i": endpoint.identity}
    arguments = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    arguments += ["--", address.host]
    options = await _print_options(ssh, arguments, environment)
    await _refuse_loop(ssh, ["-F", endpoint.ssh_config] if endpoint.ssh_config else [], options, environment)
    defaults = await _print_options(ssh, ["-F", os.devnull, "--", address.host], environment)
    return ServerConfig(ssh, arguments, environment, options, defaults)


async def _refuse_loop(ssh: str, config: list[str], options: Options, environment: Environment) -> None:
    """Raise if the chain of ProxyJump hosts has no end, as `ssh` would then start itself for ever."""
    for _ in range(MAX_JUMPS):
        if (jump := options.get("proxyjump", ["none"])[0].partition(",")[0]) == "none" or "%" in jump:
            return
        options = await _print_options(
            ssh, [*config, "--", f"ssh://{jump.removeprefix('ssh://')}"], environment
        )
    raise HostFailed("a ProxyJump goes round in a loop; correct your SSH config")


async def _print_options(ssh: str, arguments: list[str], environment: Environment) -> Options:
    """Run `ssh -G`, and return the options that it prints."""
    advice = f"correct it until `ssh -G {arguments[-1]}` works"
    try:
        process = await asyncio.create_subprocess_exec(
            *(ssh, "-G", "-T", *arguments),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=environment.variables,
            cwd=environment.usable_folder(),
            start_new_session=True,
        )
    except OSError as error:
        raise HostFailed(f"{ssh} can't be run: {cause(error)}; install the OpenSSH client again") from None
    try:
        async with asyncio.timeout(READ_SECONDS):
            output, stderr = await process.communicate()
    except TimeoutError:
        raise HostFailed(f"the SSH config was not read in {READ_SECONDS} s; {advice}") from None
    finally:
        await kill_unless_succeeded(process)
    options: Options = {}
    for line in os.fsdecode(output).splitlines():
        option, _, setting = line.partition(" ")
        options.setdefault(option, []).append(setting)
    if process.returncode or not options.keys() >= {"hostname", "port", "user"}:
        raise HostFailed(f"the SSH config can't be read: {one_line(stderr)}; {advice}")
    return options


def _account_home() -> str:
    """Return the home folder of the account, which is what `ssh` uses, whatever HOME says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return os.environ.get("HOME", "/")
