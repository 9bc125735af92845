#!/usr/bin/env python3
"""A scripted coding agent that speaks the Agent Client Protocol. It gets its first edit wrong."""

import json
import sys
from pathlib import Path
from typing import Any

SESSION = "only"
# Its session is a count of turns. It keeps that in its home folder, which lasts through reworks.
TURNS = Path.home() / "turns"
EDITS = [
    ("prices[1:]", "prices[:1]", "The slice began at the wrong end."),
    ("prices[:1]", "prices", "There should be no slice at all."),
]


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tell(update: str, **fields: Any) -> None:
    send(
        method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": update, **fields}}
    )


def edit(file: Path, old: str, new: str) -> None:
    text = file.read_text()
    change = {"type": "diff", "path": str(file), "oldText": text, "newText": text.replace(old, new)}
    call = {"toolCallId": new, "title": f"Edit {file}", "kind": "edit", "content": [change]}
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    request = {"sessionId": SESSION, "toolCall": call, "options": options}
    send(id=new, method="session/request_permission", params=request)
    answer = json.loads(sys.stdin.readline()).get("result", {})
    is_allowed = answer.get("outcome", {}).get("optionId") == "allow_once"
    if is_allowed:
        file.write_text(change["newText"])
    tell("tool_call_update", toolCallId=new, status="completed" if is_allowed else "failed")


def take_turn() -> None:
    turns = int(TURNS.read_text())
    TURNS.write_text(str(turns + 1))
    old, new, remark = EDITS[min(turns, len(EDITS) - 1)]
    edit(Path("cart.py"), old, new)
    tell("agent_message_chunk", content={"type": "text", "text": remark})
    tell("usage_update", used=0, size=200_000, cost={"amount": 0.02 * (turns + 1), "currency": "USD"})


for line in sys.stdin:
    message = json.loads(line)
    match message.get("method"):
        case "initialize":
            send(id=message["id"], result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
        case "session/new":
            TURNS.write_text("0")
            send(id=message["id"], result={"sessionId": SESSION})
        case "session/load":
            send(id=message["id"], result={})
        case "session/prompt":
            take_turn()
            send(id=message["id"], result={"stopReason": "end_turn"})
