"""examples/langgraph, as its README says."""

import json
import os
import subprocess
import sys


def test_a_gated_node_runs_once_with_what_was_approved(tmp_path):
    def shell(*command, status=0):
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "LANGSMITH_TRACING": "false"}
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ran.returncode == status, ran.stderr
        return ran.stdout

    main, job = (sys.executable, "main.py", "week-1", "tides"), "week-1.publish.3-1"
    shell("jobledger", "init", "--example=langgraph")
    assert f"jobledger approve {job} --revision 1" in shell(*main, status=5)
    shell("jobledger", "approve", job, "--revision=1", "--reason=fine")
    shell(
        "jobledger",
        "append",
        job,
        "--layer=materializer",
        "--expect=1",
        "--set=/inputs/draft=Neap.",
        "--reason=r",
    )
    assert "is stale" in shell(*main, status=5)
    assert not (tmp_path / "outbox.txt").exists()

    shell("jobledger", "approve", job, "--revision=2", "--reason=fine")
    assert shell(*main) == shell(*main)
    assert (tmp_path / "outbox.txt").read_text() == "Neap.\n"
    jobs = {job["job_id"]: job["phase"] for job in json.loads(shell("jobledger", "jobs", "--json"))}
    assert jobs == dict.fromkeys(["week-1.write.1-1", "week-1.write.2-1", job], "succeeded")
