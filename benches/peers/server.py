"""Runs `terrane serve` on loopback, for the comparisons and for the tests with real clients."""

import os
import subprocess
from pathlib import Path
from typing import Self

from engine import BINARY

PASSWORD = "a-secret"


class Server:
    """One process. It must stop cleanly when asked to."""

    def __init__(self, database: Path, *options: str) -> None:
        self.process = subprocess.Popen(
            [BINARY, "serve", database, "--postgres=0", "--flight=0", "--http=0", *options],
            env=os.environ | {"TERRANE_PASSWORD": PASSWORD},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout
        output = self.process.stdout
        postgres, self.flight, self.http = (output.readline().split()[1] for _ in range(3))
        self.postgres = postgres.replace("@", f":{PASSWORD}@")

    def stop(self) -> int:
        """Sends SIGTERM, and gives the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self.stop() == 0
