"""Finds and starts the OpenSSH master processes through which a server is reached."""

import asyncio
import hashlib
import os
import re
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from runwatch.core.hosts.base import HostKeyRefused
from runwatch.core.hosts.messages import cause, one_line
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import (
    AGENT_REFUSED,
    CONNECT_SECONDS,
    IDLE_SECONDS,
    NO_APPROVAL,
    SIGN_IN_SECONDS,
    hung_up,
    needs_sign_in,
)
from runwatch.core.hosts.ssh.openssh_connection import OpensshConnection
from runwatch.core.hosts.subprocesses import kill_unless_succeeded
from runwatch.core.model.errors import HostFailed, HostUnreachable, UnknownHostKey
from runwatch.core.model.hosts import NEEDS_TERMINAL, LoginCommand

PROXY_SECONDS = 60  # for a server to answer through a proxy
LOGIN_IDLE_SECONDS = 12 * 3600
# `ssh` also gives up on a sign-in after KEEPALIVE_SECONDS times the count. A connection that took a person to
# open is worth keeping through a longer silence.
KEEPALIVE_SECONDS, MISSED_KEEPALIVES, LOGIN_MISSED_KEEPALIVES = 5, 4, 60
# A master does only what is asked of it over its socket.
ONLY_A_MASTER = (
    *("ControlMaster=yes", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no", "Tunnel=no"),
    *("RemoteCommand=none", "RequestTTY=no", "PermitLocalCommand=no", "LogLevel=INFO"),
)
# A socket's path is short, `ssh` first binds one that is 17 longer, and it expands `%` and `$` in it.
USABLE_FOLDER = re.compile(r"[\w ./+@-]{1,64}", re.ASCII)
# In a socket's name, these say who started its master.
BY_PERSON, UNATTENDED = "p", "u"


class Masters:
    """The masters for one server. They outlive the supervisor, so each is found by its socket's name."""

    def __init__(self, host: str, server: ServerConfig, state_dir: Path) -> None:
        self._host, self._server, self._state_dir = host, server, state_dir
        place = (state_dir, host, server.arguments, server.host, server.port, server.user, server.proxy)
        self._name = hashlib.sha256(ascii(place).encode()).hexdigest()[:10]
        self._folder = state_dir / "ssh"
        if not USABLE_FOLDER.fullmatch(str(self._folder)):
            self._folder = Path(f"/tmp/runwatch-ssh-{os.getuid()}")

    async def find(self, known: set[str]) -> OpensshConnection | None:
        """Return a live master whose socket is not in `known`: one of ours, or else the user's own."""
        for master in await self.ours():
            if master.path not in known:
                return master
        for file in self._server.files("controlpath"):
            with suppress(OSError):
                if str(file) not in known and file.stat().st_uid == os.getuid():
                    return await self._master_at(file, stays=True)
        return None

    async def ours(self) -> list[OpensshConnection]:
        """Return the live masters that runwatch started, and delete the sockets of dead ones."""
        masters = []
        for file in sorted(self._folder.glob(f"{self._name}-{'?' * 7}")):
            try:
                masters.append(await self._master_at(file, stays=f"-{BY_PERSON}" in file.name))
            except ConnectionRefusedError:  # it was killed
                file.unlink(missing_ok=True)
            except OSError:
                continue
        return masters

    def login_command(self) -> LoginCommand:
        """Return the command by which a person starts a master, on their own terminal."""
        options = (f"ControlPersist={LOGIN_IDLE_SECONDS}", f"ServerAliveCountMax={LOGIN_MISSED_KEEPALIVES}")
        return LoginCommand(self._argv(self._new_socket(BY_PERSON), *options), _script("proxy_shell.sh"))

    async def start(self, locked_key: Path | None) -> OpensshConnection:
        """Start a master without asking anybody anything.

        `locked_key` is a key with a passphrase, which the error names if the server refuses the others.
        """
        server, file = self._server, self._new_socket(UNATTENDED)
        timeout = server.get("connecttimeout") or (PROXY_SECONDS if server.proxy else CONNECT_SECONDS)
        argv = self._argv(
            file,
            *("BatchMode=yes", f"ConnectTimeout={timeout}", f"ControlPersist={IDLE_SECONDS}"),
            f"ServerAliveCountMax={MISSED_KEEPALIVES}",
        )
        # Opened again for appending, since a proxy writes to it too.
        with tempfile.NamedTemporaryFile(dir=self._folder) as made, Path(made.name).open("ab") as log:
            variables = server.environment.variables
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=log,
                env=variables
                | LoginCommand(argv, _script("proxy_shell.sh")).variables(variables, log.name)
                | {"SSH_ASKPASS": _script("askpass.sh"), "SSH_ASKPASS_REQUIRE": "force"}
                | {"DISPLAY": variables.get("DISPLAY") or ":"},  # OpenSSH before 8.4 needs it for askpass
                cwd=server.environment.usable_folder(),
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(int(timeout) + SIGN_IN_SECONDS):
                    await process.wait()  # it forks once it has signed in
            except TimeoutError:
                raise needs_sign_in(self._host, server, NO_APPROVAL) from None
            finally:
                await kill_unless_succeeded(process)
            with suppress(OSError):
                return await self._master_at(file, stays=False)
            raise self._failure(Path(log.name).read_text(errors="replace")[-20_000:], timeout, locked_key)

    def _failure(self, stderr: str, timeout: object, locked_key: Path | None) -> HostFailed:
        """Return the error for what `ssh`, a jump host's `ssh` and a proxy have written."""
        host, server = self._host, self._server

        def find(pattern: str) -> str:
            return one_line(found[1]) if (found := re.search(pattern, stderr, re.MULTILINE)) else ""

        question = find(r"^runwatch-asked (.*)")
        if why := find(
            r"(Host key for \S+ has changed|\w+ host key for \S+ is marked as revoked|.* revoked by file .*)"
        ):
            remove = find(r"^ +(ssh-keygen -f .*)")
            advice = f"if its owner confirms the key, run: {remove}" if remove else "ask the server's owner"
            return HostKeyRefused(f"`ssh` refuses the server: {why}; {advice}")
        if why := find(r"^(No \S+ host key is known .*|Error checking host key .*|Bad server host key.*)"):
            return HostKeyRefused(f"`ssh` refuses the server: {why.rstrip('.')}; see `ssh {server.alias}`")
        if "authenticity" in question or find(r"^(Host key verification failed)"):
            return UnknownHostKey(
                f"a host key on the way to {server.alias} is not known;"
                f" `runwatch host login {host}` shows it, and asks you to trust it",
                **NEEDS_TERMINAL,
            )
        if question:
            return needs_sign_in(host, server, f"`ssh` asks '{question}'")
        if refusal := find(r"^(\S+: Permission denied \(.*\))") or find("(Too many authentication failures)"):
            if find("(agent refused operation)"):
                return needs_sign_in(host, server, AGENT_REFUSED)
            if locked_key:
                why = f"{locked_key} has a passphrase or can't be read"
                return needs_sign_in(host, server, why, f", or `ssh-add {locked_key}`")
            asks = re.search("password|keyboard-interactive", refusal)
            why = "it asks for a password or a code" if asks else "it accepts none of your keys"
            return needs_sign_in(host, server, why if not server.get("proxyjump") else refusal)
        lines = [line for line in stderr.splitlines() if line.strip() and not _is_follow_up(line)]
        last_lines = one_line(" ".join(lines[-3:]))
        if find(r"^(Connection timed out during banner exchange|.*: (Connection|Operation) timed out)"):
            # A proxy may have printed a page to open. That takes a person, so it is not retried.
            if server.get("proxycommand") and last_lines:
                return needs_sign_in(host, server, f"its ProxyCommand waits, saying '{last_lines}'")
            return HostUnreachable(
                f"SSH to {server.alias} gave no answer in {timeout} s; check your network, and that it is up"
            )
        if "kex_exchange_id" not in stderr and find(r"^(Connection (closed|reset) by (?!UNKNOWN))"):
            return hung_up(server, last_lines)
        if server.get("proxycommand"):
            return HostUnreachable(
                f"the ProxyCommand of {server.alias} failed: {last_lines or 'it gave no reason'};"
                f" put that right, or run `runwatch host login {host}` if it has a question",
                **NEEDS_TERMINAL,
            )
        return HostUnreachable(
            f"SSH to {server.alias} failed: {last_lines or 'the server closed the connection'};"
            f" try `ssh -v {server.alias}`"
        )

    def _argv(self, socket: Path, *options: str) -> list[str]:
        settings = (*options, *ONLY_A_MASTER, f"ServerAliveInterval={KEEPALIVE_SECONDS}")
        flags = [word for setting in settings for word in ("-o", setting)]
        return [self._server.program, "-N", "-S", str(socket), *flags, *self._server.arguments]

    def _new_socket(self, kind: str) -> Path:
        return self._private_folder() / f"{self._name}-{kind}{secrets.token_hex(3)}"

    async def _master_at(self, file: Path, *, stays: bool) -> OpensshConnection:
        folder = self._private_folder()
        return await OpensshConnection.find(self._host, self._server.user, str(file), folder, stays=stays)

    def _private_folder(self) -> Path:
        """Return the folder for sockets, creating it if need be. Raises unless it is the user's alone."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self._folder.lstat()
        except OSError as error:
            raise HostFailed(f"can't make {self._folder} ({cause(error)}); check its parent") from None
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise HostFailed(f"{self._folder} is not yours alone, so SSH can't use it; remove it")
        return self._folder


def _is_follow_up(line: str) -> bool:
    """Return whether a line of `ssh`'s only follows from an earlier one, which has the cause."""
    return bool(
        re.match(r"kex_exchange_id|Connection .*(UNKNOWN port|timed out)|stdio forwarding failed", line)
    )


def _script(name: str) -> str:
    """Return the path of a script in this package, for `ssh` to run."""
    return str(Path(__file__).with_name(name))
