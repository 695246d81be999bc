"""Users, mounts, and images that lack something."""

import io

import pytest

from runwatch.core.client import files
from runwatch.core.model.errors import HostFailed, NotAllowed, NotFound, Unsupported
from runwatch.core.model.hosts import AddHost, Endpoint
from tests import sites
from tests.core.files.trees import Desk, contents, described, make, varied
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.one_of("mounted")


@pytest.fixture(scope="module", params=[images.BUSYBOX, images.GNU])
def mounted(request, engine, tmp_path_factory):
    """Runs as nobody, with every kind of mount. `outside` is the source of its binds."""
    outside = make(tmp_path_factory.mktemp("outside"), {"bind": {}, "sealed": {"a": "old"}, "conf": "old"})
    for name in ("bind", "conf"):
        (outside / name).chmod(0o777)
    options = [
        *("--user", "nobody", "--workdir", "/tmp", "--volume", "/volume"),
        *("--tmpfs", "/memory", "--tmpfs", "/tmp/app/small:size=1m,mode=1777"),
        *("--volume", f"{outside}/bind:/bind", "--volume", f"{outside}/sealed:/sealed:ro"),
        *("--volume", f"{outside}/conf:/etc/conf", "--volume", f"{outside}/conf:/tmp/app/conf"),
    ]
    with sites.opened(tmp_path_factory.mktemp("home"), engine, request.param, *options) as site:
        engine.docker("exec", "-u", "root", site.container, "chmod", "777", "/volume", "/tmp/app")
        site.outside = outside
        yield site


def write(site, path, content="new", **options):
    return files.write_file(site.client, site.target, path, content, **options)


@pytest.mark.parametrize("folder", ["/tmp", "/volume", "/memory", "/bind"])
def test_on_every_mount_the_containers_user_can_change_what_arrives(mounted, folder, tmp_path):
    source = make(tmp_path / "site", {"run": "one\n"})
    (source / "run").chmod(0o750)
    files.upload(mounted.client, source, mounted.target, f"{folder}/")
    files.upload(mounted.client, source / "run", mounted.target, f"{folder}/site/deep/")
    script = f"cd {folder}/site; echo two >>deep/run; stat -c '%u %a' . run deep/run"
    assert mounted.look(script).splitlines() == ["65534 755", "65534 750", "65534 750"]
    files.download(mounted.client, mounted.target, f"{folder}/site", tmp_path / "back")
    assert contents(tmp_path / "back") == {"deep": {"run": "one\ntwo\n"}, "run": "one\n"}


def test_a_read_only_mount_is_read_and_refuses_writing(mounted, tmp_path):
    assert files.read_file(mounted.client, mounted.target, "/sealed/a") == b"old"
    for path in ("/sealed/a", "/sealed/new/b"):
        with pytest.raises(NotAllowed, match="the file system is read-only"):
            write(mounted, path, user="root")
    with pytest.raises(NotAllowed, match="the file system is read-only"):
        files.upload(mounted.client, make(tmp_path / "sealed", {"a": "new"}), mounted.target, "/", user="0")
    assert contents(mounted.outside / "sealed") == {"a": "old"}


@pytest.mark.parametrize("user", [None, "root"])
def test_a_file_that_is_itself_a_mount_is_written(mounted, user):
    write(mounted, "/etc/conf", f"by {user}", user=user)
    assert (mounted.outside / "conf").read_text() == f"by {user}"
    assert mounted.look("ls -A /etc /tmp | grep runwatch") == ""


def test_a_merge_reaches_the_mounts_inside_its_folder(mounted, tmp_path):
    source = make(tmp_path / "app", {"conf": "merged", "small": {"sub": {"a": "in memory"}}})
    files.upload(mounted.client, source, mounted.target, "")
    assert mounted.look("cat app/small/sub/a; find app | grep runwatch") == "in memory"
    assert (mounted.outside / "conf").read_text() == "merged"


def test_the_users_permissions_hold_and_another_user_can_be_named(mounted, tmp_path):
    with pytest.raises(NotAllowed, match=r"can't write .*:/etc/x/y: permission denied; .*--user root"):
        write(mounted, "/etc/x/y")
    write(mounted, "vault/key", mode=0o600, user="root")
    for path in ("vault/key", "vault"):
        with pytest.raises(NotAllowed, match=r"can't read .*:/tmp/vault/key: permission denied"):
            files.download(mounted.client, mounted.target, path, tmp_path / "out")
    with pytest.raises(NotAllowed, match="permission denied"):
        files.list_folder(mounted.client, mounted.target, "/root")
    with pytest.raises(HostFailed, match="no user 'ghost'"):
        write(mounted, "x", user="ghost")
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_root_replaces_keeps_its_owner(mounted):
    write(mounted, "own", "old")
    write(mounted, "own", user="root")
    assert mounted.look("stat -c %u own; cat own").split() == ["65534", "new"]


def test_a_full_disk_keeps_the_old_file_and_gets_its_space_back(mounted, tmp_path):
    write(mounted, "app/small/data", "old")
    source = make(tmp_path / "small", {"data": "x" * 3_000_000})
    for local, path in ((source / "data", "app/small"), (source, "app"), (source, "app/small/new")):
        with pytest.raises(HostFailed, match="its disk is full"):
            files.upload(mounted.client, local, mounted.target, path)
    with pytest.raises(HostFailed, match="its disk is full"):
        files.upload(mounted.client, f"{tmp_path}/.", mounted.target, "app")
    assert mounted.look("cat app/small/data; find app | grep -e runwatch -e new") == "old"


def test_no_process_is_left_by_a_download_that_is_given_up(mounted):
    mounted.look("truncate -s 500G /volume/huge")
    assert files.read_file(mounted.client, mounted.target, "/volume/huge", head=5) == bytes(5)
    until(lambda: not mounted.leftovers(), "its processes to end")


def test_a_file_of_proc_is_read_to_its_end(mounted):
    assert files.read_file(mounted.client, mounted.target, "/proc/1/cmdline") == b"sleep\x00100000\x00"


def test_folders_are_copied_where_there_is_no_tar(open_site, engine, tmp_path):
    desk = Desk(open_site(engine, images.GNU))
    assert desk.look("rm /bin/tar; command -v tar") == ""
    desk.up(source := varied(tmp_path / "source"), "copy")
    desk.down("copy", tmp_path / "back")
    assert described(tmp_path / "back") == described(source)


def test_a_stopped_container_gives_its_files_but_no_listing(open_site, engine, tmp_path):
    site = open_site(engine, images.BUSYBOX, "--workdir", "/tmp")
    files.upload(site.client, source := varied(tmp_path / "source"), site.target, "logs")
    engine.docker("stop", site.container)
    assert files.download(site.client, site.target, "logs", tmp_path / "back").path == "/tmp/logs"
    assert described(tmp_path / "back") == described(source)
    assert files.read_file(site.client, site.target, "logs/to run") == b"#!/bin/sh\n"
    with pytest.raises(NotFound):
        files.read_file(site.client, site.target, "logs/nothing")
    with pytest.raises(Unsupported, match="is stopped, so files can only be copied"):
        files.list_folder(site.client, site.target)


def test_a_container_with_no_shell_gives_its_files_but_never_those_under_a_tmpfs(open_site, engine):
    site = open_site(engine, images.NOSHELL, "--tmpfs", "/root")
    assert files.read_file(site.client, site.target, "etc/group") == images.ACCOUNTS["etc/group"].encode()
    for path in ("/root", "/", "/usr/bin/../root/x"):
        with pytest.raises(Unsupported, match="has no shell, and /root is in memory"):
            files.download(site.client, site.target, path, io.BytesIO())
    with pytest.raises(Unsupported, match="leave out --user"):
        files.read_file(site.client, site.target, "etc/group", user="nobody")


def test_a_file_passes_over_tls(open_site, engine):
    site = open_site(engine)
    site.call(AddHost("tls", Endpoint(url=engine.tls_url, tls_dir=str(engine.tls_dir))))
    files.write_file(site.client, f"tls/{site.container}", "f", data := bytes(range(256)) * 20_000)
    assert files.read_file(site.client, f"tls/{site.container}", "f") == data
