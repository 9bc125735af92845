"""Runs the newsletter's graph on the record: `python main.py THREAD TOPIC`."""

import sys

import jobledger
from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph
from newsletter import State, publish, review, write


def place(state: State) -> str:
    """Names one execution of a node. The path tells apart those that a fan-out starts in one step."""
    metadata = get_config()["metadata"]
    return ".".join(map(str, [metadata["langgraph_step"], *metadata["langgraph_path"]]))


thread, topic = sys.argv[1:]
calls = jobledger.Calls(jobledger.local(".", actor="newsletter"), session=thread, wait=0)

builder = StateGraph(State)
builder.add_node(calls.tool(write, key=place, approval="not_required"))
builder.add_node(calls.tool(publish, key=place, approval="required"))
builder.add_edge(START, "write")
builder.add_conditional_edges("write", review)
builder.add_edge("publish", END)

try:
    print(builder.compile().invoke({"topic": topic}))
except jobledger.CallWaiting as waiting:
    print(waiting.job_id)
    sys.exit(5)
