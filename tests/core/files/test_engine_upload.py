"""Uploads to a container that is stopped or has no shell, which its engine writes."""

import io
import os
from contextlib import ExitStack

import pytest

from runwatch.core.client import files
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import Conflict, HostFailed, NotAllowed, NotFound, Unsupported
from tests import sites
from tests.core.files.trees import Endless, contents, described, make, varied
from tests.lab import images
from tests.waiting import until

pytestmark = [pytest.mark.extended, pytest.mark.one_of("box")]

LAYOUT = """
    mkdir -p /app/real /app/data/inner; chmod 700 /app/real; cd /app
    echo old >conf; chmod 640 conf; chown 7:8 conf; echo old >real/kept; mkfifo fifo
    ln -s real linked; ln -s conf alias; ln -s /memory to-memory; ln -s /app/data to-data
    ln -s inner data/near; ln -s /app/real data/far; ln -s ../real data/up
    ln -s loop loop
"""


class Box:
    """A container that runs nothing for a copy, but whose files a command can be asked about."""

    def __init__(self, site, stopped):
        self.site, self.lab, self.name, self._stopped = site, site.lab, site.container, stopped

    def up(self, source, path, **options):
        return files.upload(self.site.client, source, self.site.target, path, **options)

    def write(self, path, content="new", **options):
        return files.write_file(self.site.client, self.site.target, path, content, **options)

    def look(self, script):
        if self._stopped:
            self.lab.docker("start", self.name)
        seen = self.lab.docker("exec", "-u", "0", self.name, self.site.shell, "-c", f"cd /; {script}\n:")
        if self._stopped:
            self.lab.docker("kill", self.name)
            self.lab.docker("wait", self.name)
        return seen


@pytest.fixture(
    scope="module", params=["engine-stopped", "podman-stopped", "engine-noshell", "podman-noshell"]
)
def box(request, tmp_path_factory):
    lab, _, state = request.param.partition("-")
    outside = make(tmp_path_factory.mktemp("outside"), {"sealed": {}, "file": "old"})
    options = [
        *("--user", "nobody", "--workdir", "/app", "--volume", "/app/data", "--tmpfs", "/memory"),
        *("--volume", f"{outside}/sealed:/sealed:ro", "--volume", f"{outside}/file:/bound"),
    ]
    image = images.BUSYBOX if state == "stopped" else images.NOSHELL
    with sites.opened(tmp_path_factory.mktemp("home"), request.getfixturevalue(lab), image, *options) as site:
        (box := Box(site, state == "stopped")).look(LAYOUT)
        box.podman, box.outside = lab == "podman", outside
        yield box


def test_a_folder_arrives_as_by_docker_cp_but_for_the_containers_user(box, tmp_path):
    source = varied(tmp_path / "source")
    os.link(source / "bin/run", source / "bin/same")
    copied = box.up(source, "new/deep/ours")
    assert (copied.path, copied.size > 1_200_000) == ("/app/new/deep/ours", True)
    box.lab.docker("cp", source, f"{box.name}:/app/new/deep/theirs")
    box.lab.docker("cp", f"{box.name}:/app/new/deep", tmp_path / "back")
    assert described(tmp_path / "back/ours") == described(tmp_path / "back/theirs") == described(source)
    assert box.look("cd app; stat -c %u:%g new new/deep/ours/bin/run | uniq") == "65534:65534"
    outcomes = [entry.outcome for entry in box.site.call(ListAudit(limit=2))]
    assert outcomes == ["done", "accepted"]


def test_a_file_lands_by_the_usual_rules_and_belongs_to_the_user_that_is_named(box, tmp_path):
    (source := tmp_path / "note").write_text("note")
    assert box.up(source, "linked").path == "/app/real/note"
    assert box.up(source, "made/", user="root:nogroup").path == "/app/made/note"
    assert box.up(io.BytesIO(b"piped"), "~/at-home").path == "/at-home"
    assert box.write("alias").path == "/app/conf"
    box.write("numbered", user="1234")
    seen = box.look("cd app; stat -c '%u:%g %a' made/note numbered conf; cat linked/note /at-home alias")
    replaced = "65534:65534 640" if box.podman else "7:8 640"
    assert seen.splitlines() == ["0:65534 644", "1234:0 644", replaced, "notepipednew"]
    with pytest.raises(HostFailed, match="has no user 'ghost'"):
        box.write("x", user="ghost")


@pytest.mark.parametrize("others", [0, 30])
def test_a_merge_goes_through_links_and_into_volumes_and_leaves_folders_as_they_are(box, tmp_path, others):
    text = f"with {others}"
    more = {f"file-{number}": "" for number in range(others)}
    source = make(
        tmp_path / "app",
        {"linked": {"a": text}, "data": {"inner": {"b": text}}, "to-data": {"c": text}, **more},
    )
    box.up(source, "/")
    seen = box.look(
        "cd app; cat real/a data/inner/b data/c; readlink linked; stat -c '%u %a' real; cat real/kept"
    )
    assert seen.splitlines() == [f"{text * 3}real", "0 700", "old"]


@pytest.mark.parametrize("link", ["near", "far", "up"])
def test_a_link_in_a_volume_leads_where_it_does_for_a_command(box, link):
    box.write(f"data/{link}/by-{link}", link)
    assert box.look(f"cat app/data/{link}/by-{link}") == link


def test_what_a_command_would_not_see_is_refused(box, tmp_path):
    for path, words in (
        ("/memory/x", "/memory is in memory"),
        ("to-memory/x", "/memory is in memory"),
        ("/dev/shm/x", "/dev is in memory"),
        ("/etc/hosts", "/etc/hosts is the engine's own"),
        ("/bound", "/bound is itself a mount"),
    ):
        with pytest.raises(Unsupported, match=f"(is stopped|has no shell), and {words}"):
            box.write(path)
    with pytest.raises(NotAllowed, match="the file system is read-only"):
        box.write("/sealed/x")
    with pytest.raises((HostFailed, NotFound), match="/app/loop"):
        box.write("loop/x")
    assert contents(box.outside) == {"file": "old", "sealed": {}}


@pytest.mark.parametrize("others", [0, 30])
def test_a_copy_that_can_not_be_whole_changes_nothing(box, tmp_path, others):
    early = {f"early-{number}": "" for number in range(others + 1)}
    for number, (late, error) in enumerate(
        [
            ({"to-memory": {"x": ""}}, Unsupported),
            ({"real": "a file"}, Conflict),
            ({"fifo": ""}, Conflict),
            ({"real": {"kept": {}}}, Conflict),
        ]
    ):
        with pytest.raises(error):
            box.up(f"{make(tmp_path / str(number), early | late)}/.", "/app")
    with pytest.raises(Conflict, match="/app/conf is not a folder"):
        box.write("conf/x")

    def give_up():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.up(Endless(give_up), "real/kept")
    until(lambda: box.site.call(ListAudit(limit=1))[0].outcome == "cancelled")
    assert box.look("cat app/real/kept; ls -A app | grep -e early -e runwatch") == "old"


def test_in_a_volume_too_large_to_list_a_stopped_podman_follows_no_link_astray(open_site, podman):
    site = open_site(podman, images.BUSYBOX, "-v", "/data")
    site.look("cd /data; truncate -s 70M big; mkdir tmp; echo old >tmp/kept; ln -s /tmp to-tmp")
    podman.docker("stop", "--time=0", site.container)
    (box := Box(site, stopped=True)).write("/data/tmp/kept")
    with pytest.raises(Unsupported, match="/data/to-tmp is a link in a mount"):
        box.write("/data/to-tmp/x")
    assert box.look("cat data/tmp/*") == "new"


@pytest.mark.parametrize("lab", ["engine", "podman"])
def test_a_read_only_container_takes_files_in_its_lasting_volumes_alone(request, open_site, lab):
    lab = request.getfixturevalue(lab)
    with ExitStack() as stack:
        volume = lab.docker("volume", "create", "-o", "type=tmpfs", "-o", "device=tmpfs")
        stack.callback(lab.docker, "volume", "rm", volume)
        site = open_site(lab, images.BUSYBOX, "--read-only", "-v", "/data", "-v", f"{volume}:/fleeting")
        stack.callback(lab.remove, site.container)
        (box := Box(site, stopped=True)).look("")
        box.write("/data/sub/x")
        with pytest.raises(NotAllowed, match="the file system is read-only"):
            box.write("/x")
        with pytest.raises(Unsupported, match="/fleeting is in memory"):
            box.write("/fleeting/x")
        assert box.look("cat data/sub/x") == "new"


def test_a_full_disk_is_named_over_ssh_too(open_site, engine):
    options = ("--mount", "target=/small,volume-opt=type=tmpfs,volume-opt=device=tmpfs,volume-opt=o=size=1m")
    box = Box(open_site(engine, images.NOSHELL, *options, over_ssh=True), stopped=False)
    box.write("/small/fits")
    with pytest.raises(HostFailed, match="its disk is full, so the copy may be there in part"):
        box.up(io.BytesIO(bytes(30_000_000)), "/small/large")
    assert box.look("cat small/fits") == "new"
