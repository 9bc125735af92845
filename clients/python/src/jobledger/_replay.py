"""A session's recorded calls, served in place of the tools. The server does the matching."""

import threading

from ._api import AsyncClient
from ._error import Error, read_error
from ._io import drive
from .types import Call


class Replay:
    def __init__(self, client: AsyncClient, session: str, any_order: bool) -> None:
        self._client, self._session, self._any_order = client, session, any_order
        self._lock = threading.Lock()
        self._cursor: str | None = None
        self._served: set[str] = set()
        # The repeat of a key was not recorded as a call of its own.
        self._keyed: dict[tuple[str | None, str, str], Call] = {}
        # Kept, since many frameworks hand a tool's exception to the model and go on.
        self.first_error: Error | None = None

    def next(self, tool: str, inputs_json: str, key: str | None) -> Call:
        """The recorded call that matches. It blocks, since each request needs the last one's cursor."""
        with self._lock:
            if self.first_error:
                raise self.first_error
            if repeated := self._keyed.get((key, tool, inputs_json)):
                return repeated
            fields = {"session": self._session, "tool": tool, "inputs_json": inputs_json}
            try:
                reply = drive(
                    self._client.request(
                        "POST", "/v1/replays", cursor=self._cursor, any_order=self._any_order, **fields
                    )
                )
            except Error as error:
                self.first_error = error
                raise
            call: Call = reply["call"]
            self._cursor = reply["cursor"]
            self._served.add(call["job_id"])
            if key:
                self._keyed[key, tool, inputs_json] = call
            return call

    async def check_complete(self) -> None:
        """Raises unless every recorded call was made."""
        if self.first_error:
            raise self.first_error
        number = 0
        async for call in self._client.calls(session=self._session):
            number += 1
            if call["job_id"] not in self._served and not call.get("nested"):
                message = (
                    f"call {number} of {self._session}, to {call['tool']} ({call['job_id']}), was not made"
                )
                raise read_error({"code": "replay-differs", "message": message, "job_id": call["job_id"]})
        if not number:
            message = f"the session {self._session} has no calls that this token may read"
            raise read_error({"code": "replay-differs", "message": message})
