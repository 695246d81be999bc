import asyncio
import shutil
import time
from contextlib import AsyncExitStack, aclosing

import pytest

from runwatch.core.hosts import listings, usage
from runwatch.core.hosts.docker import containers
from runwatch.core.hosts.environment import Environment
from runwatch.core.hosts.lookup import OwnerScope
from runwatch.core.hosts.ssh import connection
from runwatch.core.model.errors import NeedsSignIn
from runwatch.core.model.hosts import Endpoint, HostState
from tests.core.hosts.helpers import collect, eventually, execute, with_env
from tests.core.hosts.relay import Relay, reply
from tests.lab.credentials import ssh_key


async def listing_where(listings, name, condition):
    async for listing in listings:
        if listing.host.name == name and condition(listing):
            return listing
    raise AssertionError("the feed ended")


def is_up(listing):
    return listing.host.state is HostState.UP


def recording(requests):
    return lambda data: requests.append(data.partition(b" HTTP/")[0].decode(errors="replace")) or data


def test_watchers_share_one_subscription_that_lists_only_what_changed(
    run, registry, caller_env, engine, start_container, monkeypatch
):
    monkeypatch.setattr(listings, "PING_SECONDS", 0.05)
    monkeypatch.setattr(containers, "SECOND_LOOK_SECONDS", 0.01)
    requests = []

    def count(words):
        return sum(words in request for request in requests)

    async def pings(number):
        enough = count("/_ping") + number
        await eventually(lambda: count("/_ping") >= enough)

    async def scenario():
        async with Relay(engine, recording(requests)).listening() as url:
            await registry.add("box", Endpoint(url=url, tls=False), caller_env)
            async with AsyncExitStack() as stack:
                feeds = [
                    await stack.enter_async_context(aclosing(OwnerScope(registry, caller_env).watch()))
                    for _ in range(3)
                ]
                for feed in feeds:
                    await listing_where(feed, "box", is_up)
                name = await asyncio.to_thread(start_container, engine)
                for feed in feeds:
                    await listing_where(feed, "box", lambda one: f"box/{name}" in repr(one.targets))
                await pings(20)
                lists = count("/containers/json")
                await execute(await registry.get("box", caller_env), name, "true")
                await pings(10)
                assert (count("/events"), count("/containers/json")) == (1, lists)
                assert lists - count("/containers/json?all=1&filters") == 1
            assert not [task for task in asyncio.all_tasks() if "_Subscription" in repr(task)]

    run(scenario())


def test_an_engine_that_appears_goes_silent_and_answers_again_is_shown_so(
    run, registry, caller_env, engine, monkeypatch
):
    monkeypatch.setattr(listings, "PING_SECONDS", 0.05)
    monkeypatch.setattr("runwatch.core.hosts.docker.api.ANSWER_SECONDS", 1)
    relay = Relay(engine)

    async def scenario():
        async with (
            relay.listening() as url,
            aclosing(OwnerScope(registry, with_env(caller_env, DOCKER_HOST=url)).watch()) as feed,
        ):
            relay.flowing.clear()
            first = await listing_where(feed, "docker", lambda _: True)
            assert first.host.state is HostState.UNKNOWN
            relay.flowing.set()
            await listing_where(feed, "docker", is_up)
            relay.flowing.clear()
            down = await listing_where(feed, "docker", lambda one: not is_up(one))
            assert down.host.state is HostState.DOWN and "no answer" in down.host.problem
            relay.flowing.set()
            await listing_where(feed, "docker", is_up)

    run(scenario())


def test_usage_of_a_thousand_targets_is_asked_for_a_few_at_a_time_and_once_for_all(
    run, registry, caller_env, engine
):
    asked = []

    def answer(data):
        if b"/stats" not in data:
            return data
        asked.append((time.monotonic(), data.split(b"/")[3]))
        return reply(200, {"cpu_stats": {"system_cpu_usage": 1}, "memory_stats": {"usage": 5}})

    async def scenario():
        names = tuple(f"docker/c{n}" for n in range(1000))
        async with Relay(engine, answer).listening() as url, AsyncExitStack() as stack:
            feeds = [
                OwnerScope(registry, with_env(caller_env, DOCKER_HOST=url)).usage(names) for _ in range(3)
            ]
            for feed in feeds:
                assert await anext(await stack.enter_async_context(aclosing(feed)))
            await eventually(lambda: len(asked) > 4 * usage.MAX_CONCURRENT_SAMPLES)
            return list(asked)  # a feed that closes gives up its turns early

    began = time.monotonic()  # not the first request's arrival, which may be late
    times, names = zip(*run(scenario()), strict=True)
    assert len(set(names[: 2 * usage.MAX_CONCURRENT_SAMPLES])) == 2 * usage.MAX_CONCURRENT_SAMPLES
    assert len(times) <= usage.MAX_CONCURRENT_SAMPLES * (
        1 + (times[-1] - began) / usage.MIN_SECONDS_PER_SAMPLE
    )


def test_a_refused_sign_in_is_repeated_only_when_there_is_a_reason_to(
    run, registry, caller_env, paths, remote, tmp_path, monkeypatch
):
    key, dials = ssh_key(tmp_path / "key"), tmp_path / "dials"
    config = tmp_path / "ssh_config"
    config.write_text(
        remote.ssh_config.read_text().replace(str(remote.identity), str(key))
        + f" ProxyCommand sh -c 'echo >>{dials}; exec busybox nc %h %p'\n"
    )
    paths.config_dir.mkdir()
    paths.hosts_file.write_text(f"[hosts.box]\nurl = 'ssh://lab'\nssh_config = '{config}'\n")
    host = run(registry.get("box", caller_env))

    def dials_after_trying():
        for _ in range(3):
            with pytest.raises(NeedsSignIn, match="accepts none of your keys"):
                run(host.targets())
        return len(dials.read_text())

    assert dials_after_trying() == 1
    assert run(collect(registry.check("box", caller_env)))[0].state is HostState.NEEDS_SIGN_IN
    assert dials_after_trying() == 2
    assert run(collect(registry.check("box", caller_env, afresh=False)))[0].state is HostState.NEEDS_SIGN_IN
    registry.environments.add(Environment(caller_env.env | {"SSH_AUTH_SOCK": f"{tmp_path}/no-keys"}))
    assert dials_after_trying() == 2
    with monkeypatch.context() as later:
        later.setattr(connection, "FIRST_PAUSE", 0)
        host.forget_refusals()
        assert dials_after_trying() == 5

    async def mended():
        async with aclosing(OwnerScope(registry, caller_env).watch()) as feed:
            await listing_where(feed, "box", lambda one: one.host.state is HostState.NEEDS_SIGN_IN)
            for suffix in ("", ".pub"):
                shutil.copy(f"{remote.identity}{suffix}", f"{key}{suffix}")
            await listing_where(feed, "box", is_up)

    before = len(dials.read_text())
    run(mended())
    assert len(dials.read_text()) == before + 2
