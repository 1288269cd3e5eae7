"""A PostGIS server of its own, from conda-forge, for as long as a comparison needs it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from engine import ROOT

PREFIX = Path(os.environ.get("POSTGIS_PREFIX", ROOT / "target/postgis"))


@contextmanager
def postgis() -> Iterator[psycopg.Connection]:
    """A connection to a fresh database, through a socket in a folder of its own."""
    if not (PREFIX / "bin/postgres").exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", PREFIX, *channel, "postgis"], check=True
        )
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

        run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -h ''")
        try:
            with psycopg.connect(host=folder, user="postgres", autocommit=True) as connection:
                connection.execute("CREATE EXTENSION postgis")
                yield connection
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
