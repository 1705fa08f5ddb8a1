//! Reads SQLite's description of its tables.

use super::dialect::{Sqlite, field};
use crate::backend::{Dialect, Link};
use crate::model::{Field, ForeignKey, OnDelete, Result, Table, TableKind, TableName, Unique, Value};

pub(super) fn schemas(link: &mut dyn Link) -> Result<Vec<String>> {
    Ok(link.fetch_text::<1>("select name from pragma_database_list", &[])?.concat())
}

fn kind(name: &str) -> TableKind {
    if name == "view" { TableKind::View } else { TableKind::Table }
}

pub(super) fn tables(link: &mut dyn Link, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
    let sql = "select name, type from pragma_table_list
        where schema = ?1 and type <> 'shadow' and name not like 'sqlite\\_%' escape '\\'";
    let rows = link.fetch_text(sql, &[schema.unwrap_or("main").into()])?;
    Ok(rows.into_iter().map(|[name, table_type]| (name, kind(&table_type))).collect())
}

pub(super) fn describe(link: &mut dyn Link, name: &TableName) -> Result<Option<Table>> {
    let sql = "select schema, name, type, wr, strict from pragma_table_list(?1)
        where ?2 is null or schema = ?2 collate nocase order by schema <> 'temp'";
    let found = link.fetch_text(sql, &[name.name.as_str().into(), name.schema.as_deref().into()])?;
    let Some([schema, own_name, table_type, without_rowid, strict]) = found.into_iter().next() else { return Ok(None) };
    let at = [Value::Text(&own_name), Value::Text(&schema)];
    let name = TableName { schema: (schema != "main").then(|| schema.clone()), name: own_name.clone() };
    let mut table = Table { kind: kind(&table_type), ..Table::new(name, Vec::new()) };

    let sql =
        "select name, type, \"notnull\", dflt_value, pk, hidden from pragma_table_xinfo(?1, ?2) where hidden <> 1";
    let mut key = Vec::new();
    for [name, declared, not_null, default, key_position, hidden] in link.fetch_text(sql, &at)? {
        if let Ok(position @ 1..) = key_position.parse::<usize>() {
            key.push((position, table.fields.len()));
        }
        table.fields.push(Field {
            nullable: not_null == "0",
            default: (!default.is_empty()).then_some(default),
            generated: hidden != "0",
            ..field(&name, &declared, strict == "1")
        });
    }
    key.sort_unstable();
    table.primary_key = key.into_iter().map(|(_, column)| column).collect();
    let key_has_index = read_indexes(link, &mut table, &at)?;
    choose_address(&mut table, key_has_index, without_rowid == "1");

    table.foreign_keys = foreign_keys(link, &table.name, "m.name = ?1")?;
    let sql = format!(
        "select 1 from {}.sqlite_schema where type = 'trigger' and tbl_name = ?1 collate nocase and name not glob '_syncql_log_*'",
        Sqlite.quote(&schema)
    );
    table.has_triggers = link.fetch(&sql, &at[..1])?.rows > 0;
    Ok(Some(table))
}

/// Returns whether the primary key has an index of its own, which a `rowid` has not.
fn read_indexes(link: &mut dyn Link, table: &mut Table, at: &[Value]) -> Result<bool> {
    let sql =
        "select i.name, i.origin, i.partial, c.name from pragma_index_list(?1, ?2) i, pragma_index_info(i.name, ?2) c
        where i.\"unique\" order by i.seq, c.seqno";
    let rows = link.fetch_text::<4>(sql, at)?;
    for index in rows.chunk_by(|a, b| a[0] == b[0]).filter(|index| index[0][1] != "pk") {
        let unique = match index.iter().map(|[.., column]| table.position(column)).collect() {
            Some(columns) => Unique { columns, plain: index[0][2] == "0" },
            None => Unique { columns: columns_named_in(link, table, &index[0][0])?, plain: false },
        };
        table.uniques.push(unique);
    }
    Ok(rows.iter().any(|[_, origin, ..]| origin == "pk"))
}

/// The columns that an index on expressions may depend on.
fn columns_named_in(link: &mut dyn Link, table: &Table, index: &str) -> Result<Vec<usize>> {
    let sql = link.fetch_text::<1>("select sql from sqlite_schema where name = ?1", &[index.into()])?.concat().concat();
    Ok(table.columns_named_in(sql.split_once('(').map_or("", |(_, terms)| terms)))
}

fn choose_address(table: &mut Table, key_has_index: bool, without_rowid: bool) {
    let rowid_name = ["rowid", "_rowid_", "oid"].into_iter().find(|name| table.position(name).is_none());
    match (table.primary_key.as_slice(), rowid_name) {
        _ if table.kind == TableKind::View => {}
        _ if without_rowid => table.address = table.primary_key.clone(),
        (&[rowid], _) if !key_has_index => {
            (table.fields[rowid].nullable, table.fields[rowid].automatic) = (false, true);
            table.address = vec![rowid];
        }
        (_, Some(name)) => {
            table.address = vec![table.fields.len()];
            table.fields.push(Field { hidden: true, ..field(name, "INTEGER", false).not_null() });
        }
        _ => {}
    }
}

pub(super) fn referrers(link: &mut dyn Link, table: &TableName) -> Result<Vec<ForeignKey>> {
    foreign_keys(link, table, "m.sql like '%references%' and f.\"table\" = ?1 collate nocase")
}

fn foreign_keys(link: &mut dyn Link, table: &TableName, condition: &str) -> Result<Vec<ForeignKey>> {
    let schema = table.schema.as_deref().unwrap_or("main");
    let sql = format!(
        "select m.name, f.id, coalesce((select name from pragma_table_list(f.\"table\") where schema = ?2), f.\"table\"),
            f.on_delete, f.\"from\",
            coalesce(f.\"to\", (select name from pragma_table_info(f.\"table\", ?2) where pk = f.seq + 1))
        from {}.sqlite_schema m, pragma_foreign_key_list(m.name, ?2) f
        where m.type = 'table' and {condition} order by m.name, f.id, f.seq",
        Sqlite.quote(schema)
    );
    let rows = link.fetch_text::<6>(&sql, &[table.name.as_str().into(), schema.into()])?;
    let in_schema = |name: &String| TableName { schema: table.schema.clone(), name: name.clone() };
    let key = |rows: &[[String; 6]]| ForeignKey {
        child: in_schema(&rows[0][0]),
        parent: in_schema(&rows[0][2]),
        on_delete: OnDelete::from_sql(&rows[0][3]),
        columns: rows.iter().map(|row| row[4].clone()).collect(),
        parent_columns: rows.iter().map(|row| row[5].clone()).collect(),
    };
    Ok(rows.chunk_by(|a, b| a[..2] == b[..2]).map(key).collect())
}

/// Names a row that breaks a deferred foreign key, as the failed commit does not.
pub(super) fn first_orphan(link: &mut dyn Link) -> Option<String> {
    let sql = "select \"table\", rowid, parent from pragma_foreign_key_check limit 1";
    let [table, rowid, parent] = link.fetch_text(sql, &[]).ok()?.pop()?;
    Some(format!("row {rowid} of {table} refers to no row of {parent}"))
}
