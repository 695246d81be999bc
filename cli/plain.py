"""`exec` and `sandbox create` with no option: scripts repeat them, and click would add a third."""

from collections.abc import Callable
from typing import NamedTuple

BATCH_SIGNS = ",*?["


class Plain(NamedTuple):
    run: Callable[[], int]
    reports_run: bool


def recognised(arguments: list[str]) -> Plain | None:
    """Anything else is for click to parse, or to refuse."""
    match arguments:
        case ["exec", target, "--", *program] if program:
            command = tuple(program)
        case ["exec", target, "-c", text]:
            command = ("sh", "-c", text)
        case ["exec", target, *program] if program and not program[0].startswith("-"):
            command = tuple(program)
        case ["sandbox", "create"]:
            return Plain(lambda: _create(None), reports_run=False)
        case ["sandbox", "create", name] if not name.startswith("-"):
            return Plain(lambda: _create(name), reports_run=False)
        case _:
            return None
    if not target or target.startswith("-") or any(sign in target for sign in BATCH_SIGNS):
        return None
    return Plain(lambda: _exec(target, command), reports_run=True)


def _exec(target: str, command: tuple[str, ...]) -> int:
    from runwatch.cli.connection import connect
    from runwatch.cli.following.run import ForegroundRun
    from runwatch.core.model.requests.runs import Launch, StartRun
    from runwatch.core.model.runs import RunSpec

    request = StartRun(RunSpec(target=target, command=command), Launch(attach=True))
    with connect() as client:
        return ForegroundRun(client, request).attend(detach=False, as_json=False)


def _create(name: str | None) -> int:
    from runwatch.cli.following.creation import create_sandbox
    from runwatch.core.model.requests.sandboxes import CreateSandbox
    from runwatch.core.model.sandboxes import SandboxSpec

    create_sandbox(CreateSandbox(SandboxSpec(name=name)), as_json=False)
    return 0
