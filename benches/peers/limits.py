"""Goes far past each stated limit, in a process that is stopped if it takes much time or memory."""

import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import Popen
from urllib.parse import urlsplit

import adbc_driver_flightsql.dbapi as flight
import psycopg
from engine import Refused, Terrane, peak_bytes

from server import PASSWORD, Server

MOST_SECONDS = 10
MOST_BYTES = 1 << 30
MIB = 1 << 20


def statements(folder: Path) -> dict[str, str]:
    """The last statement of each script is the one to refuse."""
    (folder / "open.csv").write_text('a,b\n1,"' + "x" * 600 * MIB)
    (folder / "deep.json").write_text('{"a":' + "[" * 100_000 + "]" * 100_000 + "}")
    views = "".join(f"CREATE VIEW v{n + 1} AS FROM v{n};" for n in range(32))
    columns = ", ".join(f"c{n} INT" for n in range(100_000))
    return {
        "a statement of 200 MiB": f"SELECT '{'x' * 200 * MIB}'",
        "a chain of 100,000 operators": "SELECT 1" + " + 1" * 100_000,
        "100,000 nested brackets": f"SELECT {'(' * 100_000}1{')' * 100_000}",
        "10,000 nested subqueries": f"{'FROM (' * 10_000}SELECT 1{')' * 10_000}",
        "100,000 tables in a statement": "FROM range(1)" + ", range(1)" * 100_000,
        "views 34 deep": f"CREATE VIEW v0 AS SELECT 1;{views}CREATE VIEW v33 AS FROM v32",
        "100,000 columns": f"CREATE TABLE t ({columns})",
        "collections 100,000 deep": f"SELECT '{'GEOMETRYCOLLECTION(' * 100_000}'::GEOMETRY",
        "a geometry of 10¹² vertices": "SELECT ST_Segmentize('LINESTRING(0 0, 1e6 0)', 1e-6)",
        "WKB that claims 2³² vertices": "SELECT '0102000000ffffffff'::GEOMETRY",
        "a CSV row of 600 MiB": f"FROM '{folder}/open.csv'",
        "JSON 100,000 deep": f"FROM '{folder}/deep.json'",
    }


@contextmanager
def capped(process: Popen[str]) -> Iterator[None]:
    """Kills the process if it passes either cap."""
    ended, deadline = threading.Event(), time.monotonic() + MOST_SECONDS

    def watch() -> None:
        while not ended.wait(0.02):
            with suppress(OSError, IndexError):
                if time.monotonic() > deadline or peak_bytes(process.pid) > MOST_BYTES:
                    process.kill()

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        ended.set()


def report(name: str, process: Popen[str], attempt: Callable[[], str]) -> None:
    """The process must outlive its refusal."""
    with capped(process):
        started = time.perf_counter()
        refusal = attempt()
        seconds = time.perf_counter() - started
    assert process.poll() is None, name
    peak = peak_bytes(process.pid) // MIB
    print(f"| {name} | {refusal} | {seconds * 1000:,.0f} | {peak} |", flush=True)


def refusal_of(engine: Terrane, script: str) -> str:
    """Its SQLSTATE."""
    try:
        for sql in script.split(";"):
            engine.run(sql)
    except Refused as refusal:
        print(str(refusal)[:150], file=sys.stderr)
        return str(refusal).rpartition("SQLSTATE ")[2][:5]
    raise AssertionError(f"{script[:50]} was not refused")


def by_postgres(server: Server) -> str:
    """A query whose length says a gigabyte."""
    with psycopg.connect(server.postgres) as connection:
        wire = socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        wire.settimeout(MOST_SECONDS)
        wire.sendall(b"Q" + struct.pack("!i", 1 << 30))
        return wire.recv(1000).split(b"\0C")[1][:5].decode()


def by_http(server: Server) -> str:
    """A body of a gigabyte, until the server hangs up."""
    address = urlsplit(server.http)
    head = f"POST /sql HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {PASSWORD}\r\n"
    with socket.create_connection((address.hostname, address.port or 0)) as wire:
        wire.sendall(f"{head}Content-Length: {1 << 30}\r\n\r\n".encode())
        with suppress(ConnectionError):
            for _ in range(1024):
                wire.sendall(b" " * MIB)
        return wire.recv(2000).split(b'"sqlstate":"')[1][:5].decode()


def by_flight(server: Server) -> str:
    """A statement of 200 MiB."""
    login = {"username": "terrane", "password": PASSWORD}
    login["adbc.flight.sql.client_option.with_max_msg_size"] = str(1 << 30)
    with flight.connect(server.flight, login, autocommit=True) as client, client.cursor() as cursor:
        try:
            cursor.execute(" " * 200 * MIB)
        except flight.Error as refusal:
            assert "too large" in str(refusal), refusal
            return "too large"
    raise AssertionError("it was not refused")


def main() -> None:
    """Fails if something is not refused within the caps."""
    print("| input | refusal | ms | the process's peak, MiB |")
    with tempfile.TemporaryDirectory() as folder:
        for name, script in statements(Path(folder)).items():
            with Terrane(":memory:") as engine:
                engine.run("SELECT 1")
                report(name, engine.process, partial(refusal_of, engine, script))
        for name, send in {
            "a PostgreSQL message of 1 GiB": by_postgres,
            "an HTTP body of 1 GiB": by_http,
            "a Flight SQL message of 200 MiB": by_flight,
        }.items():
            with Server(Path(folder) / "served") as server:
                report(name, server.process, partial(send, server))


if __name__ == "__main__":
    main()
