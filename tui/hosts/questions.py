"""What is asked before a host is trusted, removed, or switched to or from read-only."""

from collections.abc import Mapping, Sequence

from runwatch.core.client.signing_in import cause_of
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.runs import Run
from runwatch.tui.actions import bindings
from runwatch.tui.actions.hosts import HOST_KEY
from runwatch.tui.host_colors import host_role
from runwatch.tui.parts import sentence, shorten
from runwatch.tui.screens.confirm import Confirm
from runwatch.tui.widgets.page import Page, Paragraph

MOST_RUNS = 100  # that are fetched
NAMED_RUNS = 5
BLANK = Paragraph("")


class HostQuestion(Confirm):
    def __init__(self, question: str, paragraphs: Sequence[Paragraph], *, danger: bool = False) -> None:
        super().__init__(question, subject="", target="", effect="", danger=danger)
        self._page = Page(paragraphs)


class KeyQuestion(HostQuestion, inherit_bindings=False):
    """It appears when the server answers, so a second Enter meant for the form must not be a yes."""

    BINDINGS = bindings(HOST_KEY)


def ask_to_trust(message: str, key: Mapping[str, str]) -> Confirm:
    fingerprint = key["fingerprint"]
    cause = cause_of(message).replace(f" ({fingerprint})", "")
    paragraphs = [
        Paragraph(printable(sentence(cause))),
        BLANK,
        Paragraph(printable(fingerprint), "bold warning"),
        BLANK,
        Paragraph("Compare this with what `ssh-keygen -l` says on the server.", "muted"),
        Paragraph(printable(f"Trusting it adds a line to {key['known_hosts']}."), "muted"),
    ]
    return KeyQuestion("Trust this host key?", paragraphs)


def ask_to_remove(host: HostInfo, unfinished: Sequence[Run]) -> Confirm:
    paragraphs = [*_naming(host), Paragraph("Its containers and its history are not touched.", "muted")]
    if unfinished:
        count = f"{len(unfinished)}{' or more' if len(unfinished) >= MOST_RUNS else ''}"
        have = "run has not ended, and goes" if count == "1" else "runs have not ended, and go"
        paragraphs += [BLANK, Paragraph(f"{count} {have} on:", "warning")]
        paragraphs += [
            Paragraph(shorten(f"● {printable(run.target)}  {command_text(run.command)}", 56))
            for run in unfinished[:NAMED_RUNS]
        ]
        if len(unfinished) > NAMED_RUNS:
            paragraphs.append(Paragraph("…", "muted"))
    return HostQuestion("Remove this host?", paragraphs, danger=True)


def ask_to_switch(host: HostInfo) -> Confirm:
    if host.read_only:
        effect = Paragraph("Commands and shells will be allowed there again.", "muted")
        return HostQuestion("Make this host writable?", [*_naming(host), effect], danger=True)
    effect = Paragraph("New commands and shells there will be refused, whoever asks. Runs go on.", "muted")
    return HostQuestion("Make this host read-only?", [*_naming(host), effect])


def _naming(host: HostInfo) -> list[Paragraph]:
    name = Paragraph(printable(host.name), f"bold {host_role(host.name, 'accent')}")
    return [name, Paragraph(printable(host.url)), BLANK]
