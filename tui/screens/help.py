"""The two dialogs that explain the dashboard: the help, and who the user is and what they may do."""

import shlex
from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.containers import VerticalGroup

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.access import Approval, Identity, Permission, Workspace
from runwatch.core.model.descriptions import resource_limits, rough_duration
from runwatch.core.model.display import printable
from runwatch.core.model.units import format_duration
from runwatch.tui.access import rights
from runwatch.tui.actions import ACTIONS, HELP, IDENTITY, Scope
from runwatch.tui.keymap import bindings, key_labels
from runwatch.tui.run_text import SYMBOLS
from runwatch.tui.sandboxes import countdown
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import fit
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.details import Page, Paragraph

KEYS_WIDTH = 13
PERMISSION_LABELS = {
    Permission.READ: "read runs and output",
    Permission.RUN: "run commands",
    Permission.SANDBOXES: "create sandboxes",
    Permission.SHELL: "open shells",
    Permission.COPY: "browse files",
    Permission.PREVIEW: "expose ports",
    Permission.OVERSEE: "stop what others started",
    Permission.APPROVE: "approve runs",
    Permission.AUDIT: "read the audit trail",
    Permission.MANAGE: "manage hosts, workspaces and credentials",
}


class Help(Dialog[None]):
    """Lists the keys that the user may use, and what the symbols mean."""

    BINDINGS = bindings(HELP)

    def __init__(self, current: Sequence[Scope]) -> None:
        """`current` has the scopes that apply now, which come first."""
        super().__init__()
        others = dict.fromkeys(action.scope for action in ACTIONS if action.scope not in current)
        paragraphs = [
            *(paragraph for scope in current for paragraph in _scope_paragraphs(scope)),
            Paragraph("Symbols", "bold accent"),
            *(Paragraph(meaning, label=symbol) for symbol, meaning in SYMBOLS),
            Paragraph(""),
            *(paragraph for scope in others for paragraph in _scope_paragraphs(scope)),
        ]
        self._page = Page(paragraphs[:-1], label_width=KEYS_WIDTH)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Help"
            yield self._page
            yield KeyBar()


def _scope_paragraphs(scope: Scope) -> Iterator[Paragraph]:
    if not (actions := [each for each in ACTIONS if each.scope is scope and rights().allows(each.id)]):
        return
    yield Paragraph(scope.title, "bold accent")
    for action in actions:
        keys = fit(" ".join(key_labels(action)), KEYS_WIDTH - 1)
        yield Paragraph(action.summary, label=(keys, "bold primary"))
    yield Paragraph("")


class WhoAmI(Dialog[None]):
    """Shows the user's name and role, and their workspace with its limits."""

    BINDINGS = bindings(IDENTITY)

    def __init__(self, identity: Identity) -> None:
        super().__init__()
        self._page = Page(_identity_paragraphs(identity), label_width=12)

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Who I am"
            yield from (self._page, KeyBar())


def _identity_paragraphs(identity: Identity) -> list[Paragraph]:
    return [
        Paragraph(printable(line), "bold foreground" if label == "Name" else "foreground", (lead, "muted"))
        for label, lines in _identity_lines(identity)
        for lead, line in zip([label, *[""] * len(lines)], lines, strict=False)
    ]


def _identity_lines(identity: Identity) -> Iterator[tuple[str, list[str]]]:
    """Yield each label of the dialog with its lines of text."""
    workspace = identity.workspace
    yield "Name", [identity.principal]
    yield "Role", [identity.role.value]
    yield "Workspace", [workspace.name if workspace else "none; you see every workspace"]
    held = [each for each in PERMISSION_LABELS if identity.may(each)]
    yield "May", [", ".join(PERMISSION_LABELS[each] for each in held)]
    if workspace:
        yield "Signed in", ["with an SSH key" if is_remote() else "with a token"]
        yield "Expires", [_expiry(identity)]
        yield from _workspace_lines(workspace)
        yield "Secrets", [", ".join(identity.secret_names) or "none are granted"]


def _workspace_lines(workspace: Workspace) -> Iterator[tuple[str, list[str]]]:
    yield "Targets", [", ".join(workspace.targets) or "none"]
    if workspace.approval is Approval.ALWAYS:
        exempt = [f"  {shlex.join(command)}" for command in workspace.allow]
        yield "Approval", ["every run needs it" + (", but for these commands:" if exempt else ""), *exempt]
    else:
        yield "Approval", ["not needed"]
    if workspace.sandbox_host is None:
        yield "Sandboxes", ["none"]
        return
    most = f"up to {workspace.max_sandboxes:,} on {workspace.sandbox_host}"
    yield "Sandboxes", [f"{most}, and {workspace.max_snapshots:,} snapshots"]
    yield "Images", [", ".join(workspace.images) or "none"]
    limits = resource_limits(workspace.cpus, workspace.memory_bytes)
    limits += [f"{format_duration(workspace.max_ttl_ms)} of life"] if workspace.max_ttl_ms else []
    yield "Limits", [", ".join(limits) or "none of its own"]
    yield "Network", [workspace.network_mode.value]


def _expiry(identity: Identity) -> str:
    if (time := identity.expires_at) is None:
        return "never"
    return f"in {rough_duration(countdown.ms_until(time))}, on {time.astimezone():%a %Y-%m-%d %H:%M %Z}"
