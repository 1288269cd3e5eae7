"""Every spatial function beside PostGIS, on seeded random shapes and on real ones.

Each check is as strict as the reference page says that the function is. Where PostGIS fails on a
row, that row is left out.
"""

import argparse
import math
import random
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy
import psycopg
import pyarrow.parquet
import shapely
from engine import ANSWERS_DIFFER, ROOT, Refused, Terrane
from postgis import postgis
from shapes import around, on_grid

Same = Callable[[str, str], bool]
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
FAILED = "failed"


def identical(ours: str, theirs: str) -> bool:
    """The same text."""
    return ours == theirs


def within(relative: float, absolute: float) -> Same:
    """The same text, but for the last digits of its numbers."""

    def same(ours: str, theirs: str) -> bool:
        numbers = zip(NUMBER.findall(ours), NUMBER.findall(theirs), strict=False)
        return NUMBER.sub("", ours) == NUMBER.sub("", theirs) and all(
            math.isclose(float(a), float(b), rel_tol=relative, abs_tol=absolute) for a, b in numbers
        )

    return same


def same_points(ours: str, theirs: str) -> bool:
    """Geometries of one area and length, each of which stays on the other."""
    a, b = shapely.from_wkt([ours, theirs])
    if a.is_empty or b.is_empty:
        return bool(a.is_empty == b.is_empty)
    sizes = [(a.area, b.area), (shapely.unary_union(a).length, shapely.unary_union(b).length)]
    vertices = [(shapely.points(shapely.get_coordinates(x)), y) for x, y in [(a, b), (b, a)]]
    return all(math.isclose(x, y, rel_tol=1e-7, abs_tol=1e-9) for x, y in sizes) and all(
        numpy.max(shapely.distance(x, y)) < 1e-9 for x, y in vertices
    )


def same_area(share: float) -> Same:
    """Geometries whose polygons differ by at most a share of their area."""

    def same(ours: str, theirs: str) -> bool:
        a, b = (shapely.make_valid(shape).buffer(0) for shape in shapely.from_wkt([ours, theirs]))
        return bool(
            shapely.from_wkt(ours).is_valid
            and a.symmetric_difference(b).area <= share * max(b.area, 1e-9) + 1e-12
        )

    return same


CLOSE = within(1e-9, 1e-11)


@dataclass
class Check:
    """An expression over the geometries `a` and `b` and the fraction `f`, on some tables."""

    expression: str
    same: Same
    tables: str
    where: str = "true"


def checks() -> list[Check]:
    """At least one for each function."""
    every, valid, flat = "grid free real zm invalid", "grid free real zm", "grid free real"
    found: list[Check] = []

    def add(
        same: Same, tables: str, expressions: str, where: str = "true", text: bool = False
    ) -> None:
        for expression in filter(None, map(str.strip, expressions.split(";"))):
            found.append(
                Check(f"ST_AsText({expression})" if text else expression, same, tables, where)
            )

    def calls(names: str, arguments: str) -> str:
        return ";".join(f"ST_{name}({arguments})" for name in names.split())

    simple = "GeometryType(a) NOT LIKE 'GEOMETRYC%' AND GeometryType(b) NOT LIKE 'GEOMETRYC%'"
    add(
        identical,
        every,
        calls(
            (
                "AsText AsEWKT AsGeoJSON GeometryType Dimension IsEmpty IsClosed IsValid "
                "NPoints NumGeometries NumInteriorRings SRID"
            ),
            "a",
        ),
    )
    add(
        identical,
        every,
        (
            "GeometryType(a); ST_AsText(a, 3); ST_AsGeoJSON(a, 2); a::text; ST_AsHexEWKB(a); "
            "ST_AsEWKT(ST_SetSRID(a, 3857)); ST_AsGeoJSON(ST_SetSRID(a, 3857)); "
            "encode(ST_AsBinary(a), 'hex'); encode(ST_AsEWKB(ST_SetSRID(a, 4326)), 'hex')"
        ),
    )
    add(identical, valid, "ST_IsValidReason(a); ST_GeoHash(a, 9); ST_GeoHash(a)")
    add(CLOSE, every, calls("X Y Z M Length Perimeter Area", "a"))
    add(CLOSE, valid, calls("XMin XMax YMin YMax", "a") + "; ST_AsText(ST_Envelope(a))")
    add(
        CLOSE,
        every,
        calls("StartPoint EndPoint ExteriorRing Reverse Force2D FlipCoordinates Multi", "a"),
        text=True,
    )
    add(
        CLOSE,
        every,
        """
        ST_GeomFromText(ST_AsText(a)); ST_GeomFromEWKT(ST_AsEWKT(a));
        ST_GeomFromWKB(ST_AsBinary(a)); ST_GeomFromEWKB(ST_AsEWKB(a));
        ST_GeomFromGeoJSON(ST_AsGeoJSON(a)); ST_GeometryN(a, 1); ST_GeometryN(a, 2);
        ST_InteriorRingN(a, 1); ST_PointN(a, 2); ST_PointN(a, -2); ST_Translate(a, f, 2);
        ST_Translate(a, f, 2, 3); ST_SnapToGrid(a, f * 3);
        ST_SnapToGrid(a, 0.5, 0.25, 2, sqrt(f)); ST_Segmentize(a, f + 0.5); ST_Point(f, 2);
        ST_MakePoint(f, 2, 3, 4); ST_MakeEnvelope(0, f, 2, 3); ST_MakeLine(a, b);
        ST_Collect(a, b); ST_MakePolygon(ST_ExteriorRing(a)); ST_LineInterpolatePoint(a, f);
        ST_LineSubstring(a, f / 2, f); ST_Project(a, 3, f * 6)""",
        text=True,
    )
    add(CLOSE, every, "ST_Simplify(a, f * 2); ST_Simplify(a, f * 2, true)", text=True)
    add(
        CLOSE,
        flat,
        "ST_Centroid(a); ST_Expand(a, f); ST_Expand(a, f, 2); ST_ConvexHull(a)",
        text=True,
    )
    add(CLOSE, flat, "ST_PointOnSurface(a)", "ST_Dimension(a) = 2", text=True)
    add(CLOSE, flat, "ST_Distance(ST_PointOnSurface(a), ST_Centroid(a))")
    add(same_points, flat, "ST_Boundary(a)", simple, text=True)
    add(within(1e-9, 1e-3), flat, "ST_Transform(ST_SetSRID(a, 4326), 3857)", text=True)
    add(
        within(1e-9, 1e-2),
        "grid",
        "ST_Transform(ST_SetSRID(a, 4326), 32631); ST_Transform(ST_SetSRID(a, 4326), 3035)",
        text=True,
    )
    add(
        identical,
        valid,
        calls(
            (
                "Intersects Disjoint Contains Within Covers CoveredBy Touches Crosses Overlaps "
                "Equals Relate"
            ),
            "a, b",
        )
        + "; ST_Relate(a, b, 'T*T***T**'); ST_DWithin(a, b, f * 3)",
    )
    add(identical, "grid", "a && b")
    add(CLOSE, valid, "ST_LineLocatePoint(a, b)", "NOT ST_IsEmpty(a) AND NOT ST_IsEmpty(b)")
    add(
        CLOSE,
        valid,
        (
            "ST_Distance(a, b); a <-> b; ST_Azimuth(a, b); ST_Length(ST_ShortestLine(a, b)); "
            "ST_Distance(ST_ClosestPoint(a, b), b); ST_Distance(ST_ClosestPoint(a, b), a)"
        ),
    )
    add(
        same_points,
        flat,
        calls("Intersection Union Difference", "a, b") + "; ST_UnaryUnion(a); ST_MakeValid(a)",
        text=True,
    )
    add(same_points, flat, "ST_SymDifference(a, b)", simple, text=True)
    add(same_area(1e-9), "invalid", "ST_MakeValid(a)", text=True)
    add(identical, flat, "ST_IsValid(ST_SimplifyPreserveTopology(a, f * 2))")
    add(
        same_area(0.02),
        "grid free",
        (
            "ST_Buffer(a, f + 0.1); ST_Buffer(a, f + 0.1, 2); "
            "ST_Buffer(a, 0.2, 'endcap=square join=mitre'); "
            "ST_Buffer(a, 0.1, 'endcap=flat join=bevel'); ST_Buffer(a, -0.05); ST_Buffer(a, 0)"
        ),
        text=True,
    )
    add(same_area(0.02), "real", "ST_Buffer(a, f / 100); ST_Buffer(a, -0.0001)", text=True)

    earth, one, two = "earth real", "a::geography", "a::geography, b::geography"
    add(identical, "earth", calls("Covers CoveredBy", two))
    add(
        identical,
        earth,
        calls("Intersects", two)
        + f"; ST_DWithin({two}, f * 500000); ST_DWithin({two}, f * 500000, false)",
    )
    add(
        within(1e-7, 1e-2),
        earth,
        calls("Length Perimeter Area", one)
        + (
            f"; ST_Length({one}, false); ST_Distance({two}); ST_Distance({two}, false); "
            "ST_DistanceSphere(a, b); a::geography <-> b::geography"
        ),
    )
    add(
        within(1e-9, 1e-9),
        earth,
        (
            f"ST_Azimuth({two}); ST_AsText(ST_Project({one}, f * 1e6, f * 6)); "
            f"ST_AsText(ST_Segmentize({one}, 50000)); ST_AsText(ST_GeogFromText(ST_AsText(a))); "
            "ST_AsText(ST_GeogFromWKB(ST_AsBinary(a)))"
        ),
    )
    add(within(1e-2, 1), earth, f"ST_Area(ST_Buffer({one}, 1000))", "GeometryType(a) = 'POINT'")
    return found


def tables(seed: int, rows: int, real: list[Path]) -> dict[str, list[tuple[str, str, float]]]:
    """Pairs of geometries as WKT, each with a fraction."""
    chance = random.Random(seed)

    def pairs(
        make: Callable[[], tuple[str, str]], count: int = rows
    ) -> list[tuple[str, str, float]]:
        return [(*make(), round(chance.random(), 3)) for _ in range(count)]

    def on_earth() -> tuple[str, str]:
        x, y = chance.choice(
            [(180.0, 0.0), (0.0, 85.0), (chance.uniform(-170, 170), chance.uniform(-70, 70))]
        )
        shapes = around(chance, x, y, 3)
        return shapes.any(collections=False), shapes.any(collections=False)

    def with_z_or_m() -> tuple[str, str]:
        shapes = on_grid(chance, chance.choice(["Z", "M", "ZM"]))
        return shapes.any(), shapes.any()

    grid, free = on_grid(chance), around(chance, 20, 40, 5)
    made = {
        "grid": pairs(lambda: (grid.any(), grid.any())),
        "free": pairs(lambda: (free.any(), free.any())),
        "zm": pairs(with_z_or_m, rows // 4),
        "invalid": pairs(lambda: (free.any(False), grid.any(False)), rows // 2),
        "earth": pairs(on_earth),
        "real": [],
    }
    for path in real:
        shapes = shapely.from_wkb(pyarrow.parquet.read_table(path)["geometry"].to_pylist())
        near = shapely.STRtree(shapes).query(shapes).T.tolist()
        for a, b in chance.sample(near, min(len(near), rows // 20)):
            other = chance.choice([shapes[b], shapes[b], shapes[b].boundary, shapes[b].centroid])
            made["real"].append((shapes[a].wkt, other.wkt, round(chance.random(), 3)))
    return made


def differences(
    check: Check, table: str, ours: Terrane, peer: psycopg.Connection
) -> tuple[int, list[tuple[int, str, str]]]:
    """How many rows were compared, and those that differ."""
    body = (
        f"BEGIN RETURN ({check.expression})::text; EXCEPTION WHEN OTHERS THEN RETURN "
        f"'{FAILED}'; END"
    )
    peer.execute(
        (
            "CREATE OR REPLACE FUNCTION answer(a geometry, b geometry, f float8) RETURNS text "
            f"LANGUAGE plpgsql AS $${body}$$"
        ).encode()
    )
    answers = peer.execute(
        f"SELECT id, coalesce(answer(a, b, f), '') FROM {table} WHERE {check.where}".encode()
    ).fetchall()
    expected = {key: answer for key, answer in answers if answer != FAILED}

    def ask(keys: list[int]) -> list[tuple[int, str]]:
        try:
            listed = ",".join(map(str, keys))
            found = ours.run(f"SELECT id, {check.expression} FROM {table} WHERE id IN ({listed})")
            return [(int(key), answer) for key, answer in found.rows()]
        except Refused as error:
            half = len(keys) // 2
            return ask(keys[:half]) + ask(keys[half:]) if half else [(keys[0], str(error))]

    def agrees(answer: str, wanted: str) -> bool:
        is_value = answer != "" and wanted != "" and not answer.startswith("Error")
        return answer == wanted or is_value and check.same(answer, wanted)

    found = ask(list(expected)) if expected else []
    return len(found), [
        (key, answer, expected[key]) for key, answer in found if not agrees(answer, expected[key])
    ]


def over_groups(ours: Terrane, peer: psycopg.Connection) -> list[str]:
    """The aggregates, ST_Dump and ST_ClusterDBSCAN: those whose answers differ."""
    clustered = (
        "SELECT id, ST_ClusterDBSCAN(ST_Centroid(a), 0.12, 2) OVER () AS c FROM free WHERE NOT "
        "ST_IsEmpty(a)"
    )
    queries = [
        (
            CLOSE,
            "SELECT ST_AsText(ST_Collect(a ORDER BY id)) FROM grid GROUP BY id / 4 ORDER BY id / 4",
        ),
        (
            CLOSE,
            (
                "SELECT ST_AsText(ST_MakeLine(a ORDER BY id DESC)) FROM grid WHERE "
                "GeometryType(a) IN ('POINT', 'LINESTRING') GROUP BY id / 30 ORDER BY id / 30"
            ),
        ),
        (
            CLOSE,
            "SELECT ST_AsText(ST_Extent(a)::geometry) FROM free GROUP BY id / 4 ORDER BY id / 4",
        ),
        (same_points, "SELECT ST_AsText(ST_Union(a)) FROM free GROUP BY id / 5 ORDER BY id / 5"),
        (
            CLOSE,
            (
                "SELECT ST_AsText(part) FROM (SELECT id, (ST_Dump(a)).geom AS part FROM grid) "
                "t ORDER BY id, ST_AsBinary(part)"
            ),
        ),
        (
            identical,
            f"SELECT min(id) || ' ' || count(*) FROM ({clustered}) t GROUP BY c ORDER BY min(id)",
        ),
    ]
    differing = []
    for same, query in queries:
        found = [row[0] for row in ours.run(query).rows()]
        expected = [row[0] or "" for row in peer.execute(query.encode())]
        wrong = [
            (a, b)
            for a, b in zip(found, expected, strict=False)
            if a != b and not (a and b and same(a, b))
        ]
        if wrong or len(found) != len(expected):
            differing.append(
                f"{query}: {len(wrong)} of {len(found)} and {len(expected)} rows {wrong[:1]}"[:900]
            )
    return differing


def main() -> None:
    """Prints the differences, and fails if there are any."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", nargs="*", type=Path, help="GeoParquet files of valid polygons")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--only", default="", help="a regular expression that picks checks")
    parser.add_argument("--examples", type=int, default=1)
    arguments = parser.parse_args()
    made = tables(arguments.seed, arguments.rows, arguments.real)
    compared = differing = 0
    with postgis() as peer, Terrane(":memory:") as ours:
        for name, rows in made.items():
            values = ",".join(f"({key}, '{a}', '{b}', {f})" for key, (a, b, f) in enumerate(rows))
            create = f"CREATE TABLE {name} (id integer, a geometry, b geometry, f double precision)"
            for statement in [create] + [f"INSERT INTO {name} VALUES {values}"] * bool(rows):
                ours.run(statement)
                peer.execute(statement.encode())
        for check in filter(lambda check: re.search(arguments.only, check.expression), checks()):
            for table in check.tables.split():
                count, wrong = differences(check, table, ours, peer)
                compared, differing = compared + count, differing + len(wrong)
                if wrong:
                    print(
                        f"{check.expression} on {table}: {len(wrong)} of {count} differ",
                        file=sys.stderr,
                    )
                wrong.sort(key=lambda row: len(str(made[table][row[0]])))
                for key, answer, wanted in wrong[: arguments.examples]:
                    a, b, f = made[table][key]
                    given = f"a={a[:200]}" + f" b={b[:200]}" * bool(
                        re.search(r"\bb\b", check.expression)
                    )
                    print(
                        f"  {given} f={f}\n  terrane {answer[:200]}\n  PostGIS {wanted[:200]}",
                        file=sys.stderr,
                    )
        groups = [] if arguments.only else over_groups(ours, peer)
    print(*groups, f"{compared:,} answers compared, {differing:,} differ", sep="\n")
    page = (ROOT / "docs/functions.md").read_text()
    source = Path(__file__).read_text() + "".join(check.expression for check in checks())
    unchecked = {
        name for name in re.findall(r"\| `(\w+)\(", page) if name.removesuffix("_Agg") not in source
    }
    print("Not PostGIS's, or an operator there:", *sorted(unchecked), file=sys.stderr)
    sys.exit(ANSWERS_DIFFER if differing or groups else 0)


if __name__ == "__main__":
    main()
