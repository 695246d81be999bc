from datetime import timedelta

import pytest

from runwatch.core.model.errors import NotAllowed
from runwatch.core.model.files import CopyStarted, Download, FileEntry, FileKind, Folder, ListFolder, Member
from tests.tui.stage import NOW

CONFIG = "[server]\r\nport = 8080\n\tname = '[/bold] 中文'\nbanner = \x1b[2J\x1b]0;title\x07\n".encode()


def entry(name, size=0, *, kind=FileKind.FILE, mode=0o644, days=0, **more):
    modified = NOW - timedelta(days=days, minutes=20)
    return FileEntry(name=name, kind=kind, size=size, mode=mode, modified_at=modified, **more)


def folder(name, **more):
    return entry(name, kind=FileKind.FOLDER, mode=0o755, is_folder=True, **more)


@pytest.fixture
def shop(stage, tmp_path, monkeypatch):
    """Files in every target, and a home folder that is the working one."""
    stage.folders = {
        "/srv": [folder("releases"), folder("shop")],
        "/srv/shop": [
            entry("current", kind=FileKind.LINK, mode=0o777, link="../releases/2.4", is_folder=True, days=2),
            folder("private", days=40),
            folder("uploads"),
            entry("[@click=app.quit]\x1b[31m.txt", 12, days=400),
            entry("app.toml", len(CONFIG), days=2),
            entry("control", kind=FileKind.OTHER, mode=0o600),
            entry("dump.sql.gz", 480_000_000),
            entry("migrate.sh", 1830, mode=0o755, days=40),
            entry("订单 2026.csv", 52_300),
        ],
        "/srv/shop/uploads": [],
    }
    stage.contents = {
        "/srv/shop/app.toml": CONFIG + b"long = " + b"0123456789" * 14 + b"\n",
        "/srv/shop/dump.sql.gz": b"\x1f\x8b\x08\0dump.sql" + bytes(range(256)) * 2000,
    }

    def listed(request):
        path, target = request.location.path or "/srv/shop", request.location.target
        if path not in stage.folders and not request.location.user:
            raise NotAllowed(f"can't read {target}:{path}: permission denied; try as another user")
        return Folder(target=target, path=path, entries=stage.folders.get(path, [entry("key.pem", 1700)]))

    async def sent(request):
        data = stage.contents[request.location.path]
        yield CopyStarted(request.location.target, request.location.path, FileKind.FILE, len(data))
        yield [Member(b"", FileKind.FILE), memoryview(data)[: request.head]]

    stage.answers |= {ListFolder: listed, Download: sent}
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return stage
