"""Starts the real binary as a server on loopback."""

from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest

from server import Server


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    """A server of both protocols, whose clients may use the folder `files`."""
    (tmp_path / "files").mkdir()
    with Server(tmp_path / "db", "--allow-files", str(tmp_path / "files")) as running:
        yield running


@pytest.fixture
def connection(server: Server) -> Iterator[psycopg.Connection]:
    """A psycopg connection that commits each statement."""
    with psycopg.connect(server.postgres, autocommit=True) as opened:
        yield opened
