"""The supervisor's entry point: `python -m runwatch.core.supervisor CONFIG_DIR STATE_DIR [OPTION]`.

With `--detach` it forks into the background, logs to a file, and exits when idle. With `--release FD` it
closes that descriptor once it holds the state folder's lock.
"""

import fcntl
import gc
import logging
import os
import resource
import signal
import stat
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from runwatch.core.model.errors import Conflict, RunwatchError, StorageFailed
from runwatch.core.paths import Paths

WANTED_DESCRIPTORS = 65536


def main(arguments: list[str]) -> int:
    """Take the state folder, serve until it is time to leave, and return the exit status."""
    paths = Paths(Path(arguments[0]), Path(arguments[1]))
    detach = arguments[2:3] in (["--detach"], ["--detached"])
    if arguments[2:3] == ["--detach"]:
        if os.fork():
            return 0
        if sys.platform == "darwin":  # its system libraries may crash a process that forked without an exec
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:-1], "--detached"])
    gc.disable()  # imports make no garbage, so collecting during them only slows the start
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # we may have been started by a thread that blocks signals
    try:
        _make_private(paths.state_dir)
        _acquire_lock(paths)
        if arguments[2:3] == ["--release"]:  # this lock has kept clients from starting a supervisor meanwhile
            os.close(int(arguments[3]))
        import runwatch.core.hosts.local.process  # noqa: F401  # notes the limit that commands should get

        _raise_descriptor_limit()
        _set_up_logging(paths, detach=detach)

        import asyncio

        from runwatch.core.supervisor.server import serve

        gc.freeze()
        gc.enable()
        asyncio.run(
            serve(paths, on_ready=lambda: _redirect_output(paths) if detach else None, exit_when_idle=detach)
        )
    except OSError as error:
        print(
            f"runwatch: can't use {error.filename or paths.state_dir} ({error.strerror}); check it",
            file=sys.stderr,
        )
        return 1
    except RunwatchError as error:
        print(f"runwatch: {error.message}", file=sys.stderr)
        return 1
    gc.freeze()  # skip the last collection, as the next supervisor waits for this process to end
    return 0


def _make_private(folder: Path) -> None:
    """Create the state folder if need be, and make sure that only this user can enter it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        raise StorageFailed(f"the state folder {folder} is not yours alone; set RUNWATCH_HOME to one that is")
    folder.chmod(0o700)


def _acquire_lock(paths: Paths) -> None:
    """Take the lock that allows one supervisor for each state folder. It is held until the process ends."""
    lock = os.open(paths.supervisor_lock, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(50):  # a client takes it for an instant, to see whether it is free
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        time.sleep(0.01)
    else:
        raise Conflict("a supervisor is already running; `runwatch supervisor stop` ends it")
    paths.hold(paths.supervisor_lock)
    with suppress(OSError):  # it must start on a full disk too
        os.pwrite(lock, f"{os.getpid():<10}\n".encode(), 0)


def _raise_descriptor_limit() -> None:
    """Allow as many open files as the system will, since every run and every client holds some."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    for limit in (wanted, 10240):  # macOS refuses more than the second
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
            return


def _set_up_logging(paths: Paths, *, detach: bool) -> None:
    handler = (
        RotatingFileHandler(paths.supervisor_log, maxBytes=1 << 20, backupCount=1)
        if detach
        else logging.StreamHandler()
    )
    if detach:  # a supervisor that has been replaced must not rotate its successor's log
        handler.addFilter(lambda _: not paths.is_replaced(paths.supervisor_lock))
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("runwatch").setLevel(logging.INFO)
    logging.captureWarnings(True)


def _redirect_output(paths: Paths) -> None:
    """Send stdout and stderr to the log. That closes the pipe on which our starter waits for us."""
    with paths.supervisor_log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
