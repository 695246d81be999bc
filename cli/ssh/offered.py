"""What the SSH entry offers. Anything that is not listed is refused, and a test wants a decision for each.

An option is safe if nothing of it is looked up on this machine. What a role allows is the supervisor's call.
"""

from collections.abc import Callable

from runwatch.cli.options import target_side

_RUN = "program --command --detach --stdin --workdir --timeout --unmasked --key --json"
_SANDBOX = "--host --image --from --flavor --cpus --memory --network --volume --env --secret"
_AUDIT = "--principal --workspace --via --target --action --outcome --run --text --since --until --json"
_VERDICT = "names --batch --reason --yes --json"

# Each command, with its arguments and options.
OFFERED = {
    "": "--version",
    "exec": f"target {_RUN} --tty --user --env --secret --service --idle-timeout --grace --max-bytes "
    "--no-log --bridge --parallel --yes",
    "ps": "host --quiet --all --json",
    "runs": "--status --failed --target --batch --principal --text --since --limit --json",
    "show": "run --batch --json",
    "logs": "run --batch --follow --after --tail --json",
    "wait": "run --batch --json",
    "cancel": "run --batch --abandon --yes --json",
    "rerun": "run --failed --parallel --detach --stdin --env --unmasked --key --json",
    "watch": "names --batch",
    "tail": "target --follow --lines --all --service --json",
    "shell": "target --user --workdir --service",
    "cp": "source destination --user --service --quiet --recursive --follow-link --json",
    "expose": "target port --service --all-accounts --list --close --json",
    "sandbox": "",
    "sandbox create": f"name {_SANDBOX} --ttl --key --json",
    "sandbox ls": "--host --json",
    "sandbox status": "sandbox --json",
    "sandbox extend": "sandbox duration --ttl --json",
    "sandbox rm": "names --yes --json",
    "sandbox snapshot": "sandbox --json",
    "sandbox snapshots": "--host --json",
    "sandbox snapshots rm": "names --yes --json",
    "sandbox run": f"{_RUN} {_SANDBOX} --fresh",
    "approvals": "run --watch --json",
    "approve": _VERDICT,
    "deny": _VERDICT,
    "audit": f"{_AUDIT} --limit",
    "audit export": f"{_AUDIT} --format",
    "whoami": "--json",
    "mcp": "",
}

WITHHELD_COMMANDS = (
    *("host", "workspace", "token", "ssh-key", "ssh-entry", "audit verify", "audit head"),
    *("serve", "prune", "forget", "doctor", "supervisor", "demo", "completion"),
)
WITHHELD_OPTIONS = {
    "--env-file": "would read a file of the server; write -e NAME=VALUE",
    "--local-port": "would pick a port of the server; leave it out",
}


def _is_named_volume(text: str) -> bool:
    source = text.partition(":")[0]
    return "/" not in source and not source.startswith(("~", "."))


_A_SIDE = (
    lambda side: side == "-" or target_side(side) is not None,
    "would be a path of the server; write - for it, and redirect ssh's stdin or stdout",
)
# What each value must be like, and what is wrong with it otherwise.
VALUE_RULES: dict[str, tuple[Callable[[str], bool], str]] = {
    "--env": (lambda text: "=" in text, "with no value would read the server's; write -e NAME=VALUE"),
    "--volume": (_is_named_volume, "would mount a path of the server; name a volume"),
    "source": _A_SIDE,
    "destination": _A_SIDE,
}
