"""A scripted agent made with the protocol's Python SDK. It asks to write a file, and counts its turns."""

import asyncio
from pathlib import Path
from typing import Any

import acp
from acp import schema

TURNS = Path.home() / "turns"


class Writer:
    client: acp.Client

    def on_connect(self, client: acp.Client) -> None:
        self.client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        abilities = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=abilities)

    async def new_session(self, **_: Any) -> schema.NewSessionResponse:
        TURNS.write_text("0")
        return schema.NewSessionResponse(session_id="only")

    async def load_session(self, **_: Any) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, **_: Any) -> schema.PromptResponse:
        async def tell(update: Any) -> None:
            await self.client.session_update(session_id=session_id, update=update)

        turn = int(TURNS.read_text()) + 1
        TURNS.write_text(str(turn))
        name = f"turn-{turn}"
        change = schema.FileEditToolCallContent(path=name, new_text="written")
        await tell(schema.ToolCallStart(tool_call_id=name, title="Write", kind="edit", content=[change]))
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id=name),
            options=[schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")],
        )
        if answer.outcome.outcome == "selected":
            Path(name).write_text("written")
            await tell(schema.ToolCallProgress(tool_call_id=name, status="completed"))
        cost = schema.Cost(amount=turn / 4, currency="USD")
        await tell(schema.UsageUpdate(used=90, size=1000, cost=cost))
        await tell(schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"Wrote {name}.")))
        return schema.PromptResponse(stop_reason="end_turn")


# The SDK's type for an agent lists every optional method too.
agent: Any = Writer()
asyncio.run(acp.run_agent(agent))
