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

    async def initialize(self, protocol_version: int, **_: Any) -> acp.InitializeResponse:
        abilities = schema.AgentCapabilities(load_session=True)
        return acp.InitializeResponse(protocol_version=protocol_version, agent_capabilities=abilities)

    async def new_session(self, **_: Any) -> acp.NewSessionResponse:
        TURNS.write_text("0")
        return acp.NewSessionResponse(session_id="only")

    async def load_session(self, **_: Any) -> acp.LoadSessionResponse:
        return acp.LoadSessionResponse()

    async def prompt(self, session_id: str, **_: Any) -> acp.PromptResponse:
        async def tell(update: Any) -> None:
            await self.client.session_update(session_id=session_id, update=update)

        turn = int(TURNS.read_text()) + 1
        TURNS.write_text(str(turn))
        name = f"turn-{turn}"
        change = acp.tool_diff_content(name, "written")
        await tell(acp.start_tool_call(name, f"Write {name}", kind="edit", content=[change]))
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id=name),
            options=[schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")],
        )
        if answer.outcome.outcome == "selected":
            Path(name).write_text("written")
            await tell(acp.update_tool_call(name, status="completed"))
        cost = schema.Cost(amount=turn / 4, currency="USD")
        await tell(schema.UsageUpdate(session_update="usage_update", used=90, size=1000, cost=cost))
        await tell(acp.update_agent_message_text(f"Wrote {name}."))
        usage = schema.Usage(total_tokens=100, input_tokens=90, output_tokens=10)
        return acp.PromptResponse(stop_reason="end_turn", usage=usage)


# The SDK's type for an agent lists every optional method too.
agent: Any = Writer()
asyncio.run(acp.run_agent(agent))
