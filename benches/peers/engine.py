"""Drives the terrane binary through a pipe, as the comparisons need it."""

import csv
import io
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TERRANE", ROOT / "target/release/terrane"))
BENCH = BINARY.with_name("terrane-bench")
THREADS = 2
# An exit status that tells a finished comparison from a crash.
ANSWERS_DIFFER = 3
csv.field_size_limit(1 << 30)


def peak_bytes(process: int) -> int:
    """The most memory that a process has had, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Refused(Exception):
    """A statement failed."""


@dataclass
class Answer:
    """A statement's CSV, and its time as terrane measured it, parsing and printing included."""

    text: str
    seconds: float

    def rows(self) -> list[list[str]]:
        """The fields of each row. NULL and the empty string are both empty."""
        return [row or [""] for row in csv.reader(io.StringIO(self.text))]


class Terrane:
    """One process, with one session."""

    def __init__(self, database: Path | str, *options: str, threads: int = THREADS) -> None:
        flags = ["--format=csv", "--no-header", "--timer", "--keep-going", f"--threads={threads}"]
        self.process = subprocess.Popen(
            [BINARY, database, *flags, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, sql: str) -> Answer:
        """Runs one statement."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(sql.strip().removesuffix(";") + "\n;")
        self.process.stdin.flush()
        lines: list[str] = []
        for line in self.process.stdout:
            if line.startswith("Time: "):
                return Answer("".join(lines), float(line.split()[1]) / 1000)
            if line.startswith("Error: "):
                raise Refused(line.strip())
            lines.append(line)
        raise RuntimeError(f"terrane ended during {sql[:200]}: {''.join(lines)[-500:]}")

    def peak_bytes(self) -> int:
        """The most memory that the process has had, on Linux."""
        return peak_bytes(self.process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.process.communicate()
