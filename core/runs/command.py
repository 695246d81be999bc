"""What is executed for a run, and the names that runwatch puts in its environment."""

from runwatch.core.model.runs import LOGIN_SHELL, RunSpec

RUN_ID_VARIABLE = "RUNWATCH_RUN_ID"
CONFIG_VARIABLE = "RUNWATCH_MCP_CONFIG"  # of the bridge
TERM, TERMINAL_SIZE = "xterm-256color", (24, 80)

_CHOOSE_SHELL = (
    'export RUNWATCH_PATH="$PATH"; command -v bash >/dev/null && exec bash --norc -c "$1" bash "$2"; '
    'exec sh -lc "$3"'
)
# What a profile only added to stays as it is. On the text's first line, so that errors' line numbers hold.
_RESTORE = (
    'case ":$PATH:" in *":$RUNWATCH_PATH:"*) ;; *) PATH="$RUNWATCH_PATH:$PATH" ;; esac; unset RUNWATCH_PATH; '
)
# This reads the files that `sh -l` does. `bash -l` would also run ~/.bash_logout, which can change the exit
# status. With `eval`, a syntax error quotes the caller's text alone.
_IN_BASH = (
    "RUNWATCH_TEXT=$1; shift; [ ! -r /etc/profile ] || . /etc/profile; [ ! -r ~/.profile ] || . ~/.profile; "
    f'{_RESTORE}eval "$RUNWATCH_TEXT"'
)


def prefers_bash(spec: RunSpec) -> bool:
    """Returns whether the command is an agent's shell text, which bash runs where the target has it."""
    return spec.keep_path and spec.command[:-1] == LOGIN_SHELL


def arguments_of(spec: RunSpec) -> tuple[str, ...]:
    """Returns the spec's command, wrapped if need be to choose a shell and to keep the image's PATH."""
    if not prefers_bash(spec):
        return spec.command
    text = spec.command[-1]
    return ("sh", "-c", _CHOOSE_SHELL, "sh", _IN_BASH, text, _RESTORE + text)
