"""Decides which tests run, in what order and in which worker. docs/contributing.md explains the rules."""

import os
import re
from collections import defaultdict

import pytest
from xdist.scheduler import LoadFileScheduling

HOST_PARAMETERS = ("site", "factory")  # unless a `one_of` mark names others
LAB_FIXTURES = {"engine", "remote", "podman", "rootless_podman", "cluster"}
# A parameter can name a lab's fixture, or a kind of host such as `docker-ash`.
ENGINE_VALUE = re.compile(rf"({'|'.join(LAB_FIXTURES)}|docker|ssh|openssh|kubernetes)(-[\w-]+)?")
CLUSTER_VALUE = re.compile(r"cluster|kubernetes(-[\w-]+)?")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every test, on every kind of host")


def pytest_configure(config):
    for marker in (
        "smoke: drives the main job, so it always runs, on each of its hosts",
        "extended: is too costly for a plain `make test`, and runs when its file or folder is named",
        "slow: waits out a real deadline or works at full scale, so it runs only with --all",
        "one_of(*parameters): without --all, one value of these parameters will do",
        "cgroup2: makes control groups as it likes, so it runs only on the kernel of `make test-cgroup2`",
        "first: runs before all others",
        "last: runs after all others",
    ):
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(config, items):
    if config.getoption("all"):
        chosen = set(items)
    else:
        chosen = _on_one_host(item for item in items if not (_marked(item, "slow") or _needs_cluster(item)))
        if not _paths_named(config):
            chosen = {item for item in chosen if not (_marked(item, "extended") or _needs_engine(item))}
        chosen |= {item for item in items if _marked(item, "smoke") and not _needs_cluster(item)}
    if not os.environ.get("RUNWATCH_TEST_CGROUP2"):
        chosen = {item for item in chosen if not _marked(item, "cgroup2")}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
    # A test that has to wait long begins first and is judged last, so that the others fill the time.
    items.sort(key=lambda item: _marked(item, "last") - _marked(item, "first"))


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("all"):
        return
    if not _paths_named(config):
        terminalreporter.line("Most tests on engines were left out. Name a file or a folder to run its own.")
    terminalreporter.line("Slow tests, Kubernetes and repeats on other hosts run only with --all.")


def pytest_xdist_make_scheduler(config, log):
    return Scheduler(config, log)


class Scheduler(LoadFileScheduling):
    """Gives a worker a file at a time, and all Kubernetes tests to one, as even an idle cluster is costly."""

    def _split_scope(self, nodeid):
        return "cluster" if "kubernetes" in nodeid else super()._split_scope(nodeid)


def _on_one_host(items):
    """Return each case once: on a host that needs no engine if it has one, else on the first it lists."""
    cases = defaultdict(list)
    for item in items:
        hosts = _host_parameters(item)
        inputs = {name: value for name, value in _parameters(item).items() if name not in hosts}
        cases[f"{item.parent.nodeid}::{item.originalname} {inputs}" if hosts else item.nodeid].append(item)

    def preference(item):
        return _needs_engine(item), [item.callspec.indices[name] for name in _host_parameters(item)]

    return {min(repeats, key=preference) for repeats in cases.values()}


def _host_parameters(item):
    names = item.get_closest_marker("one_of", pytest.mark.one_of(*HOST_PARAMETERS)).args
    return [name for name in names if name in _parameters(item)]


def _needs_engine(item):
    return not LAB_FIXTURES.isdisjoint(item.fixturenames) or _has_host(item, ENGINE_VALUE)


def _needs_cluster(item):
    return "cluster" in item.fixturenames or _has_host(item, CLUSTER_VALUE)


def _has_host(item, pattern):
    values = (
        _parameters(item).get(name) for name in {*HOST_PARAMETERS, *_host_parameters(item), "lab", "kind"}
    )
    return any(isinstance(value, str) and pattern.fullmatch(value) for value in values)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _marked(item, name):
    return item.get_closest_marker(name) is not None


def _paths_named(config):
    return config.args_source is pytest.Config.ArgsSource.ARGS
