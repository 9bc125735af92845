"""PostgreSQL and SQLite as event stores. A unique key on stream and version is their only check."""

import json
import os
import pwd
import re
import secrets
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from tools import Figure, output, started

HOST = "127.0.0.1"
PAYLOAD = json.dumps({"step": 1, "pad": secrets.token_urlsafe(210)})  # 300 bytes
ROWS_PER_COMMIT = 64
TABLE = """CREATE TABLE events (
    position {serial} PRIMARY KEY, stream text NOT NULL, version bigint NOT NULL, payload {json} NOT NULL,
    UNIQUE (stream, version))"""
INSERT = "INSERT INTO events (stream, version, payload) VALUES"


def postgresql(seconds: int) -> Iterator[Figure]:
    """Loads a new cluster, with its default `fsync` and `synchronous_commit`, over TCP."""
    with socket.create_server((HOST, 0)) as probe:
        port = str(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as name:
        folder, owner = Path(name), unprivileged_owner(name)
        output(["initdb", "--no-sync", "--auth=trust", "-Ubench", "--no-locale", "-EUTF8", "data"], **owner)
        os.sync()
        serve = ["postgres", "-D", "data", "-h", HOST, "-p", port, "-k", "", "--log_min_messages=panic"]
        address = [f"host={HOST} port={port} user=bench dbname=postgres"]
        with started(serve, 120, **owner) as server:
            while server.poll() is None and subprocess.call(["pg_isready", "-q", "-d", *address]) != 0:
                time.sleep(0.05)
            for what, clients in (("1 client", 1), ("64 clients", 64)):
                yield from pgbench(folder, address, what, clients, seconds)
            server.send_signal(signal.SIGINT)


def unprivileged_owner(folder: str) -> dict[str, Any]:
    """How to start PostgreSQL in `folder`. It does not run as root."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def pgbench(folder: Path, address: list[str], what: str, clients: int, seconds: int) -> Iterator[Figure]:
    def sql(statement: str) -> str:
        return output(["psql", "-XAtq", "-c", statement, *address])

    sql(TABLE.format(serial="bigserial", json="jsonb"))
    script = f"\\set version :version + 1\n{INSERT} (:client_id, :version, :payload);\n"
    (folder / "insert.sql").write_text(script)
    load = f"pgbench -n -M prepared -f insert.sql -c {clients} -T {seconds} --log --log-prefix=log{clients}"
    summary = output([*load.split(), "-Dversion=0", f"-Dpayload={PAYLOAD}", *address], cwd=folder)
    lines = [line for log in folder.glob(f"log{clients}.*") for line in log.read_text().splitlines()]
    latencies_us = sorted(int(line.split()[2]) for line in lines)
    assert int(sql("SELECT count(*) FROM events")) == len(latencies_us), "each reply stands for a row"
    stored_bytes = int(sql("SELECT pg_total_relation_size('events')"))
    sql("DROP TABLE events")
    yield Figure(f"PostgreSQL/{what}", float(re.findall(r"tps = ([\d.]+)", summary)[0]), "/s")
    yield Figure(f"PostgreSQL/{what}, p99", latencies_us[len(lines) * 99 // 100] / 1000, "ms")
    yield Figure(f"PostgreSQL/{what}, on disk per event", stored_bytes / len(lines), "bytes")


def sqlite(seconds: float) -> Figure:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/events.db")) as database:
        table = TABLE.format(serial="integer", json="text")
        database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {table}")
        # One statement makes all the rows of a commit, so that Python's own speed does not count.
        insert = INSERT + ",".join(
            f"('job-{stream}', :version, :payload)" for stream in range(ROWS_PER_COMMIT)
        )
        start, version = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            version += 1
            with database:
                database.execute(insert, {"version": version, "payload": PAYLOAD})
        (rows,) = database.execute("SELECT count(*) FROM events").fetchone()
        return Figure("SQLite/64 rows a commit", rows / elapsed, "/s")
