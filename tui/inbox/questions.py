"""Asks for the reason of a decision, and sends it."""

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.approvals import ApproveRun, DenyRun
from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.screens.prompt import Prompt

HINT = "none; or a few words"


def to_approve(client: AsyncClient, run: Run) -> Prompt[Run]:
    async def approve(reason: str) -> Run:
        return await client.call(ApproveRun(run.id, reason or None))

    return Prompt(
        f"Approve {run.id}?",
        approve,
        label="Reason",
        hint=HINT,
        note=f"It starts now: {run_text.what_and_where(run)}",
    )


def to_deny(client: AsyncClient, run: Run) -> Prompt[Run]:
    async def deny(reason: str) -> Run:
        return await client.call(DenyRun(run.id, reason or None))

    return Prompt(
        f"Deny {run.id}?",
        deny,
        label="Reason",
        hint=HINT,
        note=f"It never runs: {run_text.what_and_where(run)}",
    )


def outcome(run: Run) -> str:
    return f"{'Approved' if run.approved_by else 'Denied'} {run_text.what_and_where(run)}."
