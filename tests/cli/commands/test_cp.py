import hashlib
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest

from runwatch.core.client import files
from runwatch.core.model.audit import ListAudit
from tests.cli.driver import SCRATCH, only_line
from tests.core.files.trees import contents, make
from tests.lab import images
from tests.waiting import until

MEGABYTE = 1_000_000


@pytest.fixture
def home(reused_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return reused_home


def names_in(client, path):
    return [entry.name for entry in files.list_folder(client, SCRATCH, path).entries]


def trail(client, count):
    entries = client.call(ListAudit(action="file", limit=count))
    return [(entry.action, entry.outcome, entry.detail) for entry in reversed(entries)]


def peak_memory(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def test_a_copy_is_silent_and_is_audited_by_path_and_size(cli, client, tmp_path):
    make(tmp_path / "-a:b", {"one": "secret", "two": "22"})
    done = cli("cp", "./-a:b", f"{SCRATCH}:audited")
    assert (done.stdout, done.stderr) == (b"", b"")
    copied = cli.json("cp", f"{SCRATCH}:audited/one", "--", "-got")
    path = copied["path"].removesuffix("/one")
    assert copied == {
        "target": SCRATCH,
        "path": f"{path}/one",
        "local_path": str(tmp_path / "-got"),
        "kind": "file",
        "files": 1,
        "size": 6,
        "skipped": [],
    }
    assert trail(client, 4) == [
        ("file.upload", "accepted", path),
        ("file.upload", "done", f"{path}, 8 bytes in 2 files"),
        ("file.download", "accepted", f"{path}/one"),
        ("file.download", "done", f"{path}/one, 6 bytes"),
    ]


def test_a_dash_is_stdin_or_stdout(cli):
    for data in (os.urandom(70_000), b""):
        cli("cp", "-", f"{SCRATCH}:piped", input=data)
        assert cli("cp", f"{SCRATCH}:~/piped", "-").stdout == data


def test_a_pause_in_a_stdin_that_does_not_block_is_not_its_end(cli, client):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    files.write_file(client, SCRATCH, "paused/file", "old")
    copy = cli.start("cp", "-", f"{SCRATCH}:paused/file", stdin=reading)
    os.write(writing, b"one ")
    until(lambda: not select.select([reading], [], [], 0)[0], "the first part to be read")
    assert len(names_in(client, "paused")) == 2
    os.write(writing, b"two")
    os.close(writing)
    os.close(reading)
    assert (copy.wait(), files.read_file(client, SCRATCH, "paused/file")) == (0, b"one two")


def test_what_is_left_out_is_named(cli, tmp_path):
    os.mkfifo(make(tmp_path / "d", {"a": "a"}) / "pipe")
    assert "left out, as devices, FIFOs or sockets: pipe" in only_line(
        cli("cp", "d", f"{SCRATCH}:fifo").stderr
    )


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["a", "b"], 2, "neither side is in a target"),
        (["x:a", "y:b"], 2, "both sides are TARGET:PATH"),
        (["--json", f"{SCRATCH}:a", "-"], 2, "both need stdout"),
        (["nothing", f"{SCRATCH}:a"], 1, "there is no 'nothing' on this machine"),
        (["", f"{SCRATCH}:a"], 1, "'' is not a path"),
        (["local/scrach:a", "b"], 1, "did you mean local/scratch?"),
        (["-u", "root", "-", f"{SCRATCH}:a"], 1, "leave out --user"),
        (["-", f"{SCRATCH}:"], 1, "add its name to the destination"),
    ],
)
def test_a_mistake_is_one_line(cli, args, status, words):
    assert words in only_line(cli("cp", *args, status=status, input=b"text").stderr)


def test_a_read_only_host_gives_files_and_takes_none(cli, client):
    cli("cp", "-", f"{SCRATCH}:kept", input=b"old")
    cli("host", "edit", "local", "--read-only")
    try:
        assert "is read-only" in only_line(cli("cp", "-", f"{SCRATCH}:kept", status=1).stderr)
        assert trail(client, 1)[0][:2] == ("file.upload", "refused")
        assert cli("cp", f"{SCRATCH}:kept", "-").stdout == b"old"
    finally:
        cli("host", "edit", "local", "--writable")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_upload_whose_client_is_stopped_leaves_nothing(cli, client, number):
    files.write_file(client, SCRATCH, "stopped/file", "old")
    copy = cli.start("cp", "-", f"{SCRATCH}:stopped/file", stdin=subprocess.PIPE)
    copy.stdin.write(bytes(8 * MEGABYTE))
    copy.stdin.flush()
    copy.send_signal(number)
    assert copy.wait() in (130, -signal.SIGKILL)
    until(lambda: names_in(client, "stopped") == ["file"], "the hidden folder to go")
    until(lambda: trail(client, 1)[0][:2] == ("file.upload", "cancelled"), "the audit entry")
    assert files.read_file(client, SCRATCH, "stopped/file") == b"old"


@pytest.mark.parametrize(("path", "number"), [("endless/.", signal.SIGTERM), ("endless/f", signal.SIGKILL)])
def test_a_download_shows_a_bar_on_a_terminal_and_leaves_nothing_when_stopped(
    cli, terminal, tmp_path, path, number
):
    cli("exec", SCRATCH, "-c", "mkdir -p endless; truncate -s 100G endless/f")
    make(tmp_path, {"f": "old"})
    copy = terminal("runwatch", "cp", f"{SCRATCH}:{path}", ".")
    copy.expect("of 107.4 GB")
    copy.process.send_signal(number)
    copy.finish()
    assert contents(tmp_path) == {"f": "old"}


@pytest.mark.slow
def test_200_mb_go_to_a_service_and_back_exactly_in_flat_memory(cli, engine, start_container, monkeypatch):
    labels = ("--label", "com.docker.compose.project=big", "--label", "com.docker.compose.service=db")
    start_container(engine, images.GNU, *labels)
    monkeypatch.setenv("DOCKER_HOST", engine.docker_host)
    sent, block = hashlib.sha256(), os.urandom(MEGABYTE)
    upload = cli.start("cp", "--service", "db", "-", "docker/big:data", stdin=subprocess.PIPE)
    for number in range(200):
        sent.update(data := block[number:] + block[:number])
        upload.stdin.write(data)
    peaks = [peak_memory(upload.pid)]
    upload.stdin.close()
    assert upload.wait() == 0
    download = cli.start("cp", "--service", "db", "docker/big:data", "-")
    got = hashlib.sha256()
    for number in range(200):
        got.update(download.stdout.read(MEGABYTE))
        if number == 190:
            peaks.append(peak_memory(download.pid))
    assert (download.stdout.read(), download.wait(), got.digest()) == (b"", 0, sent.digest())
    assert max(*peaks, peak_memory(cli.json("supervisor status")["pid"])) < 100 * MEGABYTE
