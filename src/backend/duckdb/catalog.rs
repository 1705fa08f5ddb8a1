//! Reads DuckDB's description of its tables.

use super::dialect::field;
use super::{Duckdb, DuckdbLink};
use crate::backend::Dialect;
use crate::backend::dialect::quote_text;
use crate::model::{Field, ForeignKey, OnDelete, Result, Table, TableKind, TableName, Unique, Value};

/// Joins names in a list; no name holds it.
const SEPARATOR: char = '\u{1f}';

/// Every column must be text, or a type that needs no cast to be read.
fn rows<const N: usize>(link: &mut DuckdbLink, sql: &str) -> Result<Vec<[String; N]>> {
    let mut rows = Vec::new();
    link.stream(sql, &[], &vec![field("", "VARCHAR"); N], &mut |batch| {
        rows.extend((0..batch.rows).map(|row| std::array::from_fn(|column| batch.get(row, column).to_string())));
        Ok(())
    })?;
    Ok(rows)
}

fn in_schema(schema: Option<&str>) -> String {
    let schema = quote_text(&schema.unwrap_or("main").to_lowercase());
    format!("database_name in (current_database(), 'temp') and lower(schema_name) = {schema}")
}

fn is_table(name: &TableName) -> String {
    format!(
        "{} and lower(table_name) = lower({})",
        in_schema(name.schema.as_deref()),
        Duckdb.literal(Value::Text(&name.name))
    )
}

pub(super) fn schemas(link: &mut DuckdbLink) -> Result<Vec<String>> {
    Ok(rows::<1>(link, "select schema_name from duckdb_schemas() where database_name = current_database()")?.concat())
}

pub(super) fn tables(link: &mut DuckdbLink, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
    let sql = format!(
        "select table_name, 'table' from duckdb_tables() where {0}
        union all select view_name, 'view' from duckdb_views() where {0} and not internal",
        in_schema(schema)
    );
    let kind = |kind| if kind == "view" { TableKind::View } else { TableKind::Table };
    Ok(rows(link, &sql)?.into_iter().map(|[name, word]| (name, kind(word))).collect())
}

pub(super) fn describe(link: &mut DuckdbLink, name: &TableName) -> Result<Option<Table>> {
    // Asking for a table that is not there would end the transaction, and `duckdb_columns` binds every view.
    let tables =
        format!("select schema_name, table_name, sql, index_count from duckdb_tables() where {}", is_table(name));
    let views = format!(
        "select schema_name, table_name, '', 0
        from (select *, view_name as table_name from duckdb_views() where not internal) where {}",
        is_table(name)
    );
    let found = rows(link, &tables)?
        .pop()
        .map_or_else(|| rows(link, &views).map(|mut views| views.pop()), |table| Ok(Some(table)))?;
    let Some([schema, name, definition, indexes]) = found else { return Ok(None) };
    let mut table = Table::new(TableName { schema: (schema != "main").then_some(schema), name }, Vec::new());
    for [name, native, nullable, _, default] in rows(link, &format!("describe {}", Duckdb.table(&table.name)))? {
        table.fields.push(Field {
            nullable: nullable != "NO" || definition.is_empty(),
            automatic: default.starts_with("nextval("),
            default: (!default.is_empty()).then_some(default),
            ..field(&name, &native)
        });
    }
    if definition.is_empty() {
        return Ok(Some(Table { kind: TableKind::View, ..table }));
    }
    if definition.contains("GENERATED ALWAYS") {
        let sql = format!("select column_name from duckdb_columns() where is_generated and {}", is_table(&table.name));
        let generated = rows::<1>(link, &sql)?.concat();
        table.fields.iter_mut().for_each(|field| field.generated = generated.contains(&field.name));
    }
    if indexes != "0" {
        read_constraints(link, &mut table)?;
    }
    table.has_triggers =
        !rows::<1>(link, &format!("select 1 from duckdb_triggers() where {}", is_table(&table.name)))?.is_empty();
    if table.position("rowid").is_none() {
        table.address = vec![table.fields.len()];
        table.fields.push(Field { hidden: true, ..field("rowid", "BIGINT").not_null() });
    }
    // A row's `rowid` changes when an indexed column is updated; its primary key stays.
    if !table.primary_key.is_empty() && !table.uniques.is_empty() {
        table.address = table.primary_key.clone();
    }
    Ok(Some(table))
}

fn split(names: &str) -> Vec<String> {
    names.split(SEPARATOR).map(str::to_owned).collect()
}

fn constraints(link: &mut DuckdbLink, condition: &str) -> Result<Vec<[String; 5]>> {
    rows(
        link,
        &format!(
        "select constraint_type, table_name, array_to_string(constraint_column_names, '{SEPARATOR}'), referenced_table,
            array_to_string(referenced_column_names, '{SEPARATOR}')
        from duckdb_constraints() where {condition}"
    ),
    )
}

fn foreign_key(schema: &Option<String>, [_, child, columns, parent, parent_columns]: [String; 5]) -> ForeignKey {
    ForeignKey {
        child: TableName { schema: schema.clone(), name: child },
        columns: split(&columns),
        parent: TableName { schema: schema.clone(), name: parent },
        parent_columns: split(&parent_columns),
        on_delete: OnDelete::Refuse,
    }
}

fn read_constraints(link: &mut DuckdbLink, table: &mut Table) -> Result<()> {
    for constraint in constraints(link, &is_table(&table.name))? {
        let columns = table.positions(&split(&constraint[2])).unwrap_or_default();
        match constraint[0].as_str() {
            "PRIMARY KEY" => table.primary_key = columns,
            "UNIQUE" => table.uniques.push(Unique { columns, plain: true }),
            "FOREIGN KEY" => table.foreign_keys.push(foreign_key(&table.name.schema, constraint)),
            _ => {}
        }
    }
    for [terms] in
        rows(link, &format!("select expressions from duckdb_indexes() where is_unique and {}", is_table(&table.name)))?
    {
        table.uniques.push(Unique { columns: table.columns_named_in(&terms), plain: !terms.contains('(') });
    }
    Ok(())
}

pub(super) fn referrers(link: &mut DuckdbLink, table: &TableName) -> Result<Vec<ForeignKey>> {
    let condition = format!(
        "{} and lower(referenced_table) = lower({})",
        in_schema(table.schema.as_deref()),
        quote_text(&table.name)
    );
    let keys = constraints(link, &condition)?.into_iter().map(|row| foreign_key(&table.schema, row));
    Ok(keys.map(|key| ForeignKey { parent: table.clone(), ..key }).collect())
}

/// The table's `check` constraints, each with the columns that it reads.
pub(super) fn checks(link: &mut DuckdbLink, table: &Table) -> Result<Vec<(String, Vec<usize>)>> {
    let sql = format!(
        "select expression, array_to_string(constraint_column_names, '{SEPARATOR}') from duckdb_constraints()
        where constraint_type = 'CHECK' and {}",
        is_table(&table.name)
    );
    Ok(rows(link, &sql)?
        .into_iter()
        .filter_map(|[check, columns]| Some((check, table.positions(&split(&columns))?)))
        .collect())
}
