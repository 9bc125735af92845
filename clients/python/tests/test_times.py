"""Times as filters."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

import pytest
from jobledger import Client


@pytest.fixture(params=["EAST-14", "WEST+12"])
def zone(request: pytest.FixtureRequest) -> Iterator[None]:
    """At any moment, one of these zones has another date than UTC."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("zone")
def test_a_time_stands_for_its_last_unit_in_the_local_zone(ledger: Client) -> None:
    created = ledger.create("j", capability="label", reason="new")
    at = datetime.fromisoformat(created["created_at"].replace("Z", "+00:00")).astimezone()
    for when in (at, at.date(), f"{at:%Y-%m-%d}", f"{at:%Y-%m-%d %H:%M}", f"{at:%Y-%m-%dT%H:%M:%S}"):
        assert [event["reason"] for event in ledger.events("j", since=when, until=when)] == ["new"]
        assert ledger.contract("j", as_of=when)["contract_revision"] == 1
    assert not list(ledger.events("j", until=at.date() - timedelta(days=1)))
