"""A login shell's profile may reset PATH, as Debian's does, and so hide the image's own programs."""

from runwatch.core.model.runs import LOGIN_SHELL, RunSpec

_SAVE = 'export RUNWATCH_PATH="$PATH"; exec "$@"'
# What a profile only added to stays as it is. On the text's first line, so that errors' line numbers hold.
_RESTORE = (
    'case ":$PATH:" in *":$RUNWATCH_PATH:"*) ;; *) PATH="$RUNWATCH_PATH:$PATH" ;; esac; unset RUNWATCH_PATH; '
)


def arguments_of(spec: RunSpec) -> tuple[str, ...]:
    """What is executed for the spec's command."""
    if not spec.keep_path or spec.command[:-1] != LOGIN_SHELL:
        return spec.command
    return ("sh", "-c", _SAVE, "sh", *LOGIN_SHELL, _RESTORE + spec.command[-1])
