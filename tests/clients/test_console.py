"""The console, in headless Chromium. SCREENSHOTS names a folder for pictures of each view."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from engine import BINARY, ROOT
from playwright.sync_api import Page, expect, sync_playwright

from server import PASSWORD, Server

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;"
PICTURE = "document.getElementById('map').toDataURL()"
expect.set_options(timeout=30_000)


@pytest.fixture
def page() -> Iterator[Page]:
    """It fails the test if a script fails, opens a dialog, or asks anything of another host."""
    faults: list[str] = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda _: faults.append("a request"))
        yield page
    assert not faults


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def run(page: Page, sql: str) -> None:
    page.get_by_label("SQL").fill(sql)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#cancel")).to_be_hidden()


def wait_for_another_picture(page: Page, before: str) -> None:
    while page.evaluate(PICTURE) == before:
        page.wait_for_timeout(50)


def test_it_asks_for_the_password_and_shows_rows_on_a_map(
    page: Page, server: Server, tmp_path: Path
) -> None:
    shutil.copy(ROOT / "examples/data/ships.csv", tmp_path / "files")
    page.goto(f"{server.http}#password=wrong&sql=CREATE+TABLE+planted+(id+INT)")
    expect(page.locator("#hint")).to_have_text("That password is wrong.")
    photograph(page, "password")
    page.get_by_label("password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator("#tables")).to_have_text("none yet")

    before = page.evaluate(PICTURE)
    run(page, "CREATE TABLE ships AS FROM 'ships.csv'; SELECT vesselname, sog, lon, lat FROM ships")
    expect(page.locator("#tables")).to_have_text("ships")
    expect(page.locator("td").first).to_have_text("SAMUEL I NEWHOUSE")
    wait_for_another_picture(page, before)
    photograph(page, "ships")
    run(page, "SELECT 9007199254740993, NULL, 'LINESTRING(-74 41, -9 39, 18 -34)'::GEOGRAPHY")
    expect(page.locator("td")).to_contain_text(["9007199254740993", "NULL", "LINESTRING"])
    photograph(page, "world")
    run(page, "SELECT nme FROM ships")
    expect(page.get_by_role("alert")).to_contain_text("42703")

    page.get_by_label("SQL").fill("SELECT sum(i) FROM range(1000000000000) g(i)")
    page.get_by_role("button", name="Run").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Cancelled")


def test_users_text_stays_text_everywhere(
    page: Page, server: Server, connection: psycopg.Connection
) -> None:
    name = f'"{HOSTILE}"'
    connection.execute(f"CREATE TABLE {name} ({name} TEXT, at GEOMETRY)")
    connection.execute(f'CREATE CONTINUOUS QUERY "/{HOSTILE}?" AS FROM {name}')
    page.goto(f"{server.http}#password={PASSWORD}")
    page.locator("#continuous button").click()
    expect(page.locator("#live-status")).to_have_text(f"/{HOSTILE}?: 0 rows, 0 changes")
    connection.execute(f"INSERT INTO {name} VALUES (%s, 'POINT(1 2)')", [HOSTILE])
    expect(page.locator("#feed")).to_contain_text(f"{HOSTILE}: {HOSTILE}")

    page.locator("#tables").get_by_text(HOSTILE, exact=True).click()
    expect(page.locator("td").first).to_have_text(HOSTILE)
    expect(page.locator("th").first).to_contain_text(HOSTILE)
    page.locator("#map").hover()
    expect(page.locator("#picked")).to_contain_text(HOSTILE)
    run(page, f"SELECT '{HOSTILE}'::INT")
    expect(page.get_by_role("alert")).to_contain_text(HOSTILE)
    photograph(page, "hostile")
    page.get_by_role("button", name="Layouts").click()
    expect(page.locator(".column").first).to_have_text(HOSTILE)
    assert page.locator("main img, main script").count() == 0


def test_the_demo_moves_on_the_map(page: Page) -> None:
    command = [BINARY, "demo", "--http=0", "--vehicles=3000", "--fences=1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line.split()[-1] for line in demo.stdout if "http://" in line))
            expect(page.locator("#live-status")).to_have_text(re.compile(r"rows, [1-9].* changes"))
            wait_for_another_picture(page, page.evaluate(PICTURE))
            photograph(page, "demo")
            page.get_by_role("button", name="Scheduler").click()
            expect(page.locator("polyline").first).to_have_attribute("points", re.compile(r"\d"))
            photograph(page, "scheduler")
            page.get_by_role("button", name="Layouts").click()
            expect(page.locator("#layouts")).to_contain_text("heading")
            photograph(page, "layouts")
        finally:
            demo.terminate()
