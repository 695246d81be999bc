"""Copies and listings, with each kind of sh and whatever an image's environment sets."""

import pytest

from runwatch.core.client import files
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import NotAllowed, NotFound
from tests import sites
from tests.core.files.trees import contents, described, make, varied
from tests.core.sharing import shared_home
from tests.lab.environments import ENVIRONMENTS, SHELL_IMAGES, as_options

pytestmark = pytest.mark.one_of("image")


@pytest.fixture(scope="module")
def state_folder(tmp_path_factory):
    with shared_home(tmp_path_factory) as folder:
        yield folder


@pytest.fixture(scope="module", params=SHELL_IMAGES)
def image(request):
    return request.param


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def target(request, image, engine, state_folder):
    options = ("--workdir", "/tmp", *as_options(ENVIRONMENTS[request.param]))
    name = engine.container(image, *options, command=("/bin/sleep", "100000"))
    site = sites.Site(state_folder, engine, name)
    yield site.target
    site.client.close()
    engine.remove(name)


@pytest.fixture
def client(state_folder):
    with SupervisorClient(state_folder) as client:
        yield client


def test_a_folder_comes_back_as_it_was_sent(client, target, tmp_path):
    files.upload(client, source := varied(tmp_path / "source"), target, "copy")
    files.download(client, target, "copy", tmp_path / "back")
    assert described(tmp_path / "back") == described(source)


def test_a_folder_is_merged_into_one_that_is_there(client, target, tmp_path):
    for name, tree in (
        ("old", {"a": "old", "sub": {"b": "old"}}),
        ("new", {"a": "new", "sub": {".c": "new"}}),
    ):
        files.upload(client, f"{make(tmp_path / name, tree)}/.", target, "merged")
    files.download(client, target, "merged", tmp_path / "back")
    assert contents(tmp_path / "back") == {"a": "new", "sub": {"b": "old", ".c": "new"}}


def test_a_file_is_replaced(client, target):
    for content in (b"old", b"new\\n\0"):
        files.write_file(client, target, "replaced", content)
    assert files.read_file(client, target, "replaced") == b"new\\n\0"


def test_a_listing_has_each_entry_once(client, target, tmp_path):
    source = make(tmp_path / "source", {".hidden": "", "a b": "x" * 2000, "folder": {}})
    (source / "link").symlink_to("a b")
    files.upload(client, source, target, "listed")
    entries = files.list_folder(client, target, "listed").entries
    assert [entry.name for entry in entries] == ["folder", ".hidden", "a b", "link"]
    assert (entries[2].size, entries[3].link) == (2000, "a b")


def test_a_missing_file_is_called_missing(client, target):
    with pytest.raises(NotFound, match=r"there is no .*:/tmp/missing;"):
        files.read_file(client, target, "missing")


def test_a_download_names_the_file_that_it_could_not_read(client, target, tmp_path):
    files.write_file(client, target, "vault/key", "secret", mode=0o600)
    with pytest.raises(NotAllowed, match=r"can't read .*:/tmp/vault/key: permission denied"):
        files.download(client, target, "vault", tmp_path / "back", user="nobody")
