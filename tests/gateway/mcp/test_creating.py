from runwatch.core.model.audit import ListAudit
from runwatch.core.model.sandboxes import ListSandboxes
from tests.gateway.mcp.agent import on_stdio
from tests.lab.registry import ADDRESS, registry
from tests.waiting import until


def test_a_slow_create_reports_progress_and_cancelling_it_leaves_no_sandbox(team, engine, tmp_path):
    reports = []

    async def progress(*report):
        reports.append(report)

    def sandboxes():
        return team.owner.call(ListSandboxes()).sandboxes

    with registry(engine, tmp_path) as server, on_stdio(DOCKER_HOST=engine.docker_host) as agent:
        engine.docker("pause", server)
        creating = agent.begin("sandbox", progress, operation="create", args={"image": f"{ADDRESS}/slow"})
        until(lambda: reports, "progress")
        assert [sandbox.state for sandbox in sandboxes()] == ["creating"]
        creating.cancel()
        until(lambda: not sandboxes(), "the sandbox to be removed")
    asked = team.owner.call(ListAudit(action="sandbox.remove"))[-1]
    assert (asked.principal, asked.via) == ("agent", "mcp")
