//! MySQL's triggers for `track changes`.

use super::dialect::Mysql;
use crate::backend::{ChangeLog, Dialect, Link, Standing, Tracking};
use crate::model::{Result, Table, TableName, Value};

const EVENTS: [&str; 3] = ["insert", "update", "delete"];
const IDS_AT_ONCE: usize = 5000;

fn trigger(log: &str, event: &str, table: &TableName) -> String {
    Mysql.table(&TableName { name: format!("{log}_{event}"), ..table.clone() })
}

impl Tracking for Mysql {
    fn standing(&self, link: &mut dyn Link, table: &Table, log: Option<&ChangeLog>) -> Result<Standing> {
        let Some(log) = log else { return Ok(Standing::Untrackable("MySQL can be tracked only using triggers")) };
        let schema =
            table.name.schema.as_deref().map_or("database()".into(), |schema| Mysql.literal(Value::Text(schema)));
        let (name, log) = (Mysql.literal(Value::Text(&table.name.name)), log.name());
        let sql = format!(
            "select create_time, create_options,
                (select count(*) from information_schema.referential_constraints where constraint_schema = {schema} and table_name = {name}
                    and not (update_rule in ('RESTRICT', 'NO ACTION') and delete_rule in ('RESTRICT', 'NO ACTION'))),
                (select count(*) from information_schema.columns where table_schema = {schema} and table_name = {name} and extra like '%VIRTUAL%'),
                (select concat(count(*), ' ', max(created)) from information_schema.triggers
                    where event_object_schema = {schema} and event_object_table = {name} and locate('{log}', trigger_name)),
                (select create_time from information_schema.tables where table_schema = database() and table_name = '{log}')
            from information_schema.tables where table_schema = {schema} and table_name = {name}"
        );
        let Some([created, options, cascades, computed, triggers, log_created]) = link.fetch_text(&sql, &[])?.pop()
        else {
            return Ok(Standing::LacksTriggers);
        };
        Ok(match () {
            () if options.contains("partitioned") => {
                Standing::Untrackable("partitions can be dropped without a trigger firing")
            }
            () if cascades != "0" => Standing::Untrackable("its foreign keys cascade, which in MySQL fires no trigger"),
            () if computed != "0" => Standing::Untrackable("a virtual column can change without a write"),
            () if !triggers.starts_with("3 ") || log_created.is_empty() => Standing::LacksTriggers,
            () => Standing::Sound(format!("{created} {triggers} {log_created}")),
        })
    }

    fn install(&self, link: &mut dyn Link, log: &ChangeLog) -> Result<()> {
        let (name, schema) = (log.name(), link.fetch_text::<1>("select database()", &[])?.concat().concat());
        let add = |row: &str| {
            format!(
                "insert into {}.{name} ({}) values ({});",
                Mysql.quote(&schema),
                log.keys(),
                log.each(&Mysql, &format!("{row}.{{}}"), ", ")
            )
        };
        let stays = log.each(&Mysql, "cast(new.{} as binary) <=> cast(old.{} as binary)", " and ");
        let bodies = [add("new"), format!("{} if not ({stays}) then {} end if;", add("old"), add("new")), add("old")];
        let definitions = log.key_definitions(&Mysql);
        link.execute(
            &format!(
                "create table {name} (id bigint auto_increment primary key, {definitions}){}",
                Mysql.table_options()
            ),
            &[],
        )?;
        EVENTS.into_iter().zip(bodies).try_for_each(|(event, body)| {
            let (trigger, table) = (trigger(&name, event, &log.table.name), Mysql.table(&log.table.name));
            link.execute(
                &format!("create trigger {trigger} after {event} on {table} for each row begin {body} end"),
                &[],
            )
        })
    }

    fn remove(&self, link: &mut dyn Link, log: &str, table: &TableName) -> Result<()> {
        let triggers = EVENTS.map(|event| format!("drop trigger if exists {};", trigger(log, event, table)));
        link.execute(&format!("{} drop table if exists {log}", triggers.concat()), &[])
    }

    fn misses_truncate(&self) -> bool {
        true
    }

    /// A range would lock the entry after it too, which may be of an open transaction.
    fn prune(&self, link: &mut dyn Link, log: &str, ranges: &[(i64, i64)]) -> Result<()> {
        let mut ids = ranges.iter().flat_map(|(first, last)| *first..=*last).map(|id| id.to_string()).peekable();
        while ids.peek().is_some() {
            let list = ids.by_ref().take(IDS_AT_ONCE).collect::<Vec<_>>().join(",");
            let listed = format!("json_table('[{list}]', '$[*]' columns (id bigint path '$'))");
            link.execute(
                &format!("delete l from {listed} k straight_join {log} l force index (primary) on l.id = k.id"),
                &[],
            )?;
        }
        Ok(())
    }
}
