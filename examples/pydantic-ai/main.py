"""A Pydantic AI agent whose refunds wait for approval. Its model is scripted."""

import jobledger
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

calls = jobledger.Calls(session="chat-1", on_refusal=str)
agent = Agent(TestModel())


@agent.tool_plain
@calls.tool(approval="required")
def refund(order: int, cents: int = 500) -> str:
    """Pays a customer back."""
    return f"refunded {cents} cents of order {order}"


if __name__ == "__main__":
    print(agent.run_sync("My parcel never came.").output)
