"""Runs in pods, beside `kubectl exec`."""

import os
import subprocess
import tempfile
from collections.abc import Iterator

from bench.measuring import RUNWATCH, race
from bench.rows import Row
from tests import sites
from tests.lab.cluster import Cluster

PODS = 30


def measure() -> Iterator[Row]:
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder, sites.opened(folder, cluster) as site:
        os.environ["RUNWATCH_HOME"] = folder

        def run(*argv: str, stdin: str = "") -> None:
            subprocess.run(argv, input=stdin, text=True, capture_output=True, check=True)

        ours, theirs = race(
            lambda: run(RUNWATCH, "exec", site.target, "--", "true"),
            lambda: run(*cluster.command("exec", site.container, "--", "true")),
            20,
        )
        yield Row("`true` in a pod, command line", ours * 1000, "ms", "`kubectl exec`", theirs * 1000, 0.75)

        names = [f"web-{number}" for number in range(PODS)]
        cluster.start(*map(cluster.pod, names))
        loop = ["xargs", "-P", "8", "-I", "{}", *cluster.command("exec", "{}", "--", "true")]
        for state, between in (("warm", lambda: None), ("from a stopped supervisor", site.close)):
            ours, theirs = race(
                lambda: run(RUNWATCH, "exec", "-y", "near/web-*", "--", "true"),
                lambda: run(*loop, stdin="\n".join(names)),
                5,
                between,
            )
            yield Row(f"`true` in {PODS} pods, {state}", ours, "s", "`xargs -P 8` of `kubectl exec`", theirs)
