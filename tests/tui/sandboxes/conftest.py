import pytest

from runwatch.core.model.sandboxes import Volume
from tests.tui.sandboxes.fakes import FakeSandboxes


@pytest.fixture
def factory(stage):
    """Four hosts, and no sandbox."""
    return FakeSandboxes(stage)


@pytest.fixture
def busy(factory):
    """A sandbox of each sort. The first is `busy.orbit`."""
    factory.orbit = factory.add(
        "docker/calm-orbit",
        left=41 * 60 + 7,
        flavor="small",
        cpus=1,
        memory_bytes=512 << 20,
        network=False,
        volumes=(Volume("wheels", "/wheels", read_only=True),),
        env_names=("DEBUG", "API_TOKEN"),
        active_runs=2,
    )
    factory.add("prod/nightly-eval", left=-90, principal="ci", image="node:22-slim", active_runs=1)
    factory.add("local/quiet-fern", left=200)
    factory.add("vault/audit-copy", left=3000)
    return factory
