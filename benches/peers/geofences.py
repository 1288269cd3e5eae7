"""Vehicles moving through subscriptions with rectangles and keywords, beside shapely and PostGIS.

Every engine takes the same moves and reports the pairs that came and went, and their numbers must
agree. terrane and PostGIS commit each batch durably. shapely keeps nothing on disk.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from engine import BENCH, Terrane
from numpy.typing import NDArray
from postgis import postgis

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
KEYWORDS = 10_000
FENCES_PER_TOWN = 20_000
# For each size of batch.
MOVES = 400_000
# PostGIS is too slow for them all.
POSTGIS_MOVES = 20_000
MATCH = "ST_Intersects(f.area, v.location) AND array_has_all(v.tags, f.keywords)"


@dataclass
class Workload:
    """Shorter lists of keywords are padded with their first."""

    rectangles: Floats
    keywords: Integers
    tags: Integers
    starts: Floats
    movers: Integers
    places: Floats


def generate(fences: int, vehicles: int, moves: int, options: argparse.Namespace) -> Workload:
    """Towns of equal density at any size, Zipf keywords, and vehicles that move in turn."""
    rng = np.random.default_rng(options.seed)
    count = max(fences // FENCES_PER_TOWN, 1)
    towns = rng.uniform(0, np.sqrt(count * 50), (count, 2))
    weights = np.arange(1, KEYWORDS + 1) ** -options.skew

    def scattered(rows: int) -> Floats:
        return towns[rng.integers(count, size=rows)] + rng.normal(0, 0.85, (rows, 2))

    def words(rows: int, each: int) -> Integers:
        return rng.choice(KEYWORDS, (rows, each), p=weights / weights.sum())

    centres, halves = scattered(fences), rng.uniform(0.01, 0.25, (fences, 2))
    keywords = words(fences, 3)
    keywords = np.where(np.arange(3) < rng.integers(1, 4, (fences, 1)), keywords, keywords[:, :1])
    starts, rounds = scattered(vehicles), -(-moves // vehicles)
    paths = starts + rng.normal(0, 0.05, (rounds, vehicles, 2)).cumsum(axis=0)
    movers = np.concatenate([rng.permutation(vehicles) for _ in range(rounds)])[:moves]
    rectangles = np.hstack([centres - halves, centres + halves])
    places = paths[np.arange(moves) // vehicles, movers]
    return Workload(rectangles, keywords, words(vehicles, 6), starts, movers, places)


def word_lists(words: Integers) -> pa.Array:
    """As text, without repeats."""
    return pa.array([[str(word) for word in dict.fromkeys(row)] for row in words.tolist()])


def save(workload: Workload, folder: Path) -> list[str]:
    """Writes the files that terrane reads, and returns the statements that load them."""
    bounds = dict(zip(["xmin", "ymin", "xmax", "ymax"], workload.rectangles.T, strict=True))
    fences = {"id": np.arange(len(workload.keywords)), "keywords": word_lists(workload.keywords)}
    pq.write_table(pa.table(fences | bounds), folder / "fences.parquet")
    tags = word_lists(workload.tags)
    for name, ids, (x, y) in [
        ("vehicles", np.arange(len(tags)), workload.starts.T),
        ("moves", workload.movers, workload.places.T),
    ]:
        rows = {"step": np.arange(len(ids)), "id": ids, "x": x, "y": y, "tags": tags.take(ids)}
        pq.write_table(pa.table(rows), folder / f"{name}.parquet")
    statements = [
        f"""CREATE TABLE fences (id BIGINT PRIMARY KEY, area GEOMETRY, keywords TEXT[]) AS
        SELECT id, ST_MakeEnvelope(xmin, ymin, xmax, ymax), keywords
        FROM '{folder}/fences.parquet'""",
        f"""CREATE TABLE vehicles (id BIGINT PRIMARY KEY, location GEOMETRY, tags TEXT[]) AS
        SELECT id, ST_Point(x, y), tags FROM '{folder}/vehicles.parquet'""",
        f"""CREATE CONTINUOUS QUERY alerts AS
        SELECT f.id AS fence, v.id AS vehicle FROM fences f JOIN vehicles v ON {MATCH}""",
    ]
    (folder / "setup.sql").write_text(";".join(statements))
    return statements


def timed(move: Callable[[slice], int], sizes: list[int], moves: int) -> list[tuple[int, float]]:
    """For each size of batch, with the moves that come next: the changes, and moves a second."""
    results = []
    for turn, size in enumerate(sizes):
        started, firsts = time.perf_counter(), range(turn * moves, (turn + 1) * moves, size)
        changes = sum(move(slice(first, first + size)) for first in firsts)
        results.append((changes, moves / (time.perf_counter() - started)))
    return results


def with_shapely(workload: Workload, sizes: list[int]) -> list[tuple[int, float]]:
    """The tree's own test of boxes is exact for rectangles, and only new places are searched."""
    tree, fences = shapely.STRtree(shapely.box(*workload.rectangles.T)), len(workload.keywords)
    keywords, tags = (
        words.T.astype(np.int16, order="C") for words in (workload.keywords, workload.tags)
    )

    def pairs(ids: Integers, places: Floats) -> Integers:
        rows, found = tree.query(shapely.points(places))
        own = tags[:, ids]
        for words in keywords:
            wanted, has = words[found], np.zeros(len(rows), bool)
            for tag in own:
                has |= tag[rows] == wanted
            rows, found = rows[has], found[has]
        return np.asarray(ids[rows] * fences + found)

    answer = pairs(np.arange(len(workload.starts)), workload.starts)

    def move(batch: slice) -> int:
        nonlocal answer
        moved = np.zeros(len(workload.starts), bool)
        moved[workload.movers[batch]] = True
        is_old = moved[answer // fences]
        new = pairs(workload.movers[batch], workload.places[batch])
        changes = np.setxor1d(answer[is_old], new, assume_unique=True)
        answer = np.concatenate([answer[~is_old], new])
        return len(changes)

    return timed(move, sizes, MOVES)


def with_postgis(workload: Workload, size: int) -> tuple[int, float]:
    """One statement moves the vehicles, mends a table of pairs, and returns the changes."""
    mend = """WITH v AS (
        UPDATE vehicles SET location = ST_Point(x, y)
        FROM unnest(%s::int8[], %s::float8[], %s::float8[]) m(id, x, y)
        WHERE vehicles.id = m.id RETURNING vehicles.*),
      fresh AS (SELECT v.id AS vehicle, f.id AS fence FROM v JOIN fences f
        ON f.area && v.location AND v.tags @> f.keywords),
      gone AS (DELETE FROM pairs p USING v WHERE p.vehicle = v.id
        AND (p.vehicle, p.fence) NOT IN (TABLE fresh) RETURNING p.*),
      come AS (INSERT INTO pairs TABLE fresh ON CONFLICT DO NOTHING RETURNING *)
    TABLE gone UNION ALL TABLE come"""
    with postgis() as peer:
        peer.execute("""SET jit = off;
            CREATE TABLE fences (id int8, area geometry, keywords int[]);
            CREATE TABLE vehicles (id int8 PRIMARY KEY, location geometry, tags int[]);
            CREATE TABLE pairs (vehicle int8, fence int8, PRIMARY KEY (vehicle, fence))""")
        for table, shapes, words in [
            ("fences", shapely.box(*workload.rectangles.T), workload.keywords),
            ("vehicles", shapely.points(workload.starts), workload.tags),
        ]:
            with peer.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                rows = zip(shapely.to_wkb(shapes, hex=True), words.tolist(), strict=True)
                for number, row in enumerate(rows):
                    copy.write_row((number, *row))
        peer.execute("""CREATE INDEX places ON fences USING gist (area);
            CLUSTER fences USING places; ANALYZE""")

        def move(ids: Integers, places: Floats) -> int:
            return len(peer.execute(mend, [ids.tolist(), *places.T.tolist()]).fetchall())

        move(np.arange(len(workload.starts)), workload.starts)
        peer.execute("VACUUM ANALYZE")
        return timed(
            lambda batch: move(workload.movers[batch], workload.places[batch]),
            [size],
            POSTGIS_MOVES,
        )[0]


def with_sql(folder: Path, statements: list[str], sizes: list[int]) -> list[tuple[int, float]]:
    """Through the command line: each batch is a Parquet file, and changes come back as CSV."""
    moves = pq.read_table(folder / "moves.parquet")
    for turn, size in enumerate(sizes):
        for first in range(turn * MOVES, (turn + 1) * MOVES, size):
            pq.write_table(moves.slice(first, size), folder / f"{first}.parquet")
    with Terrane(folder / "database") as ours:
        for sql in statements:
            ours.run(sql)
        position = ours.run("SELECT max(_commit) FROM changes('alerts', since => 0)").text

        def move(batch: slice) -> int:
            nonlocal position
            source = f"SELECT id, ST_Point(x, y), tags FROM '{folder}/{batch.start}.parquet'"
            ours.run(f"INSERT OR REPLACE INTO vehicles {source}")
            changes = ours.run(f"FROM changes('alerts', since => {position})").text
            position = changes[: changes.index(",")]
            return changes.count("\n")

        return timed(move, sizes, MOVES)


def with_rust(folder: Path, fences: int, sizes: list[int]) -> list[tuple[int, float]]:
    """Through Session::upsert and a subscription. It also prints what only terrane reports."""
    lines = subprocess.check_output([BENCH, "geofences", folder, *map(str, sizes)], text=True)
    (seconds, size), *runs = ([float(n) for n in line.split()] for line in lines.splitlines())
    delays = ", ".join(f"{p99 * 1000:.1f} ms" for *_, p99 in runs)
    print(f"first answer {seconds:.1f} s; {size / fences:.0f} bytes a subscription; p99 {delays}")
    return [(int(changes), MOVES / seconds) for changes, seconds, _ in runs]


def compare(folder: Path, options: argparse.Namespace) -> None:
    """The headline: a million subscriptions and 100,000 vehicles."""
    sizes = [1000, 20_000]
    workload = generate(1_000_000, 100_000, MOVES * len(sizes), options)
    statements = save(workload, folder)
    results = {
        "terrane, from Rust": with_rust(folder, 1_000_000, sizes),
        "terrane, in SQL": with_sql(folder, statements, sizes),
        "shapely and numpy": with_shapely(workload, sizes),
    }
    counts = {tuple(changes for changes, _ in runs) for runs in results.values()}
    assert len(counts) == 1, results
    print(f"moves a second, in batches of {sizes}; changes {counts.pop()}")
    for name, runs in results.items():
        print(f"{name:<20}" + "".join(f"{rate:>12,.0f}" for _, rate in runs), flush=True)


def main() -> None:
    """Prints the parts that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="moves, postgis, scaling or clusters")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--skew", type=float, default=0.77, help="the exponent of Zipf's law")
    options = parser.parse_args()
    parts = options.parts or ["moves", "postgis", "scaling", "clusters"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "moves" in parts:
            compare(folder, options)
        if "postgis" in parts:
            changes, rate = with_postgis(generate(1_000_000, 100_000, MOVES, options), 1000)
            print(f"PostGIS: {rate:,.0f} moves a second in batches of 1000; changes {changes}")
        scales = [(100_000, 100_000), (1_000_000, 10_000), (1_000_000, 100_000), (10**6, 10**6)]
        for fences, vehicles in scales if "scaling" in parts else []:
            save(generate(fences, vehicles, MOVES, options), folder)
            [(changes, rate)] = with_rust(folder, fences, [1000])
            print(f"{fences:,} by {vehicles:,}: {1e6 / rate:.2f} ms a batch; changes {changes}")
        if "clusters" in parts:
            save(generate(1_000_000, 100_000, MOVES, options), folder)
            subprocess.run([BENCH, "clusters", folder, "20000"], check=True)


if __name__ == "__main__":
    main()
