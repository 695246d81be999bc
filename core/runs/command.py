"""A run's command: what exactly is executed for it, and which requests are refused before anything is."""

from collections.abc import Iterable

from runwatch.core.hosts.scripts import survives_shell
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.runs import LOGIN_SHELL, Launch, RunSpec

RUN_ID_VARIABLE = "RUNWATCH_RUN_ID"
CONFIG_VARIABLE = "RUNWATCH_MCP_CONFIG"  # the path of the bridge's configuration
TERM, TERMINAL_SIZE = "xterm-256color", (24, 80)

MAX_ARGUMENT_BYTES = (128 << 10) - 1  # the kernel counts the closing NUL
MAX_COMMAND_BYTES = 1 << 20
MAX_KEY_LENGTH = 256
MAX_NAME_LENGTH = 4096
MAX_DURATION_MS = 10 * 365 * 86_400_000
MIN_DISTINCTIVE_LENGTH = 8  # a shorter secret may well be part of a command by chance

# An agent's shell text runs in a login shell, which is bash if the target has it.
_CHOOSE_SHELL = (
    'export RUNWATCH_PATH="$PATH"; command -v bash >/dev/null && exec bash --norc -c "$1" bash "$2"; '
    'exec sh -lc "$3"'
)
# This puts the image's PATH back if a profile replaced it, rather than added to it. It shares the text's
# first line, so that the line numbers in errors hold.
_RESTORE_PATH = (
    'case ":$PATH:" in *":$RUNWATCH_PATH:"*) ;; *) PATH="$RUNWATCH_PATH:$PATH" ;; esac; unset RUNWATCH_PATH; '
)
# This reads the files that `sh -l` does. `bash -l` would also run ~/.bash_logout, which can change the exit
# status. With `eval`, a syntax error quotes the caller's text alone.
_IN_BASH = (
    "RUNWATCH_TEXT=$1; shift; [ ! -r /etc/profile ] || . /etc/profile; [ ! -r ~/.profile ] || . ~/.profile; "
    f'{_RESTORE_PATH}eval "$RUNWATCH_TEXT"'
)


def prefers_bash(spec: RunSpec) -> bool:
    """Return whether the command is an agent's shell text, which bash runs where the target has it."""
    return spec.keep_path and spec.command[:-1] == LOGIN_SHELL


def argv_for(spec: RunSpec) -> tuple[str, ...]:
    """Return the spec's command, wrapped if need be to choose a shell and to keep the image's PATH."""
    if not prefers_bash(spec):
        return spec.command
    text = spec.command[-1]
    return ("sh", "-c", _CHOOSE_SHELL, "sh", _IN_BASH, text, _RESTORE_PATH + text)


def validate(spec: RunSpec, launch: Launch) -> None:
    """Raise InvalidInput or TooLarge for a request that could not run as it was meant."""
    if not spec.command or not spec.command[0]:
        raise InvalidInput("there is no program to run; give one after --, or shell text with -c")
    if spec.missing_env:
        missing = ", ".join(name[:60] for name in spec.missing_env[:20])
        raise InvalidInput(
            f"no value is given for {missing}, and the first run's are another's or were deleted;"
            " give each with -e NAME=VALUE, or use --env-file",
            field="env",
        )
    variables = spec.env | launch.secrets
    for name in variables:
        if not name or "=" in name:
            raise InvalidInput(f"{name[:60]!r} can't be a variable's name; write NAME=VALUE")
        if name == RUN_ID_VARIABLE or (spec.bridge and name == CONFIG_VARIABLE):
            raise InvalidInput(f"{name} is set by runwatch; use another name")
    texts = [*argv_for(spec), *(f"{name}={value}" for name, value in variables.items())]
    _check_sizes(len(text.encode()) for text in texts)
    names = [text for text in (spec.target, spec.service, spec.user, spec.workdir) if text]
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise TooLarge(
            f"a target, user or directory is over the limit of {MAX_NAME_LENGTH} characters; check it"
        )
    if any("\0" in text for text in (*texts, *names)):
        raise InvalidInput(
            "a command, its environment and its target can't hold a NUL byte; send it on stdin"
        )
    _check_limits(spec)
    _check_secrets(spec, launch)
    if launch.key is not None and not 0 < len(launch.key) <= MAX_KEY_LENGTH:
        raise InvalidInput(f"a key has 1 to {MAX_KEY_LENGTH} characters; give another")


def _check_sizes(sizes: Iterable[int]) -> None:
    total = 0
    for size in sizes:
        total += size + 1
        if size > MAX_ARGUMENT_BYTES:
            raise TooLarge("an argument or a variable is over the limit of 128 KiB; send it on stdin")
        if total > MAX_COMMAND_BYTES:
            raise TooLarge("the command with its environment is over the limit of 1 MiB; send part on stdin")


def _check_limits(spec: RunSpec) -> None:
    for name, value in (("timeout", spec.timeout_ms), ("idle timeout", spec.idle_timeout_ms)):
        if value is not None and not 0 < value <= MAX_DURATION_MS:
            raise InvalidInput(f"the {name} must be above zero and under ten years; leave it out for none")
    if not 0 <= spec.grace_ms <= MAX_DURATION_MS:
        raise InvalidInput("the grace period must be from zero to ten years; give one such as 5s")
    if spec.max_bytes is not None and spec.max_bytes <= 0:
        raise InvalidInput("the most bytes to keep must be above zero; use --no-log to keep none")


def _check_secrets(spec: RunSpec, launch: Launch) -> None:
    """Refuse secrets that are missing, ambiguous, or would end up where they can be read."""
    if unnamed := launch.secrets.keys() - set(spec.secret_names):
        raise InvalidInput(f"the secret {min(unnamed)} is not among the run's secret names; add it there")
    for name in spec.secret_names:
        if name not in launch.secrets:
            raise InvalidInput(f"the secret {name} has no value; set it in your environment")
        if name in spec.env:
            raise InvalidInput(f"{name} is both a variable and a secret; give it as one of them")
        if not survives_shell(name):
            raise InvalidInput(
                f"a secret named {name!r} would show in a process's arguments; use a plain name"
            )
        value = launch.secrets[name]
        if len(value) >= MIN_DISTINCTIVE_LENGTH and any(
            value in text for text in (*spec.command, *spec.env.values())
        ):
            raise InvalidInput(
                f"the value of the secret {name} is in the command itself, where it would be recorded; "
                f"use -c with '${name}' in single quotes"
            )
