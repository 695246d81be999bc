"""The keywords of a run and of a sandbox, and the requests that they make."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from runwatch.core.client.api.values import (
    Command,
    Duration,
    Secrets,
    Size,
    argv,
    milliseconds,
    named_secrets,
    size,
)
from runwatch.core.client.stdin import Stdin
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import DEFAULT_GRACE_MS, Launch, RunSpec
from runwatch.core.model.sandboxes import Network, SandboxSpec, Volume


class RunOptions(TypedDict, total=False):
    """The keywords of `run` and `start`."""

    stdin: Stdin | None
    env: Mapping[str, str] | None
    secrets: Secrets | None
    unmasked: bool
    user: str | None
    workdir: str | None
    timeout: Duration | None
    idle_timeout: Duration | None
    grace: Duration | None
    max_bytes: Size | None
    tty: bool
    bridge: bool
    key: str | None


class SandboxOptions(TypedDict, total=False):
    """The keywords of `Client.sandbox`. What is left out comes from the settings."""

    host: str | None
    image: str | None
    snapshot: str | None
    ttl: Duration | None
    flavor: str | None
    cpus: float | None
    memory: Size | None
    network: Literal["open", "public", "none"] | bool | None
    volumes: Iterable[str | Volume] | None
    env: Mapping[str, str] | None
    secrets: Secrets | None


def run_request(
    target: str, service: str | None, command: Command, options: RunOptions, has_grants: bool
) -> tuple[RunSpec, Launch]:
    _check_keywords(options, RunOptions.__annotations__)
    secret_names, secrets = named_secrets(options.get("secrets") or {}, has_grants)
    grace = milliseconds("grace", options.get("grace"))
    spec = RunSpec(
        target=target,
        service=service,
        command=argv(command),
        stdin=options.get("stdin") is not None,
        env=dict(options.get("env") or {}),
        secret_names=secret_names,
        user=options.get("user"),
        workdir=options.get("workdir"),
        timeout_ms=milliseconds("timeout", options.get("timeout")),
        idle_timeout_ms=milliseconds("idle_timeout", options.get("idle_timeout")),
        grace_ms=DEFAULT_GRACE_MS if grace is None else grace,
        max_bytes=size("max_bytes", options.get("max_bytes")),
        tty=options.get("tty", False),
        bridge=options.get("bridge", False),
    )
    return spec, Launch(secrets=secrets, key=options.get("key"))


def sandbox_request(
    name: str | None, options: SandboxOptions, has_grants: bool
) -> tuple[SandboxSpec, dict[str, str]]:
    """And the values of its secrets."""
    _check_keywords(options, SandboxOptions.__annotations__)
    secret_names, secrets = named_secrets(options.get("secrets") or {}, has_grants)
    volumes = options.get("volumes") or ()
    spec = SandboxSpec(
        name=name,
        host=options.get("host"),
        image=options.get("image"),
        snapshot=options.get("snapshot"),
        ttl_ms=milliseconds("ttl", options.get("ttl")),
        flavor=options.get("flavor"),
        cpus=options.get("cpus"),
        memory_bytes=size("memory", options.get("memory")),
        network=_network(options.get("network")),
        volumes=tuple(
            Volume.parse(volume) if isinstance(volume, str) else volume
            for volume in ([volumes] if isinstance(volumes, str) else volumes)
        ),
        env=dict(options.get("env") or {}),
        secret_names=secret_names,
    )
    return spec, secrets


def _network(value: str | bool | None) -> Network | bool | None:
    if not isinstance(value, str):
        return value
    if value not in tuple(Network):
        raise InvalidInput(
            f"{value[:40]!r} is not a network; give 'open', 'public' or 'none'", field="network"
        )
    return Network(value)


def _check_keywords(given: Iterable[str], known: Iterable[str]) -> None:
    for name in set(given).difference(known):
        raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(known)}")
