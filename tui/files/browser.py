"""The file browser, which lists the folders of a target."""

import posixpath
import stat

from msgspec.structs import replace
from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.columns import fit_columns
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.files import FileEntry, FileKind, Folder, ListFolder, Location
from runwatch.core.model.units import format_size
from runwatch.tui import clock
from runwatch.tui.actions import FILES, LINES, PATH, VIEWER
from runwatch.tui.files.transfers import CopyBar, PathPrompt, Transfers
from runwatch.tui.files.viewer import FileViewer, location_title
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.screens.help import Help
from runwatch.tui.styled_text import Part, as_content, fit, shorten, width_of
from runwatch.tui.tabs import notify_error
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import FilterBar
from runwatch.tui.widgets.lists import RowList

SIZE_WIDTH, MODE_WIDTH, TIME_WIDTH, GAP = 9, 9, 11, 2
MAX_NAME_WIDTH = 60


class FileBrowser(Dialog[None], inherit_bindings=False):
    """A full-screen dialog that opens on the target's working directory."""

    DEFAULT_CSS = "FileBrowser { background: $background; }"
    BINDINGS = bindings(FILES)
    AUTO_FOCUS = "FileTable"

    def __init__(self, client: AsyncSupervisorClient, target: str, *, has_users: bool = True) -> None:
        """`has_users` says whether the target's files can be read as another user."""
        super().__init__()
        self._client, self._has_users = client, has_users
        self._shown = self._requested = Location(target, "")  # they differ while a folder loads
        self._folder: Folder | None = None
        self._table, self._filter, self._copy_bar = FileTable(), FilterBar("part of a name"), CopyBar(client)
        self._transfers = Transfers(self._copy_bar)

    def compose(self) -> ComposeResult:
        yield from (self._table, self._filter, self._copy_bar, KeyBar())

    def on_mount(self) -> None:
        self._table.border_title = as_content(location_title(self._shown))
        self._table.set_notice(("Loading…", "muted"))
        self.action_reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        copying, entry = self._copy_bar.label is not None, self._table.selected_entry
        conditions = {
            "open": entry,
            "parent": self._requested.path not in ("", "/"),
            "download": entry and not copying,
            "upload": self._folder and not copying,
            "filter": self._folder,
            "cancel": copying,
            "user": self._has_users,
        }
        return not self._filter.typing and bool(conditions.get(action, True))

    async def action_open(self) -> None:
        if not (entry := self._table.selected_entry):
            return
        if entry.is_folder:
            self._open_folder(self._location_of(entry))
            return

        async def closed(download: bool | None) -> None:
            if download and self._copy_bar.label is not None:
                self.notify("Wait for it to end, or cancel it.", title="Another copy is under way")
            elif download:
                await self._transfers.download(location, entry)

        await self.app.push_screen(FileViewer(self._client, location := self._location_of(entry)), closed)

    def action_parent(self) -> None:
        above, name = posixpath.split(self._requested.path)
        self._open_folder(replace(self._requested, path=above), name)

    def action_reload(self) -> None:
        entry = self._table.selected_entry
        self._open_folder(self._requested, entry.name if entry else None)

    async def action_go_to(self) -> None:
        def answered(path: str | None) -> None:
            if path:
                path = path if path.startswith("~") else posixpath.join(self._shown.path, path)
                self._open_folder(replace(self._shown, path=path))

        await self.app.push_screen(
            PathPrompt("Go to", f"A folder in {self._shown.target}:", self._shown.path), answered
        )

    async def action_user(self) -> None:
        def answered(user: str | None) -> None:
            if user is not None:
                self._open_folder(replace(self._shown, user=user or None))

        question = "A name or UID[:GID], or nothing for the target's own:"
        await self.app.push_screen(
            PathPrompt("Read and write as", question, self._shown.user or ""), answered
        )

    async def action_download(self) -> None:
        if entry := self._table.selected_entry:
            await self._transfers.download(self._location_of(entry), entry)

    async def action_upload(self) -> None:
        def arrived(name: str) -> None:
            if self._requested == folder:
                self._open_folder(folder, name)

        if self._folder:
            await self._transfers.upload(folder := self._shown, self._folder.entries, arrived)

    def action_cancel(self) -> None:
        self._copy_bar.stop()

    def action_filter(self) -> None:
        self._filter.open()

    async def action_back(self) -> None:
        await (self._filter.action_clear() if self._filter.text else self.action_close())

    async def action_close(self) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self.dismiss()

        if (label := self._copy_bar.label) is None:
            self.dismiss()
            return
        effect = "What has been copied so far is discarded."
        confirm = Confirm(
            "Cancel the copy, and close?", subject=label, target=self._shown.target, effect=effect
        )
        await self.app.push_screen(confirm, answered)

    async def action_help(self) -> None:
        await self.app.push_screen(Help((FILES, VIEWER, PATH, LINES)))

    def on_filter_bar_changed(self) -> None:
        entry = self._table.selected_entry
        self._show(entry.name if entry else None)

    def on_filter_bar_left(self) -> None:
        self.on_filter_bar_changed()
        self.set_focus(self._table)

    def _location_of(self, entry: FileEntry) -> Location:
        return replace(self._shown, path=posixpath.join(self._shown.path, entry.name))

    def _open_folder(self, location: Location, cursor_on: str | None = None) -> None:
        """Start to load a folder. The cursor will be on the entry named `cursor_on`."""
        self._requested, self._table.border_subtitle = location, "loading…"
        self.run_worker(self._load(location, cursor_on), group="listing", exclusive=True)

    async def _load(self, location: Location, cursor_on: str | None) -> None:
        try:
            folder = await self._client.call(ListFolder(location))
        except RunwatchError as error:
            self._requested = self._shown
            if self._folder:
                notify_error(self, "The folder can't be listed", error)
                self.on_filter_bar_changed()
            else:
                retry = f"Press {first_key('files.refresh')} to try again."
                what = ("The files can't be listed", "bold error")
                self._table.set_notice(what, (printable(error.message), "foreground"), (retry, "muted"))
                self._table.border_subtitle = None
            return
        if self._filter.text and folder.path != self._shown.path:
            await self._filter.action_clear()
        self._folder = folder
        self._shown = self._requested = replace(location, target=folder.target, path=folder.path)
        self._show(cursor_on)

    def _show(self, cursor_on: str | None) -> None:
        if not (folder := self._folder):
            return
        table = self._table
        table.show(folder.entries, self._filter.text, cursor_on)
        table.set_notice(("No name holds that." if folder.entries else "The folder is empty.", "muted"))
        table.border_title = as_content(location_title(self._shown))
        count = ("the first " if folder.truncated else "") + counted(len(folder.entries), "item")
        table.border_subtitle = f"{table.count:,} of {count}" if self._filter.text else count
        self.refresh_bindings()


class FileTable(RowList[int]):
    """Lists a folder. It is a virtual list, since a folder can be huge.

    Its keys are positions in the listing, because two names that are not UTF-8 may read the same.
    """

    DOUBLE_CLICK = "files.open"

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[FileEntry] = []

    @property
    def selected_entry(self) -> FileEntry | None:
        return None if self.selected is None else self._entries[self.selected]

    def show(self, entries: list[FileEntry], filter_text: str, cursor_on: str | None) -> None:
        """List the entries whose names contain `filter_text`, and select the one named `cursor_on`."""
        self.set_keys([])
        self._entries, filter_text = entries, filter_text.casefold()
        self.set_keys(
            shown := [at for at, entry in enumerate(entries) if filter_text in entry.name.casefold()]
        )
        for at in shown:
            if entries[at].name == cursor_on:
                self.select(at)

    def headings(self, width: int) -> str:
        return fit("NAME", _name_width(width)) + _columns("SIZE", "MODE", "MODIFIED")

    def row_parts(self, key: int, width: int) -> list[Part]:
        entry, room = self._entries[key], _name_width(width)
        name = shorten(printable(entry.name), room - entry.is_folder) + "/" * entry.is_folder
        parts = [(name, _role(entry))]
        link = "" if entry.link is None else f" → {printable(entry.link)}"
        size = format_size(entry.size) if entry.kind is FileKind.FILE else ""
        columns = _columns(size, stat.filemode(entry.mode)[1:], _modified(entry))
        return [*parts, (fit(link, room - width_of(parts)), "muted"), (columns, "muted")]


def _name_width(width: int) -> int:
    wanted = {"name": MAX_NAME_WIDTH, "size": SIZE_WIDTH, "mode": MODE_WIDTH, "time": TIME_WIDTH}
    return fit_columns(wanted, width, gap=GAP, minimums={"name": 12}, drop_order=())["name"]


def _columns(size: str, mode: str, time: str) -> str:
    return (" " * GAP).join(("", size.rjust(SIZE_WIDTH), mode.ljust(MODE_WIDTH), time))


def _role(entry: FileEntry) -> str:
    if entry.is_folder:
        return "bold primary"
    return {FileKind.LINK: "accent", FileKind.OTHER: "warning"}.get(entry.kind, "foreground")


def _modified(entry: FileEntry) -> str:
    time, now = entry.modified_at, clock.now()
    return clock.brief(time) if time.year == now.year and time.date() <= now.date() else f"{time:%Y-%m-%d}"
