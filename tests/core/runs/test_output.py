"""A stream's way to the log: secrets masked, and lines kept whole."""

import re

from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.log.format import LogFiles
from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Masks, RunSpec
from runwatch.core.runs.output import OutputRecorder, Passthrough, StreamCapture
from runwatch.core.runs.secrets import Masker

cuts = st.lists(st.integers(1, 40), min_size=1, max_size=8)


def cut(data, sizes):
    at = 0
    while at < len(data):
        for size in sizes:
            if piece := data[at : at + size]:
                yield piece
            at += size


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


@given(st.lists(st.tuples(st.sampled_from("oe"), st.integers(1, 30)), max_size=40))
def test_frames_that_end_in_the_middle_of_a_line_do_not_mix_the_streams_lines(tmp_path_factory, turns):
    log = LogWriter(LogFiles.of(tmp_path_factory.mktemp("logs"), "run"))
    passthrough = Passthrough(False, bool, tuple)
    recorder = OutputRecorder(log, RunSpec(target="", command=()), 1 << 20, passthrough, tuple)
    streams = {"o": Stream.STDOUT, "e": Stream.STDERR}
    captures = {letter: StreamCapture(stream, recorder, ()) for letter, stream in streams.items()}
    texts = {
        letter: "".join(f"{stream} {n}\n" for n in range(20)).encode() for letter, stream in streams.items()
    }
    for letter, size in [*turns, ("o", 999), ("e", 999)]:
        capture = captures[letter]
        capture.feed(texts[letter][capture.received :][:size], by_lines=True)
    with LogReader(log.files, log.count) as reader:
        lines = [(line.stream, line.text) for line in Lines(reader).page(0, 99).lines]
    log.close()
    assert sorted(lines) == sorted(
        (stream, f"{stream} {n}") for stream in streams.values() for n in range(20)
    )


@given(st.lists(st.text("ab*", min_size=1, max_size=4), max_size=3), st.lists(st.text("ab*", max_size=6)))
def test_the_masks_that_are_found_give_back_the_exact_bytes(secrets, pieces):
    masker, shown, places = Masker(secrets), b"", []
    for piece in [*pieces, None]:
        more = masker.flush() if piece is None else masker.feed(piece.encode())
        places += [(len(shown) + at, number) for at, number in masker.found]
        shown += more
    masks = Masks(places, dict(enumerate(secret.encode() for secret in secrets)))
    assert masks.restore(shown, 0) == ("".join(pieces).encode(), len(places))
