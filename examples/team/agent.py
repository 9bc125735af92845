#!/usr/bin/env python3
"""A scripted coding agent. It speaks MCP as a model's client does, and gets its first patch wrong."""

import difflib
import json
import subprocess
from typing import Any

server = subprocess.Popen(["jobledger", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def request(method: str, **params: Any) -> Any:
    assert server.stdin and server.stdout
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(message), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())["result"]


def call(tool: str, **arguments: Any) -> Any:
    result = request("tools/call", name=tool, arguments=arguments)
    if result.get("isError"):
        raise SystemExit(result["structuredContent"]["error"]["message"])
    return result["structuredContent"]


def write_patch(claim: dict[str, Any]) -> str:
    [file] = [file for file in claim["files"] if file["path"] == "source/cart.py"]
    old = call("read_file", sha256=file["sha256"])["text"]
    new = old.replace("[1:]", "" if "feedback" in claim["inputs"] else "[:1]")
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "a/cart.py", "b/cart.py"))


client = {"name": "scripted", "version": "1"}
request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
call("start_run", workflow="fix", run_id="fix-1", inputs={"task": "Count every price"})
while (run := call("run_status", run_id="fix-1", wait=50))["state"] in ("running", "waiting"):
    if run.get("approvals"):
        print("waiting for a person:", *run["approvals"])
        break
    if claim := call("claim_job", queue="coding", wait="1s")["claim"]:
        call("finish_job", job_id=claim["job_id"], files={"patch": write_patch(claim)}, reason="patched")
        print("finished", claim["job_id"])
else:
    raise SystemExit(f"the run is {run['state']}: {run['report']}")
