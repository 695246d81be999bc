"""Creates, shows and removes sandboxes, runs commands in them, and reads and writes their files."""

import base64
from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Literal, TypeVar

import anyio.to_thread
from msgspec import Meta, Struct
from msgspec.structs import asdict

from runwatch.core.client import files
from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.excerpt import abridge, fit_reply
from runwatch.core.model.previews import HIGHEST_PORT, OpenPreview, Preview
from runwatch.core.model.runs import LOGIN_SHELL, Launch, Run, RunSpec, StartRun, Status
from runwatch.core.model.sandboxes import (
    SANDBOX_ID,
    CreateSandbox,
    CreationProgress,
    GetSandbox,
    RemoveSandbox,
    RunFromSnapshot,
    Sandbox,
    SandboxSpec,
    Volume,
)
from runwatch.core.model.units import LONGEST_DURATION, MINUTE, SECOND, format_size, parse_duration
from runwatch.gateway.operations.arguments import Arguments
from runwatch.gateway.operations.output import MaxBytes, Result
from runwatch.gateway.operations.runs import (
    StdinTasks,
    WaitOptions,
    run_and_wait,
    scoped_task,
    undone_if_cancelled,
    wait_for,
)
from runwatch.gateway.operations.targets import ShellText

Handle = Annotated[str, Meta(min_length=1, description="A sandbox's id, as `create` returned it")]
Directory = Annotated[str, Meta(description="Where it runs; /sandbox by default")]
T = TypeVar("T")
FilePath = Annotated[str, Meta(min_length=1, description="Absolute, or from /sandbox")]
Encoding = Annotated[Literal["utf-8", "base64"], Meta(description="Of the content; base64 for binary files")]


class Create(Arguments, frozen=True):
    name: Annotated[str, Meta(description="Letters, digits and -; by default one is made up")] | None = None
    image: Annotated[str, Meta(description="Such as node:22; by default, the workspace's")] | None = None
    snapshot: Annotated[str, Meta(description="Start with the files of a run's `snapshot`")] | None = None
    flavor: Annotated[str, Meta(description="A size that the settings name")] | None = None
    timeout: (
        Annotated[str, Meta(description="How long it lives, as 90s, 10m or 2h")]
        | Annotated[float, Meta(description="Seconds")]
        | None
    ) = None
    volumes: Annotated[tuple[str, ...], Meta(description="Named volumes, as NAME:PATH or NAME:PATH:ro")] = ()
    secrets: Annotated[
        tuple[str, ...],
        Meta(description="Names of secrets granted to the workspace; each becomes a variable"),
    ] = ()


class OneSandbox(Arguments, frozen=True):
    handle: Handle


class SandboxExec(Arguments, frozen=True):
    handle: Handle
    cmd: ShellText
    workdir: Directory | None = None
    stdin: Annotated[str, Meta(description="Text for the command's stdin")] | None = None
    timeout: Annotated[
        float,
        Meta(gt=0, le=LONGEST_DURATION // SECOND, description="The command is stopped after so many seconds"),
    ] = 600
    max_bytes: MaxBytes | None = None


class SandboxCommand(Arguments, frozen=True):
    command: Annotated[str, Meta(min_length=1, description="Shell text; or, with args, a program's name")]
    args: Annotated[tuple[str, ...], Meta(description="The program's arguments, passed as they are")] = ()
    cwd: Directory | None = None


class Expose(Arguments, frozen=True):
    handle: Handle
    port: Annotated[int, Meta(ge=1, le=HIGHEST_PORT, description="The server's port in the sandbox")]


class SandboxWithHandle(Sandbox, frozen=True, kw_only=True):
    handle: str

    @classmethod
    def of(cls, sandbox: Sandbox) -> "SandboxWithHandle":
        return cls(**asdict(sandbox), handle=sandbox.id)


class Started(Struct, frozen=True):
    sandbox_id: str
    run_id: str
    status: Status

    @classmethod
    def of(cls, run: Run) -> "Started":
        assert run.sandbox
        return cls(run.sandbox, run.id, run.status)


class Read(Arguments, frozen=True):
    handle: Handle
    path: FilePath
    encoding: Encoding = "utf-8"
    max_bytes: (
        Annotated[int, Meta(ge=1, description="The most of a file to return; by default, what fits in 16 kB")]
        | None
    ) = None


class Write(Arguments, frozen=True):
    handle: Handle
    path: FilePath
    content: Annotated[str, Meta(description="The whole file, of at most 10 MiB")]
    encoding: Encoding = "utf-8"


class Written(Struct, frozen=True):
    path: str
    size: int


class Contents(Struct, frozen=True):
    path: str
    size: int
    encoding: Encoding
    truncated: bool
    content: str


async def create(client: AsyncSupervisorClient, arguments: Create, wait: WaitOptions) -> SandboxWithHandle:
    """Create a sandbox with the few options that an agent is offered."""
    return await create_from_spec(client, _spec(arguments), wait)


async def create_from_spec(
    client: AsyncSupervisorClient, spec: SandboxSpec, wait: WaitOptions, key: str | None = None
) -> SandboxWithHandle:
    """Create a sandbox, and wait for it to run. Cancelling this removes it.

    If the time is up it is returned as `creating`, and its creation goes on.
    """
    latest: CreationProgress

    async def follow() -> None:
        nonlocal latest
        async for step in steps:
            latest = step

    async def describe() -> str:
        if pull := latest.pull:
            return f"pulling {pull.image}: {format_size(pull.done_bytes)} of {format_size(pull.total_bytes)}"
        return f"creating the sandbox {latest.sandbox.id}"

    async with (
        aclosing(client.stream(CreateSandbox(spec, Launch(key=key)))) as steps,
        undone_if_cancelled(anext(steps), lambda made: client.call(RemoveSandbox(made.sandbox.id))) as latest,
        scoped_task(follow()) as following,
    ):
        if await wait_for(client, following, wait, describe):
            following.result()
    return SandboxWithHandle.of(latest.sandbox)


def _spec(arguments: Create) -> SandboxSpec:
    return SandboxSpec(
        name=arguments.name or None,
        image=arguments.image or None,
        snapshot=arguments.snapshot or None,
        flavor=arguments.flavor or None,
        ttl_ms=lifetime_ms(arguments.timeout),
        volumes=tuple(map(Volume.parse, arguments.volumes)),
        secret_names=tuple(dict.fromkeys(arguments.secrets)),
    )


def lifetime_ms(timeout: str | float | None) -> int | None:
    """Return the lifetime that the argument `timeout` stands for."""
    try:
        return None if timeout is None else parse_duration(str(timeout))
    except InvalidInput as error:
        raise InvalidInput(f"the argument 'timeout' is not valid: {error.message}") from None


async def get_status(client: AsyncSupervisorClient, arguments: OneSandbox) -> SandboxWithHandle:
    """Return a sandbox's record, with its health."""
    return SandboxWithHandle.of(await client.call(GetSandbox(arguments.handle)))


async def terminate(client: AsyncSupervisorClient, arguments: OneSandbox) -> SandboxWithHandle:
    """Cancel a sandbox's runs, and remove it."""
    return SandboxWithHandle.of(await client.call(RemoveSandbox(arguments.handle)))


async def resolve_handle(client: AsyncSupervisorClient, handle: str) -> str:
    """Return a sandbox's id. Its name will do as a handle, but must not be taken for another container's."""
    return handle if SANDBOX_ID.fullmatch(handle) else (await client.call(GetSandbox(handle))).id


async def sandbox_exec(
    client: AsyncSupervisorClient, arguments: SandboxExec, wait: WaitOptions, stdin_tasks: StdinTasks
) -> Result:
    """Run shell text in a sandbox, and wait."""
    spec = RunSpec(
        target=await resolve_handle(client, arguments.handle),
        command=(*LOGIN_SHELL, arguments.cmd),
        keep_path=True,
        workdir=arguments.workdir or None,
        stdin=bool(arguments.stdin),
        timeout_ms=max(1, round(arguments.timeout * SECOND)),
    )
    request = StartRun(spec)
    starting = (
        stdin_tasks.start(client, request, arguments.stdin.encode())
        if arguments.stdin
        else client.call(request)
    )
    return await run_and_wait(client, starting, wait, arguments.max_bytes)


async def run_sandbox_command(client: AsyncSupervisorClient, arguments: SandboxCommand) -> Started:
    """Start a command in a sandbox of its own, which is made from the latest snapshot."""
    return Started.of(await client.call(RunFromSnapshot(command_spec(arguments))))


def command_spec(arguments: SandboxCommand) -> RunSpec:
    """Return the run for a command that gets a sandbox of its own."""
    return RunSpec(
        target="",
        command=(arguments.command, *arguments.args) if arguments.args else (*LOGIN_SHELL, arguments.command),
        keep_path=not arguments.args,
        workdir=arguments.cwd or None,
        timeout_ms=10 * MINUTE,
    )


async def expose_preview(client: AsyncSupervisorClient, arguments: Expose) -> Preview:
    """Open a preview of a port in a sandbox."""
    return await client.call(OpenPreview(await resolve_handle(client, arguments.handle), arguments.port))


async def read_file(client: AsyncSupervisorClient, arguments: Read) -> Contents:
    """Return a file as text that JSON can carry, cut to fit the reply."""
    data = await read_bytes(client, arguments.handle, arguments.path)
    if arguments.encoding == "utf-8":
        try:
            data.decode()
        except UnicodeDecodeError:
            raise InvalidInput(
                f"{arguments.path!r} is not UTF-8 text; read it with the encoding base64"
            ) from None

    def contents(limit: int) -> Contents:
        text = (
            base64.b64encode(data[:limit]).decode()
            if arguments.encoding == "base64"
            else abridge(data, limit)
        )
        return Contents(arguments.path, len(data), arguments.encoding, len(data) > limit, text)

    reply = fit_reply(contents, arguments.max_bytes)
    if reply.truncated and arguments.encoding == "base64":  # no mark could show the cut
        raise TooLarge(f"{arguments.path!r} does not fit in the result; read it with max_bytes={len(data)}")
    return reply


async def write_file(client: AsyncSupervisorClient, arguments: Write) -> Written:
    """Write a file from text or base64."""
    data = arguments.content.encode()
    if arguments.encoding == "base64":
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError as error:
            raise InvalidInput(f"the content is not base64 ({error}); encode it again") from None
    return await write_bytes(client, arguments.handle, arguments.path, data)


async def read_bytes(client: AsyncSupervisorClient, handle: str, path: str) -> bytes:
    """Return a file of a sandbox."""
    target = await resolve_handle(client, handle)
    return await _in_thread(client, lambda blocking: files.read_file(blocking, target, path))


async def write_bytes(client: AsyncSupervisorClient, handle: str, path: str, data: bytes) -> Written:
    """Write a file of a sandbox."""
    target = await resolve_handle(client, handle)
    copied = await _in_thread(client, lambda blocking: files.write_file(blocking, target, path, data))
    return Written(copied.path, copied.size)


async def _in_thread(client: AsyncSupervisorClient, copy: Callable[[SupervisorClient], T]) -> T:
    """Run a file operation in one of anyio's threads, since the client needs asyncio's to connect."""

    def work() -> T:
        with client.blocking() as blocking:
            return copy(blocking)

    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
