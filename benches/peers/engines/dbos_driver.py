"""DBOS on SQLite in WAL mode, which is faster than its default and still syncs each commit."""

# The package is only in this driver's own environment.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import asyncio
import sqlite3
import threading

from dbos import DBOS
from driver import DATABASE, Item, drive, item

work = DBOS.step()(item)


@DBOS.step()
async def work_beside_others(number: int) -> Item:
    return item(number)


@DBOS.workflow()
def chain(steps: int) -> int:
    return sum(work(number)["step"] == number for number in range(steps))


@DBOS.workflow()
async def fan(steps: int) -> int:
    return len(await asyncio.gather(*map(work_beside_others, range(steps))))


sqlite3.connect(DATABASE).execute("PRAGMA journal_mode=WAL").connection.close()
settings = {"system_database_url": f"sqlite:///{DATABASE}", "enable_otlp": False, "log_level": "ERROR"}
DBOS(config={"name": "peer", **settings})
DBOS.launch()
# DBOS lends its threads to the loop, so a loop that closed after each run would shut them down.
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
drive(chain=chain, fan=lambda steps: asyncio.run_coroutine_threadsafe(fan(steps), loop).result())
DBOS.destroy()
