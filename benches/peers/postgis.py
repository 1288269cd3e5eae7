"""A PostGIS server of its own, from conda-forge, for as long as a comparison needs it."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from conda import installed
from engine import ROOT

PREFIX = Path(os.environ.get("POSTGIS_PREFIX", ROOT / "target/postgis"))


@contextmanager
def postgis_server(tcp: bool = False) -> Iterator[str]:
    """The address of a fresh database: a socket in a folder of its own, or a port on loopback."""
    installed("postgis", PREFIX)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        host, port = unused.getsockname()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [str(PREFIX / "bin" / program), "-D", f"{folder}/data", *arguments]
            environment = {"PROJ_DATA": str(PREFIX / "share/proj")}
            subprocess.run(
                command,
                check=True,
                user=user,
                cwd=folder,
                env=environment,
                stdout=subprocess.DEVNULL,
            )

        Path(folder, "password").write_text(password := secrets.token_hex())
        login = "--username=postgres", "--auth=scram-sha-256", "--pwfile=password"
        run("initdb", *login, "--encoding=UTF8", "--no-sync")
        listening = f"-k {folder} -p {port} -h '{host if tcp else ''}'"
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", listening)
        try:
            yield f"host={host if tcp else folder} port={port} user=postgres password={password}"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def postgis() -> Iterator[psycopg.Connection]:
    """A connection to a fresh database."""
    with postgis_server() as address, psycopg.connect(address, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION postgis")
        yield connection
