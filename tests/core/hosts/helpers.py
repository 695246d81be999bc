import asyncio
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.output import Stream
from tests.sites import ASYNCSSH, ssh_endpoint


class Result(NamedTuple):
    stdout: bytes
    stderr: bytes
    code: int | None


@contextmanager
def one_loop():
    """Gives a function that runs a coroutine. No error may go unheard on its loop, and no task be left."""
    unheard = []
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(lambda _, context: unheard.append(context))
        # Not runner.run, which makes a repr of the result, however large.
        yield lambda coroutine: loop.run_until_complete(_in_time(coroutine))
        assert not asyncio.all_tasks(loop)
    assert not unheard


async def _in_time(coroutine):
    async with asyncio.timeout(60):
        return await coroutine


async def finish(process, stdin=b""):
    """With None for `stdin`, that is left open."""

    async def feed():
        if stdin:
            await process.write(stdin)
        if stdin is not None:
            await process.close_stdin()

    async def drain():
        while piece := await process.read():
            output[piece[0]] += piece[1]

    output = {Stream.STDOUT: bytearray(), Stream.STDERR: bytearray()}
    try:
        await asyncio.gather(feed(), drain())
        await process.confirm_started()
        return Result(bytes(output[Stream.STDOUT]), bytes(output[Stream.STDERR]), await process.exit_code())
    finally:
        process.close()


async def execute(host, target, *argv, stdin=b"", **options):
    """Nothing is typed on a terminal unless it is asked for, not even Ctrl-D."""
    stdin = (stdin or None) if options.get("terminal") else stdin
    return await finish(await host.spawn(target, argv, **options), stdin)


async def shell(host, target, text, **options):
    return await execute(host, target, "sh", "-c", text, **options)


async def eventually(condition, seconds=30):
    """Like tests.waiting.until, but the loop goes on. `condition` may return an awaitable."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


async def collect(stream):
    return [item async for item in stream]


def with_env(caller_env, **changes):
    """None unsets a variable."""
    env = {name: str(value) for name, value in (caller_env.env | changes).items() if value is not None}
    return replace(caller_env, env=env)


def over_ssh(lab, *sshd_options, url="ssh://lab", route=ASYNCSSH):
    return ssh_endpoint(lab.sshd(*sshd_options).ssh_config, route, url)


def over_tls(lab):
    return Endpoint(url=lab.tls_url, tls_dir=str(lab.tls_dir))
