"""Finds the outside programs that tests need, and skips a test that lacks one."""

import shutil
import subprocess

import pytest

PACKAGES = "install the packages in tests/lab/packages.txt"


def require(*names, path=None, remedy=PACKAGES):
    """Return the path of the first program, or skip the test if any of them is missing.

    `path` is searched in place of PATH. At the top of a module, this skips all of its tests.
    """
    __tracebackhide__ = True  # so that the summary names the test's line
    if reason := describe_missing(*names, path=path, remedy=remedy):
        pytest.skip(reason, allow_module_level=True)
    return shutil.which(names[0], path=path)


def require_isolation():
    """Skip the test unless `local` can isolate: it takes a bubblewrap that may make namespaces."""
    __tracebackhide__ = True
    trial = [
        require("bwrap"),
        "--unshare-pid",
        "--unshare-net",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "true",
    ]
    done = subprocess.run(trial, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"bwrap does not work here: {done.stderr.strip()}")


def describe_missing(*names, path=None, remedy=PACKAGES):
    """Return a sentence that names the missing programs, or None if all are there."""
    missing = [name for name in names if not shutil.which(name, path=path)]
    return f"{', '.join(missing)} not found; {remedy}" if missing else None
