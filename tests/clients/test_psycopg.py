"""psycopg 3, and SQLAlchemy and GeoPandas on it."""

import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import geopandas
import psycopg
import pytest
import shapely
import sqlalchemy
from psycopg import errors

from server import Server

COLUMNS = {
    "bool": True,
    "int2": -2,
    "int4": 2**31 - 1,
    "int8": -(2**63),
    "float4": 1.5,
    "float8": 0.1,
    "numeric": Decimal("-12345678901234.00500"),
    "text": 'it\'s "é"\t\\N\n; --',
    "bytea": b"\0\\\xff",
    "date": date(1999, 12, 31),
    "time": time(1, 2, 3, 400),
    "timestamp": datetime(1969, 3, 1, 8, 0, 10, 1),
    "timestamptz": datetime(2024, 3, 1, 8, tzinfo=UTC),
    "interval": timedelta(days=-3, microseconds=5),
    "text[]": ["a,b", None, '"{}', "NULL", ""],
    "int8[]": [1, None],
}
ROWS = [tuple(COLUMNS.values()), (None,) * len(COLUMNS)]
ENDLESS = "SELECT sum(i) FROM range(1000000000000) g(i)"


def create_all_types(connection: psycopg.Connection) -> None:
    names = (name.replace("numeric", "numeric(30,5)") for name in COLUMNS)
    columns = ", ".join(f"c{place} {name}" for place, name in enumerate(names))
    connection.execute(f"CREATE TABLE t ({columns})".encode())


@pytest.mark.parametrize("mark", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_values_come_back_as_they_went(
    connection: psycopg.Connection, mark: str, binary: bool
) -> None:
    create_all_types(connection)
    cursor = connection.cursor(binary=binary)
    cursor.executemany(f"INSERT INTO t VALUES ({', '.join([mark] * len(COLUMNS))})".encode(), ROWS)
    assert cursor.rowcount == len(ROWS)
    assert cursor.execute("FROM t").fetchall() == ROWS
    for place, value in enumerate(COLUMNS.values()):
        found = cursor.execute(f"SELECT count(*) FROM t WHERE c{place} = {mark}".encode(), [value])
        assert found.fetchone() == (1,), value


@pytest.mark.parametrize("form", ["text", "binary"])
def test_copy(connection: psycopg.Connection, form: str) -> None:
    create_all_types(connection)
    cursor = connection.cursor()
    with cursor.copy(f"COPY t FROM STDIN (FORMAT {form})".encode()) as copy:
        copy.set_types(list(COLUMNS))
        for row in ROWS * 3000:
            copy.write_row(row)
    assert cursor.rowcount == 6000
    with cursor.copy(f"COPY t TO STDOUT (FORMAT {form})".encode()) as copy:
        copy.set_types(list(COLUMNS))
        assert list(copy.rows()) == ROWS * 3000


def test_a_failed_copy_or_batch_changes_nothing(connection: psycopg.Connection) -> None:
    cursor = connection.execute("CREATE TABLE t (i INT PRIMARY KEY)")
    with (
        pytest.raises(errors.InvalidTextRepresentation, match="x"),
        cursor.copy("COPY t FROM STDIN") as copy,
    ):
        copy.write("1\n2\nx\n")
    with pytest.raises(ZeroDivisionError), cursor.copy("COPY t FROM STDIN") as copy:
        copy.write("1\n2\n")
        raise ZeroDivisionError
    with pytest.raises(errors.UniqueViolation):
        cursor.executemany("INSERT INTO t VALUES (%s)", [[1], [2], [1]])
    assert cursor.execute("FROM t").fetchall() == []


def test_parameters_keep_their_digits_and_lists_take_their_items_type(
    connection: psycopg.Connection,
) -> None:
    for number in ["1.2345678901234567890123E-7", "-1.5E+20", "0." + "1" * 38, "0E-3"]:
        assert connection.execute("SELECT %t", [Decimal(number)]).fetchone() == (Decimal(number),)
    with pytest.raises(errors.NumericValueOutOfRange):
        connection.execute("SELECT %s", [10**40 + 1])
    connection.execute(
        "CREATE TABLE t (index BIGINT, key TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    for test, values, count in [
        ("key = ANY", ["a", "c"], 1),
        ("index = ANY", [], 0),
        ("index <> ALL", [], 2),
        ("key <> ALL", ["a"], 1),
    ]:
        assert connection.execute(f"FROM t WHERE {test}(%s)".encode(), [values]).rowcount == count


def test_transactions(server: Server, connection: psycopg.Connection) -> None:
    connection.execute("CREATE TABLE t (i INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)")
    with psycopg.connect(server.postgres) as other:
        other.execute("UPDATE t SET n = n + 1")
        assert connection.execute("UPDATE t SET n = n + 10 RETURNING n").fetchall() == [(10,)]
        with pytest.raises(errors.SerializationFailure):
            other.commit()
        with pytest.raises(errors.DivisionByZero):
            other.execute("SELECT 1 / 0")
        with pytest.raises(errors.InFailedSqlTransaction):
            other.execute("SELECT 1")
        other.rollback()
        other.execute("DELETE FROM t")
    assert connection.execute("FROM t").fetchall() == []


def test_cancel_and_deadline(connection: psycopg.Connection) -> None:
    connection.execute("CREATE TABLE t (i BIGINT)")
    threading.Timer(0.5, connection.cancel_safe).start()
    with pytest.raises(errors.QueryCanceled, match="request"):
        connection.execute(f"INSERT INTO t {ENDLESS}".encode())
    connection.execute("SET deadline = '50 ms'")
    with pytest.raises(errors.QueryCanceled, match="deadline"):
        connection.execute(f"INSERT INTO t {ENDLESS}".encode())
    connection.execute("RESET deadline")
    assert connection.execute("FROM t").fetchall() == []


def test_a_subscription_gives_each_commit_at_once(
    server: Server, connection: psycopg.Connection
) -> None:
    connection.execute("CREATE TABLE t (i INT)")
    connection.execute("CREATE CONTINUOUS QUERY q AS FROM t WHERE i > 0")
    with psycopg.connect(server.postgres, autocommit=True) as reader:
        changes = reader.cursor().stream("SUBSCRIBE q SINCE 0")
        for number in range(1, 4):
            connection.execute("INSERT INTO t VALUES (%s), (-1)", [number])
            assert next(changes)[1:] == (1, number)
        del changes
        assert reader.execute("SELECT 1").fetchone() == (1,)


def test_geopandas_reads_geometries(server: Server, connection: psycopg.Connection) -> None:
    shapes = [shapely.Point(1, 2), shapely.box(0, 0, 3, 4), None]
    connection.execute("CREATE TABLE places (id INT, geom GEOMETRY(Geometry, 4326))")
    rows = [(place, shape and shape.wkb_hex) for place, shape in enumerate(shapes)]
    connection.cursor().executemany("INSERT INTO places VALUES (%s, %s)", rows)
    engine = sqlalchemy.create_engine(server.postgres.replace("postgresql", "postgresql+psycopg"))
    frame = geopandas.read_postgis("SELECT * FROM places ORDER BY id", engine)
    assert list(frame.geometry) == shapes
    assert frame.crs.to_epsg() == 4326
    assert sqlalchemy.inspect(engine).get_table_names() == ["places"]
    engine.dispose()


def test_sigterm_keeps_what_was_committed_and_no_more(tmp_path: Path) -> None:
    with Server(tmp_path) as server:
        open_one, busy = (psycopg.connect(server.postgres) for _ in range(2))
        open_one.execute("CREATE TABLE t AS SELECT 1 AS i")
        open_one.commit()
        open_one.execute("INSERT INTO t VALUES (2)")
        threading.Timer(0.5, server.process.terminate).start()
        with pytest.raises(errors.AdminShutdown):
            busy.execute(ENDLESS.encode())
        assert server.process.wait(60) == 0
    with Server(tmp_path) as server, psycopg.connect(server.postgres) as connection:
        assert connection.execute("FROM t").fetchall() == [(1,)]


def test_an_inner_block_that_fails_undoes_only_itself(server: Server) -> None:
    with psycopg.connect(server.postgres, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (id INT PRIMARY KEY)")
        with connection.transaction():
            connection.execute("INSERT INTO t VALUES (1)")
            with pytest.raises(errors.UniqueViolation), connection.transaction():
                connection.execute("INSERT INTO t VALUES (2), (1)")
            connection.execute("INSERT INTO t VALUES (%s)", [3])
        assert connection.execute("FROM t ORDER BY id").fetchall() == [(1,), (3,)]


def test_text_is_read_as_postgresql_reads_it(server: Server) -> None:
    with psycopg.connect(server.postgres, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (day DATE, seen TIMESTAMP, words TEXT[])")
        words = ["'tis", "[a", "dogs'"]
        given = ["2024-01-01T00:00:00.000+02:00", "2024-01-01 10:00:00-05", words]
        connection.execute("INSERT INTO t VALUES (%s, %s, %t)", given)
        with connection.cursor().copy("COPY t FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write("day,seen,words\r2024-01-02 +02,,\r")
        assert connection.execute("FROM t ORDER BY day").fetchall() == [
            (date(2024, 1, 1), datetime(2024, 1, 1, 10), words),
            (date(2024, 1, 2), None, None),
        ]
