"""What holds on every kind of host and of sh."""

import io
import os
import tarfile

import pytest

from runwatch.core.client import files
from runwatch.core.model.errors import Conflict, NotFound
from runwatch.core.model.files import FileKind
from tests.core.files.trees import LONG_AGO, ODD_NAMES, Desk, Endless, described, make, varied
from tests.core.sharing import on_each_shell, on_every_kind
from tests.waiting import until


@pytest.fixture
def desk(site):
    return Desk(site)


@on_every_kind
def test_a_folder_comes_back_as_it_went(desk, tmp_path):
    source = varied(tmp_path / "source")
    sent = desk.up(source, "new/parents/copy")
    assert (
        desk.look("cat new/parents/copy/中文.txt; new/parents/copy/bin/run && echo ' ran'") == "中文.txt ran"
    )
    got = desk.down("new/parents/copy", tmp_path / "also/new/back")
    assert described(tmp_path / "also/new/back") == described(source)
    size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file() and not path.is_symlink())
    assert (sent.files, sent.size) == (got.files, got.size) == (len(ODD_NAMES) + 4, size)


@on_each_shell
def test_a_file_keeps_its_name_mode_and_time(desk, tmp_path):
    name = '-it\'s a "中文" $(x) *\n'
    (source := tmp_path / name).write_bytes(data := os.urandom(3_000_000))
    source.chmod(0o4750)
    os.utime(source, (LONG_AGO, LONG_AGO))
    told = []
    desk.up(source, "in/", progress=lambda *figures: told.append(figures))
    assert desk.look("stat -c '%a %s %Y' in/*") == f"750 3000000 {LONG_AGO}"
    desk.down(f"in/{name}", f"{tmp_path}/out/", progress=lambda *figures: told.append(figures))
    assert described(tmp_path / "out") == {name: ("-rwxr-x---", LONG_AGO, data)}
    assert {total for _, total in told} == {3_000_000}
    assert told[-1] == (3_000_000, 3_000_000)


@on_each_shell
def test_a_folder_merges_into_one_that_exists(desk, tmp_path):
    many = {f"f{number}": "new" for number in range(140)}
    source = make(tmp_path / "app", {"both": "new", "link": "new", "sub": many, "fresh": {"x": "new"}})
    desk.look(
        "mkdir -p app/sub; for f in app/both app/kept app/sub/f7; do echo old >$f; done; ln -s sub app/link"
    )
    desk.up(source, ".")
    assert desk.look("cd app; cat both link sub/f7 fresh/x kept; ls -A sub | wc -l") == "newnewnewnewold\n140"
    assert desk.look("ls -A app").split() == ["both", "fresh", "kept", "link", "sub"]


@on_each_shell
def test_a_merge_that_cannot_finish_changes_nothing(desk, tmp_path):
    desk.look("mkdir -p app/z; echo old >app/a")
    with pytest.raises(Conflict, match="app/z is a folder, where a file is needed"):
        desk.up(make(tmp_path / "app", {"a": "new", "z": "a file"}), ".")
    assert (desk.look("cat app/a"), desk.names()) == ("old", ["app", "app/a", "app/z"])


@on_each_shell
def test_writing_goes_through_a_link_and_keeps_the_mode(desk):
    site = desk.site
    desk.look("echo old >real; chmod 640 real; ln -s real link")
    files.write_file(site.client, site.target, f"{desk.folder}/link", "né")
    assert desk.look("stat -c %a real; readlink link; cat real").split() == ["640", "real", "né"]
    assert files.read_file(site.client, site.target, f"{desk.folder}/link") == "né".encode()


@on_each_shell
def test_a_stream_is_a_file_or_an_archive(desk):
    desk.up(io.BytesIO(b"piped"), "d/sub/file")
    desk.look("ln d/sub/file d/twin; mkfifo d/pipe")
    copied = desk.down("d", archive := io.BytesIO())
    assert (copied.files, copied.skipped) == (2, ("pipe",))
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
        assert sorted(tar.getnames()) == ["d", "d/sub", "d/sub/file", "d/twin"]
    desk.up(io.BytesIO(archive.getvalue()), "again/")
    assert desk.look("cat again/d/twin again/d/sub/file") == "pipedpiped"


@on_each_shell
def test_a_folder_is_listed(desk, tmp_path):
    site = desk.site
    desk.up(varied(tmp_path / "source"), "d")
    desk.look("ln -s bin d/to-bin; mkfifo d/pipe")
    folder = files.list_folder(site.client, site.target, f"{desk.folder}/d/bin/..")
    assert folder.path == desk.look("cd d; pwd")
    entries = {entry.name: entry for entry in folder.entries}
    assert list(entries)[:3] == ["bin", "to-bin", "void"]
    assert all(entries[name].size == len(name.encode()) for name in ODD_NAMES)
    assert (entries["void"].mode, entries["empty"].modified_at.timestamp()) == (0o710, LONG_AGO)
    assert (entries["dangling"].link, entries["pipe"].kind) == ("-no such\n", FileKind.OTHER)


@on_each_shell
def test_what_cannot_be_copied_is_named(desk, tmp_path):
    desk.look("echo x >file; mkfifo pipe")
    with pytest.raises(NotFound, match=f"there is no {desk.site.target}:/.*/nothing;"):
        desk.down("nothing", tmp_path / "out")
    with pytest.raises(Conflict, match="is a device, a FIFO or a socket"):
        desk.down("pipe", tmp_path / "out")
    with pytest.raises(Conflict, match="/file is not a folder"):
        desk.up(io.BytesIO(b"x"), "file/below")
    assert (list(tmp_path.iterdir()), desk.names()) == ([], ["file", "pipe"])


@on_every_kind
def test_an_interrupted_upload_leaves_the_old_file_and_nothing_else(desk):
    def interrupt():
        assert desk.look("cat file; ls -A | wc -l") == "old\n2"
        raise KeyboardInterrupt

    desk.look("echo old >file")
    with pytest.raises(KeyboardInterrupt):
        desk.up(Endless(interrupt), "file")
    until(lambda: desk.names() == ["file"], "the hidden folder to go")
    assert desk.look("cat file") == "old"
