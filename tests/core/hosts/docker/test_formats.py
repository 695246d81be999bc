"""What engines send, in the forms that the lab's one engine does not."""

from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.hosts.docker.containers import AGE
from runwatch.core.hosts.docker.logs import LogParser
from runwatch.core.hosts.docker.stats import Stats

LINES = [
    b"2001-09-09T01:46:40.000000005Z one\n",
    b"2001-09-09T03:46:41.5+02:00 two\n",
    b"2001-09-09T01:46:42Z \n",
]
TIMES = [10**18 + 5, 10**18 + 1_500_000_000, 10**18 + 2_000_000_000]


@given(framed=st.booleans(), cuts=st.lists(st.integers(1, 120)))
def test_output_reads_the_same_wherever_a_proxy_cuts_it(framed, cuts):
    data = b"".join((b"\1\0\0\0" + len(line).to_bytes(4)) * framed + line for line in LINES)
    edges = [0, *sorted(cuts), len(data)]
    messages = LogParser(framed=framed)
    pieces = [piece for a, b in pairwise(edges) for piece in messages.parse([data[a:b]])]
    assert b"".join(piece.data for piece in pieces) == b"one\ntwo\n\n"
    assert [piece.time_ns for piece in pieces if piece.data.endswith(b"\n")] == TIMES


@pytest.mark.parametrize(
    ("cpu", "cache", "memory"),
    [
        (
            {"cpu_usage": {"percpu_usage": [1, 2, 3, 4]}},
            {"total_inactive_file": 300, "inactive_file": 10},
            700,
        ),
        ({"online_cpus": 4}, {"inactive_file": 200, "file": 500}, 800),
        ({"online_cpus": 4}, {"inactive_file": 1200}, 1000),
        ({"online_cpus": 4}, None, 1000),
    ],
    ids=["cgroup v1", "cgroup v2", "a cache that is out of step", "no details"],
)
def test_memory_leaves_out_the_cache_that_can_be_dropped(cpu, cache, memory):
    document = {"cpu_stats": cpu | {"system_cpu_usage": 400}, "memory_stats": {"usage": 1000, "stats": cache}}
    sample = msgspec.convert(document, Stats).sample()
    assert (sample.memory_bytes, sample.memory_limit, sample.clock_ns) == (memory, None, 100)


@pytest.mark.parametrize(
    ("status", "ageless"),
    [
        ("Up Less than a second (health: starting)", "Up (health: starting)"),
        ("Up About an hour (unhealthy)", "Up (unhealthy)"),
        ("Exited (137) About a minute ago", "Exited (137)"),
        ("Restarting (1) 3 weeks ago", "Restarting (1)"),
        ("Created", "Created"),
    ],
)
def test_a_watched_status_holds_no_age_to_go_stale(status, ageless):
    assert AGE.sub("", status) == ageless
