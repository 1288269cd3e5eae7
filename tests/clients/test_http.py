"""The HTTP endpoints, as curl and other plain clients use them."""

import http.client
import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from server import PASSWORD, Server

AUTHORIZED = {"Authorization": f"Bearer {PASSWORD}"}


def ask(
    server: Server, path: str, body: str | None = None, headers: dict[str, str] = AUTHORIZED
) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection(urlsplit(server.http).netloc, timeout=30)
    connection.request("GET" if body is None else "POST", path, body and body.encode(), headers)
    return connection.getresponse()


def sql(server: Server, text: str, form: str = "json") -> str:
    answer = ask(server, f"/sql?format={form}", text)
    body = answer.read().decode()
    assert answer.status == 200, body
    return body


def next_event(events: http.client.HTTPResponse) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    while line := events.readline().decode().removesuffix("\n"):
        name, value = line.split(": ", 1)
        fields.setdefault(name, []).append(value)
    return fields


def test_statements_run_in_turn_and_the_last_one_answers(server: Server) -> None:
    script = "CREATE TABLE t (id BIGINT, at GEOMETRY); INSERT INTO t VALUES (1, 'POINT(1 2)')"
    assert json.loads(sql(server, script)) == {"rows_affected": 1}
    assert json.loads(sql(server, "FROM t")) == {"id": 1, "at": "POINT(1 2)"}
    assert sql(server, "FROM t", "csv") == "id,at\n1,POINT(1 2)\n"
    (feature,) = json.loads(sql(server, "FROM t", "geojson"))["features"]
    assert feature["geometry"] == {"type": "Point", "coordinates": [1, 2]}

    text = "'); DROP TABLE t; --é"
    body = json.dumps({"sql": "SELECT $1 AS a, $2 + 1 AS b", "parameters": [text, 2**53]})
    answer = ask(server, "/sql", body, AUTHORIZED | {"Content-Type": "application/json"})
    assert json.load(answer) == {"a": text, "b": 2**53 + 1}


def test_a_failure_has_a_status_and_changes_nothing(server: Server) -> None:
    sql(server, "CREATE TABLE t (id INT)")
    for path, body, status, state in [
        ("/sql", "SELECT 1 / 0", 400, "22012"),
        ("/sql", "BEGIN; INSERT INTO t VALUES (1)", 400, "25001"),
        ("/sql", "FROM '/etc/passwd.csv'", 403, "42501"),
        ("/sql?format=xml", "INSERT INTO t VALUES (1)", 400, "22023"),
        ("/sql", None, 405, "08P01"),
        ("/changes/t", None, 400, "42000"),
        ("/../Cargo.toml", None, 404, "08P01"),
    ]:
        answer = ask(server, path, body)
        assert (answer.status, json.load(answer)["sqlstate"]) == (status, state)
    assert sql(server, "FROM t") == ""

    answer = ask(server, "/sql", "SELECT 1 / (i - 900000) FROM range(1000000) g(i)")
    with pytest.raises(http.client.IncompleteRead):
        answer.read()


def test_only_its_own_site_with_the_password_gets_in(server: Server) -> None:
    for headers, status in [
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        (AUTHORIZED | {"Origin": "http://elsewhere.example"}, 403),
        (AUTHORIZED | {"Origin": "null"}, 403),
        (AUTHORIZED | {"Host": "elsewhere.example"}, 403),
        (AUTHORIZED | {"Origin": server.http.removesuffix("/")}, 200),
    ]:
        assert ask(server, "/sql", "SELECT 1", headers).status == status
    assert ask(server, "/changes/q", headers={}).status == 401
    assert ask(server, "/", headers={"Host": "elsewhere.example"}).status == 403


def test_with_tls_the_hosts_are_the_certificates(tmp_path: Path) -> None:
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet"]
    names = "subjectAltName=DNS:fleet.example,IP:127.0.0.1"
    subprocess.run([*request, "-addext", names, "-out", certificate, "-keyout", key], check=True)
    with Server(tmp_path / "db", "--tls-cert", certificate, "--tls-key", key) as server:
        curl = ["curl", "-sS", "--noproxy", "*", "--cacert", certificate, "-u", f":{PASSWORD}"]
        for host, expected in [("fleet.example", '{"a":1}'), ("other.example", "another host")]:
            call = [*curl, "-H", f"Host: {host}", "-d", "SELECT 1 AS a", f"{server.http}sql"]
            assert expected in subprocess.check_output(call, text=True)


def test_events_have_the_answer_then_each_change_and_can_be_resumed(server: Server) -> None:
    sql(server, "CREATE TABLE t (a TEXT); CREATE CONTINUOUS QUERY q AS FROM t")
    sql(server, "INSERT INTO t VALUES ('one')")
    events = ask(server, "/changes/q?since=answer")
    assert next_event(events) == {"event": ["answer"], "data": ['{"a":"one"}']}
    ready = next_event(events)
    sql(server, "UPDATE t SET a = E'two\\n\\nevent: error'")
    changes = next_event(events)
    rows = [json.loads(row) for row in changes["data"]]
    assert [(row["_diff"], row["a"]) for row in rows] == [(-1, "one"), (1, "two\n\nevent: error")]

    resumed = ask(server, "/changes/q", headers=AUTHORIZED | {"Last-Event-ID": ready["id"][0]})
    assert [next_event(resumed), next_event(resumed)] == [ready, changes]
    sql(server, "DROP CONTINUOUS QUERY q")
    assert next_event(events)["event"] == ["error"]
    assert events.read() == b""
