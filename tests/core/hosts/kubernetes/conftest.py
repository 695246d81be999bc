from contextlib import closing

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.hosts import AddHost
from runwatch.core.model.previews import ClosePreview, ListPreviews
from runwatch.core.model.sandboxes import ListSandboxes, RemoveSandbox
from tests.cli.driver import CommandLine
from tests.core.hosts.kubernetes.namespace import Namespace
from tests.core.sharing import shared_home


@pytest.fixture
def space(cluster):
    space = Namespace(cluster)
    yield space
    space.kubectl("delete", "pods", "--all", "--wait=false")


@pytest.fixture
def cli(home):
    with closing(CommandLine()) as command_line:
        yield command_line


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A module's tests share a supervisor, which then signs in to the cluster once."""
    with shared_home(tmp_path_factory) as home:
        yield home


@pytest.fixture(scope="module")
def shop_for_all(home, cluster):
    space = Namespace(cluster)
    with SupervisorClient(home) as client:
        client.call(AddHost("shop", cluster.endpoint(space.name)))
    return space


@pytest.fixture
def shop(home, shop_for_all):
    """An empty namespace, added as the host `shop`."""
    yield shop_for_all
    with SupervisorClient(home) as client:
        for sandbox in client.call(ListSandboxes()).sandboxes:
            client.call(RemoveSandbox(sandbox.id))
        for preview in client.call(ListPreviews()):
            client.call(ClosePreview(preview.id))
    shop_for_all.kubectl("delete", "pods", "--all", "--force")
