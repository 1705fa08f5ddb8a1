//! Where results go.

use crate::model::{Batch, Field, Result, Type, Value};
use crate::spill::Spool;

/// What a result holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResultKind {
    /// Any rows.
    Rows,
    /// The last column is the `changes` of a `compare`.
    Changes,
}

/// Takes each result as one `start`, any number of `rows` and, unless the statement fails, one `finish`.
/// What is not implemented is dropped.
pub trait Output: Send {
    /// A result begins.
    fn start(&mut self, _fields: &[Field], _kind: ResultKind) -> Result<()> {
        Ok(())
    }

    /// An error ends the statement.
    fn rows(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    /// The result is whole.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// May come at any time.
    fn warning(&mut self, _message: &str) {}
}

/// For the statements of a block, whose results no one sees.
pub(super) struct Discard;

impl Output for Discard {}

/// A result that is complete before it is shown.
pub(super) struct Rows {
    pub fields: Vec<Field>,
    pub rows: Spool,
    pub kind: ResultKind,
}

impl Rows {
    pub fn new(columns: &[(&str, Type)], rows: Spool) -> Self {
        Self {
            fields: columns.iter().map(|(name, ty)| Field::new(*name, ty.clone())).collect(),
            rows,
            kind: ResultKind::Rows,
        }
    }

    pub fn of<'a, R: IntoIterator<Item = Value<'a>>>(
        columns: &[(&str, Type)],
        rows: impl IntoIterator<Item = R>,
    ) -> Result<Self> {
        Ok(Self::new(columns, Spool::of(Batch::of_rows(columns.len(), rows))?))
    }
}
