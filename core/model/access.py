"""Workspaces, their users' credentials and roles, allow lists, and the requests about them."""

import posixpath
import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.request import Call, Feed
from runwatch.core.model.sandboxes import Network

OWNER = "owner"
AGENT = "agent"  # the user that `runwatch mcp` acts as when it has no token, and that user's workspace
AGENT_IS_BUILT_IN = (
    "the workspace 'agent' is built in; put yours in its place with `runwatch workspace add agent`"
)


class Role(StrEnum):
    """What a user is in a workspace. Each role has a fixed set of permissions."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"
    OWNER = OWNER  # whoever owns the account that runwatch runs under; no credential has this role


class Permission(StrEnum):
    """What a role allows in its workspace. core/access/policy.py says which each request needs."""

    READ = "read"  # targets and their output, runs, logs, sandboxes, snapshots, previews
    RUN = "run"  # start and rerun, and cancel one's own
    SANDBOXES = "sandboxes"  # create and snapshot, and extend or remove one's own
    SHELL = "shell"
    COPY = "copy"  # browse, download and upload
    PREVIEW = "preview"  # open, and close one's own
    OVERSEE = "oversee"  # cancel, extend, remove and close what belongs to another user
    APPROVE = "approve"
    AUDIT = "audit"
    MANAGE = (
        "manage"  # hosts, workspaces, credentials, saved commands, and all that reaches the server itself
    )


class Approval(StrEnum):
    """Whether a workspace's runs wait for an admin's approval."""

    ALWAYS = "always"
    NEVER = "never"


class Workspace(Struct, frozen=True, kw_only=True):
    """The targets, sandboxes and limits that a group of users share."""

    name: str
    targets: tuple[str, ...] = ()  # globs of containers or Compose projects, as HOST/NAME
    sandbox_host: str | None = None  # None: it has no sandboxes
    images: tuple[str, ...] = ()  # the first is the default
    max_sandboxes: int = 10
    max_snapshots: int = 20  # counting only those that users take themselves
    cpus: float | None = None  # the most for a sandbox, and its default
    memory_bytes: int | None = None  # the most for a sandbox, and its default
    max_ttl_ms: int | None = None
    network: bool = True  # false: its sandboxes have none
    public_only: bool = True  # their network reaches no private address
    previews: bool = False
    approval: Approval = Approval.NEVER
    allow: tuple[tuple[str, ...], ...] = ()  # commands that need no approval; see `matches`
    suspended: bool = False  # its tokens and keys are refused, as after a restore from a backup

    @property
    def network_mode(self) -> Network:
        """The widest network that its sandboxes may have, which is also their default."""
        return Network.of(self.network, self.public_only)


class CredentialKind(StrEnum):
    TOKEN = "token"
    SSH_KEY = "ssh_key"


class Credential(Struct, frozen=True, kw_only=True):
    """The record of a token or an SSH key. It holds nothing that could be used to sign in."""

    id: str
    name: str  # the user whom it stands for
    kind: CredentialKind
    workspace: str
    role: Role
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    fingerprint: str | None = None  # of an SSH key

    def is_live(self, now: datetime) -> bool:
        """Return whether it still works: it is neither revoked nor expired."""
        return not self.revoked_at and not (self.expires_at and self.expires_at <= now)


class Identity(Struct, frozen=True, kw_only=True):
    """Who a connection acts as, and what that user may do."""

    principal: str
    role: Role
    workspace: Workspace | None = None
    permissions: tuple[Permission, ...]
    secret_names: tuple[str, ...] = ()  # those that the settings grant to the workspace
    expires_at: datetime | None = None

    def may(self, permission: Permission, *, owned_by: str | None = None) -> bool:
        """Say whether the user has a permission, for something that `owned_by` owns if that is given."""
        own = owned_by in (None, self.principal) or Permission.OVERSEE in self.permissions
        return own and permission in self.permissions


# A rule of an allow list is a command's words. If its last word is this, any further arguments match.
ANY_ARGUMENTS = "..."
_ESCAPED_DOTS = re.compile(r"\\+\.\.\.")
_SHELL = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi|hu)?sh|busybox|toybox")


def matches(rule: tuple[str, ...], command: tuple[str, ...]) -> bool:
    """Say whether a rule of an allow list lets a command through."""
    words = fixed_words(rule)
    return (command[: len(words)] if rule[-1] == ANY_ARGUMENTS else command) == words


def fixed_words(rule: tuple[str, ...]) -> tuple[str, ...]:
    """Return the words that a command must begin with. A last `\\...` stands for three literal dots."""
    if not rule or rule[-1] == ANY_ARGUMENTS:
        return rule[:-1]
    return (*rule[:-1], rule[-1][1:]) if _ESCAPED_DOTS.fullmatch(rule[-1]) else rule


def check_rule(rule: tuple[str, ...]) -> None:
    """Refuse a rule that would let any command through."""
    if rule == (ANY_ARGUMENTS,):
        raise InvalidInput(
            "'...' alone would allow every command; name a program before it, or turn approval off",
            field="allow",
        )
    shell = next((word for word in rule if _SHELL.fullmatch(posixpath.basename(word))), None)
    if shell and rule[-1] == ANY_ARGUMENTS:
        raise InvalidInput(
            f"a rule with a shell in it ({posixpath.basename(shell)}) can't end in '...', as a shell may run"
            " what follows; give the whole command",
            field="allow",
        )


class GetIdentity(Call[Identity], frozen=True):
    """Get the caller's own identity."""


class WatchIdentity(Feed[Identity], frozen=True):
    """Get the caller's identity, and again whenever its workspace changes.

    The feed ends with NotAuthenticated when the credential expires or is revoked.
    """


class ReportRefusal(Call[None], frozen=True):
    """Audit, in the caller's own name, something that the SSH entry or a command refused by itself."""

    repeatable = False
    command: tuple[str, ...]  # the command's name, without its arguments
    reason: str


class ListWorkspaces(Call[list[Workspace]], frozen=True):
    """List the workspaces."""


class AddWorkspace(Call[Workspace], frozen=True):
    """Add a workspace. Its hosts are bound to what their names mean now.

    An error's `field` names the option at fault.
    """

    repeatable = False
    workspace: Workspace


class EditWorkspace(Call[Workspace], frozen=True):
    """Replace the workspace that has this one's name."""

    workspace: Workspace


class RemoveWorkspace(Call[Workspace], frozen=True):
    """Remove a workspace: revoke its credentials, cancel its runs and remove its sandboxes.

    Its records and snapshots stay.
    """

    repeatable = False
    name: str


class NewToken(Struct, frozen=True):
    """A token that was just created, with its record."""

    credential: Credential
    token: str  # it is never shown again


class CreateToken(Call[NewToken], frozen=True):
    """Create a token for a user of a workspace."""

    repeatable = False
    name: str
    workspace: str
    role: Role
    expires_ms: int | None = None  # None: never


class AddSshKey(Call[Credential], frozen=True):
    """Record an SSH key. The caller has checked the public key, and writes its line in authorized_keys."""

    repeatable = False
    name: str
    workspace: str
    role: Role
    fingerprint: str
    expires_ms: int | None = None


class ListCredentials(Call[list[Credential]], frozen=True):
    """List the credentials, oldest first, including those that have expired or were revoked."""

    kind: CredentialKind | None = None


class RevokeCredential(Call[Credential], frozen=True):
    """Revoke a credential. Its open streams end, and its runs that wait for approval are denied.

    Its other runs go on.
    """

    repeatable = False
    kind: CredentialKind
    name: str
