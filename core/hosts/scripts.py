"""What runwatch runs inside targets: its shell scripts, and the builds of the runner.

A script is passed to `sh -c` as an argument. A prelude comes before it, so that nothing in the target's
environment can change what it does.
"""

import re
from functools import cache
from importlib.resources import files

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import Unsupported

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# The variables that some shell sets, drops or rewrites by itself.
_SHELL_MANAGED = re.compile(
    r"_|IFS|OPTIND|OPTERR|PWD|OLDPWD|SHLVL|PS[0-4]|PPID|E?UID|GROUPS|S?RANDOM|SECONDS|LINENO|FUNCNAME|HISTCMD"
    r"|EPOCH(SECONDS|REALTIME)|SHELLOPTS|BASH(OPTS|PID|_[A-Z]+)?|PIPESTATUS|DIRSTACK|POSIXLY_CORRECT"
)

# The runner's build for each name that a kernel or an engine gives a processor.
BUILDS = {
    **dict.fromkeys(("x86_64", "amd64"), "x86_64"),
    **dict.fromkeys(("aarch64", "arm64"), "aarch64"),
    **dict.fromkeys(("armv7l", "armv8l", "arm"), "armv7"),
}


def script(package: str, name: str, *, keep_environment: bool = False) -> str:
    """Return a package's script, after a prelude that resets the shell's options and its environment.

    A script that goes on to start the user's program needs `keep_environment`. Then only the options are
    reset, and the script must end with `exec_program PROGRAM...` in place of `exec`.
    """
    return f"{prelude(keep_environment=keep_environment)}\n{without_prelude(package, name)}"


def prelude(*, keep_environment: bool = False) -> str:
    """Return the lines that `script` puts first, for shell text that is not in a file."""
    names = ("reset_options.sh", "exec_program.sh" if keep_environment else "reset_environment.sh")
    return "\n".join(without_prelude(__package__, name) for name in names)


def without_prelude(package: str, name: str) -> str:
    """Return a script that is to follow another. Its comments are left out, since it shows in `ps`."""
    lines = (line.strip() for line in files(package).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def survives_shell(name: str) -> bool:
    """Return whether `sh` passes a variable of this name on to a program unchanged."""
    return bool(_SHELL_NAME.fullmatch(name)) and not _SHELL_MANAGED.fullmatch(name)


@cache
def read_build(machine: str) -> bytes:
    """Return the runner's executable for a processor, or raise Unsupported with a clause."""
    if machine not in BUILDS:
        raise Unsupported(f"there is no build for the processor, {one_line(machine) or 'which is unknown'}")
    return files("runwatch.core.runner").joinpath("bin", f"runner-{BUILDS[machine]}").read_bytes()
