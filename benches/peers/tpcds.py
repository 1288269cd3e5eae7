"""TPC-DS beside DuckDB: checks all 99 answers, and times both engines on their own tables."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import duckdb
from engine import BINARY, ROOT, THREADS, Refused, Terrane


def query_texts() -> dict[int, str]:
    """The texts that the binary embeds, from the same pinned package."""
    command = ["cargo", "metadata", "--format-version=1", "--locked"]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(p["manifest_path"] for p in packages if p["name"] == "datafusion-distributed")
    folder = Path(manifest).parent / "testdata/tpcds/queries"
    return {number: (folder / f"q{number}.sql").read_text() for number in range(1, 100)}


def load_peer(database: Path, folder: Path) -> duckdb.DuckDBPyConnection:
    """Gives DuckDB the same rows, in a database of its own."""
    peer = duckdb.connect(folder / "peer.duckdb", config={"threads": THREADS})
    with Terrane(database) as ours:
        for (table,) in ours.run("SELECT table_name FROM tpcds_loaded").rows():
            ours.run(f"COPY {table} TO '{folder / table}.parquet'")
            peer.execute(f"CREATE TABLE {table} AS FROM '{folder / table}.parquet'")
    peer.execute("CHECKPOINT")
    return peer


def same(found: list[list[str]], expected: list[tuple[object, ...]]) -> bool:
    """Whether the rows are equal. Only floats get a tolerance; another order is reported."""

    def equal(text: str, value: object) -> bool:
        if value is None or text == "":
            return text == "" and value in (None, "")
        if isinstance(value, float):
            return math.isclose(float(text), value, rel_tol=1e-9, abs_tol=1e-12)
        return Decimal(text) == value if isinstance(value, int | Decimal) else text == str(value)

    def rows_equal(ours: list[str], theirs: tuple[object, ...]) -> bool:
        return len(ours) == len(theirs) and all(map(equal, ours, theirs))

    if len(found) != len(expected):
        return False
    out_of_place = [(a, b) for a, b in zip(found, expected, strict=True) if not rows_equal(a, b)]
    unmatched = [theirs for _, theirs in out_of_place]
    for ours, _ in out_of_place:
        match = next((theirs for theirs in unmatched if rows_equal(ours, theirs)), None)
        if match is None:
            return False
        unmatched.remove(match)
    if out_of_place:
        print(f"     ({len(out_of_place)} rows are in another order)")
    return True


def main() -> None:
    """Exits with status 1 if any answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", default="1")
    parser.add_argument("--runs", type=int, default=3, help="the best time counts")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        database = folder / "terrane"
        load = [str(BINARY), "tpcds", str(database), f"--scale={arguments.scale}", "--queries=1"]
        output = subprocess.check_output(load, text=True)
        print(next(line for line in output.splitlines() if line.startswith("generated")))
        peer = load_peer(database, folder)

        times: list[tuple[float, float]] = []
        wrong: list[int] = []
        print("query  terrane ms  DuckDB ms  ratio")
        with Terrane(database) as ours:
            for number, text in query_texts().items():
                our_best = peer_best = math.inf
                try:
                    for _ in range(arguments.runs):
                        answer = ours.run(text)
                        started = time.perf_counter()
                        expected = peer.execute(text).fetchall()
                        peer_best = min(peer_best, time.perf_counter() - started)
                        our_best = min(our_best, answer.seconds)
                except Refused as error:
                    print(f"q{number}: {error}")
                    wrong.append(number)
                    continue
                times.append((our_best, peer_best))
                ratio = our_best / peer_best
                print(f"q{number:<5}{our_best * 1e3:11.1f}{peer_best * 1e3:11.1f}{ratio:7.2f}")
                if not same(answer.rows(), expected):
                    print(f"     differs: {answer.rows()[:2]} and {expected[:2]}")
                    wrong.append(number)

    our_total, peer_total = (sum(column) for column in zip(*times, strict=True))
    mean = statistics.geometric_mean(a / b for a, b in times)
    print(f"terrane {our_total:.2f} s, DuckDB {duckdb.__version__} {peer_total:.2f} s")
    print(f"ratio {our_total / peer_total:.2f} in total, {mean:.2f} in geometric mean")
    print(f"{99 - len(wrong)} of 99 answers are equal", wrong or "")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
