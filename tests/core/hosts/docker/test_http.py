"""Answers that an engine gives rarely, or only behind a proxy, cut at every size."""

import asyncio
import socket

import pytest

from runwatch.core.hosts.docker.http import SWITCHED, StreamingBody, exchange
from runwatch.core.hosts.docker.link import SocketLink
from runwatch.core.model.errors import HostUnreachable

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\none\r\n3;x=y\r\ntwo\r\n"


@pytest.fixture(params=[1, 7, 1000])
def answered(run, request):
    """Return a function that runs scenario(link) against an answer, after which the link closes."""

    async def answer_with(answer, scenario):
        ours, engines = socket.socketpair()
        _, link = await asyncio.get_running_loop().create_connection(lambda: SocketLink("box"), sock=ours)
        with engines:
            asking = asyncio.create_task(scenario(link))
            for start in range(0, len(answer), request.param):
                await asyncio.sleep(0)
                link.data_received(answer[start : start + request.param])
            link.close()
            return await asking

    return lambda answer, scenario: run(answer_with(answer, scenario))


async def whole(link):
    return (await exchange(link, "GET", "/")).body


async def streamed(link):
    body, chunks = StreamingBody(link, await exchange(link, "GET", "/", stream=True)), []
    while more := await body.read():
        chunks += more
    return chunks


@pytest.mark.parametrize(
    "answer",
    [
        CHUNKED + b"0\r\nTrailer: 1\r\n\r\n",
        OK + b"Content-Length: 6\r\n\r\nonetwo",
        b"HTTP/1.0 200 OK\r\n\r\nonetwo",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 6\r\n\r\nonetwo",
    ],
)
def test_a_body_is_read_however_its_end_is_marked(answered, answer):
    assert answered(answer, whole) == b"".join(answered(answer, streamed)) == b"onetwo"


def test_a_streamed_chunk_stays_whole(answered):
    assert answered(CHUNKED + b"0\r\n\r\n", streamed) == [b"one", b"two"]


@pytest.mark.parametrize("read", [whole, streamed])
@pytest.mark.parametrize("answer", [OK, CHUNKED, OK + b"Content-Length: 6\r\n\r\none"])
def test_an_answer_that_is_cut_short_is_a_broken_link(answered, answer, read):
    with pytest.raises(HostUnreachable, match="the link to 'box' broke"):
        answered(answer, read)


@pytest.mark.parametrize("head", [OK, b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"])
def test_output_that_comes_with_the_head_of_an_exec_is_kept(answered, head):
    async def scenario(link):
        status, output = (await exchange(link, "POST", "/", {}, upgrade=True)).status, b""
        while data := await link.read():
            output += data
        return status, output

    assert answered(head + b"\r\n\1\0first\r\n\r\nwords", scenario) == (SWITCHED, b"\1\0first\r\n\r\nwords")


def test_a_refusal_in_the_middle_of_an_upload_is_heard(answered):
    async def endless():
        while True:
            await asyncio.sleep(0)
            yield b"x"

    async def scenario(link):
        return (await exchange(link, "PUT", "/", upload=endless())).message

    assert answered(b"HTTP/1.1 500 Oops\r\nContent-Length: 8\r\n\r\nno space", scenario) == "no space"
