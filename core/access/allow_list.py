"""Which commands of a workspace run without approval."""

import posixpath
import re

from runwatch.core.model.access import Approval, Workspace
from runwatch.core.model.runs import RunSpec

SHELL = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi|hu)?sh|busybox|toybox")


def needs_approval(workspace: Workspace, spec: RunSpec) -> bool:
    """`spec` has its sandbox's variables and secrets too. An option that is not named here needs it."""
    if workspace.approval is Approval.NEVER:
        return False
    harmless = (
        "target",
        "command",
        "service",
        "timeout_ms",
        "idle_timeout_ms",
        "grace_ms",
        "max_bytes",
        "tty",
        "keep_path",
    )
    plain = RunSpec(**{name: getattr(spec, name) for name in harmless})
    return spec != plain or not any(_matches(rule, spec.command) for rule in workspace.allow)


def _matches(rule: tuple[str, ...], command: tuple[str, ...]) -> bool:
    # What follows a shell is a program of its own, which no beginning vouches for.
    if any(SHELL.fullmatch(posixpath.basename(word)) for word in rule):
        return command == rule
    return bool(rule) and command[: len(rule)] == rule
