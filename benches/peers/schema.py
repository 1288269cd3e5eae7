"""The three schema changes of Di Martino et al. beside DuckDB, on disk.

Each time is of the statement and a first read of what it changed, so a lazy conversion is
paid for. Each run starts from a copy of the loaded database, in a process that has not read it yet.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from engine import THREADS, Terrane


@dataclass
class Example:
    """A change, DuckDB's ways of making it, a first read, and a query whose rows are compared."""

    name: str
    ours: str
    theirs: list[str]
    read: str
    rows: str


LENGTHS = "SELECT route_id, count(*) AS route_length FROM route_rel GROUP BY route_id"
RETYPE = "ALTER TABLE bus_station ALTER COLUMN phone_number TYPE VARCHAR"
EXAMPLES = [
    Example(
        "1: a number becomes text",
        RETYPE,
        [RETYPE],
        "SELECT count(*), max(phone_number), sum(length(phone_number)) FROM bus_station",
        "SELECT station_id, phone_number FROM bus_station",
    ),
    Example(
        "2: a derived column",
        f"MIGRATE TABLE route MERGE ({LENGTHS}) MATCH route_id DEFAULT route_length = 0",
        [
            "CREATE OR REPLACE TABLE route AS SELECT route.*, coalesce(route_length, 0) "
            f"AS route_length FROM route LEFT JOIN ({LENGTHS}) USING (route_id)",
            "BEGIN; ALTER TABLE route ADD route_length BIGINT DEFAULT 0; "
            f"UPDATE route SET route_length = l.route_length FROM ({LENGTHS}) l "
            "WHERE l.route_id = route.route_id; COMMIT",
        ],
        "SELECT count(*), max(route_length), sum(route_length) FROM route",
        "SELECT route_id, name, route_length FROM route",
    ),
    Example(
        "3: a new table, in tiles",
        "MIGRATE TABLE new_bus FROM (SELECT route_id, company FROM bus) "
        "MERGE (SELECT route_id, location FROM route) MATCH route_id DIVIDE BY location",
        [
            "CREATE TABLE new_bus AS SELECT route_id, company, location "
            "FROM bus LEFT JOIN route USING (route_id)"
        ],
        "SELECT sum(route_id), max(company), max(ST_AsBinary(location)) IS NULL FROM new_bus",
        "SELECT route_id, company, ST_AsBinary(location) AS location FROM new_bus",
    ),
]


def generate(folder: Path, rows: int) -> list[str]:
    """Writes the tables as Parquet, and returns the statements that load them."""
    routes, maker = rows // 5, duckdb.connect()

    def drawn(seed: int, below: int) -> str:
        return f"(hash(i, {seed}) % {below})::BIGINT"

    others = [
        [drawn(n, 1000), f"{drawn(n, 10**7)} / 100", f"'kind ' || {drawn(n, 50)}"][n % 3]
        + f" AS c{n}"
        for n in range(18)
    ]
    queries = {
        "bus_station": f"SELECT i AS station_id, 2000000000 + {drawn(0, 8 * 10**9)} "
        f"AS phone_number, {', '.join(others)} FROM range({rows}) g(i)",
        "route_rel": f"SELECT {drawn(1, routes)} AS route_id, i AS element FROM range({rows}) g(i)",
        "bus": f"SELECT i AS bus_id, {drawn(2, routes)} AS route_id, 'company ' || "
        f"{drawn(3, 200)} AS company, {drawn(4, 90)} AS seats FROM range({rows}) g(i)",
    }
    for name, query in queries.items():
        maker.execute(f"COPY ({query}) TO '{folder / name}.parquet'")
    ends = [f"{drawn(n, 10**6)} / 1000 AS {axis}" for n, axis in enumerate("xy", start=5)]
    starts = maker.execute(f"SELECT {', '.join(ends)} FROM range({routes}) g(i)").fetchall()
    lines = shapely.linestrings([[(x, y), (x + 0.5, y + 0.1), (x + 1, y + 0.7)] for x, y in starts])
    names = [f"route {number}" for number in range(routes)]
    route = {"route_id": range(routes), "name": names, "wkb": shapely.to_wkb(lines)}
    pq.write_table(pa.table(route), folder / "route.parquet")
    return [
        *(f"CREATE TABLE {name} AS FROM '{folder / name}.parquet'" for name in queries),
        "CREATE TABLE route AS SELECT route_id, name, ST_GeomFromWKB(wkb) AS location "
        f"FROM '{folder}/route.parquet'",
    ]


def time_ours(folder: Path, example: Example) -> float:
    """Also leaves the changed rows in `ours.parquet`."""
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "terrane", folder / "copy")
    settle()
    with Terrane(folder / "copy") as engine:
        engine.run("SELECT 1")
        started = time.perf_counter()
        engine.run(example.ours)
        engine.run(example.read)
        seconds = time.perf_counter() - started
        engine.run(f"COPY ({example.rows}) TO '{folder}/ours.parquet'")
    return seconds


def time_theirs(folder: Path, example: Example, change: str) -> float:
    """Also checks that the rows are those in `ours.parquet`."""
    shutil.copy(folder / "peer.duckdb", folder / "copy.duckdb")
    settle()
    with duckdb.connect(folder / "copy.duckdb", config={"threads": THREADS}) as peer:
        started = time.perf_counter()
        peer.execute(change)
        peer.execute(example.read).fetchall()
        seconds = time.perf_counter() - started
        ours = f"FROM '{folder}/ours.parquet'"
        for one, other in [(example.rows, ours), (ours, example.rows)]:
            assert peer.execute(f"({one}) EXCEPT ALL ({other}) LIMIT 1").fetchall() == []
    return seconds


def settle() -> None:
    """Gets the copy onto the disk, so that no engine's sync pays for it."""
    os.sync()


def main() -> None:
    """Prints the median of each example."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Terrane(folder / "terrane") as ours, duckdb.connect(folder / "peer.duckdb") as peer:
            for sql in generate(folder, arguments.rows):
                ours.run(sql)
                peer.execute(sql)
        print(
            f"| change | terrane | DuckDB {duckdb.__version__}, each way | ratio to its fastest |"
        )
        for example in EXAMPLES:
            runs = [
                [
                    time_ours(folder, example),
                    *(time_theirs(folder, example, change) for change in example.theirs),
                ]
                for _ in range(arguments.runs)
            ]
            own, *theirs = (statistics.median(times) for times in zip(*runs, strict=True))
            ways = ", ".join(f"{seconds:.2f} s" for seconds in theirs)
            print(
                f"| {example.name} | {own:.2f} s | {ways} | {own / min(theirs):.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
