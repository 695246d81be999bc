"""`python -m bench [NAME...]` prints a table in Markdown. Real engines take root."""

import importlib
import os
import sys

from bench.rows import HEADING

NAMES = ("runs", "sandboxes", "output", "dashboard", "files", "audit", "followers", "agents", "kubernetes")


def main(names: list[str]) -> int:
    if unknown := set(names) - set(NAMES):
        print(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}", file=sys.stderr)
        return 2
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from bytecode
    print(HEADING)
    for name in names or NAMES:
        for row in importlib.import_module(f"bench.{name}").measure():
            print(row, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
