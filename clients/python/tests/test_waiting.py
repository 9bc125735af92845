import pytest
from jobledger import errors


def test_wait_stops_at_a_question_and_goes_through_timers_and_signals(ledger, tmp_path):
    steps = {
        "nap": {"wait": "100ms"},
        "ask": {"needs": "nap", "ask": "How many?", "output": {"n": "integer"}, "files": {"note": "note.md"}},
        "pay": {"needs": "ask", "wait": {"signal": "paid"}},
    }
    ledger.start_run({"name": "w", "steps": steps}, run_id="r")
    assert ledger.wait("r")["questions"] == {"r.ask.1": {"question": "How many?"}}

    (tmp_path / "mine.md").write_text("three")
    with pytest.raises(errors.SchemaViolation):
        ledger.answer("r.ask.1", {"n": 3})
    with pytest.raises(errors.UnknownSignal):
        ledger.signal("r", "payed")
    ledger.signal("r", "paid", {"amount": 5})
    ledger.answer("r.ask.1", {"n": 3}, files={"note": tmp_path / "mine.md"})

    steps = ledger.wait("r")["steps"]
    assert (steps["ask"]["output"], steps["pay"]["output"]) == ({"n": 3}, {"amount": 5})
    assert ledger.read(steps["ask"]["files"]["note"]) == b"three"
