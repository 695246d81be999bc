"""The form that adds a host, or edits how one is reached."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.core.model.errors import Conflict, InvalidInput, RunwatchError
from runwatch.core.model.hosts import Endpoint, HostInfo
from runwatch.tui.actions import HOST_FORM
from runwatch.tui.form_input import absolute_path, field_errors
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import as_content
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField

# The kind of URL for which each of the path fields is shown.
PATH_SCHEMES = {"ssh_config": "ssh://", "identity": "ssh://", "tls_dir": "tcp://", "kubeconfig": "k8s://"}


class HostDraft(NamedTuple):
    """The text of the form's fields."""

    name: str = ""
    url: str = ""
    ssh_config: str = ""
    identity: str = ""
    tls_dir: str = ""
    kubeconfig: str = ""

    @classmethod
    def from_host(cls, host: HostInfo) -> "HostDraft":
        endpoint = host.endpoint or Endpoint(url=host.url)
        return cls(host.name, *(getattr(endpoint, field) or "" for field in cls._fields[1:]))

    def uses(self, field: str) -> bool:
        """Return whether a field applies to the kind of URL that is typed."""
        return self.url.startswith(PATH_SCHEMES.get(field, ""))

    def endpoint(self, previous: Endpoint | None = None) -> Endpoint:
        """Check the draft and return its endpoint. An error's `field` names the field to correct.

        While the URL is the same, whatever the form does not show is kept from `previous`.
        """
        if not self.name:
            raise InvalidInput("the host has no name; give it one, such as prod", field="name")
        if not self.url:
            raise InvalidInput("the host has no URL; give it one, such as ssh://deploy@prod", field="url")
        url = self.url
        if url.startswith("unix://") and (socket := url.removeprefix("unix://")):
            url = f"unix://{_absolute(socket, 'url')}"
        paths = {field: self._checked_path(field) for field in PATH_SCHEMES}
        return replace(previous if previous and previous.url == url else Endpoint(url=url), **paths)

    def _checked_path(self, field: str) -> str | None:
        """Return a field's path made absolute, or None if the field is empty or does not apply."""
        if not (text := getattr(self, field)) or not self.uses(field):
            return None
        if field == "kubeconfig" and os.pathsep in text:  # a list, as in KUBECONFIG
            return os.pathsep.join(str(_absolute(name, field)) for name in text.split(os.pathsep) if name)
        path = _absolute(text, field)
        try:
            path.stat()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InvalidInput(f"can't find {text} ({cause}); check the path", field=field) from None
        return str(path)


def _absolute(path: str, field: str) -> Path:
    with field_errors(field):
        return absolute_path(path)


LABELS = HostDraft("Name", "URL", "SSH config", "Identity", "TLS folder", "Kubeconfig")
HINTS = HostDraft(
    name="the HOST of HOST/NAME, such as prod",
    url="ssh://USER@HOST, k8s://CONTEXT/NAMESPACE, tcp:// or unix://",
    ssh_config="~/.ssh/config",
    identity="your agent and your usual keys",
    tls_dir="holds ca.pem, cert.pem and key.pem",
    kubeconfig="KUBECONFIG, or ~/.kube/config",
)


class HostForm(Dialog[HostDraft | None]):
    """Passes the draft to `save`, and shows any error. Closes with None once saved, else with the draft."""

    BINDINGS = bindings(HOST_FORM)
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    HostForm {
        .dialog { margin-top: 3; }
        HorizontalGroup { margin-bottom: 1; }
        .label { width: 13; color: $muted; }
        .label.current { color: $primary; text-style: bold; }
    }
    """

    def __init__(
        self, draft: HostDraft, save: Callable[[HostDraft], Awaitable[None]], *, editing: bool = False
    ) -> None:
        super().__init__()
        self._save = save
        self._saving = False
        self._heading = f"Edit {printable(draft.name)}" if editing else "Add a host"
        self._fields = {
            name: LineField(getattr(HINTS, name), text=text, name=name)
            for name, text in draft._asdict().items()
        }
        self._rows = {
            name: HorizontalGroup(Static(getattr(LABELS, name), classes="label"), field)
            for name, field in self._fields.items()
        }
        self._rows["name"].display = not editing
        self._status = Static()
        self.styles.align_vertical = "top"  # so that its fields hold still as it grows

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = as_content([(self._heading, "")])
            yield from self._rows.values()
            yield self._status
            yield KeyBar()

    def on_mount(self) -> None:
        self.on_input_changed()
        self.set_focus(self._fields["name" if self._rows["name"].display else "url"])

    @property
    def draft(self) -> HostDraft:
        return HostDraft(*(field.value.strip() for field in self._fields.values()))

    def on_descendant_focus(self) -> None:
        for name, row in self._rows.items():
            row.query_one(".label").set_class(self._fields[name] is self.focused, "current")

    def on_input_changed(self) -> None:
        for name in HostDraft._fields[2:]:
            self._rows[name].display = self.draft.uses(name)

    async def action_move(self, direction: int) -> None:
        await drain_queues(*self._fields.values())
        self.on_input_changed()
        fields = [field for name, field in self._fields.items() if self._rows[name].display]
        index = next((index for index, field in enumerate(fields) if field is self.focused), 0)
        self.set_focus(fields[(index + direction) % len(fields)])

    async def action_close(self) -> None:
        await drain_queues(*self._fields.values())
        self.dismiss(self.draft)

    async def action_submit(self) -> None:
        await drain_queues(*self._fields.values())
        if not self._saving:
            self._saving = True
            self.run_worker(self._submit())

    async def _submit(self) -> None:
        for field in self._fields.values():
            field.remove_class("wrong")
        self._status.update(as_content([("Connecting…", "muted")]))
        try:
            await self._save(self.draft)
        except RunwatchError as error:
            self._saving = False
            self._status.update(as_content([("✗ " + printable(error.message), "error")]))
            name = error.details.get("field", "name" if isinstance(error, Conflict) else "")
            if name in self._fields and self._rows[name].display:
                self.set_focus(self._fields[name].add_class("wrong"))
        else:
            self.dismiss(None)
