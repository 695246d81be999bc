"""Which variables survive a shell."""

import re

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHELLS_OWN = re.compile(
    r"_|IFS|OPTIND|OPTERR|PWD|OLDPWD|SHLVL|PS[0-4]|PPID|E?UID|GROUPS|S?RANDOM|SECONDS|LINENO|FUNCNAME|HISTCMD"
    r"|EPOCH(SECONDS|REALTIME)|SHELLOPTS|BASH(OPTS|PID|_[A-Z]+)?|PIPESTATUS|DIRSTACK|POSIXLY_CORRECT"
)


def shell_carries(name: str) -> bool:
    """Whether `sh` passes a variable of that name on unchanged."""
    return bool(_SHELL_NAME.fullmatch(name)) and not _SHELLS_OWN.fullmatch(name)
