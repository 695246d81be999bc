import secrets
import subprocess
from contextlib import ExitStack

import pytest

from tests.cli.driver import CommandLine, Terminal
from tests.cli.team import opened_team
from tests.lab.credentials import ssh_key


class Person:
    """Comes with the real ssh, to an sshd that lets a client forward anything and set any variable."""

    def __init__(self, lab, stack, role, workspace, name=None, env=None):
        self.name = name or f"{role}-{secrets.token_hex(3)}"
        self._stack = stack
        key = ssh_key(lab.folder / f"key-{secrets.token_hex(3)}")
        add = ("ssh-key", "add", self.name, f"{key}.pub", "--workspace", workspace, "--role", role)
        self.line = CommandLine()(*add, env=env).stdout.decode()
        keys = lab.folder / "team_keys"
        with keys.open("a") as file:
            file.write(self.line)
        sshd = lab.sshd(f"AuthorizedKeysFile {keys}", "AcceptEnv *", "Subsystem sftp internal-sftp")
        self.options = ["-F", str(sshd.ssh_config), "-i", str(key), "-o", "IdentityAgent=none"]

    def __call__(self, command, *options, status=0, input=b""):
        argv = ["ssh", *self.options, *options, "lab", "--", command]
        done = subprocess.run(argv, input=input, capture_output=True)
        assert done.returncode == status, done.stderr.decode(errors="replace")
        return done

    def start(self, command, *options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(["ssh", *self.options, *options, "lab", "--", command], **streams)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def terminal(self, *command):
        screen = Terminal(["ssh", *self.options, "-t", "lab", *command], columns=120)
        self._stack.callback(screen.close)
        return screen


@pytest.fixture(scope="module")
def team(remote, tmp_path_factory):
    home = tmp_path_factory.mktemp("home") / """it's a "state" \\" $HOME \\"""
    home.mkdir()
    with opened_team(home, remote) as team:
        yield team


@pytest.fixture
def cli(team):
    return CommandLine()


@pytest.fixture
def person(remote, team):
    with ExitStack() as stack:
        yield lambda role="operator", workspace="shop", **more: Person(remote, stack, role, workspace, **more)


@pytest.fixture(scope="module")
def admin(remote, team):
    with ExitStack() as stack:
        yield Person(remote, stack, "admin", "shop")
