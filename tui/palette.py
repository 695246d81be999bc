"""Offers the table's actions in Textual's command palette."""

from collections.abc import Iterator
from functools import partial

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.types import IgnoreReturnCallbackType

from runwatch.tui.actions import available, key_label

SUMMARY_WIDTH = 44


class ActionProvider(Provider):
    async def discover(self) -> Hits:
        for summary, key, run in self._offers():
            yield DiscoveryHit(_beside(Content(summary), key), run, summary)

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for summary, key, run in self._offers():
            if score := matcher.match(summary):
                yield Hit(score, _beside(matcher.highlight(summary), key), run, summary)

    def _offers(self) -> Iterator[tuple[str, str, IgnoreReturnCallbackType]]:
        for action, active in available(self.screen):
            if action.palette:
                run = partial(self.app.run_action, action.handler, active.node)
                yield action.summary, key_label(active.binding.key), run


def _beside(summary: Content, key: str) -> Content:
    return Content.assemble(summary, " " * (SUMMARY_WIDTH - summary.cell_length), (key, "bold $primary"))
