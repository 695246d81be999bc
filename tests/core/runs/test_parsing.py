"""The parsers between the link and the log, for any chunking, and output that imitates the runner."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.log.format import LogFiles
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import RunSpec
from runwatch.core.runs.link.replies import Frame, LinkBroken, ReplyParser
from runwatch.core.runs.notes import Notes
from runwatch.core.runs.output.capture import Capture
from runwatch.core.runs.output.marks import MarkSplitter, new_mark
from runwatch.core.runs.output.masking import Masker
from runwatch.core.runs.output.recorder import Recorder
from runwatch.core.runs.output.spill import Spill

MARK = "\x1e" + "ab" * 16
IMITATIONS = [b"ok\n", b"void\n", b"data o 0 3\n", b"note exit 0 1\n", b"idle\n", b"\n", b"\0\xff", b"end\n"]
NEAR_MARKS = [
    b"\x1e",
    MARK[:-1].encode() + b"!",
    MARK[:9].encode(),
    MARK[1:].encode() + b"end\n",
    new_mark().encode(),
]
cuts = st.lists(st.integers(1, 40), min_size=1, max_size=8)


def joined(pieces, **sizes):
    return st.lists(st.sampled_from(pieces), **sizes).map(b"".join)


def cut(data, sizes):
    at = 0
    while at < len(data):
        for size in sizes:
            if piece := data[at : at + size]:
                yield piece
            at += size


frames = st.tuples(
    st.sampled_from("oe"), st.integers(0, 10**12), joined([*IMITATIONS, MARK.encode()], min_size=1)
)
replies = st.one_of(st.sampled_from(["pong 1 1 1", "note exit 3 9", "ok"]), st.tuples(frames, st.booleans()))


@given(st.lists(replies, max_size=10), cuts, st.integers(0, 30))
def test_replies_come_out_as_they_went_in_and_a_cut_one_not_at_all(sent, sizes, lost):
    wire, expected = b"", []
    for reply in sent:
        if isinstance(reply, str):
            wire += f"{reply}\n".encode()
            expected.append((len(wire), reply))
        else:
            (stream, offset, data), valid = reply
            wire += (
                f"data {stream} {offset} {len(data)}\n".encode() + data + (b"ok\n" if valid else b"void\n")
            )
            expected += [(len(wire), Frame(stream, offset, data))] * valid
    arrived, parser, found = wire[: max(0, len(wire) - lost)], ReplyParser(), []
    for piece in cut(arrived, sizes):
        parser.feed(piece)
        found += iter(parser.next, None)
    assert found == [reply for end, reply in expected if end <= len(arrived)]


@pytest.mark.parametrize(
    "wire", [b"data o 0 2\nabc\nok\n", b"data o 0 99999999999\n", b"data x 0 1\n", b"data o\n"]
)
def test_a_damaged_frame_breaks_the_link_and_reaches_no_log(wire):
    parser = ReplyParser()
    parser.feed(wire)
    with pytest.raises(LinkBroken):
        parser.next()


@given(
    st.lists(st.one_of(joined(IMITATIONS + NEAR_MARKS), st.sampled_from(["end", "exit 1 2"])), max_size=8),
    cuts,
)
def test_only_the_runs_own_marks_are_taken_out(parts, sizes):
    wire = b"".join(
        f"{MARK}{part}\n".encode() if isinstance(part, str) else b"." + part + b"." for part in parts
    )
    expected = re.split(re.escape(MARK.encode()) + b"([^\n]*)\n", wire)
    splitter, found = MarkSplitter(MARK), [b""]
    for piece in cut(wire, sizes):
        for part in splitter.feed(piece):
            if isinstance(part, str):
                found += [part.encode(), b""]
            else:
                found[-1] += part
    found[-1] += splitter.flush()
    if len(expected) == 2 * sum(isinstance(part, str) for part in parts) + 1:  # or near marks joined into one
        assert found == expected


secret_sets = st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=3)


@given(secret_sets, st.text("abcx", max_size=40), cuts, st.integers(0, 8))
def test_masking_is_the_same_for_any_chunking_and_across_a_recovery(secrets, text, sizes, recovery):
    data = text.encode()
    expected = re.sub("|".join(sorted(secrets, key=len, reverse=True)), "***", text).encode()
    masker, shown, position = Masker(secrets), b"", 0
    for number, piece in enumerate(cut(data, sizes)):
        if number == recovery:  # what was held back is fetched again
            piece, position = masker.held + piece, position - len(masker.held)
            masker = Masker(secrets)
        shown += masker.feed(piece)
    assert shown + masker.flush() == expected
    assert not any(secret.encode() in expected for secret in secrets)


def test_the_parts_of_a_secret_on_each_side_of_a_gap_are_masked():
    masker = Masker(["0123456789abcdef"])
    assert (
        masker.feed(b"key 012345") + masker.flush(gap=True) + masker.feed(b"abcdef end") == b"key ****** end"
    )


@pytest.mark.parametrize(
    ("written", "stop", "over"),
    [
        (["exit 0 5", "stop timeout", "stopped 6"], None, True),
        (["stop timeout", "stop cancel", "exit 143 5"], "timeout", False),
        (["stop cancel", "exit 0 5", "stopped 6"], "cancel", True),
        (["exit x y", "stop nonsense", "exit 9" + "9" * 5000 + " 1", ""], None, False),
    ],
)
def test_the_first_ending_noted_wins_however_often_the_notes_are_read(written, stop, over):
    notes = Notes()
    for note in written * 2:
        notes.take(note)
    assert (notes.stop, notes.over) == (stop, over)


@given(st.lists(st.tuples(st.sampled_from("oe"), st.integers(1, 30)), max_size=40))
def test_frames_that_end_in_the_middle_of_a_line_do_not_mix_the_streams_lines(tmp_path_factory, turns):
    log = LogWriter(LogFiles.of(tmp_path_factory.mktemp("logs"), "run"))
    spill = Spill(False, bool, tuple)
    recorder = Recorder(log, RunSpec(target="", command=()), 1 << 20, spill, tuple)
    streams = {"o": Stream.STDOUT, "e": Stream.STDERR}
    captures = {letter: Capture(stream, recorder, MARK, ()) for letter, stream in streams.items()}
    texts = {
        letter: "".join(f"{stream} {n}\n" for n in range(20)).encode() for letter, stream in streams.items()
    }
    for letter, size in [*turns, ("o", 999), ("e", 999)]:
        capture = captures[letter]
        capture.feed(texts[letter][capture.received :][:size], marked=size % 2 == 0, by_lines=True)
    with LogReader(log.files, log.count) as reader:
        lines = [(line.stream, line.text) for line in Lines(reader).page(0, 99).lines]
    log.close()
    assert sorted(lines) == sorted(
        (stream, f"{stream} {n}") for stream in streams.values() for n in range(20)
    )
