//! The work that waits for a slot of this worker, and the work that has one.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::model::Result;
use crate::state::{Home, JobDefinition, QueueAddress, Record};

/// How often the home store is asked what is due.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How soon a queue is looked at again: one whose tasks wait for a retry, and one that was empty. A sync that
/// queues tasks says so in the home store, so the latter matters only if it died just then.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) enum Work {
    Job(Box<JobDefinition>),
    /// None for the home store's own.
    Queue(Option<QueueAddress>),
}

impl Work {
    pub fn id(&self) -> i64 {
        match self {
            Self::Job(job) => job.id,
            Self::Queue(address) => address.as_ref().map_or(0, |address| address.id),
        }
    }

    fn stamp(&self) -> i64 {
        if let Self::Queue(Some(address)) = self { address.queued } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Board {
    waiting: VecDeque<Work>,
    taken: HashSet<i64>,
    /// For each queue: its stamp when it was last looked at, and when to look again all the same.
    queues: HashMap<i64, (i64, Instant)>,
    last_poll: Option<Instant>,
}

impl Board {
    pub fn running(&self) -> usize {
        self.taken.len()
    }

    pub fn wants_poll(&self) -> bool {
        self.waiting.is_empty() && self.last_poll.is_none_or(|last| last.elapsed() >= POLL_INTERVAL)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.taken.is_empty()
    }

    /// With `all_queues`, every queue is looked at, whatever was last seen there.
    pub fn poll(&mut self, home: &Home, worker: &str, due_by: i64, all_queues: bool) -> Result<()> {
        self.last_poll = Some(Instant::now());
        let store = &mut home.read()?;
        let jobs = JobDefinition::due(store, worker, due_by)?.into_iter().map(|job| Work::Job(Box::new(job)));
        let queues = QueueAddress::load(store, &[])?.into_iter().map(Some).chain([None]).map(Work::Queue);
        let needs_look = |work: &Work| {
            all_queues
                || self
                    .queues
                    .get(&work.id())
                    .is_none_or(|(stamp, again)| *stamp != work.stamp() || *again <= Instant::now())
        };
        self.waiting = jobs.chain(queues.filter(needs_look)).filter(|work| !self.taken.contains(&work.id())).collect();
        Ok(())
    }

    pub fn take(&mut self) -> Option<Work> {
        self.waiting.pop_front().inspect(|work| _ = self.taken.insert(work.id()))
    }

    /// `has_more` says whether a queue still has tasks.
    pub fn give_back(&mut self, work: &Work, has_more: bool) {
        self.taken.remove(&work.id());
        if let Work::Queue(address) = work {
            let pause = if has_more || address.is_none() { RETRY_INTERVAL } else { IDLE_INTERVAL };
            self.queues.insert(work.id(), (work.stamp(), Instant::now() + pause));
        }
    }
}
