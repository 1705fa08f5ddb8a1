//! Jobs and workers, as the home store has them.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::book::number_for;
use super::tables::{JOBS, StateTable, WORKERS};
use super::{Prelude, Record, Store};
use crate::backend::{Filter, Test};
use crate::model::time::{DAY, SECOND};
use crate::model::{Result, Scalar, Value, failure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Cron { pattern: String, zone: String },
    Every { seconds: i64 },
}

impl Schedule {
    /// The first run after `now`. An interval keeps step with `last`, a time at which the job was due.
    pub fn after(&self, last: i64, now: i64) -> Result<i64> {
        let (pattern, zone) = match self {
            Self::Cron { pattern, zone } => (pattern, zone),
            Self::Every { seconds } => {
                let step = seconds.saturating_mul(SECOND);
                return Ok(last.saturating_add(((now - last).max(0) / step + 1).saturating_mul(step)));
            }
        };
        // As in Vixie cron, a run at a fixed time happens once on the days when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(pattern).map_err(|error| {
            failure!("'{pattern}' is no cron schedule: {error}")
                .with_hint("minute, hour, day, month and weekday, as in '30 2 * * 1-5'")
        })?;
        let zone = TimeZone::get(zone)
            .map_err(|_| failure!("there is no time zone '{zone}'").with_hint("write it like 'Europe/Amsterdam'"))?;
        let start = Timestamp::from_second(now.div_euclid(SECOND))
            .map_err(|error| failure!("{error}"))?
            .to_zoned_datetime(zone);
        let next = cron
            .find_next_occurrence(&start, false)
            .map_err(|_| failure!("the schedule '{pattern}' has no further run"))?;
        Ok(next.timestamp().as_microsecond())
    }

    /// A job with an interval is due at once.
    pub fn first(&self, now: i64) -> Result<i64> {
        if matches!(self, Self::Every { .. }) { Ok(now) } else { self.after(now, now) }
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Cron { pattern, .. } => f.write_str(pattern),
            Self::Every { seconds } => {
                let units = [("days", DAY / SECOND), ("hours", 3600), ("minutes", 60)];
                let (unit, length) =
                    units.into_iter().find(|(_, length)| seconds % length == 0).unwrap_or(("seconds", 1));
                write!(f, "every {} {unit}", seconds / length)
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDefinition {
    /// Also the lock that whoever runs it holds.
    pub id: i64,
    pub name: String,
    pub description: Option<String>,
    pub schedule: Option<Schedule>,
    pub worker: Option<String>,
    pub on_error: String,
    pub notify: Option<String>,
    pub task_mode: Option<String>,
    pub prelude: Prelude,
    pub statement: String,
    pub enabled: bool,
    /// Moves on only once a run has ended, so a run that died is still due.
    pub next_run: Option<i64>,
    /// Whether a run has begun and not ended.
    pub is_begun: bool,
}

impl Record for JobDefinition {
    fn table() -> &'static StateTable {
        &JOBS
    }
}

impl JobDefinition {
    pub fn id_of(name: &str) -> i64 {
        number_for(&("job", name.to_lowercase()))
    }

    pub fn is_due(&self, worker: &str, now: i64) -> bool {
        self.enabled
            && self.next_run.is_some_and(|due| due <= now)
            && self.worker.as_deref().is_none_or(|own| own == worker)
    }

    /// The longest overdue first.
    pub fn due(store: &mut Store, worker: &str, now: i64) -> Result<Vec<Self>> {
        let filter = Filter::new(JOBS.position("next_run"), Test::Order("<=", Scalar::new(Value::Int(now))));
        let mut jobs = Self::load_where(store, filter)?;
        jobs.retain(|job| job.is_due(worker, now));
        jobs.sort_by_key(|job| job.next_run);
        Ok(jobs)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerSign {
    pub id: i64,
    pub name: String,
    pub last_seen: i64,
    pub running: usize,
}

impl WorkerSign {
    pub fn new(name: &str, last_seen: i64, running: usize) -> Self {
        Self { id: number_for(&name), name: name.into(), last_seen, running }
    }
}

impl Record for WorkerSign {
    fn table() -> &'static StateTable {
        &WORKERS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(pattern: &str, from: &str) -> String {
        let schedule = Schedule::Cron { pattern: pattern.into(), zone: "Europe/Amsterdam".into() };
        let start = from.parse::<Timestamp>().unwrap().as_microsecond();
        let times = std::iter::successors(Some(start), |last| schedule.after(*last, *last + 1).ok()).skip(1);
        times.take(3).map(|time| Value::Timestamp(time).to_string()[8..16].to_owned()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_fixed_time_comes_once_a_day_when_the_clocks_change() {
        assert_eq!(runs("30 2 * * *", "2026-03-28T00:00Z"), "28 01:30, 29 01:00, 30 00:30");
        assert_eq!(runs("30 2 * * *", "2026-10-24T00:00Z"), "24 00:30, 25 00:30, 26 01:30");
        assert_eq!(runs("30 * * * *", "2026-10-25T00:00Z"), "25 00:30, 25 01:30, 25 02:30");
    }

    #[test]
    fn missed_runs_are_made_up_once_and_an_interval_keeps_its_step() {
        assert_eq!(Schedule::Every { seconds: 60 }.after(5 * SECOND, 200 * SECOND).unwrap(), 245 * SECOND);
    }
}
