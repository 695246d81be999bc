import pytest

from tests.cli.driver import CommandLine
from tests.core.hosts.kubernetes.namespace import Namespace


@pytest.fixture
def space(cluster):
    space = Namespace(cluster)
    yield space
    space.kubectl("delete", "pods", "--all", "--wait=false")


@pytest.fixture
def cli(home):
    command_line = CommandLine()
    yield command_line
    command_line.close()


@pytest.fixture
def shop(cli, space):
    """The namespace, added as the host `shop`."""
    cli("host", "add", "shop", space.url, "--kubeconfig", str(space.cluster.kubeconfig))
    return space
