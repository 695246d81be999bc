"""Shell scripts that are passed as an argument, and that work whatever a target's environment sets."""

import re
from functools import cache
from importlib.resources import files

from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import Unsupported


def script(package: str, name: str, *, keep_environment: bool = False) -> str:
    """Return a package's script, after a prelude that resets the shell's options and its environment.

    A script that goes on to start the user's program asks to `keep_environment`. Then only the options are
    reset, and it ends with `exec_program PROGRAM...` in place of `exec`.
    """
    return f"{prelude(keep_environment=keep_environment)}\n{without_prelude(package, name)}"


def prelude(*, keep_environment: bool = False) -> str:
    """Return the lines that `script` puts first, for shell text that is not in a file."""
    names = ("reset_options.sh", "exec_program.sh" if keep_environment else "reset_environment.sh")
    return "\n".join(without_prelude(__package__, name) for name in names)


def without_prelude(package: str, name: str) -> str:
    """Return a script that is to follow another. Its comment lines are left out, as it shows in `ps`."""
    lines = (line.strip() for line in files(package).joinpath(name).read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELLS_OWN = re.compile(
    r"_|IFS|OPTIND|OPTERR|PWD|OLDPWD|SHLVL|PS[0-4]|PPID|E?UID|GROUPS|S?RANDOM|SECONDS|LINENO|FUNCNAME|HISTCMD"
    r"|EPOCH(SECONDS|REALTIME)|SHELLOPTS|BASH(OPTS|PID|_[A-Z]+)?|PIPESTATUS|DIRSTACK|POSIXLY_CORRECT"
)


def survives_shell(name: str) -> bool:
    """Whether `sh` passes a variable of that name on unchanged."""
    return bool(_SHELL_NAME.fullmatch(name)) and not _SHELLS_OWN.fullmatch(name)


BUILDS = {
    **dict.fromkeys(("x86_64", "amd64"), "x86_64"),
    **dict.fromkeys(("aarch64", "arm64"), "aarch64"),
    **dict.fromkeys(("armv7l", "armv8l", "arm"), "armv7"),
}


@cache
def read_build(machine: str) -> bytes:
    """Returns the program for a processor, or raises Unsupported with a clause that says there is none."""
    if machine not in BUILDS:
        raise Unsupported(f"there is no build for the processor, {one_line(machine) or 'which is unknown'}")
    return files("runwatch.core.runner").joinpath("bin", f"runner-{BUILDS[machine]}").read_bytes()
