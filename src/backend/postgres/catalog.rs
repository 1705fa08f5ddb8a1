//! Reads PostgreSQL's description of its tables and types.

use super::dialect::{Postgres, built_in, field, nearest};
use super::exchange::Described;
use crate::backend::{Dialect, Link};
use crate::model::{Field, ForeignKey, OnDelete, Result, Table, TableKind, TableName, Type, Unique, Value};

const MONEY: u32 = 790;

/// Follows the rows `(n, oid, modifier)` of `wanted` through any domains. Its columns are read by [`type_of`].
const TYPES: &str = "
    with recursive chain (n, oid, modifier) as (
        select n, oid, modifier from wanted
        union all
        select n, t.typbasetype, greatest(modifier, t.typtypmod) from chain join pg_type t using (oid) where t.typtype = 'd')
    select n, t.oid, modifier,
        case when t.typcategory = 'A' and t.typname like '\\_%' and t.typdelim = ',' then t.typelem end as element,
        case when t.typtype = 'e' then
            (select json_agg(enumlabel order by enumsortorder) from pg_enum where enumtypid = t.oid) end as labels
    from chain join pg_type t using (oid) where t.typtype <> 'd'";

fn type_of(oid: &str, modifier: &str, element: &str, labels: &str) -> Type {
    let known = |oid: &str, modifier: &str| built_in(oid.parse().ok()?, modifier.parse().ok()?);
    known(oid, modifier).unwrap_or_else(|| match list(labels) {
        labels if !labels.is_empty() => Type::Enum(labels.into()),
        _ if !element.is_empty() => Type::Array(Box::new(known(element, "-1").unwrap_or(Type::Other))),
        _ => Type::Other,
    })
}

fn list(json: &str) -> Vec<String> {
    serde_json::from_str(json).unwrap_or_default()
}

/// The names of some columns of a table, as JSON.
fn column_names(table: &str, numbers: &str) -> String {
    format!(
        "(select json_agg(attname order by place) from unnest({numbers}) with ordinality u (attnum, place)
        join pg_attribute a on a.attrelid = {table} and a.attnum = u.attnum)"
    )
}

/// A table's schema, which is empty for the default one, and its name.
fn name_of(class: &str) -> String {
    format!(
        "(select nullif(nspname, current_schema()) from pg_namespace where oid = {class}.relnamespace), {class}.relname"
    )
}

fn table_name(schema: String, name: String) -> TableName {
    TableName { schema: (!schema.is_empty()).then_some(schema), name }
}

fn kind(letter: &str) -> TableKind {
    if matches!(letter, "r" | "p") { TableKind::Table } else { TableKind::View }
}

pub(super) fn schemas(link: &mut dyn Link) -> Result<Vec<String>> {
    Ok(link.fetch_text::<1>("select nspname from pg_namespace", &[])?.concat())
}

pub(super) fn tables(link: &mut dyn Link, schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
    let sql = "select relname, relkind from pg_class c join pg_namespace n on n.oid = relnamespace
        where nspname = coalesce($1, current_schema()) and relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition";
    Ok(link.fetch_text(sql, &[schema.into()])?.into_iter().map(|[name, letter]| (name, kind(&letter))).collect())
}

pub(super) fn describe(link: &mut dyn Link, name: &TableName) -> Result<Option<Table>> {
    let sql = format!(
        "select c.oid, {}, relkind, relkind = 'r' and exists (select from pg_inherits where inhparent = c.oid),
            relhasrules or relrowsecurity or exists (select from pg_trigger where tgrelid = c.oid and not tgisinternal and tgname !~ '^_syncql_log_'),
            relhastriggers or relkind = 'p'
        from pg_class c where oid = to_regclass($1) and relkind in ('r', 'p', 'v', 'm', 'f')",
        name_of("c")
    );
    let found = link.fetch_text(&sql, &[Value::Text(&Postgres.table(name))])?.pop();
    let Some([oid, schema, name, letter, has_heirs, has_triggers, may_refer]) = found else { return Ok(None) };
    let mut table = Table::new(table_name(schema, name), columns(link, &oid)?);
    (table.kind, table.has_triggers) = (kind(&letter), has_triggers == "true");
    if table.kind == TableKind::View {
        return Ok(Some(table));
    }
    read_indexes(link, &mut table, &oid)?;
    if may_refer == "true" {
        table.foreign_keys = foreign_keys(link, "conrelid", &table.name)?;
    }
    table.address = table.primary_key.clone();
    if has_heirs == "true" {
        // The key does not hold across the tables that inherit from this one.
        table.address.clear();
        table.primary_key.iter().for_each(|i| table.fields[*i].nullable = true);
    }
    if table.address.is_empty() {
        for (name, native) in [("tableoid", "oid"), ("ctid", "tid")] {
            table.address.push(table.fields.len());
            table.fields.push(Field { hidden: true, ..field(name, Type::Other, native).not_null() });
        }
    }
    Ok(Some(table))
}

fn columns(link: &mut dyn Link, table_oid: &str) -> Result<Vec<Field>> {
    let sql = format!(
        "with wanted as (
            select attnum as n, atttypid as oid, atttypmod as modifier, * from pg_attribute
            where attrelid = $1 and attnum > 0 and not attisdropped)
        select t.oid, t.modifier, element, labels, attname, format_type(w.oid, w.modifier), attnotnull,
            (select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = attrelid and adnum = n), attgenerated, attidentity
        from wanted w join ({TYPES}) t using (n) order by n"
    );
    let rows = link.fetch_text(&sql, &[table_oid.into()])?.into_iter();
    let column = |[oid, modifier, element, labels, name, native, not_null, default, generated, identity]: [String;
                      10]| {
        let is_money = oid == MONEY.to_string() && native == "money";
        let ty = if is_money {
            Type::Decimal { precision: 19, scale: 2 }
        } else {
            type_of(&oid, &modifier, &element, &labels)
        };
        Field {
            nullable: not_null != "true",
            generated: !generated.is_empty(),
            automatic: !identity.is_empty() || default.starts_with("nextval("),
            default: (!default.is_empty()).then_some(default),
            ..field(&name, ty, native)
        }
    };
    Ok(rows.map(column).collect())
}

fn read_indexes(link: &mut dyn Link, table: &mut Table, oid: &str) -> Result<()> {
    let sql = format!(
        "select indisprimary, {}, pg_get_expr(indexprs, indrelid), indpred is null and indisvalid
        from pg_index where indrelid = $1 and indisunique",
        column_names("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]")
    );
    for [is_primary, names, expressions, is_whole] in link.fetch_text(&sql, &[oid.into()])? {
        let columns =
            [table.positions(&list(&names)).unwrap_or_default(), table.columns_named_in(&expressions)].concat();
        match is_primary.as_str() {
            "true" => table.primary_key = columns,
            _ => table.uniques.push(Unique { columns, plain: is_whole == "true" && expressions.is_empty() }),
        }
    }
    Ok(())
}

/// `side` is the column of `pg_constraint` that has to be the table.
pub(super) fn foreign_keys(link: &mut dyn Link, side: &str, table: &TableName) -> Result<Vec<ForeignKey>> {
    let sql = format!(
        "select {}, {}, {}, {}, confdeltype
        from pg_constraint join pg_class c on c.oid = conrelid join pg_class p on p.oid = confrelid
        where contype = 'f' and conparentid = 0 and {side} = to_regclass($1) order by conname",
        name_of("c"),
        column_names("conrelid", "conkey"),
        name_of("p"),
        column_names("confrelid", "confkey")
    );
    let key = |[child_schema, child, columns, parent_schema, parent, parent_columns, action]: [String; 7]| ForeignKey {
        child: table_name(child_schema, child),
        columns: list(&columns),
        parent: table_name(parent_schema, parent),
        parent_columns: list(&parent_columns),
        on_delete: match action.as_str() {
            "c" => OnDelete::Cascade,
            "n" => OnDelete::SetNull,
            "d" => OnDelete::SetDefault,
            _ => OnDelete::Refuse,
        },
    };
    Ok(link.fetch_text(&sql, &[Value::Text(&Postgres.table(table))])?.into_iter().map(key).collect())
}

pub(super) fn result_fields(link: &mut dyn Link, columns: &[Described]) -> Result<Vec<Field>> {
    let sql = format!(
        "with wanted as (select * from unnest($1::oid[], $2::int[]) with ordinality w (oid, modifier, n))
        select t.oid, t.modifier, element, labels, format_type(w.oid, w.modifier) from wanted w join ({TYPES}) t using (n) order by n"
    );
    let array =
        |part: fn(&Described) -> String| format!("{{{}}}", columns.iter().map(part).collect::<Vec<_>>().join(","));
    let (oids, modifiers) = (array(|column| column.oid.to_string()), array(|column| column.modifier.to_string()));
    let rows = link.fetch_text(&sql, &[Value::Text(&oids), Value::Text(&modifiers)])?.into_iter().zip(columns);
    Ok(rows
        .map(|([oid, modifier, element, labels, native], column)| {
            field(&column.name, type_of(&oid, &modifier, &element, &labels), native)
        })
        .collect())
}

pub(super) fn has_type(link: &mut dyn Link, field: &Field) -> Result<bool> {
    let name = field.type_name();
    Ok(name == nearest(&field.ty).1
        || link.fetch("select to_regtype($1) is not null", &[Value::Text(&name)])?.get(0, 0).is_true())
}

/// For a type that only the source's database has: creates an enum, and takes a built-in type for any other.
pub(super) fn provide_type(link: &mut dyn Link, wanted: &Field) -> Result<Field> {
    let native = wanted.type_name();
    let name = match &wanted.ty {
        _ if has_type(link, wanted)? => native,
        Type::Enum(labels) if !native.contains('.') => {
            let labels: Vec<_> = labels.iter().map(|label| Postgres.literal(Value::Text(label))).collect();
            link.execute(&format!("create type {native} as enum ({})", labels.join(", ")), &[])?;
            native
        }
        Type::Array(_) => "text[]".into(),
        other => nearest(other).1,
    };
    Ok(Field { nullable: wanted.nullable, ..field(&wanted.name, wanted.ty.clone(), name) })
}

/// One of the tables that this transaction has read, whose file is another than its snapshot knows.
pub(super) fn rewritten_since_snapshot(link: &mut dyn Link) -> Result<Option<String>> {
    let sql = "select relation::regclass::text from pg_locks left join pg_class c on c.oid = relation
        where pid = pg_backend_pid() and locktype = 'relation' and pg_relation_filenode(relation) <> coalesce(relfilenode, 1)
            and (relkind in ('r', 'm') and relfilenode <> 0 or c.oid is null and pg_get_indexdef(relation) is null)";
    Ok(link.fetch_text::<1>(sql, &[])?.concat().pop())
}
