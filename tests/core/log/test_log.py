"""The log, for any output, cut into any chunks, read from any cursor, and torn anywhere."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.log import format as fmt
from runwatch.core.log.format import LogFiles
from runwatch.core.log.lines import LINE_END_BYTES, Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.log.writer import LogEnded, LogWriter
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Stream

OUT, ERR = Stream.STDOUT, Stream.STDERR
PIECES = [b"\n", b"a", b"line\n", b"\r", b"\0", b"\xff", b"\xe4", b"\xb8", b"\xad", b"\xf0\x9f", b"\x98\x80"]
chunk = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map(b"".join)
writes = st.lists(st.tuples(st.sampled_from([OUT, ERR]), chunk), max_size=25)


@contextmanager
def new_log(*clock):
    with tempfile.TemporaryDirectory() as folder:
        writer = LogWriter(LogFiles.of(Path(folder), "abc"), *clock)
        yield writer
        writer.close()


def write(writer, chunks):
    for stream, data in chunks:
        offset = writer.last.offset(stream) + len(data)
        writer.append(stream, data, offset, offset, 0)


@given(chunk, st.integers(1, 5), st.booleans())
def test_a_long_verbatim_write_is_stored_as_its_events_would_be_one_by_one(data, size, final):
    with new_log(lambda: 0) as whole, new_log(lambda: 0) as cut, patch.object(fmt, "LARGEST_EVENT", size):
        whole.append(ERR, data, len(data) + 7, len(data) + 9, 7, final=final, verbatim=True)
        for start in range(0, len(data), size):
            stop = min(start + size, len(data))
            cut.append(ERR, data[start:stop], stop + 7, stop + 9, 7, final=final and stop == len(data))
        assert whole.files.index.read_bytes() == cut.files.index.read_bytes()
        assert (whole.files.data.read_bytes(), whole.count) == (data, cut.count)


def end(writer):
    for stream in (OUT, ERR):
        if writer.last.partial(stream):
            writer.append(stream, b"", writer.last.offset(stream), writer.last.offset(stream), 0, final=True)


def reading(writer):
    return LogReader(writer.files, writer.count)


def whole(chunks, stream):
    return b"".join(data for of, data in chunks if of is stream)


def split_lines(text):
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]


@given(writes, st.integers(-1, 30), st.integers(1, 2000))
def test_a_reader_gets_every_event_after_its_cursor_once(chunks, cursor, batch):
    with new_log() as writer:
        write(writer, chunks)
        found, after = [], cursor
        with reading(writer) as log:
            while events := log.events(after, batch):
                found, after = found + events, events[-1].seq
    assert [(event.seq, event.stream, event.data) for event in found] == [
        (seq, *written) for seq, written in enumerate(chunks) if seq > cursor
    ]
    assert all(event.offset == len(whole(chunks[: event.seq], event.stream)) for event in found)


@given(writes)
def test_the_events_texts_are_the_streams_text_however_it_was_cut(chunks):
    with new_log() as writer:
        write(writer, chunks)
        end(writer)
        with reading(writer) as log:
            events = log.events(-1)
    for stream in (OUT, ERR):
        text = "".join(event.text for event in events if event.stream is stream)
        assert text == whole(chunks, stream).decode(errors="replace")


@given(writes, st.sampled_from([None, OUT, ERR]), st.integers(-30, 30), st.integers(0, 30))
def test_any_page_of_lines_is_found(chunks, stream, start, count):
    with new_log() as writer:
        write(writer, chunks)
        end(writer)
        with reading(writer) as log:
            text = b"".join(event.whole for event in log.events(-1) if stream in (None, event.stream))
            page = Lines(log, stream).page(start, count)
    expected = list(enumerate(split_lines(text.decode(errors="replace"))))
    assert page.total == len(expected)
    assert [(line.number, line.text) for line in page.lines] == expected[start:][:count]


@given(writes, writes, st.integers(0, 25), st.data())
def test_a_torn_tail_is_dropped_and_nothing_that_was_synced(chunks, more, synced, data):
    with new_log() as writer:
        write(writer, chunks[:synced])
        writer.sync()
        safe = {writer.files.data: writer.last.end, writer.files.index: fmt.record_position(writer.count)}
        write(writer, chunks[synced:])
        writer.close()
        for path, kept in safe.items():
            if path.exists():
                size = path.stat().st_size
                os.truncate(path, data.draw(st.integers(kept if synced else 0, size)))
                if data.draw(st.booleans()):  # as after a power cut: the size was saved, the bytes were not
                    os.truncate(path, size)
        again = LogWriter(writer.files)
        again.recover()
        count = again.count
        write(again, more)
        with reading(again) as log:
            found = [(event.stream, event.data) for event in log.events(-1)]
        again.close()
    assert count >= len(chunks[:synced])
    assert found == chunks[:count] + more


def test_appending_after_the_end_is_an_error():
    with new_log() as writer:
        writer.close()
        with pytest.raises(LogEnded):
            write(writer, [(OUT, b"late")])


def test_a_system_event_has_a_line_of_its_own():
    with new_log() as writer:
        write(writer, [(OUT, b"open")])
        writer.remark("a gap")
        write(writer, [(OUT, b"rest\n")])
        with reading(writer) as log:
            assert [(line.stream, line.text) for line in Lines(log).page(0, 9).lines] == [
                (OUT, "open"),
                (Stream.SYSTEM, "a gap"),
                (OUT, "rest"),
            ]
            assert log.events(0)[0].text == "a gap\n"


@pytest.mark.parametrize("ending", [b"\nnext\n", b""])
def test_a_very_long_line_shows_its_two_ends_without_being_read(ending):
    line = b"start" + b"x" * 20_000_000 + b"finish"
    data = b"first\n" + line + ending
    with new_log() as writer:
        write(writer, [(OUT, data[at : at + 60_000]) for at in range(0, len(data), 60_000)])
        with reading(writer) as log:
            read, raw_event = [], log.raw_event
            log.raw_event = lambda seq, of: read.append(seq) or raw_event(seq, of)
            _, long, *rest = Lines(log).page(0, 9).lines
    head, tail = long.text.split(" … ")
    assert (head.encode(), tail.encode()) == (line[:LINE_END_BYTES], line[-LINE_END_BYTES:])
    assert long.omitted == len(line) - 2 * LINE_END_BYTES
    assert [line.text for line in rest] == (["next"] if ending else [])
    assert len(read) < 10


def test_a_log_from_a_newer_release_is_named():
    with new_log() as writer:
        write(writer, [(OUT, b"text")])
        with writer.files.index.open("r+b") as index:
            index.write(fmt.HEADER.pack(fmt.MAGIC, fmt.VERSION + 1, 0))
        with reading(writer) as log, pytest.raises(StorageFailed, match="newer runwatch"):
            log.events(-1)
