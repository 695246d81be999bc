"""Sandboxes and their runs, whatever the image's `sh` is and whatever its environment sets."""

import secrets

import pytest

from runwatch.core.model.sandboxes import ExtendSandbox, TakeSnapshot
from tests.lab.environments import ENVIRONMENTS, SHELL_IMAGES, as_options

pytestmark = pytest.mark.one_of("image", "runner")


@pytest.mark.parametrize("runner", [True, False])
@pytest.mark.parametrize("image", SHELL_IMAGES)
@pytest.mark.parametrize("environment", ["strict", "noisy", "no-bin"])
def test_one_is_created_extended_run_in_and_kept(open_factory, engine, image, environment, runner):
    tag = f"runwatch-test/{secrets.token_hex(4)}"
    origin = engine.docker("create", *as_options(ENVIRONMENTS[environment]), image, "/bin/true")
    engine.docker("commit", origin, tag)
    engine.remove(origin)
    factory = open_factory(engine, tag)
    if not runner:
        factory.site.turn_runner_off()
    try:
        box = factory.create(ttl_ms=600_000)
        extended = factory.call(ExtendSandbox(box.sandbox.id, 600_000))
        assert 595 < (extended.expires_at - box.sandbox.expires_at).total_seconds() < 605
        result = box.run(["/bin/cat", "-", "/no/such"], stdin=b"in\n")
        assert (result.stdout, result.ending) == (b"in\n", ("failed", 1))
        assert (result.stderr.count(b"\n"), result.run.no_runner is None) == (1, runner)
        assert box.run(["/bin/sleep", "430"], timeout_ms=300).run.status == "timed_out"
        assert factory.call(TakeSnapshot(box.sandbox.id)).sandbox_id == box.sandbox.id
    finally:
        factory.clear()
        engine.docker("rmi", tag)
