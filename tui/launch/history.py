"""The commands that were run before, for the launch form."""

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.runs import ListRuns, Run, RunSpec
from runwatch.tui.access import rights
from runwatch.tui.launch.draft import Draft

DEPTH = 2000  # runs, which is more than the largest batch


class History:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._runs: list[Run] | None = None
        self._trail: list[tuple[str, bool]] = []  # what was typed, then the commands that hold it
        self._place = 0

    async def runs(self) -> list[Run]:
        """My latest run of each command. Others' commands are not one key from running."""
        if self._runs is None:
            latest: dict[tuple[str, ...], Run] = {}
            for run in await self._client.call(ListRuns(principal=rights().principal, limit=DEPTH)):
                latest.setdefault(run.command, run)
            self._runs = list(latest.values())
        return self._runs

    async def step(self, draft: Draft, back: int) -> tuple[str, bool]:
        """The command, and whether it takes no shell, that many further back than the draft's."""
        current = draft.command, draft.argv
        if not self._trail or self._trail[self._place] != current:
            drafts = [Draft.of(RunSpec(target="", command=run.command)) for run in await self.runs()]
            found = [(each.command, each.argv) for each in drafts if draft.command in each.command]
            self._trail, self._place = [current, *(each for each in found if each != current)], 0
        self._place = min(max(self._place + back, 0), len(self._trail) - 1)
        return self._trail[self._place]
