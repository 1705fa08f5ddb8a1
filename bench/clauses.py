"""What the clauses cost beside a plain sync, and what a small source costs against a large target."""

import argparse
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from data import Work
from servers import serve
from stores import Sqlite

ALL = "with insert or update or delete"
COUNTS = ("inserted", "updated", "deleted", "rejected")


class Timer:
    def __init__(self, binary: Path, folder: Path, runs: int) -> None:
        self.binary, self.folder, self.runs = binary, folder, runs

    def run(self, sql: str) -> tuple[float, str]:
        argv = [str(self.binary), "--format", "json", "--home", "home.db", "-c", sql]
        start = time.perf_counter()
        done = subprocess.run(argv, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True)
        return time.perf_counter() - start, done.stdout

    def report(self, name: str, sql: str, target: Path | None = None, before: str = "") -> None:
        """Each run gets a fresh copy of `target` as b.db, and its number as ${run}. `before` is not timed."""
        times = []
        for run in range(self.runs):
            if target:
                shutil.copyfile(target, self.folder / "b.db")
                subprocess.run("sync", check=True)
            if before:
                self.run(f"define run = {run}; {before}")
            seconds, out = self.run(f"define run = {run}; attach 'a.db' as a; attach 'b.db' as b; {sql}")
            times.append(seconds)
        counts = [sum(row[count] for row in json.loads(out)) for count in COUNTS]
        print(f"{name:44}{median(times):9.3f}" + "".join(f"{count:10}" for count in counts), flush=True)

    def saved(self, name: str, sql: str) -> Path:
        """A target file as `sql` leaves it, with the connection b."""
        self.run(f"attach 'a.db' as a; attach '{name}.db' as b; {sql}")
        return self.folder / f"{name}.db"


def clauses(timer: Timer, rows: int) -> None:
    work, source, target = Work("orders", "drift", rows, 1), Sqlite("src", timer.folder), Sqlite("dst", timer.folder)
    source.fill(work, work.source())
    target.fill(work, work.target())
    shutil.copyfile(source.template, timer.folder / "a.db")
    sync = "sync orders@a to orders@b"
    timer.report("plain", f"{sync} {ALL}", target.template)
    timer.report("map", f"{sync} {ALL} map quantity = quantity * 1, status = lower(status)", target.template)
    timer.report("where", f"{sync} {ALL} where quantity > 1 and status <> 'returned'", target.template)
    timer.report("when", f"{sync} with insert or update when source.amount >= target.amount or delete", target.template)

    columns = "id integer primary key, customer_id integer, note text"
    bad = f"check (id % {rows // 5} <> 1)"
    for name, check in (("load", ""), ("load, ten bad rows", bad)):
        empty = timer.saved(f"empty{len(check)}", f"create table orders@b ({columns} {check})")
        unwanted = ", ".join(column.name for column in work.values if column.name not in columns)
        timer.report(name, f"{sync} with insert all except {unwanted} continue on first 10 errors", empty)

    people = "select range as id, 'p' || range || '@example.com' as email, 'new' as name from range(100000)"
    old = timer.saved(
        "people",
        f"""sync ({people}) to people@a identified by id; sync people@a to people@b map name = 'old';
        create index by_email on people@b (email); create table log@b (id, name)""",
    )
    match = "match by $$ select id from people where email = #email# $$"
    timer.report("match by, 100,000 rows", f"sync people@a to people@b {match}", old)
    logic = "with update after begin insert into log@b values (${source.id}, ${target.name}); end"
    timer.report("logic, 100,000 rows", f"sync people@a to people@b {logic}", old)

    fill = "sync (select range as id, 'x' as v from range(100)) to t{}@many identified by id;"
    tables = "".join(fill.format(number) for number in range(200))
    copy = timer.saved("copy", f"attach 'many.db' as many; begin; {tables} commit; sync *@many to *@b")
    timer.report("200 tables, nothing differs", f"attach 'many.db' as many; sync *@many to *@b {ALL}", copy)


@contextmanager
def databases(timer: Timer) -> Iterator[dict[str, str]]:
    """The address of an empty database of each kind."""
    with ExitStack() as stack:
        pg, mysql = (stack.enter_context(serve(kind)) for kind in ("pg", "mysql"))
        timer.run(f"attach 'mysql://root@127.0.0.1:{mysql.port}' as m; execute $$ create database d $$ on m")
        yield {
            "sqlite": "large.db",
            "duckdb": "large.duckdb",
            "pg": f"postgres://postgres@127.0.0.1:{pg.port}/postgres",
            "mysql": f"mysql://root@127.0.0.1:{mysql.port}/d",
        }


def probes(timer: Timer, rows: int) -> None:
    with databases(timer) as urls:
        for kind, url in urls.items():
            sync = f"attach '{url}' as t; sync (select range as id, {{}} as v from range({{}})) to t@t identified by id"
            timer.run(sync.format("-1", rows))
            timer.report(f"1,000 into {rows:,}, {kind}", sync.format("${run}", f"0, {rows}, {rows // 1000}"))


@contextmanager
def timer_for(program: str, description: str | None) -> Iterator[tuple[Timer, int]]:
    """Reads the arguments, and gives a timer in an empty folder and the number of rows."""
    parser = argparse.ArgumentParser(prog=f"race {program}", description=description)
    parser.add_argument("--syncql", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the large tables have ten times as many")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(f"{'':44}{'seconds':>9}" + "".join(f"{count:>10}" for count in COUNTS))
    with TemporaryDirectory(prefix=f"race-{program}-") as folder:
        yield Timer(args.syncql.resolve(), Path(folder), args.runs), args.rows


def main() -> None:
    with timer_for("clauses", __doc__) as (timer, rows):
        clauses(timer, rows)
        probes(timer, 10 * rows)


if __name__ == "__main__":
    main()
