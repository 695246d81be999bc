"""The line in which a filter of runs is typed."""

from runwatch.tui.actions import bindings
from runwatch.tui.actions.runs import FILTER
from runwatch.tui.runs.query import HINT
from runwatch.tui.tabs.delivery import catch_up
from runwatch.tui.widgets.fields import LineField


class FilterField(LineField):
    BINDINGS = bindings(FILTER)

    def __init__(self) -> None:
        super().__init__(HINT)

    async def action_finish(self, keep: bool) -> None:
        await catch_up(self)
        if not keep:
            self.value = ""
        self.screen.set_focus(self.siblings[0])
