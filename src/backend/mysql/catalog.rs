//! Reads MySQL's description of its tables.

use super::dialect::field;
use crate::backend::Link;
use crate::model::{Field, ForeignKey, OnDelete, Result, Table, TableKind, TableName, Unique, Value, bail};

const IS_TABLE: &str = "table_schema = ? and table_name = ?";

fn kind(table_type: &str, transactions: &str) -> TableKind {
    match (table_type.contains("VIEW"), transactions) {
        (true, _) => TableKind::View,
        (_, "YES") => TableKind::Table,
        _ => TableKind::WithoutTransactions,
    }
}

fn own_schema(link: &mut dyn Link) -> Result<String> {
    Ok(link.fetch_text::<1>("select database()", &[])?.concat().concat())
}

pub(super) fn schemas(link: &mut dyn Link) -> Result<Vec<String>> {
    Ok(link.fetch_text::<1>("select schema_name from information_schema.schemata", &[])?.concat())
}

fn list(link: &mut dyn Link, condition: &str, parameters: &[Value]) -> Result<Vec<(String, TableKind)>> {
    let sql = format!(
        "select table_name, table_type, (select transactions from information_schema.engines e where e.engine = t.engine)
        from information_schema.tables t where table_type <> 'SEQUENCE' and {condition}"
    );
    let rows = link.fetch_text(&sql, parameters)?.into_iter();
    Ok(rows.map(|[name, table_type, transactions]| (name, kind(&table_type, &transactions))).collect())
}

pub(super) fn tables(link: &mut dyn Link, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
    let schema = schema.map_or_else(|| own_schema(link), |schema| Ok(schema.into()))?;
    if schema.is_empty() {
        bail!("the URL names no database");
    }
    list(link, "table_schema = ?", &[Value::Text(&schema)])
}

pub(super) fn describe(link: &mut dyn Link, name: &TableName, is_mariadb: bool) -> Result<Option<Table>> {
    let own = own_schema(link)?;
    let at = [Value::Text(name.schema.as_ref().unwrap_or(&own)), Value::Text(&name.name)];
    let Some((_, kind)) = list(link, IS_TABLE, &at)?.into_iter().find(|(found, _)| *found == name.name) else {
        return Ok(None);
    };
    let name = TableName { schema: name.schema.clone().filter(|schema| *schema != own), name: name.name.clone() };
    let mut table = Table { kind, ..Table::new(name, columns(link, &at, is_mariadb)?) };

    let sql = format!(
        "select index_name, column_name from information_schema.statistics where non_unique = 0 and {IS_TABLE} order by index_name, seq_in_index"
    );
    for index in link.fetch_text::<2>(&sql, &at)?.chunk_by(|a, b| a[0] == b[0]) {
        let columns: Vec<_> = index.iter().filter_map(|[_, column]| table.position(column)).collect();
        match index[0][0].as_str() {
            "PRIMARY" => table.primary_key = columns,
            _ => table.uniques.push(Unique { plain: columns.len() == index.len(), columns }),
        }
    }
    let address = table.unique_keys().find(|key| key.iter().all(|i| !table.fields[*i].nullable));
    table.address = address.unwrap_or_default().to_vec();
    table.foreign_keys = foreign_keys(link, &own, "k.table_schema = ? and k.table_name = ?", &at)?;
    let sql = "select 1 from information_schema.triggers where event_object_schema = ? and event_object_table = ?
        and locate('_syncql_log_', trigger_name) <> 1";
    table.has_triggers = link.fetch(sql, &at)?.rows > 0;
    Ok(Some(table))
}

fn columns(link: &mut dyn Link, at: &[Value], is_mariadb: bool) -> Result<Vec<Field>> {
    let sql = format!(
        "select column_name, column_type, is_nullable, column_default, extra from information_schema.columns where {IS_TABLE} order by ordinal_position"
    );
    let rows = link.fetch_text::<5>(&sql, at)?;
    if rows.is_empty() {
        bail!("the server names no columns of {}: it is invalid, or was dropped just now", at[1].quoted());
    }
    // MariaDB's `json` is `longtext` with a check.
    let sql =
        "select check_clause from information_schema.check_constraints where constraint_schema = ? and table_name = ?";
    let checks = if is_mariadb && rows.iter().any(|row| row[1] == "longtext") {
        link.fetch_text::<1>(sql, at)?.concat()
    } else {
        Vec::new()
    };
    let column = |[name, native, nullable, default, extra]: [String; 5]| Field {
        nullable: nullable == "YES",
        generated: extra.contains("VIRTUAL") || extra.contains("STORED") || extra.contains("PERSISTENT"),
        automatic: extra.contains("auto_increment"),
        default: (!matches!(default.as_str(), "" | "NULL")).then_some(default),
        ..field(&name, if checks.contains(&format!("json_valid(`{name}`)")) { "json" } else { &native })
    };
    Ok(rows.into_iter().map(column).collect())
}

pub(super) fn referrers(link: &mut dyn Link, table: &TableName) -> Result<Vec<ForeignKey>> {
    let own = own_schema(link)?;
    let at = [Value::Text(table.schema.as_ref().unwrap_or(&own)), Value::Text(&table.name)];
    // Leaving out the server's own schemas spares opening all their tables.
    let condition = "k.table_schema not in ('mysql', 'sys', 'performance_schema', 'information_schema')
        and k.referenced_table_schema = ? and k.referenced_table_name = ?";
    foreign_keys(link, &own, condition, &at)
}

fn foreign_keys(link: &mut dyn Link, own: &str, condition: &str, at: &[Value]) -> Result<Vec<ForeignKey>> {
    let sql = format!(
        "select table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name, column_name, referenced_column_name
        from information_schema.key_column_usage k where referenced_table_name is not null and {condition} order by 1, 2, 3, ordinal_position"
    );
    let name = |schema: &String, name: &String| TableName {
        schema: (schema != own).then(|| schema.clone()),
        name: name.clone(),
    };
    let rows = link.fetch_text::<7>(&sql, at)?;
    let key = |rows: &[[String; 7]]| {
        let [schema, table, constraint, parent_schema, parent, ..] = &rows[0];
        let sql = "select delete_rule from information_schema.referential_constraints
            where constraint_schema = ? and table_name = ? and constraint_name = ?";
        let rule =
            link.fetch_text::<1>(sql, &[schema, table, constraint].map(|text| Value::Text(text)))?.concat().concat();
        Ok(ForeignKey {
            child: name(schema, table),
            columns: rows.iter().map(|row| row[5].clone()).collect(),
            parent: name(parent_schema, parent),
            parent_columns: rows.iter().map(|row| row[6].clone()).collect(),
            on_delete: OnDelete::from_sql(&rule),
        })
    };
    rows.chunk_by(|a, b| a[..3] == b[..3]).map(key).collect()
}
