"""What the launch form shows under its target: the targets that match, or facts about the chosen one."""

import asyncio
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import partial

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.batches import MatchTargets
from runwatch.core.model.descriptions import NOT_ISOLATED
from runwatch.core.model.display import counted, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import SERVER, Target, TargetState
from runwatch.tui import fuzzy, run_text
from runwatch.tui.access import rights
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.small_lists import Choice, ChoiceList
from runwatch.tui.styled_text import Part, as_content, joined, shorten, spread, width_of

TYPING_SECONDS = 0.15  # a glob is looked up only once typing has paused for this long
MOST_ROWS = 5
MOST_NAMED = 12


def is_batch(text: str) -> bool:
    """Say whether a typed target is a glob or a list."""
    return any(character in text for character in "*?[,")


class Matches(ChoiceList):
    def row_parts(self, key: int, width: int) -> list[Part]:
        name, aside = self.choices[key]
        left = run_text.target(shorten(name, width))
        return spread(left, aside if width_of(left) + width_of(aside) < width else [], width)


class TargetChoice(VerticalGroup):
    """The matches of the target that is being typed, or else a line about the chosen targets."""

    DEFAULT_CSS = """
    TargetChoice { margin-left: 13; }
    TargetChoice Static { height: 1; padding-left: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    """

    def __init__(self, client: AsyncSupervisorClient, feed: TargetFeed) -> None:
        super().__init__()
        self.matches = Matches()
        self._client = client
        self._feed = feed
        self._names: list[str] = []
        self._facts = Static()
        self._shown: tuple[str, bool] | None = None

    @property
    def completed(self) -> str | None:
        """The field's text, with the match under the cursor in place of what is being typed."""
        if self._shown is None or self.matches.selected is None:
            return None
        before, comma, _ = self._shown[0].rpartition(",")
        return before + comma + self._names[self.matches.selected]

    def compose(self) -> ComposeResult:
        yield from (self.matches, self._facts)

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._relisted)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._relisted)

    def show(self, text: str, typing: bool) -> None:
        """Update for the target field's `text`. Matches are listed only while the user is `typing` there."""
        if (text, typing) == self._shown:
            return
        self._shown = text, typing
        last = text.rpartition(",")[2].strip()
        completes = typing and (last or not text) and not is_batch(last) and not self._is_server(last)
        known = self._known() if completes else {}
        self._names = [last] if last in known else fuzzy.fuzzy_rank(last, known)
        self.matches.choices = [Choice(printable(name), known[name]) for name in self._names]
        self.matches.offer(range(len(self._names)))
        self.matches.styles.height = min(len(self._names), MOST_ROWS)
        self.matches.display, self._facts.display = bool(self._names), not self._names
        self.workers.cancel_group(self, "matching")
        if target := self._feed.targets.get(text.strip()):
            self._show_facts(self._about(target))
        elif self._is_server(text.strip()):
            self._show_facts([("the SSH server itself", "warning")])
        elif is_batch(text) and not self._names:
            self._show_facts([("matching…", "muted")])
            self.run_worker(partial(self._match, text), group="matching")  # type: ignore[arg-type]
        else:
            self._show_facts([("no listed target matches", "muted")] if typing and text else [])

    def _is_server(self, text: str) -> bool:
        host, _, name = text.partition("/")
        listing = self._feed.listings.get(host)
        return (
            name == SERVER and listing is not None and listing.host.kind == "ssh" and not rights().workspace
        )

    def _relisted(self) -> None:
        """Update after the targets have changed, keeping the cursor on the same match."""
        if self._shown:
            chosen = self.completed
            (text, typing), self._shown = self._shown, None
            self.show(text, typing)
            if chosen and (name := chosen.rpartition(",")[2]) in self._names:
                self.matches.select(self._names.index(name))

    def _known(self) -> dict[str, list[Part]]:
        """Return each target and Compose project, running ones first, with the note to show beside it."""
        targets = sorted(self._feed.targets.values(), key=lambda each: each.state is not TargetState.RUNNING)
        projects = {f"{each.host}/{each.project}": [("project", "muted")] for each in targets if each.project}
        return {target.target: self._about(target, brief=True) for target in targets} | {
            name: aside for name, aside in projects.items() if name not in self._feed.targets
        }

    def _about(self, target: Target, *, brief: bool = False) -> list[Part]:
        """Return a target's warnings, then its image and, unless `brief`, its status."""
        warnings = {
            NOT_ISOLATED: not target.isolated,
            "read-only": self._feed.listings[target.host].host.read_only,
            target.state.value: target.state is not TargetState.RUNNING,
        }
        facts = (target.image,) if brief else (target.image, target.status)
        return joined(
            [
                *([(warning, "warning")] for warning, applies in warnings.items() if applies),
                *([(shorten(printable(fact), 30), "muted")] for fact in facts if fact),
            ]
        )

    async def _match(self, pattern: str) -> None:
        """Ask the supervisor which targets a glob or a list stands for, and name them."""
        await asyncio.sleep(TYPING_SECONDS)
        # For a workspace's users "not found" is a refusal, and half-typed names would fill the audit trail.
        if rights().workspace and (unknown := _unmatched(pattern, self._feed.targets.values())):
            self._show_facts([(f"no listed target matches {printable(unknown)}", "warning")])
            return
        try:
            targets = await self._client.call(MatchTargets(pattern))
        except RunwatchError as error:
            self._show_facts([(printable(error.message), "warning")])
            return
        names = joined((run_text.target(printable(each.target)) for each in targets[:MOST_NAMED]), (" ", ""))
        self._show_facts([(f"{counted(len(targets), 'target')}: ", "bold foreground"), *names])

    def _show_facts(self, parts: list[Part]) -> None:
        self._facts.update(as_content(parts))


def _unmatched(pattern: str, targets: Collection[Target]) -> str | None:
    """Return the first name or glob of a pattern that stands for none of these targets."""

    def matches(part: str, target: Target) -> bool:
        if is_batch(part):
            eligible = target.state is TargetState.RUNNING and not target.sandbox
            return eligible and fnmatchcase(target.target if "/" in part else target.name, part)
        names = (target.name, target.project, target.sandbox)
        return part.removeprefix(f"{target.host}/") in names

    parts = filter(None, map(str.strip, pattern.split(",")))
    return next((part for part in parts if not any(matches(part, each) for each in targets)), None)
