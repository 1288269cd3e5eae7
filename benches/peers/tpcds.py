"""TPC-DS or TPC-H beside DuckDB: checks every answer, and times both on their own tables."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import duckdb
from engine import ANSWERS_DIFFER, BINARY, THREADS, Terrane, peak_bytes
from tpc_queries import published, varied

Rows = list[tuple[object, ...]]
VARIANTS = 2


def print_row(title: str, unit: str, ours: float, theirs: float, rest: str = "|") -> None:
    """A row of the table of figures."""
    print(f"| {title} | {ours:.2f} {unit} | {theirs:.2f} {unit} | {ours / theirs:.2f} | {rest} |")


def write_tpcds(folder: Path, scale: str) -> None:
    """Runs the README's command, which also leaves the layouts that its queries lead to."""
    command = [str(BINARY), "tpcds", str(folder / "terrane"), f"--scale={scale}"]
    print(*re.findall("generated.*", subprocess.check_output(command, text=True)), file=sys.stderr)
    with Terrane(folder / "terrane") as ours:
        for (table,) in ours.run("SELECT table_name FROM tpcds_loaded").rows():
            ours.run(f"COPY {table} TO '{folder / table}.parquet'")


def write_tpch(folder: Path, scale: str) -> None:
    """Generates Parquet files."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "-s", scale, "--output-dir", folder], check=True)


def load(folder: Path, database: str) -> None:
    """Loads the Parquet files into both engines."""
    loads = [f"CREATE TABLE {file.stem} AS FROM '{file}'" for file in folder.glob("*.parquet")]
    started = time.perf_counter()
    with Terrane(folder / database) as ours:
        for statement in loads:
            ours.run(statement)
    between = time.perf_counter()
    with duckdb.connect(folder / "peer.duckdb", config={"threads": THREADS}) as peer:
        peer.execute(";".join([*loads, "CHECKPOINT"]))
    seconds = between - started, time.perf_counter() - between
    print(f"| | terrane | DuckDB {duckdb.__version__} | ratio | geometric mean | the worst |")
    print_row("loading from Parquet", "s", *seconds)


@cache
def connection(folder: Path) -> duckdb.DuckDBPyConnection:
    """Opened once, in the peer's own process, whose memory is then its alone."""
    peer = duckdb.connect(folder / "peer.duckdb", config={"threads": THREADS})
    return peer.execute("SET enable_progress_bar = false")


def peer_answer(folder: Path, text: str) -> tuple[Rows, float]:
    """DuckDB's rows, and its time."""
    peer, started = connection(folder), time.perf_counter()
    return peer.execute(text).fetchall(), time.perf_counter() - started


@contextmanager
def prepared(suite: str, scale: str) -> Iterator[Path]:
    """A folder with both databases."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (write_tpcds if suite == "tpcds" else write_tpch)(folder, scale)
        load(folder, "reloaded" if suite == "tpcds" else "terrane")
        yield folder


def same(found: list[list[str]], expected: Rows) -> bool:
    """Whether the rows are equal. Only floats get a tolerance, and ties may be in any order."""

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
            print(f"     {ours} is not among {unmatched[:3]}", file=sys.stderr)
            return False
        unmatched.remove(match)
    if out_of_place:
        print(f"     ({len(out_of_place)} rows are in another order)", file=sys.stderr)
    return True


def summarize(title: str, times: dict[int, tuple[float, float]]) -> None:
    """Prints the totals, the ratios, and the query that is furthest behind."""
    ours, theirs = (sum(column) for column in zip(*times.values(), strict=True))
    ratios = {number: a / b for number, (a, b) in times.items()}
    worst = max(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print_row(title, "s", ours, theirs, f"{mean:.2f} | {ratios[worst]:.2f}, q{worst}")


def main() -> None:
    """Exits with status 3 if any answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=["tpcds", "tpch"], default="tpcds")
    parser.add_argument("--scale", default="1")
    arguments = parser.parse_args()
    suite, texts = arguments.suite, published(arguments.suite)
    wrong: list[int] = []

    with (
        prepared(suite, arguments.scale) as folder,
        Terrane(folder / "terrane") as ours,
        ProcessPoolExecutor(1, get_context("spawn")) as peer,
    ):

        def both(number: int, text: str) -> tuple[float, float]:
            answer = ours.run(text)
            expected, seconds = peer.submit(peer_answer, folder, text).result()
            if not same(answer.rows(), expected):
                wrong.append(number)
            return answer.seconds, seconds

        cold = {number: both(number, text) for number, text in texts.items()}
        runs = [
            {number: both(number, varied(suite, text, variant)) for number, text in texts.items()}
            for variant in range(VARIANTS)
        ]
        peaks = ours.peak_bytes(), peak_bytes(peer.submit(os.getpid).result())

    warm = {
        number: (
            statistics.mean(run[number][0] for run in runs),
            statistics.mean(run[number][1] for run in runs),
        )
        for number in texts
    }
    for number, (a, b) in warm.items():
        print(f"q{number:<5}{a * 1e3:11.1f} ms{b * 1e3:11.1f} ms{a / b:7.2f}", file=sys.stderr)
    summarize("the cold run", cold)
    summarize("**the other runs**", warm)
    print_row("peak memory", "GB", peaks[0] / 1e9, peaks[1] / 1e9)
    unchanged = sum(varied(suite, text, 0) == text for text in texts.values())
    if unchanged:
        print(f"{unchanged} texts had no parameter to change")
    answers = (1 + VARIANTS) * len(texts)
    print(f"{answers - len(wrong)} of {answers} answers are equal", *(f"(not q{n})" for n in wrong))
    sys.exit(ANSWERS_DIFFER if wrong else 0)


if __name__ == "__main__":
    main()
