import os
from contextlib import ExitStack, closing

import pytest

from tests import sites
from tests.core.sandboxes.factory import SandboxFactory
from tests.core.sharing import shared_home
from tests.lab import images


@pytest.fixture(scope="module")
def factories(request, tmp_path_factory):
    """The factory of each kind, opened when it is first wanted."""
    opened = {}

    def factory_of(kind):
        if kind not in opened:
            lab, image = sites.ALL_KINDS[kind]
            lab, over_ssh = lab and request.getfixturevalue(lab), kind.startswith("ssh-")
            site = sites.Site(tmp_path_factory.mktemp("home"), lab, over_ssh=over_ssh)
            opened[kind] = SandboxFactory(stack.enter_context(closing(site)), image)
        return opened[kind]

    with shared_home(tmp_path_factory), ExitStack() as stack:
        yield factory_of


@pytest.fixture
def factory(request, factories, tmp_path_factory, monkeypatch):
    """Of the kinds that the test's mark names. What it made there is removed after it."""
    if request.param == "local-not-isolated":
        broken = sites.broken_bubblewrap(tmp_path_factory.mktemp("bin"))
        monkeypatch.setenv("PATH", f"{broken}:{os.environ['PATH']}")
    yield (factory := factories(request.param))
    factory.clear()


@pytest.fixture
def docker(factories):
    yield (factory := factories("docker-ash"))
    factory.clear()


@pytest.fixture
def open_factory(home):
    """open_factory(lab) has a state folder of this test's own. With no lab, it is on `local`."""
    opened = []

    def open_one(lab=None, image=images.BUSYBOX, *, over_ssh=False, folder=home):
        opened.append(SandboxFactory(sites.Site(folder, lab, over_ssh=over_ssh), lab and image))
        return opened[-1]

    yield open_one
    for factory in reversed(opened):
        factory.clear()
        factory.site.close()
