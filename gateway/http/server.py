"""The server's life: it listens until it is interrupted or terminated."""

import asyncio
import resource
import signal
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress

import uvicorn

from runwatch.gateway.http.app import application
from runwatch.gateway.http.listening import BACKLOG, Listener

LAST_REPLIES_SECONDS = 3
LARGEST_FRAME = 4096  # from a follower, who has nothing to say


def serve(
    listener: Listener,
    *,
    tls: ssl.SSLContext | None,
    origins: Collection[str],
    heartbeat_seconds: float,
    on_ready: Callable[[], None],
) -> None:
    async def run() -> None:
        async with application(listener.origins | set(origins), heartbeat_seconds) as app:
            config = uvicorn.Config(
                app,
                http="h11",
                ws="websockets-sansio",
                ws_max_size=LARGEST_FRAME,
                ws_ping_interval=heartbeat_seconds,
                ws_ping_timeout=None,  # a slow follower's answer is behind all that it has yet to read
                ws_per_message_deflate=False,
                lifespan="off",
                log_config=None,
                access_log=False,  # the audit trail is the record, and a URL may hold a mislaid token
                proxy_headers=False,
                server_header=False,
                backlog=BACKLOG,
                timeout_graceful_shutdown=LAST_REPLIES_SECONDS,
                ssl_context_factory=(lambda *_: tls) if tls else None,
            )
            server = uvicorn.Server(config)
            # uvicorn puts these back when it has stopped, and raises the signal again.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            on_ready()
            await server.serve([listener.socket])

    _raise_descriptor_limit()
    asyncio.run(run())


def _raise_descriptor_limit() -> None:
    """A follower takes two, and the usual limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65536, 10240, 4096):
        with suppress(ValueError, OSError):  # it is over the hard limit, or what macOS allows
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return
