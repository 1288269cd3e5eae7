"""Spatial joins, functions and SpatialBench beside SedonaDB, with the answers compared.

Joins and functions run on tables that each engine holds in memory. SpatialBench runs on the same
Parquet files in both. Every index is built inside the statement that is timed.
"""

import argparse
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import geopandas
import numpy
import sedonadb
import shapely
from engine import ANSWERS_DIFFER, THREADS, Terrane
from spatial_queries import FUNCTIONS, HEADLINE_JOINS, OTHER_JOINS, SPATIALBENCH


def tables(counties: Path, zones: Path, seed: int) -> Iterator[tuple[str, numpy.ndarray]]:
    """Real polygons, and seeded shapes among them, in no spatial order."""
    chance = numpy.random.default_rng(seed)
    mainland = (-125.0, 24.0, -66.0, 50.0)

    def positions(count: int, box: tuple[float, ...] = mainland) -> numpy.ndarray:
        return chance.uniform(box[:2], box[2:], (count, 2))

    real = {"counties": counties, "zones": zones}
    polygons = {
        name: geopandas.read_parquet(path).geometry.to_numpy() for name, path in real.items()
    }
    yield from polygons.items()
    yield "points", shapely.points(positions(2_000_000))
    yield (
        "city_points",
        shapely.points(positions(2_000_000, shapely.total_bounds(polygons["zones"]))),
    )
    yield "probes", shapely.points(positions(200_000))
    yield "sites", shapely.points(positions(100_000))
    yield (
        "parcels",
        shapely.buffer(
            shapely.points(positions(200_000)), chance.uniform(0.01, 0.08, 200_000), quad_segs=3
        ),
    )
    steps = chance.normal(0, 0.03, (200_000, 10, 2)).cumsum(axis=1)
    yield "tracks", shapely.linestrings(positions(200_000)[:, None, :] + steps)


class Race:
    """Runs statements in both engines, turn about, and prints a line for each."""

    def __init__(self, ours: Terrane, runs: int, only: str) -> None:
        self.ours, self.runs, self.only, self.differing = ours, runs, only, 0
        self.peer = sedonadb.connect()
        self.peer.sql(f"SET datafusion.execution.target_partitions = {THREADS}").execute()

    def load(self, name: str, path: Path) -> None:
        """Gives both engines a table in memory."""
        self.ours.run(f"CREATE TABLE {name} AS FROM '{path}'")
        self.peer.read_parquet(path).to_memtable().to_view(name)

    def section(self, title: str, queries: dict[str, str], in_full: bool = False) -> None:
        """Prints the geometric mean of the queries' ratios, and the worst of them or all."""
        picked = (name for name in queries if re.search(self.only, f"{title} {name}"))
        times = {name: pair for name in picked if (pair := self.one(name, queries[name]))}
        ratios = {name: ours / theirs for name, (ours, theirs) in times.items()}
        if not ratios:
            return
        mean = statistics.geometric_mean(ratios.values())
        print(f"| **{title}: the geometric mean of {len(ratios)}** | | | **{mean:.2f}** |")
        for name in ratios if in_full else [max(ratios, key=ratios.__getitem__)]:
            label, (a, b) = name if in_full else f"the worst: {name}", times[name]
            print(f"| {label} | {a * 1000:,.1f} | {b * 1000:,.1f} | {a / b:.2f} |", flush=True)

    def one(self, name: str, sql: str) -> tuple[float, float] | None:
        """Both engines' median seconds, if SedonaDB runs the query."""
        found = self.ours.run(sql).rows()
        try:
            expected = self.peer.sql(sql).to_arrow_table().to_pylist()
        except sedonadb._lib.SedonaError:
            expected = None
        ours, theirs = [], []
        for _ in range(self.runs):
            ours.append(self.ours.run(sql).seconds)
            if expected is not None:
                start = time.perf_counter()
                self.peer.sql(sql).to_arrow_table()
                theirs.append(time.perf_counter() - start)
        if expected is None:
            print(f"{name:34} {statistics.median(ours) * 1000:9.1f} ms   alone", file=sys.stderr)
            return None
        wanted = [list(row.values()) for row in expected]
        is_same = len(found) == len(wanted) and all(map(same_numbers, found, wanted))
        self.differing += not is_same
        a, b = statistics.median(ours), statistics.median(theirs)
        remark = "" if is_same else f"  DIFFERS: {found[:1]} {wanted[:1]}"
        print(
            f"{name:34} {a * 1000:9.1f} ms {b * 1000:9.1f} ms {a / b:6.2f}{remark}", file=sys.stderr
        )
        return a, b


def same_numbers(found: list[str], expected: list[object]) -> bool:
    """Whether a row's numbers agree. Other values are spelled differently, and are not compared."""
    pairs = zip(found, expected, strict=True)
    return all(
        math.isclose(float(a or "nan"), b, rel_tol=1e-6)
        for a, b in pairs
        if isinstance(b, int | float)
    )


def main() -> None:
    """Prints the times, and fails if an answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counties", type=Path, help="GeoParquet of the counties of the US")
    parser.add_argument("zones", type=Path, help="GeoParquet of New York's taxi zones")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", default="1", help="of SpatialBench")
    parser.add_argument("--only", default="", help="a regular expression that picks queries")
    parser.add_argument("--data", type=Path, help="a folder in which to keep the generated files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, Terrane(":memory:") as ours:
        folder = arguments.data or Path(temporary)
        if not (folder / "trip.parquet").exists():
            generator = [
                str(Path(sys.executable).with_name("spatialbench-cli")),
                "--tables=trip,customer,building",
            ]
            subprocess.run(
                [*generator, f"--scale-factor={arguments.scale}", f"--output-dir={folder}"],
                check=True,
            )
            for name, shapes in tables(arguments.counties, arguments.zones, arguments.seed):
                frame = geopandas.GeoDataFrame(
                    {"id": numpy.arange(len(shapes)), "g": shapes}, geometry="g", crs=4326
                )
                frame.to_parquet(folder / f"{name}.geoparquet")
        race = Race(ours, arguments.runs, arguments.only)
        for path in folder.glob("*.geoparquet"):
            race.load(path.stem, path)
        for path in folder.glob("*.parquet"):
            ours.run(f"CREATE VIEW {path.stem} AS FROM '{path}'")
            race.peer.read_parquet(path).to_view(path.stem)
        print("| | terrane, ms | SedonaDB, ms | ratio |")
        race.section("Headline joins", HEADLINE_JOINS, in_full=True)
        race.section("Other joins", OTHER_JOINS)
        race.section("SpatialBench", SPATIALBENCH)
        race.section("Functions", FUNCTIONS)
    print(f"{race.differing} answers differ")
    sys.exit(ANSWERS_DIFFER if race.differing else 0)


if __name__ == "__main__":
    main()
