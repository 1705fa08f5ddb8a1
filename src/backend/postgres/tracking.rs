//! PostgreSQL's row versions and triggers for `track changes`.

use serde::{Deserialize, Serialize};

use super::dialect::Postgres;
use crate::backend::{ChangeLog, Dialect, Link, Scan, Standing, Tracking};
use crate::model::{Result, Sink, Table, TableName, Value};

/// A row holds only 32 bits of its transaction's number, so ages are certain only well within half that range.
const MAX_AGE: i64 = 1 << 30;

impl Tracking for Postgres {
    /// A table's file changes with `truncate` and with any rewrite. A restored or failed-over server may give the
    /// same transaction numbers again, but has another start time.
    fn standing(&self, link: &mut dyn Link, table: &Table, log: Option<&ChangeLog>) -> Result<Standing> {
        let sql = "with parts as (select $1::regclass::oid as oid union select relid from pg_partition_tree($1::regclass))
            select bool_or(relkind not in ('r', 'p') or (relkind = 'r' and relhassubclass)), bool_or(relrowsecurity), bool_or(relpersistence <> 'p'),
                bool_and(coalesce(tgenabled = 'A', false)) and to_regclass($2) is not null,
                has_table_privilege($1::regclass, 'update, delete, truncate') or not has_table_privilege($1::regclass, 'insert'),
                string_agg(concat_ws(' ', c.oid, relfilenode, relnatts, t.oid, t.xmin), ',' order by c.oid),
                concat_ws(' ', (select string_agg(concat_ws(':', attnum, xmin), ',' order by attnum) from pg_attribute
                    where attrelid = $1::regclass and attnum > 0), to_regclass($2)::oid, pg_relation_filenode(to_regclass($2))),
                pg_postmaster_start_time()::text
            from parts join pg_class c using (oid) left join pg_trigger t on tgrelid = c.oid and tgname::text = $2";
        let found = link
            .fetch_text(sql, &[Value::Text(&Postgres.table(&table.name)), log.map(ChangeLog::name).as_deref().into()])?
            .pop();
        let [is_foreign, is_secured, is_unlogged, has_triggers, may_lock, files, columns, started] =
            found.unwrap_or_default();
        Ok(match log {
            _ if is_foreign != "false" => {
                Standing::Untrackable("it has foreign partitions, or tables that inherit from it")
            }
            _ if is_secured == "true" => Standing::Untrackable("row security may change what is visible"),
            _ if may_lock != "true" => Standing::Untrackable("this role can write it but not lock it"),
            None => Standing::Sound(format!("{files} {columns} {started}")),
            Some(_) if is_unlogged == "true" => Standing::Untrackable("an unlogged table is emptied by a crash"),
            Some(_) if has_triggers != "true" => Standing::LacksTriggers,
            Some(_) => Standing::Sound(format!("{files} {columns}")),
        })
    }

    /// The function runs with its owner's rights, so the application needs none on the log.
    fn install(&self, link: &mut dyn Link, log: &ChangeLog) -> Result<()> {
        let (name, table, schema) = (
            log.name(),
            Postgres.table(&log.table.name),
            link.fetch_text::<1>("select current_schema()", &[])?.concat().concat(),
        );
        let add = |row: &str| {
            format!(
                "insert into {}.{name} ({}) values ({});",
                Postgres.quote(&schema),
                log.keys(),
                log.each(&Postgres, &format!("{row}.{{}}"), ", ")
            )
        };
        let moved = log.each(&Postgres, "new.{}::text collate \"C\" is distinct from old.{}::text", " or ");
        let body = format!(
            "begin if tg_op <> 'INSERT' then {} end if; if tg_op = 'INSERT' or (tg_op = 'UPDATE' and ({moved})) then {} end if; return null; end",
            add("old"),
            add("new")
        );
        let sql = format!(
            "create table {name} (id bigint generated always as identity primary key, {});
            create function {name}() returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp as {};
            revoke all on function {name}() from public;
            create trigger {name} after insert or update or delete on {table} for each row execute function {name}();
            alter table {table} enable always trigger {name}",
            log.key_definitions(&Postgres),
            Postgres.literal(Value::Text(&body))
        );
        link.execute(&sql, &[])
    }

    fn remove(&self, link: &mut dyn Link, log: &str, _table: &TableName) -> Result<()> {
        link.execute(&format!("drop function if exists {log}() cascade; drop table if exists {log}"), &[])
    }
}

/// Tells the rows that were written after a moment by the number of the transaction that wrote them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    /// The oldest transaction that was open then. A subtransaction has a higher number than its parent.
    oldest_open: i64,
    /// Those with which the sync itself then wrote.
    own: Vec<u32>,
}

impl Horizon {
    /// Has to be taken before the rows are read.
    pub fn now(link: &mut dyn Link) -> Result<Self> {
        let oldest_open = link.fetch("select txid_snapshot_xmin(txid_current_snapshot())", &[])?.get(0, 0).as_int();
        Ok(Self { oldest_open: oldest_open.unwrap_or(0), own: Vec::new() })
    }

    pub fn is_usable(&self, link: &mut dyn Link) -> Result<bool> {
        let next =
            link.fetch("select txid_snapshot_xmax(txid_current_snapshot())", &[])?.get(0, 0).as_int().unwrap_or(0);
        Ok((0..MAX_AGE).contains(&(next - self.oldest_open)))
    }

    /// May hold for more rows than were written, but never for fewer.
    fn is_recent(&self) -> String {
        let own: Vec<_> = self.own.iter().map(u32::to_string).collect();
        format!(
            "(age(xmin) <= (select age('{}'::xid)) and not xmin = any('{{{}}}'::xid[]))",
            self.oldest_open as u32,
            own.join(",")
        )
    }

    /// The numbers of older and of recent rows.
    pub fn count(&self, link: &mut dyn Link, table: &Table) -> Result<[usize; 2]> {
        let counts = link.fetch(
            &format!(
                "select count(*), count(*) filter (where {}) from {}",
                self.is_recent(),
                Postgres.table(&table.name)
            ),
            &[],
        )?;
        let [all, recent] = [0, 1].map(|column| counts.get(0, column).as_int().unwrap_or(0) as usize);
        Ok([all - recent, recent])
    }

    /// Reads the columns, and then one that is true for a recent row and else NULL.
    pub fn scan(&self, link: &mut dyn Link, scan: &Scan, only_recent: bool, sink: Sink) -> Result<()> {
        let conditions: Vec<_> = scan
            .conditions(&Postgres)
            .into_iter()
            .chain([if only_recent { self.is_recent() } else { "true".into() }])
            .collect();
        let (columns, table) = (Postgres.names(&scan.table, &scan.columns), Postgres.table(&scan.table.name));
        let sql = format!(
            "select {columns}, case when {} then true end from {table} where {}",
            self.is_recent(),
            conditions.join(" and ")
        );
        link.query(&sql, &[], sink)
    }

    /// Notes the transactions that wrote the rows of these scans, all of which the sync has just written.
    pub fn add_own(&mut self, link: &mut dyn Link, scans: &[Scan]) -> Result<()> {
        for scan in scans {
            let conditions: Vec<_> = scan.conditions(&Postgres).into_iter().chain([self.is_recent()]).collect();
            let sql = format!(
                "select xmin::text::int8 from {} where {} group by xmin",
                Postgres.table(&scan.table.name),
                conditions.join(" and ")
            );
            let found = link.fetch(&sql, &[])?;
            self.own.extend((0..found.rows).filter_map(|row| found.get(row, 0).as_int()).map(|number| number as u32));
        }
        Ok(())
    }
}
