"""Large files go through a pipe where they can, and arrive the same where they can't."""

import errno
import hashlib
import os
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from runwatch.core.client import files
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import FileKind, Location, Member, Upload, WriteUpload
from tests.core.files.trees import Desk, make, once
from tests.core.sharing import on_every_kind
from tests.waiting import until

pytestmark = pytest.mark.skipif(not hasattr(os, "splice"), reason="only Linux can splice")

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


def watch_pieces(client, monkeypatch):
    """Fills with the size of each piece of contents that takes the socket."""
    sizes, call = [], client.call

    def watched(request):
        if isinstance(request, WriteUpload):
            sizes.extend(len(piece) for piece in request.pieces if not isinstance(piece, Member))
        return call(request)

    monkeypatch.setattr(client, "call", watched)
    return sizes


def pipes(site):
    return list(site.client.paths.pipes_dir.iterdir())


@on_every_kind
def test_large_files_take_the_pipe_alone_or_among_small_ones(site, large, monkeypatch):
    desk, sizes = Desk(site), watch_pieces(site.client, monkeypatch)
    (second := large.with_name("larger")).write_bytes(os.urandom(1 << 20))
    assert desk.up(large, "one").size == SIZE
    assert desk.up(large.parent, "d").size == SIZE + (1 << 20) + 4
    assert sizes == [4]
    assert site.call(ListAudit())[0].detail.endswith(f", {SIZE + (1 << 20) + 4} bytes in 3 files")
    assert [arrived(desk, name) for name in ("one", "d/large", "d/larger", "d/z")] == [
        digest(path) for path in (large, large, second, large.with_name("z"))
    ]


def test_the_pipe_is_private_and_goes_with_its_upload(desk, large):
    def open_pipes():
        return sum(path.is_fifo() for path in Path("/proc/self/fd").iterdir())

    modes, before = [], open_pipes()
    for _ in range(3):
        desk.up(large, "one", progress=once(lambda: modes.extend(p.stat().st_mode for p in pipes(desk.site))))
    assert (list(map(stat.filemode, modes)), pipes(desk.site)) == (["prw-------"] * 3, [])
    assert open_pipes() == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_raising_from_the_progress_stops_it(desk, large, error):
    def stop():
        raise error

    desk.look("echo old >one")
    with pytest.raises(error):
        desk.up(large, "one", progress=once(stop))
    until(lambda: desk.names() == ["one"] and not pipes(desk.site), "the hidden folder and the pipe to go")
    assert desk.look("cat one") == "old"


@pytest.mark.parametrize("size", [SIZE - 3_000_000, SIZE + 3_000_000])
def test_a_file_whose_size_changes_is_read_to_its_end(desk, large, size):
    assert desk.up(large, "one", progress=once(lambda: os.truncate(large, size))).size == size
    assert arrived(desk, "one") == digest(large)


def test_a_folder_is_refused_if_a_file_shrinks_meanwhile(desk, large):
    with pytest.raises(InvalidInput, match="'large' changed its size while it was read"):
        desk.up(large.parent, "d", progress=once(lambda: os.truncate(large, SIZE - 3_000_000)))
    until(lambda: desk.names() == [], "the hidden folder to go")


@pytest.mark.parametrize("good_splices", [0, 3, 4])
def test_pieces_take_over_where_the_kernel_gives_up(desk, large, monkeypatch, good_splices):
    sizes, splice, allowed = watch_pieces(desk.site.client, monkeypatch), os.splice, [0] * good_splices

    def failing(*arguments):
        if not allowed:
            raise OSError(errno.EINVAL, "as on a file system that can't splice")
        allowed.pop()
        return splice(*arguments)

    monkeypatch.setattr(os, "splice", failing)
    desk.up(large.parent, "d")
    assert (arrived(desk, "d/large"), desk.look("cat d/z")) == (digest(large), "last")
    assert (sum(sizes) < SIZE) == bool(good_splices)


def test_it_does_without_a_pipe_that_cannot_be_made(desk, large):
    desk.site.client.open()
    desk.site.client.paths.pipes_dir.write_text("in the way")
    desk.up(large, "one")
    assert arrived(desk, "one") == digest(large)


def test_a_failed_upload_does_not_end_a_program_that_dies_of_broken_pipes(open_site, engine, large):
    site = open_site(engine)
    script = """
import signal, sys, runwatch
from runwatch.core.client import blocking, files
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    files.upload(blocking.Client(sys.argv[1]), *sys.argv[2:])
except runwatch.RunwatchError as error:
    print(error)
"""
    os.truncate(large, 200_000_000)
    argv = [sys.executable, "-c", script, site.client.paths.state_dir, large, site.target, "/dev/shm/"]
    assert "its disk is full" in subprocess.check_output(argv, text=True)


@pytest.mark.parametrize(
    ("wants_pipe", "members", "complaint"),
    [
        (False, [Member(b"a", FileKind.FILE, size=600)], "this upload has no pipe"),
        (True, [Member(b"a", FileKind.FILE, size=599)], "'a' changed its size"),
        (True, [], "contents that belong to no file"),
    ],
)
def test_what_is_announced_for_the_pipe_is_checked_before_it_comes(client, wants_pipe, members, complaint):
    request = Upload(Location("local/scratch", "d"), FileKind.FOLDER, wants_pipe=wants_pipe)
    with closing(client.stream(request)) as replies:
        client.call(WriteUpload(next(replies).upload, [Member(b"", FileKind.FOLDER), *members], piped=600))
        with pytest.raises(InvalidInput, match=complaint):
            next(replies)
    assert files.list_folder(client, "local/scratch").entries == []
