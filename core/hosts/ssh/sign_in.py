"""Signs in to a server unattended, by asyncssh or by `ssh`, whichever its config calls for.

This loads asyncssh, which is slow, so it is imported only once a server is contacted.
"""

import asyncio
from contextlib import suppress

from runwatch.core.hosts.ssh import asyncssh_connection
from runwatch.core.hosts.ssh.config import ServerConfig
from runwatch.core.hosts.ssh.connection import CONNECT_SECONDS, Connection, SignInBackoff
from runwatch.core.hosts.ssh.keys import KnownHost, client_keys
from runwatch.core.hosts.ssh.masters import Masters
from runwatch.core.hosts.subprocesses import kill_unless_succeeded


async def sign_in(host: str, server: ServerConfig, masters: Masters, backoff: SignInBackoff) -> Connection:
    """Return a new connection, unless this very attempt was refused recently."""
    async with client_keys(server) as offered:
        has_ticket = server.enabled("gssapiauthentication") and await _has_kerberos_ticket(server)
        attempt = repr(server.options), offered.fingerprint(), has_ticket, _trust_state(server)
        with backoff.guard(attempt):
            if server.suits_asyncssh() and offered.suit_asyncssh() and not has_ticket:
                known = await asyncio.to_thread(KnownHost, server)
                if known.suits_asyncssh:
                    with suppress(asyncssh_connection.KeyExchangeFailed):
                        return await asyncssh_connection.connect(host, server, known, offered)
            return await masters.start(next(iter(offered.locked), None))


def _trust_state(server: ServerConfig) -> tuple[object, ...]:
    """Return a value that changes with the files that say which host keys to trust."""
    states = []
    for option in ("userknownhostsfile", "globalknownhostsfile", "revokedhostkeys"):
        for file in server.files(option):
            with suppress(OSError):
                states.append((file, (status := file.stat()).st_mtime_ns, status.st_size))
    return tuple(states)


async def _has_kerberos_ticket(server: ServerConfig) -> bool:
    """Return whether the caller has a Kerberos ticket.

    Debian's config turns GSSAPI on for everyone, but it matters only to those who have one.
    """
    with suppress(OSError):  # no `klist`, or no answer from it
        nowhere = asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *("klist", "-s"),
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            env=server.environment.variables,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await process.wait() == 0
        finally:
            await kill_unless_succeeded(process)
    return False
