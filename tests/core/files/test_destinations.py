"""Where a copy lands, and that a download lands nowhere else."""

import io
import os
import tarfile

import pytest

from runwatch.core.client import files
from runwatch.core.model.errors import Conflict, InvalidInput, RunwatchError, TooLarge
from runwatch.core.model.files import LARGEST_FILE
from tests import sites
from tests.core.files.trees import Desk, contents, make
from tests.lab import images
from tests.waiting import until

SOURCES = {"f": "file", "d": {"x": "inner"}}
# As `cp -R` has them, but that parents are created. The destination holds the folder `e` and the file `g`.
RULES = [
    ("f", "new", {"new": "file"}),
    ("f", "g", {"g": "file"}),
    ("f", "e", {"e": {"f": "file"}}),
    ("f", "new/", {"new": {"f": "file"}}),
    ("f", "a/b", {"a": {"b": "file"}}),
    ("d", "new", {"new": {"x": "inner"}}),
    ("d/", "new/", {"new": {"x": "inner"}}),
    ("d", "e", {"e": {"d": {"x": "inner"}}}),
    ("d/", "e/", {"e": {"d": {"x": "inner"}}}),
    ("d/.", "e", {"e": {"x": "inner"}}),
    ("d/.", "new/.", {"new": {"x": "inner"}}),
    ("d", "g", None),
    ("f", "g/", None),
    ("f/", "new", None),
]
BEFORE = {"e": {}, "g": "old"}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    with sites.opened(tmp_path_factory.mktemp("home")) as site:
        files.upload(site.client, make(tmp_path_factory.mktemp("sources"), SOURCES), site.target, "sources")
        yield site


def download(site, path, destination):
    return files.download(site.client, site.target, path, destination)


@pytest.mark.parametrize(("source", "destination", "changes"), RULES)
def test_both_ways_follow_the_rules_of_cp(scratch, tmp_path, source, destination, changes):
    here, sources, there = make(tmp_path / "here", BEFORE), make(tmp_path / "s", SOURCES), tmp_path.name
    files.upload(scratch.client, here, scratch.target, there)
    for copy in (
        lambda: files.upload(scratch.client, f"{sources}/{source}", scratch.target, f"{there}/{destination}"),
        lambda: download(scratch, f"sources/{source}", f"{here}/{destination}"),
    ):
        if changes:
            copy()
        else:
            with pytest.raises(RunwatchError):
                copy()
    download(scratch, there, tmp_path / "there")
    assert contents(here) == contents(tmp_path / "there") == BEFORE | (changes or {})


def test_a_link_that_one_download_made_is_not_followed_by_the_next(scratch, tmp_path):
    outside, out = make(tmp_path / "outside", {"x": "mine"}), make(tmp_path / "out", {})
    desk = Desk(scratch)
    desk.look(f"ln -s {outside} d; ln -s {outside}/x f")
    desk.down(".", out)
    for path, destination in (
        ("sources/.", out),
        ("sources/d", out),
        ("sources/f", out),
        ("sources/f", out / "f"),
    ):
        with pytest.raises(Conflict, match="is a link"):
            download(scratch, path, destination)
    (out / "d").unlink()
    download(scratch, "sources/.", out)
    assert (contents(out), contents(outside)) == (SOURCES, {"x": "mine"})


def test_a_device_or_a_pipe_that_is_named_is_written_to_and_not_replaced(scratch):
    reading, writing = os.pipe()
    download(scratch, "sources/f", f"/dev/fd/{writing}")
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert pipe.read() == "file"


def test_a_file_read_or_written_whole_has_a_limit(scratch):
    files.write_file(scratch.client, scratch.target, "large", bytes(LARGEST_FILE))
    assert len(files.read_file(scratch.client, scratch.target, "large")) == LARGEST_FILE
    scratch.look("echo >>large")
    with pytest.raises(TooLarge, match="10 MiB"):
        files.read_file(scratch.client, scratch.target, "large")
    with pytest.raises(TooLarge, match="10 MiB"):
        files.write_file(scratch.client, scratch.target, "large", bytes(LARGEST_FILE + 1))


def archive(*entries):
    """Each is a name, and perhaps a type and what it links to."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, kind, link in ((*entry, tarfile.REGTYPE, "")[:3] for entry in entries):
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.size = kind, link, 3 * (kind == tarfile.REGTYPE)
            tar.addfile(info, io.BytesIO(b"bad"))
    return buffer.getvalue()


def folder(name):
    return name, tarfile.DIRTYPE, ""


ESCAPES = {
    "dots": lambda outside: [("./../outside/x",)],
    "dots in a folder": lambda outside: [folder("./a"), ("./a/../../outside/x",)],
    "an absolute name": lambda outside: [(f"{outside}/x",)],
    "through a link": lambda outside: [("./a", tarfile.SYMTYPE, str(outside)), ("./a/x",)],
    "onto a link": lambda outside: [("./a", tarfile.SYMTYPE, f"{outside}/x"), ("./a",)],
    "a folder onto a link": lambda outside: [
        ("./a", tarfile.SYMTYPE, str(outside)),
        folder("./a"),
        ("./a/x",),
    ],
    "a link onto a folder": lambda outside: [
        folder("./a"),
        ("./a", tarfile.SYMTYPE, str(outside)),
        ("./a/x",),
    ],
    "a hard link": lambda outside: [("./a", tarfile.LNKTYPE, f"{outside}/x")],
    "a hard link through a link": lambda outside: [
        ("./a", tarfile.SYMTYPE, str(outside)),
        ("./b", tarfile.LNKTYPE, "./a/x"),
    ],
}


@pytest.fixture(scope="module")
def lying(engine, tmp_path_factory):
    """Its `tar` prints the archive that a test has put there."""
    with sites.opened(tmp_path_factory.mktemp("home"), engine, images.GNU) as site:
        files.write_file(site.client, site.target, "/bin/tar", "#!/bin/sh\ncat /archive\n")
        yield site


@pytest.mark.parametrize("escape", ESCAPES)
def test_an_archive_that_leads_outside_is_refused_whole(lying, tmp_path, escape):
    outside = make(tmp_path / "outside", {"x": "mine"})
    entries = ESCAPES[escape](outside)
    files.write_file(lying.client, lying.target, "/archive", archive(folder("."), ("./first",), *entries))
    with pytest.raises(RunwatchError):
        download(lying, "/tmp", tmp_path / "out")
    assert contents(tmp_path) == {"outside": {"x": "mine"}}
    assert (outside / "x").stat().st_nlink == 1


def test_devices_are_left_out_and_named(lying, tmp_path):
    entries = (folder("."), ("./null", tarfile.CHRTYPE, ""), ("./disk", tarfile.BLKTYPE, ""), ("./a",))
    files.write_file(lying.client, lying.target, "/archive", archive(*entries))
    assert download(lying, "/tmp", tmp_path / "out").skipped == ("null", "disk")
    assert contents(tmp_path / "out") == {"a": "bad"}


def test_an_archive_on_stdin_needs_no_folders_and_may_not_leave_its_own(scratch):
    desk = Desk(scratch)
    desk.up(io.BytesIO(archive(("a/b/c",))), "in/")
    for stream in (archive(("ok",), ("../x",)), archive(("/x",)), b"no archive" * 99, archive(("x",))[:513]):
        with pytest.raises(InvalidInput):
            desk.up(io.BytesIO(stream), "in")
    until(lambda: desk.names() == ["in", "in/a", "in/a/b", "in/a/b/c"], "the hidden folders to go")
