"""Requests about workspaces, credentials, and who is asking."""

from msgspec import Struct

from runwatch.core.model.access import Credential, CredentialKind, Identity, Role, Workspace
from runwatch.core.model.requests.base import Call, Feed


class GetIdentity(Call[Identity], frozen=True):
    pass


class WatchIdentity(Feed[Identity], frozen=True):
    """Again when the workspace changes. It ends with NotAuthenticated when the credential does."""


class ReportRefusal(Call[None], frozen=True):
    """Audits, in the caller's own name, what the SSH entry or a command refused by itself."""

    repeatable = False
    command: tuple[str, ...]  # its name, without arguments
    reason: str


class ListWorkspaces(Call[list[Workspace]], frozen=True):
    pass


class AddWorkspace(Call[Workspace], frozen=True):
    """Its hosts are bound to what their names mean now. An error's `field` names the option."""

    repeatable = False
    workspace: Workspace


class EditWorkspace(Call[Workspace], frozen=True):
    """Replaces the one of that name."""

    workspace: Workspace


class RemoveWorkspace(Call[Workspace], frozen=True):
    """Revokes its credentials, cancels its runs, and removes its sandboxes. Records and snapshots stay."""

    repeatable = False
    name: str


class NewToken(Struct, frozen=True):
    credential: Credential
    token: str  # is never shown again


class CreateToken(Call[NewToken], frozen=True):
    repeatable = False
    name: str
    workspace: str
    role: Role
    expires_ms: int | None = None  # None: never


class AddSshKey(Call[Credential], frozen=True):
    """The caller has read and checked the public key, and writes the line for authorized_keys."""

    repeatable = False
    name: str
    workspace: str
    role: Role
    fingerprint: str
    expires_ms: int | None = None


class ListCredentials(Call[list[Credential]], frozen=True):
    """Oldest first, with those that have expired or were revoked."""

    kind: CredentialKind | None = None


class RevokeCredential(Call[Credential], frozen=True):
    """Ends its open streams, and denies its runs that wait for approval. Others go on."""

    repeatable = False
    kind: CredentialKind
    name: str
