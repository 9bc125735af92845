import pytest
from jobledger import errors

WORKFLOW = {
    "name": "post",
    "outputs": {"post": "${{ steps.write.files.post }}"},
    "steps": {"write": {"prompt": "Write a post.", "output": {"title": "string"}, "files": {"post": "a.md"}}},
}


def test_a_stub_stands_in_for_a_model(ledger, tmp_path):
    (tmp_path / "mine.md").write_text("tide")
    result = {"output": {"title": "Tides"}, "files": {"post": tmp_path / "mine.md"}}
    with pytest.raises(errors.SchemaViolation, match="result 2"):
        ledger.start_run(WORKFLOW, stubs={"write": [result, {**result, "output": {}}]})

    ledger.start_run(WORKFLOW, run_id="r", stubs={"write": result})
    run = ledger.wait("r")
    assert run["stubs"] == ["write"]
    assert ledger.read(run["outputs"]["post"]) == b"tide"
