//! The SQL that finds the rows of an update or delete, and tells them apart.

use std::collections::BTreeMap;

use super::dialect::Mysql;
use crate::backend::{Dialect, Write};
use crate::model::{Batch, Value};

/// One test for each row.
struct Tests {
    /// The one column, if each of `rows` is a value of it; else each is a condition.
    column: Option<String>,
    rows: Vec<String>,
}

impl Tests {
    /// Of the address columns with these numbers.
    fn new(write: &Write, batch: &Batch, parts: &[usize]) -> Self {
        let is_indexed = !write.table.address.is_empty();
        let field = |part: usize| &write.table.fields[write.address[part]];
        let column = (is_indexed && parts.len() == 1).then(|| Mysql.quote(&field(parts[0]).name));
        let test = |row: usize, part: usize| {
            let value = batch.get(row, write.columns.len() + part);
            match (&column, Mysql.quote(&field(part).name)) {
                (Some(_), _) => Mysql.literal(value),
                (None, name) if is_indexed => format!("{name} = {}", Mysql.literal(value)),
                (None, name) => Mysql.is_exactly(field(part), &name, value),
            }
        };
        let row = |row| parts.iter().map(|part| test(row, *part)).collect::<Vec<_>>().join(" and ");
        Self { rows: (0..batch.rows).map(row).collect(), column }
    }

    fn any(&self, rows: &[usize]) -> String {
        let tests: Vec<_> = rows.iter().map(|row| self.rows[*row].as_str()).collect();
        match &self.column {
            Some(column) => format!("{column} in ({})", tests.join(",")),
            None => tests.join(" or "),
        }
    }

    fn write_choice(&self, sql: &mut String, rows: &[usize], result: &impl Fn(&mut String, usize)) {
        sql.extend(["case ", self.column.as_deref().unwrap_or("")]);
        for row in rows {
            sql.extend([" when ", &self.rows[*row], " then "]);
            result(sql, *row);
        }
        sql.push_str(" end");
    }
}

/// The server is slow to parse and test conditions, so rows are first told apart by a whole number, if their key
/// has one among several columns.
pub(super) struct Addresses {
    /// That column, and the rows that have each of its values.
    numbered: Option<(String, BTreeMap<i64, Vec<usize>>)>,
    /// Of the other columns.
    tests: Tests,
}

impl Addresses {
    pub fn new(write: &Write, batch: &Batch) -> Self {
        let by_number = |part: usize| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for (row, value) in batch.columns[write.columns.len() + part].iter().enumerate() {
                let Value::Int(number) = value else { return None };
                groups.entry(number).or_default().push(row);
            }
            Some((part, groups))
        };
        let mut parts = Vec::from_iter(0..write.address.len());
        let candidates = if parts.len() > 1 && !write.table.address.is_empty() { 0..parts.len() } else { 0..0 };
        let best = candidates.filter_map(by_number).max_by_key(|(_, groups)| groups.len());
        let numbered = best
            .map(|(part, groups)| (Mysql.quote(&write.table.fields[write.address[parts.remove(part)]].name), groups));
        Self { numbered, tests: Tests::new(write, batch, &parts) }
    }

    fn all_rows(&self) -> Vec<usize> {
        Vec::from_iter(0..self.tests.rows.len())
    }

    /// The condition that these rows meet, and no others.
    pub fn any(&self) -> String {
        let Some((column, groups)) = &self.numbered else { return self.tests.any(&self.all_rows()) };
        let group = |(number, rows): (_, &Vec<_>)| format!("{column} = {number} and ({})", self.tests.any(rows));
        groups.iter().map(group).collect::<Vec<_>>().join(" or ")
    }

    /// An expression that is, for each of these rows, what `result` writes for it.
    pub fn choice(&self, result: impl Fn(&mut String, usize)) -> String {
        let mut sql = String::new();
        let Some((column, groups)) = &self.numbered else {
            self.tests.write_choice(&mut sql, &self.all_rows(), &result);
            return sql;
        };
        sql.extend(["case ", column]);
        for (number, rows) in groups {
            sql.extend([" when ", itoa::Buffer::new().format(*number), " then "]);
            match rows[..] {
                [only] => result(&mut sql, only),
                _ => self.tests.write_choice(&mut sql, rows, &result),
            }
        }
        sql + " end"
    }
}
