"""The dashboard by `ssh -t`, through a real sshd."""

import os
import signal

from runwatch.core.model.access import CredentialKind, RevokeCredential
from tests import signals
from tests.ssh_entry.conftest import person, team  # noqa: F401
from tests.ssh_entry.test_sessions import sessions_of
from tests.waiting import until


def open_shell(someone, container):
    screen = someone.terminal()
    screen.expect(container)
    screen.type("2")
    screen.expect("shell")
    screen.type("s")
    screen.expect("/ # ")
    return screen


def test_a_drop_during_a_shell_leaves_no_dashboard_and_it_can_not_be_stopped(team, person):  # noqa: F811
    oncall = person()
    screen = open_shell(oncall, team.container)
    for session in sessions_of(oncall):
        os.kill(int(session.name), signal.SIGTSTP)
    screen.type("echo $((6*7))!\n")
    screen.expect("42!")
    screen.process.kill()
    until(lambda: not sessions_of(oncall), "the dashboard to end")


def test_a_signal_that_another_thread_takes_during_a_shell_ends_the_dashboard(team, person):  # noqa: F811
    oncall = person()
    open_shell(oncall, team.container)
    (session,) = sessions_of(oncall)
    signals.send_by_another_thread(int(session.name), signal.SIGTERM)
    until(lambda: not sessions_of(oncall), "the dashboard to end")


def test_revoking_ends_it_with_one_line(team, person):  # noqa: F811
    support = person("viewer")
    screen = support.terminal()
    screen.expect(team.container)
    team.owner.call(RevokeCredential(CredentialKind.SSH_KEY, support.name))
    assert screen.finish() == 1
    last_words = screen.raw.rpartition(b"\x1b[?1049l")[2].decode()
    assert "was revoked" in last_words
    assert last_words.count("\n") <= 2  # ssh adds one of its own
