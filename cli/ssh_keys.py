"""Reads a person's public key, and makes the line of authorized_keys that lets it run only runwatch."""

import re
import shlex
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import runwatch
from runwatch.core.model.access import Credential
from runwatch.core.model.errors import InvalidInput, Unsupported
from runwatch.core.model.text import decode_text
from runwatch.core.paths import Paths

LARGEST_FILE = 64 << 10
NEW_KEY = "make one with `ssh-keygen -t ed25519`"

_ANY_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w.@-]{1,60})[ \t]+(AAAA\S*)")
_ACCEPTED = re.compile(r"(sk-)?(ssh-ed25519|ecdsa-sha2-nistp\d+)(@openssh\.com)?|ssh-rsa")
_BLOCK_START = re.compile(r"^-+ ?BEGIN ", re.MULTILINE)


# Both ignore PYTHONPATH and its like, and the working directory. Only the second finds `pip install --user`.
ISOLATION_FLAGS = ("-I", "-EP")
_FINDS_THIS_RUNWATCH = """
import click, msgspec, os, runwatch, sys
sys.exit(not os.path.samefile(runwatch.__file__, sys.argv[1]))
"""


class PublicKey(NamedTuple):
    """A public key that sshd accepts."""

    text: str  # its type and its base64, encoded afresh
    fingerprint: str


def read_public_key(file: str) -> PublicKey:
    """Read one public key from a file, or from stdin for `-`.

    No message repeats what the file holds, as that may be a private key.
    """
    name = "stdin" if file == "-" else file
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        if _ANY_KEY.match(file):
            raise InvalidInput(
                "FILE is the key itself; name its file, or give - and send it on stdin"
            ) from None
        raise InvalidInput(f"can't read {name} ({error.strerror}); name a public key's .pub file") from None
    try:
        return parse_public_key(data)
    except InvalidInput as error:
        raise InvalidInput(f"{name} {error.message}") from None


def parse_public_key(data: bytes) -> PublicKey:
    """Find the one public key in a file, as people save them. An error's message follows the file's name."""
    if len(data) > LARGEST_FILE:
        raise InvalidInput("is too large for a public key; name its .pub file")
    try:
        text = decode_text(data)
    except InvalidInput:  # a comment in some other encoding
        text = decode_text(data.decode("ascii", errors="ignore").encode())
    if re.search(r"^\s*(-+ ?BEGIN .*PRIVATE KEY|PuTTY-User-Key-File)", text, re.MULTILINE):
        raise InvalidInput("is a private key, which must stay with its owner; ask for the .pub file")
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
    text = "\n".join(lines)
    blocks = len(_BLOCK_START.findall(text))
    keys = [key for line in lines for key in _ANY_KEY.finditer(line)]
    if blocks + len(keys) > 1:
        raise InvalidInput(f"holds {blocks + len(keys)} keys; add each under a name of its own")
    if blocks:
        return _import_key(text + "\n")
    if not keys:
        raise InvalidInput("holds no public key; give one like ~/.ssh/id_ed25519.pub")
    if keys[0].start():
        raise InvalidInput("has options or a host before its key; give the key alone, as runwatch sets them")
    if "-cert-" in keys[0][1]:
        raise InvalidInput("is a certificate; give the public key that it was made for")
    return _import_key(f"{keys[0][1]} {keys[0][2]}\n")


def _import_key(text: str) -> PublicKey:
    """Parse a key, and refuse the types that sshd does not accept."""
    with warnings.catch_warnings(action="ignore"):  # about ciphers that it still offers
        import asyncssh

        try:
            key = asyncssh.import_public_key(text.encode("ascii", errors="ignore"))
        except ValueError:
            raise InvalidInput("holds a key that is damaged or cut short; copy it again, whole") from None
    kind, encoded = key.export_public_key().split()[:2]
    if not _ACCEPTED.fullmatch(kind.decode()):
        raise InvalidInput(f"holds a key of type {kind.decode()}, which sshd does not accept; {NEW_KEY}")
    return PublicKey(f"{kind.decode()} {encoded.decode()}", key.get_fingerprint())


def entry_command(paths: Paths) -> list[str]:
    """Return the words of the command that sshd is to run, without those that name the key."""
    words = [sys.executable, _find_isolation_flags(), "-Xutf8", "-m", "runwatch.cli", "ssh-entry"]
    words += ["--settings", str(paths.config_dir.absolute()), "--state", str(paths.state_dir.absolute())]
    for word in words:
        if not word.isprintable():
            raise Unsupported(f"a line of authorized_keys can't hold the path {word!a}; use a plainer one")
    return words


def authorized_line(entry: list[str], credential: Credential, key: PublicKey) -> str:
    """Return a key's line. sshd reads the command in it, and then the account's login shell does."""
    command = _quote_for_any_shell([*entry, "--as", credential.name, "--id", credential.id])
    for_sshd = command.replace('"', '\\"')  # its only escape
    return f'restrict,pty,command="{for_sshd}" {key.text} {line_comment(credential)}'


def line_comment(credential: Credential) -> str:
    """Return the comment that ends a key's line, by which the owner can find it."""
    return f"runwatch:{credential.name}:{credential.id}"


def _quote_for_any_shell(words: Iterable[str]) -> str:
    """Join words for a login shell. Backslashes stay outside the quotes, where fish reads them as sh does."""
    return " ".join(
        "".join(
            f"\\{part}" if part in "\\'" else shlex.quote(part) for part in re.findall(r"[\\']|[^\\']+", word)
        )
        for word in words
    )


def _find_isolation_flags() -> str:
    """Return the strictest flags with which Python still finds this installation of runwatch."""
    for flags in ISOLATION_FLAGS:
        argv = [sys.executable, flags, "-c", _FINDS_THIS_RUNWATCH, runwatch.__file__]
        if not subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode:
            return flags
    raise Unsupported(
        "this runwatch is found only through your environment, which sshd would not pass on; "
        "install it with pipx, or in a virtual environment"
    )
