"""The line in which a filter of runs is typed."""

from runwatch.tui.actions import RUN_FILTER
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues
from runwatch.tui.runs.query import HINT
from runwatch.tui.widgets.fields import LineField


class FilterField(LineField):
    BINDINGS = bindings(RUN_FILTER)

    def __init__(self) -> None:
        super().__init__(HINT)

    async def action_finish(self, keep: bool) -> None:
        await drain_queues(self)
        if not keep:
            self.value = ""
        self.screen.set_focus(self.siblings[0])
