import asyncio
import threading
import time

import jobledger
import pytest
from jobledger import Job, errors, worker


def chain(length, **step):
    steps = {"s0": {"worker": "q", "with": {"n": 0}, **step}}
    for index in range(1, length):
        before = f"s{index - 1}"
        steps[f"s{index}"] = {
            "worker": "q",
            "needs": [before],
            "with": {"n": f"${{{{ steps.{before}.output.n }}}}"},
            **step,
        }
    return {"name": "chain", "steps": steps, "outputs": {"n": f"${{{{ steps.s{length - 1}.output.n }}}}"}}


def run(ledger, definition, **inputs):
    return ledger.wait(ledger.start_run(definition, inputs)["run_id"], timeout=120)


@worker("q")
def add(job: Job):
    return {"n": job.inputs["n"] + 1}


@worker("q", concurrency=3)
async def add_later(job: Job):
    await asyncio.sleep(0)
    return {"n": job.inputs["n"] + 1}


@pytest.mark.parametrize("function", [add, add_later])
def test_a_chain_of_steps(ledger, function):
    with jobledger.Client(ledger.url, ledger.create_token("w", "worker:*")) as own, function.running(own):
        assert run(ledger, chain(20))["outputs"] == {"n": 20}
    assert [event["type"] for event in ledger.events(actor="w")] == ["changed", "started", "finished"] * 20


@pytest.mark.parametrize("function", [add, add_later])
def test_on_the_callers_own_loop(ledger, function):
    async def main():
        async with ledger.to_async() as client:
            serving = asyncio.create_task(function.serve(client))
            started = await asyncio.gather(*(client.start_run(chain(3)) for _ in range(5)))
            ended = [await client.wait(status["run_id"], timeout=120) for status in started]
            serving.cancel()
            return [status["outputs"] for status in ended]

    assert asyncio.run(main()) == [{"n": 3}] * 5


def test_reports_by_list_and_glob_leave_out_what_the_job_was_given(ledger, tmp_path):
    report = "<testsuite><testcase name='t'/></testsuite>"
    (tmp_path / "old.xml").write_text(report)

    @worker("q")
    def check(job: Job):
        (job.folder / "deep").mkdir()
        for path in ("first.junit", "a.xml", "deep/b.xml"):
            (job.folder / path).write_text(report)

    step = {
        "worker": "q",
        "with": {"old": "${{ inputs.old }}"},
        "reports": {"junit": ["first.junit", "**/*.xml"]},
    }
    outputs = {"passed": "${{ steps.s.output.tests.passed }}"}
    definition = {"name": "check", "inputs": {"old": "file"}, "steps": {"s": step}, "outputs": outputs}
    with check.running(ledger):
        assert run(ledger, definition, old=tmp_path / "old.xml")["outputs"] == {"passed": 3}


def test_a_definition_brings_the_workflows_that_it_includes(ledger):
    part = {"steps": {"say": {"uses": "say"}}, "outputs": {"text": "${{ steps.say.output.text }}"}}
    files = {"parts/part.yaml": part, "parts/capabilities/say.yaml": "run: echo hello"}
    main = {"steps": {"a": {"workflow": "parts/part.yaml"}}, "outputs": {"a": "${{ steps.a.output }}"}}
    started = ledger.start_run(main, files=files)
    assert ledger.wait(started["run_id"], timeout=120)["outputs"] == {"a": {"text": "hello"}}


def test_files_assets_and_an_approval(ledger, tmp_path):
    (tmp_path / "mark.txt").write_text("!")
    (tmp_path / "poem.txt").write_text("sea")
    (tmp_path / "shout.yaml").write_text("""
        name: shout
        inputs: {text: file}
        outputs: {loud: "${{ steps.shout.files.loud }}"}
        steps:
          shout:
            worker: q
            approval: required
            assets: [mark.txt]
            with: {text: "${{ inputs.text }}"}
            files: {loud: out/loud.txt}
    """)
    folders = []

    @worker("q")
    def shout(job: Job):
        folders.append(job.folder)
        job.audit["tokens"] = 12
        mark = (job.folder / ".assets/mark.txt").read_text()
        job.output_path("loud").write_text(job.path("text").read_text().upper() + mark)

    with shout.running(ledger):
        waiting = run(
            ledger, ledger.declare_workflow(tmp_path / "shout.yaml", reason="r"), text=tmp_path / "poem.txt"
        )
        [(job_id, revision)] = waiting["approvals"].items()
        assert not folders
        ledger.approve(job_id, revision=revision, reason="r")
        ended = ledger.wait(waiting["run_id"], timeout=120)
    assert (ledger.read(ended["outputs"]["loud"]), ended["tokens"]) == (b"SEA!", 12)
    assert not folders[0].exists()


def test_what_goes_wrong_fails_the_job_and_not_the_worker(ledger):
    results = [ValueError("no tide"), {"n": "text"}, {"n": object()}, jobledger.Outage("no power"), {"n": 1}]

    @worker("q")
    def erratic(job: Job):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    definition = chain(1, output={"n": "integer"})
    with erratic.running(ledger):
        for message in ("ValueError: no tide", "/output/n", "at /output/n is not JSON"):
            ended = run(ledger, definition)
            assert ended["state"] == "failed" and message in ended["steps"]["s0"]["failure"]
        ended = run(ledger, definition)
        assert ended["state"] == "interrupted"
        ledger.resume_run(ended["run_id"])
        assert ledger.wait(ended["run_id"], timeout=120)["outputs"] == {"n": 1}


def test_heartbeats_keep_a_long_job_through_a_restart(server, ledger):
    @worker("q", lease=3)
    def slow(job: Job):
        server.kill()
        server.start()
        time.sleep(4)
        return {"n": 1}

    with slow.running(ledger):
        ended = run(ledger, chain(1))
    assert (ended["state"], len(ended["steps"]["s0"]["jobs"])) == ("succeeded", 1)


def test_a_worker_learns_of_a_cancel_and_goes_on(ledger):
    began = threading.Event()

    @worker("q", lease=3)
    def patient(job: Job):
        if not began.is_set():
            began.set()
            while not job.is_lost:
                time.sleep(0.01)
        return {"n": 1}

    with patient.running(ledger):
        run_id = ledger.start_run(chain(1))["run_id"]
        assert began.wait(120)
        with pytest.raises(TimeoutError):
            ledger.wait(run_id, timeout=0)
        ledger.cancel_run(run_id, reason="not wanted")
        assert run(ledger, chain(1))["state"] == "succeeded"


def test_a_worker_without_the_role_stops_and_says_so(ledger):
    with (
        jobledger.Client(ledger.url, ledger.create_token("r", "reader")) as reader,
        pytest.raises(errors.MissingRole),
    ):
        add.run(reader)
