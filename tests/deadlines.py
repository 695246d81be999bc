"""A test's timeout covers all of its teardown, so a hang is a failure with a report, not a run with no end.

pytest-timeout rings once, and not at all after a failure, which is when fixtures are most likely to hang.
"""

import signal

import pytest

_SETTINGS = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[_SETTINGS] = settings
    handled = yield
    if settings.method == "signal":
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, settings.timeout)
    return handled


@pytest.hookimpl(trylast=True)
def pytest_exception_interact(node):
    if _SETTINGS in node.stash:
        node.config.hook.pytest_timeout_set_timer(item=node, settings=node.stash[_SETTINGS])
