"""The dialog that chooses a host's colour."""

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HOST_COLORS, HostInfo
from runwatch.tui.actions import bindings
from runwatch.tui.actions.hosts import HOST_COLOR
from runwatch.tui.host_colors import color_role
from runwatch.tui.parts import Part, as_content
from runwatch.tui.screens.dialog import Dialog
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.row_list import RowList


class ColorList(RowList[str]):
    def row_parts(self, key: str, width: int) -> list[Part]:
        return [(f"■ {key}", color_role(key))] if key else [("  none", "muted")]


class ColorPicker(Dialog[str]):
    """Closes with a colour, with "" for none, or with None to leave it as it is."""

    BINDINGS = bindings(HOST_COLOR)
    DEFAULT_CSS = "ColorPicker ColorList, ColorPicker ColorList:focus { height: 9; border: none; }"

    def __init__(self, host: HostInfo) -> None:
        super().__init__()
        self._host = host
        self._list = ColorList()

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.styles.width = 40
            dialog.border_title = as_content([(f"Colour of {printable(self._host.name)}", "")])
            yield self._list
            yield KeyBar()

    def on_mount(self) -> None:
        self._list.set_keys(("", *HOST_COLORS))
        self._list.select(self._host.color if self._host.color in HOST_COLORS else "")
        self.set_focus(self._list)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._list:
            self.action_choose()

    def action_choose(self) -> None:
        self.dismiss(self._list.selected)
