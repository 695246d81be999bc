"""Finds fixed text in a block of bytes, at about the speed of grep."""

import ctypes
import re
import sys
from collections.abc import Callable


def _finder() -> Callable[[bytes, bytes], bool]:
    """On Linux, memmem is several times as fast as `in`."""
    if sys.platform != "linux":
        return bytes.__contains__
    memmem = ctypes.CDLL(None).memmem
    memmem.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    memmem.restype = ctypes.c_void_p
    return lambda block, needle: memmem(block, len(block), needle, len(needle)) is not None


_contains = _finder()


class Literal:
    def __init__(self, needle: bytes, *, any_case: bool) -> None:
        """With `any_case`, the needle is ASCII and has no capitals."""
        self._needle = needle
        self._capitals = set(needle.upper()) - set(needle) if any_case else set()
        self._to_line_end = re.compile(re.escape(needle) + b"().*")

    def count(self, block: bytes) -> int:
        """How many of its lines hold the needle."""
        if capitals := bytes(capital for capital in self._capitals if capital in block):
            # Lowering costs more than searching, so first look for a part that needs none.
            part = max(re.split(b"[%s]" % capitals.lower(), self._needle), key=len)
            if len(part) > 2 and not _contains(block, part):
                return 0
            block = block.lower()
        return len(self._to_line_end.findall(block)) if _contains(block, self._needle) else 0

    def flags(self, block: bytes) -> list[bool]:
        needle = self._needle
        return [needle in line for line in (block.lower() if self._capitals else block).split(b"\n")[:-1]]
