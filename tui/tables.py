"""A list of a tab, with the keys that act on its rows."""

from collections.abc import Awaitable

from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.tui.keymap import first_key
from runwatch.tui.styled_text import as_content
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.widgets.details import Fact
from runwatch.tui.widgets.lists import CellList

BORDERS = 2


class Panel(Widget):
    class Changed(Message):
        """Its details may read differently."""

    def __init__(self, client: AsyncSupervisorClient, rows: CellList) -> None:
        super().__init__()
        self.client = client
        self.rows = rows

    def describe(self) -> tuple[str, list[Fact]]:
        """A title and the facts, for the details of its selected row."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.rows

    def on_row_list_moved(self) -> None:
        self.changed()

    def changed(self) -> None:
        self.post_message(self.Changed())
        self.refresh_bindings()

    def attempt(self, work: Awaitable[object], failure: str) -> None:
        self.run_worker(notify_on_error(self, work, failure))


class CompactPanel(Panel):
    """It takes only the lines that its rows need, and none while it has none."""

    DEFAULT_CSS = """
    MinorPanel { display: none; min-height: 3; max-height: 20%; }
    MinorPanel:focus-within { max-height: 40%; }
    """

    class Left(Message):
        """It had the focus, and has gone."""

    def on_descendant_focus(self) -> None:
        self.rows.border_subtitle = ""

    def on_descendant_blur(self) -> None:
        self.rows.border_subtitle = as_content(
            [(first_key("focus.next"), "primary"), (" to select", "muted")]
        )

    def on_mount(self) -> None:
        self.on_descendant_blur()

    def list_rows(self, title: str, keys: list[str], error: RunwatchError | None) -> None:
        rows = self.rows
        rows.set_keys(keys)
        rows.border_title = as_content([(f"{title} · {len(keys):,}" if keys else title, "")])
        if error:
            rows.set_notice((f"{title} can't be listed: {printable(error.message)}", "error"))
        self.styles.height = (len(keys) or 2) + BORDERS
        if rows.has_focus and not keys and not error:
            self.post_message(self.Left())
        self.display = bool(keys or error)
        self.changed()
