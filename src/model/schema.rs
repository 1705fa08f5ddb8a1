//! Tables and their constraints, as a backend describes them.

use std::fmt;

use super::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];

    pub fn name(self) -> &'static str {
        ["insert", "update", "delete"][self as usize]
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Without a schema, the table is in the connection's default one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn new(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Table,
    View,
    /// Its writes cannot be taken back, as with MyISAM.
    WithoutTransactions,
    /// Of a web service. One that is empty shows only its id, and takes any column.
    Collection {
        is_empty: bool,
    },
}

/// Columns are given by their position in `fields`.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: TableName,
    pub kind: TableKind,
    pub fields: Vec<Field>,
    pub primary_key: Vec<usize>,
    /// The unique indexes beside the primary key.
    pub uniques: Vec<Unique>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The columns that single out a row for a write. Without any, the sync's key has to.
    pub address: Vec<usize>,
    pub has_triggers: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unique {
    pub columns: Vec<usize>,
    /// False for a partial index or one on expressions, which says nothing of the columns' own values.
    pub plain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: OnDelete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    Refuse,
    Cascade,
    SetNull,
    SetDefault,
}

impl OnDelete {
    pub fn from_sql(action: &str) -> Self {
        match action.to_lowercase().as_str() {
            "cascade" => Self::Cascade,
            "set null" => Self::SetNull,
            "set default" => Self::SetDefault,
            _ => Self::Refuse,
        }
    }
}

impl Table {
    pub fn new(name: TableName, fields: Vec<Field>) -> Self {
        Self { name, fields, ..Self::default() }
    }

    pub fn is_collection(&self) -> bool {
        matches!(self.kind, TableKind::Collection { .. })
    }

    /// Whether it has no columns of its own yet.
    pub fn is_blank(&self) -> bool {
        self.visible().next().is_none() || self.kind == TableKind::Collection { is_empty: true }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let found = find_name(name, self.fields.iter().map(|field| field.name.as_str()));
        found.filter(|i| !self.fields[*i].hidden)
    }

    pub fn positions(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.position(name)).collect()
    }

    pub fn visible(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|i| !self.fields[*i].hidden)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.visible().map(|i| self.fields[i].name.as_str())
    }

    pub fn names_of(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|i| self.fields[*i].name.clone()).collect()
    }

    pub fn fields_of(&self, columns: &[usize]) -> Vec<Field> {
        columns.iter().map(|i| self.fields[*i].clone()).collect()
    }

    /// The columns whose names occur as words in an expression, and that it may so depend on.
    pub fn columns_named_in(&self, expression: &str) -> Vec<usize> {
        let text = expression.to_lowercase();
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let occurs = |name: &str| {
            text.match_indices(name)
                .any(|(at, _)| !text[..at].ends_with(in_word) && !text[at + name.len()..].starts_with(in_word))
        };
        self.visible().filter(|i| occurs(&self.fields[*i].name.to_lowercase())).collect()
    }

    /// The column lists whose values no two rows share, NULLs aside.
    pub fn unique_keys(&self) -> impl Iterator<Item = &[usize]> {
        let uniques = self.uniques.iter().filter(|unique| unique.plain).map(|unique| &unique.columns);
        std::iter::once(&self.primary_key).chain(uniques).filter(|key| !key.is_empty()).map(Vec::as_slice)
    }

    /// Whether a constraint proves that no two rows agree in these columns.
    pub fn is_unique(&self, columns: &[usize]) -> bool {
        self.unique_keys().any(|key| key.iter().all(|i| columns.contains(i) && !self.fields[*i].nullable))
    }
}

/// The position of the exact name, or else of the only one that differs in case alone.
pub fn find_name<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let folded = |name: &'_ str| name.chars().flat_map(char::to_lowercase).collect::<String>();
        let wanted = folded(wanted);
        let is_alike = |name: &str| name.eq_ignore_ascii_case(&wanted) || (!name.is_ascii() && folded(name) == wanted);
        let mut alike = names.enumerate().filter(|(_, name)| is_alike(name));
        alike.next().filter(|_| alike.next().is_none()).map(|(i, _)| i)
    })
}
