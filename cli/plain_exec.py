"""`exec` with no option, which is common and short enough for click's import to be a fifth of its time."""

import sys

BATCH_SIGNS = ",*?["


def recognised(arguments: list[str]) -> tuple[str, tuple[str, ...]] | None:
    """The target and the command. Anything else is for click to parse, or to refuse."""
    match arguments:
        case ["exec", target, "--", *program] if program:
            command = tuple(program)
        case ["exec", target, "-c", text]:
            command = ("sh", "-c", text)
        case ["exec", target, *program] if program and not program[0].startswith("-"):
            command = tuple(program)
        case _:
            return None
    plain = target and not target.startswith("-") and not any(sign in target for sign in BATCH_SIGNS)
    return (target, command) if plain else None


def import_msgspec_alone() -> None:
    """It takes typing_extensions if it finds it, and with that `inspect`, but needs neither."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import msgspec  # noqa: F401
        finally:
            del sys.modules["typing_extensions"]


def run(target: str, command: tuple[str, ...]) -> int:
    from runwatch.cli.connection import connect
    from runwatch.cli.environment import gather_launch
    from runwatch.cli.following.run import ForegroundRun
    from runwatch.core.model.requests.runs import StartRun
    from runwatch.core.model.runs import RunSpec

    spec = RunSpec(target=target, command=command)
    request = StartRun(spec, gather_launch(spec, None, False))
    with connect() as client:
        return ForegroundRun(client, request).attend(detach=False, as_json=False)
