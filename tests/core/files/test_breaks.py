"""A copy that is cut short, by whatever means, changes nothing."""

import io
import os

import pytest

from runwatch.core.client import files
from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import HostUnreachable, NotFound, RunwatchError, SupervisorUnavailable
from tests import sites
from tests.core.files.trees import Desk, Endless, contents, make, once
from tests.waiting import until

MIDWAY = 16 << 20  # more than the buffers hold, so some has arrived
BREAKS = {
    "the supervisor is killed": (lambda site: site.kill_supervisor(), SupervisorUnavailable),
    "the link is cut": (lambda site: site.lab.cut(), HostUnreachable),
}


@pytest.fixture(scope="module", params=sites.ROUTES)
def far(remote, tmp_path_factory, request):
    with sites.opened(tmp_path_factory.mktemp("home"), remote, over_ssh=request.param) as site:
        yield site


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_upload_of_a_file(far, fault):
    desk, (cause, error) = Desk(far), BREAKS[fault]
    desk.look("echo old >file")
    with pytest.raises(error):
        desk.up(Endless(lambda: cause(far)), "file")
    until(lambda: desk.names() == ["file"], "the hidden folder to go")
    assert desk.look("cat file") == "old"
    until(lambda: not far.leftovers(), "its processes to end")


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_upload_of_a_large_file(far, fault, tmp_path):
    desk, (cause, error) = Desk(far), BREAKS[fault]
    desk.look("echo old >file")
    os.truncate(source := make(tmp_path, {"file": ""}) / "file", 1 << 30)
    with pytest.raises(error):
        desk.up(source, "file", progress=once(lambda: cause(far), MIDWAY))
    until(lambda: desk.names() == ["file"], "the hidden folder to go")
    assert desk.look("cat file") == "old"


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_upload_of_a_folder(far, fault, tmp_path):
    desk, (cause, error) = Desk(far), BREAKS[fault]
    source = make(tmp_path / "d", {str(number): "x" * 1_000_000 for number in range(30)})
    with pytest.raises(error):
        desk.up(source, "new/d", progress=lambda size, _: 10e6 < size < 12.5e6 and cause(far))
    until(lambda: desk.names() == [], "the hidden folder to go")


@pytest.mark.parametrize("path", ["d/huge", "d/."])
@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_download(far, fault, path, tmp_path):
    desk, (cause, error) = Desk(far), BREAKS[fault]
    desk.look("mkdir d; echo new >d/a; truncate -s 1G d/huge")
    make(tmp_path, old := {"a": "old", "huge": "old"})
    with pytest.raises(error):
        desk.down(path, tmp_path, progress=once(lambda: cause(far)))
    assert contents(tmp_path) == old


@pytest.mark.parametrize("piped", [False, True])
def test_a_container_that_is_killed_fails_the_copy_and_the_trail_says_so(open_site, engine, piped, tmp_path):
    def kill():
        engine.docker("kill", site.container)

    desk = Desk(site := open_site(engine))
    os.truncate(file := make(tmp_path, {"huge": ""}) / "huge", 1 << 30)
    source, progress = (file, once(kill, MIDWAY)) if piped else (Endless(kill), None)
    with pytest.raises(HostUnreachable):
        desk.up(source, "huge", progress=progress)
    last = site.call(ListAudit())[0]
    assert (last.action, last.outcome) == ("file.upload", "failed")
    assert last.detail.startswith(f"/{desk.folder}/huge, after ")
    with pytest.raises(NotFound):
        desk.down("huge", io.BytesIO())


def test_a_full_disk_on_this_machine_keeps_the_old_file(client, tmp_path):
    files.write_file(client, "local/scratch", "d/data", bytes(3_000_000))
    with sites.small_disk(tmp_path, "1m") as disk:
        make(disk, {"data": "old"})
        for path in ("d/data", "d/."):
            with pytest.raises(RunwatchError, match="no space left on device; free some space"):
                files.download(client, "local/scratch", path, disk)
            assert contents(disk) == {"data": "old"}
