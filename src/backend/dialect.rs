//! How a backend spells names, values, types and the few statements that all backends share.

use super::{Filter, Test, Tracking};
use crate::model::{Family, Field, ForeignKey, OnDelete, Storage, Table, TableName, Type, Value};

pub trait Dialect: Send + Sync {
    fn family(&self) -> Family;

    /// The column that this backend would create for the values of `source`.
    /// `key_width` is the number of columns in the key that it is part of, or 0.
    fn adopt(&self, source: &Field, key_width: usize) -> Field;

    /// A value as SQL that can only ever be that value.
    fn literal(&self, value: Value) -> String;

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// The marker of a bound parameter, counted from 1.
    fn parameter(&self, number: usize) -> String {
        format!("${number}")
    }

    /// A condition that the column holds just this value, whatever its collation.
    fn is_exactly(&self, field: &Field, column: &str, value: Value) -> String;

    fn default_of(&self, _field: &Field) -> String {
        "default".into()
    }

    /// Whether creating or altering a table commits the open transaction.
    fn commits_on_ddl(&self) -> bool {
        false
    }

    /// Whether a foreign key can be added to a table that exists.
    fn adds_foreign_keys(&self) -> bool {
        false
    }

    fn tracking(&self) -> Option<&'static dyn Tracking> {
        None
    }

    /// A query for about how many rows a table has.
    fn row_estimate(&self, table: &TableName) -> Option<String> {
        (self.family() != Family::File).then(|| format!("select count(*) from {}", self.table(table)))
    }

    fn table_options(&self) -> &'static str {
        ""
    }

    /// A condition that holds at least for the rows that pass the filter, if the backend can tell.
    fn condition(&self, field: &Field, filter: &Filter) -> Option<String> {
        standard_condition(self, field, filter)
    }

    fn table(&self, name: &TableName) -> String {
        let schema = name.schema.as_ref().map_or(String::new(), |schema| self.quote(schema) + ".");
        schema + &self.quote(&name.name)
    }

    fn names(&self, table: &Table, columns: &[usize]) -> String {
        columns.iter().map(|i| self.quote(&table.fields[*i].name)).collect::<Vec<_>>().join(", ")
    }

    fn foreign_key(&self, key: &ForeignKey) -> String {
        let list = |names: &[String]| names.iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ");
        let on_delete = match key.on_delete {
            _ if self.family() == Family::Duckdb => "",
            OnDelete::Cascade => " on delete cascade",
            OnDelete::SetNull => " on delete set null",
            OnDelete::Refuse | OnDelete::SetDefault => "",
        };
        format!(
            "foreign key ({}) references {} ({}){on_delete}",
            list(&key.columns),
            self.table(&key.parent),
            list(&key.parent_columns)
        )
    }

    fn create_table(&self, table: &Table) -> String {
        let column = |field: &Field| {
            format!(
                "{} {}{}",
                self.quote(&field.name),
                declared_type(field),
                if field.nullable { "" } else { " not null" }
            )
        };
        let mut parts: Vec<_> = table.fields.iter().filter(|field| !field.hidden).map(column).collect();
        if !table.primary_key.is_empty() {
            parts.push(format!("primary key ({})", self.names(table, &table.primary_key)));
        }
        parts.extend(table.uniques.iter().map(|unique| format!("unique ({})", self.names(table, &unique.columns))));
        parts.extend(table.foreign_keys.iter().map(|key| self.foreign_key(key)));
        format!("create table {} ({}){}", self.table(&table.name), parts.join(", "), self.table_options())
    }

    fn add_column(&self, table: &TableName, field: &Field) -> String {
        format!("alter table {} add column {} {}", self.table(table), self.quote(&field.name), declared_type(field))
    }
}

fn declared_type(field: &Field) -> &str {
    field.native.as_ref().map_or("", |(_, name)| name)
}

/// Text is pushed only for equality, which any collation can only widen.
pub(super) fn standard_condition<D: Dialect + ?Sized>(dialect: &D, field: &Field, filter: &Filter) -> Option<String> {
    let column = dialect.quote(&field.name);
    let is_ordered = |value: Value| match value {
        Value::Int(_) | Value::Decimal(..) => field.ty.is_exact_number() || field.ty == Type::Double,
        Value::Date(_) | Value::Timestamp(_) => field.ty.is_moment() && value.is_finite(),
        _ => false,
    };
    let is_equatable = |value: Value| match value {
        // A column in a smaller character set refuses to be compared with what it cannot hold.
        Value::Text(text) if field.storage == Storage::Mysql && !text.is_ascii() => false,
        Value::Text(text) => matches!(field.ty, Type::Text(_)) && !text.contains('\0'),
        Value::Bool(_) => field.ty == Type::Bool,
        _ => is_ordered(value),
    };
    let condition = match &filter.test {
        Test::Null => format!("{column} is null"),
        Test::NotNull => format!("{column} is not null"),
        Test::OneOf(values) if !values.is_empty() && values.iter().all(|value| is_equatable(value.get())) => {
            let values: Vec<_> = values.iter().map(|value| dialect.literal(value.get())).collect();
            match values.as_slice() {
                [one] => format!("{column} = {one}"),
                _ => format!("{column} in ({})", values.join(", ")),
            }
        }
        Test::Order(operator, value) if is_ordered(value.get()) => {
            format!("{column} {operator} {}", dialect.literal(value.get()))
        }
        _ => return None,
    };
    Some(if filter.or_null { format!("({condition} or {column} is null)") } else { condition })
}

/// Text in single quotes, as standard SQL writes it.
pub(super) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A number that stays one operand wherever it stands: `1-` before `-1` would start a comment.
pub(super) fn number_literal(value: Value) -> String {
    let text = value.to_string();
    if text.starts_with('-') { format!("({text})") } else { text }
}

/// Text as an expression in which NUL, which ends a statement's text, is made by the function `char_of`.
pub(super) fn text_literal(text: &str, char_of: &str) -> String {
    if !text.contains('\0') {
        return quote_text(text);
    }
    format!("({})", text.split('\0').map(quote_text).collect::<Vec<_>>().join(&format!(" || {char_of}(0) || ")))
}

/// The numbers in a type name such as `decimal(10, 2)`.
pub(super) fn type_arguments(name: &str) -> Vec<i64> {
    let inside = name.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(inside, _)| inside);
    inside.split(',').map_while(|number| number.trim().parse().ok()).collect()
}

/// The labels in a type name such as `enum('a', 'it''s')`.
pub(super) fn type_labels(name: &str) -> Vec<String> {
    let mut chars = name.chars().peekable();
    let mut labels = Vec::new();
    while chars.any(|c| c == '\'') {
        let mut label = String::new();
        while let Some(c) = chars.next().filter(|c| *c != '\'' || chars.next_if_eq(&'\'').is_some()) {
            label.push(c);
        }
        labels.push(label);
    }
    labels
}
