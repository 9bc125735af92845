"""The examples that put the decorator under an agent framework. Their models are scripted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
ENV = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(sys.path),
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


@pytest.fixture
def shell(tmp_path):
    def shell(*command, status=0):
        ran = subprocess.run(command, cwd=tmp_path, env=ENV, capture_output=True, text=True)
        assert ran.returncode == status, ran.stderr
        return ran.stdout

    return shell


def test_a_gated_node_runs_once_with_what_was_approved(tmp_path, shell):
    main = (sys.executable, EXAMPLES / "langgraph/main.py", "week-1", "tides")
    job = shell(*main, status=5).strip()
    shell("jobledger", "approve", job, "--revision=1", "--reason=fine")
    amendment = ("--layer=materializer", "--expect=1", "--set=/inputs/state/draft=Neap.", "--reason=r")
    shell("jobledger", "append", job, *amendment)
    assert shell(*main, status=5).strip() == job
    assert not (tmp_path / "outbox.txt").exists()

    shell("jobledger", "approve", job, "--revision=2", "--reason=fine")
    assert shell(*main) == shell(*main)
    assert (tmp_path / "outbox.txt").read_text() == "Neap.\n"
    assert [job["phase"] for job in json.loads(shell("jobledger", "jobs", "--json"))] == ["succeeded"] * 3


@pytest.mark.parametrize("example", ["pydantic-ai", "openai-agents"])
def test_a_rejection_reaches_the_model(tmp_path, shell, example):
    shell("jobledger", "init")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, EXAMPLES / example / "main.py"], cwd=tmp_path, env=ENV, **pipes
    ) as agent:
        try:
            job = next(line for line in agent.stderr if "jobledger review" in line).split()[-1]
            shell("jobledger", "reject", job, "--revision=1", "--reason=it was delivered")
            printed = agent.communicate(timeout=120)[0]
        finally:
            agent.kill()
    assert "it was delivered" in printed and "refunded" not in printed


WITH_CONTEXTS = """
import agents, agents.testing, jobledger, pydantic_ai, pydantic_ai.models.test

ledger = jobledger.local(".")
calls = jobledger.Calls(ledger, session="s")
agent = pydantic_ai.Agent(pydantic_ai.models.test.TestModel(), deps_type=str)
runs = []

@agent.tool
@calls.tool(approval="not_required")
async def first(context: pydantic_ai.RunContext[str], n: int) -> int:
    runs.append(n)
    if not context.retry:
        raise pydantic_ai.ModelRetry("once more")
    return len(context.deps)

@agents.function_tool
@calls.tool(approval="not_required")
def second(context: agents.RunContextWrapper[str], n: int) -> int:
    runs.append(n)
    return len(context.context)

def converse():
    model = agents.testing.ScriptedModel([[agents.testing.function_call("second", {"n": 1}, call_id="1")]])
    other = agents.Agent(name="a", model=model, tools=[second], tool_use_behavior="stop_on_first_tool")
    said = agent.run_sync("", deps="hush").output
    return said, agents.Runner.run_sync(other, "", context="hush").final_output

recorded = converse()
with calls.replay("s"):
    assert converse() == recorded
print(runs, [(call["inputs"], call["state"]) for call in ledger.calls()])
"""


def test_a_frameworks_context_stays_off_the_record_and_its_retry_replays(shell):
    calls = [({"n": 0}, "failed"), ({"n": 0}, "succeeded"), ({"n": 1}, "succeeded")]
    assert shell(sys.executable, "-c", WITH_CONTEXTS) == f"[0, 0, 1] {calls}\n"


WRONG_ORDER = """
import agents, jobledger, langchain_core.tools, mcp.server.mcpserver, pydantic_ai, pytest

calls = jobledger.Calls()
agent, server = pydantic_ai.Agent(), mcp.server.mcpserver.MCPServer("s")
for register in [
    agent.tool_plain, pydantic_ai.Tool, server.tool(), agents.function_tool, langchain_core.tools.tool
]:
    def refund(cents: int) -> int:
        "Pays back."

    def charge(cents: int) -> int:
        "Takes money."

    with pytest.raises(TypeError, match="below the framework's decorator"):
        calls.tool(register(refund))
    register(calls.tool(charge))
    print("refused")
"""


def test_the_decorator_refuses_to_go_above_a_frameworks(shell):
    assert shell(sys.executable, "-c", WRONG_ORDER) == "refused\n" * 5
