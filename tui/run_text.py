"""How the dashboard shows a run's status, target and timing."""

from runwatch.core.model.descriptions import run_caveats, run_status
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.units import format_duration
from runwatch.tui import clock
from runwatch.tui.access import rights
from runwatch.tui.styled_text import Part, detail_part, joined, shorten
from runwatch.tui.theming import host_role

BAR_CELLS = 6
QUIET_SECONDS = 30


# The legend that the help shows.
SYMBOLS: list[tuple[Part, str]] = [
    (("?", "warning"), "Waiting for approval"),
    (("○", "muted"), "Queued"),
    (("●", "primary"), "Running"),
    (("◎", "accent"), f"Running, but quiet for {QUIET_SECONDS} seconds or more"),
    (("◌", "warning"), "Running, with its host disconnected"),
    (("◐", "warning"), "Stopping"),
    (("✓", "success"), "Succeeded"),
    (("✗", "error"), "Failed, with this exit status"),
    (("◷", "warning"), "Timed out"),
    (("■", "muted"), "Cancelled"),
    (("⊘", "error"), "Not started, or denied"),
    (("!", "error"), "Lost: how it ended can't be known"),
    (("◆", "accent"), "Pinned"),
    (("≡", "muted"), "One of a batch"),
]


def status(run: Run) -> Part:
    """Return the run's status, or how long it has been quiet if nothing else is amiss."""
    if run.connected and not run.stopping and (quiet := _quiet_for(run)):
        return f"◎ quiet {quiet}", "accent"
    return detail_part(run_status(run))


def _quiet_for(run: Run) -> str | None:
    """Return how long a running command has printed nothing, if that is long enough to mention."""
    since = run.last_output_at or run.started_at
    if run.status is not Status.RUNNING or since is None:
        return None
    if run.reason and Guarantee.RECOVERY in run.missing_guarantees:
        return None  # its output no longer arrives, which is not to say that there is none
    seconds = int((clock.now() - since).total_seconds())
    for unit, name in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")):
        if seconds >= max(unit, QUIET_SECONDS):
            return f"{seconds // unit}{name}"
    return None


def target(name: str) -> list[Part]:
    """Return HOST/NAME in its host's colour. The name must already be printable."""
    host, slash, rest = name.partition("/")
    return [(host + slash, host_role(host)), (rest, host_role(host, "foreground"))]


def what_and_where(run: Run) -> str:
    """Return "COMMAND in TARGET", short enough for a sentence."""
    return f"{shorten(command_text(run.command), 60)} in {printable(run.target)}"


def author(run: Run) -> str:
    """Return who started the run."""
    return printable(rights().signature(run.principal, run.workspace))


def isolated(run: Run) -> bool:
    return Guarantee.ISOLATION not in run.missing_guarantees


def timing(run: Run, *, bar: bool = True) -> list[Part]:
    """Return how long the run took, or how long it has been running against its timeout."""
    if run.status.finished:
        return [] if run.duration_ms is None else [(format_duration(run.duration_ms), "muted")]
    if run.started_at is None:
        return []
    elapsed = max(int((clock.now() - run.started_at).total_seconds() * 1000), 0)
    so_far = (clock.stopwatch(elapsed), "foreground")
    if not run.timeout_ms:
        return [so_far]
    limit = (clock.stopwatch(run.timeout_ms + 999), "muted")
    if not bar:
        return [so_far, ("/", "muted"), limit]
    share = min(elapsed / run.timeout_ms, 1)
    filled = round(share * BAR_CELLS)
    used = (" " + "━" * filled, "warning" if share >= 0.8 else "primary")
    return [so_far, used, ("─" * (BAR_CELLS - filled) + " ", "muted"), limit]


def summary(run: Run) -> list[Part]:
    """Return the run's state or how it ended, and then whatever makes its log or its outcome uncertain."""
    label, role = status(run)
    state = [(label, f"bold {role}")]
    if took := timing(run):
        state += [(" after " if run.status.finished else " ", "muted"), *took]
    exit_status = run.exit_code is not None and run.status is not Status.FAILED
    return joined(
        [
            state,
            [(f"exit {run.exit_code}", "muted")] if exit_status else [],
            [(f"approved by {printable(run.approved_by)}", "muted")] if run.approved_by else [],
            *([(caveat, "warning")] for caveat in run_caveats(run)),
            [(printable(run.reason), "foreground")] if run.reason else [],
        ]
    )
