//! The table `changes`, as the query engine and as any other backend can read it.

use std::sync::Arc;

use crate::backend::Dialect;
use crate::backend::duckdb::{Duckdb, Published};
use crate::exec::Context;
use crate::exec::settle::publish;
use crate::exec::sync::Image;
use crate::model::{Batch, Column, Field, Operation, Result, Type, Value};
use crate::spill::Spool;

const OWN_COLUMNS: [&str; 3] = ["operation", "old", "changed_columns"];
/// SQLite takes no more than 500 queries in one union.
const ROWS_PER_UNION: usize = 400;

pub struct Changes {
    names: Vec<String>,
    /// The operation, the row, the row before an update, and the names of the changed columns as JSON.
    rows: Spool,
    published: Published,
}

impl Changes {
    fn new(cx: &Context, fields: &[Field], rows: Spool) -> Result<Self> {
        let numbered =
            |side: char| fields.iter().enumerate().map(move |(i, field)| field.clone().named(format!("{side}{i}")));
        let text = |name| Field::new(name, Type::TEXT);
        let all: Vec<_> = [text("operation")]
            .into_iter()
            .chain(numbered('n'))
            .chain(numbered('o'))
            .chain([text("changed")])
            .collect();
        let names = fields.iter().map(|field| field.name.clone()).collect();
        Ok(Self { names, published: publish(&cx.environment.engine, &all, Some(rows.clone()))?, rows })
    }

    pub(super) fn of_images(cx: &Context, fields: &[Field], images: &Spool) -> Result<Self> {
        let rows = images.map(|batch| {
            let image = |row| Image::new(&batch, row);
            let cells = |value: &dyn Fn(Image<'_>) -> Value<'_>| {
                Arc::new((0..batch.rows).map(|row| value(image(row))).collect())
            };
            let is_update = |image: Image| image.operation() == Operation::Update;
            let changed = |row| {
                let differs = |i: &usize| is_update(image(row)) && image(row).differs(*i);
                serde_json::json!((0..fields.len()).filter(differs).map(|i| &fields[i].name).collect::<Vec<_>>())
                    .to_string()
            };
            let lists: Vec<_> = (0..batch.rows).map(changed).collect();
            let mut columns = vec![cells(&|image| image.operation().name().into())];
            columns.extend((0..fields.len()).map(|i| cells(&|image| image.latest(i))));
            columns.extend((0..fields.len()).map(|i| cells(&|image| is_update(image).then(|| image.before(i)).into())));
            Ok(Batch { columns, rows: batch.rows }.with(lists.iter().map(|list| Value::Text(list)).collect()))
        })?;
        Self::new(cx, fields, rows)
    }

    pub(super) fn refreshing(cx: &Context, fields: &[Field], rows: &Spool) -> Result<Self> {
        let rows = rows.map(|batch| {
            let constant = |text| Column::repeat(Value::Text(text), batch.rows);
            Ok(Batch::new([constant("refresh")])
                .beside(&batch)
                .beside(&Batch::nulls(fields.len(), batch.rows))
                .with(constant("[]")))
        })?;
        Self::new(cx, fields, rows)
    }

    /// A column of the target that has the name of one of ours gives way.
    fn shown_names(&self) -> impl Iterator<Item = String> {
        let is_taken = |name: &str| OWN_COLUMNS.iter().any(|own| own.eq_ignore_ascii_case(name));
        self.names.iter().map(move |name| if is_taken(name) { format!("row_{name}") } else { name.clone() })
    }

    pub fn in_engine(&self) -> String {
        let new: String =
            self.shown_names().enumerate().map(|(i, name)| format!("n{i} as {}, ", Duckdb.quote(&name))).collect();
        let old: Vec<_> =
            self.names.iter().enumerate().map(|(i, name)| format!("{} := c.o{i}", Duckdb.quote(name))).collect();
        format!(
            "(select c.operation, {new} case when c.operation = 'update' then struct_pack({}) end as old,
                from_json(c.changed, '[\"varchar\"]') as changed_columns from {} c)",
            old.join(", "),
            self.published.sql()
        )
    }

    /// The operation and the row, spelled out. A backend has no structures or lists for the rest.
    pub fn spelled_out(&self, dialect: &dyn Dialect) -> Result<String> {
        let names: Vec<_> = [OWN_COLUMNS[0].into()]
            .into_iter()
            .chain(self.shown_names())
            .map(|name: String| dialect.quote(&name))
            .collect();
        let select = |values: &mut dyn Iterator<Item = Value>| {
            let list: Vec<_> =
                values.zip(&names).map(|(value, name)| format!("{} as {name}", dialect.literal(value))).collect();
            format!("select {}", list.join(", "))
        };
        let mut queries = self.rows.to_vec(|batch, row| Ok(select(&mut batch.row(row))))?;
        if queries.is_empty() {
            queries.push(format!("select * from ({}) as c where 1 = 0", select(&mut std::iter::repeat(Value::Null))));
        }
        while queries.len() > ROWS_PER_UNION {
            queries = queries
                .chunks(ROWS_PER_UNION)
                .map(|part| format!("select * from ({}) as c", part.join(" union all ")))
                .collect();
        }
        Ok(format!("({})", queries.join(" union all ")))
    }
}
