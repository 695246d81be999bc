"""Finds fixed text in a block of bytes, at about the speed of grep."""

import ctypes
import re
import sys
from collections.abc import Callable

SPARSE = 64  # past this many matches in a block, passes over the whole of it beat a loop
MARK, NOT_MARK = b"\xff", b"\xfe"  # neither is in any UTF-8
ALL_BUT_MARKS_AND_NEWLINES = bytes(set(range(256)) - {*MARK, *b"\n"})


def _finder() -> Callable[[bytes, bytes, int], int]:
    """As `bytes.find`. On Linux, memmem is up to twice as fast."""
    if sys.platform != "linux":
        return bytes.find
    memmem = ctypes.CDLL(None).memmem
    memmem.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
    memmem.restype = ctypes.c_void_p

    def find(block: bytes, needle: bytes, start: int) -> int:
        address = ctypes.c_void_p.from_buffer_copy(ctypes.c_char_p(block)).value or 0
        found = memmem(address + start, len(block) - start, needle, len(needle))
        return -1 if found is None else int(found - address)

    return find


_find = _finder()


class Literal:
    def __init__(self, needle: bytes, *, any_case: bool) -> None:
        """With `any_case`, the needle is ASCII and has no capitals."""
        self._needle = needle
        self._capitals = set(needle.upper()) - set(needle) if any_case else set()

    def count(self, block: bytes) -> int:
        """How many of its lines hold the needle."""
        if capitals := bytes(capital for capital in self._capitals if capital in block):
            # Lowering costs more than searching, so first look for a part that needs none.
            part = max(re.split(b"[%s]" % capitals.lower(), self._needle), key=len)
            if len(part) > 2 and _find(block, part, 0) < 0:
                return 0
            block = block.lower()
        start = 0
        for found in range(SPARSE):
            if (at := _find(block, self._needle, start)) < 0:
                return found
            start = block.find(b"\n", at) + 1 or len(block)
        marked = block[start:].replace(MARK, NOT_MARK).replace(self._needle, MARK + self._needle[1:])
        return SPARSE + marked.translate(None, ALL_BUT_MARKS_AND_NEWLINES).count(MARK + b"\n")

    def flags(self, block: bytes) -> list[bool]:
        needle = self._needle
        return [needle in line for line in (block.lower() if self._capitals else block).split(b"\n")[:-1]]
