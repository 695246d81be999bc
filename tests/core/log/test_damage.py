"""A log that is harmed in any way gives back what is sound, and a mark for the rest."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.log import format as fmt
from runwatch.core.log.export import save
from runwatch.core.log.lines import Lines
from runwatch.core.log.search.matcher import Matcher
from runwatch.core.log.search.scan import Scan
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import LogDamaged
from runwatch.core.model.logs import Query
from runwatch.core.model.output import Stream
from tests.core.log.test_log import ERR, OUT, new_log, reading, split_lines, whole, write

chunk = st.lists(st.sampled_from([b"\n", b"x", b"line\n", b"word "]), min_size=1, max_size=6).map(b"".join)
writes = st.lists(st.tuples(st.sampled_from([OUT, ERR]), chunk), min_size=1, max_size=20)
views = st.sampled_from([None, OUT, ERR])


def overwrite(path, position, content):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(content)


def harm(writer, draw):
    """Harms one of the log's files, and returns the events that must still be read."""
    path = draw(st.sampled_from([writer.files.data, writer.files.index]))
    content = path.read_bytes()
    with reading(writer) as log:
        ends = [log.record(seq).end for seq in range(-1, writer.count)]
    start = draw(st.integers(0 if path == writer.files.data else fmt.HEADER.size, len(content) - 1))
    match draw(st.sampled_from(["flip", "zero", "cut", "delete"])):
        case "flip":
            stop = start + 1
            overwrite(path, start, bytes([content[start] ^ 1 << draw(st.integers(0, 7))]))
        case "zero":
            stop = draw(st.integers(start + 1, len(content)))
            overwrite(path, start, bytes(stop - start))
        case "cut":
            stop = len(content)
            os.truncate(path, start)
        case _:
            start, stop = 0, len(content)
            path.unlink()
    if path == writer.files.data:
        return {seq for seq in range(writer.count) if ends[seq + 1] <= start or stop <= ends[seq]}
    at = fmt.record_position  # an event also needs the record before its own
    return {seq for seq in range(writer.count) if at(seq + 1) <= start or stop <= at(seq - 1)}


@given(writes, st.data())
def test_each_event_is_exact_or_is_reported(chunks, data):
    with new_log() as writer:
        write(writer, chunks)
        sound = harm(writer, data.draw)
        with reading(writer) as log:
            events = log.events(-1)
    found = {event.seq: (event.stream, event.data) for event in events if not event.damaged}
    assert found == {seq: chunks[seq] for seq in found}
    assert sound <= found.keys()
    assert log.met_damage == any(event.damaged for event in events) == (len(found) < len(chunks))
    assert events[-1].seq == len(chunks) - 1


@given(writes, views, st.data())
def test_each_line_keeps_its_number_and_is_exact_or_marked(chunks, stream, data):
    expected = split_lines((whole(chunks, stream) if stream else b"".join(one for _, one in chunks)).decode())
    with new_log() as writer:
        write(writer, chunks)
        harm(writer, data.draw)
        with reading(writer) as log:
            page = Lines(log, stream).page(0, 1000)
            alone = [Lines(log, stream).page(number, 1).lines[0].text for number in range(page.total)]
        with reading(writer) as log:
            scan = Scan(log, stream, Matcher(Query("line")))
            state = scan.advance(writer.count, 60)
            matches = [line.number for line in scan.page(0, 1000).lines]
    texts = [line.text for line in page.lines]
    assert texts == alone
    assert all("[damaged]" in text or text == expected[number] for number, text in enumerate(texts))
    assert len(texts) >= len(expected) or "[damaged]" in texts[-1]
    assert matches == [number for number, text in enumerate(texts) if "line" in text]
    assert state.damaged or texts == expected


@pytest.mark.parametrize("stream", [None, OUT])
def test_a_damaged_log_is_not_saved(tmp_path, stream):
    with new_log() as writer:
        write(writer, [(OUT, b"one\n"), (OUT, b"two\n")])
        writer.remark("a remark")
        overwrite(writer.files.data, 5, b"\0")
        with reading(writer) as log, pytest.raises(LogDamaged):
            list(save(log, stream, str(tmp_path / "copy"), overwrite=False))
    assert list(tmp_path.iterdir()) == []


def test_recovery_past_a_damaged_last_record_keeps_the_events_before_it():
    with new_log() as writer:
        write(writer, [(OUT, b"one\n"), (OUT, b"two\n")])
        writer.sync()
        overwrite(writer.files.index, fmt.record_position(1), bytes(fmt.RECORD_SIZE))
        again = LogWriter(writer.files)
        again.recover()
        again.close()
        assert (again.count, again.last.source(Stream.STDOUT)) == (1, 4)
        assert writer.files.data.read_bytes() == b"one\n"
