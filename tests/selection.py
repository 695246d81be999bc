"""Which tests run, in what order and in which worker."""

import math
import os
import zlib
from collections import defaultdict

import pytest
from xdist.scheduler import LoadFileScheduling

QUICK_SHARE = 4
PLACES = ("site", "yard")  # unless a `one_of` mark names other parameters


def pytest_addoption(parser):
    parser.addoption(
        "--all",
        action="store_true",
        help="every test on every kind of host, with the slow ones and Kubernetes",
    )
    parser.addoption("--quick", action="store_true", help="a quarter of each file's tests")


def pytest_configure(config):
    for marker in (
        "slow: waits out a real deadline or works at full scale, so it runs only with --all",
        "one_of(*parameters): without --all, one value of these parameters will do",
        "cgroup2: makes control groups as it likes, so it runs only on the kernel of `make test-cgroup2`",
        "first: runs before all others",
        "last: runs after all others",
    ):
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(config, items):
    chosen = set(items) if config.getoption("all") else _everyday(items)
    if not os.environ.get("RUNWATCH_TEST_CGROUP2"):
        chosen = {item for item in chosen if not item.get_closest_marker("cgroup2")}
    if config.getoption("quick"):
        chosen = _sample(chosen)
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
    # A test that has to wait long begins first and is judged last, so that the others fill the time.
    items.sort(
        key=lambda item: bool(item.get_closest_marker("last")) - bool(item.get_closest_marker("first"))
    )


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("quick"):
        terminalreporter.line("Left out by --quick: three in four of each file's tests.")
    if not config.getoption("all"):
        terminalreporter.line(
            "Left out: slow tests, Kubernetes, and repeats on other hosts. --all runs them."
        )


def pytest_xdist_make_scheduler(config, log):
    return Scheduler(config, log)


class Scheduler(LoadFileScheduling):
    """A worker takes a file at a time, and one takes all that need the cluster, which is costly even idle."""

    def _split_scope(self, nodeid):
        return "cluster" if _needs_cluster(nodeid) else super()._split_scope(nodeid)


def _needs_cluster(nodeid):
    return "kubernetes" in nodeid


def _everyday(items):
    """Each case in one place. Its name picks that, so places are spread, and the same in every run."""
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow") and not _needs_cluster(item.nodeid):
            cases[_case(item)].append(item)
    return {repeats[zlib.crc32(repeats[0].nodeid.encode()) % len(repeats)] for repeats in cases.values()}


def _sample(items):
    """Return a share of each file's tests, and at least one. Their names pick them, the same in every run."""
    files = defaultdict(list)
    for item in sorted(items, key=lambda item: (zlib.crc32(item.nodeid.encode()), item.nodeid)):
        files[item.path].append(item)
    return {item for tests in files.values() for item in tests[: math.ceil(len(tests) / QUICK_SHARE)]}


def _case(item):
    """Its name, less the place where it runs."""
    places = item.get_closest_marker("one_of", pytest.mark.one_of(*PLACES)).args
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if not parameters.keys() & set(places):
        return item.nodeid
    inputs = {name: value for name, value in parameters.items() if name not in places}
    return f"{item.parent.nodeid}::{item.originalname} {inputs}"
