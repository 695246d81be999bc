"""A container's own output, in the same pane as a run's."""

from contextlib import aclosing

from textual.app import ComposeResult
from textual.screen import ModalScreen

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.requests.targets import SpoolTarget
from runwatch.core.model.runs import Run, Status
from runwatch.tui import clock
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.widgets.bars import KeyBar


class TargetOutputScreen(ModalScreen[None]):
    def __init__(self, client: AsyncClient, target: str) -> None:
        super().__init__()
        self._client = client
        self._target = target
        self._pane = OutputPane(client)

    def compose(self) -> ComposeResult:
        yield self._pane
        yield KeyBar()

    def on_mount(self) -> None:
        self.run_worker(self._watch())

    def on_output_view_left(self) -> None:
        self.dismiss()

    async def _watch(self) -> None:
        try:
            async with aclosing(self._client.stream(SpoolTarget(self._target))) as spools:
                async for spool in spools:
                    self._pane.show(
                        Run(
                            id=spool.log,
                            target=self._target,
                            command=(self._target,),
                            status=Status.RUNNING,
                            principal="",
                            created_at=clock.now(),
                            last_seq=spool.last_seq,
                        )
                    )
        except RunwatchError as error:
            self._pane.view.set_failure("The output can't be read", error)
