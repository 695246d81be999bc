"""The form that creates a sandbox, which shows only the options that the chosen host supports."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widgets import Static

from runwatch.core.model.access import Workspace
from runwatch.core.model.descriptions import NOT_ISOLATED, host_state, resource_limits
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import Capability, HostInfo, HostState
from runwatch.core.model.options import SWITCH
from runwatch.core.model.sandboxes import CreateSandbox, Network, Snapshot
from runwatch.core.model.settings import Flavor, Settings
from runwatch.core.model.units import format_duration, format_size
from runwatch.tui import availability, clock
from runwatch.tui.access import rights
from runwatch.tui.actions import SANDBOX_FORM
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.form_fields import FormFields, field_for
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.option_text import option_hint, secrets_hint
from runwatch.tui.sandboxes.draft import OPTIONS, SandboxDraft
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import Part, as_content, detail_part
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import Chooser, Option

_NETWORK_NOTES = {
    Network.OPEN: "whatever its host reaches",
    Network.PUBLIC: "no private address",
    Network.NONE: "its ports can still be exposed",
}


class SandboxForm(Dialog[SandboxDraft | None]):
    """The dialog that creates a sandbox. It closes with its draft, or with None once that was sent.

    `send` starts the creation, and whoever follows it then calls `show_error` or `finish`.
    """

    BINDINGS = bindings(SANDBOX_FORM)
    AUTO_FOCUS = ""
    DEFAULT_CSS = "SandboxForm #outcome { margin-top: 1; min-height: 1; }"

    def __init__(
        self,
        fields: "SandboxFields",
        targets: TargetFeed,
        draft: SandboxDraft,
        send: Callable[["SandboxForm", CreateSandbox], None],
    ) -> None:
        super().__init__()
        self.draft = draft  # as it was opened, or last sent
        self._fields = fields
        self._targets = targets
        self._send = send
        self._idle = asyncio.Event()
        self._idle.set()
        self._outcome = Static(id="outcome")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Create a sandbox"
            yield from (self._fields, self._outcome, KeyBar())

    def on_mount(self) -> None:
        self._targets.subscribers.append(self._offer_hosts)
        self._offer_hosts()
        self._fields.fill(self.draft)
        self._fields.move(0)

    def on_unmount(self) -> None:
        self._targets.subscribers.remove(self._offer_hosts)

    def show_error(self, error: RunwatchError) -> None:
        """Show why the creation failed, and let the user correct the form."""
        self._show_status(f"✗ {error.message}", "error")
        self._fields.show_wrong(error.details.get("field"))
        self._idle.set()

    def finish(self) -> None:
        """Close the form, since the creation has succeeded or is well under way."""
        self.dismiss(None)
        self._idle.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if not self._idle.is_set():
            return action == "close"
        return action != "turn" or isinstance(self.focused, Chooser)

    def action_turn(self, steps: int) -> None:
        if isinstance(self.focused, Chooser):
            self.focused.turn(steps)
            self._fields.adapt()

    async def action_move(self, direction: int) -> None:
        await self._await_typed_keys()
        self._fields.move(direction)

    async def action_clear(self) -> None:
        await self._await_typed_keys()
        self._fields.fill(SandboxDraft(host=self._fields.draft["host"]))
        self._fields.show_wrong(None)
        self._show_status("", "")
        self.set_focus(self._fields.by_name["name"])

    async def action_close(self) -> None:
        await self._await_typed_keys()
        self.dismiss(self._fields.draft if self._idle.is_set() else None)

    async def action_submit(self) -> None:
        await self._await_typed_keys()
        self.draft = self._fields.draft
        self._fields.show_wrong(None)
        try:
            request = self.draft.only(self._fields.shown).request()
        except RunwatchError as error:
            self.show_error(error)
            return
        self._idle.clear()
        self._show_status("Creating… It goes on if you close this.", "muted")
        self._send(self, request)
        await hold_keys(self._idle.wait())

    def _offer_hosts(self) -> None:
        # A break in the feed must not move the form to another host.
        if self._targets.listings:
            self._fields.hosts = availability.sandbox_hosts(self._targets.listings)
            self._fields.adapt()

    def _show_status(self, text: str, role: str) -> None:
        self._outcome.update(as_content([(printable(text), role)]))
        self.call_later(self.refresh_bindings)

    async def _await_typed_keys(self) -> None:
        await drain_queues(*self._fields.by_name.values())


class SandboxFields(FormFields):
    """A field for each option of a sandbox. Only those that the chosen host supports are shown."""

    def __init__(self, settings: Settings, snapshots: Sequence[Snapshot]) -> None:
        super().__init__()
        self.hosts: Mapping[str, HostInfo] = {}
        self.shown: list[str] = []
        self._settings = settings
        self._snapshots = snapshots
        chosen = ["host", "snapshot", "flavor", "network", *["image"] * bool(rights().workspace)]
        self._choosers = {name: Chooser(name) for name in chosen}
        self._rows: dict[str, HorizontalGroup] = {}
        hints = _hints(settings)
        for name, option in OPTIONS.items():
            field = self._choosers.get(name) or field_for(option, hints.get(name) or option_hint(option))
            label = self.label_for(name, "" if option.kind is SWITCH else option.label)
            self.by_name[name], self._rows[name] = field, HorizontalGroup(label, field)

    @property
    def draft(self) -> SandboxDraft:
        return SandboxDraft(**self.values)

    def compose(self) -> ComposeResult:
        yield from self._rows.values()

    def fill(self, draft: SandboxDraft) -> None:
        for name in self.by_name:
            self.put(name, draft[name])
        self.adapt()

    def adapt(self) -> None:
        """Update the choices, and which fields are shown, for the host and snapshot that are chosen."""
        choosers, settings = self._choosers, self._settings
        default_host = availability.default_sandbox_host(self.hosts, settings.sandboxes.host)
        choosers["host"].offer(_host_choices(self.hosts.values(), default_host), default_host)
        host = self.hosts.get(choosers["host"].value)
        snapshot = next((one for one in self._snapshots if one.id == choosers["snapshot"].value), None)
        choices = {
            "snapshot": _source_choices(host, self._snapshots) if host else [],
            "flavor": _flavor_choices(settings),
            "network": _network_choices(snapshot, choosers["network"].value),
        }
        if workspace := rights().workspace:
            choosers["image"].offer(_image_choices(workspace))
        for name, offered in choices.items():
            choosers[name].offer(offered)
        applicable = self.draft.applicable(host.capabilities if host else ())
        self.shown = [name for name in applicable if name not in choices or len(choices[name]) > 1]
        for name, row in self._rows.items():
            row.display = name in self.shown

    def move(self, direction: int) -> None:
        self.focus_among(self.shown, direction)

    def show_wrong(self, name: str | None) -> None:
        """Mark the field that an error is about, and focus it. With None, clear the mark."""
        self.mark_wrong(name)
        if name and name in self.shown:
            self.screen.set_focus(self.by_name[name])

    def on_chooser_changed(self) -> None:
        self.adapt()


def _hints(settings: Settings) -> dict[str, str]:
    """Return the hints that depend on the settings or the workspace. Each begins with the default."""
    usual = settings.sandboxes
    flavor = settings.flavors.get(usual.flavor or "", Flavor())
    hints = {
        "name": "one is made up; or letters, digits and hyphens",
        "image": printable(usual.image),
        "ttl_ms": f"{format_duration(usual.ttl)}; or 30m, 2h, up to {format_duration(usual.max_ttl)}",
        "cpus": f"{flavor.cpus:g}" if flavor.cpus else "no limit; or 2, 0.5",
        "memory_bytes": format_size(flavor.memory) if flavor.memory else "no limit; or 512MiB, 4GiB",
        "volumes": "none; or NAME:/data /srv/models:/models:ro",
        "env": "none; or NAME=VALUE OTHER='two words'",
        "secret_names": secrets_hint("none; or names of your own variables"),
    }
    if (workspace := rights().workspace) is None:
        return hints
    hints["volumes"] = "none; or NAME:/data OTHER:/models:ro"
    if workspace.cpus:
        hints["cpus"] = f"{workspace.cpus:g}; or fewer"
    if workspace.memory_bytes:
        hints["memory_bytes"] = f"{format_size(workspace.memory_bytes)}; or less"
    return hints


def _image_choices(workspace: Workspace) -> list[Option]:
    """Return a workspace's images. The first is the default."""
    return [Option(image if place else "", image) for place, image in enumerate(workspace.images)]


def _host_choices(found: Collection[HostInfo], usual: str) -> list[Option]:
    """Return the hosts. Where there is no default, the user has to choose one."""
    unchosen = [Option("", "choose one", ("there is no engine here, and no bubblewrap", "warning"))]
    offered = [Option(host.name, host.name, _host_note(host)) for host in found]
    return unchosen + offered if offered and not usual else offered


def _network_choices(snapshot: Snapshot | None, chosen: str) -> list[Option]:
    """Return the networks that the user may have, with the default first.

    One that was `chosen` keeps its value, even if a snapshot has since made it the default.
    """
    workspace = rights().workspace
    widest = workspace.network_mode if workspace else Network.OPEN
    usual = widest.narrowed_to(snapshot.network_mode) if snapshot else widest
    others = [one for one in _NETWORK_NOTES if one is not usual and one.narrowed_to(widest) is one]
    return [
        Option("" if one is usual and one != chosen else one, one, (_NETWORK_NOTES[one], "muted"))
        for one in (usual, *others)
    ]


def _source_choices(host: HostInfo, snapshots: Iterable[Snapshot]) -> list[Option]:
    """Return what a sandbox can start from: nothing special, or one of its host's snapshots."""
    fresh = "an image" if Capability.IMAGES in host.capabilities else "an empty folder"
    return [Option("", fresh)] + [
        Option(each.id, each.id, (f"{each.sandbox} at {clock.brief(each.created_at)}", "muted"))
        for each in snapshots
        if each.host == host.name
    ]


def _flavor_choices(settings: Settings) -> list[Option]:
    """Return the flavors that the user may have, after the choice of typing the limits."""
    return [Option("", "custom", ("as below", "muted"))] + [
        Option(name, name, (", ".join(resource_limits(flavor.cpus, flavor.memory)), "muted"))
        for name, flavor in settings.flavors.items()
        if _fits(flavor, rights().workspace)
    ]


def _fits(flavor: Flavor, workspace: Workspace | None) -> bool:
    """Say whether a flavor is within a workspace's limits."""
    pairs = ((flavor.cpus, workspace.cpus), (flavor.memory, workspace.memory_bytes)) if workspace else ()
    return all(not most or (asked or 0) <= most for asked, most in pairs)


def _host_note(host: HostInfo) -> Part:
    """Return the note beside a host: what is wrong with it, or else its kind."""
    if host.state is not HostState.UP:
        return detail_part(host_state(host))
    if Capability.ISOLATION not in host.capabilities:
        return f"{NOT_ISOLATED}: it sees your files", "warning"
    return "" if host.kind == host.name else host.kind, "muted"
