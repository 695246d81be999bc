"""The contract for a host's sandboxes, and what all hosts' sandboxes have in common.

A `SandboxProvider` carries out single steps. `core/sandboxes` decides when to take each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from runwatch.core.hosts.scripts import prelude, without_prelude
from runwatch.core.model.errors import Conflict, Unsupported
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import PullProgress, Sandbox

# Under /dev, it leaves not even a mount point in a snapshot.
PRIVATE_FOLDER = "/dev/.runwatch"
# The script that is every sandbox's first process. It needs no prelude, as FROM_FILE has run one.
KEEPER = without_prelude(__package__, "keeper.sh")
ENVIRONMENT = {"PYTHONUNBUFFERED": "1"}
# The Linux capabilities that package managers need, and that it takes to stop another user's process.
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")
# Runs the keeper from a file. With the script in its arguments, `pkill -f` of any word in it would end the
# sandbox.
FROM_FILE = prelude() + '\nprintf "%s\\n" "$0" >"$1/keeper" && exec /bin/sh "$1/keeper" "$@"'


class SandboxProvider(ABC):
    """Creates, starts, snapshots and removes the sandboxes of one host.

    Every step must be safe to repeat after a break, and none may touch what runwatch did not make.
    """

    takes_proxies = False  # whether its sandboxes get the proxies of Docker's configuration

    @abstractmethod
    async def prepare(
        self, sandbox: Sandbox, caller_env: CallerEnvironment, on_pull: Callable[[PullProgress], None]
    ) -> str | None:
        """Fetch what the sandbox is made from, such as its image. Safe to cancel.

        Returns the image's id if it was on the host already.
        """

    @abstractmethod
    async def create(self, sandbox: Sandbox) -> str:
        """Create and start the sandbox, unless that was done already, and return its id as a target.

        Its first process must be `keeper_command`.
        """

    async def await_start(  # noqa: B027
        self, sandbox: Sandbox, target_id: str, on_wait: Callable[[str], None]
    ) -> None:
        """Wait until the sandbox has started, on a host where `create` only requests it. Safe to cancel.

        `on_wait` is called with what it is waiting for.
        """

    @abstractmethod
    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        """Start a stopped sandbox again, with its files, and return once it runs."""

    @abstractmethod
    async def read_record(self, target_id: str) -> Sandbox | None:
        """Return the record that a sandbox was created with, and any later deadline from `store_deadline`.

        The host keeps it, so that a supervisor on another machine can read it. Returns None for a target that
        is not a sandbox.
        """

    async def check_public_network(self) -> None:  # noqa: B027
        """Raise Unsupported if a host with Capability.PUBLIC_NETWORK turns out unable to enforce one."""

    async def update_firewall(self, sandbox: Sandbox) -> None:  # noqa: B027
        """Make a running sandbox's public network refuse the addresses that the server has gained."""

    async def store_deadline(self, sandbox: Sandbox, target_id: str) -> None:  # noqa: B027
        """Keep a sandbox's new deadline on the host, where `read_record` finds it even after a stop."""

    @abstractmethod
    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        """Remove whatever exists of a sandbox. If it was `unused`, also remove the volumes made for it."""

    @abstractmethod
    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        """Save a running or stopped sandbox's files as they are at one moment, and return their size."""

    @abstractmethod
    async def remove_snapshot(self, snapshot_id: str) -> bool:
        """Remove whatever exists of a snapshot, and return whether it was there.

        Raises Conflict while it is in use.
        """

    def private_folder(self, target_id: str) -> str:
        """Return the folder that holds the deadline and a folder for each run, as the sandbox sees it.

        No snapshot includes it.
        """
        return PRIVATE_FOLDER


def keeper_command(sandbox: Sandbox, folder: str = PRIVATE_FOLDER) -> list[str]:
    """Return the command of a sandbox's first process, keeper.sh, which exits at the sandbox's deadline."""
    lifetimes = (
        str(max(1, round((end - sandbox.created_at).total_seconds() * 100)))
        for end in (sandbox.expires_at, sandbox.max_expires_at)
    )
    return ["/bin/sh", "-c", FROM_FILE, KEEPER, folder, *lifetimes, sandbox.id]


def name_in_use(sandbox: Sandbox) -> Conflict:
    """Return the error for a sandbox whose name another target has."""
    return Conflict(f"{sandbox.target} exists already; choose another name, or give none", field="name")


def no_public_network(host: str, why: str) -> Unsupported:
    """Return the error for a host that can't enforce a public network. `why` is a clause."""
    return Unsupported(
        f"'{host}' can't keep a sandbox to public addresses, as {why}; use another host, or choose"
        " --network open, which for a workspace its owner does with `runwatch workspace edit`",
        field="network",
    )


def snapshot_gone(sandbox: Sandbox) -> Conflict:
    """Return the error for a sandbox whose snapshot is no longer on its host."""
    return Conflict(
        f"the snapshot {sandbox.snapshot} was deleted from '{sandbox.host}' outside runwatch;"
        f" forget it with `runwatch sandbox snapshots rm {sandbox.snapshot}`",
        field="snapshot",
    )
