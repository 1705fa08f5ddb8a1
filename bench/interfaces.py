"""What the race leaves out: compare, output and file formats, joins, long scripts, and a link with latency."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from statistics import median

from clauses import ALL, Timer, databases, timer_for
from data import Work
from stores import Sqlite

STATEMENTS, LATENCY = 10_000, 0.020


def seconds(timer: Timer, name: str, *arguments: str, stdin: str | None = None, runs: int = 0) -> None:
    times = []
    for _ in range(runs or timer.runs):
        start = time.perf_counter()
        argv = [str(timer.binary), "--home", "home.db", *arguments]
        subprocess.run(argv, cwd=timer.folder, input=stdin, text=True, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    print(f"{name:44}{median(times):9.3f}", flush=True)


def results_and_files(timer: Timer, rows: int) -> None:
    work = Work("orders", "drift", rows, 1)
    for role, file, content in (("src", "a.db", work.source()), ("dst", "b.db", work.target())):
        store = Sqlite(role, timer.folder)
        store.fill(work, content)
        shutil.copyfile(store.template, timer.folder / file)
    attach = "attach 'a.db' as a; attach 'b.db' as b;"
    seconds(timer, "compare", "--format", "csv", "-c", f"{attach} compare orders@a to orders@b")
    for form in ("csv", "json", "markdown", "table"):
        seconds(timer, f"select, as {form}", "--format", form, "-c", f"from '{work.source()}'")
    join = "select a.status, count(*), sum(b.amount) from orders@a a join orders@b b using (id) group by 1"
    seconds(timer, "a join of two connections", "-c", attach + join)
    for kind in ("csv", "csv.zst", "jsonl", "json", "parquet", "xlsx"):
        seconds(timer, f"{kind} as a new target", "-c", f"{attach} sync orders@a to 'orders.{kind}'", runs=1)
        check = f"{attach} sync 'orders.{kind}' to orders@b {ALL}"
        seconds(timer, f"{kind} as the source, dry run", "--dry-run", "-c", check, runs=1)
        seconds(timer, f"{kind} as the target", "-c", f"{attach} sync orders@b to 'orders.{kind}' {ALL}", runs=1)


def scripts(timer: Timer) -> None:
    start = "attach 'sqlite::memory:' as m; create table t@m (id integer primary key);"
    for name, statement in (("selects", "select {};\n"), ("inserts", "insert into t@m values ({});\n")):
        script = start + "".join(statement.format(number) for number in range(STATEMENTS))
        (timer.folder / "script.sql").write_text(script)
        seconds(timer, f"{STATEMENTS:,} {name} from a file", "script.sql")
        seconds(timer, f"{STATEMENTS:,} {name} from stdin", stdin=script)


class SlowLink:
    """A proxy on loopback that delays each direction by half the latency, and counts the round trips."""

    def __init__(self, port: int) -> None:
        self.listener, self.round_trips = socket.create_server(("127.0.0.1", 0)), 0
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port: int) -> None:
        while True:
            client, server, was_answered = (
                self.listener.accept()[0],
                socket.create_connection(("127.0.0.1", port)),
                [True],
            )
            for source, target in ((client, server), (server, client)):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                queue: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
                threading.Thread(
                    target=self.take, args=(source, queue, source is server, was_answered), daemon=True
                ).start()
                threading.Thread(target=self.give, args=(target, queue), daemon=True).start()

    def take(self, source: socket.socket, queue: SimpleQueue, is_answer: bool, was_answered: list[bool]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.round_trips += was_answered[0] and not is_answer
                was_answered[0] = is_answer
                queue.put((time.monotonic() + LATENCY / 2, data))
        queue.put((0, b""))

    def give(self, target: socket.socket, queue: SimpleQueue) -> None:
        with suppress(OSError):
            for due, data in iter(queue.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def latency(timer: Timer, rows: int) -> None:
    with databases(timer) as urls:
        for kind in ("pg", "mysql"):
            port = urls[kind].rsplit(":", 1)[1].split("/")[0]
            link = SlowLink(int(port))
            for changed in (0, 3, 300, 30_000):
                source = f"select range + {changed // 3} as id, if(range < {changed // 3}, range, -1) as v"
                sync = f"attach '{{}}' as t; sync ({{}} from range({rows})) to t@t {ALL} identified by id"
                timer.run(sync.format(urls[kind], "select range as id, -1::bigint as v"))
                link.round_trips = 0
                took, _ = timer.run(sync.format(urls[kind].replace(port, str(link.port)), source))
                print(
                    f"{f'{kind} at 20 ms, {changed:,} changes':44}{took:9.3f}  {link.round_trips} round trips",
                    flush=True,
                )


def main() -> None:
    with timer_for("interfaces", __doc__) as (timer, rows):
        results_and_files(timer, rows)
        scripts(timer)
        latency(timer, rows // 10)


if __name__ == "__main__":
    main()
