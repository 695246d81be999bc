"""The supervisor's side of the framing."""

import struct
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken, Output, Parser

# Short data at near offsets, so that frames often adjoin.
outputs = st.builds(Output, st.integers(0, 1), st.integers(0, 6) | st.just(1 << 40), st.binary(max_size=3))
frames = st.builds(Frame, st.sampled_from([kind for kind in Kind if kind is not Kind.OUTPUT]), st.binary())
messages = st.lists(outputs | frames)


def encode(message):
    if isinstance(message, Frame):
        return protocol.frame(*message)
    return protocol.frame(Kind.OUTPUT, struct.pack("<QI", message.offset, message.stream), message.data)


def bytewise(messages):
    """Return the messages with output split into single bytes, since the parser may join and split it."""
    split = []
    for message in messages:
        if isinstance(message, Frame):
            split.append(message)
        else:
            split += [(message.stream, at, byte) for at, byte in enumerate(message.data, message.offset)]
    return split


def parse(stream, cuts=()):
    parser = Parser()
    for start, end in pairwise([0, *sorted(cuts), len(stream)]):
        parser.feed(stream[start:end])
    return list(parser.messages)


@given(messages, st.data())
def test_any_cutting_of_a_stream_gives_the_same_messages(sent, data):
    stream = b"".join(map(encode, sent))
    cuts = data.draw(st.lists(st.integers(0, len(stream))) | st.just(range(len(stream))))
    assert bytewise(parse(stream, cuts)) == bytewise(sent)


def test_adjoining_output_is_joined():
    stream = encode(Output(1, 5, b"ab")) + encode(Output(1, 7, b"cd"))
    assert parse(stream) == [Output(1, 5, b"abcd")]


@pytest.mark.parametrize(
    "stream",
    [
        b"sh: not found\n",
        protocol.NUMBER.pack((protocol.LARGEST_FRAME + 1) << 8 | Kind.LINES),
        protocol.frame(Kind.OUTPUT, bytes(11)),
        encode(Output(2, 0, b"x")),
    ],
    ids=["text", "too-long", "short-output", "third-stream"],
)
def test_what_no_runner_would_send_breaks_the_link(stream):
    with pytest.raises(LinkBroken):
        parse(stream)
