"""The statements that spatial.py times. Both engines get the same text."""


def join(left: str, right: str, condition: str) -> str:
    """Counts the pairs, and sums ids of both sides so that they must be produced."""
    return f"SELECT count(*), sum(a.id), sum(b.id) FROM {left} a JOIN {right} b ON {condition}"


HEADLINE_JOINS = {
    "points in counties": join("points", "counties", "ST_Intersects(a.g, b.g)"),
    "points in taxi zones": join("city_points", "zones", "ST_Intersects(a.g, b.g)"),
    "points within a distance": join("points", "sites", "ST_DWithin(a.g, b.g, 0.05)"),
    "5 nearest points": join("probes", "sites", "ST_KNN(a.g, b.g, 5, false)"),
}

OTHER_JOINS = {
    "parcels meet counties": join("parcels", "counties", "ST_Intersects(a.g, b.g)"),
    "parcels within counties": join("parcels", "counties", "ST_Within(a.g, b.g)"),
    "parcels meet parcels": join("parcels", "parcels", "ST_Intersects(a.g, b.g)"),
    "counties meet counties": join("counties", "counties", "ST_Intersects(a.g, b.g)"),
    "zones meet zones": join("zones", "zones", "ST_Intersects(a.g, b.g)"),
    "tracks meet counties": join("tracks", "counties", "ST_Intersects(a.g, b.g)"),
    "tracks cross counties": join("tracks", "counties", "ST_Crosses(a.g, b.g)"),
    "tracks near sites": join("tracks", "sites", "ST_DWithin(a.g, b.g, 0.05)"),
}

PICKUP, DROPOFF = "ST_GeomFromWKB(t_pickuploc)", "ST_GeomFromWKB(t_dropoffloc)"
OUTLINE, TOWN = "ST_GeomFromWKB(b_boundary)", "ST_GeomFromText('POINT(-111.7610 34.8697)')"
DISTRICT = "ST_MakeEnvelope(-111.9060, 34.7347, -111.6160, 35.0047)"

# The questions of Apache Sedona's SpatialBench that need no downloaded table.
SPATIALBENCH = {
    "q1": f"""SELECT t_tripkey, ST_X({PICKUP}) AS x, ST_Y({PICKUP}) AS y, t_pickuptime,
        ST_Distance({PICKUP}, {TOWN}) AS away FROM trip WHERE ST_DWithin({PICKUP}, {TOWN}, 0.45)
        ORDER BY away, t_tripkey LIMIT 100""",
    "q3": f"""SELECT date_trunc('month', t_pickuptime) AS m, count(t_tripkey), avg(t_distance),
        avg(t_dropofftime - t_pickuptime), avg(t_fare) FROM trip
        WHERE ST_DWithin({PICKUP}, {DISTRICT}, 0.045) GROUP BY m ORDER BY m""",
    "q5": f"""SELECT c_custkey, c_name, date_trunc('month', t_pickuptime) AS m,
        ST_Area(ST_ConvexHull(ST_Collect_Agg({DROPOFF}))), count(*) AS n
        FROM trip JOIN customer ON t_custkey = c_custkey GROUP BY c_custkey, c_name, m
        HAVING n > 5 ORDER BY n DESC, c_custkey, m LIMIT 100""",
    "q7": f"""SELECT t_tripkey, t_distance, metres, t_distance / nullif(metres, 0) AS detour
        FROM (SELECT *, ST_Length(ST_MakeLine({PICKUP}, {DROPOFF})) / 0.000009 AS metres FROM trip)
        ORDER BY detour DESC NULLS LAST, t_distance DESC, t_tripkey LIMIT 100""",
    "q8": f"""SELECT b_buildingkey, b_name, count(*) AS n
        FROM trip JOIN building ON ST_DWithin({PICKUP}, {OUTLINE}, 0.0045)
        GROUP BY b_buildingkey, b_name ORDER BY n DESC, b_buildingkey LIMIT 100""",
    "q9": f"""WITH b AS (SELECT b_buildingkey AS id, {OUTLINE} AS g FROM building),
        pairs AS (SELECT x.id AS first, y.id AS second, ST_Area(x.g) + ST_Area(y.g) AS total,
            ST_Area(ST_Intersection(x.g, y.g)) AS shared
            FROM b x JOIN b y ON x.id < y.id AND ST_Intersects(x.g, y.g))
        SELECT *, shared / nullif(total - shared, 0) AS iou FROM pairs
        ORDER BY iou DESC, first, second LIMIT 100""",
    "q12": f"""SELECT t_tripkey, avg(ST_Distance(t.g, b.g)) AS away
        FROM (SELECT t_tripkey, {PICKUP} AS g FROM trip) t
        JOIN (SELECT {OUTLINE} AS g FROM building) b ON ST_KNN(t.g, b.g, 5, false)
        GROUP BY t_tripkey ORDER BY away DESC, t_tripkey LIMIT 100""",
}

BOX = "ST_GeomFromText('POLYGON((-110 30,-80 32,-85 45,-100 41,-112 44,-110 30))', 4326)"
SPOT = "ST_GeomFromText('POINT(-100 40)', 4326)"
SHIFTED = "ST_Translate(g, 0.01, 0.005)"
# For each table, calls on its geometry `g`. A reader is timed with the writer of its input.
CALLS = {
    "points": f"""
        ST_Point(id, id); ST_MakePoint(id, id); ST_MakeEnvelope(id, id, id + 1, id + 1);
        ST_X(g); ST_Y(g); ST_Z(g); ST_M(g); ST_SRID(g); ST_SetSRID(g, 3857);
        ST_Transform(g, 3857); ST_GeoHash(g, 9); ST_MakeLine(g, {SPOT}); ST_Azimuth(g, {SPOT});
        ST_Distance(g, {SPOT}); ST_DWithin(g, {SPOT}, 5); ST_DistanceSphere(g, {SPOT});
        ST_Project(g, 1, 1); ST_Collect(g, g)""",
    "tracks": f"""
        ST_Length(g); ST_StartPoint(g); ST_EndPoint(g); ST_PointN(g, 2); ST_IsClosed(g);
        ST_LineInterpolatePoint(g, 0.3); ST_LineLocatePoint(g, {SPOT});
        ST_LineSubstring(g, 0.2, 0.7); ST_Segmentize(g, 0.02); ST_Crosses(g, {BOX})""",
    "parcels": f"""
        ST_AsText(g); ST_AsEWKT(g); ST_AsBinary(g); ST_AsEWKB(g); ST_AsGeoJSON(g);
        ST_GeomFromText(ST_AsText(g)); ST_GeomFromWKB(ST_AsBinary(g));
        ST_GeomFromGeoJSON(ST_AsGeoJSON(g)); ST_GeogFromText(ST_AsText(g)); ST_XMin(g);
        ST_XMax(g); ST_YMin(g); ST_YMax(g); ST_GeometryType(g); ST_Dimension(g); ST_IsEmpty(g);
        ST_IsValid(g); ST_IsValidReason(g); ST_NPoints(g); ST_NumGeometries(g);
        ST_GeometryN(g, 1); ST_NumInteriorRings(g); ST_ExteriorRing(g); ST_InteriorRingN(g, 1);
        ST_MakePolygon(ST_ExteriorRing(g)); ST_Area(g); ST_Perimeter(g); ST_Envelope(g);
        ST_Expand(g, 1); ST_Centroid(g); ST_PointOnSurface(g); ST_Boundary(g);
        ST_ConvexHull(g); ST_MakeValid(g); ST_UnaryUnion(g); ST_Simplify(g, 0.01);
        ST_SimplifyPreserveTopology(g, 0.01); ST_SnapToGrid(g, 0.001); ST_Translate(g, 1, 1);
        ST_FlipCoordinates(g); ST_Reverse(g); ST_Force2D(g); ST_Multi(g);
        ST_Intersects(g, {BOX}); ST_Disjoint(g, {BOX}); ST_Contains({BOX}, g);
        ST_Within(g, {BOX}); ST_Covers({BOX}, g); ST_CoveredBy(g, {BOX}); ST_Touches(g, {BOX});
        ST_Overlaps(g, {BOX}); ST_Equals(g, {BOX}); ST_Relate(g, {BOX}); ST_Distance(g, {BOX});
        ST_ClosestPoint(g, {SPOT}); ST_ShortestLine(g, {SPOT}); ST_Buffer(g, 0.01);
        ST_Intersection(g, {SHIFTED}); ST_Union(g, {SHIFTED}); ST_Difference(g, {SHIFTED});
        ST_SymDifference(g, {SHIFTED})""",
    "sites": "ST_Buffer(g, 0.01)",
    "zones": (
        f"ST_Buffer(g, 0.001); ST_IsValid(g); ST_Intersection(g, {SHIFTED}); "
        "ST_SimplifyPreserveTopology(g, 0.0001)"
    ),
}
# An aggregate that needs every value, so that neither engine can skip the call.
FUNCTIONS = {
    f"{call.strip().split('(')[0]} of {table}": f"SELECT count({call}) FROM {table}"
    for table, calls in CALLS.items()
    for call in calls.split(";")
}
