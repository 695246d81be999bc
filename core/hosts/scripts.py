"""Shell scripts that are passed as an argument, and that work whatever a target's environment sets."""

from importlib.resources import files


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
