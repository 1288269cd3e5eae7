"""Durable upserts beside DuckDB, on a million keyed rows on disk, with one commit a statement.

Both engines get the same statements, and take turns. Each time is taken here, around the statements
and a read of every column afterwards, so terrane's includes its pipe.
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from engine import THREADS, Terrane

KEYS = 1_000_000
CREATE = "CREATE TABLE t (id BIGINT PRIMARY KEY, seen BIGINT, x DOUBLE, y DOUBLE, speed DOUBLE)"
FILL = f"INSERT INTO t SELECT i, 0, i * 1e-4, i * 2e-4, 0 FROM range({KEYS}) g(i)"
READ = "SELECT count(*), sum(id), sum(seen), sum(x), sum(y), sum(speed) FROM t"
# The rows in a statement, and the statements in a round.
CASES = [(1, 3000), (1000, 300), (100_000, 30)]


def statements(size: int, count: int, folder: Path, rng: random.Random) -> list[str]:
    """Upserts of random keys: small ones as VALUES, and large ones from Parquet files."""
    made = []
    for number in range(count):
        rows = [
            (key, number, *(round(rng.uniform(-90, 90), 5) for _ in range(3)))
            for key in rng.sample(range(KEYS), size)
        ]
        if size <= 1000:
            source = "VALUES " + ", ".join(map(str, rows))
        else:
            file = folder / f"{number}.parquet"
            pq.write_table(pa.table(list(zip(*rows, strict=True)), names=list("abcde")), file)
            source = f"SELECT * FROM '{file}'"
        made.append(f"INSERT OR REPLACE INTO t {source}")
    return made


def timed(run: Callable[[str], list[float]], script: list[str]) -> tuple[float, list[float]]:
    """The seconds for the script and a full read, and what that read found."""
    started = time.perf_counter()
    for sql in script:
        run(sql)
    totals = run(READ)
    return time.perf_counter() - started, totals


def compare(size: int, count: int, rounds: int, folder: Path) -> None:
    """Prints the median round of each engine, after checking that their tables agree."""
    rng = random.Random(size)
    peer = duckdb.connect(folder / "peer.duckdb", config={"threads": THREADS})
    with Terrane(folder / "terrane") as ours:
        engines: list[Callable[[str], list[float]]] = [
            lambda sql: [float(value) for row in ours.run(sql).rows() for value in row],
            lambda sql: [float(value) for row in peer.execute(sql).fetchall() for value in row],
        ]
        for run in engines:
            timed(run, [CREATE, FILL])
        times = []
        for _ in range(rounds):
            script = statements(size, count, folder, rng)
            our_time, found = timed(engines[0], script)
            # So that terrane's background work does not run in DuckDB's turn.
            time.sleep(2)
            peer_time, expected = timed(engines[1], script)
            pairs = zip(found, expected, strict=True)
            assert all(math.isclose(a, b, rel_tol=1e-9) for a, b in pairs), (found, expected)
            times.append((our_time, peer_time))
    ours_rate, peer_rate = (size * count / statistics.median(t) for t in zip(*times, strict=True))
    print(f"| {size:,} | {ours_rate:,.0f} | {peer_rate:,.0f} | {ours_rate / peer_rate:.1f} |")


def main() -> None:
    """Prints a line for each size of batch."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"| rows a statement | terrane, rows/s | DuckDB {duckdb.__version__} | speed-up |")
    for size, count in CASES:
        with tempfile.TemporaryDirectory() as folder:
            compare(size, count, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
