"""psql's own commands."""

import contextlib
import subprocess
from pathlib import Path

import psycopg
import pytest

from server import PASSWORD, Server

FLEET = """
CREATE TABLE vehicles (
  id BIGINT PRIMARY KEY, name VARCHAR(20) NOT NULL DEFAULT 'bus',
  fare NUMERIC(7,2) CHECK (fare > 0),
  tags TEXT[], place GEOMETRY(Point, 4326));
CREATE VIEW names AS SELECT name FROM vehicles;
"""


def psql(address: str, *commands: str) -> str:
    """What it prints, errors included."""
    command = ["psql", address, "-XAqt", *(f"--command={one}" for one in commands)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def test_tables_are_described(server: Server) -> None:
    assert psql(server.postgres, FLEET) == ""
    assert (
        psql(server.postgres, r"\d") == "public|names|view|terrane\npublic|vehicles|table|terrane\n"
    )
    assert psql(server.postgres, r"\d vehicles").splitlines() == [
        "id|bigint||not null|",
        "name|character varying(20)||not null|'bus'",
        "fare|numeric(7,2)|||",
        "tags|text[]|||",
        "place|geometry(Point,4326)|||",
    ]
    whole = psql(server.postgres, r"\t off", r"\d vehicles", r"\d+ names")
    assert '"vehicles_pkey" PRIMARY KEY, hash (id)' in whole
    assert "CHECK (fare > 0)" in whole
    assert "SELECT name FROM vehicles" in whole


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (r"\dt veh*", "vehicles"),
        (r"\dt+", "0 bytes"),
        (r"\dv", "names"),
        (r"\di", "vehicles_pkey"),
        (r"\d+ vehicles", "geometry(Point,4326)"),
        (r"\dn", "public|terrane"),
        (r"\l", "terrane|terrane|UTF8"),
        (r"\du", "terrane"),
        ("SELECT f_table_name, srid, type FROM geometry_columns", "vehicles|4326|POINT"),
        ("SELECT version()", "PostgreSQL 16.0 (terrane"),
    ],
)
def test_listings(server: Server, command: str, expected: str) -> None:
    printed = psql(server.postgres, FLEET, command)
    assert expected in printed
    assert "ERROR" not in printed


def test_copy_goes_both_ways(server: Server, tmp_path: Path) -> None:
    given, taken = tmp_path / "in.csv", tmp_path / "out.csv"
    given.write_text('id,note\n1,"a,""b""\nc"\n2,\n3,""\n')
    commands = [rf"\copy t from '{given}' csv header", rf"\copy t to '{taken}' csv header"]
    assert psql(server.postgres, "CREATE TABLE t (id INT, note TEXT)", *commands) == ""
    assert taken.read_text() == given.read_text()


def test_statements_sent_together_take_effect_together(server: Server) -> None:
    both = "INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)"
    printed = psql(
        server.postgres, "CREATE TABLE t (i INT PRIMARY KEY)", both, "SELECT count(*) FROM t"
    )
    assert printed.startswith("ERROR") and printed.endswith("\n0\n")


def test_a_wrong_password_is_refused(server: Server) -> None:
    assert "password authentication failed" in psql(
        server.postgres.replace(PASSWORD, "x"), "SELECT 1"
    )


def test_files_outside_the_allowed_folder_are_out_of_reach(
    connection: psycopg.Connection, tmp_path: Path
) -> None:
    files, secret = tmp_path / "files", tmp_path / "secret.csv"
    secret.write_text("a\n1\n")
    (files / "link.csv").symlink_to(secret)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "secret.csv").write_text("a\n1\n")
    (files / "up").symlink_to(tmp_path / "other")
    (files / "dangling.csv").symlink_to(tmp_path / "made.csv")
    connection.execute("COPY (SELECT 2 AS a) TO 'own.csv'")
    connection.execute("CREATE TABLE t AS FROM 'own.csv'")
    assert connection.execute("FROM t").fetchall() == [(2,)]
    paths = [
        secret,
        "../secret.csv",
        "link.csv",
        "up/secret.csv",
        "*.csv",
        "../*.csv",
        f"file://{secret}",
    ]
    reads = ["FROM '{}'", "FROM read_csv('{}')", "COPY t FROM '{}'", "CREATE VIEW v AS FROM '{}'"]
    writes = ["../made.csv", "up/made.csv", "link.csv", tmp_path / "db" / "made.csv"]
    connection.execute("RESET ALL")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(f"COPY t TO '{files}' (FORMAT csv)".encode())
    with pytest.raises(psycopg.Error, match="own.csv"):
        connection.execute("CREATE CONTINUOUS QUERY q AS FROM 'own.csv'")
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        connection.execute("SET datafusion.execution.batch_size = 1000000000000")
    for sql in [r.format(p) for r in reads for p in paths] + [f"COPY t TO '{p}'" for p in writes]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute(sql.encode())
    with contextlib.suppress(psycopg.Error):
        connection.execute("COPY t TO 'dangling.csv'")
    assert secret.read_text() == "a\n1\n"
    assert not (tmp_path / "made.csv").exists()
