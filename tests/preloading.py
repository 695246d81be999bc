"""The tests' own clients get their supervisors from a process that has done the imports.

Those are most of a supervisor's start, and there are hundreds. Each is still a process of its own, which
runs the real `main`. Run as a script, this is that process.
"""

import gc
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from runwatch.core.client import connection

start_afresh = connection._start


@contextmanager
def preloaded_supervisors():
    from tests import subprocess_coverage  # not at the top: as a script, this can't import the tests

    turn = threading.Lock()

    def start(paths):
        argv, env = connection.supervisor_command(paths)
        with turn:
            print(json.dumps([argv[-2:], env]), file=loaded.stdin, flush=True)
            loaded.stdout.readline()
        if not connection.supervisor_alive(paths):
            start_afresh(paths)  # which says why it can't

    env = os.environ | subprocess_coverage.VARIABLES
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-P", __file__], cwd="/", env=env, start_new_session=True, **pipes
    ) as loaded:
        connection._start = start
        try:
            yield
        finally:
            connection._start = start_afresh
            loaded.kill()


def await_order():
    """Returns only in a child, with the arguments of the supervisor that it is to be."""
    for order in sys.stdin:
        folders, env = json.loads(order)
        heard, said = os.pipe()
        if not (child := os.fork()):
            os.setsid()
            for source, descriptor in ((os.open(os.devnull, os.O_RDONLY), 0), (said, 1), (said, 2)):
                os.dup2(source, descriptor)
            os.closerange(3, 64)
            os.environ.clear()
            os.environ.update(env)
            time.tzset()
            return [*folders, "--detach"]
        os.close(said)
        with os.fdopen(heard, "rb") as complaints:
            complaints.read()  # it lets go of that once it listens
        os.waitpid(child, 0)
        print(flush=True)
    sys.exit()


if __name__ == "__main__":
    gc.disable()
    import runwatch.core.hosts.ssh.connection
    import runwatch.core.supervisor.server  # noqa: F401
    from runwatch.core.supervisor.__main__ import main

    if "COVERAGE_PROCESS_START" in os.environ:
        import coverage

        coverage.Coverage.current().save()  # once, and not in each supervisor
    gc.freeze()
    os._exit(main(await_order()))  # tearing down so many modules would take as long as a test
