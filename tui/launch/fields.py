"""The launch form's fields, and where each sits."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult, RenderResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.reactive import reactive
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.client.credentials import is_remote
from runwatch.tui.keymap import first_key
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.secrets import secrets_hint
from runwatch.tui.styled_text import as_content
from runwatch.tui.widgets.fields import LineField
from runwatch.tui.widgets.lines_field import LinesField

TEXTS = {  # a label, and a hint
    "target": ("Target", "a few letters, a glob, or a comma list"),
    "command": ("Command", "shell text, run by sh -c"),
    "parallel": ("At once", "all of them; or a number"),
    "user": ("User", "the target's own"),
    "directory": ("Directory", "the target's own"),
    "environment": ("Environment", "NAME=VALUE OTHER='two words'"),
    "timeout": ("Timeout", "none; or 90, 10m, 1h30m"),
    "service": ("Service", "of a project or a pod"),
    "key": ("Key", "starts it only once"),
    "env_file": ("Env file", "a path here"),
    "secrets": ("Secrets", "your variables' names"),
    "idle_timeout": ("Idle timeout", "none"),
    "grace": ("Grace", "5s"),
    "max_bytes": ("Max bytes", "none; or 5MB"),
    "stdin_file": ("Stdin file", "a path here"),
    "stdin": ("Stdin", "none; or text"),
}
SWITCHES = {"argv": "No shell", "tty": "Terminal", "no_log": "No log", "bridge": "Bridge"}
COMMON = (("command",), ("parallel",), ("user", "directory"), ("environment",), ("timeout",))
RARE = (("service", "key"), ("env_file", "secrets"), ("idle_timeout", "grace"), ("max_bytes", "stdin_file"))
FOLDED = (*(name for row in RARE for name in row), "stdin", *SWITCHES)
FILES = ("env_file", "stdin_file")  # of this machine, so not for a remote person
# A one-line field would keep only the first line of a pasted script.
MANY_LINES = ("command", "environment", "stdin")


class Switch(Widget, can_focus=True):
    value = reactive(False)

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._label = SWITCHES[name]

    def render(self) -> RenderResult:
        return as_content([("[x] " if self.value else "[ ] ", "primary"), (self._label, "foreground")])

    def on_click(self) -> None:
        self.value = not self.value


class Fields(VerticalGroup):
    DEFAULT_CSS = """
    Fields {
        .label { width: 13; color: $foreground; }
        .label.second { width: 13; padding-left: 2; }
        .label.current { color: $primary; text-style: bold; }
        #timeout-row { margin-bottom: 1; }
        #switches { margin-left: 13; }
        Switch { width: auto; height: 1; padding: 0 1; margin-right: 1; }
        Switch:focus { background: $selection; }
    }
    """

    def __init__(self, draft: Draft, under_target: Widget) -> None:
        super().__init__()
        # The folded ones are made when they are first shown, so that the form opens sooner.
        self.by_name = {name: _field(name) for name in Draft._fields if name not in FOLDED}
        self._unmade = draft._asdict()
        self._withheld = FILES if is_remote() else ()
        self._under_target = under_target
        self._labels: dict[str, Static] = {}
        self._fold = Static(id="fold")
        self._rare = VerticalGroup()

    @property
    def draft(self) -> Draft:
        typed = {
            name: field.text if isinstance(field, LinesField) else field.value
            for name, field in self.by_name.items()
        }
        return Draft._make((self._unmade | typed).values())

    @property
    def unfolded(self) -> bool:
        return self._rare.display

    def compose(self) -> ComposeResult:
        yield from self._rows([("target",)])
        yield self._under_target
        yield from self._rows(COMMON)
        yield from (self._fold, self._rare)

    async def on_mount(self) -> None:
        await self.fill(Draft(**self._unmade))

    async def fill(self, draft: Draft) -> None:
        for name, value in draft._asdict().items():
            self.put(name, value)
        await self.unfold(any(getattr(draft, name) for name in FOLDED))

    def put(self, name: str, value: str | bool) -> None:
        if (field := self.by_name.get(name)) is None:
            self._unmade[name] = value
        elif isinstance(field, Switch):
            field.value = bool(value)
        else:
            field.put(str(value))

    async def unfold(self, unfolded: bool) -> None:
        self._rare.display = unfolded
        if unfolded and not self._rare.children:
            made = {name: _field(name) for name in FOLDED if name not in self._withheld}
            values = {name: self._unmade[name] for name in FOLDED}
            self.by_name |= made
            switches = HorizontalGroup(*(made[name] for name in SWITCHES), id="switches")
            rows = [tuple(name for name in row if name in made) for row in (*RARE, ("stdin",))]
            await self._rare.mount(*self._rows(rows), switches)
            for name, value in values.items():
                self.put(name, value)
        labels = SWITCHES | {name: label for name, (label, _) in TEXTS.items()}
        hidden = [labels[name].lower() for name in FOLDED if not unfolded and getattr(self.draft, name)]
        parts = [(f"{'▾' if unfolded else '▸'} More options ", "muted"), (first_key("form.more"), "primary")]
        self._fold.update(as_content([*parts, (f"  {', '.join(hidden)}", "warning")]))

    def offer_parallel(self, offered: bool) -> None:
        self.query_one("#parallel-row").display = offered

    def offer_user(self, offered: bool) -> None:
        """It keeps its place, or the same tabs would lead to other fields on other hosts."""
        field = self.by_name["user"]
        assert isinstance(field, LineField)
        field.placeholder = TEXTS["user"][1] if offered else "not on this host"

    def move(self, direction: int) -> None:
        """Textual goes by place on the screen, which a row that was just shown does not have yet."""
        hidden: tuple[str, ...] = self._withheld if self.unfolded else FOLDED
        if not self.query_one("#parallel-row").display:
            hidden += ("parallel",)
        shown: list[Widget] = [self.by_name[name] for name in Draft._fields if name not in hidden]
        place = shown.index(self.screen.focused) + direction if self.screen.focused in shown else 0
        self.screen.set_focus(shown[place % len(shown)])

    async def blame(self, name: str | None) -> None:
        if name in FOLDED:
            await self.unfold(True)
        for each, field in self.by_name.items():
            field.set_class(each == name, "wrong")
        if name in self.by_name:
            self.screen.set_focus(self.by_name[name])

    def on_descendant_focus(self) -> None:
        for name, label in self._labels.items():
            label.set_class(self.by_name[name] is self.screen.focused, "current")

    def _rows(self, rows: Sequence[tuple[str, ...]]) -> Iterator[Widget]:
        for names in rows:
            self._labels |= {name: Static(TEXTS[name][0], classes="label") for name in names}
            self._labels[names[-1]].set_class(len(names) > 1, "second")
            cells = [cell for name in names for cell in (self._labels[name], self.by_name[name])]
            yield HorizontalGroup(*cells, id=f"{names[0]}-row")


def _field(name: str) -> LineField | LinesField | Switch:
    if name in SWITCHES:
        return Switch(name)
    hint = secrets_hint(TEXTS[name][1]) if name == "secrets" else TEXTS[name][1]
    if name in MANY_LINES:
        return LinesField(hint, name=name)
    return LineField(hint, name=name, selects=name == "target")
