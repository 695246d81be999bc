import pytest

from tests import sites
from tests.core.sandboxes.yard import Yard
from tests.lab import images


@pytest.fixture(scope="module", params=[kind for kind in sites.KINDS if kind != "docker-bash"])
def kind_of_yard(request, tmp_path_factory):
    with sites.opened_kind(request.param, request, tmp_path_factory.mktemp("home")) as site:
        yield Yard(site, sites.KINDS[request.param][1])


@pytest.fixture
def yard(kind_of_yard):
    """Each kind of host. What a test made there is removed after it."""
    yield kind_of_yard
    kind_of_yard.clear()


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


@pytest.fixture
def docker(open_yard, engine):
    return open_yard(engine)
