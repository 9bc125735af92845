"""An agent of the OpenAI Agents SDK whose refunds wait for approval. Its model is scripted."""

import jobledger
from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, function_call

calls = jobledger.Calls(session="chat-1", on_refusal=str)


@function_tool
@calls.tool(approval="required")
async def refund(order: int, cents: int) -> str:
    """Pays a customer back."""
    return f"refunded {cents} cents of order {order}"


set_tracing_disabled(True)
model = ScriptedModel([[function_call("refund", {"order": 9007199254740993, "cents": 500}, call_id="1")]])
agent = Agent(name="support", model=model, tools=[refund], tool_use_behavior="stop_on_first_tool")

if __name__ == "__main__":
    print(Runner.run_sync(agent, "My parcel never came.").final_output)
