"""The nodes of an ordinary LangGraph program, which know nothing of the ledger. The "model" is scripted."""

from pathlib import Path
from typing import TypedDict


class State(TypedDict, total=False):
    topic: str
    draft: str
    rounds: int
    published: str


def write(state: State) -> State:
    rounds = state.get("rounds", 0) + 1
    sources = " Sources: the harbour's tables." if rounds > 1 else ""
    return {"draft": f"All about {state['topic']}.{sources}", "rounds": rounds}


def review(state: State) -> str:
    return "publish" if "Sources:" in state["draft"] else "write"


def publish(state: State) -> State:
    with Path("outbox.txt").open("a", encoding="utf-8") as outbox:
        print(state["draft"], file=outbox)
    return {"published": "outbox.txt"}
