//! A request for rows of one table.

use super::Dialect;
use crate::model::{Batch, Family, Field, Scalar, Table, Type, Value};

#[derive(Clone, Debug)]
pub enum Test {
    OneOf(Vec<Scalar>),
    /// The operator is one of `<`, `<=`, `>` and `>=`.
    Order(&'static str, Scalar),
    Null,
    NotNull,
}

/// Lets a backend leave rows out. It may return more, so whoever needs the filter applies it again.
#[derive(Clone, Debug)]
pub struct Filter {
    pub column: usize,
    pub test: Test,
    pub or_null: bool,
    /// Whether a column that declares text is known to hold times.
    pub is_time_as_text: bool,
}

impl Filter {
    pub fn new(column: usize, test: Test) -> Self {
        Self { column, test, or_null: false, is_time_as_text: false }
    }

    pub fn equal(column: usize, value: Value) -> Self {
        Self::new(column, if value.is_null() { Test::Null } else { Test::OneOf(vec![Scalar::new(value)]) })
    }
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Table,
    pub columns: Vec<usize>,
    pub filters: Vec<Filter>,
    /// Some columns and rows of values for them, none NULL: only rows that have one of these are needed.
    pub keys: Option<(Vec<usize>, Batch)>,
    /// No more rows than this are needed.
    pub limit: Option<u64>,
}

impl Scan {
    /// The most keys that are worth looking up instead of reading the table.
    pub const MAX_KEYS: usize = 10_000;

    pub fn new(table: &Table, columns: impl IntoIterator<Item = usize>) -> Self {
        Self {
            table: table.clone(),
            columns: columns.into_iter().collect(),
            filters: Vec::new(),
            keys: None,
            limit: None,
        }
    }

    /// Asks only for the rows with these keys, if they are few and can be written as conditions.
    pub fn probing(mut self, columns: &[usize], keys: Batch) -> Self {
        let is_plain = |column: &usize| {
            !self.table.fields[*column].opaque
                && !matches!(self.table.fields[*column].ty, Type::Json | Type::Real | Type::Double)
        };
        if keys.rows <= Self::MAX_KEYS
            && columns.iter().all(is_plain)
            && !keys.columns.iter().any(|column| column.has_nulls())
        {
            self.keys = Some((columns.to_vec(), keys));
        }
        self
    }

    pub fn fields(&self) -> Vec<Field> {
        self.table.fields_of(&self.columns)
    }

    /// The query, with each column as `select` spells it.
    pub fn sql(&self, dialect: &dyn Dialect, select: impl Fn(usize, &Field, String) -> String) -> String {
        self.sql_from(dialect, &dialect.table(&self.table.name), select)
    }

    pub fn sql_from(
        &self,
        dialect: &dyn Dialect,
        from: &str,
        select: impl Fn(usize, &Field, String) -> String,
    ) -> String {
        let fields = self.columns.iter().map(|i| &self.table.fields[*i]).enumerate();
        let list: Vec<_> = fields.map(|(i, field)| select(i, field, dialect.quote(&field.name))).collect();
        let conditions = self.conditions(dialect);
        let mut sql = format!("select {} from {from}", list.join(", "));
        if !conditions.is_empty() {
            sql += &format!(" where {}", conditions.join(" and "));
        }
        sql + &self.limit.map_or(String::new(), |limit| format!(" limit {limit}"))
    }

    pub fn conditions(&self, dialect: &dyn Dialect) -> Vec<String> {
        let filters =
            self.filters.iter().filter_map(|filter| dialect.condition(&self.table.fields[filter.column], filter));
        filters.chain(self.keys.as_ref().map(|(columns, keys)| self.key_condition(dialect, columns, keys))).collect()
    }

    fn key_condition(&self, dialect: &dyn Dialect, columns: &[usize], keys: &Batch) -> String {
        let literal = |(value, column): (Value, &usize)| match &self.table.fields[*column].native {
            // In a list of rows, a quoted value would be taken for text.
            Some((Family::Postgres | Family::Duckdb, name)) if columns.len() > 1 => {
                format!("{}::{name}", dialect.literal(value))
            }
            _ => dialect.literal(value),
        };
        let rows: Vec<_> =
            (0..keys.rows).map(|row| keys.row(row).zip(columns).map(literal).collect::<Vec<_>>().join(", ")).collect();
        let names = dialect.names(&self.table, columns);
        match (columns.len(), dialect.family()) {
            _ if rows.is_empty() => "1 = 0".into(),
            (1, _) => format!("{names} in ({})", rows.join(", ")),
            (_, Family::Mysql) => format!("({names}) in (({}))", rows.join("), (")),
            _ => format!("({names}) in (select * from (values ({})) as k)", rows.join("), (")),
        }
    }
}
