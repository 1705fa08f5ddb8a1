//! One side of a tracked leg: how it can be watched, and which of its keys have changed.

use std::collections::HashSet;
use std::sync::Arc;

use super::log;
use crate::backend::{ChangeLog, Database, Horizon, Scan, Standing};
use crate::diff::key;
use crate::exec::catalog::Located;
use crate::model::{Result, Table, TableKind};
use crate::spill::Spool;
use crate::state::{Position, SideWatch, Watch};

#[derive(Clone)]
pub(super) struct Side {
    pub located: Located,
    /// Without fields, for a file.
    pub table: Table,
    /// Its key; for a target, after the columns of `within`.
    pub columns: Vec<usize>,
    pub uses_triggers: bool,
    /// What stands for this sync among the readers of a log.
    pub reader: i64,
}

/// How a side stands now.
pub(super) struct Sight {
    pub print: i64,
    pub position: Position,
    /// The keys that its log has gained, or else why that log says nothing. No keys if there is no log.
    pub logged: Result<Spool, &'static str>,
}

impl Side {
    pub fn database(&self) -> &Arc<Database> {
        self.located.database()
    }

    pub fn log(&self) -> Option<ChangeLog<'_>> {
        (self.uses_triggers && !self.located.is_file())
            .then_some(ChangeLog { table: &self.table, columns: &self.columns })
    }

    pub fn standing(&self) -> Result<Standing> {
        let database = self.database();
        if self.located.is_file() {
            return Ok(database
                .driver
                .content_print()?
                .map_or(Standing::Untrackable("it is no regular file"), Standing::Sound));
        }
        match database.dialect().tracking() {
            None => Ok(Standing::Untrackable("its backend cannot track changes")),
            Some(_) if self.table.kind != TableKind::Table => Ok(Standing::Untrackable("it is no plain table")),
            Some(_) if self.log().is_some() && (self.located.is_bypassed || self.located.connection.read_only) => {
                Ok(Standing::Untrackable("it is only read, and so can have no triggers"))
            }
            Some(tracking) => tracking.standing(&mut *database.link()?, &self.table, self.log().as_ref()),
        }
    }

    /// `standing` is the text of a sound one.
    pub fn print(&self, standing: &str) -> i64 {
        let fields: Vec<_> = self
            .table
            .fields
            .iter()
            .filter(|field| !field.hidden)
            .map(|field| format!("{} {:?} {}", field.name, field.ty, field.type_name()))
            .collect();
        Watch::hash(&(
            standing,
            fields,
            &self.table.primary_key,
            format!("{:?}", self.table.uniques),
            self.table.has_triggers,
        ))
    }

    /// Has to come before the side's rows are read. `last` is the last run's token and its view of this side.
    pub fn look(&self, standing: &str, last: Option<(i64, &SideWatch)>, most: usize) -> Result<Sight> {
        let print = self.print(standing);
        let last = match last {
            None => Err("was not tracked yet"),
            Some((_, last)) if last.print != print || last.columns != self.columns => {
                Err("was altered, emptied, restored or rewritten")
            }
            Some((token, last)) => Ok((token, &last.position)),
        };
        let (position, logged) = match (self.log(), last) {
            _ if self.located.is_file() => {
                (Position::File, last.map(|_| Spool::default()).map_err(|_| "has other content"))
            }
            (None, _) => {
                let mut link = self.database().link()?;
                let logged = match last {
                    Ok((_, Position::Versions(horizon))) if horizon.is_usable(&mut *link)? => Ok(Spool::default()),
                    other => other.and(Err("has seen too many transactions")),
                };
                (Position::Versions(Horizon::now(&mut *link)?), logged)
            }
            (Some(log), Ok((token, Position::Log { seen })))
                if log::reader(self)?.is_some_and(|reader| reader.token == token) =>
            {
                let (seen, keys) = log::read(self, &log, seen, most)?;
                let logged = match keys {
                    Some(keys) if self.may_be_truncated(&keys)? => Err("may have been truncated"),
                    keys => keys.ok_or("has changed too much"),
                };
                (Position::Log { seen }, logged)
            }
            (Some(log), last) => {
                let position = Position::Log { seen: log::read(self, &log, &Vec::new(), 0)?.0 };
                (position, last.and(Err("was restored, or its last run did not end")))
            }
        };
        Ok(Sight { print, position, logged })
    }

    /// After a `truncate`, any row that is there has been inserted, and so logged. One that was not proves there was none.
    fn may_be_truncated(&self, logged: &Spool) -> Result<bool> {
        if !self.database().dialect().tracking().is_some_and(|tracking| tracking.misses_truncate()) {
            return Ok(false);
        }
        let keys = |rows: &Spool| rows.to_vec(|batch, row| Ok(key::of(batch.row(row)))).map(HashSet::<_>::from_iter);
        let scan = Scan { limit: Some(logged.rows() as u64 + 1), ..Scan::new(&self.table, self.columns.clone()) };
        Ok(keys(&self.database().link()?.spool(&scan)?)?.is_subset(&keys(logged)?))
    }
}
