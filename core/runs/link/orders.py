"""The text of the orders that concern one run. Users' text enters a shell only here, always quoted."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping

from runwatch.core.hosts.variables import shell_carries
from runwatch.core.model.runs import RunSpec
from runwatch.core.runs.login_path import arguments_of
from runwatch.core.store.runs import Placement

RUN_ID_VARIABLE = "RUNWATCH_RUN_ID"
CONFIG_VARIABLE = "RUNWATCH_MCP_CONFIG"  # of the bridge
PATIENCE_MS = 15_000  # how long a full journal holds a command back for a supervisor that does not answer
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def quote(text: str) -> str:
    """shlex writes five bytes for each `'`, and some shells read their orders a byte at a time."""
    return '"' + re.sub(r'([$`"\\])', r"\\\1", text) + '"' if "'" in text else shlex.quote(text)


def words(texts: Iterable[str]) -> str:
    return " ".join(map(quote, texts))


def assignments(**values: object) -> str:
    return " ".join(f"{name}={quote(str(value))}" for name, value in values.items())


def identity(run_id: str, spec: RunSpec, placement: Placement, journal_dirs: Iterable[str], busy: int) -> str:
    """The variables by which any shell knows the run. `busy` is how many shells are at work."""
    return assignments(
        run_id=run_id,
        lock_mark=_lock_mark(run_id),
        mark=placement.mark,
        journal_name=placement.journal,
        journal_dirs=words(journal_dirs),
        grace=_hundredths(spec.grace_ms),
        frame_blocks=_frame_blocks(busy),
        keeper="",
        leader="",
    )


def launch(verb: str, spec: RunSpec, environment: Mapping[str, str], journal_limit: int) -> str:
    """`environment` is the whole of it, so that none of the runner's own variables can stand in for one."""
    exported = words(f"{name}={value}" for name, value in environment.items() if shell_carries(name))
    others = words(f"{name}={value}" for name, value in environment.items() if not shell_carries(name))
    become = f'check_interpreter; become "$env" -- {others}' if others else "become"
    settings = assignments(
        workdir=spec.workdir or "",
        search_path=environment.get("PATH", DEFAULT_PATH),
        with_input="1" if spec.stdin else "",
        timeout=_hundredths(spec.timeout_ms or 0),
        idle_timeout=_hundredths(spec.idle_timeout_ms or 0),
        journal_limit=journal_limit,
        patience=PATIENCE_MS,
    )
    return (
        f"{settings}\n"
        f"prepare() {{ export {exported}; }}\n"
        f'through_env() {{ {become} "$@"; }}\n'
        f"{verb} {words(arguments_of(spec))}"
    )


def on_terminal(run_id: str, mark: str, spec: RunSpec, environment: Mapping[str, str]) -> list[str]:
    """The arguments of an exec that marks itself as the run's and becomes the command."""
    locks = _lock_mark(run_id)
    script = f"""ulimit -x {locks} 2>/dev/null || ulimit -w {locks} 2>/dev/null; echo "{mark}command $$ 0"
        cd "$1" || exit; shift; exec "$@"{"" if spec.stdin else " </dev/null"}"""
    others = [f"{name}={value}" for name, value in environment.items() if not shell_carries(name)]
    through = ["env", "--", *others] if others else []
    workdir = spec.workdir or "."
    return [
        "-c",
        script,
        "sh",
        workdir if workdir.startswith("/") else f"./{workdir}",
        *through,
        *arguments_of(spec),
    ]


def _frame_blocks(busy: int) -> int:
    """Of 128 KiB. Large frames are faster, but each is held whole here, so only the first runs get them."""
    return max(1, 16 >> busy // 8)


def _lock_mark(run_id: str) -> int:
    """Any limit on file locks serves, since Linux does not enforce it. This range fits 32 bits."""
    return 10**9 + int(hashlib.sha256(run_id.encode()).hexdigest(), 16) % 10**9


def _hundredths(milliseconds: int) -> int:
    return -(-milliseconds // 10)
