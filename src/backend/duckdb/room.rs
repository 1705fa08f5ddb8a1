//! The engine's memory limit. DuckDB cannot spill an index that it writes, so the limit grows with those.

use std::collections::HashMap;
use std::sync::Arc;

use duckdb::Connection;
use parking_lot::Mutex;

use crate::model::Result;
use crate::spill::Budget;

/// About what the indexes take, of each table whose name is in the text `$1`.
const INDEX_BYTES: &str = "
    select table_oid, estimated_size * (18 * index_count + 56 * (
        select count(*) from duckdb_constraints() k join duckdb_columns() c using (table_oid)
        where table_oid = t.table_oid and data_type not in ('BIGINT', 'INTEGER', 'SMALLINT', 'DATE')
            and constraint_type not in ('CHECK', 'NOT NULL') and column_name in constraint_column_names))
    from duckdb_tables() t
    where database_name = current_database() and contains(lower($1), lower(replace(table_name, '\"', '\"\"')))";

#[derive(Default)]
struct Limits {
    share: usize,
    limit: usize,
    /// By table.
    expected_indexes: HashMap<i64, i64>,
}

pub(super) struct Room {
    limits: Mutex<Limits>,
    /// Each running statement holds a clone.
    busy: Arc<()>,
}

fn set_limit(connection: &Connection, bytes: usize) -> Result<()> {
    Ok(connection.execute_batch(&format!("set memory_limit = '{bytes}B'"))?)
}

impl Limits {
    fn of(budget: Budget) -> Self {
        Self { share: budget.for_engine(), limit: budget.for_engine(), ..Self::default() }
    }
}

impl Room {
    pub fn new() -> Self {
        Self { limits: Mutex::new(Limits::of(Budget::DEFAULT)), busy: Arc::default() }
    }

    /// The engine's part of the budget.
    pub fn share(&self) -> usize {
        self.limits.lock().share
    }

    /// Left alone, a join would count on the room that the indexes take. But with less, an insert uses fewer threads.
    pub fn for_each_operator(&self) -> usize {
        let limits = self.limits.lock();
        if limits.limit > limits.share { limits.share / 8 * 5 } else { limits.share }
    }

    /// `connection` is None if the engine has not started.
    pub fn keep_within(&self, budget: Budget, connection: Option<&Connection>) -> Result<()> {
        connection.map(|connection| set_limit(connection, budget.for_engine())).transpose()?;
        *self.limits.lock() = Limits::of(budget);
        Ok(())
    }

    pub fn occupy(&self) -> Arc<()> {
        self.busy.clone()
    }

    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.busy) > 1
    }

    pub fn fit(&self, connection: &Connection, index_bytes: usize) -> Result<()> {
        let mut limits = self.limits.lock();
        let needed = index_bytes + limits.share / 4 * 3;
        if needed > limits.limit {
            set_limit(connection, needed)?;
            limits.limit = needed;
        }
        Ok(())
    }

    /// A stored index is loaded too fast to be watched growing.
    pub fn expect(&self, connection: &Connection, statement: &str) -> Result<()> {
        let mut query = connection.prepare_cached(INDEX_BYTES)?;
        let found = query.query_map([statement], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let found = found.collect::<duckdb::Result<Vec<(i64, i64)>>>()?;
        self.limits.lock().expected_indexes.extend(found);
        let bytes: i64 = self.limits.lock().expected_indexes.values().sum();
        self.fit(connection, bytes as usize)
    }
}
