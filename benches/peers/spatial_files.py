"""Spatial files beside GeoPandas: both read each alike, and GeoPandas opens terrane's copies.

A file named `x-encoding_….parquet` is checked against `x-wkt.csv` instead, as in the test data of
the GeoParquet specification.
"""

import argparse
import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas
import shapely
from engine import BINARY, Terrane


def expected(path: Path) -> tuple[list[shapely.Geometry | None], int]:
    """The file's geometries and its SRID."""
    answers = path.with_name(re.sub(r"-encoding_\w+\.parquet$", "-wkt.csv", path.name))
    if answers != path:
        rows = csv.DictReader(answers.read_text().splitlines())
        return [shapely.from_wkt(row["geometry"] or None) for row in rows], 4326
    frame = (geopandas.read_parquet if path.suffix == ".parquet" else geopandas.read_file)(path)
    return list(frame.geometry), 4326 if frame.crs.equals("OGC:CRS84") else frame.crs.to_epsg()


def same(found: list[shapely.Geometry | None], wanted: list[shapely.Geometry | None]) -> bool:
    """Every vertex is equal. GDAL reads an empty geometry in GeoJSON as none."""
    present = [
        [None if x is None or x.is_empty else x.wkb for x in side] for side in (found, wanted)
    ]
    return present[0] == present[1]


def main() -> None:
    """Prints a line for each file, and fails if one differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    failures = 0
    with Terrane(":memory:") as ours, tempfile.TemporaryDirectory() as folder:
        for path in parser.parse_args().files:
            wanted, srid = expected(path)
            rows = ours.run(f"SELECT encode(ST_AsBinary(geometry), 'hex') FROM '{path}'").rows()
            read = [shapely.from_wkb(row[0] or None) for row in rows]
            problems = (
                []
                if list(map(str, read)) == list(map(str, wanted)) and same(read, wanted)
                else ["read"]
            )
            copies = [
                Path(folder, name) for name in ["copy.parquet", "copy.geojson", "printed.geojson"]
            ]
            for copy in copies[:2]:
                ours.run(f"COPY (FROM '{path}') TO '{copy}'")
            copies[2].write_bytes(
                subprocess.check_output([BINARY, "--format=geojson", "-c", f"FROM '{path}'"])
            )
            for copy in copies:
                found, system = expected(copy)
                problems += [] if same(found, wanted) and system == srid else [copy.name]
            print(
                f"{path.name}: {len(wanted)} rows, SRID {srid},",
                " and ".join(problems) + " DIFFER" if problems else "equal",
            )
            failures += len(problems)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
