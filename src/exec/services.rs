//! Attaches web services, and finds their collections.

use std::sync::Arc;

use super::Context;
use super::catalog::Connection;
use crate::backend::Database;
use crate::backend::web::{Given, Options, Recount, segment};
use crate::model::{Error, Result, Scalar, TableName, failure};
use crate::syntax::ast::Assignment;
use crate::syntax::{Scope, Sql};

/// How the running statement reads collections.
#[derive(Default)]
pub(super) struct Fetching {
    pub parallel: usize,
    pub is_preview: bool,
    /// None outside a sync.
    pub recount: Option<Recount>,
}

/// Placeholders whose values are each one part of a path.
struct InPath<'a>(&'a Context);

impl Scope for InPath<'_> {
    fn value(&self, name: &str) -> Result<Scalar> {
        Ok(Scalar::new(segment(&self.0.value(name)?.get().to_string())?.as_str()))
    }
}

impl Context {
    fn text_of(&mut self, expression: &Sql) -> Result<Option<String>> {
        self.value_of(expression).map(|value| (!value.get().is_null()).then(|| value.get().to_string()))
    }

    pub(super) fn set_web_option(
        &mut self,
        options: &mut Options,
        Assignment { name, value }: &Assignment,
        is_of_service: bool,
    ) -> Result<()> {
        let option = &name.last().text;
        let given = match value.members()? {
            Some(members) => {
                let member = |(name, value): &(Sql, Sql)| Ok((name.resolve(self)?, self.text_of(value)?));
                Given::Members(members.iter().map(member).collect::<Result<_>>()?)
            }
            None if option.eq_ignore_ascii_case("path")
                && value.text.starts_with('\'')
                && value.tokens().len() == 1 =>
            {
                Given::Text(Some(value.resolve(&InPath(self))?))
            }
            None => Given::Text(self.text_of(value)?),
        };
        options.set(option, given, is_of_service).map_err(|error: Error| error.at(&name.span))
    }

    /// The connection as it reaches one table. Each use of a collection reads it anew.
    pub(super) fn for_table(
        &mut self,
        connection: Connection,
        name: &TableName,
        options: &[Assignment],
    ) -> Result<Connection> {
        let Some(service) = connection.database.driver.web() else {
            return options.first().map_or(Ok(connection), |option| {
                Err(failure!("a table of a database takes no options").at(&option.name.span))
            });
        };
        let mut own = service.options.clone();
        (own.parallel, own.is_preview) = (self.fetching.parallel.max(1), self.fetching.is_preview);
        options.iter().try_for_each(|option| self.set_web_option(&mut own, option, false))?;
        let collection = service.collection(name, own, self.fetching.recount.clone().unwrap_or_default())?;
        Ok(Connection { database: Arc::new(Database::new(Arc::new(collection))), ..connection })
    }
}
