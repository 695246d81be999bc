"""What base.py promises, on every kind of host."""

import asyncio
import os
import random
import secrets
from contextlib import ExitStack, aclosing

import pytest

from runwatch.core.hosts.base import NoDirectory, ProgramNotFound, StartFailed
from runwatch.core.hosts.docker.api import REQUESTS_AT_ONCE
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.tail import Tail
from runwatch.core.model.errors import HostUnreachable, Unsupported
from runwatch.core.model.hosts import Capability, Endpoint, HostState, TargetState
from runwatch.core.model.output import Stream
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.paths import Paths
from tests import signals, sites
from tests.core.hosts.helpers import collect, eventually, execute, finish, one_loop, over_ssh, over_tls, shell

pytestmark = pytest.mark.one_of("kind")


def by_socket(lab):
    return Endpoint(url=lab.docker_host)


def without_forwarding(lab, route=sites.ASYNCSSH):
    return over_ssh(lab, "DisableForwarding yes", route=route)


# Each with its lab's fixture, and the way to that lab.
KINDS = {
    "local": (None, None),
    "local-not-isolated": (None, None),
    "socket": ("engine", by_socket),
    "podman": ("podman", by_socket),
    "rootless-podman-ssh": ("rootless_podman", over_ssh),
    "kubernetes": ("cluster", lambda cluster: cluster.endpoint()),
}
# Further ways to the same engines, which can change only how bytes travel.
LINKS = {
    "tls": ("remote", over_tls),
    "ssh": ("remote", over_ssh),
    "ssh-no-forwarding": ("remote", without_forwarding),
    "openssh": ("remote", lambda lab: over_ssh(lab, route=sites.OPENSSH)),
    "openssh-no-forwarding": ("remote", lambda lab: without_forwarding(lab, sites.OPENSSH)),
    "podman-ssh-no-forwarding": ("podman", without_forwarding),
}
by_every_link = pytest.mark.parametrize("kind", [*KINDS, *LINKS], indirect=True)


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def run(kind):
    with one_loop() as run:
        yield run


@pytest.fixture(scope="module")
def lab_of(kind, request):
    """The engine behind `place`, if there is one."""
    fixture, _ = (KINDS | LINKS)[kind]
    return fixture and request.getfixturevalue(fixture)


@pytest.fixture(scope="module")
def place(kind, run, lab_of, tmp_path_factory):
    """A host, and the id of a running target on it."""
    folder = tmp_path_factory.mktemp("place")
    registry = HostRegistry(Paths(folder / "config", folder / "state"))
    registry.use_environment(CallerEnvironment(env={"HOME": str(folder), "PATH": os.environ["PATH"]}))
    with ExitStack() as stack:
        stack.callback(lambda: run(registry.close()))
        if lab_of:
            stack.callback(lab_of.remove, container := lab_of.container())
            host = registry.at("box", (KINDS | LINKS)[kind][1](lab_of))
            yield host, run(host.find(container)).id
            return
        if kind == "local-not-isolated":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("PATH", f"{sites.broken_bubblewrap(folder)}:{os.environ['PATH']}")
        host = registry.at("local", Endpoint(url="local"))
        if kind == "local" and Capability.ISOLATION not in host.capabilities:
            pytest.skip(host.describe().warnings[0])
        yield host, "scratch"


def scratch_file(host):
    folder = host.scratch_folders("scratch")[0] if host.shares_processes("scratch") else "/tmp"
    return f"{folder}/{secrets.token_hex(4)}"


@by_every_link
def test_a_host_is_up_and_lists_its_target(run, place):
    host, target = place
    assert host.describe().state is HostState.UNKNOWN
    info = run(host.check())
    assert info.state is HostState.UP and info.version
    (listed,) = [one for one in run(host.targets()) if one.id == target]
    assert (listed.target, listed.state) == (f"{host.name}/{listed.name}", TargetState.RUNNING)
    assert listed.isolated == (Capability.ISOLATION in host.capabilities)
    assert run(host.find(listed.name)).id == target
    inspection = run(host.inspect(target))
    assert inspection.state is TargetState.RUNNING and inspection.incarnation


@pytest.mark.parametrize("name", ["nothing", "../../_ping", "a b\r\n"])
def test_an_unknown_target_is_not_there(run, place, name):
    host, _ = place
    assert run(host.find(name)) is None
    assert run(host.inspect(name)) is None
    with pytest.raises(StartFailed):
        run(host.spawn(name, ["true"]))


def test_streams_are_apart_and_the_exit_code_is_true(run, place):
    assert run(shell(*place, "printf out; printf err >&2; exit 3")) == (b"out", b"err", 3)
    assert run(shell(*place, "exit 127")) == (b"", b"", 127)
    assert run(shell(*place, "exit 126")) == (b"", b"", 126)
    assert run(shell(*place, "kill -KILL $$")).code == 137


@by_every_link
def test_bytes_go_in_and_come_out_exactly(run, place):
    data = random.Random(1).randbytes(6 << 20)
    assert run(execute(*place, "cat", stdin=data)) == (data, b"", 0)


@by_every_link
def test_output_goes_on_after_stdin_has_ended(run, place):
    result = run(shell(*place, "wc -c; seq 1 200000", stdin=b"12345"))
    assert result.stdout.split() == [b"5", *(b"%d" % n for n in range(1, 200001))]


def test_arguments_environment_and_directory_arrive_unchanged(run, place):
    words = ["", "-n", "a 'b' \"c\"", "$(id)", "two\nlines", "漢字"]
    assert run(execute(*place, "printf", "%s|", *words)).stdout.decode() == "|".join(words) + "|"
    env = run(execute(*place, "env", env={"a.b": "$(id) 'x'", "EMPTY": ""})).stdout.splitlines()
    assert {b"a.b=$(id) 'x'", b"EMPTY="} <= set(env)
    assert run(execute(*place, "pwd", workdir="/etc")).stdout.endswith(b"/etc\n")


def test_a_process_starts_clean_in_a_session_of_its_own(run, place):
    status = run(execute(*place, "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")).stdout
    assert signals.named_in(status) == set()
    assert run(execute(*place, "ls", "/proc/self/fd")).stdout.split() == [b"0", b"1", b"2", b"3"]  # 3 is ls's
    stat = run(execute(*place, "cat", "/proc/self/stat")).stdout.split()
    assert stat[5] in (stat[0], b"0")  # crun leads the session itself, from outside the target
    assert run(shell(*place, "umask; [ -p /dev/stdin ] && [ -p /dev/stdout ]")) == (b"0022\n", b"", 0)


def test_a_failure_to_start_is_told_from_an_exit(run, place):
    host, target = place

    async def start(*argv, **options):
        process = await host.spawn(target, argv, **options)
        try:
            await process.confirm_started()
        finally:
            process.close()

    for program in ("no-such-program", "/no/such/program"):
        with pytest.raises(ProgramNotFound, match=program):
            run(start(program))
    with pytest.raises(ProgramNotFound):
        run(execute(host, target, "no-such-program"))  # confirms only after reading
    for argv, options, words in (
        (["true"], {"workdir": "/no/such/folder"}, "directory '/no/such/folder'"),
        (["true"], {"user": "no-such-user"}, "--user"),
        (["/etc/passwd"], {}, "[Pp]ermission denied"),
    ):
        with pytest.raises(StartFailed, match=words) as failure:
            run(start(*argv, **options))
        assert type(failure.value) is (NoDirectory if "workdir" in options else StartFailed)
    run(start("cat"))  # silent, and still running


def test_a_user_is_honoured_where_the_host_says_so(run, place):
    if Capability.USER in place[0].capabilities:
        assert run(execute(*place, "id", "-u", user="nobody")).stdout == b"65534\n"
    else:
        with pytest.raises(StartFailed, match="another user"):
            run(execute(*place, "id", user="nobody"))


async def read_until(process, text):
    seen = b""
    while text not in seen:
        piece = await process.read()
        assert piece and piece[0] is Stream.STDOUT, seen
        seen += piece[1]
    return seen


def test_a_terminal_has_its_size_from_the_start_and_is_the_controlling_one(run, place):
    assert Capability.TERMINAL in place[0].capabilities
    for _ in range(5):
        assert run(execute(*place, "stty", "size", terminal=(31, 97))) == (b"31 97\r\n", b"", 0)
    text = "echo $TERM >/dev/tty; echo err >&2; exit 127"
    assert run(shell(*place, text, terminal=(24, 80))) == (b"xterm\r\nerr\r\n", b"", 127)
    stat = run(execute(*place, "cat", "/proc/self/stat", terminal=(24, 80))).stdout.split()
    assert stat[0] == stat[5] == stat[7]  # it leads its session, and is in the foreground
    assert b"a.b=c\r\n" in run(execute(*place, "env", env={"a.b": "c"}, terminal=(24, 80))).stdout


@by_every_link
def test_a_terminal_is_resized_and_passes_on_every_key(run, place):
    text = """trap 'stty size' WINCH; trap 'stty raw -echo; echo raw; head -c 2 | od -An -tx1; exit 7' INT
        echo ready; while :; do sleep 0.05; done"""

    async def scenario():
        process = await place[0].spawn(place[1], ["sh", "-c", text], terminal=(24, 80))
        await read_until(process, b"ready")
        await process.resize(50, 132)
        await read_until(process, b"50 132")
        await process.write(b"\x03")
        await read_until(process, b"raw")
        await process.write(b"\x10\x11")  # with which `docker` detaches
        await read_until(process, b"10 11")
        assert (await finish(process, None)).code == 7
        await process.resize(1, 1)

    run(scenario())


def test_a_terminal_loses_no_output_and_tells_a_failure_to_start(run, place):
    lines = run(execute(*place, "seq", "1", "100000", terminal=(24, 80))).stdout
    assert lines == b"".join(b"%d\r\n" % n for n in range(1, 100001))
    with pytest.raises(ProgramNotFound, match="no-such-program"):
        run(execute(*place, "no-such-program", terminal=(24, 80)))
    with pytest.raises(StartFailed, match=r"[Pp]ermission denied"):
        run(execute(*place, "/etc/passwd", terminal=(24, 80)))
    with pytest.raises(StartFailed, match="/no/such/folder"):
        run(execute(*place, "true", workdir="/no/such/folder", terminal=(24, 80)))


@by_every_link
def test_watching_starts_with_the_targets_and_tells_of_a_new_one(run, place, lab_of, start_container):
    host, target = place

    async def scenario():
        async with aclosing(host.watch()) as changes:
            assert target in [one.id for one in await anext(changes)]
            if lab_of:
                name = await asyncio.to_thread(start_container, lab_of)
                up = {(name, "Up"), (name, "Running")}
                while not up & {(one.name, one.status) for one in await anext(changes)}:
                    pass

    run(scenario())


@by_every_link
def test_a_targets_own_output_is_read_and_followed_where_the_host_says_so(run, place):
    host, target = place
    word = secrets.token_hex(4)
    stream = Stream.STDOUT if host.describe().kind == "kubernetes" else Stream.STDERR  # a node merges them

    async def scenario():
        async with aclosing(host.output(target, lines=0, follow=True)) as batches:
            assert await anext(batches) == []
            await shell(host, target, f"echo {word} >/proc/1/fd/2")
            (piece,) = await anext(batches)
        assert piece[1:] == (stream, f"{word}\n".encode())
        assert await collect(host.output(target, lines=1)) == [[], [piece]]
        assert await collect(host.output(target, lines=None, since_ns=piece.time_ns)) == [[], [piece]]
        assert await collect(host.output(target, lines=None, since_ns=piece.time_ns + 1)) == [[]]

        await shell(host, target, "echo more >/proc/1/fd/2")
        tail = Tail(host, next(one for one in await host.targets() if one.id == target), 1)
        while await tail.last_printed_ns() == piece.time_ns:
            pass
        first, *_, last = [one for batch in await collect(host.output(target, lines=None)) for one in batch]
        assert (await tail.has_output_before(first), await tail.has_output_before(last)) == (False, True)

    if Capability.TARGET_OUTPUT in host.capabilities:
        run(scenario())
    else:
        with pytest.raises(Unsupported):
            run(scenario())


def test_a_target_is_sampled_where_the_host_says_so(run, place):
    host, target = place
    sample = run(host.sample(target))
    assert (sample is not None) == (Capability.USAGE in host.capabilities)
    if sample:
        assert sample.target_id in (target, "")  # a current Docker does not say
        assert 0 < sample.memory_bytes < sample.memory_limit
        assert 0 < sample.cpu_ns < sample.clock_ns
    assert run(host.sample("nothing")) is None


@by_every_link
def test_a_cancelled_read_loses_nothing(run, place):
    async def scenario():
        process = await place[0].spawn(place[1], ["sh", "-s"])
        for number in range(20):
            reading = asyncio.create_task(process.read())
            await asyncio.sleep(0)
            await process.write(b"echo %d\n" % number)
            reading.cancel()
            assert await process.read() == (Stream.STDOUT, b"%d\n" % number)
        assert (await finish(process)).code == 0

    run(scenario())


@by_every_link
def test_a_process_that_nobody_reads_is_held_back_and_holds_up_no_other(run, place, kind):
    host, target = place
    progress = scratch_file(host)
    flood = f'for n in $(seq 64); do head -c 1048576 /dev/zero; echo $n >>"{progress}"; done'

    async def scenario():
        process, counts = await host.spawn(target, ["sh", "-c", flood]), []

        async def stands_still():
            counts.append(len((await execute(host, target, "cat", progress)).stdout.split()))
            return len(counts) >= 4 and len(set(counts[-4:])) == 1

        await process.confirm_started()
        await eventually(stands_still)
        # MiB, nearly all of it in the kernel and the engine. A pod's output fills several TCP links in a row.
        assert counts[-1] < (48 if kind == "kubernetes" else 24)
        assert (await finish(process)).stdout == bytes(64 << 20)

    run(scenario())


@by_every_link
def test_writing_waits_for_the_process_and_fails_once_it_is_gone(run, place):
    async def scenario():
        process, sent = await place[0].spawn(place[1], ["sleep", "0.3"]), 0
        with pytest.raises(HostUnreachable):
            while True:
                await process.write(bytes(1 << 20))
                sent += 1
        process.close()
        assert sent < 64

    run(scenario())


@by_every_link
def test_letting_go_ends_stdin_and_leaves_the_process_for_others_to_see(run, place):
    host, target = place
    file = scratch_file(host)

    async def scenario():
        process = await host.spawn(
            target, ["sh", "-c", f'echo $$; cat >"{file}.in"; : >"{file}"; exec sleep 60']
        )
        pid = int((await process.read())[1])
        await process.write(b"last words")
        process.close()
        assert await process.read() is None
        await host.close()
        wait = f'until [ -e "{file}" ]; do sleep 0.02; done'
        assert await shell(host, target, f'{wait}; cat "{file}.in"; kill {pid}') == (b"last words", b"", 0)

    run(scenario())


@by_every_link
def test_many_at_once_lose_no_first_byte_and_leave_nothing_open(run, place):
    host, target = place

    async def scenario():
        await host.close()
        await asyncio.sleep(0)
        before = len(os.listdir("/dev/fd"))  # noqa: PTH208
        processes = await asyncio.gather(
            *(host.spawn(target, ["sh", "-c", f"echo {n}; cat"]) for n in range(REQUESTS_AT_ONCE + 2))
        )
        results = await asyncio.gather(*map(finish, processes))
        assert results == [(b"%d\n" % n, b"", 0) for n in range(REQUESTS_AT_ONCE + 2)]
        await host.close()
        await eventually(lambda: len(os.listdir("/dev/fd")) <= before)  # noqa: PTH208

    run(scenario())
