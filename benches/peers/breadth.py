"""Everyday work beside DuckDB, on tables of several sizes, and results through each interface.

Both engines run the same text on their own tables, in turn. The best of three runs counts.
"""

import argparse
import http.client
import math
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import adbc_driver_flightsql.dbapi as flight
import duckdb
import psycopg
from engine import BENCH, BINARY, THREADS, Terrane

from server import PASSWORD, Server

# terrane's seconds, and DuckDB's.
Times = tuple[float, float]
# The program itself, without the Python script that starts it.
SHELL = Path(sysconfig.get_path("purelib")) / "duckdb_cli/duckdb"
PEAK = "the peak memory of all that, MB"
RESULTS = {"a row": "FROM t WHERE id = 77", "every row": "FROM t"}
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


def best_time(work: Callable[[], object]) -> float:
    """Seconds."""
    return min(timeit.repeat(work, number=1, repeat=RUNS))


def compare(ours: Terrane, theirs: duckdb.DuckDBPyConnection, script: str) -> Times:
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


def standing_queries(ours: Terrane, theirs: duckdb.DuckDBPyConnection) -> Times:
    """1,000 new rows, and 100 fresh answers. terrane keeps them, and DuckDB runs the queries."""
    queries = [
        f"SELECT depot, count(*) AS n, max(speed) AS top FROM s WHERE speed > {n} GROUP BY depot"
        for n in range(100)
    ]
    for run in (ours.run, theirs.execute):
        run("CREATE TABLE s AS SELECT id, depot, speed FROM t")
    for number, query in enumerate(queries):
        ours.run(f"CREATE CONTINUOUS QUERY q{number} AS {query}")
    write = "INSERT INTO s SELECT id, depot, speed FROM t WHERE id < 1000"

    def afresh() -> list[list[tuple[object, ...]]]:
        theirs.execute(write)
        return [theirs.execute(query).fetchall() for query in queries]

    times = min(ours.run(write).seconds for _ in range(RUNS)), best_time(afresh)
    expected = theirs.execute(f"SELECT sum(n) FROM ({queries[50]})").fetchall()[0][0]
    assert int(ours.run("SELECT sum(n) FROM q50").text) == expected
    ours.run("DROP TABLE s CASCADE")
    return times


def through_servers(home: Path, theirs: duckdb.DuckDBPyConnection) -> Iterator[tuple[str, Times]]:
    """To a Python client, and to a Rust program. DuckDB gives Arrow in this process."""
    login = {"username": "terrane", "password": PASSWORD}
    peer = {
        result: best_time(partial(lambda sql: theirs.execute(sql).to_arrow_table(), sql))
        for result, sql in RESULTS.items()
    }
    for result, sql in RESULTS.items():
        runs = subprocess.check_output([BENCH, "library", home, sql], text=True).split()
        yield f"{result} in Rust", (min(map(float, runs)), peer[result])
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

        ways: dict[str, Callable[[str], object]] = {
            "PostgreSQL": postgres.execute,
            "Flight SQL": by_flight,
            "HTTP, as CSV": by_http,
        }
        for result, sql in RESULTS.items():
            for name, ask in ways.items():
                yield f"{result} by {name}", (best_time(partial(ask, sql)), peer[result])


def through_shells(folder: Path) -> Iterator[tuple[str, Times]]:
    """Each engine's own command line, from the start of its process to the end."""

    def seconds(*command: str | Path) -> float:
        return best_time(partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True))

    yield "start and stop", (seconds(BINARY, "-c", "SELECT 1"), seconds(SHELL, "-c", "SELECT 1"))
    for result, sql in RESULTS.items():
        ours = seconds(BINARY, folder / "ours", "--format=csv", "-c", sql)
        theirs = seconds(SHELL, folder / "peer.db", "-csv", "-c", sql)
        yield f"open, and print {result}", (ours, theirs)


def measure(
    folder: Path, rows: int, work: dict[str, str], only: str
) -> Iterator[tuple[str, Times]]:
    """All the work on one size of table."""
    with duckdb.connect(folder / "peer.db", config={"threads": THREADS}) as theirs:
        theirs.execute("SET enable_progress_bar = false")
        theirs.execute(f"CREATE TABLE t AS {REPORTS.format(rows=rows)}")
        for kind in ("csv", "json", "parquet"):
            theirs.execute(f"COPY t TO '{folder}/in.{kind}'")
        with Terrane(folder / "ours") as ours:
            ours.run(f"CREATE TABLE t AS FROM '{folder}/in.parquet'")
            for name, script in work.items():
                if re.search(only, name):
                    yield name, compare(ours, theirs, script.format(folder=folder))
            if re.search(only, name := "keep 100 queries' answers"):
                yield name, standing_queries(ours, theirs)
            yield PEAK, (ours.peak_bytes() / 1e9, math.nan)
        if re.search(only, "interfaces"):
            yield from through_servers(folder / "ours", theirs)
    if re.search(only, "interfaces"):
        yield from through_shells(folder)


def main() -> None:
    """Fails if an answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000, 2_000_000])
    parser.add_argument("--only", default="", help="a regular expression that picks the work")
    options = parser.parse_args()
    cells: dict[str, dict[int, str]] = {}
    for rows in options.rows:
        work = WORK | (CATALOG if rows == options.rows[0] else {})
        with tempfile.TemporaryDirectory() as folder:
            for name, (ours, theirs) in measure(Path(folder), rows, work, options.only):
                ratio = "" if name == PEAK else f" ({ours / theirs:.2f})"
                cells.setdefault(name, {})[rows] = f"{ours * 1000:,.1f}{ratio}"
                print(f"{rows:,} rows, {name}: {cells[name][rows]}", file=sys.stderr)
    print("| ms, and the ratio to DuckDB |", *(f"{rows:,} rows |" for rows in options.rows))
    for name, sizes in cells.items():
        print(f"| {name} |", *(f"{sizes.get(rows, '')} |" for rows in options.rows))


if __name__ == "__main__":
    main()
