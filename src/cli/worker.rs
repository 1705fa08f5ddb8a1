//! Starts a worker, with its log on standard error and its signals.

use std::sync::Arc;

use crate::model::Result;
use crate::worker::{Settings, Worker};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The name that `on worker` and the history use [default: this machine's]
    #[arg(long)]
    name: Option<String>,
    /// How many jobs and task queues run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    /// Run what is due, and exit
    #[arg(long)]
    until_idle: bool,
}

pub(super) fn run(arguments: &Arguments, home: Option<String>, logs_json: bool) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    if logs_json {
        log.json().flatten_event(true).init()
    } else {
        log.init()
    }
    let name = arguments.name.clone().unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let worker =
        Arc::new(Worker::new(Settings { name, slots: arguments.jobs.into(), until_idle: arguments.until_idle, home }));
    let on_interrupt = worker.clone();
    // Without the handler, Ctrl-C ends the process, and the databases roll back by themselves.
    let _ = ctrlc::set_handler(move || on_interrupt.stop());
    #[cfg(unix)]
    {
        let (mut signals, worker) =
            (signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?, worker.clone());
        std::thread::spawn(move || signals.forever().for_each(|_| worker.stop()));
    }
    worker.run()
}
