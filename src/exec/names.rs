//! The names that the console can complete. What cannot be read just has none.

use super::Context;
use crate::syntax::{Sql, parse_table};

impl Context {
    pub fn connection_names(&self) -> Vec<String> {
        self.catalog.connections.iter().map(|connection| connection.alias.clone()).collect()
    }

    pub fn default_connection(&self) -> &str {
        &self.catalog.default
    }

    pub fn table_names(&self, alias: &str) -> Vec<String> {
        let database = self.catalog.find(alias).map(|connection| &connection.database);
        let listed = database.filter(|database| !self.is_untouched(database) && database.driver.web().is_none());
        let tables = listed.and_then(|database| database.tables(None).ok());
        tables.into_iter().flatten().map(|(name, _)| name).collect()
    }

    /// `table` is as a statement has it.
    pub fn column_names(&mut self, table: &str) -> Vec<String> {
        let located = parse_table(&Sql::new(table, 0)).and_then(|table| self.locate(&table)).ok();
        let found =
            located.filter(|located| located.database().driver.web().is_none()).and_then(|own| own.table().ok());
        found.iter().flat_map(|table| table.names()).map(str::to_owned).collect()
    }
}
