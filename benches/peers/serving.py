"""The PostgreSQL server: beside PostgreSQL with pgbench, beside a TPC-DS run, and for long."""

import argparse
import asyncio
import os
import random
import re
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psycopg
from conda import installed
from engine import BINARY, THREADS
from postgis import PREFIX, postgis_server
from tpc_queries import published

from server import Server

ROWS = 1_000_000
TABLE = "CREATE TABLE {} (id BIGINT PRIMARY KEY, x FLOAT8, y FLOAT8, note TEXT)"
KEY = f"\\set id random(0, {ROWS - 1})\n"
SCRIPTS = {
    "keyed lookups": KEY + "SELECT x, y, note FROM vehicles WHERE id = :id",
    "single upserts": KEY + "INSERT INTO vehicles VALUES (:id, 1.5, 2.5, 'moved') "
    "ON CONFLICT (id) DO UPDATE SET x = excluded.x, y = excluded.y, note = excluded.note",
    "single updates": KEY + "UPDATE vehicles SET x = x + 1 WHERE id = :id",
}


def pgbench(address: str, script: str, *options: str) -> float:
    """Statements a second."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(f"{script};", file=file, flush=True)
        command = [str(PREFIX / "bin/pgbench"), address, "-n", f"--file={file.name}", *options]
        printed = subprocess.check_output(command, text=True)
    return float(re.findall(r"tps = ([\d.]+)", printed)[0])


def copy_times(address: str, table: str) -> tuple[float, float]:
    """The seconds that psql takes to copy a million rows in, and out."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(
            f"{i},{random.random()},{random.random()},vehicle {i}\n" for i in range(ROWS)
        )
        file.flush()

        def timed(command: str) -> float:
            started = time.perf_counter()
            subprocess.run([PREFIX / "bin/psql", address, "-Xqc", command], check=True)
            return time.perf_counter() - started

        timed(TABLE.format(table))
        return timed(rf"\copy {table} from '{file.name}' csv"), timed(
            rf"\copy {table} to '{os.devnull}' csv"
        )


def beside_postgres(folder: Path) -> None:
    """Both sync each commit, and are reached over TCP."""
    with Server(folder) as server, postgis_server(tcp=True) as peer:
        addresses = server.postgres, peer
        print(f"{'':44}  terrane  PostgreSQL  ratio of times")
        ours, theirs = (
            [copy_times(a, t) for t in ("first", "second", "vehicles")] for a in addresses
        )
        for place, name in enumerate(["COPY in, rows a second", "COPY out, rows a second"]):
            a, b = (ROWS / statistics.median(run[place] for run in runs) for runs in (ours, theirs))
            print(f"{name:44}{a:9.0f}{b:12.0f}{b / a:16.2f}")
        for name, script in SCRIPTS.items():
            for protocol, clients in [("simple", 1), ("prepared", 1), ("prepared", 16)]:
                options = f"--protocol={protocol}", f"--client={clients}", "--time=4"
                a, b = (pgbench(address, script, *options) for address in addresses)
                print(
                    f"{f'{name}, {protocol}, {clients} clients':44}{a:9.0f}{b:12.0f}{b / a:16.2f}"
                )


def beside_reports(folder: Path) -> None:
    """The latency of a small query that arrives 50 times a second, from when it was due."""
    subprocess.run([BINARY, "tpcds", folder / "db"], check=True, stdout=subprocess.DEVNULL)
    texts, stop = published("tpcds").values(), threading.Event()
    script = """\\set id random(1, 100000)
        SELECT c_last_name, ca_city FROM customer JOIN customer_address
        ON c_current_addr_sk = ca_address_sk WHERE c_customer_sk = :id"""

    def report(address: str, rounds: list[float]) -> None:
        with psycopg.connect(address, autocommit=True) as connection:
            while not stop.is_set():
                started = time.perf_counter()
                for text in texts:
                    connection.execute(text.encode())
                rounds.append(time.perf_counter() - started)

    with Server(folder / "db", f"--threads={THREADS}") as server:
        for reporters, deadline in [(0, "off"), (1, "off"), (1, "100ms"), (4, "off"), (4, "100ms")]:
            stop.clear()
            rounds: list[float] = []
            threads = [
                threading.Thread(target=report, args=(server.postgres, rounds))
                for _ in range(reporters)
            ]
            for thread in threads:
                thread.start()
            log = folder / f"log-{reporters}-{deadline}"
            address = f"{server.postgres}?options=-cdeadline%3D{deadline}"
            pgbench(
                address,
                script,
                "--rate=50",
                "--client=4",
                "--time=20",
                "--log",
                f"--log-prefix={log}",
            )
            stop.set()
            for thread in threads:
                thread.join()
            lines = next(folder.glob(f"{log.name}.*")).read_text().splitlines()
            cuts = statistics.quantiles([int(line.split()[2]) / 1e3 for line in lines], n=100)
            each = f"; the 99 queries took {statistics.median(rounds):.1f} s" if rounds else ""
            print(
                f"{reporters} TPC-DS runs, deadline {deadline}:",
                f"median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms{each}",
            )


async def soak(folder: Path, seconds: float) -> None:
    """Each writer counts up in its own row. Every subscriber must see each count once, in order."""
    writers, readers, subscribers = 120, 60, 20
    written, queries, end = [0] * writers, [0], time.monotonic() + seconds
    with Server(folder, "--cache-size=64MB") as server:

        async def connect() -> psycopg.AsyncConnection:
            return await psycopg.AsyncConnection.connect(server.postgres, autocommit=True)

        async def write(own: int) -> None:
            async with await connect() as connection:
                while time.monotonic() < end:
                    await connection.execute(
                        "INSERT OR REPLACE INTO counts VALUES (%s, %s)", [own, written[own] + 1]
                    )
                    written[own] += 1
                    await asyncio.sleep(random.uniform(0, 0.2))
                await connection.execute("DELETE FROM counts WHERE id = %s RETURNING n", [own])

        async def read() -> None:
            async with await connect() as connection:
                while time.monotonic() < end:
                    least = sum(written)
                    found = await (await connection.execute("SELECT sum(n) FROM counts")).fetchone()
                    assert found and (time.monotonic() >= end or (found[0] or 0) >= least)
                    queries[0] += 1
                    await asyncio.sleep(random.uniform(0, 0.5))

        async def follow(part: int) -> None:
            seen, present = dict.fromkeys(range(part, writers, subscribers), 0), 0
            async with await connect() as connection:
                async for _, diff, own, count in connection.cursor().stream(
                    f"SUBSCRIBE part_{part} SINCE 0".encode()
                ):
                    assert count == seen[own] + (diff > 0)
                    seen[own], present = count, present + diff
                    if (
                        time.monotonic() >= end
                        and all(seen[one] == written[one] for one in seen)
                        and not present
                    ):
                        return

        async def watch() -> None:
            while time.monotonic() < end:
                await asyncio.sleep(seconds / 10)
                status = Path(f"/proc/{server.process.pid}/status").read_text()
                print(
                    f"{int(status.split('VmRSS:')[1].split()[0]) >> 10} MiB", end=", ", flush=True
                )

        async with await connect() as first:
            await first.execute("CREATE TABLE counts (id BIGINT PRIMARY KEY, n BIGINT)")
            retained = "WITH (retain = '30 seconds')"
            for part in range(subscribers):
                query = f"FROM counts WHERE id % {subscribers} = {part}"
                await first.execute(
                    f"CREATE CONTINUOUS QUERY part_{part} {retained} AS {query}".encode()
                )
        clients = [
            *map(write, range(writers)),
            *(read() for _ in range(readers)),
            *map(follow, range(subscribers)),
        ]
        await asyncio.wait_for(asyncio.gather(watch(), *clients), seconds * 1.1 + 30)
    print(
        f"\n{len(clients)} connections: {sum(written)} writes, each seen once and in order;",
        f"{queries[0]} queries",
    )


def main() -> None:
    """Runs the parts that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pgbench", "reports", "soak"])
    parser.add_argument("--seconds", type=float, default=300, help="of the soak")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            if part == "soak":
                asyncio.run(soak(Path(folder), arguments.seconds))
            else:
                installed("postgis", PREFIX)
                {"pgbench": beside_postgres, "reports": beside_reports}[part](Path(folder))


if __name__ == "__main__":
    main()
