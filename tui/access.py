"""Who is at the dashboard, and what it offers them."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import NamedTuple

from textual._context import active_app
from textual.actions import ActionParseResult
from textual.app import App
from textual.dom import DOMNode

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.client.stdin import Stdin
from runwatch.core.model.access import Approval, Identity, Permission, WatchIdentity, Workspace
from runwatch.core.model.errors import NotAuthenticated, RunwatchError
from runwatch.core.model.request import Call, Feed, Reply
from runwatch.tui.tabs import RETRY_SECONDS


class Need(NamedTuple):
    permission: Permission
    local: bool = False  # it reaches this machine's own files, so a remote person never gets it
    sandboxes: bool = False  # it is of no use in a workspace that has no host for them


_IDS = {
    Need(Permission.READ): """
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
    Need(Permission.READ, sandboxes=True): """
        tab.sandboxes sandboxes.copy sandboxes.filter sandboxes.clear snapshots.copy
    """,
    Need(Permission.RUN): """
        run.launch run.rerun run.edit run.cancel run.abandon batch.rerun batch.cancel
        targets.launch targets.mark targets.unmark targets.mark_all
        form.submit form.previous_choice form.next_choice form.recall form.more form.newline form.clear
        form.toggle form.next form.previous form.close
        confirm.yes confirm.no value.submit value.close
    """,
    Need(Permission.RUN, sandboxes=True): "sandboxes.launch",
    Need(Permission.SANDBOXES, sandboxes=True): """
        sandboxes.create sandboxes.call_off sandboxes.extend sandboxes.snapshot sandboxes.remove
        snapshots.use snapshots.remove
        sandbox_form.submit sandbox_form.next_choice sandbox_form.previous_choice sandbox_form.next
        sandbox_form.previous sandbox_form.clear sandbox_form.close
    """,
    Need(Permission.SHELL): "runs.shell targets.shell",
    Need(Permission.SHELL, sandboxes=True): "sandboxes.shell",
    Need(Permission.COPY): """
        targets.files files.open files.parent files.filter files.go_to files.user files.refresh files.back
        files.help files.close viewer.refresh viewer.close path.accept path.close
    """,
    Need(Permission.COPY, sandboxes=True): "sandboxes.files",
    Need(Permission.COPY, local=True): """
        files.download files.upload files.cancel viewer.download path.complete
    """,
    Need(Permission.PREVIEW): "targets.expose previews.share previews.remove",
    Need(Permission.PREVIEW, sandboxes=True): "sandboxes.expose",
    Need(Permission.APPROVE): "tab.inbox inbox.review review.approve review.deny review.close",
    Need(Permission.AUDIT): "tab.audit audit.run audit.filter audit.clear audit.copy",
    Need(Permission.MANAGE, local=True): """
        run.forget output.save form.save recall.remove naming.save naming.close
        tab.hosts hosts.add hosts.check hosts.edit hosts.remove hosts.color hosts.read_only
        hosts.login hosts.launch hosts.shell
        host_form.submit host_form.next host_form.previous host_form.close
        host_key.trust host_key.refuse host_color.choose host_color.close
    """,
}

NEEDS = {action_id: need for need, ids in _IDS.items() for action_id in ids.split()}


class Rights(NamedTuple):
    identity: Identity | None = None  # until it is known, nothing is allowed

    @property
    def principal(self) -> str | None:
        return self.identity.principal if self.identity else None

    @property
    def workspace(self) -> Workspace | None:
        return self.identity.workspace if self.identity else None

    @property
    def needs_approval(self) -> bool:
        return self.workspace is not None and self.workspace.approval is Approval.ALWAYS

    def may(self, permission: Permission, *, owned_by: str | None = None) -> bool:
        return self.identity is not None and self.identity.may(permission, owned_by=owned_by)

    def allows(self, action_id: str) -> bool:
        if (need := NEEDS.get(action_id)) is None or (need.local and is_remote()):
            return False
        if need.sandboxes and self.workspace and self.workspace.sandbox_host is None:
            return False
        return self.may(need.permission)

    def signature(self, principal: str, workspace: str | None) -> str:
        """Who made something. The workspace is news only to the owner, who sees them all."""
        return f"{principal}@{workspace}" if workspace and not self.workspace else principal


def rights() -> Rights:
    """Ask at each use: they change when the workspace does."""
    return getattr(active_app.get(None), "rights", Rights())


# Textual's app has more, which save screenshots, suspend the process and open its own palette.
APP_ACTIONS = {"quit", "help_quit", "next_theme", "focus_next", "focus_previous"}

_ids: dict[type[DOMNode], dict[str, str]] = {}  # by handler, for each class that holds a scope


class RestrictedApp(App[None]):
    rights = Rights()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in APP_ACTIONS

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        # Only a link in markup comes already parsed, and the dashboard draws none.
        if not isinstance(action, str) or not self._allowed(action, default_namespace or self):
            return False
        return await super().run_action(action, default_namespace, namespaces)

    def open_url(self, url: str, *, new_tab: bool = True) -> None:
        """Never: it starts a program on this machine, which may be a remote person's server."""

    def has_use(self, node: DOMNode) -> bool:
        """A dialog with none of its actions left could not even be closed."""
        return any(self.rights.allows(binding.id) for _, binding in node._bindings if binding.id)

    def _check_action_state(self, action: str, default_namespace: DOMNode) -> bool | None:
        allowed = self._allowed(action, default_namespace)
        return allowed and super()._check_action_state(action, default_namespace)

    def _allowed(self, handler: str, node: DOMNode) -> bool:
        """Bindings with no id are Textual's own, which edit text and move the focus."""
        if type(node) not in _ids:
            _ids[type(node)] = {binding.action: binding.id for _, binding in node._bindings if binding.id}
        action_id = _ids[type(node)].get(handler)
        return action_id is None or self.rights.allows(action_id)


class SignedInClient(AsyncSupervisorClient):
    """Once the credential is refused it sends nothing more, since each try would be in the audit trail."""

    def __init__(self, client: AsyncSupervisorClient, ended: Callable[[], None]) -> None:
        self.paths, self.token = client.paths, client.token
        self.refusal: NotAuthenticated | None = None
        self._client = client
        self._ended = ended

    async def call(self, request: Call[Reply]) -> Reply:
        with self._signed_in():
            return await self._client.call(request)

    async def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply, None]:
        with self._signed_in():
            async with aclosing(self._client.stream(request)) as replies:
                async for reply in replies:
                    yield reply

    async def write_input(self, run: str, stdin: Stdin) -> None:
        with self._signed_in():
            await self._client.write_input(run, stdin)

    def blocking(self) -> SupervisorClient:
        return self._client.blocking()

    def close(self) -> None:
        self._client.close()

    async def watch_identity(self, changed: Callable[[Identity], None]) -> None:
        while not self.refusal:
            with suppress(RunwatchError):  # the top bar already says when the supervisor is out of reach
                async with aclosing(self.stream(WatchIdentity())) as identities:
                    async for identity in identities:
                        changed(identity)
            await asyncio.sleep(RETRY_SECONDS)

    @contextmanager
    def _signed_in(self) -> Iterator[None]:
        if self.refusal:
            raise self.refusal
        try:
            yield
        except NotAuthenticated as error:
            if not self.refusal:
                self.refusal = error
                self._ended()
            raise
