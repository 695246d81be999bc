"""Hosts and their targets, and the requests about them."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.output import Event
from runwatch.core.model.request import Call, Feed


class Capability(StrEnum):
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
# The details of a failure to connect that `ssh` may get past on a person's terminal.
NEEDS_TERMINAL = {"login": "ssh"}

HOST_COLORS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink")


class Endpoint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to reach a host, whoever asks. Paths are absolute."""

    url: str  # "local", or a host URL
    ssh_config: str | None = None
    identity: str | None = None
    kubeconfig: str | None = None  # one file or several, as in KUBECONFIG
    tls_dir: str | None = None  # holds ca.pem, cert.pem and key.pem
    tls: bool = True  # false only where the caller's own `docker` would use plain TCP
    tls_verify: bool = True


class HostInfo(Struct, frozen=True, kw_only=True):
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
    warnings: tuple[str, ...] = ()  # it works, but: each with its remedy


class Target(Struct, frozen=True, kw_only=True):
    target: str  # HOST/NAME
    host: str
    name: str
    id: str
    state: TargetState
    status: str = ""  # the engine's own words, as "Up 2 hours"
    image: str | None = None
    project: str | None = None  # of Compose; or the pod, for a container that is not its default
    service: str | None = None  # of Compose, or a pod's container
    containers: tuple[str, ...] = ()  # of a pod that has several; each is the target NAME/CONTAINER
    isolated: bool = True
    sandbox: str | None = None  # its id as a sandbox, if it is one


class HostListing(Struct, frozen=True):
    host: HostInfo
    targets: list[Target]


def without_container(target: str) -> str:
    """HOST/POD, for one of a pod's containers."""
    return "/".join(target.split("/")[:2])


def name_order(target: Target) -> tuple[str, int, str]:
    """web-2 comes before web-10."""
    return target.name.rstrip("0123456789"), len(target.name), target.name


class ListHosts(Call[list[HostInfo]], frozen=True):
    """Contacts none of them."""


class CheckHosts(Feed[HostInfo], frozen=True):
    host: str | None = None
    afresh: bool = True  # a person is asking, so a sign-in that was refused lately is tried again


class AddHost(Call[HostInfo], frozen=True):
    """Checks the connection, then saves. Raises UnknownHostKey for the client to ask about."""

    repeatable = False
    name: str
    endpoint: Endpoint


class RemoveHost(Call[None], frozen=True):
    repeatable = False
    name: str


class EditHost(Call[HostInfo], frozen=True):
    """None leaves a field as it is. A new endpoint is checked first, as by AddHost."""

    name: str
    endpoint: Endpoint | None = None
    color: str | None = None  # "" for none
    read_only: bool | None = None
    runner: bool | None = None


class LoginCommand(Struct, frozen=True):
    """An `ssh` that signs in, and then stays in the background for the supervisor to use."""

    argv: list[str]
    proxy_shell: str

    def variables(self, inherited: Mapping[str, str], proxy_stderr: str) -> dict[str, str]:
        """Return those to add, so that a proxy's messages go to a file or a terminal."""
        shell = inherited.get("SHELL") or "/bin/sh"
        return {"SHELL": self.proxy_shell, "RUNWATCH_SHELL": shell, "RUNWATCH_PROXY_STDERR": proxy_stderr}


class BeginLogin(Call[LoginCommand | None], frozen=True):
    """Asks what to run on a terminal to sign in to a host. The answer is None if it is signed in already."""

    name: str
    endpoint: Endpoint | None = None  # of a host that is being added or moved


class LogOut(Call[bool], frozen=True):
    """Ends a host's SSH connections, and says whether it had one."""

    name: str


ALL_LINES = 2**31 - 1
EARLIER_LINES = b"earlier output is left out\n"


class ListTargets(Feed[HostListing], frozen=True):
    """One listing for each host, as soon as it answers or fails."""

    host: str | None = None


class WatchTargets(Feed[HostListing], frozen=True):
    """A listing for each host, and again whenever it or its targets change. A removed host is `absent`.

    So is `docker` while there is no engine. A host that is slow to answer is first listed as `unknown`.
    """


class Usage(Struct, frozen=True):
    cpu_percent: float | None  # of one core; None until there are two samples
    memory_bytes: int
    memory_limit: int | None = None


class WatchUsage(Feed[dict[str, Usage]], frozen=True):
    """Every few seconds, for those of the named targets (HOST/NAME) that are running."""

    targets: tuple[str, ...]


class TailTarget(Feed[list[Event]], frozen=True):
    """The container's own output. When following, what befalls the container comes as SYSTEM events."""

    repeatable = False
    target: str
    service: str | None = None
    lines: int = 200
    follow: bool = False
    mark_earlier: bool = False  # begin with the SYSTEM event EARLIER_LINES, if there are any


class Spool(Struct, frozen=True):
    log: str  # stands for a run in requests for lines, while the feed is open
    last_seq: int
    ended: str | None = None  # why no more will come
    partial: bool = False  # it lacks the container's earlier output
    loading: bool = False  # what the container had already printed is still coming


class SpoolTarget(Feed[Spool], frozen=True):
    """The container's own output as a temporary log, told of as it grows. `log` may change."""

    target: str
    lines: int = 5000  # for ALL_LINES the log may grow larger before it starts anew


class ShellOutput(Struct, frozen=True):
    shell: str  # for WriteShell
    data: bytes = b""
    ended: bool = False
    exit_code: int | None = None


class OpenShell(Feed[ShellOutput], frozen=True):
    """An interactive shell on a terminal, which lasts as long as this feed."""

    repeatable = False
    target: str
    rows: int
    columns: int
    term: str = "xterm"
    service: str | None = None
    user: str | None = None
    workdir: str | None = None


class WriteShell(Call[None], frozen=True):
    """Waits while the shell does not read. A repeat is harmless, as a shell ends with its supervisor."""

    shell: str
    data: bytes = b""
    size: tuple[int, int] | None = None  # rows, columns
