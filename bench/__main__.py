"""`python -m bench [NAME...]` prints tables in Markdown, and fails if a bar is missed. It takes root."""

import importlib
import os
import sys

from bench.rows import HEADING

NAMES = (
    *("runs", "live", "scale", "sandboxes", "output", "dashboard"),
    *("files", "audit", "followers", "agents", "kubernetes"),
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(NAMES):
        print(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}", file=sys.stderr)
        return 2
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
    missed = 0
    for name in names or NAMES:
        print(f"\n## {name}\n\n{HEADING}")
        for row in importlib.import_module(f"bench.{name}").measure():
            print(row, flush=True)
            missed += row.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
