//! The live line on standard error. Where that is no terminal, only reasons to wait are printed.

use std::time::{Duration, Instant};

use covey_api::{JobPhase, JobReason, SatJob, SatJobStatus, Statistics};
use covey_client::satjob::Update;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::sync::watch;

use crate::output;

/// Counts arrive in bursts, so a rate is taken over at least this long.
const RATE_WINDOW: Duration = Duration::from_secs(1);

pub struct ProgressLine {
    bar: ProgressBar,
    sample: Option<(Instant, i64)>,
    conflicts_per_second: u64,
    waiting_for: String,
    is_quiet: bool,
    has_remarked: bool,
    /// The last totals seen, for a run that has a limit or is cut short.
    pub statistics: watch::Sender<Statistics>,
}

impl ProgressLine {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("c {elapsed_precise} {wide_msg}").expect("the template is valid");
        Self {
            bar: ProgressBar::new_spinner().with_style(style),
            sample: None,
            conflicts_per_second: 0,
            waiting_for: String::new(),
            is_quiet: false,
            has_remarked: false,
            statistics: Default::default(),
        }
    }

    /// Hides the line and all notes. Warnings and reasons to wait are still printed.
    pub fn set_quiet(&mut self) {
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
        self.is_quiet = true;
    }

    /// Shows how a job on the grid is doing.
    pub fn update(&mut self, update: Update) {
        let job = match update {
            Update::Job(job) => job,
            Update::Outage(error) => return self.waiting(&error.to_string()),
        };
        self.remark_on(job);
        match &job.status {
            Some(status) if status.reason == JobReason::Checking => self.busy("checking the answer"),
            Some(status) if status.phase == JobPhase::Running => {
                self.running(status.peers as usize, status.statistics, &status.progress);
            }
            Some(status) if status.completion_time.is_none() && !passes_by_itself(status) => {
                self.waiting(&status.message)
            }
            status => self.busy(status.as_ref().map_or("", |status| &status.message)),
        }
    }

    pub fn remark_on(&mut self, job: &SatJob) {
        self.remark(job.status.as_ref().and_then(|status| status.mended.as_deref()).unwrap_or_default());
    }

    pub fn running(&mut self, peers: usize, statistics: Statistics, closed: &str) {
        let (now, conflicts) = (Instant::now(), statistics.conflicts);
        let (since, before) = *self.sample.get_or_insert((now, conflicts));
        if conflicts != before && now - since >= RATE_WINDOW {
            self.conflicts_per_second = ((conflicts - before) as f64 / (now - since).as_secs_f64()) as u64;
            self.sample = Some((now, conflicts));
        }
        self.statistics.send_replace(statistics);
        self.bar.set_message(format!(
            "{peers} peer{}, {} conflicts/s, {} lemmas shared, {closed} closed",
            if peers == 1 { "" } else { "s" },
            HumanCount(self.conflicts_per_second),
            HumanCount(statistics.lemmas_shared.unsigned_abs()),
        ));
    }

    /// Shows a step that needs nothing from the user.
    pub fn busy(&self, step: &str) {
        self.bar.set_message(step.to_owned());
    }

    /// Shows a reason to wait that may need the user.
    pub fn waiting(&mut self, reason: &str) {
        self.sample = None;
        self.busy(reason);
        if self.bar.is_hidden() && std::mem::replace(&mut self.waiting_for, reason.into()) != reason {
            output::note(&format!("waiting: {reason}"));
        }
    }

    pub fn note(&self, text: &str) {
        if !self.is_quiet {
            self.warn(text);
        }
    }

    /// Prints which flaws `--relaxed` accepted in the formula, once.
    pub fn remark(&mut self, remark: &str) {
        if !remark.is_empty() && !std::mem::replace(&mut self.has_remarked, true) {
            self.warn(remark);
        }
    }

    /// A note that even a quiet run shows.
    pub fn warn(&self, text: &str) {
        self.bar.suspend(|| output::note(text));
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

fn passes_by_itself(status: &SatJobStatus) -> bool {
    // A job that has begun waits for an upload only if the hub has lost its formula.
    status.reason == JobReason::Preparing
        || (status.reason == JobReason::WaitingForUpload && status.start_time.is_none())
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.clear();
    }
}
