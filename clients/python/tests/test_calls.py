"""The decorator that records and gates an agent's tools."""

import asyncio
import inspect
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial

import jobledger
import pydantic
import pytest
from jobledger import Calls, errors

BIG = 2**63 + 1
FREE = {"approval": "not_required"}


@pytest.fixture
def agent(ledger):
    """A client with no role but `caller`."""
    with jobledger.Client(ledger.url, ledger.create_token("bot", "caller")) as client:
        yield client


@pytest.fixture(params=["plain", "async"])
def wrap(request):
    """Wraps a plain function as it is or as an async one, and gives a plain way to call either."""

    def wrap(calls, function, **options):
        if request.param == "plain":
            return calls.tool(function, name="t", **options)

        async def later(*args, **kwargs):
            return function(*args, **kwargs)

        later.__signature__, later.__annotations__ = inspect.signature(function), function.__annotations__
        tool = calls.tool(later, name="t", **options)
        assert inspect.iscoroutinefunction(tool)
        return lambda *args, **kwargs: asyncio.run(tool(*args, **kwargs))

    return wrap


def approve(ledger, call):
    revision = ledger.status(call["job_id"])["contract_revision"]
    ledger.approve(call["job_id"], revision=revision, reason="fine")


def states(ledger):
    return [call["state"] for call in ledger.calls()]


@dataclass
class Parcel:
    sent: date
    tags: set[str]


class Receipt(pydantic.BaseModel):
    parcel: Parcel
    number: int


PARCEL = Parcel(date(2027, 1, 4), {"a"})


def test_an_approved_call_runs_once_with_every_digit(ledger, agent, wrap):
    seen = []

    def on_waiting(call):
        assert not seen
        approve(ledger, call)

    tool = wrap(Calls(agent, session="s", on_waiting=on_waiting), lambda n, parcel: seen.append(parcel) or n)
    assert tool(BIG, PARCEL) == BIG
    assert len(seen) == 1 and seen[0] is PARCEL
    [call] = agent.calls(session="s")
    assert call["inputs"] == {"n": BIG, "parcel": {"sent": "2027-01-04", "tags": ["a"]}}
    assert (call["state"], call["output"]) == ("succeeded", BIG)
    assert [job["job_id"] for job in ledger.jobs(session="s")] == [call["job_id"]]
    assert {event["job_id"] for event in ledger.events(session="s")} == {call["job_id"]}


def test_a_rejection_gives_its_reason(ledger, agent, wrap):
    def reject(call):
        ledger.reject(call["job_id"], revision=1, reason="too much")

    with pytest.raises(jobledger.CallRefused, match="aiko: too much"):
        wrap(Calls(agent, on_waiting=reject), lambda: pytest.fail("it ran"))()
    assert (
        "too much" in wrap(Calls(agent, on_waiting=reject, on_refusal=str), lambda: pytest.fail("it ran"))()
    )


def test_the_function_gets_what_was_approved_and_nothing_else(ledger, agent, wrap):
    mutable = ["safe"]

    def meddle(call):
        mutable.append("evil")
        amendment = {"/inputs/parcel/sent": "2027-02-01", "/inputs/rest": [7], "/inputs/extra": 2}
        ledger.append(call["job_id"], layer="materializer", expected_revision=1, set=amendment, reason="r")
        approve(ledger, call)

    def send(items, /, parcel: Parcel, *rest, **more):
        return items, parcel, rest, more

    sent = wrap(Calls(agent, on_waiting=meddle), send)(mutable, PARCEL, 1, 2, extra=1)
    assert sent == (["safe"], Parcel(date(2027, 2, 1), {"a"}), (7,), {"extra": 2})


def test_a_call_that_gave_up_is_taken_over_and_its_approval_is_used_once(ledger, agent, wrap):
    tool = wrap(Calls(agent, wait=0.05), lambda: "done")
    with pytest.raises(jobledger.CallWaiting) as first:
        tool()
    approve(ledger, first.value.call)
    assert tool() == "done"
    with pytest.raises(jobledger.CallWaiting):
        tool()
    assert states(ledger) == ["succeeded", "waiting"]


def test_two_identical_calls_at_once_are_two_calls(ledger, agent, wrap):
    waiting, runs = queue.Queue(), []
    tool = wrap(Calls(agent, on_waiting=waiting.put), lambda: runs.append(1))
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(tool) for _ in range(2)]
        for call in [waiting.get(timeout=120) for _ in both]:
            approve(ledger, call)
        assert [each.result() for each in both] == [None, None]
    assert (runs, states(ledger)) == ([1, 1], ["succeeded"] * 2)


def test_a_key_gives_the_first_outcome_again(agent, wrap):
    runs = []

    def ship(n) -> Receipt:
        runs.append(n)
        return Receipt(parcel=PARCEL, number=BIG // n)

    tool = wrap(Calls(agent), ship, key=lambda n: f"k{n}", **FREE)
    for _ in range(2):
        assert tool(1) == Receipt(parcel=PARCEL, number=BIG)
        with pytest.raises(ZeroDivisionError):
            tool(0)
    assert runs == [1, 0]


def test_a_declared_capability_is_not_weakened(ledger, agent, wrap, tmp_path):
    (tmp_path / "t.yaml").write_text("{input: {n: integer}, approval: required}")
    ledger.declare_capability(tmp_path / "t.yaml", reason="r")
    tool = wrap(Calls(agent, wait=0), lambda n: pytest.fail("it ran"), **FREE)
    with pytest.raises(jobledger.CallWaiting):
        tool(1)
    with pytest.raises(errors.SchemaViolation):
        tool("one")


def test_a_rule_decides_which_calls_wait(agent):
    tool = Calls(agent, wait=0).tool(lambda cents: cents, name="t", approval={"if": "inputs.cents > 100"})
    assert tool(100) == 100
    with pytest.raises(jobledger.CallWaiting):
        tool(101)


def test_without_the_ledger_nothing_runs_but_work_that_is_done_is_returned(server, wrap):
    runs = []
    with jobledger.Client(server.url, server.token, patience=0) as client:
        tool = wrap(Calls(client), lambda: runs.append(server.kill()) or "done", **FREE)
        assert tool() == "done"
        with pytest.raises(errors.Unreachable):
            tool()
    assert len(runs) == 1


def test_a_crash_leaves_the_outcome_unknown_and_nothing_repeats_it(server, ledger):
    script = """import jobledger, os
jobledger.Calls(lease=1).tool(lambda: os._exit(9), name="t", approval="not_required", key=lambda: "k")()"""
    env = {"JOBLEDGER": server.url, "JOBLEDGER_TOKEN": server.token, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env={**os.environ, **env}).returncode == 9
    again = Calls(ledger, lease=1).tool(lambda: pytest.fail("it ran"), name="t", key=lambda: "k", **FREE)
    with pytest.raises(jobledger.CallUnknown):
        again()
    next(event for event in ledger.events(follow=True) if event.get("phase") in ("failed", "cancelled"))
    with pytest.raises(jobledger.CallUnknown, match="may have taken effect"):
        again()
    assert states(ledger) == ["unknown"]


def test_a_long_call_keeps_its_lease_even_if_it_blocks_the_loop(ledger, agent, wrap):
    wrap(Calls(agent, lease=3), lambda: time.sleep(4), **FREE)()
    assert states(ledger) == ["succeeded"]


def test_a_cancel_leaves_a_waiting_call_open_and_a_started_one_unknown(ledger, agent):
    async def main():
        reached = asyncio.Queue()
        async with agent.to_async() as client:
            calls = Calls(client, on_waiting=reached.put_nowait)

            @calls.tool
            async def hang():
                reached.put_nowait(None)
                await asyncio.Event().wait()

            async def cancel(task):
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task

            first = asyncio.create_task(hang())
            call = await reached.get()
            await cancel(first)
            approve(ledger, call)
            second = asyncio.create_task(hang())
            while (again := await reached.get()) is not None:
                assert again["job_id"] == call["job_id"]
            await cancel(second)

    asyncio.run(main())
    assert states(ledger) == ["unknown"]


def test_what_is_left_off_the_record(ledger, agent):
    calls = Calls(agent)

    class Shop:
        @calls.tool(ignore=["db"], **FREE)
        def find(self, db, data, password, key="hush"):
            return [db, password.get_secret_value() == key]

    db = object()
    assert Shop().find(db, b"\xff", pydantic.SecretStr("hush")) == [db, True]
    [call] = ledger.calls()
    assert (call["inputs"], call["output"]) == ({"data": "/w==", "password": "*" * 10}, ["<object>", True])
    with pytest.raises(errors.BadInput, match="/inputs/data.*ignore="):
        Shop().find(db, db, None)
    with pytest.raises(TypeError, match="no parameter bd"):
        calls.tool(lambda db: 0, ignore=["bd"])
    with pytest.raises(TypeError, match="generator"):
        calls.tool(lambda: (yield))


def test_a_result_that_cannot_be_recorded_is_still_returned(ledger, agent):
    large = "x" * (17 << 20)
    assert Calls(agent).tool(lambda: large, name="t", **FREE)() is large
    [call] = ledger.calls()
    assert call["state"] == "unknown" and "could not be recorded" in call["reason"]


def test_tasks_have_sessions_of_their_own(ledger, agent):
    calls = Calls(agent, session="other")

    @calls.tool(**FREE)
    async def echo(text):
        return text

    async def chat(name):
        with calls.session(name):
            await echo(name)
            await echo(name)

    async def main():
        await asyncio.gather(chat("a"), chat("b"), echo("other"))

    asyncio.run(main())
    recorded = sorted((call["session"], call["output"]) for call in ledger.calls())
    assert recorded == [(name, name) for name in ("a", "a", "b", "b", "other")]


def test_a_replay_serves_the_record_and_names_the_first_difference(ledger, agent, wrap):
    runs = []

    def pack(n) -> list[Parcel]:
        runs.append(n)
        if n == 2:
            raise KeyError("no box")
        return [PARCEL]

    calls = Calls(agent, session="s")
    tool = wrap(calls, pack, **FREE)

    def converse():
        assert tool(BIG) == [PARCEL]
        with pytest.raises(KeyError, match="no box"):
            tool(2)

    converse()
    first, second = (call["job_id"] for call in ledger.calls())
    with calls.replay("s"), ThreadPoolExecutor() as threads:
        threads.submit(converse).result()

    def difference(session, action):
        with pytest.raises(jobledger.Error) as raised, calls.replay(session):
            action()
        assert raised.value.code == "replay-differs"
        return raised.value.message

    def swallow():
        with pytest.raises(jobledger.Error):
            tool(BIG + 1)

    assert first in difference("s", swallow)
    assert difference("s", lambda: tool(BIG)) == f"call 2 of s, to t ({second}), was not made"
    assert "no calls" in difference("misspelt", threading.get_ident)
    difference("s", lambda: (converse(), tool(3)))
    assert (runs, states(ledger)) == ([BIG, 2], ["succeeded", "failed"])


class Login(pydantic.BaseModel):
    host: str
    password: pydantic.SecretStr
    port: int = pydantic.Field(22, serialization_alias="Port")


def amending(ledger, amendment):
    def amend(call):
        ledger.append(call["job_id"], layer="materializer", expected_revision=1, set=amendment, reason="r")
        approve(ledger, call)

    return amend


def test_an_amendment_changes_only_what_it_names(ledger, agent, wrap):
    def connect(logins: list[Login], more, force):
        return logins, more, force

    logins = [Login(host=host, password=f"hush-{host}", port=7) for host in "ab"]
    more = {"on": date(2027, 1, 4), "n": 1}
    amendment = {"/inputs/logins/1/host": "c", "/inputs/more/n": 2, "/inputs/force": False}
    got = wrap(Calls(agent, on_waiting=amending(ledger, amendment)), connect)(logins, more, 0)
    assert got[:2] == ([logins[0], Login(host="c", password="hush-b", port=7)], {**more, "n": 2})
    assert got[2] is False

    fewer = {"/inputs/logins": [{"host": "b", "password": "*" * 10, "Port": 7}]}
    with pytest.raises(TypeError, match="secrets are not recorded"):
        wrap(Calls(agent, on_waiting=amending(ledger, fewer)), connect)(logins, more, 0)


def test_an_exception_does_not_put_a_secret_on_the_record(ledger, agent, wrap):
    def connect(login, token):
        raise ValueError(f"{login.password.get_secret_value()} and {token} are wrong")

    tool = wrap(Calls(agent), connect, ignore=["token"], **FREE)
    with pytest.raises(ValueError, match="hush-1 and hush-2"):
        tool(Login(host="a", password="hush-1"), "hush-2")
    [call] = ledger.calls()
    assert call["reason"] == "ValueError: *** and *** are wrong" and "hush" not in str(call)


class Nothing(pydantic.BaseModel):
    pass


class Count(pydantic.BaseModel):
    total: int = pydantic.Field(0, serialization_alias="Total")


def test_a_replay_gives_the_same_models_and_the_repeat_of_a_key(agent, wrap):
    def count(n) -> Nothing | Count:
        return Count(total=n)

    calls = Calls(agent, session="s")
    tool = wrap(calls, count, key=lambda n: f"k{n}", **FREE)
    expected = [Count(total=n) for n in (1, 1, 2)]
    assert [tool(n) for n in (1, 1, 2)] == expected
    with calls.replay("s"):
        assert [tool(n) for n in (1, 1, 2)] == expected


def pay(account, cents, note=""):
    return account, cents


def test_a_partials_arguments_are_inputs(ledger, agent):
    calls = Calls(agent, on_waiting=amending(ledger, {"/inputs/account": "b"}))
    tool = calls.tool(partial(pay, "a", note="rent"))
    assert list(inspect.signature(tool).parameters) == ["cents", "note"]
    assert tool(5) == ("b", 5)
    assert [call["inputs"] for call in ledger.calls()] == [{"account": "b", "cents": 5, "note": "rent"}]


@pytest.mark.parametrize("kind", ["method", "bound", "callable", "closure", "partial", "ignored"])
def test_an_approval_is_not_taken_over_on_another_object(ledger, agent, kind):
    calls = Calls(agent, wait=0)

    class Account:
        def __init__(self, name):
            self.name = name

        def __call__(self, cents):
            return self.name, cents

        method = calls.tool(__call__, name="t")

    def tool_of(name):
        if kind == "method":
            return Account(name).method
        function = {
            "bound": Account(name).__call__,
            "callable": Account(name),
            "closure": lambda cents: (name, cents),
        }.get(kind, partial(pay, name))
        return calls.tool(function, name="t", ignore=["account"] if kind == "ignored" else [])

    first, second = tool_of("a"), tool_of("b")
    with pytest.raises(jobledger.CallWaiting) as waiting:
        first(5)
    approve(ledger, waiting.value.call)
    with pytest.raises(jobledger.CallWaiting):
        second(5)
    assert first(5) == ("a", 5)
    assert states(ledger) == ["succeeded", "waiting"]


@pytest.mark.parametrize("is_amended", [False, True])
def test_a_tool_that_calls_another_replays(ledger, agent, wrap, is_amended):
    decide = amending(ledger, {"/inputs/n": 9}) if is_amended else partial(approve, ledger)
    calls, runs = Calls(agent, session="s", on_waiting=decide), []
    inner = calls.tool(lambda n: runs.append(n) or len(runs), name="inner")
    outer = wrap(calls, lambda n: [inner(n), inner(n + 1)], **FREE)

    def converse():
        return [inner(1), outer(1), inner(2), outer(3)]

    assert converse() == [1, [2, 3], 4, [5, 6]]
    with calls.replay("s"):
        assert converse() == [1, [2, 3], 4, [5, 6]]
    with pytest.raises(errors.ReplayDiffers), calls.replay("s"):
        inner(1), outer(1), outer(3), inner(2)
    with pytest.raises(errors.ReplayDiffers, match="call 5 .* not made"), calls.replay("s"):
        inner(1), outer(1)
    assert len(runs) == 6 and len(list(agent.calls(session="s"))) == 8
