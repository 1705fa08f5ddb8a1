//! Shows on standard error how far a long sync has come.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::terminal::harmless;
use crate::model::{Meter, Phase};

/// Quicker work shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Shown {
    busy_since: Option<Instant>,
    bar: Option<ProgressBar>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub meter: Meter,
    shown: Arc<Mutex<Shown>>,
}

fn clock(seconds: f64) -> String {
    format!("{}:{:02}", seconds as u64 / 60, seconds as u64 % 60)
}

impl Shown {
    fn show(&mut self, phase: &Phase, done: usize) {
        if self.busy_since.get_or_insert_with(Instant::now).elapsed() < DELAY {
            return;
        }
        let seconds = phase.started.elapsed().as_secs_f64();
        let (rate, total) = (done as f64 / seconds, phase.rows.filter(|rows| (1..=*rows).contains(&done)));
        let speed = format!("{} rows, {}/s", HumanCount(done as u64), HumanCount(rate as u64));
        let (template, message) = match total {
            Some(total) => {
                ("{prefix} {wide_bar} {msg}", format!("{speed}, {} left", clock((total - done) as f64 / rate)))
            }
            None => ("{prefix} {spinner} {wide_msg}", if done > 0 { speed } else { clock(seconds) }),
        };
        let bar = self.bar.get_or_insert_with(ProgressBar::no_length);
        bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_prefix(harmless(&phase.name, ""));
        bar.set_message(message);
        bar.update(|state| {
            state.set_len(total.unwrap_or(0) as u64);
            state.set_pos(done as u64);
        });
    }

    fn clear(&mut self) {
        std::mem::take(self).bar.inspect(ProgressBar::finish_and_clear);
    }
}

impl Progress {
    /// Does nothing unless standard error is a terminal.
    pub fn new() -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::default();
        }
        let progress = Self { meter: Meter::watched(), shown: Arc::default() };
        let (meter, shown) = (progress.meter.clone(), Arc::downgrade(&progress.shown));
        std::thread::spawn(move || {
            while let Some(shown) = shown.upgrade() {
                std::thread::sleep(INTERVAL);
                let mut shown = shown.lock();
                match meter.read() {
                    Some((phase, done)) => shown.show(&phase, done),
                    None => shown.clear(),
                }
            }
        });
        progress
    }

    /// Makes way for other output.
    pub fn clear(&self) {
        self.shown.lock().clear();
    }
}
