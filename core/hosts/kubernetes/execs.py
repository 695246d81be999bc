"""Starting an exec: through a shell where the container has one, and otherwise directly."""

import asyncio
from collections.abc import Mapping, Sequence

from runwatch.core.hosts.base import ProgramNotFound, StartFailed
from runwatch.core.hosts.gate import Gate, GateEnded
from runwatch.core.hosts.kubernetes.api import Api
from runwatch.core.hosts.kubernetes.census import Census
from runwatch.core.hosts.kubernetes.names import Identity
from runwatch.core.hosts.kubernetes.probes import SHELL, Probes
from runwatch.core.hosts.kubernetes.process import (
    PLAIN,
    TRANSLATED,
    NodeLacksContainer,
    PodProcess,
    start_failure,
)
from runwatch.core.hosts.kubernetes.refusals import Refused
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.hosts import TargetState

START_SECONDS = 60
DISPENSABLE = {"RUNWATCH_RUN_ID", "TERM"}  # variables that nobody asked for


class Execs:
    """Of one container."""

    def __init__(self, api: Api, census: Census, identity: Identity) -> None:
        self._api, self._census, self._identity = api, census, identity

    async def start(
        self,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
        *,
        stdin: bool,
    ) -> PodProcess:
        protocol = TRANSLATED if stdin and not terminal else PLAIN
        shells = [SHELL, *(argv[:1] if argv[0] in ("sh", "bash") else ())]
        try:
            async with asyncio.timeout(START_SECONDS):
                for shell in shells:
                    if process := await self._through(shell, argv, workdir, env, terminal):
                        return process
        except NodeLacksContainer:  # which the cluster lists as running, so it is worth another try
            raise HostUnreachable("the pod's node does not find its container; try again") from None
        except TimeoutError:
            raise HostUnreachable(f"the pod's node started nothing in {START_SECONDS} s; try again") from None
        if argv[0] in shells:
            raise ProgramNotFound.named(argv[0])
        if workdir or env.keys() - DISPENSABLE:
            raise StartFailed(
                "a pod with no shell can't give a command a directory, variables or secrets; leave them out"
            )
        await self._require_running()
        process = await self._open(argv, protocol, terminal=bool(terminal), stdin=stdin)
        if terminal:
            await process.resize(*terminal)
        return process

    async def _through(
        self,
        shell: str,
        argv: Sequence[str],
        workdir: str | None,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None,
    ) -> PodProcess | None:
        """None if there is no such shell."""
        gate = Gate(shell, terminal)
        process = await self._open(gate.command, PLAIN if terminal else TRANSLATED, terminal=bool(terminal))
        try:
            if terminal:
                await process.resize(*terminal)
            await self._require_running()  # only now is it sure that no later pod has taken the name
            await gate.greet(process)
            process.unread.extendleft(await gate.open(process, argv, workdir, env))
            process.pid = gate.pid
        except GateEnded as ended:
            failure = _why_ended(process, shell, str(ended))
            process.close()
            if isinstance(failure, ProgramNotFound):
                return None
            raise failure from None
        except BaseException:
            process.close()
            raise
        return process

    async def _open(
        self, argv: Sequence[str], protocol: str, *, terminal: bool, stdin: bool = True
    ) -> PodProcess:
        api, identity = self._api, self._identity
        streams = {"stdin": stdin or terminal, "stdout": True, "stderr": not terminal, "tty": terminal}
        query = [
            ("container", identity.container),
            *((name, int(wanted)) for name, wanted in streams.items()),
            *(("command", word.encode(errors="surrogateescape")) for word in argv),
        ]
        try:
            socket = await api.socket(f"{api.pods}/{identity.pod}/exec", query, protocol)
        except Refused as refused:
            await self._require_running()
            raise start_failure(refused.words, argv[0]) or StartFailed(refused.message) from None
        probes = Probes(lambda argv: self._open(argv, PLAIN, terminal=False, stdin=False))
        return PodProcess(socket, argv[0], probes, terminal=terminal)

    async def _require_running(self) -> None:
        identity = self._identity
        pod = await self._census.identified(identity)
        if not pod or pod.state(identity.container) is not TargetState.RUNNING:
            fate = self._census.fate(identity.uid)
            what = fate or (
                f"its container is not running ({pod.status_text(identity.container)})" if pod else ""
            )
            raise StartFailed(f"{what or 'its pod has no such container'}; see `runwatch ps`")


def _why_ended(process: PodProcess, shell: str, said: str) -> HostFailed:
    status = process.status
    if failure := start_failure(status.message, shell):
        return failure
    if status.reason == "NonZeroExitCode":
        return StartFailed(
            f"the target's {shell} ended at once ({said or one_line(status.message)}); check its limits"
        )
    why = one_line(status.message) or "the link broke"
    return HostUnreachable(f"the pod's node can't be reached ({why}); try again")
