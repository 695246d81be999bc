"""Uploads of files that are larger than every buffer on the way."""

import hashlib
import os
import subprocess
import sys
from contextlib import closing

import pytest

from runwatch.core.client import files
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import FileKind, Location, Member, Upload, WriteUpload
from tests.core.files.trees import Desk, make, once
from tests.core.sharing import on_every_kind
from tests.waiting import until

SIZE = 9_000_001  # more than all the buffers on the way, and no multiple of a block


@pytest.fixture
def desk(open_site, engine):
    return Desk(open_site(engine))


@pytest.fixture
def large(tmp_path):
    (path := make(tmp_path / "d", {"z": "last"}) / "large").write_bytes(os.urandom(SIZE))
    return path


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def arrived(desk, name):
    return desk.look(f"sha256sum <{name}").split()[0]


@on_every_kind
def test_large_files_arrive_alone_or_among_small_ones(site, large):
    desk = Desk(site)
    (second := large.with_name("larger")).write_bytes(os.urandom(1 << 20))
    assert desk.up(large, "one").size == SIZE
    assert desk.up(large.parent, "d").size == SIZE + (1 << 20) + 4
    assert site.call(ListAudit())[0].detail.endswith(f", {SIZE + (1 << 20) + 4} bytes in 3 files")
    assert [arrived(desk, name) for name in ("one", "d/large", "d/larger", "d/z")] == [
        digest(path) for path in (large, large, second, large.with_name("z"))
    ]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_raising_from_the_progress_stops_it(desk, large, error):
    def stop():
        raise error

    desk.look("echo old >one")
    with pytest.raises(error):
        desk.up(large, "one", progress=once(stop))
    until(lambda: desk.names() == ["one"], "the hidden folder to go")
    assert desk.look("cat one") == "old"


@pytest.mark.parametrize("size", [SIZE - 3_000_000, SIZE + 3_000_000])
def test_a_file_whose_size_changes_is_read_to_its_end(desk, large, size):
    assert desk.up(large, "one", progress=once(lambda: os.truncate(large, size))).size == size
    assert arrived(desk, "one") == digest(large)


def test_a_folder_is_refused_if_a_file_shrinks_meanwhile(desk, large):
    with pytest.raises(InvalidInput, match="'large' changed its size while it was read"):
        desk.up(large.parent, "d", progress=once(lambda: os.truncate(large, SIZE - 3_000_000)))
    until(lambda: desk.names() == [], "the hidden folder to go")


def test_a_failed_upload_does_not_end_a_program_that_dies_of_broken_pipes(open_site, engine, large):
    site = open_site(engine)
    script = """
import signal, sys, runwatch
from runwatch.core.client import blocking, files
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    files.upload(blocking.SupervisorClient(sys.argv[1]), *sys.argv[2:])
except runwatch.RunwatchError as error:
    print(error)
"""
    os.truncate(large, 200_000_000)
    argv = [sys.executable, "-c", script, site.client.paths.state_dir, large, site.target, "/dev/shm/"]
    assert "its disk is full" in subprocess.check_output(argv, text=True)


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ([Member(b"a", FileKind.FILE, size=599)], "'a' changed its size"),
        ([], "contents that belong to no file"),
    ],
)
def test_contents_that_fit_no_file_are_refused(client, members, complaint):
    request = Upload(Location("local/scratch", "d"), FileKind.FOLDER)
    with closing(client.stream(request)) as replies:
        client.call(
            WriteUpload(
                next(replies).upload, [Member(b"", FileKind.FOLDER), *members, memoryview(bytes(600))]
            )
        )
        with pytest.raises(InvalidInput, match=complaint):
            next(replies)
    assert files.list_folder(client, "local/scratch").entries == []
