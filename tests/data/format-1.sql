-- Made tests/data/format-1, with the first release. It has every kind of object, stored and still in the log.
CREATE TABLE vans (
  id BIGINT PRIMARY KEY, seen TIMESTAMP, place GEOMETRY(Point, 4326), "Name" VARCHAR(20) DEFAULT 'new',
  cost DECIMAL(9, 2) CHECK (cost >= 0), tags TEXT[]
) WITH (event_time = 'seen', valid_for = '1 hour', clock = 'event', layout = '(id, seen), (place)');
CREATE TABLE zones AS SELECT 1 AS zone, ST_MakeEnvelope(0, 0, 10, 10, 4326) AS area;
CREATE VIEW everything AS SELECT * FROM vans;
CREATE CONTINUOUS QUERY inside WITH (retain = '100000 days') AS SELECT zone, id FROM zones JOIN vans ON ST_Intersects(area, place);
INSERT INTO vans SELECT i, to_timestamp(i), ST_Point(i, i), 'van ' || i, i / 4.0, ['t' || (i % 3)] FROM range(50) t(i);
OPTIMIZE;
DELETE FROM vans WHERE id % 10 = 3;
INSERT OR REPLACE INTO vans (id, seen, place) VALUES (40, to_timestamp(60), ST_Point(5, 5));
