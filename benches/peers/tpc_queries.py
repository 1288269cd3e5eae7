"""The TPC's query texts, and the same queries with other parameters."""

import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from engine import ROOT

YEARS = {"tpcds": range(1998, 2003), "tpch": range(1992, 1999)}
STATES = [
    "GA",
    "KY",
    "NM",
    "MT",
    "OR",
    "IN",
    "WI",
    "MO",
    "WV",
    "TX",
    "OH",
    "VA",
    "MS",
    "IL",
    "CO",
    "MN",
    "IA",
    "CA",
    "WA",
    "NE",
]
CATEGORIES = [
    "Sports",
    "Books",
    "Home",
    "Electronics",
    "Jewelry",
    "Men",
    "Women",
    "Music",
    "Shoes",
    "Children",
]
# What the TPC-DS queries without a date select by. The numbers after these are moved.
NUMBERED = (
    r"(i_manufact_id = |i_manufact_id BETWEEN |s_market_id=|ss_quantity BETWEEN \d+ AND "
    r"|t_hour = |hd_dep_count = |ib_lower_bound >= |'reason )(\d+)"
)
# And those that have no such number.
NAMED = {
    "ss_store_sk = 4": ["ss_store_sk = 2", "ss_store_sk = 7"],
    "WHERE ws_ship_customer_sk IS NULL": [
        "WHERE ws_web_page_sk IS NULL",
        "WHERE ws_promo_sk IS NULL",
    ],
}


def published(suite: str) -> dict[int, str]:
    """The texts, from the pinned package that the binary takes its own from."""
    command = ["cargo", "metadata", "--format-version=1", "--locked"]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(p["manifest_path"] for p in packages if p["name"] == "datafusion-distributed")
    files = (Path(manifest).parent / "testdata" / suite / "queries").glob("q*.sql")
    return dict(sorted((int(file.stem[1:]), as_query(file.read_text())) for file in files))


def as_query(text: str) -> str:
    """A script that makes a view, reads it and drops it, as one query."""
    return re.sub(r"(?s)^create view (.*?) as(.*?);(.*?);.*", r"with \1 as (\2) \3", text)


def with_other_years(text: str, years: range, variant: int) -> str:
    """Moves all years alike, and keeps them among those that have data if it can."""
    pattern = rf"\b({'|'.join(map(str, years))})(?=\b|Q\d)(\+\d)?"
    named = [int(year) + int(later or 0) for year, later in re.findall(pattern, text)]
    shifts = sorted([1, -1, 2, -2], key=lambda shift: sum(y + shift not in years for y in named))
    return re.sub(pattern, lambda m: f"{int(m[1]) + shifts[variant]}{m[2] or ''}", text)


def rotated(values: list[str], steps: int) -> Callable[[re.Match[str]], str]:
    """Replaces a quoted value with a later one of the list."""
    return lambda match: f"'{values[(values.index(match[1]) + steps) % len(values)]}'"


def varied(suite: str, text: str, variant: int) -> str:
    """The query with other years, months, states and categories. `variant` is 0 or 1."""
    sign = (1, -1)[variant]
    text = with_other_years(text, YEARS[suite], variant)
    if suite == "tpch":
        return text
    months = {"1176": (12, 24), "1200": (12, -12), "1212": (-12, -24)}
    text = re.sub(r"\b(1176|1200|1212)\b", lambda m: str(int(m[1]) + months[m[1]][variant]), text)
    text = re.sub(NUMBERED, lambda m: f"{m[1]}{int(m[2]) + sign}", text)
    text = re.sub(f"'({'|'.join(STATES)})'", rotated(STATES, sign), text)
    # Classes and colours go with their categories.
    if not re.search(r"i_(class|color) (IN|=) ?\(?'", text):
        text = re.sub(f"'({'|'.join(CATEGORIES)})'", rotated(CATEGORIES, sign), text)
    for old, others in NAMED.items():
        text = text.replace(old, others[variant])
    return text
