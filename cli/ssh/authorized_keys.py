"""The line of authorized_keys. sshd reads its command, and then the account's login shell does."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable

import runwatch
from runwatch.cli.ssh.public_keys import PublicKey
from runwatch.core.model.access import Credential
from runwatch.core.model.errors import Unsupported
from runwatch.core.paths import Paths

# Both ignore PYTHONPATH and its like, and the working directory. Only the second finds `pip install --user`.
ISOLATIONS = ("-I", "-EP")
_FINDS_THIS_RUNWATCH = """
import click, msgspec, os, runwatch, sys
sys.exit(not os.path.samefile(runwatch.__file__, sys.argv[1]))
"""


def entry_command(paths: Paths) -> list[str]:
    """All of the forced command but the principal."""
    words = [sys.executable, _isolation(), "-Xutf8", "-m", "runwatch.cli", "ssh-entry"]
    words += ["--settings", str(paths.config_dir.absolute()), "--state", str(paths.state_dir.absolute())]
    for word in words:
        if not word.isprintable():
            raise Unsupported(f"a line of authorized_keys can't hold the path {word!a}; use a plainer one")
    return words


def authorized_line(entry: list[str], credential: Credential, key: PublicKey) -> str:
    command = _for_any_shell([*entry, "--as", credential.name, "--id", credential.id])
    for_sshd = command.replace('"', '\\"')  # its only escape
    return f'restrict,pty,command="{for_sshd}" {key.text} {line_comment(credential)}'


def line_comment(credential: Credential) -> str:
    return f"runwatch:{credential.name}:{credential.id}"


def _for_any_shell(words: Iterable[str]) -> str:
    """Backslashes stay outside the quotes, where fish reads them as sh does."""
    return " ".join(
        "".join(
            f"\\{part}" if part in "\\'" else shlex.quote(part) for part in re.findall(r"[\\']|[^\\']+", word)
        )
        for word in words
    )


def _isolation() -> str:
    for flags in ISOLATIONS:
        argv = [sys.executable, flags, "-c", _FINDS_THIS_RUNWATCH, runwatch.__file__]
        if not subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            return flags
    raise Unsupported(
        "this runwatch is found only through your environment, which sshd would not pass on; "
        "install it with pipx, or in a virtual environment"
    )
