"""The Audit tab: the trail's entries, newest first, with a filter and the details of one."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace
from rich.cells import cell_len
from textual.app import ComposeResult
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.audit import AuditEntry, ListAudit
from runwatch.core.model.columns import fit_columns
from runwatch.core.model.descriptions import Detail, audit_command, audit_outcome, describe_audit_entry
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.units import parse_duration
from runwatch.tui import clock
from runwatch.tui.actions import AUDIT
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import ShowRun, post_and_wait
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.styled_text import Part, as_content, detail_part, fit, shorten_target
from runwatch.tui.tabs import LiveTab
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.fields import FilterBar
from runwatch.tui.widgets.lists import RowList

FIELDS = ("by", "action", "outcome", "target", "since", "until", "run", "workspace", "via")
PAGE_SIZE = 200
MAX_ENTRIES = 1000
POLL_SECONDS = 1
TYPING_SECONDS = 0.2  # a filter is sent only after such a pause in the typing
MIN_WHAT_WIDTH = 24
WIDE_SCREEN = 100
GAP = 2
SHORT_TIME_WIDTH = 8


class AuditTab(LiveTab):
    BINDINGS = bindings(AUDIT)
    DEFAULT_CSS = """
    AuditTab > Static { display: none; max-height: 3; padding: 0 1; color: $error; }
    """

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__(client)
        self._feed = AuditFeed(client, parse_query(""), self._show)
        self._filter = FilterBar("words, or by:ci action:run outcome:refused target:prod/* since:2h")
        self._applied_filter = ""
        self._filter_error: InvalidInput | None = None
        self._problem = Static()
        self._table = AuditTable()
        self._details = Details()

    def compose(self) -> ComposeResult:
        yield from (self._filter, self._problem, self._table, self._details)

    def enter(self) -> None:
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self.restart_updates()

    async def while_shown(self) -> None:
        if self._filter.typing:
            await asyncio.sleep(TYPING_SECONDS)
        await self._feed.watch()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # Until the new filter's entries are here, the cursor is on one that may not match it.
        entry = self._table.selected_entry if self._feed.loaded else None
        offered = {
            "show_run": entry and entry.run_id,
            "copy": entry and entry.command,
            "clear": self._filter.text,
        }
        return not self._filter.typing and bool(offered.get(action, True))

    def action_filter(self) -> None:
        self._filter.open()

    async def action_clear(self) -> None:
        await self._filter.action_clear()

    async def action_show_run(self) -> None:
        if (entry := self._table.selected_entry) and entry.run_id:
            await post_and_wait(self, ShowRun(entry.run_id))

    async def action_copy(self) -> None:
        if entry := self._table.selected_entry:
            await copy_and_notify(self, audit_command(entry), f"the command of entry {entry.seq}")

    def on_filter_bar_changed(self) -> None:
        if (text := self._filter.text) == self._applied_filter:
            return
        self._applied_filter, self._filter_error = text, None
        try:
            self._feed = AuditFeed(self.client, parse_query(text), self._show)
        except InvalidInput as error:
            self._filter_error = error
        else:
            self._table.action_first()
            self.restart_updates()
        self._show_problem()

    def on_filter_bar_left(self) -> None:
        self.on_filter_bar_changed()
        if not self._filter_error:
            self.screen.set_focus(self._table)

    def on_row_list_moved(self) -> None:
        entry = self._table.selected_entry
        self._details.show(f"Entry {entry.seq}" if entry else "", _entry_details(entry) if entry else [])
        self.refresh_bindings()

    def on_row_list_near_end(self) -> None:
        if self._table.near_end:
            self._feed.request_older()

    def _show(self) -> None:
        feed, table = self._feed, self._table
        if feed.error:
            table.set_failure("The audit trail can't be read", feed.error)
        elif self._applied_filter:
            fields = " ".join(f"{field}:" for field in FIELDS)
            hint = f"Filter by words, or by {fields}. Press {first_key('audit.clear')} to clear it."
            table.set_notice(("No entry matches", "bold foreground"), (hint, "muted"))
        else:
            hint = "Every request that runs or changes something is recorded here."
            table.set_notice(("Nothing has happened yet", "bold foreground"), (hint, "muted"))
        if not table.cursor and not table.top:
            feed.trim()
        table.show(feed.entries)
        count = f"{len(feed.entries):,}{'+' if feed.more else ''}"
        table.border_title = f"Audit · {count} matching" if self._applied_filter and feed.loaded else "Audit"
        self._show_problem()
        self.refresh_bindings()

    def _show_problem(self) -> None:
        if self._filter_error:
            problem = self._filter_error.message
        else:
            error = self._feed.error
            problem = f"not up to date: {error.message}" if error and self._table.count else ""
        self._problem.display = bool(problem)
        self._problem.update(as_content([("✗ " + printable(problem), "error")]))


class AuditFeed:
    """The entries that match a query. It polls for newer ones, and fetches older ones on request."""

    def __init__(self, client: AsyncSupervisorClient, query: ListAudit, changed: Callable[[], None]) -> None:
        self.query = query
        self.entries: dict[int, AuditEntry] = {}
        self.loaded = False
        self.more = False  # whether there are older entries to fetch
        self.error: RunwatchError | None = None
        self._client = client
        self._changed = changed
        self._head: list[AuditEntry] | None = None  # the newest entry of the whole trail
        self._older_requested = asyncio.Event()

    def request_older(self) -> None:
        """Have `watch` fetch the next page of older entries, if there is one."""
        if self.more and not self.error:
            self._older_requested.set()

    def trim(self) -> None:
        """Drop the oldest entries once there are too many. They can be fetched again."""
        if len(self.entries) > MAX_ENTRIES:
            self.entries, self.more = dict(sorted(self.entries.items())[-MAX_ENTRIES:]), True

    async def watch(self) -> None:
        """Load entries until cancelled. Only this task loads any, so pages can't arrive out of order."""
        while True:
            try:
                changed = await self._load_newer() | await self._load_older()
            except RunwatchError as error:
                changed, self.error = True, error
                self._older_requested.clear()
            else:
                changed, self.error = changed or self.error is not None, None
            if changed:
                self._changed()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._older_requested.wait()

    async def _load_newer(self) -> bool:
        """Fetch the entries that were added since the last call, and return whether the trail has grown."""
        # A filter may have to read the whole trail, so it is asked again only once the trail has grown.
        head = await self._client.call(ListAudit(limit=1))
        if head == self._head:
            return False
        newer: dict[int, AuditEntry] = {}
        while True:
            page = await self._client.call(replace(self.query, before=min(newer, default=None)))
            newer |= {entry.seq: entry for entry in page}
            if newer.keys() & self.entries.keys():
                break
            if len(page) < self.query.limit or not self.entries or len(newer) >= MAX_ENTRIES:
                # Nothing joins these to the entries held, and a list with a silent gap would mislead.
                self.entries, self.more = {}, len(page) == self.query.limit
                break
        self.entries |= newer
        self._head, self.loaded = head, True
        return True

    async def _load_older(self) -> bool:
        """Fetch a page of older entries if one was requested, and return whether it was."""
        wanted = self._older_requested.is_set() and self.more
        self._older_requested.clear()
        if wanted:
            page = await self._client.call(replace(self.query, before=min(self.entries)))
            self.entries |= {entry.seq: entry for entry in page}
            self.more = len(page) == self.query.limit
            self._older_requested.clear()
        return wanted


class AuditTable(RowList[int]):
    """Lists entries by sequence number. It is a virtual list, since the trail can be huge."""

    BORDER_TITLE = "Audit"
    DOUBLE_CLICK = "audit.run"

    def __init__(self) -> None:
        super().__init__()
        self._entries: Mapping[int, AuditEntry] = {}
        self._widest: dict[str, int] = {}
        self._one_user = True
        self.set_notice(("Loading the audit trail…", "muted"))

    @property
    def selected_entry(self) -> AuditEntry | None:
        return None if self.selected is None else self._entries[self.selected]

    def show(self, entries: Mapping[int, AuditEntry]) -> None:
        """Replace the entries. A cursor on the newest entry moves to whichever is newest now."""
        on_newest = not self.cursor
        self._entries = dict(entries)
        self._widest = {
            field: _widest(
                {
                    "who" if field == "principal" else field,
                    *(getattr(entry, field) or "" for entry in entries.values()),
                }
            )
            for field in ("principal", "via", "action", "outcome", "target")
        }
        self._one_user = len({entry.principal for entry in entries.values()}) == 1
        self.set_keys(sorted(entries, reverse=True))
        if on_newest:
            self.action_first()

    def headings(self, width: int) -> str:
        return "".join(
            fit("WHO" if name == "principal" else name.upper(), size + GAP)
            for name, size in self._columns(width).items()
        )

    def row_parts(self, key: int, width: int) -> list[Part]:
        entry, columns = self._entries[key], self._columns(width)
        target = shorten_target(printable(entry.target or ""), columns["target"])
        cells = {
            "time": (_format_time(entry.time, columns["time"] > SHORT_TIME_WIDTH), "muted"),
            "principal": (entry.principal, "foreground"),
            "via": (entry.via, "muted"),
            "action": (entry.action, "accent"),
            "outcome": detail_part(audit_outcome(entry)),
            "target": (target, host_role(entry.target or "", "foreground")),
            "what": (command_text(entry.command) if entry.command else entry.detail or "", "foreground"),
        }
        return [
            (fit(printable(cells[name][0]), size) + " " * GAP, cells[name][1])
            for name, size in columns.items()
        ]

    def _columns(self, width: int) -> dict[str, int]:
        """Return the width of each column that is shown."""
        limits = {"principal": 14, "target": width // 5}
        oldest = self._entries[self.keys[-1]].time
        sizes = {"time": len(_format_time(oldest, width >= WIDE_SCREEN).ljust(SHORT_TIME_WIDTH))}
        sizes |= {name: min(size, limits.get(name, size)) for name, size in self._widest.items()}
        sizes["what"] = MIN_WHAT_WIDTH
        optional = ["via", "principal"] if self._one_user else ["via"]  # the details pane still has them
        return fit_columns(sizes, width, gap=GAP, minimums={}, drop_order=optional, fill_last=True)


def _entry_details(entry: AuditEntry) -> list[Detail]:
    """Describe an entry, with its command in bold."""
    details = describe_audit_entry(
        entry, format_time=lambda time: f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    )
    return [each._replace(role="bold foreground") if each.label == "command" else each for each in details]


def _format_time(time: datetime, wide: bool) -> str:
    """Format an entry's time. With room for it, an earlier day gets its hour as well as its date."""
    local = time.astimezone()
    today = local.date() == clock.now().astimezone().date()
    return clock.moment(time) if today or not wide else f"{local:%b %d %H:%M}"


def _widest(texts: Iterable[str]) -> int:
    return max(cell_len(printable(text)) for text in texts)


def parse_query(text: str) -> ListAudit:
    """Turn the filter's text into a request. It has `FIELD:VALUE` words, and any others are searched for."""
    fields: dict[str, str] = {}
    words = []
    rest = text.split()
    while rest:
        word = rest.pop(0)
        name, colon, value = _split_field(word)
        if not colon or name not in FIELDS:
            words.append(word)
        elif name in fields:
            raise InvalidInput(f"{name}: is there twice; keep one")
        elif value or (rest and _split_field(rest[0])[0] not in FIELDS):
            fields[name] = value or rest.pop(0)  # as in `since: 2h`
    outcome = fields.get("outcome")
    return ListAudit(
        principal=fields.get("by"),
        action=fields.get("action"),
        outcome=outcome and outcome.lower().replace("-", "_"),
        target=fields.get("target"),
        run=fields.get("run"),
        workspace=fields.get("workspace"),
        via=fields.get("via"),
        since=_parse_time("since", fields["since"]) if "since" in fields else None,
        until=_parse_time("until", fields["until"]) if "until" in fields else None,
        text=" ".join(words) or None,
        limit=PAGE_SIZE,
    )


def _split_field(word: str) -> tuple[str, str, str]:
    name, colon, value = word.partition(":")
    # `principal` is the field's name in JSON and on the command line.
    return "by" if name.lower() == "principal" else name.lower(), colon, value


def _parse_time(name: str, text: str) -> datetime:
    """Parse a date, or a duration that counts back from now."""
    try:
        if "-" in text:
            return datetime.fromisoformat(text).astimezone()
        return clock.now() - timedelta(milliseconds=parse_duration(text))
    except (InvalidInput, ValueError, OverflowError):
        raise InvalidInput(f"{name}:{text[:40]} is no time; write {name}:2h or {name}:2026-03-12") from None
