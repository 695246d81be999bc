"""Shows the start of a file: as text with its control characters spelt out, or else as a hex dump."""

import codecs
from contextlib import aclosing

from rich.cells import chop_cells
from textual.app import ComposeResult
from textual.strip import Strip

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.files import CopyStarted, Download, Location
from runwatch.core.model.units import format_size
from runwatch.tui.access import rights
from runwatch.tui.actions import VIEWER
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import Part, as_content
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.lists import LineView

MAX_SHOWN_BYTES = 256 << 10
BYTES_PER_HEX_ROW = 16


class FileViewer(Dialog[bool], inherit_bindings=False):
    """Reads and shows a file of a target. Closes with whether the user wants to download it."""

    DEFAULT_CSS = "FileViewer { background: $background; }"
    BINDINGS = bindings(VIEWER)

    def __init__(self, client: AsyncSupervisorClient, location: Location) -> None:
        super().__init__()
        self._client, self._location = client, location
        self._contents = FileContents()
        self._contents.border_title = as_content(location_title(location))
        self._contents.set_notice(("Loading…", "muted"))

    def compose(self) -> ComposeResult:
        yield from (self._contents, KeyBar())

    def on_mount(self) -> None:
        self.action_reload()

    def action_reload(self) -> None:
        self.run_worker(self._read(), group="read", exclusive=True)

    async def _read(self) -> None:
        data, total, contents = b"", 0, self._contents
        request = Download(self._location, only_file=True, head=MAX_SHOWN_BYTES + 1)
        try:
            async with aclosing(self._client.stream(request)) as replies:
                async for reply in replies:
                    if isinstance(reply, CopyStarted):
                        total = reply.total or 0
                    else:
                        data += b"".join(piece for piece in reply if isinstance(piece, memoryview))
        except RunwatchError as error:
            contents.show(b"")
            contents.border_subtitle = None
            contents.set_notice(("The file can't be read", "bold error"), (printable(error.message), ""))
            return
        contents.set_notice(("The file is empty.", "muted"))
        contents.show(data[:MAX_SHOWN_BYTES])
        size_text = format_size(len(data))
        if len(data) > MAX_SHOWN_BYTES:
            whole = f" of {format_size(total)}" if total > MAX_SHOWN_BYTES else ""
            size_text = f"the first {format_size(MAX_SHOWN_BYTES)}{whole}"
            if rights().allows("viewer.download"):
                size_text += f" · {first_key('viewer.download')} gets it all"
        contents.border_subtitle = as_content([(size_text, "warning" if len(data) > MAX_SHOWN_BYTES else "")])


class FileContents(LineView):
    """The scrolling text, with line numbers or offsets in the margin."""

    DEFAULT_CSS = """
    FileContents {
        height: 1fr;
        border: round $primary;
        border-title-style: bold;
        border-subtitle-color: $muted;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[tuple[str, str]] = []  # each with its number or offset
        self._rows: list[tuple[str, str]] = []  # the lines, wrapped

    @property
    def count(self) -> int:
        return len(self._rows)

    def show(self, data: bytes) -> None:
        self._lines = _hex_lines(data) if b"\0" in data else _text_lines(data)
        self.on_resize()

    def on_resize(self) -> None:
        margin = len(self._lines[-1][0]) if self._lines else 0
        width = max(self.size.width - margin - 4, 8)
        self._rows = [
            (("" if at else label).rjust(margin), row)
            for label, line in self._lines
            for at, row in enumerate([line] if len(line) * 2 <= width else chop_cells(line, width))
        ]
        self.move_to(self.top)

    def draw_row(self, index: int, width: int) -> Strip:
        label, text = self._rows[index]
        return self.strip([(f" {label}  ", "muted"), (text, "foreground")])


def _text_lines(data: bytes) -> list[tuple[str, str]]:
    # Only a character that our own cut has split is left out.
    text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(
        data, final=len(data) < MAX_SHOWN_BYTES
    )
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    return [(str(number), printable(line.expandtabs())) for number, line in enumerate(lines, 1)]


def _hex_lines(data: bytes) -> list[tuple[str, str]]:
    dots = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))
    rows = ((at, data[at : at + BYTES_PER_HEX_ROW]) for at in range(0, len(data), BYTES_PER_HEX_ROW))
    return [(f"{at:06x}", f"{row.hex(' '):47}  {row.translate(dots).decode()}") for at, row in rows]


def location_title(location: Location) -> list[Part]:
    """Return `TARGET:PATH as USER`, for the title of the viewer or the browser."""
    parts = [(printable(location.target), host_role(location.target, "accent"))]
    if location.path:
        parts.append((f":{printable(location.path)}", ""))
    if location.user:
        parts.append((f" as {printable(location.user)}", "warning"))
    return parts
