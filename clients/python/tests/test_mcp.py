"""`jobledger mcp`, through the official SDK."""

import asyncio
import subprocess

import jsonschema
import pytest
from mcp import Client, MCPError, StdioServerParameters

WORKFLOW = """
name: greet
inputs: {who: string}
outputs: {note: "${{ steps.write.files.note }}"}
steps:
  write:
    approval: required
    run: [sh, -c, 'echo "hello, $0" > note.txt', "${{ inputs.who }}"]
    files: {note: note.txt}
"""


@pytest.fixture(params=["folder", "url"])
def talk(request, server, ledger):
    """Talks with an agent called `bot`. On a server its token has more roles than its layers."""

    def talk(conversation, *layers, queue=None, workflow=None, **options):
        arguments = ["mcp", "--actor=bot", *(f"--layer={layer}" for layer in layers)]
        arguments += [f"--queue={queue}"] if queue else []
        arguments += [f"--workflow={workflow}"] if workflow else []
        is_limited = layers or queue or workflow
        env = {"JOBLEDGER": str(server.folder)}
        if request.param == "url":
            env = {
                "JOBLEDGER": server.url,
                "JOBLEDGER_TOKEN": ledger.create_token("bot", "admin" if is_limited else "approver"),
            }

        async def main():
            async with Client(
                StdioServerParameters(command="jobledger", args=arguments, env=env), **options
            ) as client:
                await conversation(client)

        asyncio.run(main())

    talk.is_authenticated = request.param == "url"
    return talk


async def ok(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def refused(client, tool, code, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error and result.structured_content["error"]["code"] == code, result.content
    return result.structured_content["error"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_changes_only_what_its_layer_owns(talk, ledger, mode):
    ledger.create("j", capability="c", inputs={"topic": "tides"}, reason="planned")

    async def conversation(client):
        assert "You are bot" in client.instructions
        assert (await ok(client, "read_contract", job_id="j"))["contract_revision"] == 1
        change = {
            "job_id": "j",
            "layer": "runner",
            "expected_revision": 1,
            "reason": "counted",
            "set": {"/audit/n": 1},
        }
        await ok(client, "append_change", **change)
        conflict = await refused(client, "append_change", "revision-conflict", **change)
        assert "read_contract" in conflict["hint"] and conflict["current_revision"] == 2
        change |= {"expected_revision": 2, "set": {"/inputs/topic": "moon"}}
        await refused(client, "append_change", "not-owner", **change)
        await refused(client, "append_change", "missing-role", **change | {"layer": "materializer"})
        assert "list_jobs" in (await refused(client, "blame", "unknown-job", job_id="k"))["hint"]
        assert "job_id" in (await refused(client, "blame", "bad-input", jobid="j"))["hint"]

        blamed = {field["path"]: field["actor"] for field in (await ok(client, "blame", job_id="j"))["items"]}
        assert (blamed["/audit/n"], blamed["/inputs/topic"]) == ("bot", "aiko")
        [event] = (await ok(client, "read_history", id="j", actor="bot"))["events"]
        assert event["authenticated"] == talk.is_authenticated
        assert (await ok(client, "diff", job_id="j"))["changes"] == [{"path": "/audit/n", "after": 1}]

    talk(conversation, "runner", mode=mode)


def test_without_a_layer_it_only_reads(talk):
    async def conversation(client):
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        assert (await ok(client, "list_jobs"))["jobs"] == []
        with pytest.raises(MCPError, match="read_contract"):
            await client.call_tool("approve", {})

    talk(conversation)


def test_an_agent_starts_a_run_that_only_a_person_can_approve(talk, ledger, tmp_path):
    (tmp_path / "greet.yaml").write_text(WORKFLOW)
    ledger.declare_workflow(tmp_path / "greet.yaml", reason="r")

    async def conversation(client):
        tools = (await client.list_tools()).tools
        for tool in tools:
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
            assert "$ref" not in str(tool.input_schema)
        writers = {tool.name for tool in tools if not tool.annotations.read_only_hint}
        assert writers == {"start_run", "resume_run", "signal_run"}

        assert [workflow["name"] for workflow in (await ok(client, "list_workflows"))["items"]] == ["greet"]
        await refused(client, "start_run", "bad-input", definition={"source": WORKFLOW})
        await ok(client, "start_run", workflow="greet", run_id="r", inputs={"who": "潮"})
        [(job_id, revision)] = (await ok(client, "run_status", run_id="r", wait=50))["approvals"].items()
        ledger.approve(job_id, revision=revision, reason="r")
        note = (await ok(client, "run_status", run_id="r", wait=50))["outputs"]["note"]
        assert (await ok(client, "read_file", sha256=note["sha256"]))["text"] == "hello, 潮\n"

    talk(conversation, workflow="greet")


def test_an_agent_does_the_jobs_of_its_own_queue(talk, ledger):
    step = {"worker": "coding", "output": {"lines": "integer"}, "files": {"patch": "fix.patch"}}
    ledger.start_run({"steps": {"code": step}}, run_id="r")

    async def conversation(client):
        await refused(client, "claim_job", "missing-role", queue="release")
        claim = (await ok(client, "claim_job", queue="coding", wait="50s"))["claim"]
        assert (await ok(client, "heartbeat", job_id=claim["job_id"]))["length"] == "30m"
        finish = {"job_id": claim["job_id"], "reason": "done", "output": {"lines": 1}}
        await refused(client, "finish_job", "schema-violation", **finish)
        await ok(client, "finish_job", **finish, files={"patch": "+潮\n"})

    talk(conversation, queue="coding")
    patch = ledger.wait("r")["steps"]["code"]["files"]["patch"]
    assert (patch["path"], ledger.read(patch["sha256"])) == ("fix.patch", "+潮\n".encode())


def test_a_claim_that_the_client_gave_up_on_takes_nothing(talk, ledger):
    async def conversation(client):
        with pytest.raises(MCPError):
            await client.call_tool("claim_job", {"queue": "coding", "wait": "50s"}, read_timeout_seconds=1)
        await ok(client, "claim_job", queue="coding")
        ledger.start_run({"steps": {"code": {"worker": "coding"}}}, run_id="r")
        assert (await ok(client, "claim_job", queue="coding", wait="20s"))["claim"]["job_id"] == "r.code.1"

    talk(conversation, queue="coding")


def test_a_long_file_comes_in_pages(talk, ledger):
    text = "潮" * 30_000
    long, binary = ledger.store(text.encode()), ledger.store(b"a\xff")

    async def conversation(client):
        pages = [{"next": 0, "text": ""}]
        while pages[-1]["next"] is not None:
            pages.append(await ok(client, "read_file", sha256=long["sha256"], offset=pages[-1]["next"]))
        assert (len(pages), "".join(page["text"] for page in pages)) == (4, text)
        await refused(client, "read_file", "bad-encoding", sha256=binary["sha256"])

    talk(conversation)


@pytest.mark.parametrize("role", ["approver", "admin"])
def test_a_role_is_no_layer(server, role):
    command = ["jobledger", "mcp", f"--ledger={server.folder}", f"--layer={role}"]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (2, "") and "unknown-layer" in ran.stderr
