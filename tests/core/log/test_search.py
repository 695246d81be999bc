"""Searching and saving a log: against a plain reading of it, and through the real supervisor."""

import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.log import export, reader
from runwatch.core.log.format import LARGEST_EVENT, LogFiles
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.log.search import matcher, scan
from runwatch.core.log.search.matcher import LONG_LINE_BYTES, Matcher
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import Conflict, InvalidInput, NotFound, TooLarge
from runwatch.core.model.logs import FindMatch, Query, ReadLines, ReadMatches, SaveLog, SearchLog
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import RunSpec, StartRun, WaitRun
from runwatch.core.model.supervisor import GetStatus
from tests.programs import require
from tests.waiting import until

OUT, ERR = Stream.STDOUT, Stream.STDERR


@contextmanager
def new_log(*chunks):
    with TemporaryDirectory() as folder, closing(LogWriter(LogFiles.of(Path(folder), "abc"))) as writer:
        for stream, data in chunks:
            write(writer, stream, data)
        with LogReader(writer.files, writer.count) as log:
            yield writer, log


def write(writer, stream, data):
    for start in range(0, len(data), LARGEST_EVENT):
        event = data[start : start + LARGEST_EVENT]
        offset = writer.last.offset(stream) + len(event)
        writer.append(stream, event, offset, offset, 0)


def searched(log, text, regex=False):
    search = scan.Scan(log, None, Matcher(Query(text, regex)))
    assert search.advance(log.count, 60).share == 1
    return search


def matching(data, text, regex=False):
    with new_log((OUT, data)) as (_, log):
        return [line.number for line in searched(log, text, regex).page(0, 100).lines]


chunk = st.lists(st.sampled_from([b"\n", b"a", b"b", b"A", b"ab\n", b" "]), min_size=1, max_size=8).map(
    b"".join
)
queries = st.sampled_from(["ab", "Ab", "a", "ab a"]).map(Query) | st.sampled_from(
    ["^a", "b$", r"a\sb", "^$", "A+b", "x*"]
).map(lambda text: Query(text, regex=True))


@given(
    st.lists(st.tuples(st.sampled_from([OUT, ERR]), chunk, st.booleans()), max_size=25),
    queries,
    st.sampled_from([None, OUT, ERR]),
    st.sampled_from([2, 20, 2000]),
)
def test_a_growing_log_matches_as_its_lines_do_however_it_is_cut(writes, query, stream, chunk_bytes):
    pattern = re.compile(query.text, 0 if "A" in query.text else re.IGNORECASE)
    small = patch.object(reader, "CHUNK_BYTES", chunk_bytes), patch.object(scan, "CHUNK_BYTES", chunk_bytes)
    with new_log() as (writer, log), small[0], small[1]:
        search = scan.Scan(log, stream, Matcher(query))
        for of, data, look in writes:
            write(writer, of, data)
            if look:
                search.advance(writer.count, 0)
        state = search.advance(writer.count, 60)
        lines = Lines(log, stream).page(0, 1000).lines
        expected = [line for line in lines if pattern.search(line.text)]
        assert (state.matches, state.lines, state.share) == (len(expected), len(lines), 1)
        assert search.page(0, 1000).lines == expected
        assert search.page(-2, 2).lines == expected[-2:]
        numbers = [line.number for line in expected]
        for number in range(len(lines) + 1):
            after, before = search.find(number, backward=False), search.find(number, backward=True)
            assert (after and after.line) == min((n for n in numbers if n >= number), default=None)
            assert (before and before.line) == max((n for n in numbers if n <= number), default=None)
            assert not after or numbers[after.index] == after.line


@given(
    st.lists(st.lists(st.sampled_from([b"a", b"b", b"B", b" ", b"\xff", b"\xfe", b"\xc3\xa9"]), max_size=5)),
    st.sampled_from(["a", "aa", "ab", "aB", "É", "Bé"]),
)
def test_a_line_counts_once_where_matches_are_dense(lines, text):
    lines = [text.encode()] * matcher.SPARSE_MATCHES + [b"".join(line) for line in lines]
    expected = sum(text.encode() in (line.lower() if text.islower() else line) for line in lines)
    edge = text.encode() + b"\n"  # on each side of the block, and not to be counted
    data = edge + b"\n".join(lines) + b"\n" + edge
    with patch.object(matcher, "SMALL_BLOCK_BYTES", 7):
        assert Matcher(Query(text)).count(data, len(edge), len(data) - len(edge)) == expected


@pytest.mark.parametrize(
    ("line", "text", "regex", "found"),
    [
        ("\x1b[1;31mERR\x1b[0mOR: x", "error: x", False, True),
        ("\x1b[01m\x1b[KERR\x1b[m\x1b[KOR", "^ERROR$", True, True),
        ("\x1b[31mred", "31m", False, False),
        ("\x1b]0;title\x07text", "title", False, False),
        ("10%\r50%\r100%", "50%", False, False),
        ("10%\r50%\r100%", "100%", False, True),
        ("gone\r\x1b[K", "gone", False, False),
        ("done\r", "done$", True, True),
        ("\x1b[2A\x1b[2K\rone\r\x1b[2B\x1b[1A\x1b[2K\rtwo\r\x1b[1B", "one", False, True),
        ("Error", "error", False, True),
        ("error", "Error", False, False),
        ("INFO Deadlock FOUND", "deadlock found", False, True),
        ("ÉCHEC", "échec", False, True),
        ("échec", "Échec", False, False),
        ("日本語 OK", "本語 ok", False, True),
        ("ERROR x", r"error\s\S", True, True),
        ("a.c", "a.c", False, True),
        ("abc", "a.c", False, False),
        ("a]^b X", "]^b x", False, True),
    ],
)
def test_text_is_found_as_it_is_shown(line, text, regex, found):
    data = line.encode()
    # The first line of a chunk, the rest, and a last one with no newline each take their own path.
    assert matching(data + b"\n" + data + b"\n" + data, text, regex) == ([0, 1, 2] if found else [])


def test_invalid_bytes_hide_no_match():
    assert matching(b"\n\xff\xfeneedle\0\n\xe4needle\n", "needle") == [1, 2]
    assert matching(b"\n\xffx\n", "\ufffdx") == [1]


@pytest.mark.parametrize("before", [LONG_LINE_BYTES + shift for shift in (-3, 65_533, 65_536, 500_000)])
@pytest.mark.parametrize("regex", [False, True])
def test_a_match_in_the_omitted_part_of_a_line_comes_with_an_excerpt(before, regex):
    with new_log((OUT, b"x" * before + b"needle" + b"y" * 2 * LONG_LINE_BYTES + b"\nlast\n")) as (_, log):
        search = searched(log, "needle", regex)
        match = search.find(0, backward=False)
        assert (search.matches, match.line) == (1, 0)
        assert "xneedle" in match.excerpt
        assert "needle" not in search.page(0, 1).lines[0].text


def test_the_parts_of_a_long_line_have_no_ends_of_their_own():
    line = b"a" + b"x" * 3 * LONG_LINE_BYTES + b"z\n"
    assert [matching(line, text, True) for text in ("^x", "x$", "^ax", "xz$")] == [[], [], [0], [0]]


def test_what_is_remembered_does_not_grow_with_the_matches():
    with new_log((OUT, b"y\n" * 2_000_000)) as (_, log):
        search = searched(log, "y")
        assert search.matches == 2_000_000
        assert len(search._blocks) < 40
        assert search.find(1_234_567, backward=True).index == 1_234_567


def test_a_colour_set_far_above_is_in_force_until_it_is_reset():
    data = b"\x1b[4m\x1b[0m\x1b[1m\x1b[32m\x1b[31m\x1b[32m\n" + b"line\n" * 50_000 + b"\x1b[m\nplain\n"
    with new_log((OUT, data)) as (_, log):
        assert Lines(log).page(40_000, 1).colors == "\x1b[0m\x1b[1m\x1b[31m\x1b[32m"
        assert Lines(log, OUT).page(40_000, 1).colors.endswith("\x1b[32m")
        assert Lines(log).page(-1, 1).colors == "\x1b[m"


def test_a_saved_file_holds_the_commands_bytes_and_no_remark(tmp_path):
    with new_log((OUT, b"\xff\x1b[1mout"), (ERR, b"err\r\n"), (OUT, b"open")) as (writer, log):
        writer.remark("a remark")
        log.count = writer.count
        for stream, expected in {None: b"\xff\x1b[1mouterr\r\nopen", ERR: b"err\r\n"}.items():
            *_, last = export.save(log, stream, str(tmp_path / "out"), overwrite=True)
            assert ((tmp_path / "out").read_bytes(), last.bytes) == (expected, len(expected))


def test_a_save_that_is_given_up_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with new_log((OUT, b"x" * 3 * export.REPORT_BYTES)) as (_, log):
        steps = export.save(log, None, str(tmp_path / "out"), overwrite=True)
        assert 0 < next(steps).share < 1
        steps.close()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def finished(client, text):
    run = client.call(StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text)))).id
    return client.call(WaitRun(run)).id


def test_a_save_says_what_is_wrong_with_a_path(client, tmp_path):
    run = finished(client, "echo new")
    (tmp_path / "old").write_text("old")
    os.mkfifo(tmp_path / "pipe")
    wrong = {
        "none/x": "there is no folder",
        "": "is a folder",
        "pipe": "not a plain file",
        "old/x": "Not a dir",
    }
    for name, words in wrong.items():
        with pytest.raises(InvalidInput, match=words):
            list(client.stream(SaveLog(run, f"{tmp_path}/{name}", overwrite=True)))
    with pytest.raises(InvalidInput, match="full path"):
        list(client.stream(SaveLog(run, "relative")))
    with pytest.raises(Conflict):
        list(client.stream(SaveLog(run, str(tmp_path / "old"))))
    assert (tmp_path / "old").read_text() == "old"


def test_a_bad_query_is_refused_with_the_reason(client):
    run = finished(client, "true")
    with pytest.raises(InvalidInput, match=r"not a regular expression: missing \)"):
        next(client.stream(SearchLog(run, Query("(a", regex=True))))
    with pytest.raises(TooLarge, match="1,000 characters"):
        next(client.stream(SearchLog(run, Query("a" * 1001))))


def test_a_search_goes_on_as_the_log_grows_and_ends_with_its_feed(client):
    spec = RunSpec(target="local/scratch", command=("sh", "-c", "echo hit 1; cat"), stdin=True)
    run = client.call(StartRun(spec)).id
    with closing(client.stream(SearchLog(run, Query("hit")))) as states:
        search = next(state for state in states if state.matches == 1).search
        client.write_input(run, [b"miss\nhit 2\n"])
        next(state for state in states if state.matches == 2)
        assert [line.text for line in client.call(ReadMatches(search, 0, 9)).lines] == ["hit 1", "hit 2"]

    def ended():
        try:
            client.call(FindMatch(search, 0))
        except NotFound:
            return True
        return False

    until(ended, "the search to end")


def searchers(supervisor):
    listing = subprocess.run(
        [require("ps"), "-Aww", "-o", "args="], capture_output=True, text=True, check=True
    ).stdout
    return [line for line in listing.splitlines() if line.endswith(f"runwatch.core.log.search {supervisor}")]


@pytest.mark.parametrize("ending", ["cancelled", "supervisor killed"])
def test_a_catastrophic_pattern_delays_nothing_and_does_not_outlive_its_search(client, ending):
    run = finished(client, f"echo {'a' * 60}!")
    supervisor = client.call(GetStatus()).pid
    with closing(client.stream(SearchLog(run, Query("(a+)+$", regex=True)))) as states:
        assert next(states).stalled
        assert client.call(ReadLines(finished(client, "echo other"), 0, 1)).lines[0].text == "other"
        assert len(searchers(supervisor)) == 1
        if ending == "supervisor killed":
            os.kill(supervisor, signal.SIGKILL)
    until(lambda: not searchers(supervisor), "the searching process to go")
