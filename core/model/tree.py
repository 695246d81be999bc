"""Checks and counts the pieces of a copy, whose sender is not trusted."""

from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import FileKind, Member, Piece


class Tree:
    """What it admits stays inside the copy: each name lies directly in an earlier folder, never in a link."""

    def __init__(self, kind: FileKind) -> None:
        self.kind = kind
        self.files = self.size = 0
        self.skipped: list[str] = []
        self._folders: set[bytes] = set()
        self._last: Member | None = None
        self._last_began = 0

    def admit(self, pieces: list[Piece]) -> list[Piece]:
        """Those to be written."""
        admitted = []
        for piece in pieces:
            if isinstance(piece, Member):
                self._admit_member(piece)
                if piece.kind is FileKind.OTHER:
                    self.skipped.append(piece.path.decode(errors="replace"))
                    continue
            else:
                self.admit_contents(len(piece))
            admitted.append(piece)
        return admitted

    def admit_contents(self, size: int) -> None:
        self.check_room(size)
        self.size += size

    def check_room(self, size: int) -> None:
        """For so many more bytes in the last file."""
        if not (last := self._last) or last.kind is not FileKind.FILE:
            raise InvalidInput("the copy has contents that belong to no file, so nothing was copied")
        if last.size is not None and self.size + size - self._last_began > last.size:
            raise _resized(last)

    def check_whole(self) -> None:
        if not (last := self._last):
            raise InvalidInput("the copy is empty, so nothing was copied; try again")
        if last.kind is FileKind.FILE and last.size not in (None, self.size - self._last_began):
            raise _resized(last)

    def _admit_member(self, member: Member) -> None:
        if self._last:
            self.check_whole()
            known_size = member.kind is not FileKind.FILE or (member.size is not None and member.size >= 0)
            if not (self._is_inside(member.path) and known_size and b"\0" not in member.link):
                raise _refusal(member, "would land outside the copy")
            if member.kind is FileKind.HARD_LINK and not self._is_inside(member.link):
                raise _refusal(member, "is a hard link to a file outside the copy")
            if member.kind is not FileKind.FOLDER and member.path in self._folders:
                raise _refusal(member, "would replace a folder of the same copy")
        elif member.path or member.kind is not self.kind:
            raise _refusal(member, f"is not the {self.kind} that was asked for")
        if member.kind is FileKind.FOLDER:
            self._folders.add(member.path)
        self.files += member.kind in (FileKind.FILE, FileKind.HARD_LINK)
        self._last, self._last_began = member, self.size

    def _is_inside(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        plain = name not in (b"", b".", b"..") and b"\0" not in name and not path.startswith(b"/")
        return plain and folder in self._folders


def _resized(member: Member) -> InvalidInput:
    return _refusal(member, "changed its size while it was read", "try again")


def _refusal(member: Member, fault: str, advice: str = "check where it came from") -> InvalidInput:
    name = printable(member.path.decode(errors="replace"))[:200] or "."
    return InvalidInput(f"'{name}' {fault}, so nothing was copied; {advice}")
