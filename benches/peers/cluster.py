"""Worker processes on loopback beside one process: equal answers, bytes moved, and work for each.

All share this machine's cores, so it reports processor time and not speed.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
from engine import BINARY, THREADS, Terrane
from schema import EXAMPLES, generate
from seaweedfs import bucket
from spatial_queries import HEADLINE_JOINS, OTHER_JOINS
from tpc_queries import published

FIGURES = [
    "tasks",
    "cpu_ms",
    "rows_scanned",
    "bytes_read",
    "bytes_written",
    "bytes_asked",
    "bytes_sent",
]
Rows = list[list[str]]


def shapes(name: str, rows: int, shape: str, seed: int) -> str:
    """A table of shapes round points that are scattered evenly over the mainland."""
    x, y = (
        f"(i * {step + seed * 1000} % 1000003) / 1000003.0::DOUBLE" for step in (754877, 569839)
    )
    point = f"ST_Point(-125 + 59 * {x}, 24 + 26 * {y})"
    return (
        f"CREATE TABLE {name} AS SELECT i AS id, {shape.format(point)} AS g FROM range({rows}) r(i)"
    )


SHAPES = [
    shapes("points", 4_000_000, "{}", 1),
    shapes("city_points", 2_000_000, "{}", 2),
    shapes("probes", 1_200_000, "{}", 3),
    shapes("sites", 100_000, "{}", 4),
    shapes("counties", 3000, "ST_Buffer({}, 0.4, 16)", 5),
    shapes("zones", 300, "ST_Buffer({}, 1.5, 64)", 6),
    shapes("parcels", 1_200_000, "ST_Buffer({}, 0.01, 2)", 7),
    shapes("tracks", 300_000, "ST_MakeLine({0}, ST_Translate({0}, 0.1, 0.05))", 8),
]
MINING = (
    "FROM frequent_itemsets((SELECT ss_ticket_number, i_class FROM store_sales "
    "JOIN item ON ss_item_sk = i_item_sk), min_support => 0.01) ORDER BY items"
)


@contextmanager
def workers(count: int) -> Iterator[str]:
    """Starts some, and gives the option that names them."""
    command = [str(BINARY), "worker", "--listen=0", f"--threads={THREADS}", "--memory-limit=4GB"]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    try:
        yield "--workers=" + ",".join(p.stdout.readline().split()[1] for p in started if p.stdout)
    finally:
        for process in started:
            process.kill()
            process.wait()


def cpu_seconds(engine: Terrane) -> float:
    """The processor time of its process, on Linux."""
    fields = Path(f"/proc/{engine.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def loads(engine: Terrane) -> list[list[int]]:
    """Each worker's figures."""
    rows = engine.run(f"SELECT {', '.join(FIGURES)} FROM system.workers").rows()
    return [[int(figure) for figure in row] for row in rows]


def same(found: Rows, expected: Rows) -> bool:
    """Whether the rows are equal, but for ties' order and the last bits of sums of floats."""

    def close(a: str, b: str) -> bool:
        return a == b or ("." in a and "." in b and math.isclose(float(a), float(b), rel_tol=1e-9))

    def in_order(these: Rows, those: Rows) -> bool:
        return all(all(map(close, a, b)) for a, b in zip(these, those, strict=True))

    try:
        return len(found) == len(expected) and (
            in_order(found, expected) or in_order(sorted(found), sorted(expected))
        )
    except ValueError:
        return sorted(found) == sorted(expected)


def measure(engine: Terrane, title: str, statements: dict[str, str]) -> dict[str, Rows]:
    """Runs them, and prints what the coordinator and each worker did."""
    before, cpu = loads(engine), cpu_seconds(engine)
    answers = {name: engine.run(sql) for name, sql in statements.items()}
    seconds = sum(answer.seconds for answer in answers.values())
    cpu = cpu_seconds(engine) - cpu
    print(f"{title}, {len(before)} workers: {seconds:.2f} s, coordinator {cpu:.2f} s of CPU")
    for now, then in zip(loads(engine), before, strict=True):
        tasks, cpu_ms, rows, *sizes = (a - b for a, b in zip(now, then, strict=True))
        read, written, asked, sent = (f"{size / 1e6:8.2f} MB" for size in sizes)
        print(
            f"  {tasks:4} tasks {cpu_ms / 1000:6.2f} s of CPU {rows / 1e6:7.1f} M rows,",
            f"read {read}, written {written}, asked {asked}, sent {sent}",
        )
    return {name: answer.rows() for name, answer in answers.items()}


def differences(found: dict[str, Rows], expected: dict[str, Rows]) -> int:
    """Prints and counts the answers that differ."""
    names = [name for name in expected if not same(found[name], expected[name])]
    print(
        f"  {len(expected) - len(names)} of {len(expected)} answers are equal", *names, flush=True
    )
    return len(names)


def compare_queries(home: str, title: str, queries: dict[str, str], counts: list[int]) -> int:
    """Each is run cold and then warm, alone and then with each number of workers."""
    with Terrane(home) as alone:
        expected = measure(alone, f"{title}, cold", queries)
        measure(alone, f"{title}, warm", queries)
    differing = 0
    for count in counts:
        with workers(count) as option, Terrane(home, option) as engine:
            divided = sum(
                "workers=" in engine.run(f"EXPLAIN {sql}").text for sql in queries.values()
            )
            print(f"{divided} of {len(queries)} use the workers")
            for state in ("cold", "warm"):
                differing += differences(measure(engine, f"{title}, {state}", queries), expected)
    return differing


def compare_changes(root: str, files: Path, rows: int) -> int:
    """The three bus examples and a local change, on two databases with the same rows."""
    loading = generate(files, rows)
    tiles = "SELECT route_id, upper(company) AS company, location FROM new_bus"
    changes = [(example.name, example.ours, example.rows) for example in EXAMPLES]
    local = f"MIGRATE TABLE new_bus FROM ({tiles}) MODE LOCAL"
    changes.append(("4: a local change of the tiles", local, EXAMPLES[-1].rows))
    for count in (0, 3):
        with ExitStack() as stack:
            options = [stack.enter_context(workers(count))] if count else []
            engine = stack.enter_context(Terrane(f"{root}/buses-{count}", *options))
            for sql in loading:
                engine.run(sql)
            for number, (name, change, query) in enumerate(changes):
                measure(engine, name, {name: change})
                engine.run(f"COPY ({query}) TO '{files}/{number}-{count}.parquet'")
    differing = 0
    for number in range(len(changes)):
        alone, divided = (f"FROM '{files}/{number}-{count}.parquet'" for count in (0, 3))
        either = f"({alone} EXCEPT ALL {divided}) UNION ALL ({divided} EXCEPT ALL {alone})"
        differing += duckdb.execute(f"{either} LIMIT 1").fetchone() is not None
    print(f"{len(changes) - differing} of {len(changes)} changed tables are equal")
    return differing


def main() -> int:
    """Returns 1 if any answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true", help="keep the databases in SeaweedFS")
    parser.add_argument("--scale", default="1", help="of TPC-DS")
    parser.add_argument("--workers", type=int, nargs="+", default=[3])
    parser.add_argument("--only", choices=["tpcds", "spatial", "changes"])
    options = parser.parse_args()
    os.environ["TERRANE_PASSWORD"] = "a-secret"
    differing = 0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root = stack.enter_context(bucket(folder / "s3")) if options.s3 else str(folder)
        if options.only in (None, "tpcds"):
            load = [str(BINARY), "tpcds", f"{root}/tpcds", f"--scale={options.scale}"]
            subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
            queries = {f"q{number}": text for number, text in published("tpcds").items()}
            differing += compare_queries(f"{root}/tpcds", "TPC-DS", queries, options.workers)
            differing += compare_queries(f"{root}/tpcds", "mining", {"mining": MINING}, [3])
        if options.only in (None, "spatial"):
            with Terrane(f"{root}/shapes") as engine:
                for sql in [*SHAPES, "OPTIMIZE"]:
                    engine.run(sql)
            joins = HEADLINE_JOINS | OTHER_JOINS
            differing += compare_queries(f"{root}/shapes", "spatial joins", joins, options.workers)
        if options.only in (None, "changes"):
            differing += compare_changes(root, folder, 5_000_000)
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
