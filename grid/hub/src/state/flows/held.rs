//! What comes between the end of a task's attempt and its step's result log.
//!
//! A failure is held until it is known whether the task or its peer is at fault. A result that the hub can
//! check is held until it has passed. None of this is durable: a new leader runs those tasks again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use covey_core::{
    Digest, JobId, Moment, PeerKey,
    tally::{AttemptId, Attribution, Decision, Failure},
};
use covey_proto::v1::{self, Verdict};

use super::ResultLog;
use crate::JobSpec;

/// A result that waits for one of the hub's workers.
pub(crate) struct ResultCheck {
    pub job: JobId,
    pub generation: Digest,
    /// It names the application that checks.
    pub spec: JobSpec,
    pub task: u64,
    pub peer: PeerKey,
    /// Or what the peer's own check found wrong with it.
    pub result: Result<v1::Data, String>,
    /// The list of the tasks' inputs.
    pub inputs: v1::Data,
    pub kept_start: Bytes,
}

pub(crate) enum Finding {
    /// With true, all but the step's `kept_start` only served the check.
    Confirmed(bool),
    /// The check could not run. Whoever fetches the result checks it.
    NotRefuted,
    Wrong(String),
    /// The hub has lost the result, so the task runs again.
    Unreadable,
}

#[derive(Default)]
pub(super) struct HeldEndings {
    pub attribution: Attribution,
    held: BTreeMap<(u64, PeerKey), v1::Record>,
    /// The held results that are being checked, and the endings that wait for those of their tasks.
    under_check: BTreeSet<(u64, PeerKey)>,
    behind_check: BTreeSet<(u64, PeerKey)>,
    /// Each peer's latest failure that was held, with the peer's name.
    last_failures: BTreeMap<PeerKey, (String, String)>,
}

impl HeldEndings {
    /// Returns the task and its result if that must be checked.
    pub fn handle_ending(
        &mut self,
        now: Moment,
        (log, step): (&mut ResultLog, usize),
        (peer, name): (PeerKey, &str),
        ending: v1::Ending,
    ) -> Option<(u64, Result<v1::Data, String>)> {
        let (is_wrong, lacks_input) = (ending.is_wrong, ending.lacks_input);
        let mut record = log.admit(step, (peer, name), ending)?;
        let (rules, tally, task, verdict) =
            (&log.steps[step], &mut log.tallies[step], record.task, record.verdict());
        let result = record.files.first().and_then(|file| file.data.clone()).unwrap_or_default();
        let check = match &rules.result_check {
            Some(_) if is_wrong => Some(Err(said(&record))),
            Some(check)
                if verdict.is_success()
                    && !check.unchecked.is_empty()
                    && result.inline == check.unchecked =>
            {
                record.contributors = vec![Bytes::from_owner(peer.0.0)];
                None
            }
            Some(_) if verdict.is_success() => Some(Ok(result)),
            _ => None,
        };
        // A second run would double the cost of a timeout. A batch runs only Covey's own program, which every peer has.
        let is_doubtful = matches!(verdict, Verdict::Failed | Verdict::OutOfMemory)
            && !(lacks_input || rules.one_machine || rules.promotes);
        // An ending that came first would end the task, and a wrong result would then go unnoticed.
        let is_behind = check.is_none() && self.is_under_check(task);
        if check.is_none() && !is_doubtful && !is_behind {
            if verdict.is_success() && tally.wants(task) {
                self.attribution.handle_success(tally, task, peer);
            }
            log.enter(peer, record);
            return None;
        }
        tally.hold(task, peer, AttemptId(record.attempt)).then_some(())?;
        if check.is_some() {
            self.under_check.insert((task, peer));
        } else if is_behind {
            self.behind_check.insert((task, peer));
        } else {
            let sign = (verdict as u64) << 32 | u64::from(record.exit_code.unwrap_or(-1) as u32);
            let duration = Duration::from_micros(record.wall_micros);
            self.attribution.handle_failure(tally, now, Failure { task, peer, sign, duration });
            let exited = || format!("exit code {}", record.exit_code.unwrap_or_default());
            let why = Some(record.remark.clone()).filter(|it| !it.is_empty()).unwrap_or_else(exited);
            self.last_failures.insert(peer, (name.into(), why));
        }
        self.held.insert((task, peer), record);
        check.map(|result| (task, result))
    }

    pub fn handle_finding(
        &mut self,
        (log, step): (&mut ResultLog, usize),
        task: u64,
        peer: PeerKey,
        finding: Finding,
    ) {
        if let (Finding::Wrong(why), Some(record)) = (&finding, self.held.get_mut(&(task, peer))) {
            record.set_verdict(Verdict::Failed);
            (record.remark, record.stderr) = (format!("too many answers were wrong; this time, {why}"), None);
        }
        if let (Finding::Confirmed(is_cut), Some(record)) = (&finding, self.held.get_mut(&(task, peer))) {
            record.is_confirmed = true;
            if let Some((file, check)) =
                record.files.first_mut().zip(log.steps[step].result_check.as_ref()).filter(|_| *is_cut)
            {
                record.uncut = file
                    .data
                    .replace(v1::Data::in_place(check.kept_start.clone()))
                    .filter(|it| it.blob().is_some());
            }
        }
        self.release((log, step), task, peer, !matches!(finding, Finding::Unreadable));
        self.under_check.remove(&(task, peer));
        if !self.is_under_check(task) {
            for (_, peer) in Vec::from_iter(self.behind_check.extract_if(.., |(of, _)| *of == task)) {
                self.release((log, step), task, peer, true);
            }
        }
    }

    fn is_under_check(&self, task: u64) -> bool {
        self.under_check.range((task, PeerKey(Digest([0; 32])))..).next().is_some_and(|(of, _)| *of == task)
    }

    /// Enters a held ending into the result log if it `counts`, and otherwise forgets it.
    fn release(&mut self, (log, step): (&mut ResultLog, usize), task: u64, peer: PeerKey, counts: bool) {
        log.tallies[step].release(task, peer);
        if let Some(record) = self.held.remove(&(task, peer)).filter(|_| counts) {
            log.enter(peer, record);
        }
    }

    /// Returns the peers that are newly excluded.
    pub fn apply_decisions(&mut self, (log, step): (&mut ResultLog, usize)) -> Vec<PeerKey> {
        let mut excluded = Vec::new();
        for decision in self.attribution.poll_decisions() {
            match decision {
                Decision::Count(task, peer) => self.release((log, step), task, peer, true),
                Decision::Void(task, peer) => self.release((log, step), task, peer, false),
                Decision::Exclude(peer) => {
                    let (name, why) = self.last_failures.remove(&peer).unwrap_or_default();
                    let reason = format!("it failed tasks that succeeded on other peers ({why:.300})");
                    log.exclude(step, (peer, &name), reason, false);
                    excluded.push(peer);
                }
            }
        }
        excluded
    }
}

fn said(record: &v1::Record) -> String {
    String::from_utf8_lossy(&record.stderr.clone().unwrap_or_default().inline).trim().into()
}
