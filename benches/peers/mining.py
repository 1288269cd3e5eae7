"""Mining beside pyfim, on the gzipped files of the FIMI repository in a folder.

`answers` compares every itemset and rule, `speed` times counting itemsets by size, and
`window` times a sliding window against mining it afresh.
"""

import argparse
import gzip
import json
import math
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fim
import pyarrow as pa
import pyarrow.parquet as pq
from engine import THREADS, Terrane, peak_bytes

Baskets = list[list[int]]
TARGETS = {"all": "s", "closed": "c", "maximal": "m"}
ANSWER_COUNTS = {
    "mushroom": [4000, 2000, 900],
    "chess": [3000, 2500, 2100],
    "connect": [66000, 62000, 58000],
    "retail": [1000, 90, 12],
    "T10I4D100K": [1000, 100, 20],
    "kosarak-head": [1000, 150, 60],
}
SPEED_CASES = {
    "dense": [
        ("chess", "closed", 1100),
        ("chess", "maximal", 900),
        ("connect", "closed", 13000),
        ("connect", "maximal", 6000),
    ],
    "sparse": [
        ("retail", "all", 3),
        ("retail", "closed", 2),
        ("retail", "maximal", 4),
        ("T10I4D100K", "all", 2),
        ("T10I4D100K", "closed", 3),
        ("T10I4D100K", "maximal", 3),
    ],
}
# Each function, with its variant if that is not the default.
ALGORITHMS = [
    *[(name, {}) for name in ["eclat", "fpgrowth", "sam", "relim", "apriori"]],
    ("eclat", {"algo": "o"}),
    ("eclat", {"algo": "r"}),
]
WINDOW = 100_000
WINDOW_CASES = [
    ("T10I4D100K", "all", 0.005),
    ("T10I4D100K", "all", 0.001),
    ("T10I4D100K", "closed", 0.005),
    ("retail", "all", 0.005),
    ("retail", "all", 0.001),
    ("kosarak-head", "all", 0.005),
    ("connect", "closed", 0.9),
]


def load(folder: Path, name: str) -> Baskets:
    """The baskets of a file."""
    with gzip.open(folder / f"{name}.dat.gz", "rt") as lines:
        return [[int(item) for item in line.split()] for line in lines]


@contextmanager
def holding(baskets: Baskets, threads: int = THREADS) -> Iterator[Terrane]:
    """A database in memory with the table `baskets`."""
    with tempfile.TemporaryDirectory() as folder, Terrane(":memory:", threads=threads) as engine:
        file = Path(folder) / "baskets.parquet"
        items = pa.array(baskets, pa.list_(pa.int32()))
        pq.write_table(pa.table({"id": range(len(baskets)), "items": items}), file)
        engine.run(f"CREATE TABLE baskets AS FROM '{file}'")
        yield engine


def itemsets_sql(columns: str, kind: str, count: int) -> str:
    """A query of the table's itemsets."""
    arguments = f"(SELECT items FROM baskets), min_count => {count}, kind => '{kind}'"
    return f"SELECT {columns} FROM frequent_itemsets({arguments})"


def compare_answers(name: str, baskets: Baskets) -> None:
    """Fails unless every itemset and rule is pyfim's."""
    # pyfim leaves out an itemset that is in every basket, so it gets an empty one besides.
    padded, total = [*baskets, []], len(baskets)
    with holding(baskets) as engine:
        for count in ANSWER_COUNTS[name]:
            sizes = []
            for kind, target in TARGETS.items():
                rows = engine.run(itemsets_sql("items, count", kind, count)).rows()
                found = sorted((json.loads(items), int(number)) for items, number in rows)
                expected = fim.fpgrowth(padded, target=target, supp=-count)
                assert found == sorted((sorted(items), n) for items, n in expected), (kind, count)
                sizes.append(f"{len(found):,} {kind}")

            rows = engine.run(
                "SELECT antecedent, consequent, count, confidence, lift FROM association_rules("
                f"(SELECT id, unnest(items) FROM baskets), min_count => {count}, "
                "min_confidence => 0.75)"
            ).rows()
            rules = sorted([json.loads(field) for field in row] for row in rows)
            options = {"supp": -count, "conf": 75, "zmin": 2, "report": "abh", "mode": "o"}
            expected = sorted(
                [sorted(body), [head], both, both / with_body, both / with_body * total / with_head]
                for head, body, both, with_body, with_head in fim.arules(padded, **options)
            )
            assert [rule[:4] for rule in rules] == [rule[:4] for rule in expected], count
            assert all(math.isclose(a[4], b[4]) for a, b in zip(rules, expected, strict=True))
            print(f"{name} at {count}: equal, {', '.join(sizes)}, {len(rules):,} rules", flush=True)


def run_peer(
    folder: Path, case: tuple[str, str, int], algorithm: int
) -> tuple[float, int, Counter[int]]:
    """The seconds, the peak memory and the itemsets of each size. Runs in a process of its own."""
    (name, kind, count), (function, options) = case, ALGORITHMS[algorithm]
    baskets = load(folder, name)
    started = time.perf_counter()
    spectrum = getattr(fim, function)(
        baskets, target=TARGETS[kind], supp=-count, report="#", **options
    )
    seconds = time.perf_counter() - started
    sizes: Counter[int] = Counter()
    for (size, _), number in spectrum.items():
        sizes[size] += int(number)
    return seconds, peak_bytes(os.getpid()), sizes


def best_peer(
    folder: Path, case: tuple[str, str, int], runs: int
) -> tuple[str, float, int, Counter[int]]:
    """Tries each algorithm, giving up on one that is far behind, and times the fastest again."""
    results: dict[int, tuple[float, int, Counter[int]]] = {}

    def attempt(algorithm: int) -> None:
        patience = 2 + min((result[0] for result in results.values()), default=4)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pending = pool.apply_async(run_peer, (folder, case, algorithm))
            pending.wait(patience)
            if pending.ready():
                results[algorithm] = min(pending.get(), results.get(algorithm, pending.get()))

    for algorithm in range(len(ALGORITHMS)):
        attempt(algorithm)
    best = min(results, key=lambda algorithm: results[algorithm][0])
    for _ in range(runs - 1):
        attempt(best)
    return (ALGORITHMS[best][0], *results[best])


def compare_speed(folder: Path, runs: int) -> None:
    """Prints the best time and the peak memory of each engine."""
    print(
        "| data, kind, `min_count`: itemsets | pyfim | terrane, 1 thread, and ratio | 2 threads |"
    )
    for group, cases in SPEED_CASES.items():
        ratios: dict[int, list[float]] = {1: [], 2: []}
        for name, kind, count in cases:
            algorithm, peer, memory, expected = best_peer(folder, (name, kind, count), runs)
            line = f"| {name}, {kind}, {count}: {expected.total():,}"
            line += f" | {algorithm} {peer:.2f} s, {memory >> 20} MB"
            sql = itemsets_sql("size, count(*)", kind, count) + " GROUP BY size"
            for threads, found in ratios.items():
                with holding(load(folder, name), threads) as engine:
                    answers = [engine.run(sql) for _ in range(runs)]
                    memory = engine.peak_bytes()
                assert {int(size): int(number) for size, number in answers[0].rows()} == expected
                seconds = min(answer.seconds for answer in answers)
                found.append(seconds / peer)
                line += f" | {seconds:.2f} s, {memory >> 20} MB: {found[-1]:.2f}"
            print(line, "|", flush=True)
        means = [f"{statistics.geometric_mean(found):.2f}" for found in ratios.values()]
        print(f"| **{group}, geometric mean** | | {' | '.join(means)} |")


def time_window(baskets: Baskets, kind: str, support: float, slides: int) -> str:
    """The mean time of a slide by 1%, and of mining afresh, in a database in memory."""
    step = WINDOW // 100
    stream = random.Random(0).choices(baskets, k=WINDOW + (slides + 1) * step)
    query = (
        "SELECT items, count, support FROM frequent_itemsets((SELECT items FROM "
        f"recent('live', INTERVAL '{WINDOW} seconds')), min_support => {support}, kind => '{kind}')"
    )
    summary = "SELECT count(*), sum(count * cardinality(items)), max(support) FROM"

    def arrive(engine: Terrane, first: int, end: int) -> float:
        rows = f"SELECT to_timestamp(id), items FROM baskets WHERE id >= {first} AND id < {end}"
        return engine.run(f"INSERT INTO live {rows}").seconds

    starts = range(WINDOW, len(stream), step)
    times = []
    for is_standing in [False, True]:
        with holding(stream) as engine:
            engine.run(
                "CREATE TABLE live (at TIMESTAMP, items INT[]) "
                "WITH (event_time = 'at', clock = 'event')"
            )
            arrive(engine, 0, WINDOW)
            if is_standing:
                engine.run(f"CREATE CONTINUOUS QUERY kept AS {query}")
            # The first slide builds the tree.
            _, *rest = [arrive(engine, first, first + step) for first in starts]
            times.append(statistics.mean(rest))
            answers = [engine.run(f"{summary} ({query})") for _ in range(5)]
            if is_standing:
                assert engine.run(f"{summary} kept").text == answers[0].text
    afresh = statistics.median(answer.seconds for answer in answers)
    slide = times[1] - times[0]
    return (
        f"{int(answers[0].rows()[0][0]):,} | {times[0] * 1000:.1f} | "
        f"{slide * 1000:.1f} | {afresh * 1000:.1f} | {afresh / slide:.1f}"
    )


def main() -> None:
    """Runs the parts that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["answers", "speed", "window"])
    parser.add_argument("--runs", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.only in (None, "answers"):
        for name in ANSWER_COUNTS:
            compare_answers(name, load(arguments.folder, name))
    if arguments.only in (None, "speed"):
        compare_speed(arguments.folder, arguments.runs)
    if arguments.only in (None, "window"):
        print("\n| data, kind, `min_support` | itemsets | insert, ms | slide | afresh | speed-up |")
        for name, kind, support in WINDOW_CASES:
            line = time_window(load(arguments.folder, name), kind, support, slides=100)
            print(f"| {name}, {kind}, {support} | {line} |", flush=True)


if __name__ == "__main__":
    main()
