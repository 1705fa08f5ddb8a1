//! SQLite's triggers for `track changes`.

use super::dialect::Sqlite;
use crate::backend::{ChangeLog, Dialect, Link, Standing, Tracking};
use crate::model::{Result, Table, TableName, Value};

const TRIGGERS: [&str; 5] = ["insert", "update", "delete", "replace", "replace_update"];

/// A condition for each unique index: that a row has the new row's values in it. None if one is on an expression.
fn conflicts(link: &mut dyn Link, log: &ChangeLog) -> Result<Option<Vec<String>>> {
    let sql = "select i.name, c.name, c.coll from pragma_index_list(?1) i, pragma_index_xinfo(i.name) c
        where i.\"unique\" and c.key order by i.name, c.seqno";
    let (table, rows) = (
        link.describe(&log.table.name)?.unwrap_or_default(),
        link.fetch_text::<3>(sql, &[Value::Text(&log.table.name.name)])?,
    );
    let indexes = rows
        .chunk_by(|a, b| a[0] == b[0])
        .map(|index| index.iter().map(|[_, column, collation]| (column.as_str(), collation.as_str())).collect());
    let rowid = table.address.iter().filter(|i| table.fields[**i].hidden || table.fields[**i].automatic);
    let mut all: Vec<Vec<_>> = indexes.chain(rowid.map(|i| vec![(table.fields[*i].name.as_str(), "binary")])).collect();
    // A row that is replaced under its own key is logged as the new one is.
    let logged = log.table.names_of(log.columns);
    all.retain(|index| {
        !logged
            .iter()
            .all(|name| index.iter().any(|(own, collation)| own == name && collation.eq_ignore_ascii_case("binary")))
    });
    let same = |(column, collation): &(&str, &str)| {
        let field = table.fields.iter().find(|field| field.name == *column && !field.generated)?;
        // `or replace` puts the default in the place of a NULL.
        let default =
            field.default.as_ref().filter(|_| !field.nullable).map_or("null".into(), |default| format!("({default})"));
        Some(format!("{0} = coalesce(new.{0}, {default}) collate {1}", Sqlite.quote(column), Sqlite.quote(collation)))
    };
    Ok(all.iter().map(|index| Some(index.iter().map(same).collect::<Option<Vec<_>>>()?.join(" and "))).collect())
}

/// As `sqlite_schema` holds them. `replace` deletes rows without firing a trigger, so those are logged beforehand.
fn definitions(log: &ChangeLog, conflicts: &[String]) -> Vec<String> {
    let (name, table, list) =
        (log.name(), Sqlite.quote(&log.table.name.name), |pattern| log.each(&Sqlite, pattern, ", "));
    let add = format!("insert into {name} ({})", log.keys());
    let (old, new) = (format!("{add} values ({});", list("old.{}")), format!("{add} select {}", list("new.{}")));
    let moved = log.each(&Sqlite, "new.{} is not old.{} collate binary", " or ");
    let replaced: String = conflicts
        .iter()
        .map(|conflict| format!("{add} select {} from {table} where {conflict};", list("{}")))
        .collect();
    let bodies = [
        ("after insert", format!("{new};")),
        ("after update", format!("{old} {new} where {moved};")),
        ("after delete", old),
        ("before insert", replaced.clone()),
        ("before update", replaced),
    ];
    let triggers = TRIGGERS.iter().zip(bodies).filter(|(_, (_, body))| !body.is_empty());
    let triggers = triggers
        .map(|(suffix, (event, body))| format!("CREATE TRIGGER {name}_{suffix} {event} on {table} begin {body} end"));
    [format!("CREATE TABLE {name} (id integer primary key autoincrement, {})", log.keys())]
        .into_iter()
        .chain(triggers)
        .collect()
}

impl Tracking for Sqlite {
    /// Any change of the file's schema counts, as nothing shows whether a trigger was gone for a while.
    fn standing(&self, link: &mut dyn Link, table: &Table, log: Option<&ChangeLog>) -> Result<Standing> {
        let Some(log) = log else { return Ok(Standing::Untrackable("SQLite can be tracked only using triggers")) };
        let Some(conflicts) = conflicts(link, log)? else {
            return Ok(Standing::Untrackable("it has a unique index on an expression"));
        };
        let sql = "select sql from sqlite_schema where name = ?1 or name glob ?2";
        let stored = link
            .fetch_text::<1>(sql, &[Value::Text(&table.name.name), Value::Text(&format!("{}*", log.name()))])?
            .concat();
        Ok(match () {
            () if table.name.schema.is_some() || stored.iter().any(|sql| sql.starts_with("CREATE VIRTUAL")) => {
                Standing::Untrackable("it can have no triggers")
            }
            () if definitions(log, &conflicts).iter().all(|wanted| stored.contains(wanted)) => Standing::Sound(
                link.fetch_text::<1>("select schema_version from pragma_schema_version", &[])?.concat().concat(),
            ),
            () => Standing::LacksTriggers,
        })
    }

    fn install(&self, link: &mut dyn Link, log: &ChangeLog) -> Result<()> {
        let conflicts = conflicts(link, log)?.unwrap_or_default();
        link.execute(&definitions(log, &conflicts).join(";"), &[])
    }

    fn remove(&self, link: &mut dyn Link, log: &str, _table: &TableName) -> Result<()> {
        link.execute(
            &(TRIGGERS.map(|suffix| format!("drop trigger if exists {log}_{suffix};")).concat()
                + "drop table if exists "
                + log),
            &[],
        )
    }
}
