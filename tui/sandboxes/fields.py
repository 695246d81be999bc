"""The sandbox form's fields, of which it shows those that the chosen host can honour."""

from collections.abc import Mapping, Sequence

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widgets import Static

from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.sandboxes import Snapshot
from runwatch.core.model.settings import Settings
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.sandboxes import options
from runwatch.tui.sandboxes.draft import SandboxDraft
from runwatch.tui.widgets.fields import Chooser, LineField
from runwatch.tui.widgets.lines_field import LinesField

LABELS = SandboxDraft(
    name="Name",
    host="Host",
    snapshot="From",
    image="Image",
    ttl_ms="Lifetime",
    flavor="Flavor",
    cpus="CPUs",
    memory_bytes="Memory",
    network="Network",
    volumes="Volumes",
    env="Environment",
    secret_names="Secrets",
)
MANY_LINES = ("volumes", "env")  # a one-line field would keep only the first line of a paste


class SandboxFields(VerticalGroup):
    DEFAULT_CSS = """
    SandboxFields {
        .label { width: 13; color: $foreground; }
        .label.current { color: $primary; text-style: bold; }
    }
    """

    def __init__(self, settings: Settings, snapshots: Sequence[Snapshot]) -> None:
        super().__init__()
        self.hosts: Mapping[str, HostInfo] = {}
        self.shown: list[str] = []
        self._settings = settings
        self._snapshots = snapshots
        hints = options.hints(settings)
        self._choosers = {name: Chooser(name) for name in SandboxDraft._fields if name not in hints}
        self.by_name = {name: self._choosers.get(name) or _text(name, hints[name]) for name in LABELS._fields}
        self._labels = {name: Static(label, classes="label") for name, label in LABELS._asdict().items()}
        self._rows = {name: HorizontalGroup(self._labels[name], self.by_name[name]) for name in self.by_name}

    @property
    def draft(self) -> SandboxDraft:
        texts = (each.text if isinstance(each, LinesField) else each.value for each in self.by_name.values())
        return SandboxDraft._make(text.strip() for text in texts)

    def compose(self) -> ComposeResult:
        yield from self._rows.values()

    def fill(self, draft: SandboxDraft) -> None:
        for field, text in zip(self.by_name.values(), draft, strict=True):
            if isinstance(field, Chooser):
                field.value = text
            else:
                field.put(text)
        self.adapt()

    def adapt(self) -> None:
        choosers, settings = self._choosers, self._settings
        usual = availability.default_sandbox_host(self.hosts, settings.sandboxes.host)
        choosers["host"].offer(options.hosts(self.hosts.values(), usual), usual)
        host = self.hosts.get(choosers["host"].value)
        snapshot = next((one for one in self._snapshots if one.id == choosers["snapshot"].value), None)
        choices = {
            "snapshot": options.sources(host, self._snapshots) if host else [],
            "flavor": options.flavors(settings),
            "network": options.networks(snapshot, choosers["network"].value),
        }
        if workspace := rights().workspace:
            choosers["image"].offer(options.images(workspace))
        for name, offered in choices.items():
            choosers[name].offer(offered)
        applying = self.draft.applying(host.capabilities if host else ())
        self.shown = [name for name in applying if name not in choices or len(choices[name]) > 1]
        for name, row in self._rows.items():
            row.display = name in self.shown

    def move(self, direction: int) -> None:
        """Textual goes by place on the screen, which a row that was just shown does not have yet."""
        shown = [self.by_name[name] for name in self.shown]
        place = next(
            (place + direction for place, field in enumerate(shown) if field is self.screen.focused), 0
        )
        self.screen.set_focus(shown[place % len(shown)])

    def blame(self, name: str | None) -> None:
        for each, field in self.by_name.items():
            field.set_class(each == name, "wrong")
        if name and name in self.shown:
            self.screen.set_focus(self.by_name[name])

    def on_chooser_changed(self) -> None:
        self.adapt()

    def on_descendant_focus(self) -> None:
        for name, label in self._labels.items():
            label.set_class(self.by_name[name] is self.screen.focused, "current")


def _text(name: str, hint: str) -> LineField | LinesField:
    return (LinesField if name in MANY_LINES else LineField)(hint, name=name)
