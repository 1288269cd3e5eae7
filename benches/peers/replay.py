"""Replays ship positions against zones, a minute to a commit, and checks each commit with shapely.

The statements are those of the guide in docs/continuous.md.
"""

import argparse
import tempfile
import time
from pathlib import Path

import geopandas
import pyarrow.parquet as pq
import shapely
from engine import Terrane

Change = tuple[int, int, int]


def with_shapely(positions: Path, zones: Path) -> dict[str, set[Change]]:
    """For each minute that has reports, the ships that entered or left a zone."""
    areas, reports = geopandas.read_parquet(zones), pq.read_table(positions).to_pandas()
    tree, minutes = shapely.STRtree(areas.geometry.to_numpy()), {}
    inside: dict[int, set[int]] = {}
    for minute, rows in reports.groupby(reports.seen_at.dt.floor("min")):
        changes = set()
        for row in rows.drop_duplicates("mmsi", keep="last").itertuples():
            now = set(areas.id[tree.query(shapely.Point(row.lon, row.lat), "intersects")])
            before, inside[row.mmsi] = inside.get(row.mmsi, set()), now
            changes |= {(1, zone, row.mmsi) for zone in now - before}
            changes |= {(-1, zone, row.mmsi) for zone in before - now}
        minutes[f"{minute:%Y-%m-%d %H:%M}"] = changes
    return minutes


def main() -> None:
    """Stops at the first commit that differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("positions", type=Path, help="Parquet with mmsi, seen_at, lon and lat")
    parser.add_argument("zones", type=Path, help="GeoParquet with id")
    arguments = parser.parse_args()
    expected, position = with_shapely(arguments.positions, arguments.zones), 0
    with tempfile.TemporaryDirectory() as folder, Terrane(folder) as ours:
        ours.run(f"CREATE TABLE zones AS FROM '{arguments.zones}'")
        ours.run(f"CREATE TABLE reports AS FROM '{arguments.positions}'")
        ours.run("""CREATE TABLE ships (mmsi BIGINT PRIMARY KEY, seen_at TIMESTAMP,
            location GEOMETRY(Point, 4326)) WITH (event_time = 'seen_at')""")
        ours.run("""CREATE CONTINUOUS QUERY visits AS SELECT z.id AS zone, s.mmsi
            FROM zones z JOIN ships s ON ST_Intersects(z.geometry, s.location)""")
        started = time.perf_counter()
        for minute, changes in expected.items():
            ours.run(f"""INSERT OR REPLACE INTO ships SELECT mmsi, seen_at, ST_Point(lon, lat)
                FROM reports WHERE date_trunc('minute', seen_at) = '{minute}:00'""")
            rows = ours.run(f"FROM changes('visits', since => {position})").rows()
            position = int(rows[-1][0]) if rows else position
            found = sorted(tuple(map(int, row[1:])) for row in rows)
            assert found == sorted(changes), (minute, found, changes)
        seconds = time.perf_counter() - started
    signs = [sign for changes in expected.values() for sign, _, _ in changes]
    counts = f"{signs.count(1)} enters and {signs.count(-1)} exits"
    print(f"{len(expected)} commits in {seconds:.2f} s: {counts}, all equal to shapely's")


if __name__ == "__main__":
    main()
