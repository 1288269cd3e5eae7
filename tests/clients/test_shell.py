"""The shell on a pseudo-terminal, as a screen shows it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import pexpect
import pyte
import pytest
from engine import BINARY, ROOT

CTRL_C, CTRL_D, CTRL_R, CTRL_U, UP = "\x03", "\x04", "\x12", "\x15", "\x1b[A"


class Shell:
    def __init__(self, folder: Path, *arguments: str, **variables: str) -> None:
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "xterm"} | variables
        self.screen = pyte.Screen(100, 60)
        self.stream = pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(
            str(BINARY.resolve()),
            list(arguments),
            cwd=folder,
            env=environment,
            dimensions=(60, 100),
        )
        self.process.delaybeforesend = None
        self.wait_for(r"terrane>$")

    def text(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def wait_for(self, pattern: str) -> str:
        for _ in range(600):
            if re.search(pattern, self.text(), re.DOTALL):
                return self.text()
            with suppress(pexpect.TIMEOUT):
                self.stream.feed(self.process.read_nonblocking(1 << 16, 0.1))
        raise AssertionError(f"{pattern} is not in:\n{self.text()}")

    def type(self, keys: str, pattern: str) -> str:
        self.process.send(keys)
        return self.wait_for(pattern)

    def enter(self, line: str) -> str:
        """What the line prints, on a clear screen."""
        self.screen.reset()
        return self.type(f"{line}\r", r"\n(terrane\*?>|     \.\.\.)$")


Start = Callable[..., Shell]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    shells: list[Shell] = []

    def started(*arguments: str, **variables: str) -> Shell:
        shells.append(Shell(tmp_path, *arguments, **variables))
        return shells[-1]

    yield started
    for shell in shells:
        shell.process.close(force=True)


@pytest.fixture
def shell(start: Start) -> Shell:
    shell = start()
    shell.enter("CREATE TABLE vehicles (id INT PRIMARY KEY, speed INT) AS VALUES (1, NULL);")
    return shell


def test_each_command_has_both_spellings(shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "a.sql").write_text("-- first\n.mode csv\nSELECT 6 * 7 AS n;\n.mode table\n")
    for spellings, printed in [
        ([".help", r"\?"], "repeat the last statement"),
        ([".tables", r"\d", r"\dt", "SHOW TABLES;"], "│ vehicles │"),
        ([".schema vehicles", r"\d vehicles"], "PRI.*PRIMARY KEY.*Column groups: "),
        ([".manual st_dwithin", r"\df ST_DWithin", r"\h st_dwithin"], r"ST_DWithin\(.*distance"),
        ([".read a.sql", r"\i a.sql"], "n\n42"),
        ([".tabels"], "did you mean .tables"),
    ]:
        for spelling in spellings:
            assert re.search(printed, shell.enter(spelling), re.DOTALL), shell.text()
    for on, off, printed in [
        (".timer on", r"\timing", "Time: "),
        (".mode csv", r"\pset format table", "id,speed\n1,\n"),
        (r"\x", r"\x", "   id = 1\nspeed = NULL\n"),
        (".mode line", r"\x off", "   id = 1\nspeed = NULL\n"),
    ]:
        shell.enter(on)
        assert printed in shell.enter("FROM vehicles;")
        shell.enter(off)
        assert printed not in shell.enter("FROM vehicles;")


@pytest.mark.parametrize("keys", [".quit\r", "\\q\r", CTRL_D])
def test_it_starts_with_two_lines_and_leaves_when_asked(start: Start, keys: str) -> None:
    shell = start()
    assert re.fullmatch(r"terrane .*, on :memory:\n.*\.help.*demo.*\nterrane>", shell.text())
    shell.process.send(keys)
    shell.process.expect(pexpect.EOF)
    assert shell.process.wait() == 0


def test_tab_completes(shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "positions.csv").write_text("a\n1\n")
    for typed, completed in [
        ("sel", "select"),
        ("FROM veh", "FROM vehicles"),
        ("FROM vehicles v WHERE v.sp", "v.speed"),
        ("SELECT st_dwi", "st_dwithin("),
        ("FROM 'pos", "'positions.csv"),
        ("FROM system.la", "system.layout"),
        (".sch", ".schema"),
    ]:
        shell.type(f"{CTRL_U}{typed}\t", f"{re.escape(completed)}$")


def test_a_statement_is_one_entry_of_a_history_that_lasts(start: Start, shell: Shell) -> None:
    assert shell.enter("SELECT ';', -- ;").endswith("...")
    assert "4242" in shell.enter("4200 + 42;")
    start().type(UP, r"terrane> SELECT ';', -- ;\n4200 \+ 42;$")
    start().type(f"{CTRL_R}PRIMARY", "CREATE TABLE vehicles")


def test_ctrl_c_ends_what_is_running_and_never_the_shell(shell: Shell) -> None:
    shell.enter("CREATE CONTINUOUS QUERY q AS FROM vehicles;")
    for line, meanwhile in [
        ("SELECT sum(i) FROM range(1000000000000) g(i);", "running for"),
        ("SUBSCRIBE q SINCE 0;", "_diff"),
        (r"SELECT 6 * 7 \watch 0.1", "^Every 100ms.*42"),
    ]:
        shell.screen.reset()
        shell.type(f"{line}\r", meanwhile)
        assert "running for" not in shell.type(CTRL_C, "cancelled\nterrane>$")
    shell.type(f"SELECT 'left{CTRL_C}", "\nterrane>$")
    assert "1 row" in shell.enter("FROM q;")


def test_a_mistake_has_its_line_a_caret_and_a_near_name(shell: Shell) -> None:
    for sql, word, hint in [
        ("SELECT id FROM vehicle;", "vehicle", "did you mean vehicles?"),
        ("SELECT 'é', sped FROM vehicles;", "sped", "speed"),
        ("UPDATE vehicles SET sped = 1;", "sped", "did you mean speed?"),
        ("SELECT * FORM vehicles;", "FORM", "did you mean FROM?"),
        ("SELECT st_distanc(1);", "st_distanc", "st_distance"),
    ]:
        lines = shell.enter(sql).splitlines()
        place = next(place for place, line in enumerate(lines) if "^" in line)
        first, last = lines[place].index("^"), lines[place].rindex("^")
        assert lines[place - 1][first : last + 1] == word and hint in shell.text()


def test_a_large_result_is_cut_to_the_screen(start: Start) -> None:
    shell = start(str(ROOT / "examples/data/ships.csv"))
    assert "as the view ships" in shell.text()
    text = shell.enter("FROM ships LIMIT 100;")
    assert re.search(r"100 rows \(40 shown\), 18 columns \(\d+ shown", text)
    assert len(text.splitlines()) < 52


def test_colour_is_for_those_who_want_it(start: Start) -> None:
    for variables, colours in [
        ({}, {"default", "green", "brown"}),
        ({"NO_COLOR": "1"}, {"default"}),
    ]:
        shell = start(**variables)
        shell.type("select 'a' AS b", "AS b$")
        assert {cell.fg for cell in shell.screen.buffer[2].values()} == colours


def test_a_guessed_encoding_is_told_and_no_value_commands_the_terminal(
    shell: Shell, tmp_path: Path
) -> None:
    (tmp_path / "a.csv").write_bytes(b"name\ncaf\xe9\x1b[2J\n")
    text = shell.enter("FROM 'a.csv';")
    assert "windows-1252" in text and r"café\u{1b}[2J" in text
