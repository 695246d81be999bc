from runwatch.core.model.requests.audit import ListAudit
from tests.gateway.mcp.agent import on_stdio


def test_mcp_over_ssh_acts_as_the_key_whatever_token_is_sent(team, person):
    someone, (_, env) = person(), team.token("admin", "guarded")
    argv = ["ssh", *someone.options, "-o", "SendEnv=RUNWATCH_TOKEN", "lab", "mcp"]
    with on_stdio(argv=argv, **env) as agent:
        result = agent.call("apps_exec", app=team.target, command="echo hi")
        assert agent.refused("apps_exec", app="local/scratch", command="true")[0] == "not_found"
    assert (result["stdout"], result["principal"], result["workspace"]) == ("hi\n", someone.name, "shop")
    assert team.owner.call(ListAudit(run=result["id"]))[-1].via == "ssh"
