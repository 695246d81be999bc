"""What to type here in place of an option or a command of docker or kubectl. Only a mistake loads it."""

_HOSTS = "a namespace or an engine is a host here: add it with `runwatch host add`, then write HOST/NAME"
_TIMES = "each line of --json has its time"
_ONE_CONTAINER = "it reads one container: `runwatch ps` lists them, and --container picks one of a pod"
_TRIES_ONCE = "it tries once, and a container must be running, so repeat the command"
_FIELDS = "--json has every field"

# For each command, options that share a piece of advice.
_OWN_OPTIONS = {
    "exec": {
        "--privileged": "a run has only its container's privileges; outside a cluster, try -u root",
        "--detach-keys": "-d leaves a run going, and so does closing the terminal",
        "-q --quiet": "a run that succeeds prints only its own output, so leave it out",
        "-f --filename": "name the pod, as in `runwatch exec HOST/POD -- ls`",
        "--pod-running-timeout": _TRIES_ONCE,
    },
    "tail": {
        "-t --timestamps": _TIMES,
        "--since --since-time --until": f"-n N or --all says how much to print, and {_TIMES}",
        "--details": "--json has each line's time and stream",
        "-p --previous": "only a pod's current container is read; `kubectl logs -p` has the one before",
        "-l --selector --all-containers --all-pods --prefix --max-log-requests": _ONE_CONTAINER,
        "--limit-bytes": "-n N limits the lines, and `| head -c N` the bytes",
        "--ignore-errors --pod-running-timeout": "it tries once, so repeat the command",
        "--insecure-skip-tls-verify-backend": "only kubectl can skip the check of a node's certificate",
    },
    "cp": {
        "-a --archive": "modes and times are always kept, and owners never; -u USER says who writes the copy",
        "-p": "modes and times are always kept, so leave it out",
        "--no-preserve": "owners are never copied, and modes and times always are, so leave it out",
        "--retries": "a copy that fails changes nothing, so repeat the command",
    },
    "ps": {
        "--format -o --output": _FIELDS,
        "-f --filter --selector": f"name a host, or pipe it to grep; {_FIELDS}",
        "-l --latest --last": "it lists every target, by name; for the newest runs, use `runwatch runs -n N`",
        "-n": f"it lists every target, by name, and {_HOSTS}",
        "--no-trunc": f"nothing is cut in a pipe, as in `runwatch ps | cat`, and {_FIELDS}",
        "-s --size": "sizes are not measured; try `runwatch exec TARGET -- du -shx /`",
        "-A --all-namespaces": "it lists every host, and `runwatch host add` adds a namespace as one",
        "-w --watch": "the dashboard's list is live: `runwatch`",
    },
    "shell": {
        "-i --interactive --stdin -t --tty": "a shell always has your terminal, so leave it out",
        "-c": "--container picks one of a pod, and `runwatch exec TARGET -c TEXT` runs a command",
    },
}
_OWN_OPTIONS["logs"] = {
    names: "`logs` prints a run's output, and `runwatch tail TARGET` a container's own"
    + (f"; in both, {_TIMES}" if _TIMES in advice else "")
    for names, advice in (_OWN_OPTIONS["tail"] | {"-c --container --service": ""}).items()
}
_HOST_OPTIONS = {"-n --namespace --context --cluster --kubeconfig -H --host": _HOSTS}

_COMMANDS = {
    "get ls list": "`runwatch ps` lists containers and pods",
    "container pod compose": "`ps`, `exec`, `tail` and `cp` take a container, a pod or a Compose project",
    "inspect describe": "`runwatch ps --json` describes targets, and `runwatch show RUN` a run",
    "run create": "`runwatch exec` runs a command in a target, and `runwatch sandbox run` in a new one",
    "attach": "`runwatch logs -f RUN` follows a run, and `runwatch tail -f TARGET` a container",
    "kill stop": "`runwatch cancel RUN` stops a run",
    "rm delete": "`runwatch sandbox rm` removes a sandbox, and `runwatch prune` the output of runs",
    "port port-forward": "`runwatch expose TARGET PORT` forwards a port",
    "commit": "`runwatch sandbox snapshot` saves a sandbox",
    "context config": "`runwatch host ls` lists the engines and namespaces",
    "stats": "the dashboard shows what each container uses: `runwatch`",
    "info": "`runwatch doctor` checks each host",
    "version": "use `runwatch --version`",
}


def advise_on_option(command: str, option: str) -> str | None:
    """Return what to do in place of an option that a command lacks. The root command is the empty name."""
    if command not in ("", "expose", *_OWN_OPTIONS):
        return None
    return _look_up(_OWN_OPTIONS.get(command, {}), option) or _look_up(_HOST_OPTIONS, option)


def advise_on_command(name: str) -> str | None:
    """Return what to use in place of a command that runwatch lacks."""
    return _look_up(_COMMANDS, name)


def _look_up(table: dict[str, str], word: str) -> str | None:
    """Return the advice whose key, a list of words, has this word."""
    return next((advice for words, advice in table.items() if word in words.split()), None)
