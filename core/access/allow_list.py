"""Which commands of a workspace run without approval."""

from runwatch.core.model.access import Approval, Workspace, matches
from runwatch.core.model.runs import RunSpec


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
    return spec != plain or not any(matches(rule, spec.command) for rule in workspace.allow)
