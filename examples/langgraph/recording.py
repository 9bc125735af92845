"""Makes each execution of a LangGraph node a job in a ledger. The graph's state must be JSON."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import jobledger
from jobledger.types import Status
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import StateGraph


class NeedsApproval(Exception):
    """The graph has reached a gated node. Run it again once that job is approved."""

    def __init__(self, status: Status) -> None:
        self.status = status


def record(builder: StateGraph[Any], ledger: jobledger.Client, *, gated: Collection[str] = ()) -> None:
    """Wraps every node of a graph that has yet to be compiled. Those in `gated` need an approval."""
    if unknown := set(gated) - set(builder.nodes):
        raise ValueError(f"the graph has no node {', '.join(unknown)}")
    for name, node in builder.nodes.items():
        capability = {"name": f"node.{name}", "approval": "required" if name in gated else "not_required"}
        ledger.request("POST", "/v1/capabilities", capability=capability, reason="a node of the graph")
        builder.nodes[name] = replace(node, runnable=_recorded(ledger, name, node.runnable))


def _recorded(ledger: jobledger.Client, name: str, node: Any) -> Runnable[Any, Any]:
    def run(state: Any, config: RunnableConfig) -> Any:
        # The path tells apart the executions of one node that a fan-out starts in one step.
        step, path = config["metadata"]["langgraph_step"], config["metadata"]["langgraph_path"]
        place = [
            config["configurable"]["thread_id"],
            name,
            step,
            *(part for part in path if type(part) is int),
        ]
        status = _current_job(ledger, ".".join(map(str, place)), name, state)
        if status["phase"] == "succeeded":
            return status["outcome"].get("output")
        if status["approval"]["state"] not in ("valid", "not_required"):
            raise NeedsApproval(status)

        job_id = status["job_id"]
        if status["phase"] == "draft":
            ledger.queue(job_id, reason="the graph has reached this node")
        ledger.start(job_id, revision=status["contract_revision"], reason="the node runs")
        try:
            # The node gets what was approved, which a person may have amended.
            output = node.invoke(ledger.contract(job_id, snapshot="start")["inputs"], config)
        except Exception as error:
            ledger.finish(job_id, failure={"message": repr(error)}, reason="the node raised")
            raise
        ledger.finish(job_id, output, reason="the node returned")
        return output

    return RunnableLambda(run, name=name)


def _current_job(ledger: jobledger.Client, place: str, name: str, state: Any) -> Status:
    """One job is one start, so a job that failed, was cancelled or was cut off is followed by a new one."""
    for attempt in itertools.count(1):
        job_id = f"{place}-{attempt}"
        # Under its key, a repeat does nothing. With another state it is refused.
        ledger.create(
            job_id, capability=f"node.{name}", inputs=state, reason="a step of the graph", key="create"
        )
        status = ledger.status(job_id)
        if status["phase"] == "started":
            ledger.cancel(job_id, reason="the program ended before the node did")
        elif status["phase"] not in ("failed", "cancelled"):
            break
    return status
