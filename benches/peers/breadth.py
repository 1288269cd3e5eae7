"""Everyday work beside DuckDB, on a small and a large table, and results through each interface.

Both engines run the same text on their own tables, in turn. The best of three runs counts.
"""

import argparse
import http.client
import math
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import adbc_driver_flightsql.dbapi as flight
import duckdb
import psycopg
from engine import THREADS, Terrane

from server import PASSWORD, Server

RUNS = 3
WIDE = 1000
REPORTS = """SELECT i AS id, i * 7919 % 5003 AS vehicle,
  TIMESTAMP '2024-01-01' + to_seconds(i) AS seen, (hash(i) % 12000 / 100)::DOUBLE AS speed,
  (hash(i + 1) % 3600000 / 10000 - 180)::DOUBLE AS lon, 'depot ' || i % 37 AS depot,
  'https://fleet.example/trip/' || md5((i * 31 % ({rows} // 4))::TEXT) AS trip
FROM range({rows}) r(i)"""
SUMMARY = "SELECT count(*), max(speed), max(vehicle), count(trip), max(seen) > '2024-01-01' FROM"
LATEST = "SELECT vehicle, seen, speed FROM t WHERE id % 10 = 0"
# The last statement of each gives numbers to compare, unless it writes a file.
WORK = {
    "query a CSV file": f"{SUMMARY} '{{folder}}/in.csv'",
    "load CSV": f"CREATE OR REPLACE TABLE c AS FROM '{{folder}}/in.csv'; {SUMMARY} c",
    "load JSON": f"CREATE OR REPLACE TABLE c AS FROM '{{folder}}/in.json'; {SUMMARY} c",
    "load Parquet": f"CREATE OR REPLACE TABLE c AS FROM '{{folder}}/in.parquet'; {SUMMARY} c",
    "write CSV": "COPY t TO '{folder}/out.csv'",
    "write JSON": "COPY t TO '{folder}/out.json'",
    "write Parquet": "COPY t TO '{folder}/out.parquet'",
    "group by long text": "SELECT max(n) FROM (SELECT trip, count(*) n FROM t GROUP BY 1)",
    "time buckets": "SELECT count(*), max(s) FROM "
    "(SELECT time_bucket(INTERVAL '15 minutes', seen), depot, max(speed) s FROM t GROUP BY 1, 2)",
    "lag over a window": "SELECT max(d) FROM "
    "(SELECT speed - lag(speed) OVER (PARTITION BY vehicle ORDER BY seen) d FROM t)",
    "a moving average": "SELECT max(a) FROM "
    "(SELECT avg(speed) OVER (PARTITION BY vehicle ORDER BY seen ROWS 9 PRECEDING) a FROM t)",
    "ASOF JOIN": f"SELECT count(*), sum(b.speed) FROM t ASOF JOIN ({LATEST}) b "
    "ON t.vehicle = b.vehicle AND t.seen >= b.seen",
    "a correlated latest row": "SELECT sum((SELECT speed FROM t WHERE t.vehicle = v.id "
    "ORDER BY seen DESC LIMIT 1)) FROM (FROM t WHERE id < 5003) v",
    "ten updates, then a scan": "UPDATE c SET speed = speed + 1 WHERE id % 100 = 7;" * 10
    + f"{SUMMARY} c",
}
COLUMNS = ", ".join(f"i * {n} % 1009 AS c{n}" for n in range(WIDE))
CATALOG = {
    "load 1,000 columns": f"CREATE OR REPLACE TABLE w AS SELECT {COLUMNS} FROM range(10000) r(i)",
    "query 3 of them": "SELECT sum(c7 + c500) FROM w WHERE c999 > 5",
    "make 1,000 tables": "".join(
        f"CREATE OR REPLACE TABLE t{n} AS SELECT {n} AS id;" for n in range(WIDE)
    ),
    "query 2 of them": "SELECT count(*) FROM t7 JOIN t900 USING (id)",
}


def timed(work: Callable[[], object]) -> float:
    """Seconds."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(ours: Terrane, theirs: duckdb.DuckDBPyConnection, script: str) -> tuple[float, float]:
    """The best time of each. The answers must agree."""
    statements = [sql for sql in script.split(";") if sql]
    best = [math.inf, math.inf]
    for _ in range(RUNS):
        answers = [ours.run(sql) for sql in statements]
        started = time.perf_counter()
        expected = [theirs.execute(sql).fetchall() for sql in statements][-1]
        times = [sum(answer.seconds for answer in answers), time.perf_counter() - started]
        best = list(map(min, best, times))
    for found, row in zip(answers[-1].rows(), expected, strict=False):
        for value, other in zip(found, row, strict=True):
            is_equal = value == str(other or "").lower() or math.isclose(float(value), other)
            assert is_equal, (script, found, row)
    return best[0], best[1]


def report(name: str, ours: float, theirs: float) -> None:
    """Prints a row of a Markdown table."""
    print(
        f"| {name} | {ours * 1000:,.1f} | {theirs * 1000:,.1f} | {ours / theirs:.2f} |", flush=True
    )


def interfaces(home: Path, theirs: duckdb.DuckDBPyConnection) -> None:
    """One value and a whole table through each server, beside DuckDB's to Arrow in this process."""
    login = {"username": "terrane", "password": PASSWORD}
    with (
        Server(home, f"--threads={THREADS}") as server,
        psycopg.connect(server.postgres, autocommit=True) as postgres,
        flight.connect(server.flight, login, autocommit=True) as arrow,
        arrow.cursor() as cursor,
    ):
        web = http.client.HTTPConnection(urlsplit(server.http).netloc)

        def by_http(sql: str) -> object:
            web.close()
            web.request("POST", "/sql?format=csv", sql, {"Authorization": f"Bearer {PASSWORD}"})
            return web.getresponse().read()

        def by_flight(sql: str) -> object:
            cursor.execute(sql)
            return cursor.fetch_arrow_table()

        def in_process(sql: str) -> object:
            return theirs.execute(sql).to_arrow_table()

        ways: dict[str, Callable[[str], object]] = {
            "PostgreSQL": postgres.execute,
            "Flight SQL": by_flight,
            "HTTP": by_http,
        }
        for result, sql in [("a row", "FROM t WHERE id = 77"), ("every row", "FROM t")]:
            peer = min(timed(partial(in_process, sql)) for _ in range(RUNS))
            for name, ask in ways.items():
                best = min(timed(partial(ask, sql)) for _ in range(RUNS))
                report(f"{result} by {name}", best, peer)


def main() -> int:
    """Fails if an answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 2_000_000])
    parser.add_argument("--only", default="", help="a part of the names of the work to do")
    options = parser.parse_args()
    for rows in options.rows:
        print(f"\n| {rows:,} rows | terrane, ms | DuckDB, ms | ratio |")
        with tempfile.TemporaryDirectory() as folder:
            theirs = duckdb.connect(f"{folder}/peer.db", config={"threads": THREADS})
            theirs.execute(f"CREATE TABLE t AS {REPORTS.format(rows=rows)}")
            for kind in ("csv", "json", "parquet"):
                theirs.execute(f"COPY t TO '{folder}/in.{kind}'")
            with Terrane(f"{folder}/ours") as ours:
                ours.run(f"CREATE TABLE t AS FROM '{folder}/in.parquet'")
                for name, script in (WORK | (CATALOG if rows == options.rows[0] else {})).items():
                    if options.only in name:
                        report(name, *compare(ours, theirs, script.format(folder=folder)))
            if options.only in "interfaces":
                interfaces(Path(folder) / "ours", theirs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
