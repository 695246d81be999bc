import os
from contextlib import ExitStack, closing

import pytest

from tests import sites
from tests.core.sandboxes.yard import Yard
from tests.core.sharing import shared_home
from tests.lab import images


@pytest.fixture(scope="module")
def yards(request, tmp_path_factory):
    """The yard of each kind, opened when it is first wanted."""
    opened = {}

    def yard_of(kind):
        if kind not in opened:
            lab, image = sites.ALL_KINDS[kind]
            lab, over_ssh = lab and request.getfixturevalue(lab), kind.startswith("ssh-")
            site = sites.Site(tmp_path_factory.mktemp("home"), lab, over_ssh=over_ssh)
            opened[kind] = Yard(stack.enter_context(closing(site)), image)
        return opened[kind]

    with shared_home(tmp_path_factory), ExitStack() as stack:
        yield yard_of


@pytest.fixture
def yard(request, yards, tmp_path_factory, monkeypatch):
    """Of the kinds that the test's mark names. What it made there is removed after it."""
    if request.param == "local-not-isolated":
        broken = sites.broken_bubblewrap(tmp_path_factory.mktemp("bin"))
        monkeypatch.setenv("PATH", f"{broken}:{os.environ['PATH']}")
    yield (yard := yards(request.param))
    yard.clear()


@pytest.fixture
def docker(yards):
    yield (yard := yards("docker-ash"))
    yard.clear()


@pytest.fixture
def open_yard(home):
    """open_yard(lab) has a state folder of this test's own. With no lab, it is on `local`."""
    opened = []

    def open_one(lab=None, image=images.BUSYBOX, *, over_ssh=False, folder=home):
        opened.append(Yard(sites.Site(folder, lab, over_ssh=over_ssh), lab and image))
        return opened[-1]

    yield open_one
    for yard in reversed(opened):
        yard.clear()
        yard.site.close()
