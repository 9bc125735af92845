import asyncio
import inspect
import itertools
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime

import jobledger
import pytest
from jobledger import errors

ODD_ID = "第12話 ?#%&+"


def test_a_job_from_draft_to_finish(ledger):
    ledger.create(ODD_ID, capability="script", inputs={"topic": "tides"}, reason="planned")
    ledger.append(ODD_ID, layer="materializer", expected_revision=1, set={"/inputs/topic": "潮"}, reason="r")
    with pytest.raises(errors.NotApproved):
        ledger.queue(ODD_ID, reason="r")
    assert [job["job_id"] for job in ledger.jobs(approval="pending")] == [ODD_ID]
    ledger.approve(ODD_ID, revision=2, reason="r")
    ledger.commit([{"type": "queue", "job_id": ODD_ID, "reason": "r"}])
    ledger.start(ODD_ID, revision=2, reason="r")
    ledger.finish(ODD_ID, {"words": 3}, reason="r")

    assert ledger.status(ODD_ID)["outcome"] == {"output": {"words": 3}}
    assert ledger.contract(ODD_ID, revision=1)["inputs"] == {"topic": "tides"}
    assert ledger.contract(ODD_ID, as_of=datetime.now())["inputs"] == {"topic": "潮"}
    assert ledger.diff(ODD_ID, 1, "approval") == [{"path": "/inputs/topic", "before": "tides", "after": "潮"}]
    assert {field["actor"] for field in ledger.blame(ODD_ID)} == {"aiko"}
    story = ["created", "changed", "approved", "queued", "started", "finished"]
    assert [event["type"] for event in ledger.events(ODD_ID)] == story


def test_each_refusal_has_its_exception(ledger):
    ledger.create("j", capability="c", reason="r")
    change = {"layer": "runner", "reason": "r", "set": {"/audit/n": 1}}
    ledger.append("j", expected_revision=1, **change)
    with pytest.raises(jobledger.Conflict) as conflict:
        ledger.append("j", expected_revision=1, **change)
    copy = pickle.loads(pickle.dumps(conflict.value))
    assert (type(copy), copy.code, copy.fields["current_revision"]) == (
        errors.RevisionConflict,
        "revision-conflict",
        2,
    )
    with pytest.raises(errors.NotOwner):
        ledger.append("j", expected_revision=2, **{**change, "layer": "launcher", "set": {"/audit/n": 2}})
    with pytest.raises(errors.UnknownJob):
        ledger.contract("absent")
    with pytest.raises(errors.AlreadyExists):
        ledger.create("j", capability="c", reason="r")
    for value in (float("nan"), object(), 2**53 + 1, "\ud800"):
        with pytest.raises(jobledger.BadRequest):
            ledger.create("k", capability="c", inputs={"n": value}, reason="r")
    with pytest.raises(errors.TooLarge):
        ledger.create("k", capability="c", inputs={"n": "x" * (17 << 20)}, reason="r")
    with jobledger.Client(ledger.url, "jl_0") as stranger, pytest.raises(errors.Unauthenticated):
        stranger.contract("j")


@pytest.mark.parametrize("url", ["http://ledger.invalid", "https://a:b@ledger.invalid", "some/folder"])
def test_a_url_that_would_expose_the_token_is_refused_before_any_connection(url):
    with pytest.raises(errors.BadInput):
        jobledger.Client(url, "jl_0")


def test_both_clients_have_every_method():
    def methods(client):
        found = inspect.getmembers(client, inspect.isfunction)
        return {
            name: inspect.signature(method) for name, method in found if name[0] != "_" and name != "to_async"
        }

    assert methods(jobledger.Client) == methods(jobledger.AsyncClient)


def count(contract):
    contract["audit"]["n"] = contract["audit"].get("n", 0) + 1


def test_racing_updates_all_count(ledger):
    ledger.create("j", capability="c", reason="r")

    async def tasks():
        async with ledger.to_async() as client:
            await asyncio.gather(*(client.update("j", count, layer="runner", reason="r") for _ in range(10)))

    with ThreadPoolExecutor(5) as threads:
        updates = [threads.submit(ledger.update, "j", count, layer="runner", reason="r") for _ in range(20)]
        asyncio.run(tasks())
    assert all(update.result()["recorded"] for update in updates)
    assert ledger.contract("j")["audit"] == {"n": 30}


@contextmanager
def losing_replies(server, times):
    """A proxy that passes on one request a connection, and drops the first replies."""

    def relay():
        for index in itertools.count():
            try:
                near, _ = listener.accept()
            except OSError:
                return
            with near, socket.create_connection(("127.0.0.1", server.port)) as far:
                far.sendall(near.recv(1 << 16).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                reply = b"".join(iter(lambda: far.recv(1 << 16), b""))  # noqa: B023
                near.sendall(reply[:-5] if index < times else reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_write_whose_reply_is_lost_is_recorded_once(server, ledger):
    ledger.create("j", {"capability": "c", "inputs": {"list": []}}, reason="r")
    change = {
        "layer": "materializer",
        "reason": "r",
        "patch": [{"op": "add", "path": "/inputs/list/-", "value": 1}],
    }
    with losing_replies(server, 3) as url, jobledger.Client(url, server.token) as client:
        assert client.append("j", expected_revision=1, **change)["contract_revision"] == 2
    with losing_replies(server, 1) as url, pytest.raises(errors.OutcomeUnknown) as unknown:
        jobledger.Client(url, server.token, patience=0).append("j", expected_revision=2, **change)
    ledger.append("j", expected_revision=2, key=unknown.value.fields["key"], **change)
    assert ledger.contract("j")["inputs"]["list"] == [1, 1]


def test_a_client_turns_to_the_next_server(serve):
    first, second = serve(), serve()
    with jobledger.Client([first.url, second.url], first.token) as client:
        client.create("a", capability="c", reason="r")
        first.kill()
        client.create("b", capability="c", reason="r")
        assert [job["job_id"] for job in client.jobs()] == ["a", "b"]
    with pytest.raises(errors.Unreachable):
        jobledger.Client(first.url, first.token, patience=0.1).create("c", capability="c", reason="r")


def test_tls_trusts_only_the_given_certificate(server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-out", cert, "-keyout", key, *names]
    subprocess.run(make, check=True, capture_output=True)
    server.kill()
    server.start(f"--tls-cert={cert}", f"--tls-key={key}")

    async def ask(client):
        async with client:
            return await client.request("GET", "/v1/caller")

    with jobledger.Client(server.url, server.token, ca=cert) as client:
        assert client.request("GET", "/v1/caller") == asyncio.run(ask(client.to_async()))
    with pytest.raises(errors.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        jobledger.Client(server.url, server.token).contract("j")


def test_events_go_on_across_a_crash_without_gap_or_repeat(server, ledger):
    def create(numbers):
        command = {"type": "create", "capability": "c", "reason": "r"}
        ledger.commit([{**command, "job_id": f"j{number}"} for number in numbers])

    create(range(1100))
    with closing(ledger.events(type="created", follow=True)) as events:
        seen = list(itertools.islice(events, 500))
        server.kill()
        server.start()
        create(range(1100, 1110))
        seen += itertools.islice(events, 610)
    assert [event["job_id"] for event in seen] == [f"j{number}" for number in range(1110)]

    async def pages():
        async with ledger.to_async() as client:
            return [event async for event in client.events(type="created")]

    assert asyncio.run(pages()) == seen


def test_a_folder_has_the_digest_that_the_program_gives_it(server, ledger, tmp_path):
    folder = tmp_path / "data"
    (folder / "deep").mkdir(parents=True)
    for name, data in {"deep/big": os.urandom(1 << 20), "\uff5e": b"", "😀\n": b"a", "run": b"#!"}.items():
        (folder / name).write_bytes(data)
    (folder / "run").chmod(0o755)
    (folder / "deep/empty").mkdir()
    for name, target in {"deep/up": "../run", "absolute": folder / "deep", "dangling": "none"}.items():
        (folder / name).symlink_to(target)
    stored = ledger.store(folder)
    (tmp_path / "take.yaml").write_text("input: {data: file}")
    ledger.declare_capability(tmp_path / "take.yaml", reason="r")
    server.cli("create", "j", "--capability=take", f"--input=data={folder}", "--reason=r")
    assert ledger.contract("j")["inputs"]["data"] == stored
    assert ledger.store(ledger.restore(stored, tmp_path / "copy")) == stored
    assert ledger.read(ledger.store(b"\xff")) == b"\xff"

    with pytest.raises(errors.BadInput, match="leaves its folder"):
        ledger.restore({**stored, "path": "../out"}, tmp_path / "copy")
    (folder / "link").symlink_to(tmp_path / "take.yaml")
    with pytest.raises(errors.BadInput, match="leaves the folder"):
        ledger.store(folder)


@pytest.mark.parametrize(
    "links", [{"a": "/"}, {"a": ".."}, {"d/a": "..", "e": "d/a/.."}, {"d/a": "..", "d/a/b": "../.."}]
)
def test_a_made_up_manifest_makes_no_link_out_of_its_folder(ledger, tmp_path, links):
    def entry(target):
        return {"link": target, "sha256": ledger.store(target.encode())["sha256"], "size": len(target)}

    manifest = ledger.store(json.dumps({name: entry(target) for name, target in links.items()}).encode())
    with pytest.raises(errors.BadInput, match="link"):
        ledger.restore({**manifest, "path": "in", "type": "folder"}, tmp_path / "copy")


def test_a_starter_reaches_only_its_own_runs(ledger, tmp_path):
    (tmp_path / "copy.yaml").write_text("""
inputs: {note: {type: file}}
outputs: {copy: "${{ steps.a.files.copy }}"}
steps: {a: {with: {note: "${{ inputs.note }}"}, run: cat note.txt note.txt > copy, files: {copy: copy}}}
""")
    (tmp_path / "note.txt").write_text("tide")
    ledger.declare_workflow(tmp_path / "copy.yaml", reason="r")
    ledger.start_run("copy", inputs={"note": tmp_path / "note.txt"}, run_id="other")
    with jobledger.Client(ledger.url, ledger.create_token("bot", "run:copy")) as bot:
        bot.start_run("copy", inputs={"note": tmp_path / "note.txt"}, run_id="own")
        assert bot.read(bot.wait("own")["outputs"]["copy"]) == b"tidetide"
        assert [run["run_id"] for run in bot.runs()] == ["own"]
        with pytest.raises(errors.UnknownRun):
            bot.run_status("other")


def test_logs_follow_a_command_from_its_first_line_to_its_end(ledger, tmp_path):
    (tmp_path / "talk.yaml").write_text("""
steps:
  a: {run: echo one; echo aside >&2; sleep 600}
""")
    ledger.declare_workflow(tmp_path / "talk.yaml", reason="r")
    ledger.start_run("talk", run_id="r")
    entries = ledger.logs("r", follow=True, only="stdout")
    assert next(entries) == {"job_id": "r.a.1", "log": "stdout", "text": "one\n"}
    assert [entry["text"] for entry in ledger.logs("r.a.1", only=["stdout", "reply"])] == ["one\n"]
    ledger.cancel_run("r", reason="seen")
    assert list(entries) == []


def test_a_schedule_is_listed_and_an_input_comes_from_the_last_run(ledger, tmp_path):
    (tmp_path / "count.yaml").write_text("""
schedule: {cron: "0 7 29 2 *"}
inputs: {n: {type: integer, default: 0, from: {last: count, output: n}}}
outputs: {n: "${{ inputs.n + 1 }}"}
steps: {a: {gate: "true"}}
""")
    ledger.declare_workflow(tmp_path / "count.yaml", reason="r")
    [listed] = ledger.workflows()
    assert listed["schedule"]["next"].endswith("-02-29T07:00:00.000000Z")
    for run_id in ["a", "b"]:
        ledger.start_run("count", run_id=run_id)
        run = ledger.wait(run_id)
    assert (run["outputs"], run["sources"]) == ({"n": 2}, {"n": ["a"]})


def test_a_revocation_names_the_approval_that_was_read(ledger):
    ledger.create("j", capability="c", reason="r")
    read = ledger.approve("j", revision=1, reason="r")["snapshots"][-1]["position"]
    with pytest.raises(jobledger.Error):
        ledger.revoke("j", approval=read - 1, reason="r")
    assert ledger.revoke("j", approval=read, reason="r")["approval"]["state"] == "revoked"


def test_an_mcp_tool_is_accepted_by_its_definition(server, ledger):
    program = (
        "from mcp.server.mcpserver import MCPServer; s = MCPServer('t'); s.tool('now')(lambda: 1); s.run()"
    )
    settings = {"mcp": {"clock": {"run": ["python3", "-c", program]}}}
    (server.folder / "jobledger.yaml").write_text(json.dumps(settings))
    [tool] = ledger.mcp_tools("clock")
    with pytest.raises(jobledger.Error, match="not 000000000000"):
        ledger.accept_mcp_tools("clock", {"now": "0" * 12}, reason="read")
    ledger.accept_mcp_tools("clock", {"now": tool["definition"]}, reason="read")
    assert ledger.mcp_tools("clock")[0]["accepted"] == tool["capability"]


def test_a_private_server_leaves_only_its_record(tmp_path):
    with jobledger.local(tmp_path / "new", actor="ben") as ledger:
        ledger.create("j", capability="c", reason="r")
    with jobledger.local(tmp_path / "new") as ledger:
        assert next(ledger.events("j"))["actor"] == "ben"
        assert ledger.request("GET", "/v1/tokens") == []


def test_a_private_server_ends_with_a_killed_process(tmp_path):
    # The fork keeps the server's input open, until the server's output closes.
    script = """import jobledger, os
ledger = jobledger.local('.')
print(ledger.url, flush=True)
if os.fork():
    os.kill(os.getpid(), 9)
ledger._server.stdout.read()
os._exit(0)"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # The server shares standard error, so this returns only once that has ended too.
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, timeout=120
    )
    assert ran.stdout.startswith(b"http://127.0.0.1:") and ran.returncode == -9
    tokens = subprocess.check_output(["jobledger", "token", "list", "--json", f"--ledger={tmp_path}"])
    assert tokens == b"[]\n"


def test_without_a_folder_a_ledger_is_found_and_never_made(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    monkeypatch.delenv("JOBLEDGER", raising=False)
    with pytest.raises(errors.NoLedger):
        jobledger.local()
    with jobledger.local(tmp_path) as ledger:
        ledger.create("j", capability="c", reason="r")
    with jobledger.local() as ledger:
        assert ledger.status("j")["phase"] == "draft"


def test_a_contract_of_another_shape_is_explained(ledger, tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "{fields: {/task: {owner: materializer}}, pointers: {capability: /task/kind, inputs: /task/with}}"
    )
    (tmp_path / "match.yaml").write_text("input: {cents: {type: integer, default: 5}}")
    ledger.set_policy(tmp_path / "policy.yaml", reason="r")
    pin = ledger.declare_capability(tmp_path / "match.yaml", reason="r")
    ledger.create("a", {"task": {"kind": "match", "with": {"cents": 9}}}, reason="r")
    ledger.create("b", {"task": {"kind": "match"}}, reason="r")
    assert ledger.diff("b", against="a") == [{"path": "/task/with/cents", "before": 9, "after": 5}]
    ledger.update("b", lambda job: job["task"]["with"].update(cents=6), layer="materializer", reason="r")
    assert [field.get("default_of") for field in ledger.blame("b", revision=1)] == [None, pin]
    with pytest.raises(errors.BadInput, match=r"client\.store"):
        ledger.create("c", {"task": {"with": {"file": tmp_path}}}, reason="r")
