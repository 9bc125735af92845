"""Times as filters. One that names no zone is in this machine's, as it is on the command line."""

import re
from datetime import date, datetime, time

When = datetime | date | str
"""A moment, or a date or text that stands for the whole of its last unit."""

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_WITHOUT_ZONE = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d)(:\d\d(\.\d+)?)?")


def first(when: When | None) -> datetime | str | None:
    """What to send for a lower bound."""
    return _with_zone(when, time.min)


def last(when: When | None) -> datetime | str | None:
    """What to send for an upper bound."""
    return _with_zone(when, time.max)


def _with_zone(when: When | None, time_of_day: time) -> datetime | str | None:
    if when is None or isinstance(when, datetime):
        return when
    if isinstance(when, date):
        return datetime.combine(when, time_of_day)
    try:
        if _DATE.fullmatch(when):
            return datetime.combine(date.fromisoformat(when), time_of_day)
        if found := _TIME_WITHOUT_ZONE.fullmatch(when):
            return when + datetime.fromisoformat(found[1]).astimezone().strftime("%z")
    except ValueError:
        pass  # There is no such date or time, which the server will say.
    return when
