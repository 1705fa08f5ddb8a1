"""The scenario `repeat`: a tracked sync after 0.1% of the source has changed, beside the best full diff by hand."""

import argparse
import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from data import Work, names
from measure import measure
from rivals import Contestant, contestants, syncql
from servers import run, serve
from stores import SERVERS, ServerStore, Sqlite, Store, duck

TRIGGERS = "track changes using triggers"
RACES = [
    ("pg-pg", "track changes"),
    *((pair, TRIGGERS) for pair in ("sqlite-sqlite", "pg-pg", "mysql-mysql", "mysql-pg")),
]
WRITES = 100_000


def execute(store: Store, sql: str) -> None:
    if isinstance(store, ServerStore):
        run(*store.client, "-c" if store.kind == "pg" else "-e", sql)
    else:
        run("sqlite3", store.location, sql)


def change(src: Store, round_: int, changes: int) -> None:
    """Inserts, updates and deletes a third of `changes` each, spread over the table, and others in each round."""
    work, third = src.work, changes // 3
    step = work.rows // third

    def ids(offset: int) -> str:
        return ",".join(str(2 * (n * step + 3 * round_ + offset) + 1) for n in range(third))

    statements = (
        f"insert into orders select id + 1, {names(work.values)} from orders where id in ({ids(0)})",
        f"update orders set quantity = quantity + 1 where id in ({ids(1)})",
        f"delete from orders where id in ({ids(2)})",
    )
    for sql in statements:
        execute(src, sql)


def timed(command: str) -> tuple[float, str]:
    os.sync()
    with TemporaryDirectory(prefix="race-home-") as home:
        done = measure(command, Path(home), 600)
    if done.status != "ok":
        raise RuntimeError(f"{done.status}: {done.stderr}")
    return done.seconds, done.stdout


def check_equal(src: Store, dst: Store) -> None:
    def digest(store: Store) -> object:
        as_text = "set sqlite_all_varchar = true;" if store.kind == "sqlite" else ""
        sums = f"select count(*), sum(hash(hash({names(store.work.columns)})))"
        return duck(f"{store.attach()} {as_text} {sums} from {store.typed()}")

    if digest(src) != digest(dst):
        raise RuntimeError("the target does not equal the source")


def write_seconds(src: Store) -> float:
    """What an application takes to update many rows."""
    start = time.perf_counter()
    execute(src, f"update orders set quantity = quantity + 1 where id < {2 * WRITES}")
    return time.perf_counter() - start


def race(src: Store, dst: Store, track: str, rows: int, changes: int, args: argparse.Namespace) -> str:
    work = Work("orders", "same", rows, 1)
    for store in (src, dst):
        store.fill(work, work.source())
        store.restore()
    rounds = iter(range(1000))

    def measured(contestant: Contestant) -> float:
        times = []
        for _ in range(args.runs):
            change(src, next(rounds), changes)
            seconds, out = timed(contestant.command)
            if contestant.category == "syncql" and json.loads(out)[0]["deleted"] != changes // 3:
                raise RuntimeError(f"wrong counts: {out}")
            times.append(seconds)
        return median(times)

    # The rivals go first, so that they pay for no trigger.
    rivals = [measured(rival) for rival in contestants(src, dst, None, args.rivals.split(","))]
    plain = write_seconds(src) if args.writes else 0
    command = syncql(args.syncql, src, dst, f"named orders {track}", ["--home", str(args.home)])
    timed(command)
    own = measured(Contestant("syncql", "syncql", command))
    check_equal(src, dst)
    line = f"{own:9.3f}" + (f"{min(rivals):9.3f}{min(rivals) / own:7.1f}" if rivals else "")
    return line + (f"  {WRITES:,} updates: {plain:.2f} s, then {write_seconds(src):.2f} s" if args.writes else "")


def main() -> None:
    parser = argparse.ArgumentParser(prog="race repeat", description=__doc__)
    parser.add_argument("--syncql", type=Path, required=True)
    parser.add_argument("--rows", default="1000000", help="sizes, joined by commas")
    parser.add_argument("--changes", type=int, help="instead of 0.1%% of the rows")
    parser.add_argument("--pair", default="", help="only these, joined by commas")
    parser.add_argument("--rivals", default="sql")
    parser.add_argument("--writes", action="store_true", help="also time the application's own writes")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print(f"{'pair':15}{'tracking':30}{'rows':>10}{'syncql':>9}{'sql':>9}{'ratio':>7}")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="race-files-")))
        args.home = scratch / "home.db"
        servers = {kind: stack.enter_context(serve(kind)) for kind in SERVERS}
        stores: dict[tuple[str, str], Store] = {
            (kind, role): SERVERS[kind](role, servers[kind]) if kind in SERVERS else Sqlite(role, scratch)
            for kind in ("sqlite", *SERVERS)
            for role in ("src", "dst")
        }
        for rows in map(int, args.rows.split(",")):
            for pair, track in (entry for entry in RACES if not args.pair or entry[0] in args.pair.split(",")):
                source, target = pair.split("-")
                line = race(
                    stores[source, "src"], stores[target, "dst"], track, rows, args.changes or rows // 1000, args
                )
                print(f"{pair:15}{track:30}{rows:10}{line}", flush=True)


if __name__ == "__main__":
    main()
