"""The dialog that exposes a target's port, and the list of previews on the Targets and Sandboxes tabs."""

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.access import Permission
from runwatch.core.model.descriptions import Detail
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.previews import HIGHEST_PORT, ClosePreview, OpenPreview, Preview, WatchPreviews
from runwatch.tui import clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import PREVIEWS
from runwatch.tui.feeds import ListFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.screens.dialogs import Confirm, Prompt
from runwatch.tui.small_lists import Column, CompactPanel, Table, TableRow

COLUMNS = (
    Column("TARGET", shrink_to=12, keep_end=True),
    Column("PORT"),
    Column("URL"),
    Column("FOR"),
    Column("CREATOR"),
)


class PreviewPanel(CompactPanel):
    """Lists the open previews. Its tab runs `feed.watch`."""

    BINDINGS = bindings(PREVIEWS)

    def __init__(self, client: AsyncSupervisorClient) -> None:
        table = Table(COLUMNS, drop_order=("CREATOR",), double_click="previews.copy", show_header=False)
        super().__init__(client, table)
        self.feed = ListFeed(client, WatchPreviews())
        self.feed.subscribers.append(self.redraw)

    @property
    def selected(self) -> Preview | None:
        return next((preview for preview in self.feed.items if preview.id == self.table.selected), None)

    def redraw(self) -> None:
        self.show_rows(
            "Previews", {preview.id: _row(preview) for preview in self.feed.items}, self.feed.error
        )

    def go_to(self, preview: Preview) -> None:
        """Put the cursor and the focus on a preview that has just been opened."""
        self.feed.include(preview)
        self.table.select(preview.id)
        self.screen.set_focus(self.table)

    def describe(self) -> tuple[str, list[Detail]]:
        if (preview := self.selected) is None:
            return "", []
        relay = "the target's own address" if preview.relay == "address" else f"{preview.relay} in the target"
        return f"Port {preview.port} of {preview.target}", [
            Detail("URL", preview.url, "accent"),
            Detail("For", "every account on the machine" if preview.all_accounts else None, "warning"),
            Detail("Through", relay),
            Detail("Opened", f"{clock.brief(preview.created_at)}, by {preview.principal}"),
            Detail("Workspace", preview.workspace),
        ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (preview := self.selected) is None:
            return False
        if action == "share":
            return not preview.all_accounts
        return action != "close" or rights().may(Permission.PREVIEW, owned_by=preview.principal)

    async def action_copy(self) -> None:
        if preview := self.selected:
            await copy_and_notify(self, preview.url, printable(preview.url))

    async def action_share(self) -> None:
        if (preview := self.selected) is None:
            return

        async def share() -> None:
            self.go_to(await self.client.call(OpenPreview(preview.target, preview.port, all_accounts=True)))

        question = Confirm(
            "Open this port for all accounts?",
            subject=f"port {preview.port}",
            target=preview.target,
            effect="It gets a second URL, which every account on the machine can open with no password.",
            danger=True,
        )
        await question.guard(self, share, "The preview was not opened")

    async def action_close(self) -> None:
        if (preview := self.selected) is None:
            return

        async def close() -> None:
            await self.client.call(ClosePreview(preview.id))

        question = Confirm(
            "Close this preview?",
            subject=f"{preview.url}, to port {preview.port}",
            target=preview.target,
            effect="The URL stops working, and its connections end. The server goes on.",
            danger=True,
        )
        await question.guard(self, close, "The preview was not closed")


def _row(preview: Preview) -> TableRow:
    return {
        "TARGET": run_text.target(printable(preview.target)),
        "PORT": [("port ", "muted"), (str(preview.port), "foreground")],
        "URL": [(printable(preview.url), "accent")],
        "FOR": [("all accounts" if preview.all_accounts else "", "warning")],
        "CREATOR": [(printable(preview.principal), "muted")],
    }


def ask_for_port(client: AsyncSupervisorClient, target: str) -> Prompt[Preview]:
    """Return the dialog that asks for a port of `target`, and opens a preview of it."""

    async def expose(text: str) -> Preview:
        return await client.call(OpenPreview(target, _parse_port(text)))

    hint = "the one that its server listens on, such as 8000"
    account = "the server's own account" if is_remote() else "your account"
    note = f"It gets a URL that only {account} can open, until you close it or its target stops."
    return Prompt(f"Expose a port of {target}", expose, label="Port", hint=hint, note=note)


def _parse_port(text: str) -> int:
    if not text:
        raise InvalidInput("there is no port; type the one that the server listens on, such as 8000")
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) <= HIGHEST_PORT):
        raise InvalidInput(f"{text[:40]!r} is not a port; write a number from 1 to {HIGHEST_PORT}")
    return int(text)
