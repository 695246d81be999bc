"""Hosts and their targets, and the requests about them."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed


class Capability(StrEnum):
    """Something that only some kinds of host can do."""

    USER = "user"  # can run a command as another user
    ISOLATION = "isolation"  # a command sees neither the owner's files nor their processes
    TERMINAL = "terminal"  # can give a process a terminal
    TARGET_OUTPUT = "target_output"  # keeps what a target's first process prints
    USAGE = "usage"  # reports a target's CPU and memory
    # What its sandboxes can have.
    IMAGES = "images"
    LIMITS = "limits"  # on CPU and memory
    PROCESS_LIMIT = "process_limit"
    VOLUMES = "volumes"
    NETWORK_OFF = "network_off"
    PUBLIC_NETWORK = "public_network"
    SNAPSHOTS = "snapshots"


class HostState(StrEnum):
    """What was found when a host was last contacted."""

    UP = "up"
    DOWN = "down"
    NEEDS_SIGN_IN = "needs_sign_in"
    ABSENT = "absent"  # the built-in `docker`, on a machine with no engine: not a fault
    UNKNOWN = "unknown"  # not contacted


class TargetState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    RESTARTING = "restarting"
    PENDING = "pending"  # it has not started yet
    STOPPED = "stopped"


SERVER = "@host"  # names an SSH server itself, as a target of its host
# An error has these details if `ssh` might connect after all, were it run on a person's terminal.
NEEDS_TERMINAL = {"login": "ssh"}

HOST_COLORS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink")


class Endpoint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to reach a host, in a form that does not depend on who asks. Its paths are absolute."""

    url: str  # "local", or a host URL
    ssh_config: str | None = None
    identity: str | None = None
    kubeconfig: str | None = None  # one file or several, as in KUBECONFIG
    tls_dir: str | None = None  # holds ca.pem, cert.pem and key.pem
    tls: bool = True  # false only where the caller's own `docker` would use plain TCP
    tls_verify: bool = True


class HostInfo(Struct, frozen=True, kw_only=True):
    """A host's settings, and what is known of its state."""

    name: str
    kind: str  # for display: local, docker, tls, ssh, kubernetes
    url: str
    builtin: bool = False
    endpoint: Endpoint | None = None
    color: str | None = None  # one of HOST_COLORS
    read_only: bool = False
    runner: bool = True  # false where runs must do without the runner
    state: HostState = HostState.UNKNOWN
    version: str | None = None
    latency_ms: float | None = None
    capabilities: tuple[Capability, ...] = ()
    problem: str | None = None  # the cause and the remedy, where it is not up
    problem_details: dict[str, str] = {}  # the error's own, so that a client can ask about a host key
    warnings: tuple[str, ...] = ()  # faults that don't keep it from working, each with its remedy


class Target(Struct, frozen=True, kw_only=True):
    """Something that a command can run in: a container, a pod, a sandbox or a folder."""

    target: str  # HOST/NAME
    host: str
    name: str
    id: str
    state: TargetState
    status: str = ""  # the engine's own words, as "Up 2 hours"
    image: str | None = None
    project: str | None = None  # its Compose project; or its pod, if it is not the pod's default container
    service: str | None = None  # its Compose service, or its name as a pod's container
    containers: tuple[str, ...] = ()  # of a pod that has several; each is the target NAME/CONTAINER
    isolated: bool = True
    sandbox: str | None = None  # the sandbox's id, if it is a sandbox


class HostListing(Struct, frozen=True):
    """A host and its targets."""

    host: HostInfo
    targets: list[Target]


def without_container(target: str) -> str:
    """Return HOST/POD for HOST/POD/CONTAINER, and any other target as it is."""
    return "/".join(target.split("/")[:2])


def name_order(target: Target) -> tuple[str, int, str]:
    """Return the sort key that puts web-2 before web-10."""
    return target.name.rstrip("0123456789"), len(target.name), target.name


class ListHosts(Call[list[HostInfo]], frozen=True):
    """List the hosts, without contacting any."""


class CheckHosts(Feed[HostInfo], frozen=True):
    """Contact one host or all, and get each one's state as it answers."""

    host: str | None = None
    afresh: bool = True  # a person is asking, so a sign-in that was refused lately is tried again


class AddHost(Call[HostInfo], frozen=True):
    """Check the connection to a host, then save it. On UnknownHostKey, the client asks the user."""

    repeatable = False
    name: str
    endpoint: Endpoint


class RemoveHost(Call[None], frozen=True):
    """Remove a host from the saved ones."""

    repeatable = False
    name: str


class EditHost(Call[HostInfo], frozen=True):
    """Change a host. None leaves a field as it is, and a new endpoint is checked first, as by AddHost."""

    name: str
    endpoint: Endpoint | None = None
    color: str | None = None  # "" for none
    read_only: bool | None = None
    runner: bool | None = None


class LoginCommand(Struct, frozen=True):
    """An `ssh` command that signs in, and then stays in the background for the supervisor to use."""

    argv: list[str]
    proxy_shell: str

    def variables(self, inherited: Mapping[str, str], proxy_stderr: str) -> dict[str, str]:
        """Return the variables to run it with, which send a proxy's messages to `proxy_stderr`."""
        shell = inherited.get("SHELL") or "/bin/sh"
        return {"SHELL": self.proxy_shell, "RUNWATCH_SHELL": shell, "RUNWATCH_PROXY_STDERR": proxy_stderr}


class BeginLogin(Call[LoginCommand | None], frozen=True):
    """Get the command that signs in to a host on a terminal, or None if it is signed in already."""

    name: str
    endpoint: Endpoint | None = None  # given for a host that is being added or moved


class LogOut(Call[bool], frozen=True):
    """End a host's SSH connections. The reply says whether it had any."""

    name: str


ALL_LINES = 2**31 - 1
EARLIER_LINES = b"earlier output is left out\n"


class ListTargets(Feed[HostListing], frozen=True):
    """Get a listing for each host, as soon as that host answers or fails."""

    host: str | None = None


class WatchTargets(Feed[HostListing], frozen=True):
    """Get a listing for each host, and again whenever the host or its targets change.

    A host that was removed is listed as `absent`, and so is `docker` while there is no engine. A host that is
    slow to answer is first listed as `unknown`.
    """


class Usage(Struct, frozen=True):
    """The CPU and memory that a target is using."""

    cpu_percent: float | None  # of one core; None until there are two samples
    memory_bytes: int
    memory_limit: int | None = None


class WatchUsage(Feed[dict[str, Usage]], frozen=True):
    """Get, every few seconds, the usage of those of the named targets (HOST/NAME) that are running."""

    targets: tuple[str, ...]


class TailTarget(Feed[list[Event]], frozen=True):
    """Get a container's own output. With `follow`, changes to the container come as SYSTEM events."""

    repeatable = False
    target: str
    service: str | None = None
    lines: int = 200
    follow: bool = False
    mark_earlier: bool = False  # begin with the SYSTEM event EARLIER_LINES, if there are any


class Spool(Struct, frozen=True):
    """The state of the temporary log that holds a container's own output."""

    log: str  # stands for a run in requests for lines, while the feed is open
    last_seq: int
    ended: str | None = None  # why no more will come
    partial: bool = False  # it lacks the container's earlier output
    loading: bool = False  # what the container had already printed is still coming


class SpoolTarget(Feed[Spool], frozen=True):
    """Copy a container's own output to a temporary log, and get its state as it grows.

    The log's name may change from one reply to the next.
    """

    target: str
    lines: int = 5000  # for ALL_LINES the log may grow larger before it starts anew


class ShellOutput(Struct, frozen=True):
    """The next output of an interactive shell, or its end."""

    shell: str  # the id to give in WriteShell
    data: bytes = b""
    ended: bool = False
    exit_code: int | None = None


class OpenShell(Feed[ShellOutput], frozen=True):
    """Open an interactive shell on a terminal. It lasts as long as this feed."""

    repeatable = False
    target: str
    rows: int
    columns: int
    term: str = "xterm"
    service: str | None = None
    user: str | None = None
    workdir: str | None = None


class WriteShell(Call[None], frozen=True):
    """Send keys or a new size to a shell. The reply waits while the shell does not read.

    Sending this again after a restart is harmless, since a shell ends with its supervisor.
    """

    shell: str
    data: bytes = b""
    size: tuple[int, int] | None = None  # rows, columns
