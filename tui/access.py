"""Decides which actions the dashboard offers to its user, and ends it when their credential is refused.

The supervisor enforces access. The checks here keep a key from leading to a refusal, and keep someone
who came in over SSH away from the server's own files.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from textual.actions import ActionParseResult
from textual.app import App
from textual.binding import Binding
from textual.dom import DOMNode
from textual.driver import Driver

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.client.stdin import Stdin
from runwatch.core.model.access import Approval, Identity, Permission, WatchIdentity, Workspace
from runwatch.core.model.errors import NotAuthenticated, RunwatchError
from runwatch.core.model.request import Call, Feed, Reply
from runwatch.tui.feeds import RETRY_SECONDS


class Requirement(NamedTuple):
    """What a user must have to be offered an action."""

    permission: Permission
    local: bool = False  # the action reaches this machine's files, so a remote user never gets it
    sandboxes: bool = False  # the action is useless in a workspace that has no host for sandboxes


_ACTION_IDS = {
    Requirement(Permission.READ): """
        lines.up lines.down lines.page_up lines.page_down lines.first lines.last
        tab.runs tab.targets focus.next focus.previous
        app.refresh app.theme app.identity app.palette app.help app.quit
        picker.choose picker.up picker.down picker.close help.close identity.close
        output.follow output.next output.previous output.search output.copy output.leave output.filter
        output.select output.go_to output.wrap output.numbers output.times output.stream output.frames
        output.left output.right prompt.accept prompt.regex prompt.cancel
        panes.zoom panes.unpin panes.next panes.previous panes.left panes.right panes.up panes.down
        panes.failed target_output.all target_output.refresh target_output.help target_output.close
        run.batch run.details details.copy details.close filter.keep filter.clear
        runs.clear runs.pin runs.filter runs.open runs.status runs.logs runs.since runs.host runs.principal
        runs.sort runs.reverse runs.zoom runs.pin_all runs.unpin_all
        batch.open batch.pin_all batch.pin_group batch.close
        targets.filter targets.output targets.clear targets.choose targets.fold targets.unfold
        targets.fold_all list_filter.keep list_filter.clear previews.copy
    """,
    Requirement(Permission.READ, sandboxes=True): """
        tab.sandboxes sandboxes.copy sandboxes.filter sandboxes.clear snapshots.copy
    """,
    Requirement(Permission.RUN): """
        run.launch run.rerun run.edit run.cancel run.abandon batch.rerun batch.cancel
        targets.launch targets.mark targets.unmark targets.mark_all
        form.submit form.previous_choice form.next_choice form.recall form.more form.newline form.clear
        form.toggle form.next form.previous form.close
        confirm.yes confirm.no value.submit value.close
    """,
    Requirement(Permission.RUN, sandboxes=True): "sandboxes.launch",
    Requirement(Permission.SANDBOXES, sandboxes=True): """
        sandboxes.create sandboxes.call_off sandboxes.extend sandboxes.snapshot sandboxes.remove
        snapshots.use snapshots.remove
        sandbox_form.submit sandbox_form.next_choice sandbox_form.previous_choice sandbox_form.next
        sandbox_form.previous sandbox_form.clear sandbox_form.close
    """,
    Requirement(Permission.SHELL): "runs.shell targets.shell",
    Requirement(Permission.SHELL, sandboxes=True): "sandboxes.shell",
    Requirement(Permission.COPY): """
        targets.files files.open files.parent files.filter files.go_to files.user files.refresh files.back
        files.help files.close viewer.refresh viewer.close path.accept path.close
    """,
    Requirement(Permission.COPY, sandboxes=True): "sandboxes.files",
    Requirement(Permission.COPY, local=True): """
        files.download files.upload files.cancel viewer.download path.complete
    """,
    Requirement(Permission.PREVIEW): "targets.expose previews.share previews.remove",
    Requirement(Permission.PREVIEW, sandboxes=True): "sandboxes.expose",
    Requirement(Permission.APPROVE): "tab.inbox inbox.review review.approve review.deny review.close",
    Requirement(Permission.AUDIT): "tab.audit audit.run audit.filter audit.clear audit.copy",
    Requirement(Permission.MANAGE, local=True): """
        run.forget output.save form.save recall.remove naming.save naming.close
        tab.hosts hosts.add hosts.check hosts.edit hosts.remove hosts.color hosts.read_only
        hosts.login hosts.launch hosts.shell
        host_form.submit host_form.next host_form.previous host_form.close
        host_key.trust host_key.refuse host_color.choose host_color.close
    """,
}


# An action that is missing here is offered to nobody.
REQUIREMENTS = {action_id: needed for needed, ids in _ACTION_IDS.items() for action_id in ids.split()}

# Textual's app has more actions, which save screenshots, suspend the process and open its own palette.
APP_ACTIONS = {"quit", "help_quit", "next_theme", "focus_next", "focus_previous"}

current_app: "ContextVar[RestrictedApp | None]" = ContextVar("current_app", default=None)


class Rights(NamedTuple):
    """What the dashboard's user may do."""

    identity: Identity | None = None  # nothing is allowed until this is known

    @property
    def principal(self) -> str | None:
        return self.identity.principal if self.identity else None

    @property
    def workspace(self) -> Workspace | None:
        """The user's workspace, or None for the owner."""
        return self.identity.workspace if self.identity else None

    @property
    def needs_approval(self) -> bool:
        return self.workspace is not None and self.workspace.approval is Approval.ALWAYS

    def may(self, permission: Permission, *, owned_by: str | None = None) -> bool:
        """Return whether the user has a permission, for something that `owned_by` made if that is given."""
        return self.identity is not None and self.identity.may(permission, owned_by=owned_by)

    def allows(self, action_id: str) -> bool:
        """Return whether an action of the table is offered to the user."""
        if (needed := REQUIREMENTS.get(action_id)) is None or (needed.local and is_remote()):
            return False
        if needed.sandboxes and self.workspace and self.workspace.sandbox_host is None:
            return False
        return self.may(needed.permission)

    def signature(self, principal: str, workspace: str | None) -> str:
        """Return how to name whoever made something: with their workspace for the owner, who sees several."""
        return f"{principal}@{workspace}" if workspace and not self.workspace else principal


def rights() -> Rights:
    """Return the user's current rights. Don't keep the result: rights change when the workspace does."""
    app = current_app.get()
    return app.rights if app else Rights()


class RestrictedApp(App[None]):
    """An app that runs only the actions that its user's rights allow, whether by key, click or palette."""

    def __init__(self, identity: Identity | None, driver_class: type[Driver] | None = None) -> None:
        super().__init__(driver_class=driver_class)
        self.rights = Rights(identity)
        current_app.set(self)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in APP_ACTIONS

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        # Only a link in markup comes already parsed, and the dashboard draws none.
        if not isinstance(action, str):
            return False
        # An action with no id is one of Textual's own, which edit text and move the focus.
        action_id = _action_ids(type(default_namespace or self)).get(action)
        if action_id is not None and not self.rights.allows(action_id):
            return False
        return await super().run_action(action, default_namespace, namespaces)

    def open_url(self, url: str, *, new_tab: bool = True) -> None:
        """Do nothing. Textual would start a browser on this machine, which may be a remote user's server."""

    def can_use(self, screen: DOMNode) -> bool:
        """Return whether any action of a screen is allowed. With none, a dialog could not even be closed."""
        return any(map(self.rights.allows, _action_ids(type(screen)).values()))


@cache
def _action_ids(widget_class: type) -> dict[str, str]:
    """Return the ids of the actions that a class and its bases bind, by handler."""
    return {
        binding.action: binding.id
        for base in reversed(widget_class.__mro__)
        for binding in vars(base).get("BINDINGS", ())
        if isinstance(binding, Binding) and binding.id
    }


class SignedInClient(AsyncSupervisorClient):
    """Wraps the dashboard's client, and calls `on_refused` once its credential is revoked or has expired.

    From then on it sends nothing, because every further try would add a refusal to the audit trail.
    """

    def __init__(self, client: AsyncSupervisorClient, on_refused: Callable[[], None]) -> None:
        self.paths, self.token = client.paths, client.token
        self.refusal: NotAuthenticated | None = None
        self._client = client
        self._on_refused = on_refused

    async def call(self, request: Call[Reply]) -> Reply:
        with self._checking_credential():
            return await self._client.call(request)

    async def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply, None]:
        with self._checking_credential():
            async with aclosing(self._client.stream(request)) as replies:
                async for reply in replies:
                    yield reply

    async def write_input(self, run: str, stdin: Stdin) -> None:
        with self._checking_credential():
            await self._client.write_input(run, stdin)

    def blocking(self) -> SupervisorClient:
        return self._client.blocking()

    def close(self) -> None:
        self._client.close()

    async def watch_identity(self, changed: Callable[[Identity], None]) -> None:
        """Call `changed` with the user's identity, at once and whenever their workspace is edited."""
        while not self.refusal:
            with suppress(RunwatchError):  # the top bar already says when the supervisor is out of reach
                async with aclosing(self.stream(WatchIdentity())) as identities:
                    async for identity in identities:
                        changed(identity)
            await asyncio.sleep(RETRY_SECONDS)

    @contextmanager
    def _checking_credential(self) -> Iterator[None]:
        if self.refusal:
            raise self.refusal
        try:
            yield
        except NotAuthenticated as error:
            if not self.refusal:
                self.refusal = error
                self._on_refused()
            raise
