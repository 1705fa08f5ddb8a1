//! Finds what named syncs remember, in the attached databases and the home store.

use std::sync::Arc;

use super::catalog::{Connection, OWN};
use super::settle::publish;
use super::{Context, plain, sync};
use crate::backend::duckdb::{Duckdb, Published};
use crate::backend::{Access, Dialect};
use crate::model::{Field, Result, Type, Value, failure};
use crate::spill::{Spool, SpoolWriter};
use crate::state::{Memory, Record, Store, ids};
use crate::syntax::{Sql, without_placeholders};

/// Each call of `target_id` reads its arguments three times, so nesting them multiplies the text.
const MAX_LOOKUPS: usize = 200;

impl Context {
    /// Each database that may hold state, once. The last is the home store.
    pub(super) fn with_state(&self) -> Result<Vec<Connection>> {
        let home = Connection::to(OWN, self.home()?.database);
        let mut all: Vec<Connection> = Vec::new();
        for connection in self.catalog.connections.iter().chain([&home]) {
            let (database, identity) = (&connection.database, connection.database.driver.identity());
            if !self.is_untouched(database)
                && database.driver.web().is_none()
                && all.iter().all(|other| other.database.driver.identity() != identity)
            {
                all.push(connection.clone());
            }
        }
        Ok(all)
    }

    /// Those of one name, or all.
    pub(super) fn memories(&self, name: Option<&str>) -> Result<Vec<(Connection, Memory)>> {
        let mut found = Vec::new();
        for connection in self.with_state()? {
            let mut memories = Memory::load(&mut Store::open(connection.database.clone())?, &[])?;
            memories.retain(|memory| name.is_none_or(|name| memory.name.to_lowercase() == name.to_lowercase()));
            memories.sort_by_key(|memory| (memory.name.clone(), memory.mandate.clone(), memory.table_name()));
            found.extend(memories.into_iter().map(|memory| (connection.clone(), memory)));
        }
        Ok(found)
    }

    /// The pairs of the sync with this name: under the running mandate, or else under none.
    pub(super) fn pairs_of(&self, name: &Sql) -> Result<Spool> {
        let (wanted, mandate) = (name.resolve(self)?, self.local("mandate").map(|mandate| mandate.get().to_string()));
        let mut found = self.memories(Some(&wanted))?;
        found.retain(|(_, memory)| mandate.is_none() || memory.mandate.is_none() || memory.mandate == mandate);
        if found.iter().any(|(_, memory)| memory.mandate == mandate) {
            found.retain(|(_, memory)| memory.mandate == mandate);
        }
        let is_running = self.running.last().is_some_and(|own| own.to_lowercase() == wanted.to_lowercase());
        match found.as_slice() {
            [(connection, memory)] => ids::read(&mut Store::open(connection.database.clone())?, memory.id, None),
            [] if is_running => Ok(Spool::default()),
            [] => Err(failure!("no attached connection remembers a sync \"{wanted}\"")
                .with_hint(format!("run it first, with: named {wanted} keep ids"))
                .at(&name.span)),
            _ => Err(failure!("the sync \"{wanted}\" has pairs for several targets or mandates")
                .with_hint("attach only one of its targets, or give the source a mandate")
                .at(&name.span)),
        }
    }

    /// Rewrites each `target_id('name', key, …)` as a look-up in that sync's pairs, which have to be kept while it runs.
    pub(super) fn expand_target_ids(&self, mut sql: Sql) -> Result<(Sql, Vec<Arc<Published>>)> {
        let mut inputs = Vec::new();
        loop {
            let tokens = sql.tokens();
            let is_call = |i: &usize| {
                tokens.is(*i, "target_id") && tokens.is_symbol(i + 1, '(') && !tokens.is_symbol(i.wrapping_sub(1), '.')
            };
            let Some(call) = (0..tokens.len()).rfind(is_call) else { return Ok((sql, inputs)) };
            let end = tokens.after(call + 1);
            let arguments: Vec<_> = tokens.listed(call + 1).into_iter().map(|argument| tokens.part(argument)).collect();
            let whole = tokens.part(call..end).span;
            if arguments.len() < 2 || arguments[0].constant(self)?.is_none() {
                return Err(
                    failure!("target_id takes the name of a sync, in quotes, and a key of its source").at(&whole)
                );
            }
            if inputs.len() == MAX_LOOKUPS || arguments.iter().any(|key| key.text.matches("syncql_target").count() > 9)
            {
                return Err(failure!("target_id is used too often, or nested too deep").at(&whole));
            }
            let pairs = self.publish_pairs(&arguments[0], arguments.len() - 1).map_err(|error| error.at(&whole))?;
            let keys: Vec<_> = arguments[1..].iter().map(|key| format!("({}\n)::varchar", key.text)).collect();
            let matches =
                keys.iter().enumerate().map(|(i, key)| format!("syncql_source_{i} is not distinct from {key}"));
            let cause = format!("the sync {} has no pair for the key ", arguments[0].resolve(self)?);
            let lookup = format!(
                "(case when coalesce({all}) is not null then coalesce((select min(syncql_target) from {} where {}), error({} || concat_ws(', ', {all}))) end)",
                pairs.sql(),
                matches.collect::<Vec<_>>().join(" and "),
                without_placeholders(&Duckdb.literal(Value::Text(&cause))),
                all = keys.join(", ")
            );
            let bytes = tokens.bytes(call..end);
            sql.text.replace_range(bytes, &lookup);
            inputs.push(Arc::new(pairs));
        }
    }

    /// The columns of the source's key as text, then the target's id.
    fn publish_pairs(&self, name: &Sql, width: usize) -> Result<Published> {
        let (mut rows, mut target_type) = (SpoolWriter::default(), Type::BIGINT);
        self.pairs_of(name)?.each_row(|batch, row| {
            let text = |value: Value| (!value.is_null()).then(|| value.to_string());
            let key = match ids::members(batch.get(row, 1)) {
                Some(members) => members.iter().map(|(_, value)| text(value.get())).collect(),
                None => vec![text(batch.get(row, 1))],
            };
            if key.len() != width {
                return Err(failure!("the key of that sync has {} columns, not {width}", key.len()));
            }
            if batch.get(row, 2).as_int().is_none() {
                target_type = Type::Any;
            }
            rows.push_row(&key.iter().map(|text| text.as_deref().into()).chain([batch.get(row, 2)]).collect::<Vec<_>>())
        })?;
        let sources = (0..width).map(|i| Field::new(format!("syncql_source_{i}"), Type::TEXT));
        let fields: Vec<_> = sources.chain([Field::new("syncql_target", target_type)]).collect();
        publish(&self.environment.engine, &fields, Some(rows.finish()?))
    }

    pub(super) fn reset(&mut self, name: &Sql, everything: bool) -> Result<()> {
        let wanted = name.resolve(self)?;
        let found = self.memories(Some(&wanted))?;
        let was_reader = everything && sync::remove_readers(self, &wanted)?;
        self.warnings.extend(
            (found.is_empty() && !was_reader).then(|| format!("no attached connection remembers a sync \"{wanted}\"")),
        );
        for (connection, memory) in found {
            let database = &connection.database;
            if !self.may_write(database) {
                return plain::skip(self);
            }
            self.enlist(&connection)?;
            database.within(Access::Write, || {
                database.link()?.claim(Memory::lock_of(&memory.name, memory.mandate.clone()))?;
                let store = &mut Store::open(database.clone())?;
                if everything { memory.forget(store) } else { memory.forget_marks(store) }
            })?;
        }
        Ok(())
    }
}

/// A memory's target as results name it.
pub(super) fn target_label(connection: &Connection, target: impl std::fmt::Display) -> String {
    if connection.alias == OWN { target.to_string() } else { format!("{target}@{}", connection.alias) }
}
