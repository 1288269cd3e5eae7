"""Reruns the benchmarks, and rewrites their figures in docs/benchmarks.md.

The page says what to run: each block of figures starts with a comment that has its command.
"""

import argparse
import itertools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from engine import ANSWERS_DIFFER, BENCH, ROOT

PAGE = ROOT / "docs/benchmarks.md"
BLOCK = re.compile(r"<!-- figures: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def command_of(words: str, data: Path | None) -> list[str] | None:
    """A script of this folder, or `bench` and a name. None if it needs files that are not there."""
    name, *arguments = words.split()
    command = (
        [str(BENCH)] if name == "bench" else [sys.executable, f"{Path(__file__).parent / name}.py"]
    )
    for argument in arguments:
        if not argument.startswith("DATA/"):
            command.append(argument)
        elif files := data and sorted(data.glob(argument.removeprefix("DATA/"))):
            command.extend(map(str, files))
        else:
            return None
    return command


def as_markdown(output: str) -> Iterator[str]:
    """Lines that start with a bar are a table, header first. Others stay as they are."""
    for paragraph in output.split("\n\n"):
        lines = filter(str.strip, paragraph.splitlines())
        for is_table, run in itertools.groupby(lines, lambda line: line.startswith("|")):
            first, *rest = run
            if not is_table:
                yield "\n".join(["```text", first, *rest, "```"])
                continue
            rule = "|---|" + "--:|" * (first.count("|") - 2)
            yield "\n".join([first, *(() if rest and "-|" in rest[0] else [rule]), *rest])


def machine() -> str:
    """The processor's name, and how many cores there are."""
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text() if details.exists() else "")
    name = re.sub(r"\(\w+\)| Processor| CPU", "", named[1]) if named else platform.machine()
    return f"{name}, {os.cpu_count()} cores"


def rerun(words: str, data: Path | None) -> bool:
    """Rewrites one block, if its benchmark runs to its end. Tells whether all was well."""
    print(f"== {words}", flush=True)
    if (command := command_of(words, data)) is None:
        print("skipped: give --data, with the files that it names")
        return False
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(ended.stdout, flush=True)
    if ended.returncode in (0, ANSWERS_DIFFER):
        parts = [*as_markdown(ended.stdout), f"*{machine()}, {date.today()}.*"]
        block = "\n\n".join([f"<!-- figures: {words} -->", *parts, "<!-- end -->"])
        PAGE.write_text(
            BLOCK.sub(lambda old: block if old[1] == words else old[0], PAGE.read_text())
        )
    return ended.returncode == 0


def main() -> int:
    """Returns 1 if a benchmark was skipped or failed, or an answer differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", help="a regular expression that picks commands"
    )
    parser.add_argument("--data", type=Path, help="the folder of public files that the page lists")
    options = parser.parse_args()
    wanted = [words for words in BLOCK.findall(PAGE.read_text()) if re.search(options.only, words)]
    failed = [words for words in wanted if not rerun(words, options.data)]
    print(f"{len(wanted) - len(failed)} of {len(wanted)} went well", *failed, sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
