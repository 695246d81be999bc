"""Hosts and their targets."""

from enum import StrEnum

from msgspec import Struct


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


class Ambient(Struct, frozen=True, kw_only=True):
    """What the caller's shell says about reaching hosts. The supervisor keeps none of its own."""

    env: dict[str, str] = {}  # those of AMBIENT_VARIABLES that are set
    cwd: str = "/"


AMBIENT_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "DOCKER_API_VERSION",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
    "KUBECONFIG",
    # Where an engine on a Mac has its socket.
    "COLIMA_HOME",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    # What helpers for registry logins and credential plugins read.
    "DBUS_SESSION_BUS_ADDRESS",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AZURE_CONFIG_DIR",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_CONFIG",
    "HOME",
    "PATH",
)


SERVER = "@host"  # names an SSH server itself, as a target of its host
# The details of a failure to connect that `ssh` may get past on a person's terminal.
TERMINAL_HELPS = {"login": "ssh"}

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


def listed_as(target: str) -> str:
    """HOST/POD, for one of a pod's containers."""
    return "/".join(target.split("/")[:2])


def name_order(target: Target) -> tuple[str, int, str]:
    """web-2 comes before web-10."""
    return target.name.rstrip("0123456789"), len(target.name), target.name
