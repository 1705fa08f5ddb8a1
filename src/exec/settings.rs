//! What `set` changes in syncql itself. Any other setting is the query engine's.

use bytesize::ByteSize;

use crate::model::{Result, failure, time};
use crate::plan::count;
use crate::spill::Budget;
use crate::syntax::{Scope, Tokens};

const NAMES: &str = "history_days synchronous_tasks task_attempts memory_limit";

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Settings {
    pub history_days: usize,
    pub synchronous_tasks: bool,
    pub task_attempts: usize,
    pub memory_limit: Budget,
}

impl Default for Settings {
    fn default() -> Self {
        Self { history_days: 90, synchronous_tasks: false, task_attempts: 6, memory_limit: Budget::DEFAULT }
    }
}

impl Settings {
    /// The settings after a `set` or `reset`. None if it is of none of these.
    pub fn after(mut self, tokens: &Tokens, scope: &dyn Scope) -> Result<Option<Self>> {
        if !tokens.is(1, NAMES) {
            return Ok(None);
        }
        let is_set = tokens.is(0, "set") && tokens.len() == 4 && (tokens.is_symbol(2, '=') || tokens.is(2, "to"));
        if !(is_set || tokens.is(0, "reset") && tokens.len() == 2) {
            return Err(failure!("syntax error: expected set {} = value", tokens.text(1)));
        }
        let (value, default) = (is_set.then(|| tokens.part(3..4)), Self::default());
        let number = |default| value.as_ref().map_or(Ok(default), |value| count(value, 1, scope));
        match (tokens.text(1).to_lowercase().as_str(), &value) {
            ("history_days", _) => self.history_days = number(default.history_days)?,
            ("task_attempts", _) => self.task_attempts = number(default.task_attempts)?,
            ("memory_limit", None) => self.memory_limit = default.memory_limit,
            ("memory_limit", Some(value)) => {
                let size = value.resolve(scope)?.parse::<ByteSize>();
                let size = size.map_err(|_| failure!("memory_limit must be a size, such as '2GB'").at(&value.span))?;
                self.memory_limit = Budget(usize::try_from(size.0).unwrap_or(usize::MAX).min(1 << (usize::BITS - 2)));
            }
            (_, None) => self.synchronous_tasks = default.synchronous_tasks,
            (name, Some(value)) => {
                let flag = value.resolve(scope)?.to_lowercase().parse();
                self.synchronous_tasks = flag.map_err(|_| failure!("{name} must be true or false").at(&value.span))?;
            }
        }
        Ok(Some(self))
    }

    /// The statements that bring a new session to these settings.
    pub fn statements(self) -> Vec<String> {
        let values = |of: Self| {
            let memory_limit = of.memory_limit.0.to_string();
            [of.history_days.to_string(), of.synchronous_tasks.to_string(), of.task_attempts.to_string(), memory_limit]
        };
        let all = NAMES.split(' ').zip(values(self)).zip(values(Self::default()));
        all.filter(|((_, value), default)| value != default)
            .map(|((name, value), _)| format!("set {name} = {value}"))
            .collect()
    }

    /// History and finished tasks from before this time are dropped.
    pub fn horizon(self) -> i64 {
        time::now().saturating_sub((self.history_days as i64).saturating_mul(time::DAY))
    }
}
