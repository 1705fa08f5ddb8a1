//! What a session carries from one statement to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::catalog::{Catalog, Connection};
use super::recipe::Recipe;
use super::services::Fetching;
use super::settings::Settings;
use super::tasks::Changes;
use crate::backend::duckdb::Published;
use crate::backend::{Access, Database, Environment};
use crate::model::{Cancel, Error, ErrorKind, Family, Meter, Result, Scalar, bail, failure};
use crate::spill::{Budget, Spool};
use crate::state::{Home, QueueAddress, TaskDefinition};
use crate::syntax::Scope;

/// How many rows of a result `${outcome:…}` can reach.
pub(super) const OUTCOME_ROWS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Define {
    pub name: String,
    pub value: Scalar,
    /// A value from the environment is never shown.
    pub is_from_environment: bool,
    pub recipe: Recipe,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub written: Vec<Connection>,
    /// A statement failed, and all was rolled back.
    pub has_failed: bool,
}

pub struct Context {
    pub(super) transaction: Option<Transaction>,
    pub(super) catalog: Catalog,
    pub(super) environment: Environment,
    pub(super) defines: BTreeMap<String, Define>,
    /// The placeholders that the running sync provides, by their names in lower case.
    pub(super) locals: Vec<(String, Scalar)>,
    pub(super) outcome: Spool,
    /// Rows that an open DuckDB transaction may have to read again.
    pub(super) retained: Vec<Arc<Published>>,
    pub(super) settings: Settings,
    /// Above the setting, once a statement could not do with that.
    engine_budget: Budget,
    /// Whether the running statement has begun to hand out its result.
    pub(super) is_showing: bool,
    /// Of the syncs without a name.
    pub(super) entries: Vec<Spool>,
    pub(super) warnings: Vec<String>,
    pub(super) fetching: Fetching,
    /// For a task.
    pub(super) changes: Option<Changes>,
    /// The tasks that a dry run would have created.
    pub(super) unsaved_tasks: Vec<TaskDefinition>,
    /// Those that the workers have to be told of after the commit.
    pub(super) filled_queues: Vec<QueueAddress>,
    /// The counts of all syncs so far.
    pub(super) totals: [usize; 7],
    /// By name, the environment variables that were read.
    variables: Arc<Mutex<BTreeMap<String, String>>>,
    /// The locks of the queues and jobs that this session is running for, each with its database.
    pub(super) held: Vec<(String, i64)>,
    /// The names of the syncs that are running.
    pub(super) running: Vec<String>,
    /// How many statements are running, each inside the one before.
    pub(super) depth: usize,
    pub(super) worker: Option<String>,
    home_address: Option<String>,
    home: Arc<OnceLock<Result<Home>>>,
    pub(super) dry_run: bool,
    pub found_differences: bool,
    pub meter: Meter,
}

impl Context {
    pub fn new(dry_run: bool, home_address: Option<String>) -> Self {
        let environment = Environment::default();
        Self::with(Catalog::new(&environment), environment, dry_run, home_address)
    }

    fn with(catalog: Catalog, environment: Environment, dry_run: bool, home_address: Option<String>) -> Self {
        Self {
            transaction: None,
            catalog,
            environment,
            defines: BTreeMap::new(),
            locals: Vec::new(),
            outcome: Spool::default(),
            retained: Vec::new(),
            settings: Settings::default(),
            engine_budget: Budget::DEFAULT,
            is_showing: false,
            fetching: Fetching::default(),
            changes: None,
            filled_queues: Vec::new(),
            totals: [0; 7],
            variables: Arc::default(),
            unsaved_tasks: Vec::new(),
            held: Vec::new(),
            running: Vec::new(),
            depth: 0,
            worker: None,
            home: Arc::default(),
            entries: Vec::new(),
            warnings: Vec::new(),
            home_address,
            dry_run,
            found_differences: false,
            meter: Meter::default(),
        }
    }

    pub fn for_worker(name: &str, home_address: Option<String>) -> Self {
        Self { worker: Some(name.into()), ..Self::new(false, home_address) }
    }

    /// A session with an engine of its own. It is stopped as this one is, and has the same link to the home store.
    pub fn afresh(&self) -> Self {
        let environment = Environment::new(self.cancel().clone());
        Self { environment: environment.clone(), ..self.beside(Catalog::new(&environment)) }
    }

    /// For a text that is stored, logged or mailed: what came from the environment may be a secret.
    pub(super) fn without_secrets(&self, text: &str) -> String {
        let mut variables: Vec<_> =
            self.variables.lock().clone().into_iter().filter(|(_, value)| value.len() > 3).collect();
        variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        variables
            .iter()
            .fold(text.into(), |text: String, (name, value)| text.replace(value, &format!("${{env:{name}}}")))
    }

    /// A session that works for this one, with other connections and no placeholders.
    pub(super) fn beside(&self, catalog: Catalog) -> Self {
        Self {
            held: self.held.clone(),
            depth: self.depth,
            worker: self.worker.clone(),
            home: self.home.clone(),
            variables: self.variables.clone(),
            ..Self::with(catalog, self.environment.clone(), self.dry_run, self.home_address.clone())
        }
    }

    /// A session that starts where this one stands.
    pub(super) fn copy(&self) -> Self {
        Self {
            defines: self.defines.clone(),
            locals: self.locals.clone(),
            outcome: self.outcome.clone(),
            settings: self.settings,
            running: self.running.clone(),
            ..self.beside(self.catalog.clone())
        }
    }

    pub fn cancel(&self) -> &Cancel {
        &self.environment.cancel
    }

    pub fn define(&mut self, name: &str, value: Scalar) {
        let recipe = Recipe::of_value(name, value.get());
        self.defines
            .insert(name.to_lowercase(), Define { name: name.into(), value, is_from_environment: false, recipe });
    }

    pub fn home(&self) -> Result<Home> {
        let environment = Environment { folder: Default::default(), ..self.environment.clone() };
        self.home.get_or_init(|| Home::new(self.home_address.as_deref(), &environment)).clone()
    }

    /// A placeholder that a running sync provides, by its name in lower case.
    pub(super) fn local(&self, name: &str) -> Option<&Scalar> {
        self.locals.iter().rev().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub(super) fn refuse_in_transaction(&self, what: &str) -> Result<()> {
        match self.transaction {
            Some(_) => Err(failure!("{what} cannot run between begin and commit").with_hint("commit first")),
            None => Ok(()),
        }
    }

    /// Does `work` with more placeholders.
    pub(super) fn with_locals<T>(&mut self, locals: Vec<(String, Scalar)>, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.locals.len();
        self.locals.extend(locals);
        let outcome = work(self);
        self.locals.truncate(before);
        outcome
    }

    /// Raises the default limit for a statement that ran out of memory, and says whether to run that again.
    pub(super) fn makes_room_after(&mut self, error: Option<&Error>) -> bool {
        let more = Budget(self.engine_budget.0.saturating_mul(3));
        let may_grow = error.is_some_and(|error| error.kind() == ErrorKind::OutOfMemory)
            && (self.settings.memory_limit == Budget::DEFAULT && more.0 / 9 <= Budget::DEFAULT.0)
            && self.transaction.is_none();
        self.engine_budget = if may_grow { more } else { self.engine_budget };
        may_grow && self.environment.engine.keep_within(more).is_ok()
    }

    /// Whether writes to this database are carried out.
    pub(super) fn may_write(&self, database: &Arc<Database>) -> bool {
        !self.dry_run || self.catalog.is_memory(database)
    }

    /// Makes ready for a write, which joins the user's transaction if one is open.
    pub(super) fn enlist(&mut self, connection: &Connection) -> Result<()> {
        let (database, is_memory) = (&connection.database, self.catalog.is_memory(&connection.database));
        if connection.read_only {
            bail!("the connection {} is read-only", connection.alias);
        }
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        if database.dialect().family() == Family::File {
            bail!("a file or a web service cannot be written between begin and commit, as it could not be rolled back");
        }
        let is_other =
            |other: &&Connection| !Arc::ptr_eq(&other.database, database) && !self.catalog.is_memory(&other.database);
        if let Some(other) = transaction.written.iter().find(is_other).filter(|_| !is_memory) {
            return Err(failure!(
                "this transaction has written to {}, and cannot also write to {}",
                other.alias,
                connection.alias
            )
            .with_hint("commit first"));
        }
        if database.begin(Access::Write)? {
            // `memory` is committed last, as it cannot fail to.
            transaction.written.insert(if is_memory { transaction.written.len() } else { 0 }, connection.clone());
        }
        Ok(())
    }

    /// Rolls back the user's transaction, and says whether there was one that had not failed.
    pub fn abandon_transaction(&mut self) -> bool {
        let transaction = self.transaction.take();
        transaction
            .iter()
            .flat_map(|transaction| &transaction.written)
            .for_each(|connection| connection.database.rollback());
        transaction.is_some_and(|transaction| !transaction.has_failed)
    }

    fn outcome_cell(&self, place: &str) -> Result<Scalar> {
        let numbers = place
            .split_once(',')
            .and_then(|(row, column)| Some((row.trim().parse::<usize>().ok()?, column.trim().parse::<usize>().ok()?)));
        let (row, column) = numbers
            .ok_or_else(|| failure!("${{outcome:{place}}} should be ${{outcome:row,column}}, counted from 0"))?;
        let found = self.outcome.slice(row..row.saturating_add(1)).to_batch()?;
        match found.columns.get(column) {
            Some(cell) => Ok(Scalar::new(cell.get(0))),
            None if row >= OUTCOME_ROWS => {
                bail!("${{outcome:…}} reaches only the first {OUTCOME_ROWS} rows of a result")
            }
            None => Err(failure!("the last result has no cell in row {row}, column {column}")
                .with_hint("rows and columns are counted from 0")),
        }
    }
}

impl Scope for Context {
    fn value(&self, name: &str) -> Result<Scalar> {
        let lower = name.to_lowercase();
        match name.split_once(':').map(|(kind, rest)| (kind.to_lowercase(), rest)) {
            Some((kind, variable)) if kind == "env" => {
                let value = std::env::var_os(variable)
                    .ok_or_else(|| failure!("the environment variable {variable} is not set"))?;
                let text =
                    value.to_str().ok_or_else(|| failure!("the environment variable {variable} is not UTF-8"))?;
                self.variables.lock().insert(variable.into(), text.into());
                return Ok(Scalar::new(text));
            }
            Some((kind, place)) if kind == "outcome" => return self.outcome_cell(place),
            _ => {}
        }
        self.local(&lower).or(self.defines.get(&lower).map(|define| &define.value)).cloned().ok_or_else(|| {
            let hint = match lower.as_str() {
                "mandate" => "attach the source or the target with (mandate = '…')".into(),
                "lastdatetime" => "it is there in a sync of one table with: named … track datetime <column>".into(),
                "lastversion" => "it is there in a sync of one table with: named … track version".into(),
                "sourceid" | "targetid" => "it is there in the source of a sync with: for each record of <name>".into(),
                _ => format!("define {name} = …, or pass -D {name}=…"),
            };
            failure!("the placeholder \"{name}\" is not defined")
                .with_hint(hint)
                .suggesting(name, self.defines.values().map(|define| define.name.as_str()))
        })
    }
}
