"""`python -m bench` prints tables in Markdown, and fails if a bar is missed. It takes root."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator

from bench import measuring
from bench.rows import HEADING, Row
from tests.lab.lab import Lab

# A module has either `measure()`, or `PARTS`: functions of a lab that can be run one by one.
NAMES = (
    *("runs", "floods", "distant", "batch", "openssh", "live", "scale", "sandboxes", "output", "dashboard"),
    *("files", "audit", "followers", "agents", "kubernetes"),
)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", epilog=f"The names are {', '.join(NAMES)}.")
    parser.add_argument(
        "tables", nargs="*", type=_table, metavar="NAME[:PART,...]", help="such as live, or runs:client,ssh"
    )
    parser.add_argument("--turns", type=_turns, metavar="N", help="take N turns against each peer")
    arguments = parser.parse_args()
    measuring.chosen_turns = arguments.turns
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
    os.environ["DOCKER_HOST"] = "unix:///nonexistent/no-engine.sock"  # the user's own engine is left alone
    os.environ.pop("DOCKER_CONTEXT", None)
    missed = 0
    for name, parts in arguments.tables or map(_table, NAMES):
        print(f"\n## {name}\n\n{HEADING}")
        for row in _measure(name, parts):
            print(row, flush=True)
            missed += row.missed
    return 1 if missed else 0


def _table(text: str) -> tuple[str, list[str]]:
    """Return the name of a benchmark and the parts of it to run, which by default are all that it has."""
    name, _, chosen = text.partition(":")
    if name not in NAMES:
        raise argparse.ArgumentTypeError(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}")
    known = list(getattr(importlib.import_module(f"bench.{name}"), "PARTS", ()))
    parts = chosen.split(",") if chosen else known
    if unknown := set(parts) - set(known):
        advice = f"choose from {', '.join(known)}" if known else "it only runs whole"
        raise argparse.ArgumentTypeError(f"{name} has no part {min(unknown)!r}; {advice}")
    return name, parts


def _turns(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number, of 1 or more")
    return int(text)


def _measure(name: str, parts: list[str]) -> Iterator[Row]:
    module = importlib.import_module(f"bench.{name}")
    if not parts:
        yield from module.measure()
        return
    with Lab() as lab:
        for part in parts:
            yield from module.PARTS[part](lab)


if __name__ == "__main__":
    sys.exit(main())
