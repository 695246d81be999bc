import asyncio

from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.files.reader import ByteReader

MARK = b"@abc"
near_misses = st.lists(st.sampled_from([b"@", b"@a", b"@ab", b"x", b"\0"])).map(b"".join)


@given(near_misses, near_misses, st.integers(1, 9))
def test_a_mark_is_found_however_the_stream_is_cut(before, after, size):
    async def chunks():
        data = before + MARK + after
        for at in range(0, len(data), size):
            yield data[at : at + size]

    async def read():
        reader = ByteReader(chunks())
        first = b"".join([piece async for piece in reader.until(MARK)])
        return first, await reader.exactly(len(after)), await reader.at_end()

    assert asyncio.run(read()) == (before, after, True)
