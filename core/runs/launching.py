"""Chooses how a command can run in its target, and says what that costs."""

from runwatch.core.model.runs import Guarantee, RunSpec, Status
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.link import orders
from runwatch.core.runs.link.shell import Shell
from runwatch.core.store.runs import Mode

JOURNAL_TOOLS = frozenset({"cat", "dd", "mkdir", "mkfifo", "mv", "rm", "sleep"})
FEEDING_TOOLS = frozenset({"head", "tee", "wc"})


def can_journal(spec: RunSpec, shell: Shell) -> bool:
    return shell.tools >= JOURNAL_TOOLS | (FEEDING_TOOLS if spec.stdin else frozenset())


def missing_guarantees(mode: Mode, spec: RunSpec, shell: Shell | None) -> list[Guarantee]:
    missing = [] if mode is Mode.JOURNAL else [Guarantee.RECOVERY]
    if shell is None:
        return [*missing, Guarantee.STOP, *([Guarantee.STDIN_END] if spec.stdin else [])]
    return missing if shell.tools >= {"proc", "locks"} else [*missing, Guarantee.STOP_DETACHED]


def refusal(mode: Mode, context: RunContext, shell: Shell | None) -> Ending | None:
    """What can't be enforced is refused, never ignored."""
    spec = context.live.spec
    limit = "--idle-timeout" if spec.idle_timeout_ms else "--timeout" if spec.timeout_ms else None
    reason = None
    if shell is None:
        reason = limit and f"{limit} can't be enforced in a target with no shell; run without it"
    elif limit and "sleep" not in shell.tools:
        reason = f"{limit} can't be enforced in a target with no `sleep`; run without it"
    elif spec.idle_timeout_ms and mode is not Mode.JOURNAL:
        reason = f"{limit} can't be enforced in a target with nowhere to write; use --timeout"
    elif spec.stdin and "head" not in shell.tools:
        reason = "stdin can't be delivered in a target with a shell but no `head`; run without -i"
    elif odd := next((name for name in spec.env if not orders.shell_carries(name)), None):
        if "env" not in shell.tools:
            reason = f"the variable {odd!r} can't be set in a target with no `env`; rename it"
        elif "=" in spec.command[0]:
            reason = f"the variable {odd!r} can't be set for a program with = in its name; rename either"
    return Ending(Status.DENIED, reason) if reason else None


def launch_order(verb: str, context: RunContext, shell: Shell) -> str:
    spec = context.live.spec
    image = {
        name: value for name, value in shell.environment.items() if name != "PWD"
    }  # that was the shell's
    if "env" not in shell.tools or "=" in spec.command[0]:
        image = {name: value for name, value in image.items() if orders.shell_carries(name)}
    return context.order(orders.launch(verb, spec, image | context.environment(), context.journal_limit))
