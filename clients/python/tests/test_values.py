"""Python's values, on their way to the ledger."""

import enum
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy
import pydantic
import pytest
from jobledger import errors, worker


class Tide(enum.Enum):
    HIGH = "high"


class Port(pydantic.BaseModel):
    opened: date = pydantic.Field(alias="since")
    key: pydantic.SecretStr


@dataclass
class Reading:
    value: object


CONVERSIONS = [
    (Reading(Reading((1, 2))), {"value": {"value": [1, 2]}}),
    (Port(since=date(2027, 1, 4), key="hush"), {"since": "2027-01-04", "key": "**********"}),
    (datetime(2027, 1, 4, 5, tzinfo=timezone.utc), "2027-01-04T05:00:00+00:00"),
    (timedelta(minutes=1), 60),
    (Decimal("0.10"), "0.10"),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ({Tide.HIGH: {"b", "a"}, numpy.int64(2): None}, {"high": ["a", "b"], "2": None}),
    ([numpy.float32(0.5), numpy.bool_(True), numpy.str_("a")], [0.5, True, "a"]),
    (numpy.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    (numpy.datetime64("2027-01-04", "ns"), "2027-01-04T00:00:00.000000000"),
]


def test_values_are_converted_in_inputs_changes_outputs_and_audits(ledger):
    given, expected = map(list, zip(*CONVERSIONS, strict=True))
    ledger.create("j", capability="c", inputs={"a": given}, reason="r")
    ledger.append("j", layer="materializer", expected_revision=1, set={"/inputs/b": given}, reason="r")
    assert ledger.contract("j")["inputs"] == {"a": expected, "b": expected}

    with worker("q")(lambda job: job.audit.update(seen=given) or given).running(ledger):
        ledger.start_run({"name": "w", "steps": {"s": {"worker": "q"}}}, run_id="r")
        ledger.wait("r", timeout=120)
    assert ledger.status("r.s.1")["outcome"] == {"output": expected}
    assert ledger.contract("r.s.1")["audit"]["seen"] == expected


def test_a_path_in_a_dataclass_is_stored(ledger, tmp_path):
    (tmp_path / "a.txt").write_text("sea")
    ledger.create("j", capability="c", inputs=Reading(tmp_path / "a.txt"), reason="r")
    assert ledger.read(ledger.contract("j")["inputs"]["value"]) == b"sea"


@pytest.mark.parametrize("value", [object(), b"a", numpy.float32("nan"), float("inf"), 1j, Reading])
def test_a_refusal_says_where_the_value_is(ledger, value):
    inputs = {"a/b": [0, Reading(value)]}
    for fields in ({"capability": "c", "inputs": inputs}, {"contract": {"inputs": inputs}}):
        with pytest.raises(errors.BadInput, match="/inputs/a~1b/1/value is not JSON"):
            ledger.create("j", reason="r", **fields)


def test_a_value_that_holds_itself_and_keys_that_collide_are_refused(ledger):
    ring = {}
    ring["next"] = Reading(ring)
    with pytest.raises(errors.BadInput, match="holds itself"):
        ledger.create("j", capability="c", inputs=ring, reason="r")
    with pytest.raises(errors.BadInput, match="two keys at /inputs"):
        ledger.create("j", capability="c", inputs={1: "a", "1": "b"}, reason="r")
