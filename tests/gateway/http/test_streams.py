import json
import os
import signal
from base64 import b64decode
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from runwatch.core.model.access import CredentialKind, RevokeCredential
from runwatch.core.model.runs import Prune, WaitRun
from runwatch.core.model.supervisor import GetStatus
from tests.damaging import COMMAND, assert_is_the_sound_part, zero_the_middle
from tests.gateway.http.serving import Server, refusal
from tests.waiting import until


@contextmanager
def over_sse(api, run, after=None):
    """Yields the stream as frames, until it ends or is cut."""

    def frames(events):
        with suppress(httpx2.TransportError):
            for name, data, id in events:
                if name != ":":
                    assert id == (str(data["seq"]) if name == "output" else None)
                    frame = {"type": name} | ({"run": data} if name == "status" else data)
                    api.contract.check_frame(frame)
                    yield frame

    with api.events(run, headers={} if after is None else {"Last-Event-ID": str(after)}) as events:
        yield frames(events)


@contextmanager
def over_websocket(api, run, after=None):
    def frames(socket):
        with suppress(ConnectionClosed):
            for frame in map(json.loads, socket):
                api.contract.check_frame(frame)
                yield frame

    query = "" if after is None else f"?after_seq={after}"
    with api.socket(f"/api/runs/{run}/stream{query}", close_timeout=0.1) as socket:
        yield frames(socket)


@pytest.fixture(params=[over_sse, over_websocket])
def follow(request):
    return request.param


def counting(gate):
    """Prints 1, 2, 3… until the gate opens."""
    return "i=0; " + gate.wait.replace("sleep 0.05", "echo $((i += 1)); sleep 0.01") + "; echo $((i + 1))"


def assert_whole(frames):
    *output, last = frames
    assert (last["type"], last["run"]["status"]) == ("status", "succeeded")
    assert [frame["seq"] for frame in output] == list(range(last["run"]["last_seq"] + 1))
    numbers = "".join(frame["text"] for frame in output if frame["stream"] == "stdout")
    assert len(numbers) == last["run"]["stdout_bytes"]
    assert numbers.split() == [str(n + 1) for n in range(len(numbers.split()))]


def test_a_damaged_log_gives_what_is_sound_and_ends_with_an_error(api, team, follow):
    run = api.start(team.target, COMMAND)
    team.owner.call(WaitRun(run))
    zero_the_middle(team.home, run)
    with follow(api, run) as stream:
        *output, last = stream
    assert_is_the_sound_part("".join(frame["text"] for frame in output if frame["stream"] == "stdout"))
    assert (last["type"], last["error"]["code"]) == ("error", "log_damaged")


def test_a_follower_that_keeps_dropping_misses_and_repeats_nothing(api, team, gate, follow):
    run, frames = api.start(team.target, counting(gate)), []
    for _ in range(6):
        with follow(api, run, frames[-1]["seq"] if frames else None) as stream:
            frames += islice(stream, 3)
    with follow(api, run, frames[-1]["seq"]) as stream:
        gate.open()
        frames += stream
    assert_whole(frames)
    with follow(api, run) as replay:
        assert list(replay) == frames
    with follow(api, run, frames[-2]["seq"]) as rest:
        assert list(rest) == frames[-1:]


def test_followers_resume_after_the_server_is_stopped_or_killed(sign_in, team, gate):
    with Server() as server:
        api = sign_in(server=server)
        run, seen = api.start(team.target, counting(gate)), {over_sse: [], over_websocket: []}
        for ending, status in ((signal.SIGTERM, 0), (signal.SIGKILL, -9), (None, None)):
            with ExitStack() as stack:
                streams = {
                    follow: stack.enter_context(follow(api, run, frames[-1]["seq"] if frames else None))
                    for follow, frames in seen.items()
                }
                for follow, stream in streams.items():
                    seen[follow] += islice(stream, 3)
                server.process.send_signal(ending) if ending else gate.open()
                for follow, stream in streams.items():
                    seen[follow] += stream
            if ending:
                assert server.process.wait(20) == status
                server.start()
    assert_whole(seen[over_sse])
    assert seen[over_websocket] == seen[over_sse]


def test_a_stream_goes_on_across_the_death_of_the_supervisor(api, team, gate, follow):
    with follow(api, api.start(team.target, counting(gate))) as stream:
        frames = list(islice(stream, 3))
        killed = team.owner.call(GetStatus()).pid
        os.kill(killed, signal.SIGKILL)
        frames += islice(stream, 20)
        gate.open()
        frames += stream
    assert team.owner.call(GetStatus()).pid != killed
    assert_whole(frames)


def test_last_event_id_overrides_the_cursor_in_the_url(api, team):
    run, _ = api.result(api.start(team.target, "echo a; sleep 0.1; echo b >&2; sleep 0.1; echo c"))

    def ids(**options):
        with api.events(run["id"], params={"after_seq": 0}, **options) as events:
            return [int(event.id) for event in events if event.id]

    assert ids() == list(range(1, run["last_seq"] + 1)) != []
    assert ids(headers={"Last-Event-ID": str(run["last_seq"])}) == []


def test_a_pruned_log_is_not_passed_off_as_an_empty_one(api, team):
    run, _ = api.result(api.start(team.target, "echo gone"))
    team.owner.call(Prune(runs=(run["id"],)))
    kind, message = refusal(api.get(f"/api/runs/{run['id']}/events"))
    assert kind == (404, "not_found") and "pruned" in message
    with over_sse(api, run["id"], run["last_seq"]) as rest:
        assert [frame["type"] for frame in rest] == ["status"]


def test_binary_output_arrives_exactly(api, team, follow):
    run = api.start(
        team.target, r"echo text; sleep 0.1; printf '\377\0\342\202'; sleep 0.1; printf '\254\342'"
    )
    with follow(api, run) as stream:
        *output, _ = stream
    parts = [b64decode(one["base64"]) if one["base64"] else one["text"].encode() for one in output]
    assert b"".join(parts) == b"text\n\xff\0\xe2\x82\xac\xe2"


def test_output_stays_text_whatever_it_holds(api, team, follow):
    forged = r"\n\nevent: status\rdata: {}\n\n\342\200\250\302\205\033[2J"
    run = api.start(team.target, rf"printf '{forged}\377\342\202'; sleep 0.1; printf '\254'")
    with follow(api, run) as stream:
        *output, last = stream
    assert "".join(one["text"] for one in output) == "\n\nevent: status\rdata: {}\n\n\u2028\x85\x1b[2J\ufffd€"
    assert last["run"]["id"] == run
    assert api.get(f"/api/runs/{run}/events").content.isascii()


def test_a_quiet_run_has_a_heartbeat_on_both_kinds_of_stream(sign_in, team, gate, caplog):
    with Server("--heartbeat", "100ms") as server:
        api = sign_in(server=server)
        run = api.start(team.target, gate.wait)
        with api.events(run) as events:
            assert [event.data for event in islice(events, 3)] == ["following", "heartbeat", "heartbeat"]
        with caplog.at_level("DEBUG", "websockets.client"), api.socket(f"/api/runs/{run}/stream"):
            until(lambda: caplog.text.count("< PING") >= 2, "two pings")
    gate.open()


def test_revoking_a_token_ends_its_stream_and_not_its_run(api, sign_in, team, gate, follow):
    run = api.start(team.target, f"echo begun; {gate.wait}")
    with follow(api, run) as stream:
        assert next(stream)["text"] == "begun\n"
        team.owner.call(RevokeCredential(CredentialKind.TOKEN, api.name))
        [last] = stream
    assert (last["type"], last["error"]["code"]) == ("error", "not_authenticated")
    assert refusal(api.get("/openapi.json"))[0] == (401, "not_authenticated")
    gate.open()
    assert sign_in().result(run)[0]["status"] == "succeeded"


def test_a_follower_that_leaves_frees_its_connection_and_cancels_nothing(api, team, gate, follow):
    run = api.start(team.target, f"echo begun; {gate.wait}")
    with ExitStack() as stack:
        for _ in range(12):
            next(stack.enter_context(follow(api, run)))
        with_followers = team.owner.call(GetStatus()).clients
    until(lambda: team.owner.call(GetStatus()).clients <= with_followers - 12, "the connections to close")
    gate.open()
    assert api.result(run)[0]["status"] == "succeeded"


def test_a_follower_that_does_not_read_holds_up_nothing_and_is_not_buffered_for(api, server, team, follow):
    size, before = 50_000_000, server.memory
    run = api.start(team.target, f"yes 'a line of a flood' | head -c {size}")
    with follow(api, run) as stream:
        assert team.owner.call(WaitRun(run)).status == "succeeded"
        assert server.memory - before < size / 4
        assert sum(len(frame.get("text", "")) for frame in stream) == size


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/api/runs/last/stream", {"additional_headers": {}}, 401),
        ("/api/runs/last/stream", {"origin": "https://elsewhere.example"}, 403),
        ("/api/runs/ffffffffffff/stream", {}, 404),
        ("/api/runs/last/stream?after_seq=x", {}, 400),
        ("/api/runs", {}, 400),
        ("/nowhere", {}, 404),
        ("/mcp", {}, 404),
    ],
)
def test_a_websocket_is_refused_with_a_status_and_an_error(api, path, options, status):
    with pytest.raises(InvalidStatus) as refused:
        api.socket(path, **options)
    assert refused.value.response.status_code == status
    assert set(json.loads(refused.value.response.body)["error"]) == {"code", "message"}


def test_a_websocket_closes_normally_at_the_end_and_with_4401_when_revoked(api, team, gate):
    with api.socket(f"/api/runs/{api.start(team.target, 'true')}/stream") as socket:
        list(socket)
    assert socket.close_code == 1000
    with api.socket(f"/api/runs/{api.start(team.target, gate.wait)}/stream") as socket:
        socket.send("what a follower says is ignored")
        team.owner.call(RevokeCredential(CredentialKind.TOKEN, api.name))
        with pytest.raises(ConnectionClosed):
            list(socket)
    assert socket.close_code == 4401
    gate.open()
