from datetime import date, timedelta

import pytest
from jobledger import errors

SCRIPT = """echo "tide$((1 + 1))" > post.md; echo '{"cost": 0.25}' >> "$JOBLEDGER_AUDIT" """
WORKFLOW = {"name": "daily", "steps": {"write": {"run": SCRIPT, "files": {"post": "post.md"}}}}


def test_a_month_later(ledger, tmp_path):
    for run_id in ("r1", "r2"):
        ledger.start_run(WORKFLOW, run_id=run_id)
        assert ledger.wait(run_id)["state"] == "succeeded"

    [group] = ledger.usage(["workflow", "capability"], since=date.today() - timedelta(days=2))["groups"]
    assert (group["workflow"], group["capability"], group["cost"]) == ("daily", "daily.write", 0.5)
    assert [run["cost"] for run in ledger.runs(workflow="daily", id="2")] == [0.25]
    assert [job["job_id"] for job in ledger.jobs(capability="daily.write", id="r1")] == ["r1.write.1"]
    assert [(hit["run_id"], hit["line"]) for hit in ledger.search("tide2")] == [("r2", 1), ("r1", 1)]

    (tmp_path / "found.md").write_text("tide2\n")
    nodes = ledger.trace(tmp_path / "found.md")["nodes"]
    assert [node["name"] for node in nodes] == ["post.md", "r2.write.1", "r1.write.1", "daily.write"]
    with pytest.raises(errors.UnknownJob):
        ledger.trace("nothing")

    assert ledger.prune("1ms", reason="old")["runs"] == ["r2", "r1"]
    assert list(ledger.runs()) == list(ledger.search("tide2")) == []
    assert len(list(ledger.runs(pruned=True))) == 2
    assert ledger.usage()["total"]["cost"] == 0.5
