"""The workspaces, and the tokens and SSH keys that give access to them."""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runwatch.core.access.caller import Membership, permissions_of
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.messages import closest_match, one_line
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.access import (
    AGENT,
    AGENT_IS_BUILT_IN,
    Credential,
    CredentialKind,
    Permission,
    Role,
    Workspace,
    check_rule,
    fixed_words,
)
from runwatch.core.model.errors import InvalidInput, NotAuthenticated, NotFound, StorageFailed, TooLarge
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.settings import Settings
from runwatch.core.store import audit, workspaces
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.database import Database, Query
from runwatch.core.store.workspaces import ResolvedWorkspace
from runwatch.core.wire import Claim

TOKEN = re.compile(r"rw_([0-9a-f]{12})[0-9a-f]{64}")

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
RESERVED = ("sandbox", "owner")  # they would pass for the owner's, in a sandbox's name or in the settings
MOST_ITEMS, LONGEST_ITEM = 1000, 4096

logger = logging.getLogger(__name__)


class AccessRegistry:
    """Holds the workspaces and credentials.

    Access is granted together with its audit entry, or not at all.
    """

    def __init__(self, database: Database) -> None:
        self.workspaces: dict[str, ResolvedWorkspace] = {}
        self.credentials: dict[str, Credential] = {}
        self.changing = asyncio.Lock()  # held from a check until the change that relies on it
        self._hashes: dict[str, str] = {}
        self._agents: dict[str, Membership] = {}  # the built-in workspace, once for each engine
        self._database = database
        self._changed = asyncio.Event()

    async def load(self, *, restored: bool) -> None:
        """Read the workspaces. A restore suspends them, even if a full disk kept that from being stored."""
        for resolved in await self._database.read(workspaces.load_all):
            workspace = replace(resolved.workspace, suspended=restored or resolved.workspace.suspended)
            self.workspaces[workspace.name] = replace(resolved, workspace=workspace)
        for credential, digest in await self._database.read(workspaces.load_credentials):
            self.credentials[credential.id], self._hashes[credential.id] = credential, digest

    def workspace(self, name: str) -> ResolvedWorkspace:
        """Return a workspace by its name, or raise NotFound."""
        if name == AGENT and name not in self.workspaces:
            raise NotFound(AGENT_IS_BUILT_IN, field="workspace")
        if name not in self.workspaces:
            guess = closest_match(name, self.workspaces)
            advice = f"did you mean '{guess}'?" if guess else "see `runwatch workspace ls`"
            raise NotFound(f"there is no workspace '{one_line(name)}'; {advice}", field="workspace")
        return self.workspaces[name]

    def _unrevoked(self, name: str) -> list[Credential]:
        return [one for one in self.credentials.values() if one.name == name and not one.revoked_at]

    def identify(self, claim: Claim) -> Credential:
        """Return the credential that a client names. `membership` tells whether it is still valid."""
        if claim.ssh_key is not None:
            for credential in reversed(self.credentials.values()):
                is_theirs = credential.kind is CredentialKind.SSH_KEY and credential.name == claim.ssh_key
                if is_theirs and claim.key_id in (None, credential.id):
                    return credential
            raise NotAuthenticated("this SSH key is not known to runwatch; ask the server's owner to add it")
        if not claim.token:
            raise NotAuthenticated("the token is empty; set RUNWATCH_TOKEN to one, or unset it")
        found = TOKEN.fullmatch(claim.token)
        if not found or not hmac.compare_digest(_hash(claim.token), self._hashes.get(found[1], "")):
            raise NotAuthenticated(
                "the token is not valid; check RUNWATCH_TOKEN, or ask the owner for another"
            )
        return self.credentials[found[1]]

    def admit_agent(self, built_in: ResolvedWorkspace) -> Membership:
        """Return the membership of an MCP agent that has no token.

        A workspace that the owner has named `agent` takes the place of the built-in one.
        """
        credential = Credential(
            id=f"{AGENT} {built_in.endpoints}",
            name=AGENT,
            kind=CredentialKind.TOKEN,
            workspace=AGENT,
            role=Role.OPERATOR,
            created_at=datetime.fromtimestamp(0, UTC),
        )
        self._agents[credential.id] = Membership(credential, built_in)
        return self.membership(credential.id)

    def current_permissions(self, principal: str, workspace: str) -> frozenset[Permission]:
        """Return what a user may do now, with whichever of their credentials is still valid."""
        if principal == AGENT:
            own = self.workspaces.get(AGENT)
            return permissions_of(
                Role.OPERATOR, own.workspace if own else Workspace(name=AGENT, previews=True)
            )
        for credential_id in [one.id for one in self._unrevoked(principal)]:
            with suppress(NotAuthenticated):
                credential, resolved = self.membership(credential_id)
                if credential.workspace == workspace:
                    return permissions_of(credential.role, resolved.workspace)
        return frozenset()

    def membership(self, credential_id: str) -> Membership:
        """Return a credential's current membership. Raise NotAuthenticated if it gives no access now."""
        if agent := self._agents.get(credential_id):
            return agent._replace(resolved=self.workspaces.get(AGENT, agent.resolved))
        credential = self.credentials[credential_id]
        what = f"the {'token' if credential.kind is CredentialKind.TOKEN else 'SSH key'} of {credential.name}"
        if credential.revoked_at or credential.workspace not in self.workspaces:
            raise NotAuthenticated(f"{what} was revoked; ask the owner for another")
        if credential.expires_at and credential.expires_at <= datetime.now(UTC):
            raise NotAuthenticated(f"{what} has expired; ask the owner for another")
        resolved = self.workspaces[credential.workspace]
        if resolved.workspace.suspended:
            raise NotAuthenticated(
                "the server's state was restored from a copy, so this workspace is suspended;"
                f" ask the owner to run `runwatch workspace resume {credential.workspace}`"
            )
        return Membership(credential, resolved)

    async def wait_for_change(self, membership: Membership) -> Membership:
        """Wait until a membership changes, and return the new one. Raise NotAuthenticated if it ends."""
        while (now := self.membership(membership.credential.id)) == membership:
            expiry = membership.credential.expires_at
            left = (expiry - datetime.now(UTC)).total_seconds() if expiry else 60
            with suppress(TimeoutError):
                async with asyncio.timeout(min(60, left)):  # a timer stands still while the machine sleeps
                    await self._changed.wait()
        return now

    async def put_workspace(self, resolved: ResolvedWorkspace, event: AuditEvent) -> None:
        """Add or replace a workspace."""

        def write(connection: sqlite3.Connection) -> ResolvedWorkspace:
            audit.append(connection, event)
            return workspaces.put(connection, resolved)

        self.workspaces[resolved.workspace.name] = await self._database.write(write)
        self._notify()

    async def add_credential(self, credential: Credential, digest: str, event: AuditEvent) -> None:
        def write(connection: sqlite3.Connection) -> None:
            workspaces.put_credential(connection, credential, digest)
            audit.append(connection, event)

        await self._database.write(write)
        self.credentials[credential.id], self._hashes[credential.id] = credential, digest

    async def revoke(
        self, credentials: list[Credential], event: AuditEvent, workspace: str | None = None
    ) -> None:
        """Revoke credentials, and remove `workspace` if given.

        That takes effect even if it can't be stored.
        """
        revoked = [replace(one, revoked_at=datetime.now(UTC)) for one in credentials]
        self.credentials |= {one.id: one for one in revoked}
        self.workspaces.pop(workspace or "", None)
        self._notify()

        def write(connection: sqlite3.Connection) -> None:
            for credential in revoked:
                workspaces.put_credential(connection, credential, "")
            if workspace:
                workspaces.delete(connection, workspace)

        await self._store_revocation(write, event)

    async def _store_revocation(self, change: Query[None], event: AuditEvent) -> None:
        """Store a change with its audit entry or, failing that, without it."""

        def both(connection: sqlite3.Connection) -> None:
            change(connection)
            audit.append(connection, event)

        try:
            await self._database.write(both, urgent=True)
        except StorageFailed as error:
            logger.error("%s (%s) has no audit entry: %s", event.action, event.detail, error)
            try:
                await self._database.write(change, urgent=True)
            except StorageFailed:
                raise StorageFailed(
                    f"it is revoked only until the supervisor restarts, so repeat this later: {error}"
                ) from None

    def _notify(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def new_token(credential_id: str) -> tuple[str, str]:
    """Return a new token and its hash. The token is too random to guess, so a fast hash will do."""
    token = f"rw_{credential_id}{secrets.token_hex(32)}"
    return token, _hash(token)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


async def resolve_workspace(
    workspace: Workspace,
    before: ResolvedWorkspace | None,
    registry: HostRegistry,
    caller_env: CallerEnvironment,
    settings: Settings,
) -> ResolvedWorkspace:
    """Check a workspace that the owner describes, and resolve its hosts' names to their addresses.

    What an edit leaves alone keeps its address, whatever `docker` means in the editor's shell.
    """
    _check_workspace(workspace)
    globs = tuple(dict.fromkeys(glob if "/" in glob else f"*/{glob}" for glob in workspace.targets))
    images = workspace.images or ((settings.sandboxes.image,) if workspace.sandbox_host else ())
    workspace = replace(workspace, targets=globs, images=tuple(dict.fromkeys(images)))
    known = dict(before.endpoints) if before else {}
    saved = registry.saved_endpoints()
    endpoints: dict[str, Endpoint] = {}
    for glob in globs:
        pattern = glob.partition("/")[0]
        if before and glob in before.workspace.targets and (pattern == "docker" or pattern not in saved):
            endpoints |= {name: known[name] for name in before.target_hosts if fnmatchcase(name, pattern)}
        else:
            endpoints |= {
                host.name: host.endpoint
                for host in await _matching_hosts(pattern, "targets", registry, caller_env, known)
            }
    target_hosts = tuple(sorted(endpoints))
    if (name := workspace.sandbox_host) is not None:
        if re.search(r"[*?[]", name):
            raise InvalidInput("sandboxes are on one host; name it, with no glob", field="sandbox_host")
        [host] = await _matching_hosts(name, "sandbox_host", registry, caller_env, known)
        endpoints[name] = host.endpoint
    return ResolvedWorkspace(
        workspace=workspace,
        id=before.id if before else secrets.token_hex(3),
        endpoints=endpoints,
        target_hosts=target_hosts,
        caller_env=caller_env,
        first_seq=before.first_seq if before else 0,
    )


async def built_in_workspace(
    registry: HostRegistry, caller_env: CallerEnvironment, settings: Settings
) -> ResolvedWorkspace:
    """Return the workspace of an agent with no token: only sandboxes, on its own `docker` host."""
    endpoint = (await registry.get("docker", caller_env)).endpoint
    return ResolvedWorkspace(
        workspace=Workspace(
            name=AGENT, sandbox_host="docker", images=(settings.sandboxes.image,), previews=True
        ),
        id="built-in",
        endpoints={"docker": endpoint} if endpoint.url else {},
        target_hosts=(),
        caller_env=caller_env,
        first_seq=0,
        any_image=True,
    )


async def _matching_hosts(
    pattern: str,
    field: str,
    registry: HostRegistry,
    caller_env: CallerEnvironment,
    known: dict[str, Endpoint],
) -> list[Host]:
    if pattern == "local":
        raise InvalidInput(
            "'local' is the server itself, and the owner's alone; name another host", field=field
        )
    hosts = {
        host.name: host
        for host in await registry.visible(caller_env)
        if host.name != "local" and host.endpoint.url
    }
    if "docker" in known:
        hosts["docker"] = registry.at("docker", known["docker"])
    if not (found := [host for name, host in hosts.items() if fnmatchcase(name, pattern)]):
        raise NotFound(f"no host matches '{one_line(pattern)}'; see `runwatch host ls`", field=field)
    return found


def _check_workspace(workspace: Workspace) -> None:
    if not NAME.fullmatch(workspace.name) or workspace.name in RESERVED:
        raise InvalidInput(
            f"{workspace.name[:50]!r} can't be a workspace's name; use 1 to 40 letters, digits, _ and -,"
            f" other than {' or '.join(RESERVED)}",
            field="name",
        )
    for rule in workspace.allow:
        check_rule(rule)
    lists = {
        "targets": workspace.targets,
        "images": workspace.images,
        "allow": ["".join(fixed_words(rule)) for rule in workspace.allow],
    }
    for field, items in lists.items():
        if len(items) > MOST_ITEMS or any(len(item) > LONGEST_ITEM for item in items):
            raise TooLarge(
                f"{field} has at most {MOST_ITEMS:,} items of {LONGEST_ITEM:,} characters; give less",
                field=field,
            )
        if not all(items):
            raise InvalidInput(f"one of its {field} is empty; leave it out", field=field)
    for glob in workspace.targets:
        if not re.fullmatch(r"([^/\s,]+/)?[^/\s,]+", glob):
            raise InvalidInput(
                f"'{one_line(glob)}' is not one glob of targets; write it as 'prod/shop-*'", field="targets"
            )
    if workspace.images and workspace.sandbox_host is None:
        raise InvalidInput("images are for sandboxes; give it a host for those too", field="images")
    for field in ("max_sandboxes", "max_snapshots", "max_ttl_ms"):
        if (value := getattr(workspace, field)) is not None and value < (field == "max_ttl_ms"):
            raise InvalidInput(f"{field.removesuffix('_ms')} can't be {value}; give more", field=field)
