"""What is executed for a run, and the names that runwatch puts in its environment."""

from runwatch.core.model.runs import LOGIN_SHELL, RunSpec

RUN_ID_VARIABLE = "RUNWATCH_RUN_ID"
CONFIG_VARIABLE = "RUNWATCH_MCP_CONFIG"  # of the bridge
TERM, TERMINAL_SIZE = "xterm-256color", (24, 80)

_SAVE = 'export RUNWATCH_PATH="$PATH"; exec "$@"'
# What a profile only added to stays as it is. On the text's first line, so that errors' line numbers hold.
_RESTORE = (
    'case ":$PATH:" in *":$RUNWATCH_PATH:"*) ;; *) PATH="$RUNWATCH_PATH:$PATH" ;; esac; unset RUNWATCH_PATH; '
)


def arguments_of(spec: RunSpec) -> tuple[str, ...]:
    """Returns the spec's command, wrapped if need be so that a login profile can't reset the image's PATH."""
    if not spec.keep_path or spec.command[:-1] != LOGIN_SHELL:
        return spec.command
    return ("sh", "-c", _SAVE, "sh", *LOGIN_SHELL, _RESTORE + spec.command[-1])
