"""How places and copies read in the browser."""

from pathlib import Path

from runwatch.core.model.display import counted, printable
from runwatch.core.model.files import Copied, FileKind, Location
from runwatch.core.model.units import format_size
from runwatch.tui.host_colors import host_role
from runwatch.tui.parts import Part


def title(location: Location) -> list[Part]:
    parts = [(printable(location.target), host_role(location.target, "accent"))]
    if location.path:
        parts.append((f":{printable(location.path)}", ""))
    if location.user:
        parts.append((f" as {printable(location.user)}", "warning"))
    return parts


def amount(copied: Copied) -> str:
    files = f"{counted(copied.files, 'file')}, " if copied.kind is FileKind.FOLDER else ""
    return files + format_size(copied.size)


def homely(path: str) -> str:
    """With ~ for the home folder."""
    home = str(Path.home())
    return "~" + path[len(home) :] if home != "/" and f"{path}/".startswith(f"{home}/") else path
