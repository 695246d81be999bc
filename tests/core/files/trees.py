"""Folders to copy, and ways to look at what has arrived."""

import io
import os
import secrets
import stat

from runwatch.core.client import files

ODD_NAMES = [
    "a b",
    'it\'s "x"',
    "-rf",
    "中文.txt",
    "$(touch x) `y`",
    "*",
    "back\\slash",
    "new\nline\n",
    ".dot",
    "n" * 200,
]
LONG_AGO = 1_000_000_000


def make(folder, contents):
    """Text makes a file, and a dict a folder."""
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        if isinstance(content, dict):
            make(folder / name, content)
        else:
            (folder / name).write_text(content)
    return folder


def varied(folder):
    make(
        folder, {name: name for name in ODD_NAMES} | {"empty": "", "void": {}, "bin": {"run": "#!/bin/sh\n"}}
    )
    (folder / "bin" / "run").chmod(0o751)
    (folder / "void").chmod(0o710)
    (folder / "bin" / "blob").write_bytes(os.urandom(1_200_001))
    (folder / os.fsdecode(b"latin-\xe9")).write_text("not UTF-8")
    (folder / "to run").symlink_to("bin/run")
    (folder / "outward").symlink_to("/etc/passwd")
    (folder / "dangling").symlink_to("-no such\n")
    for path in folder.rglob("*"):
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
    return folder


def described(folder):
    """All that a copy keeps."""
    found = {}
    for path in folder.rglob("*"):
        status, name = path.lstat(), str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = str(path.readlink())
        elif path.is_dir():
            found[name] = stat.filemode(status.st_mode)
        else:
            found[name] = (stat.filemode(status.st_mode), int(status.st_mtime), path.read_bytes())
    return found


def contents(folder):
    return {
        path.name: contents(path) if path.is_dir() else path.read_text() for path in sorted(folder.iterdir())
    }


def once(deed, past=0):
    """As a `progress`, it acts when more bytes than `past` have moved."""
    done = []
    return lambda size, _: size > past and not done and done.append(deed())


class Desk:
    """A folder of its own in a target, by a relative path."""

    def __init__(self, site):
        self.site, self.folder = site, f"desk-{secrets.token_hex(4)}"
        site.look(f"mkdir {self.folder}")

    def up(self, source, path, **options):
        return files.upload(self.site.client, source, self.site.target, f"{self.folder}/{path}", **options)

    def down(self, path, destination, **options):
        return files.download(
            self.site.client, self.site.target, f"{self.folder}/{path}", destination, **options
        )

    def look(self, script):
        return self.site.look(f"cd {self.folder}\n{script}")

    def names(self):
        return sorted(self.look("find . | cut -c3-").split())


class Endless(io.RawIOBase):
    """Input that goes on for ever, and calls `midway` once some of it must have arrived."""

    def __init__(self, midway):
        self._midway, self._reads = midway, 0

    def read(self, size):
        self._reads += 1
        if self._reads == 8:
            self._midway()
        return bytes(size)
