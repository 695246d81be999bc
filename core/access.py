"""Who is asking, and the audit entries made in their name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.errors import RunwatchError, StorageFailed
from runwatch.core.model.hosts import Ambient
from runwatch.core.model.runs import Run
from runwatch.core.store import audit
from runwatch.core.store.audit import Act
from runwatch.core.store.database import Database

OWNER = "owner"


class Caller(Struct, frozen=True, kw_only=True):
    principal: str = OWNER
    workspace: str | None = None
    via: str
    ambient: Ambient = Ambient()

    def act(
        self,
        action: str,
        outcome: str = "done",
        *,
        target: str | None = None,
        command: tuple[str, ...] | None = None,
        run_id: str | None = None,
        detail: str | None = None,
    ) -> Act:
        return Act(
            principal=self.principal,
            workspace=self.workspace,
            via=self.via,
            action=action,
            outcome=outcome,
            target=target,
            command=command,
            run_id=run_id,
            detail=detail,
        )

    def act_on(self, run: Run, action: str, outcome: str, detail: str | None) -> Act:
        return self.act(action, outcome, target=run.target, command=run.command, run_id=run.id, detail=detail)

    @classmethod
    def ending(cls, run: Run) -> Act:
        caller = cls(principal=run.principal, workspace=run.workspace, via="supervisor")
        return caller.act_on(run, "run.end", run.status.value, run.reason or f"exit status {run.exit_code}")


async def record(database: Database, act: Act, *, urgent: bool = False) -> None:
    await database.write(lambda connection: audit.append(connection, act), urgent=urgent)


@asynccontextmanager
async def refusals_recorded(database: Database, act: Act) -> AsyncIterator[None]:
    """An error in the block is audited as a refusal of `act`, and passed on."""
    try:
        yield
    except RunwatchError as error:
        with suppress(StorageFailed):  # the caller is better served by the first error
            await record(database, replace(act, outcome="refused", detail=error.message))
        raise
