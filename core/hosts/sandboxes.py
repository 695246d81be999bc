"""What a host does for sandboxes. When to do it is decided in core/sandboxes."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from runwatch.core.hosts.scripts import prelude, without_prelude
from runwatch.core.model.errors import Conflict, Unsupported
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import PullProgress, Sandbox

PRIVATE_FOLDER = "/dev/.runwatch"  # under /dev, it leaves not even a mount point in a snapshot
KEEPER = without_prelude(__package__, "keeper.sh")  # FROM_FILE has one, and hands on a clean environment
ENVIRONMENT = {"PYTHONUNBUFFERED": "1"}
# What package managers need, and what it takes to stop another user's process.
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")
# With the script in its arguments, the keeper would be found by `pkill -f` of any word in it.
FROM_FILE = prelude() + '\nprintf "%s\\n" "$0" >"$1/keeper" && exec /bin/sh "$1/keeper" "$@"'


class SandboxProvider(ABC):
    """Every step can be done again after a break, and none touches what runwatch did not make."""

    takes_proxies = False  # whether those of Docker's configuration are meant for its sandboxes

    @abstractmethod
    async def prepare(
        self, sandbox: Sandbox, ambient: CallerEnvironment, on_pull: Callable[[PullProgress], None]
    ) -> str | None:
        """Gets what it is made from. Returns the id of an image that was there already. Safe to cancel."""

    @abstractmethod
    async def create(self, sandbox: Sandbox) -> str:
        """Starts it with keeper.sh, unless that was done already, and returns its id as a target."""

    async def await_start(  # noqa: B027
        self, sandbox: Sandbox, target_id: str, on_wait: Callable[[str], None]
    ) -> None:
        """Where `create` only asks for it. `on_wait` is told what it waits for. Safe to cancel."""

    @abstractmethod
    async def start(self, sandbox: Sandbox, target_id: str) -> None:
        """Starts one that was stopped, with its files, and returns once it runs."""

    @abstractmethod
    async def read_record(self, target_id: str) -> Sandbox | None:
        """Returns the record that it was created with, perhaps elsewhere, and any later deadline."""

    async def check_public_network(self) -> None:  # noqa: B027
        """Raises Unsupported if a host with Capability.PUBLIC_NETWORK turns out unable to enforce one."""

    async def update_firewall(self, sandbox: Sandbox) -> None:  # noqa: B027
        """Make a running sandbox's public network refuse the addresses that the server has gained."""

    async def store_deadline(self, sandbox: Sandbox, target_id: str) -> None:  # noqa: B027
        """Keeps its new deadline on the host, where `recall` finds that from any machine after a stop."""

    @abstractmethod
    async def remove(self, sandbox: Sandbox, *, unused: bool = False) -> None:
        """Whatever there is of it. If it was `unused`, also the volumes that were made for it."""

    @abstractmethod
    async def take_snapshot(self, target_id: str, snapshot_id: str) -> int:
        """Saves its files as they are at one moment, whether it runs or not, and returns their size."""

    @abstractmethod
    async def remove_snapshot(self, snapshot_id: str) -> bool:
        """Whatever there is of it: false if it was not there. Raises Conflict while it is in use."""

    def private_folder(self, target_id: str) -> str:
        """Holds the deadline and a folder for each run, as the sandbox sees it. No snapshot has it."""
        return PRIVATE_FOLDER


def keeper_command(sandbox: Sandbox, folder: str = PRIVATE_FOLDER) -> list[str]:
    lifetimes = (
        str(max(1, round((end - sandbox.created_at).total_seconds() * 100)))
        for end in (sandbox.expires_at, sandbox.max_expires_at)
    )
    return ["/bin/sh", "-c", FROM_FILE, KEEPER, folder, *lifetimes, sandbox.id]


def name_in_use(sandbox: Sandbox) -> Conflict:
    return Conflict(f"{sandbox.target} exists already; choose another name, or give none", field="name")


def no_public_network(host: str, why: str) -> Unsupported:
    return Unsupported(
        f"'{host}' can't keep a sandbox to public addresses, as {why}; use another host, or choose"
        " --network open, which for a workspace its owner does with `runwatch workspace edit`",
        field="network",
    )


def snapshot_gone(sandbox: Sandbox) -> Conflict:
    return Conflict(
        f"the snapshot {sandbox.snapshot} was deleted from '{sandbox.host}' outside runwatch;"
        f" forget it with `runwatch sandbox snapshots rm {sandbox.snapshot}`",
        field="snapshot",
    )
