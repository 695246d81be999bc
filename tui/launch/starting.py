"""Starts what the form holds, and feeds it its stdin."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from runwatch.core.client.aio import INPUT_CHUNK, AsyncClient
from runwatch.core.model.batches import MatchTargets, StartBatch
from runwatch.core.model.display import command_text, counted
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import Launch, Run, StartRun, WriteInput
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.secrets import secrets_named
from runwatch.tui.screens.dialogs import Confirm


async def start(
    client: AsyncClient, draft: Draft, *, batch: bool, ask: Callable[[Confirm], Awaitable[bool]]
) -> tuple[list[Run], bytes | Path | None]:
    """The runs, and the stdin that is still to be sent. There are none if a batch was not agreed to."""
    if not draft.target.strip():
        raise InvalidInput("there is no target; type a few letters of one", field="target")
    spec, stdin = await asyncio.to_thread(lambda: (draft.spec(), draft.input()))
    launch = Launch(secrets=secrets_named(spec.secret_names), key=draft.key.strip() or None)
    if not batch:
        return [await client.call(StartRun(spec, launch))], stdin
    parallel = draft.at_once()
    if spec.stdin:
        field = "stdin" if draft.stdin else "stdin_file"
        raise InvalidInput("a batch can't share one stdin; put the input in the command", field=field)
    targets = tuple(found.target for found in await client.call(MatchTargets(spec.target, spec.service)))
    pace = f"{parallel:,} at a time." if parallel and parallel < len(targets) else "All at once."
    question = Confirm(
        f"Run in {counted(len(targets), 'target')}?",
        subject=command_text(spec.command),
        target=targets,
        effect=pace + _about_repeats(spec.target, len(targets)),
    )
    if not await ask(question):
        return [], None
    return await client.call(StartBatch(targets, spec, launch, parallel)), None


def _about_repeats(pattern: str, found: int) -> str:
    """Two hosts can be one engine, and then fewer targets are listed than were marked."""
    named = len(set(filter(None, map(str.strip, pattern.split(",")))))
    return (
        f" Some of the {named:,} names mean the same container, which runs it once." if named > found else ""
    )


async def send_input(client: AsyncClient, run: str, stdin: bytes | Path) -> None:
    if isinstance(stdin, bytes):
        await client.write_input(run, stdin)
        return
    # The supervisor stops a run whose writer goes away before the end, so this has a connection of its own.
    async with AsyncClient(via="dashboard", token=client.token) as writer:
        writer.paths, offset = client.paths, 0
        try:
            if not await writer.call(WriteInput(run, 0)):
                return
            with await asyncio.to_thread(stdin.open, "rb") as file:
                while chunk := await asyncio.to_thread(file.read, INPUT_CHUNK):
                    if not await writer.call(WriteInput(run, offset, chunk)):
                        return
                    offset += len(chunk)
        except OSError as error:
            raise InvalidInput(f"can't read {stdin} ({error.strerror}), so the run is stopped") from None
        await writer.call(WriteInput(run, offset, end=True))
