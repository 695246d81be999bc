"""The one dialog that asks before anything that can't be taken back."""

from collections.abc import Awaitable, Callable, Sequence

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widget import Widget

from runwatch.core.model.display import printable
from runwatch.tui.actions import bindings
from runwatch.tui.actions.frame import CONFIRM
from runwatch.tui.host_colors import host_role
from runwatch.tui.parts import as_content, shorten
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.tabs.base import attempt
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.page import Page, Paragraph

LONGEST_SUBJECT = 300


class Confirm(Dialog[bool]):
    BINDINGS = bindings(CONFIRM)

    def __init__(
        self,
        question: str,
        *,
        subject: str,
        target: str | Sequence[str],
        effect: str,
        danger: bool = False,
    ) -> None:
        """Several targets (HOST/NAME) are all named, a host at a time."""
        super().__init__(classes="danger" if danger else "")
        self._question = question
        what = Paragraph(shorten(printable(subject), LONGEST_SUBJECT), "bold foreground")
        said = Paragraph(printable(effect), "muted")
        if isinstance(target, str):
            where = Paragraph(printable(target), f"bold {host_role(target, 'accent')}", ("in", "muted"))
            self._page = Page([what, where, Paragraph(""), said], label_width=3)
        else:
            names: dict[str, list[str]] = {}
            for host, _, name in (each.partition("/") for each in target):
                names.setdefault(host, []).append(name)
            hosts = [
                Paragraph(printable(", ".join(found)), label=(host, f"bold {host_role(host, 'accent')}"))
                for host, found in names.items()
            ]
            width = min(max(map(len, names), default=0), 20) + 2
            self._page = Page([what, said, Paragraph(""), *hosts], label_width=width)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(printable(self._question), "")])
            yield self._page
            yield KeyBar()

    async def guard(self, owner: Widget, deed: Callable[[], Awaitable[None]], failure: str) -> None:
        """Asks; on a yes, `owner` does the deed in the background, and tells of a failure."""

        def answered(yes: bool | None) -> None:
            if yes:
                owner.run_worker(attempt(owner, deed(), failure))

        await owner.app.push_screen(self, answered)

    def action_answer(self, yes: bool) -> None:
        self.dismiss(yes)
