"""Chooses how a command can run in its target, and says what that costs."""

from runwatch.core.hosts.variables import shell_carries
from runwatch.core.model.runs import Guarantee, RunSpec, Status
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.link import orders
from runwatch.core.runs.link.shell import Shell
from runwatch.core.store.runs import Mode

JOURNAL_TOOLS = frozenset({"cat", "dd", "mkdir", "mv", "rm", "sleep"})
FEEDING_TOOLS = frozenset({"head", "tee", "wc"})


def can_journal(spec: RunSpec, shell: Shell) -> bool:
    return shell.tools >= JOURNAL_TOOLS | (FEEDING_TOOLS if spec.stdin else frozenset())


def missing_guarantees(mode: Mode, spec: RunSpec, shell: Shell | None) -> list[Guarantee]:
    lacking = {
        Guarantee.RECOVERY: mode is not Mode.JOURNAL,
        Guarantee.STOP: shell is None,
        Guarantee.STOP_DETACHED: shell is not None and not shell.tools >= {"proc", "locks"},
        Guarantee.STDIN_END: spec.stdin and (shell is None or spec.tty),
        Guarantee.OFFLINE_LIMITS: spec.tty and (spec.timeout_ms or spec.idle_timeout_ms),
        Guarantee.SEPARATE_STREAMS: spec.tty,
        Guarantee.EXACT_BYTES: spec.tty,
    }
    return [guarantee for guarantee, lacks in lacking.items() if lacks]


def refusal(mode: Mode, context: RunContext, shell: Shell | None) -> Ending | None:
    """What can't be enforced is refused, never ignored."""
    spec = context.live.spec
    limit = "--idle-timeout" if spec.idle_timeout_ms else "--timeout" if spec.timeout_ms else None
    reason = None
    if shell is None:
        reason = limit and f"{limit} can't be enforced in a target with no shell; run without it"
    elif limit and "sleep" not in shell.tools:
        reason = f"{limit} can't be enforced in a target with no `sleep`; run without it"
    elif spec.idle_timeout_ms and mode is Mode.PASS_THROUGH:
        reason = f"{limit} can't be enforced in a target with nowhere to write; use --timeout"
    elif spec.stdin and mode is Mode.PASS_THROUGH and "head" not in shell.tools:
        reason = "stdin can't be delivered in a target with a shell but no `head`; run without -i"
    elif odd := next((name for name in context.environment() if not shell_carries(name)), None):
        if "env" not in shell.tools:
            reason = f"the variable {odd!r} can't be set in a target with no `env`; rename it"
        elif "=" in spec.command[0]:
            reason = f"the variable {odd!r} can't be set for a program with = in its name; rename either"
    return Ending(Status.DENIED, reason) if reason else None


def launch_order(verb: str, context: RunContext, shell: Shell) -> str:
    return context.order(
        orders.launch(verb, context.live.spec, _environment(context, shell), context.journal_limit)
    )


def terminal_argv(context: RunContext, shell: Shell) -> list[str]:
    return [
        shell.program,
        *orders.on_terminal(
            context.live.id, context.live.placement.mark, context.live.spec, _environment(context, shell)
        ),
    ]


def _environment(context: RunContext, shell: Shell) -> dict[str, str]:
    image = {name: value for name, value in shell.environment.items() if name != "PWD"}  # the shell's own
    if "env" not in shell.tools or "=" in context.live.spec.command[0]:
        image = {name: value for name, value in image.items() if shell_carries(name)}
    return image | context.environment()
