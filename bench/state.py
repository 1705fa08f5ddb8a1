"""What remembering costs in a first load, and what an incremental run costs as its tables grow."""

from clauses import Timer, databases, timer_for
from data import Work

CLAUSES = ("", "keep ids", "once", "keep undo", "task note mode database")


def first_loads(timer: Timer, rows: int, urls: dict[str, str]) -> None:
    source = Work("orders", "drift", rows, 1).source()
    timer.run(f"attach 'a.db' as a; sync '{source}' to orders@a identified by id; create task note as select 1")
    for kind, url in urls.items():
        attach = f"attach '{url}' as t;"
        for clause in CLAUSES:
            sync = f"{attach} sync orders@a to orders@t named load {clause}"
            before = f"{attach} drop table if exists orders@t; drop table if exists _syncql_pages@t"
            timer.report(f"{kind}, first load {clause}", sync, before=before)


def increments(timer: Timer, rows: int, urls: dict[str, str]) -> None:
    for kind, url in urls.items():
        for size in (rows // 10, rows * 10):
            attach, source = f"attach '{url}' as t;", f"source{size}@t"
            stamped = "select range as id, -1 as v, '2020-01-01'::timestamp + to_seconds(range) as modified"
            sync = f"{attach} sync {source} to target{size}@t named feed track datetime modified"
            timer.run(f"""{attach} sync ({stamped} from range({size})) to {source} identified by id;
                create index modified{size} on {source} (modified)""")
            timer.run(sync)
            changed = f"""select range as id, ${{run}} as v, '2021-01-01'::timestamp + to_hours(${{run}}) as modified
                from range(0, {size}, {size // 1000})"""
            timer.report(f"{kind}, 1,000 changed of {size:,}", sync, before=f"{attach} sync ({changed}) to {source}")


def main() -> None:
    with timer_for("state", __doc__) as (timer, rows), databases(timer) as urls:
        first_loads(timer, rows, urls)
        increments(timer, rows, urls)


if __name__ == "__main__":
    main()
