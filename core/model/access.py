"""Workspaces, the credentials of their people, and what each may do."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.networks import Network

OWNER = "owner"
AGENT = "agent"  # the principal of `runwatch mcp` with no token, and its workspace
AGENT_IS_BUILT_IN = (
    "the workspace 'agent' is built in; put yours in its place with `runwatch workspace add agent`"
)


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"
    OWNER = OWNER  # of the account; no credential has it


class Permission(StrEnum):
    """What a role allows in its workspace. core/access/policy.py says which each request needs."""

    READ = "read"  # targets and their output, runs, logs, sandboxes, snapshots, previews
    RUN = "run"  # start and rerun, and cancel one's own
    SANDBOXES = "sandboxes"  # create and snapshot, and extend or remove one's own
    SHELL = "shell"
    COPY = "copy"  # browse, download and upload
    PREVIEW = "preview"  # open, and close one's own
    OVERSEE = "oversee"  # cancel, extend, remove and close what is another's
    APPROVE = "approve"
    AUDIT = "audit"
    MANAGE = (
        "manage"  # hosts, workspaces, credentials, saved commands, and all that reaches the server itself
    )


class Approval(StrEnum):
    ALWAYS = "always"
    NEVER = "never"


class Workspace(Struct, frozen=True, kw_only=True):
    name: str
    targets: tuple[str, ...] = ()  # globs of containers or Compose projects, as HOST/NAME
    sandbox_host: str | None = None  # None: it has no sandboxes
    images: tuple[str, ...] = ()  # the first is the default
    max_sandboxes: int = 10
    max_snapshots: int = 20  # that people take
    cpus: float | None = None  # the most for a sandbox, and its default
    memory_bytes: int | None = None  # likewise
    max_ttl_ms: int | None = None
    network: bool = True  # false: its sandboxes have none
    public_only: bool = True  # their network reaches no private address
    previews: bool = False
    approval: Approval = Approval.NEVER
    allow: tuple[tuple[str, ...], ...] = ()  # commands that need no approval; see allow_rules.py
    suspended: bool = False  # its tokens and keys are refused, as after a restore from a backup

    @property
    def network_mode(self) -> Network:
        """Returns the widest network that its sandboxes may have, which is also their default."""
        return Network.of(self.network, self.public_only)


class CredentialKind(StrEnum):
    TOKEN = "token"
    SSH_KEY = "ssh_key"


class Credential(Struct, frozen=True, kw_only=True):
    id: str
    name: str  # the principal
    kind: CredentialKind
    workspace: str
    role: Role
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    fingerprint: str | None = None  # of an SSH key


class Identity(Struct, frozen=True, kw_only=True):
    principal: str
    role: Role
    workspace: Workspace | None = None
    permissions: tuple[Permission, ...]
    secret_names: tuple[str, ...] = ()  # those that the settings grant to the workspace
    expires_at: datetime | None = None

    def may(self, permission: Permission, *, owned_by: str | None = None) -> bool:
        own = owned_by in (None, self.principal) or Permission.OVERSEE in self.permissions
        return own and permission in self.permissions
