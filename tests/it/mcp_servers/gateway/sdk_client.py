"""Drives sdk_server.py through a gateway with the Python SDK: `MODE URL TOKEN`, or `MODE COMMAND…`."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, ElicitResult, TextContent

SHIP = 2**64 - 1


def jobledger(*words: str) -> Any:
    return json.loads(subprocess.run(["jobledger", *words, "--json"], check=True, capture_output=True).stdout)


def approve(job_id: str) -> None:
    revision = jobledger("status", job_id)["contract_revision"]
    jobledger("approve", job_id, "--revision", str(revision), "--reason", "fine")


def text(result: CallToolResult) -> str:
    assert isinstance(result.content[0], TextContent)
    return result.content[0].text


async def name_pilot(context: Any, params: Any) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Ines"})


async def begin(
    client: Client, tool: str, arguments: dict[str, Any], timeout: float | None = None
) -> tuple["asyncio.Task[CallToolResult]", str]:
    """Makes a call, and returns once the gateway has said which job waits."""
    notes: asyncio.Queue[str] = asyncio.Queue()

    async def note(progress: float, total: float | None, message: str | None) -> None:
        notes.put_nowait(message or "")

    calling = client.call_tool(tool, arguments, read_timeout_seconds=timeout, progress_callback=note)
    task = asyncio.create_task(calling)
    return task, (await notes.get()).split()[-1]


async def converse(client: Client) -> None:
    assert [tool.name for tool in (await client.list_tools()).tools] == ["look", "moor", "sail"]
    assert "deep water" in (await client.read_resource("harbour://chart")).model_dump_json()
    assert "Welcome, Ines" in (await client.get_prompt("greet", {"name": "Ines"})).model_dump_json()
    steps: list[float] = []

    async def step(progress: float, total: float | None, message: str | None) -> None:
        steps.append(progress)

    assert (
        text(await client.call_tool("look", {"ship": SHIP}, progress_callback=step)) == f"ship {SHIP} is in"
    )

    # The client times out, and calls again twice at once.
    timed_out, first = await begin(client, "moor", {"ship": SHIP}, timeout=3)
    assert isinstance((await asyncio.gather(timed_out, return_exceptions=True))[0], MCPError)
    again, same = await begin(client, "moor", {"ship": SHIP})
    twin, second = await begin(client, "moor", {"ship": SHIP})
    assert first == same != second
    approve(first)
    assert text(await again) == f"ship {SHIP} is moored"
    jobledger("reject", second, "--revision", "1", "--reason", "once is enough")
    assert (await twin).is_error and "once is enough" in text(await twin)
    assert Path("server/moored").read_text() == f"{SHIP}\n"

    # The server's question reaches the user, and the call still needs only one approval.
    sailing, job_id = await begin(client, "sail", {})
    approve(job_id)
    assert text(await sailing) == "sailed with Ines"
    assert steps == [1]

    # An allowed tool whose definition has changed needs approval.
    await client.read_resource("harbour://refit")
    await client.list_tools()
    looking, job_id = await begin(client, "look", {"ship": 1})
    assert jobledger("status", job_id)["approval"]["state"] == "pending"
    approve(job_id)
    assert text(await looking) == "ship 1 is in"


async def main(mode: str, target: str, *rest: str) -> None:
    server: Any = StdioServerParameters(command=target, args=list(rest), env=dict(os.environ))
    if target.startswith("http"):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {rest[0]}"}, timeout=60, trust_env=False)
        server = streamable_http_client(target, http_client=http)
    async with Client(server, mode=mode, elicitation_callback=name_pilot) as client:
        await asyncio.wait_for(converse(client), 100)
        print(client.protocol_version)


asyncio.run(main(*sys.argv[1:]))
