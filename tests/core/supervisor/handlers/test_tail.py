from datetime import UTC, datetime

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import InvalidInput, NotFound, Unsupported
from runwatch.core.model.hosts import ALL_LINES, AddHost, Endpoint, SpoolTarget, TailTarget
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.output import Stream
from tests.core.hosts.helpers import over_ssh
from tests.core.sharing import shared_home
from tests.core.supervisor.feeds import Feed
from tests.lab import images
from tests.sites import Site
from tests.waiting import until

# Counts on both streams without a pause worth the name, and carries on after a restart.
COUNTER = """n=$(cat /n 2>/dev/null || echo 0); trap stop=1 TERM
until [ "$stop" ]; do echo $((n += 1)); echo $n >&2; sleep 0.01; done; echo $n >/n"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, engine, remote):
    with shared_home(tmp_path_factory) as home, SupervisorClient(home) as client:
        client.call(AddHost("near", Endpoint(url=engine.docker_host)))
        client.call(AddHost("far", over_ssh(remote)))
        yield home


@pytest.fixture
def printing(engine, start_container):
    return lambda text, *options: (
        "near/" + start_container(engine, images.BUSYBOX, *options, command=("sh", "-c", text))
    )


def name_of(target):
    return target.partition("/")[2]


def printed(batches, stream=Stream.STDOUT):
    return "".join(event.text for batch in list(batches) for event in batch if event.stream is stream)


def test_a_stopped_container_gives_its_last_lines_with_the_time_they_were_printed(client, engine, printing):
    before = datetime.now(UTC)
    target = printing("seq 1 500; sleep 0.1; echo oops >&2; exit 3")
    engine.docker("wait", name_of(target))
    after = datetime.now(UTC)
    (*_, last) = batches = list(client.stream(TailTarget(target, lines=3)))
    assert (printed(batches), printed(batches, Stream.STDERR)) == ("499\n500\n", "oops\n")
    assert last[-1].seq == 2 and before < last[-1].time < after
    assert list(client.stream(TailTarget(target, lines=0))) == []
    followed = list(client.stream(TailTarget(target, lines=2, follow=True)))
    assert printed(followed) == "500\n"
    assert printed(followed, Stream.SYSTEM) == f"{target} has stopped (exit 3)\n"


@pytest.mark.parametrize("options", [(), ("--tty",), ("--log-driver", "local")])
def test_long_lines_and_ones_that_look_like_timestamps_come_unchanged(client, engine, printing, options):
    stamp = "2020-01-02T03:04:05.000000006Z "
    target = printing(f"echo '{stamp}a'; echo; seq 20000 | tr -d '\\n'; echo; echo 漢字", *options)
    engine.docker("wait", name_of(target))
    text = printed(client.stream(TailTarget(target)))
    expected = f"{stamp}a\n\n{''.join(map(str, range(1, 20001)))}\n漢字\n"
    if "local" in options:  # where older engines themselves lose the end of a long line
        expected = engine.docker("logs", name_of(target)) + "\n"
    assert text == expected.replace("\n", "\r\n" if "--tty" in options else "\n")


def test_output_that_can_not_be_read_is_refused_with_the_reason(client, printing):
    target = printing("sleep 100", "--log-driver", "none")
    for request in (TailTarget(target), TailTarget(target, follow=True), SpoolTarget(target)):
        with pytest.raises(Unsupported, match=r"logging driver .*'none'.*--log-driver local"):
            next(client.stream(request))
    with pytest.raises(Unsupported, match="runwatch logs"):
        next(client.stream(TailTarget("local/scratch")))
    with pytest.raises(InvalidInput, match="lines"):
        next(client.stream(TailTarget(target, lines=-1)))


@pytest.mark.parametrize("options", [(), ("--tty",)])
def test_following_goes_through_a_break_and_a_restart_with_no_gap_and_no_repeat(
    home, remote, start_container, options
):
    name = start_container(remote, images.BUSYBOX, *options, command=("sh", "-c", COUNTER))
    with Feed(home, TailTarget(f"far/{name}", lines=10_000, follow=True)) as feed:

        def goes_on(times):
            feed.until(lambda: printed(feed.replies, Stream.SYSTEM).count("again\n") >= times)
            count = printed(feed.replies).count("\n")
            feed.until(lambda: printed(feed.replies).count("\n") > count + 20)

        goes_on(0)
        remote.cut()
        goes_on(1)
        remote.docker("stop", "--time", "10", name)
        feed.until(lambda: "has stopped (exit 0)" in printed(feed.replies, Stream.SYSTEM))
        remote.docker("start", name)
        goes_on(2)
    for stream, each in [(Stream.STDOUT, 2)] if options else [(Stream.STDOUT, 1), (Stream.STDERR, 1)]:
        numbers = [int(word) for word in printed(feed.replies, stream).split()]
        assert numbers == [1 + n // each for n in range(len(numbers))]
    assert "can't be reached" in printed(feed.replies, Stream.SYSTEM)


def test_following_moves_to_a_container_that_replaces_its_own_and_ends_with_the_last(home, engine, printing):
    target = printing("echo old; sleep 100")
    with Feed(home, TailTarget(target, follow=True)) as feed:
        feed.until(lambda: printed(feed.replies))
        engine.remove(name_of(target))
        engine.container(name=name_of(target), command=("echo", "new"))
        until(lambda: feed.ended)
    assert (printed(feed.replies), feed.error) == ("old\nnew\n", None)


def spool_files(home):
    return [file for file in (home / "spools").rglob("*") if file.is_file()]


def lines_of(client, feed, **options):
    return feed.replies and client.call(ReadLines(feed.replies[-1].log, -10, 10, **options)).lines


def test_a_spool_is_read_as_lines_grows_and_goes_with_its_feed(client, home, engine, printing):
    target = printing("echo one; sleep 0.1; echo two >&2; sleep 100")
    until(lambda: printed(client.stream(TailTarget(target)), Stream.STDERR))
    asked = datetime.now(UTC)
    with Feed(home, SpoolTarget(target)) as feed:
        feed.until(lambda: len(lines_of(client, feed)) == 2)
        one, two = lines_of(client, feed)
        assert [(line.text, line.stream) for line in (one, two)] == [("one", "stdout"), ("two", "stderr")]
        assert one.time < two.time < asked
        engine.docker("exec", name_of(target), "sh", "-c", "echo three >/proc/1/fd/1")
        feed.until(lambda: feed.replies[-1].last_seq == 2)
        assert [line.text for line in lines_of(client, feed, stream=Stream.STDOUT)] == ["one", "three"]
        engine.remove(name_of(target))
        assert feed.until(lambda: feed.replies[-1].ended) == f"{target} has been removed"
        assert lines_of(client, feed)[-1].text == f"{target} has been removed"
        assert spool_files(home)
    until(lambda: not spool_files(home))
    with pytest.raises(NotFound):
        lines_of(client, feed)


@pytest.mark.parametrize("options", [(), ("-t",)], ids=["pipes", "terminal"])
def test_a_spool_says_whether_it_lacks_earlier_lines_and_can_hold_them_all(
    client, home, engine, printing, options
):
    target = printing("seq 50000", *options)
    engine.docker("wait", name_of(target))
    cases = {
        5000: "earlier output is left out",
        49_999: "earlier output is left out",
        50_000: "1",
        ALL_LINES: "1",
    }
    for lines, first in cases.items():
        with Feed(home, SpoolTarget(target, lines)) as feed:
            feed.until(lambda: feed.replies and not feed.replies[-1].loading)
            spool = feed.replies[-1]
            assert (feed.replies[0].loading, spool.partial) == (True, lines < 50_000)
            assert client.call(ReadLines(spool.log, 0, 1)).lines[0].text.strip() == first
            assert "50000" in [line.text.strip() for line in lines_of(client, feed)]


@pytest.mark.slow
def test_a_flood_starts_a_new_spool_and_keeps_the_disk_bounded(client, home, printing):
    target = printing("yes $(printf %08000d 0) | head -n 13000; echo END; sleep 100")
    with Feed(home, SpoolTarget(target, lines=100_000)) as feed:

        def finished():
            try:
                return (lines := lines_of(client, feed)) and lines[-1].text == "END"
            except NotFound:
                return False

        feed.until(finished, 90)
        assert len({spool.log for spool in feed.replies}) >= 3
        assert sum(file.stat().st_size for file in spool_files(home)) < 68 << 20
        first = client.call(ReadLines(feed.replies[-1].log, 0, 1)).lines[0]
        assert first.text == "earlier output is left out" and feed.replies[-1].partial


def test_a_spool_comes_back_after_a_crash_and_the_old_one_is_removed(client, home, printing):
    with Feed(home, SpoolTarget(printing("echo one; sleep 100"))) as feed:
        feed.until(lambda: lines_of(client, feed))
        old = feed.replies[-1].log
        site = Site(home)
        site.kill_supervisor()
        site.client.close()
        feed.until(lambda: feed.replies[-1].log != old and lines_of(client, feed))
        assert {file.stem for file in spool_files(home)} == {feed.replies[-1].log}
