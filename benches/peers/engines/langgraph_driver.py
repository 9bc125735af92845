"""LangGraph on its SQLite checkpointer, with each checkpoint written before the next step starts."""

# The checkpointer is only in this driver's own environment.
# mypy: disable-error-code="import-not-found"

import operator
import uuid
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from driver import DATABASE, Item, drive, item
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send


class Chain(TypedDict):
    """It holds only the latest result, so a checkpoint does not grow with the run."""

    wanted: int
    count: int
    result: Item


class Fan(TypedDict):
    wanted: int
    count: int
    results: Annotated[list[Item], operator.add]


chain = StateGraph(Chain)
chain.add_node("work", lambda state: {"count": state["count"] + 1, "result": item(state["count"])})
chain.add_edge(START, "work")
chain.add_conditional_edges("work", lambda state: END if state["count"] == state["wanted"] else "work")

fan = StateGraph(Fan)
fan.add_node("work", lambda number: {"results": [item(number)]})
fan.add_node("gather", lambda state: {"count": len(state["results"])})
fan.add_conditional_edges(START, lambda state: [Send("work", number) for number in range(state["wanted"])])
fan.add_edge("work", "gather")


def shape(graph: StateGraph[Any], saver: SqliteSaver) -> Callable[[int], int]:
    compiled = graph.compile(checkpointer=saver)

    def run(steps: int) -> int:
        config = RunnableConfig(recursion_limit=steps + 5, configurable={"thread_id": str(uuid.uuid4())})
        return int(compiled.invoke({"wanted": steps, "count": 0}, config, durability="sync")["count"])

    return run


with SqliteSaver.from_conn_string(DATABASE) as saver:
    drive(chain=shape(chain, saver), fan=shape(fan, saver))
