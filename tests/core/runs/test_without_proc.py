"""A target with no /proc, as `local` is on macOS."""

import pytest

from runwatch.core.model.runs import Guarantee
from tests.lab import images


@pytest.fixture
def blind(open_site, engine):
    site = open_site(engine, images.GNU, "--cap-add", "SYS_ADMIN")
    engine.docker("cp", "/bin/busybox", f"{site.container}:/bin/busybox")
    # The engine needs /proc to start an exec, so only the shell loses it. `ps` sees it elsewhere.
    site.look(
        """mkdir /seen && rm /bin/sh /bin/setsid
        printf '%s\\n' '#!/bin/dash' 'case $1 in -s) exec busybox unshare -m dash -c "
            busybox mount --bind /proc /seen && busybox mount -t tmpfs none /proc && exec dash -s";; esac' \\
            'exec dash "$@"' >/bin/sh
        printf '%s\\n' '#!/bin/dash' 'cat /seen/[0-9]*/stat | sed "s/ (.*) / /" |
            while read pid state parent group _; do echo $pid $parent $group $state; done' >/bin/ps
        chmod +x /bin/sh /bin/ps"""
    )
    return site


def test_output_recovery_and_stopping_work_and_the_record_says_what_does_not(blind):
    run = blind.start_ready("echo ready; sleep 0.5; seq 1 200000; exit 3")
    blind.kill_supervisor()
    result = blind.result(run)
    assert (len(result.stdout), result.ending) == (1_288_901, ("failed", 3))
    assert result.run.missing_guarantees == (Guarantee.STOP_DETACHED,)
    timed = blind.run("sleep 490 & sleep 490", timeout_ms=500)
    assert (timed.run.status, timed.run.duration_ms >= 500, blind.sleepers(490)) == ("timed_out", True, 0)
