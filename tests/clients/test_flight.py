"""ADBC's Flight SQL driver, and TLS with both protocols."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import adbc_driver_flightsql.dbapi as adbc
import geopandas
import psycopg
import pyarrow as pa
import pytest
import shapely
from adbc_driver_flightsql import DatabaseOptions

from server import PASSWORD, Server

LOGIN = {"username": "anyone", "password": PASSWORD}


@pytest.fixture
def cursor(server: Server) -> Iterator[adbc.Cursor]:
    """One that commits each statement."""
    with adbc.connect(server.flight, LOGIN, autocommit=True) as opened, opened.cursor() as cursor:
        yield cursor


def rows(cursor: adbc.Cursor, sql: str, *parameters: object) -> list[tuple[object, ...]]:
    cursor.execute(sql, parameters or None)
    return cursor.fetchall()


def test_statements_and_parameters(cursor: adbc.Cursor) -> None:
    cursor.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT)")
    cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, "it's"), (2, None)])
    assert cursor.rowcount == 2
    assert rows(cursor, "SELECT name FROM t WHERE id = $1", 1) == [("it's",)]
    with pytest.raises(adbc.Error, match="23505"):
        cursor.executemany("INSERT INTO t VALUES (?, ?)", [(3, "a"), (1, "b")])
    with pytest.raises(adbc.Error, match="22012"):
        rows(cursor, "SELECT 1 / (id - 2) FROM t")
    assert rows(cursor, "DELETE FROM t WHERE name IS NULL RETURNING id") == [(2,)]
    assert rows(cursor, "FROM t") == [(1, "it's")]
    cursor.execute("SET deadline = '50 ms'")
    with pytest.raises(adbc.Error, match="57014"):
        rows(cursor, "SELECT sum(i) FROM range(1000000000000) g(i)")


def test_bulk_ingest(cursor: adbc.Cursor) -> None:
    numbers = range(500_000)
    table = pa.table({"i": numbers, 'odd "name"': [f"row {i:030}" for i in numbers]})
    table = pa.Table.from_batches(table.to_batches(max_chunksize=200_000))
    assert cursor.adbc_ingest('a"; b', table) == len(numbers)
    with pytest.raises(adbc.Error, match="already exists"):
        cursor.adbc_ingest('a"; b', table)
    cursor.execute('FROM "a""; b"')
    assert cursor.fetch_arrow_table().equals(table)
    cursor.adbc_ingest('a"; b', table.slice(0, 2), mode="replace")
    cursor.adbc_ingest('a"; b', table.slice(0, 1), mode="append")
    assert rows(cursor, 'SELECT i FROM "a""; b"') == [(0,), (1,), (0,)]

    frame = geopandas.GeoDataFrame(geometry=[shapely.Point(1, 2)], crs=4326)
    cursor.adbc_ingest("places", pa.table(frame.to_arrow()))
    cursor.execute("FROM places")
    assert geopandas.GeoDataFrame.from_arrow(cursor.fetch_arrow_table()).equals(frame)


def test_an_ingest_whose_source_fails_loads_nothing(cursor: adbc.Cursor) -> None:
    batch = pa.record_batch({"i": [1, 2]})

    def failing() -> Iterator[pa.RecordBatch]:
        yield batch
        time.sleep(0.2)
        raise ZeroDivisionError

    cursor.execute("CREATE TABLE t (i BIGINT)")
    with pytest.raises((adbc.Error, ZeroDivisionError)):
        cursor.adbc_ingest(
            "t", pa.RecordBatchReader.from_batches(batch.schema, failing()), "append"
        )
    assert rows(cursor, "FROM t") == []


def test_transactions(server: Server, cursor: adbc.Cursor) -> None:
    cursor.execute("CREATE TABLE t (i INT)")
    with adbc.connect(server.flight, LOGIN) as other, other.cursor() as writer:
        for number, end in enumerate([other.rollback, other.commit, lambda: None]):
            writer.execute("INSERT INTO t VALUES (?)", [number])
            writer.adbc_ingest("t", pa.table({"i": [number]}), "append")
            assert (number,) not in rows(cursor, "FROM t")
            end()
    assert rows(cursor, "FROM t") == [(1,), (1,)]


def test_catalog(cursor: adbc.Cursor) -> None:
    cursor.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT)")
    connection = cursor.connection
    assert connection.adbc_get_info()["vendor_name"] == "terrane"
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert connection.adbc_get_table_schema("t").types == [pa.int64(), pa.string()]
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    [table] = catalog["catalog_db_schemas"][0]["db_schema_tables"]
    assert [column["column_name"] for column in table["table_columns"]] == ["id", "name"]


def test_a_subscription_gives_each_commit_at_once(
    cursor: adbc.Cursor, connection: psycopg.Connection
) -> None:
    connection.execute("CREATE TABLE t (i INT)")
    connection.execute("CREATE CONTINUOUS QUERY q AS FROM t")
    cursor.execute("SUBSCRIBE q")
    changes = cursor.fetch_record_batch()
    for number in range(3):
        connection.execute("INSERT INTO t VALUES (%s)", [number])
        assert changes.read_next_batch()["i"].to_pylist() == [number]


@pytest.mark.parametrize("login", [{}, LOGIN | {"password": "wrong"}])
def test_the_password_is_needed(server: Server, login: dict[str, str]) -> None:
    with (
        pytest.raises(adbc.Error, match="28P01"),
        adbc.connect(server.flight, login, autocommit=True) as opened,
        opened.cursor() as cursor,
    ):
        rows(cursor, "SELECT 1")


def test_with_tls_only_encrypted_clients_are_let_in(tmp_path: Path) -> None:
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=terrane", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True)
    with Server(tmp_path / "db", f"--tls-cert={certificate}", f"--tls-key={key}") as server:
        with psycopg.connect(
            server.postgres, sslmode="verify-full", sslrootcert=str(certificate)
        ) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)
        with pytest.raises(psycopg.OperationalError, match="only TLS"):
            psycopg.connect(server.postgres, sslmode="disable")
        trusting = LOGIN | {DatabaseOptions.TLS_ROOT_CERTS.value: certificate.read_text()}
        with adbc.connect(server.flight, trusting) as opened, opened.cursor() as cursor:
            assert rows(cursor, "SELECT 1") == [(1,)]
        with pytest.raises(adbc.Error):
            adbc.connect(server.flight.replace("+tls", ""), LOGIN)


def test_ingest_finds_a_table_in_any_letter_case(cursor: adbc.Cursor) -> None:
    cursor.execute("CREATE TABLE ships AS SELECT 1 AS id")
    with pytest.raises(adbc.Error, match="already exists"):
        cursor.adbc_ingest("Ships", pa.table({"id": [8]}))
    cursor.adbc_ingest("Ships", pa.table({"id": [9]}), mode="create_append")
    assert rows(cursor, "FROM ships ORDER BY id") == [(1,), (9,)]


def test_results_have_their_schema_and_fit_messages(cursor: adbc.Cursor) -> None:
    kinds = "arrow_cast('a', 'Dictionary(Int32, Utf8)'), arrow_cast([1], 'LargeList(Int64)')"
    assert rows(cursor, f"SELECT {kinds}") == [("a", [1])]
    uneven = "SELECT CASE WHEN i < 200 THEN repeat('x', 100000) ELSE 'a' END FROM range(8000) g(i)"
    assert len(rows(cursor, uneven)) == 8000
