"""Asks which port of a target to expose."""

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.previews import HIGHEST_PORT, OpenPreview, Preview
from runwatch.tui.screens.prompt import Prompt


def ask_for_port(client: AsyncClient, target: str) -> Prompt[Preview]:
    async def expose(text: str) -> Preview:
        return await client.call(OpenPreview(target, _port(text)))

    hint = "the one that its server listens on, such as 8000"
    here = "the server's own account" if is_remote() else "your account"
    note = f"It gets a URL that only {here} can open, until you close it or its target stops."
    return Prompt(f"Expose a port of {target}", expose, label="Port", hint=hint, note=note)


def _port(text: str) -> int:
    if not text:
        raise InvalidInput("there is no port; type the one that the server listens on, such as 8000")
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 0 < int(text) <= HIGHEST_PORT):
        raise InvalidInput(f"{text[:40]!r} is not a port; write a number from 1 to {HIGHEST_PORT}")
    return int(text)
