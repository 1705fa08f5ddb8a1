//! Asks the target in which form it would keep values of a type that only it knows.

use std::sync::Arc;

use crate::backend::{Database, Environment, Link};
use crate::convert::Conversion;
use crate::model::{Batch, Column, Error, ErrorKind, Family, Field, Result, Value};

pub struct Normalizer {
    database: Arc<Database>,
    environment: Environment,
    /// Its own, as the target's link is busy and an error would end that one's transaction.
    link: Option<Box<dyn Link>>,
}

impl Normalizer {
    pub fn new(database: &Arc<Database>, environment: &Environment) -> Self {
        Self { database: database.clone(), environment: environment.clone(), link: None }
    }

    /// `column` has been through `conversion`. A value that the type refuses is reported and becomes NULL.
    pub fn column(
        &mut self,
        conversion: &Conversion,
        column: Arc<Column>,
        report: &mut dyn FnMut(usize, Error),
    ) -> Result<Arc<Column>> {
        if !conversion.target().opaque
            || conversion.source().native == conversion.target().native
            || column.is_all_null()
        {
            return Ok(column);
        }
        let mut normal = Column::default();
        self.bisect(conversion.target(), &column, &mut normal, report)?;
        Ok(Arc::new(normal))
    }

    /// For columns whose values must all fit.
    pub fn all(&mut self, conversions: &[Conversion], mut batch: Batch) -> Result<Batch> {
        let mut first = None;
        for (conversion, column) in conversions.iter().zip(&mut batch.columns) {
            *column = self.column(conversion, column.clone(), &mut |_, error| _ = first.get_or_insert(error))?;
        }
        first.map_or(Ok(batch), Err)
    }

    fn bisect(
        &mut self,
        field: &Field,
        values: &Column,
        normal: &mut Column,
        report: &mut dyn FnMut(usize, Error),
    ) -> Result<()> {
        let link = match (&mut self.link, self.database.dialect().family()) {
            (Some(link), _) => link,
            (none, Family::Duckdb | Family::File) => none.insert(Box::new(self.environment.engine.link()?)),
            (none, _) => none.insert(self.database.driver.open()?),
        };
        match link.normalize(field, values) {
            Ok(done) => done.iter().for_each(|value| normal.push(value)),
            Err(error) if error.kind() != ErrorKind::Row => return Err(error),
            Err(error) if values.len() == 1 => {
                report(
                    normal.len(),
                    error.context(format!(
                        "column \"{}\" ({}): {}",
                        field.name,
                        field.type_name(),
                        values.get(0).quoted()
                    )),
                );
                normal.push(Value::Null);
            }
            Err(_) => {
                let rows = Vec::from_iter(0..values.len());
                rows.chunks(rows.len().div_ceil(2))
                    .try_for_each(|half| self.bisect(field, &values.take(half), normal, report))?;
            }
        }
        Ok(())
    }
}
