//! What a backend offers to `track changes`: a log of changed keys that triggers fill, and signs of the changes
//! that fire no trigger.

use super::{Dialect, Link};
use crate::model::{Field, Result, Table, TableName, Type};

/// The table `name (id, k0, k1, …)`. An id is never used twice, but ids may be committed in any order.
pub struct ChangeLog<'a> {
    pub table: &'a Table,
    /// The columns whose old and new values are logged.
    pub columns: &'a [usize],
}

pub enum Standing {
    /// A text that stays the same for as long as no change can have gone unnoticed.
    Sound(String),
    LacksTriggers,
    /// With the reason.
    Untrackable(&'static str),
}

pub trait Tracking: Sync {
    /// Without a log, for the backend's own row versions.
    fn standing(&self, link: &mut dyn Link, table: &Table, log: Option<&ChangeLog>) -> Result<Standing>;

    /// Creates the log and its triggers.
    fn install(&self, link: &mut dyn Link, log: &ChangeLog) -> Result<()>;

    /// Drops what there is of them.
    fn remove(&self, link: &mut dyn Link, log: &str, table: &TableName) -> Result<()>;

    /// Whether a table can be emptied without its standing showing it.
    fn misses_truncate(&self) -> bool {
        false
    }

    /// Deletes the entries in these ranges of ids, without waiting for the writers of others.
    fn prune(&self, link: &mut dyn Link, log: &str, ranges: &[(i64, i64)]) -> Result<()> {
        ranges
            .chunks(200)
            .try_for_each(|ranges| link.execute(&format!("delete from {log} where {}", in_ranges(ranges)), &[]))
    }
}

pub fn in_ranges(ranges: &[(i64, i64)]) -> String {
    let each = ranges.iter().map(|(first, last)| format!("id between {first} and {last}"));
    each.chain(ranges.is_empty().then(|| "1 = 0".into())).collect::<Vec<_>>().join(" or ")
}

impl ChangeLog<'_> {
    /// The same for all syncs that need these columns. Its triggers' names start with it.
    pub fn name(&self) -> String {
        let parts =
            serde_json::json!([self.table.name.schema, self.table.name.name, self.table.names_of(self.columns)]);
        format!("_syncql_log_{:012x}", xxhash_rust::xxh3::xxh3_64(parts.to_string().as_bytes()) >> 16)
    }

    /// `k0, k1, …`.
    pub fn keys(&self) -> String {
        (0..self.columns.len()).map(|i| format!("k{i}")).collect::<Vec<_>>().join(", ")
    }

    /// The logged columns, each in `pattern` in place of `{}`.
    pub(super) fn each(&self, dialect: &dyn Dialect, pattern: &str, separator: &str) -> String {
        let each = self.columns.iter().map(|i| pattern.replace("{}", &dialect.quote(&self.table.fields[*i].name)));
        each.collect::<Vec<_>>().join(separator)
    }

    /// Wide enough that lengthening a key column does not make the application's writes fail.
    pub(super) fn key_definitions(&self, dialect: &dyn Dialect) -> String {
        let definition = |(i, field): (usize, Field)| {
            let wide = match field.ty {
                Type::Int { bits: ..64, .. } => Field::new("", Type::BIGINT),
                Type::Text(_) | Type::Enum(_) => Field::new("", Type::TEXT),
                _ => field,
            };
            format!("k{i} {} null", dialect.adopt(&wide, 0).type_name())
        };
        self.table.fields_of(self.columns).into_iter().enumerate().map(definition).collect::<Vec<_>>().join(", ")
    }
}
