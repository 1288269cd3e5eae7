"""TPC-DS under a memory limit: the answers must be those that it gives with none."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from engine import ANSWERS_DIFFER, BINARY, Terrane
from tpc_queries import published

from cluster import same


def run_all(home: Path, title: str, *options: str) -> list[list[list[str]]]:
    """Prints the peak memory of a new process that runs each query once."""
    answers = []
    with Terrane(home, *options) as engine:
        for number, text in published("tpcds").items():
            answers.append(engine.run(text))
            peak = engine.peak_bytes() / 1e9
            print(f"q{number}: {answers[-1].seconds:.2f} s, {peak:.2f} GB so far", file=sys.stderr)
    print(f"| {title} | {len(answers)} | {peak:.2f} GB |", flush=True)
    return [answer.rows() for answer in answers]


def main() -> int:
    """Fails if a query does, or if an answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", default="10")
    parser.add_argument("--limit", default="2GB")
    parser.add_argument("--database", type=Path, help="a folder in which to keep the tables")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = options.database or Path(folder)
        load = [str(BINARY), "tpcds", str(home), f"--scale={options.scale}", "--queries=3"]
        subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
        print("| memory limit | queries that finish | the process's peak |")
        limited = run_all(home, options.limit, f"--memory-limit={options.limit}")
        unlimited = run_all(home, "the default")
    equal = sum(map(same, limited, unlimited))
    print(f"{equal} of {len(limited)} answers are equal")
    return 0 if equal == len(limited) else ANSWERS_DIFFER


if __name__ == "__main__":
    sys.exit(main())
