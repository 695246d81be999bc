"""One trial: runs with known output, and faults at random moments of their lives."""

import hashlib
import random
import time
from contextlib import ExitStack

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import ListRuns
from runwatch.core.model.supervisor import GetStatus
from tests.lab.cluster import Cluster
from tests.sites import Site, in_background
from tests.waiting import until


def cut_link(site, chance):
    site.lab.cut()


def silence_link(site, chance):
    """Mostly a stall that clears, or ends in a reset; now and then one long enough to be noticed."""
    site.lab.stall()
    time.sleep(11 if chance.random() < 0.1 else chance.uniform(0.05, 0.8))
    chance.choice([site.lab.resume, site.lab.cut])()


def restart_sshd(site, chance):
    site.lab.stop_sshd()
    time.sleep(chance.uniform(0, 0.3))
    site.lab.start_sshd()


def restart_api_server(site, chance):
    site.lab.restart("kube-apiserver")


def restart_node(site, chance):
    site.lab.restart(chance.choice(["kubelet", "containerd"]))


def stop_supervisor(site, chance):
    with SupervisorClient(site.home) as client:
        client.call(GetStatus())
        client.stop_supervisor()


def kill_supervisor(site, chance):
    site.kill_supervisor()


ANYWHERE = (stop_supervisor, kill_supervisor)
OVER_SSH = (cut_link, silence_link, restart_sshd, *ANYWHERE)
IN_CLUSTER = (cut_link, silence_link, restart_api_server, restart_node, *ANYWHERE)

# Each round is a trickle, a burst on both streams, and a secret written in two parts.
SCRIPT = """echo started >>./starts-{name}
round=0
while [ $round -lt {rounds} ]; do
  echo "round $round"; sleep 0.04
  seq 1 {burst}; seq $round 2000 >&2
  printf %s "${{KEY%????}}"; sleep 0.02; echo "${{KEY#????????}}"
  round=$((round + 1))
done
sha256sum; exit {code}"""


def faults_of(site):
    if isinstance(site.lab, Cluster):
        return IN_CLUSTER
    return OVER_SSH if site.target.startswith("far") else ANYWHERE * 2


def expected_output(rounds, burst, stdin, mask="***"):
    def numbers(first, last):
        return "".join(f"{number}\n" for number in range(first, last + 1))

    burst_text = numbers(1, burst)
    stdout = "".join(f"round {number}\n{burst_text}{mask}\n" for number in range(rounds))
    stdout += f"{hashlib.sha256(stdin).hexdigest()}  -\n"
    return stdout.encode(), "".join(numbers(number, 2000) for number in range(rounds)).encode()


def digests(events):
    return [
        hashlib.sha256(b"".join(event.data for event in events if event.stream is of)).hexdigest()
        for of in Stream
    ]


def use(site, seed):
    """Starts a run, feeds it and follows it, as a client that knows nothing of the faults."""
    chance, own = random.Random(seed), Site(site.home, shell=site.shell)
    own.target = site.target
    rounds, burst, code = chance.randint(0, 14), chance.choice([10, 3000, 60_000]), chance.randint(0, 9)
    stdin = chance.randbytes(chance.choice([0, 100, 3 << 20]))
    script = SCRIPT.format(name=seed, rounds=rounds, burst=burst, code=code)
    takes_none = isinstance(site.lab, Cluster) and site.shell != "sh"
    secrets = {} if takes_none else {"KEY": "hush-a-bye-7"}

    def start():
        try:
            return own.start(script, secrets=secrets, stdin=True, key=seed, attach=True)
        except HostUnreachable:
            return None

    with own.client:
        run = until(start, "the host to come back", 60)
        pieces = (stdin[at : at + (1 << 19)] for at in range(0, len(stdin), 1 << 19))
        with in_background(lambda: own.client.write_input(run.id, pieces)):
            followed = own.result(run, attach=True)
        stored = own.result(run)
    assert followed.run == stored.run
    if stored.run.no_runner:
        return check_direct(stored, code, *expected_output(rounds, burst, stdin, "***" * len(secrets)))
    assert (stored.ending, stored.run.missing_bytes) == (("failed" if code else "succeeded", code), 0), (
        stored.run
    )
    assert [event.seq for event in followed.events] == list(range(stored.run.last_seq + 1))
    expected = [hashlib.sha256(data).hexdigest() for data in (*expected_output(rounds, burst, stdin), b"")]
    assert digests(followed.events) == digests(stored.events) == expected, (stored.run, stored.remarks)
    return stored.run


def check_direct(result, code, stdout, stderr):
    """With no runner a break may cost a run its output and its ending, but then the record says so."""
    run = result.run
    assert {"recovery", "stdin_end"} <= set(run.missing_guarantees)
    if run.status in ("succeeded", "failed"):
        assert (run.exit_code, result.stdout, result.stderr) == (code, stdout, stderr), run
    else:
        assert (run.status in ("lost", "cancelled"), bool(run.reason)) == (True, True), run
        assert stderr.startswith(result.stderr)
    return run


def trial(site, seed, faults, *, direct=False):
    """Three runs begin at random moments among the faults. Each must prove exact.

    Returns how many of the faults came while a run was unfinished.
    """
    chance = random.Random(seed)
    names = [f"{seed}-{number}" for number in range(3)]

    def later(delay, name):
        return lambda: time.sleep(delay) or use(site, name)

    def unfinished():
        return site.call(ListRuns(statuses=("queued", "running")))

    hits = 0
    with ExitStack() as users:
        outcomes = [users.enter_context(in_background(later(chance.uniform(0, 0.8), name))) for name in names]
        for fault in faults:
            time.sleep(chance.uniform(0, 0.6))
            # On a busy machine, every fault could come before the first run.
            until(lambda: hits or unfinished() or all(outcomes), "a run")  # noqa: B023
            hits += bool(unfinished())
            fault(site, chance)
    for name, [run] in zip(names, outcomes, strict=True):
        assert bool(run.no_runner) == direct, run
        starts = site.look(f"cat ./starts-{name} 2>/dev/null; rm -f ./starts-{name}").split()
        assert starts == ["started"] or (not starts and run.status in ("lost", "cancelled")), run
    return hits
