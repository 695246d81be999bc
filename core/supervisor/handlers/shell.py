"""Opens an interactive shell, and passes on its keys and its size."""

from collections.abc import AsyncGenerator

from runwatch.core.model.requests.targets import OpenShell, ShellOutput, WriteShell
from runwatch.core.supervisor import shells
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


@handles(OpenShell)
def open_shell(session: Session, request: OpenShell) -> AsyncGenerator[ShellOutput, None]:
    return shells.relay(session, request)


@handles(WriteShell, needs_settings=False)
async def write_shell(session: Session, request: WriteShell) -> None:
    shell = shells.find(session.caller, request.shell)
    if request.size:
        shells.check_size(*request.size)
        await shell.resize(*request.size)
    if request.data:
        await shell.write(request.data)
