"""Opens the sandbox form, and follows each creation to its end, even after the form has closed."""

from collections.abc import Callable, Sequence, Set
from contextlib import aclosing

from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import CreateSandbox, CreationProgress, Sandbox, Snapshot
from runwatch.core.model.supervisor import GetSettings
from runwatch.tui.feeds import ListFeed, TargetFeed
from runwatch.tui.keymap import first_key
from runwatch.tui.sandboxes.draft import SandboxDraft
from runwatch.tui.sandboxes.form import SandboxFields, SandboxForm


class Creator:
    """Creates sandboxes for the Sandboxes tab. It keeps the form's draft while the form is closed."""

    def __init__(
        self,
        owner: Widget,
        client: AsyncSupervisorClient,
        feed: ListFeed[Sandbox],
        targets: TargetFeed,
        called_off: Set[str],
        changed: Callable[[str | None], None],
    ) -> None:
        """`changed` is called at each step of a creation: at the first with the sandbox's id, then with None.

        `called_off` holds the ids of the sandboxes that the user removes while they are being created.
        """
        self.under_way: dict[str, CreationProgress] = {}
        self._called_off = called_off
        self._owner = owner
        self._client = client
        self._feed = feed
        self._targets = targets
        self._changed = changed
        self._draft = SandboxDraft()
        self._error: RunwatchError | None = None  # why that draft failed after its form had closed

    async def open(self, snapshots: Sequence[Snapshot], source: Snapshot | None = None) -> None:
        """Open the form with the last draft, set to start from the snapshot `source` if there is one."""
        draft = self._draft.replace(host=source.host, snapshot=source.id) if source else self._draft
        fields = SandboxFields(await self._client.call(GetSettings()), snapshots)
        form = SandboxForm(fields, self._targets, draft, self._send)
        await self._owner.app.push_screen(form, self._closed)
        if self._error and not source:
            form.show_error(self._error)

    def _closed(self, draft: SandboxDraft | None) -> None:
        if draft is not None:
            self._draft, self._error = draft, None

    def _send(self, form: SandboxForm, request: CreateSandbox) -> None:
        self._draft, self._error = SandboxDraft(), None
        self._owner.run_worker(self._create(form, request))

    async def _create(self, form: SandboxForm, request: CreateSandbox) -> None:
        sandbox = None
        try:
            async with aclosing(self._client.stream(request)) as steps:
                async for step in steps:
                    is_new, sandbox = sandbox is None, step.sandbox
                    self.under_way[sandbox.id] = step
                    self._changed(sandbox.id if is_new else None)
                    # Until a layer has a size, the image may not exist, which is for the form to say.
                    if (step.pull and step.pull.total_bytes) or sandbox.reason:
                        form.finish()
        except RunwatchError as error:
            self._fail(form, error, sandbox is not None and sandbox.id in self._called_off)
        else:
            if sandbox and sandbox.id not in self._called_off:
                self._feed.include(sandbox)
                if not form.is_active:
                    self._owner.notify(f"{printable(sandbox.target)} is ready.", markup=False)
            form.finish()
        if sandbox:
            del self.under_way[sandbox.id]
            self._changed(None)

    def _fail(self, form: SandboxForm, error: RunwatchError, called_off: bool) -> None:
        """Show the error in the form or, if that has closed, keep the draft and notify the user."""
        if form.is_active:
            form.show_error(error)
            return
        self._draft, self._error = form.draft, None if called_off else error
        if not called_off:
            again = f"{first_key('sandboxes.create')} on the Sandboxes tab brings its form back."
            title = "The sandbox was not created"
            message = f"{printable(error.message)}\n{again}"
            self._owner.notify(message, title=title, severity="error", timeout=15, markup=False)
