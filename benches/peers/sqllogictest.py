"""Runs files of SQLite's sqllogictest corpus through the command line, beside stock DataFusion.

terrane must answer every query that DataFusion answers, and none wrongly.
"""

import argparse
import hashlib
import itertools
import lzma
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import datafusion
from engine import Refused, Terrane

ENGINE = "postgresql"


@dataclass
class Record:
    """A statement or a query, with the expected values of a query."""

    head: list[str]
    sql: str
    expected: list[str]


def records(file: Path, limit: int) -> Iterator[Record]:
    """The first `limit` records that apply to PostgreSQL."""
    with lzma.open(file, "rt") if file.suffix == ".xz" else file.open() as opened:
        text = opened.read()

    def parse(block: str) -> Record | None:
        lines = [line for line in block.splitlines() if line and not line.startswith("#")]
        while lines and lines[0].startswith(("skipif", "onlyif")):
            word, engine = lines.pop(0).split()[:2]
            if (word == "skipif") == (engine == ENGINE):
                return None
        if not lines or not lines[0].startswith(("statement", "query")):
            return None
        end = lines.index("----") if "----" in lines else len(lines)
        return Record(lines[0].split(), "\n".join(lines[1:end]), lines[end + 1 :])

    return itertools.islice(filter(None, map(parse, text.split("\n\n"))), limit)


def is_right(record: Record, rows: list[list[str]]) -> bool:
    """Spells each value by its column's letter, sorts as the record says, and compares."""

    def spell(value: str, letter: str) -> str:
        if value == "" or letter == "T":
            return value or "NULL"
        return str(int(float(value))) if letter == "I" else f"{float(value):.3f}"

    _, letters, order = [*record.head, "nosort"][:3]
    spelled = [list(map(spell, row, letters)) for row in rows]
    values = [
        value for row in (sorted(spelled) if order == "rowsort" else spelled) for value in row
    ]
    if order == "valuesort":
        values.sort()
    digest = hashlib.md5("".join(f"{value}\n" for value in values).encode()).hexdigest()
    return record.expected in (values, [f"{len(values)} values hashing to {digest}"])


def stock_answers(context: datafusion.SessionContext, sql: str) -> bool:
    """Whether DataFusion runs the statement."""
    try:
        context.sql(sql).collect()
    except Exception:  # noqa: BLE001 - it raises nothing more specific
        return False
    return True


def run_file(file: Path, limit: int, database: str) -> Counter[str]:
    """Counts the outcomes, and prints each query that falls short."""
    counts: Counter[str] = Counter()
    stock = datafusion.SessionContext()
    with Terrane(database) as ours:
        for record in records(file, limit):
            if record.head[0] == "statement":
                stock_answers(stock, record.sql)
                ours.run(record.sql)
                continue
            if counts["queries"] == limit // 2:
                # Half the queries read rows in memory, and half read Parquet files.
                ours.run("OPTIMIZE")
            stock_answered = stock_answers(stock, record.sql)
            try:
                rows = ours.run(record.sql).rows()
                outcome, detail = "right" if is_right(record, rows) else "wrong", str(rows[:5])
            except Refused as error:
                outcome, detail = "missed" if stock_answered else "refused", str(error)
            if outcome in ("wrong", "missed"):
                print(
                    f"{outcome}: {record.sql}\n  {detail[:300]}\n  expected {record.expected[:5]}"
                )
            counts.update({"queries": 1, outcome: 1, "DataFusion answers": stock_answered})
    return counts


def main() -> None:
    """Exits with status 1 on a wrong answer, or a refusal of what DataFusion answers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help=".test or .test.xz files")
    parser.add_argument("--records", type=int, default=2000, help="how many of each file's to run")
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as database:
            counts = run_file(file, arguments.records, database)
        assert counts["queries"], f"{file} has no queries"
        print(f"{file.name}: {dict(counts)}", file=sys.stderr)
        total.update(counts)
    print(*(f"{name}: {count:,}" for name, count in total.items()), sep="; ")
    sys.exit(bool(total["wrong"] or total["missed"]))


if __name__ == "__main__":
    main()
